"""Compiles a graph's specs on other threads, while Inductor compiles the rest."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar

from torch import SymInt, Tensor

from .._native import Planned
from .._symbolic import assume_large
from .run import compiled

CORES_PER_CALL = 8
"""About how many kernels one call compiles at once."""

JOBS: ContextVar[tuple[ThreadPoolExecutor, list[Future[None]]]] = ContextVar("jobs")


@contextmanager
def compiling_ahead() -> Iterator[None]:
    """Ends when the block's compiles have, so that none of them disturbs the timing of a plan."""
    pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)) // CORES_PER_CALL + 1, "gk")
    jobs: list[Future[None]] = []
    token = JOBS.set((pool, jobs))
    try:
        yield
        for job in jobs:
            job.result()
    finally:
        JOBS.reset(token)
        pool.shutdown(cancel_futures=True)


def first_values(sizes: Sequence[int | SymInt]) -> list[int]:
    """What sizes are in the call that is being traced. Unlike `int`, this does not fix them."""
    return [int(size.node.hint) if isinstance(size, SymInt) else size for size in map(assume_large, sizes)]


def compile_ahead(spec: str, inputs: Sequence[Tensor], sizes: Sequence[int | SymInt]) -> None:
    """Starts on a call of `run` with fake tensors."""
    if (running := JOBS.get(None)) is None:
        return  # Inductor can be set to run its passes in another process.
    tensors = [(x.dtype, (first_values(x.shape), first_values(x.stride()))) for x in inputs]
    planned = Planned(compiled(spec), inputs[0].device.index, tensors, first_values(sizes))
    pool, jobs = running
    jobs.append(pool.submit(planned.compile))
