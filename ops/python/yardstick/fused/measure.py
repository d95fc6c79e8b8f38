"""Checks and times one case, in gk and in PyTorch."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from timing import median_us, sets_to_outgrow_l2, use_side_stream

import gk

from .case import Case, Function, Peer, Tensors
from .check import PEER_TOLERANCE, TOLERANCE, Reference

# A call that takes longer is timed only once.
SLOW_US = 20_000

Row = dict[str, Any]


@dataclass(frozen=True)
class Task:
    """A case, and what to do with it."""

    title: str
    tiny: bool
    run_gk: bool
    run_torch: bool


def describe(error: Exception) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:300]


def set_up_gpu() -> None:
    from torch._inductor import config  # Slow to import, and not needed on the CPU.

    use_side_stream()
    torch.backends.cudnn.allow_tf32 = False
    # Inductor must not remember block sizes that it chose during a warm-up, when the card was shared.
    config.autotune_local_cache = False


def compiled(case: Case) -> Function:
    torch.compiler.reset()
    return torch.compile(case.expression, dynamic=False)


def time_us(function: Function, sets: Sequence[Tensors]) -> float:
    """One call first, so that a slow case costs little. Then a CUDA graph, or else queued calls."""

    def queued(calls: int) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for i in range(calls):
            function(*sets[i % len(sets)])
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) * 1e3 / calls

    if (once := queued(1)) > SLOW_US:
        return once
    try:
        return median_us(function, sets if once < 1000 else sets[:2], replays=5 if once < 1000 else 1)
    except Exception as error:
        print(f"  no CUDA graph, so this time has launch overhead: {describe(error)}", flush=True)
        return queued(max(20, len(sets)))


def measure_gk(reference: Reference, sets: Sequence[Tensors], notes: list[str]) -> Row:
    """With no `sets` to time, this only checks the result."""
    case, row = reference.case, Row()
    try:
        start = time.perf_counter()
        row["error"] = reference.check(Peer(case.ours), TOLERANCE)
        row["first_call_s"] = round(time.perf_counter() - start, 2)
        if sets:
            ours, before = case.step(case.ours), gk.statistics()
            ours(*sets[0])
            row["plan"] = "; ".join((gk.statistics() - before).labels)
            row["us"] = time_us(ours, sets)
        if case.later:
            before, start = gk.statistics(), time.perf_counter()
            for function in case.later:
                function(*[x.clone() for x in reference.inputs])
            spent = f"{time.perf_counter() - start:.3f} s and {(gk.statistics() - before).compiles} compiles"
            notes.append(f"{len(case.later)} calls with a new integer argument took {spent}")
    except Exception as error:
        row["failure"] = describe(error)
    return row


def measure_torch(reference: Reference, sets: Sequence[Tensors], notes: list[str]) -> Row:
    """With no `sets` to time, this only checks the eager results."""
    case = reference.case

    def run(label: str, peer: Peer) -> float | None:
        try:
            reference.check(peer, PEER_TOLERANCE)
            arguments = [peer.repack(*inputs) for inputs in sets] if peer.repack else sets
            return time_us(case.step(peer.function), arguments) if sets else None
        except Exception as error:
            notes.append(f"{label}: {describe(error)}")
            return None

    def least(*times: float | None) -> float | None:
        return min(filter(None, times), default=None)

    eager_us = least(run("eager", Peer(case.expression)), *(run("library", peer) for peer in case.library))
    if not sets:
        return {}
    compile_us = run("compile", Peer(compiled(case))) if case.compiles else None
    row: Row = {"eager_us": eager_us, "compile_us": compile_us, "torch_us": least(eager_us, compile_us)}
    return row if row["torch_us"] else row | {"failure": "no PyTorch peer ran"}


def measure(case: Case, task: Task) -> Row:
    torch.backends.cudnn.benchmark = False
    reference = Reference(case, "cpu" if task.tiny else "cuda")
    torch.backends.cudnn.benchmark = True

    sets: list[Tensors] = []
    if not task.tiny:
        count = sets_to_outgrow_l2(sum(x.nbytes for x in reference.inputs))
        # Timed calls may change their arguments in place, so the first set is a copy.
        sets = [[x.clone() for x in reference.inputs], *(case.inputs("cuda") for _ in range(count - 1))]

    notes: list[str] = []
    ours = measure_gk(reference, sets, notes) if task.run_gk else {}
    theirs = measure_torch(reference, sets, notes) if task.run_torch else {}
    return theirs | ours | ({"notes": notes} if notes else {})
