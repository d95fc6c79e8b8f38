"""GPU timing that leaves out launch overhead and keeps inputs out of the L2 cache."""

import statistics
from collections.abc import Callable, Sequence
from typing import Any

import torch

L2_BYTES = 60 << 20


def use_side_stream() -> None:
    """Call first: graphs cannot be captured on the default stream, and backward follows forward's."""
    torch.cuda.set_stream(torch.cuda.Stream())


def sets_to_outgrow_l2(input_bytes: int) -> int:
    return max(2, min(160, -(-3 * L2_BYTES // max(input_bytes, 1))))


def median_us(
    function: Callable[..., Any],
    argument_sets: Sequence[Sequence[Any]],
    replays: int = 7,
    audit: Callable[[Callable[[], None], Any], None] | None = None,
) -> float:
    """Median time of one call, from replays of a CUDA graph that rotates through the sets.

    `audit(replay, output)` gets the graph afterwards, with the output that it writes for the first set.
    """
    function(*argument_sets[0])
    torch.cuda.synchronize()
    rounds = -(-8 // len(argument_sets))
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    try:
        for _ in range(rounds):
            outputs = [function(*arguments) for arguments in argument_sets]
    finally:
        graph.capture_end()
    times: list[float] = []
    for _ in range(replays + 2):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1e3 / (rounds * len(argument_sets)))
    if audit:
        audit(graph.replay, outputs[0])
    del outputs, graph
    torch.cuda.empty_cache()
    return statistics.median(times[2:])
