"""Compiles the cases side by side, so that the one process that times them finds their kernels on disk."""

import contextlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from unittest import mock

from .case import Case
from .measure import Row, Task, compiled
from .workers import results


def compile_case(case: Case, task: Task) -> Row:
    """Makes the first calls. What fails here fails again when it is timed, and is reported then."""
    inputs = case.inputs("cuda")
    if task.run_gk:
        with contextlib.suppress(Exception):
            case.step(case.ours)(*inputs)
    if task.run_torch and case.compiles:
        case.step(compiled(case))(*inputs)
    return {}


@contextlib.contextmanager
def warmed_up(tasks: Sequence[Task], jobs: int, limit_s: int) -> Iterator[None]:
    """Workers that start inside this context find the tasks' kernels compiled, and none of them tuned."""
    with (
        tempfile.TemporaryDirectory() as cache,
        # Inductor would otherwise start a pool of compilers, one for each core, in every worker.
        mock.patch.dict(os.environ, GK_CACHE_DIR=cache, TORCHINDUCTOR_COMPILE_THREADS="1"),
    ):
        start = time.perf_counter()
        for task, row in results(compile_case, tasks, jobs, limit_s):
            if "failure" in row:
                print(f"{task.title}: not warmed up: {row['failure']}", flush=True)
        # The workers shared the card, so the plans that they chose are discarded.
        for folder in Path(cache).glob("*/tuning"):
            shutil.rmtree(folder)
        print(f"warmed up in {time.perf_counter() - start:.0f} s", flush=True)
        yield
