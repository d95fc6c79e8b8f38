"""Writes the docs' chart and tables from a run of `speed.py --exhaustive --json FILE`. It needs no GPU.

    python report.py [FILE]

FILE is docs/results/speed.json unless given. The results are docs/results/speed.svg and docs/results/speed.md.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import matplotlib
import workloads
from matplotlib.figure import Figure

RESULTS = Path(__file__).resolve().parents[3] / "docs/results"


class Row(NamedTuple):
    name: str
    us: float
    torch_us: float
    floor_us: float

    @property
    def ratio(self) -> float:
        return self.torch_us / self.us

    @property
    def share(self) -> float:
        return self.floor_us / self.us


Families = dict[str, list[Row]]


def read(path: Path) -> tuple[str, Families]:
    """The card, and the rows of each family."""
    run = json.loads(path.read_text())
    families: Families = {}
    for row in run["rows"]:
        if "failure" in row:
            raise SystemExit(f"{row['family']}/{row['name']} failed: {row['failure']}")
        families.setdefault(row["family"], []).append(Row(*(row[field] for field in Row._fields)))
    return run["device"], families


def summary(title: str, rows: list[Row]) -> str:
    ratios, share = [row.ratio for row in rows], geometric_mean(row.share for row in rows)
    return f"| {title} | {len(rows)} | {geometric_mean(ratios):.2f}x | {min(ratios):.2f}x | {share:.0%} |"


def page(card: str, families: Families) -> Iterator[str]:
    yield "# Benchmark results\n"
    yield f"From `speed.py --exhaustive --json speed.json` on an {card}, with default tuning."
    yield "[Performance](../performance.md) gives the method. `report.py` writes this page from that file.\n"
    yield "Ratios are PyTorch's time over gk's, and losses are bold. A family's figures are geometric means.\n"
    yield "| Family | Cases | Ratio | Worst | Share of the floor |\n|---|--:|--:|--:|--:|"
    for family, rows in families.items():
        yield summary(f"[{family}](#{family})", rows)
        if family in ("conv2d-nchw", "conv2d-nhwc"):
            yield summary("&emsp;its dense layers", [row for row in rows if row.name in workloads.CONV2D_DENSE])
    for family, rows in families.items():
        yield f"\n## {family}\n"
        yield "| Case | gk, µs | PyTorch, µs | Ratio | Share of the floor |\n|---|--:|--:|--:|--:|"
        for row in rows:
            ratio = f"{row.ratio:.2f}x" if row.ratio >= 1 else f"**{row.ratio:.2f}x**"
            yield f"| {row.name} | {row.us:.1f} | {row.torch_us:.1f} | {ratio} | {row.share:.0%} |"


def chart(card: str, families: Families) -> Figure:
    figure = Figure(figsize=(8, 1.2 + 0.25 * len(families)), layout="constrained")
    axes = figure.subplots()
    ratios = {family: [row.ratio for row in rows] for family, rows in families.items()}
    means = {family: geometric_mean(members) for family, members in ratios.items()}
    order = sorted(means, key=means.__getitem__)
    axes.barh(order, [means[family] - 1 for family in order], left=1, color="#9cc3e6", label="geometric mean")
    dots = [(ratio, y) for y, family in enumerate(order) for ratio in ratios[family]]
    axes.scatter([x for x, _ in dots], [y for _, y in dots], s=9, color="#1f4e79", label="one case")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xlim(left=0.5)
    axes.set_xlabel("PyTorch's time over gk's")
    axes.set_title(f"Speed beside PyTorch with cuDNN, {card}")
    axes.secondary_yaxis("right").set_ticks(range(len(order)), [f"{means[family]:.2f}x" for family in order])
    axes.legend(loc="lower right", frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", nargs="?", type=Path, default=RESULTS / "speed.json")
    card, families = read(parser.parse_args().file)
    (RESULTS / "speed.md").write_text("\n".join(page(card, families)) + "\n", encoding="utf-8")
    # The same figures then give the same bytes.
    with matplotlib.rc_context({"svg.hashsalt": "gk", "svg.fonttype": "none"}):
        chart(card, families).savefig(RESULTS / "speed.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
