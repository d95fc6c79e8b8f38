"""Prints results, and keeps them in JSON files."""

import json
import statistics
from collections.abc import Sequence
from pathlib import Path

from .measure import Row

TORCH_TIMES = ("eager_us", "compile_us", "torch_us")


def title(row: Row) -> str:
    return f"{row['family']}/{row['name']}"


def speedup(row: Row) -> float | None:
    """PyTorch's time over gk's."""
    return row["torch_us"] / row["us"] if "us" in row and "failure" not in row else None


def line(row: Row) -> str:
    def us(key: str) -> str:
        return f"{row[key]:.1f}" if row.get(key) else "-"

    parts = []
    if "torch_us" in row:
        parts.append(f"gk {us('us')} us, eager {us('eager_us')}, compile {us('compile_us')}")
    if ratio := speedup(row):
        parts.append(f"{ratio:.2f}x")
    if "failure" in row:
        parts.append(f"FAILED {row['failure']}")
    elif "error" in row:
        parts.append(f"error {row['error']:.1e}")
    if row.get("plan"):
        parts.append(f"[{row['plan']}]")
    return f"{title(row)}: {', '.join(parts)}" + "".join(f"\n  {note}" for note in row.get("notes", []))


def summary(rows: Sequence[Row]) -> str:
    """A line for each family. Its geometric mean and its worst case leave out the cases that failed."""
    lines = [f"{'family':20} {'cases':>5} {'failed':>6} {'geomean':>8} {'worst':>8}"]
    for family in dict.fromkeys(row["family"] for row in rows):
        members = [row for row in rows if row["family"] == family]
        text = f"{family:20} {len(members):5} {sum('failure' in row for row in members):6}"
        if ratios := {row["name"]: ratio for row in members if (ratio := speedup(row))}:
            worst = min(ratios, key=ratios.__getitem__)
            text += f" {statistics.geometric_mean(ratios.values()):7.3f}x {ratios[worst]:7.3f}x {worst}"
        lines.append(text)
    return "\n".join(lines)


def save(path: Path, platform: str, rows: Sequence[Row]) -> None:
    path.write_text(json.dumps({"platform": platform, "rows": rows}, indent=1))


def torch_times(path: Path, platform: str) -> dict[str, Row]:
    """PyTorch's times in a saved run, by case. Raises `ValueError` if it ran on another card or another PyTorch."""
    run = json.loads(path.read_text())
    if run.get("platform") != platform:
        raise ValueError(f"{path} is from {run.get('platform', 'an unknown card')}, but this is {platform}")
    return {title(row): {key: row[key] for key in TORCH_TIMES} for row in run["rows"] if row.get("torch_us")}
