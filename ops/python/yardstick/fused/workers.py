"""Runs tasks in worker processes, each of which is replaced if a case hangs or breaks its CUDA context."""

import multiprocessing
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection, wait

import torch

from .case import Case
from .cases import all_cases
from .measure import Row, Task, describe, set_up_gpu

START_UP_S = 60

Action = Callable[[Case, Task], Row]


def gpu_works() -> bool:
    try:
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        torch.randn(1, device="cuda").item()
    except Exception:
        return False
    return True


def serve(connection: Connection, action: Action, tiny: bool) -> None:
    """Answers each task with its row, and with whether this process can take another."""
    if not tiny:
        set_up_gpu()
    cases = {case.title: case for case in all_cases(tiny)}
    while task := connection.recv():
        try:
            row = action(cases[task.title], task)
        except Exception as error:
            row = {"failure": describe(error)}
        connection.send((row, tiny or gpu_works()))


class Worker:
    """A process that is busy with `task`."""

    def __init__(self, action: Action, task: Task, limit_s: int) -> None:
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(theirs, action, task.tiny))
        self.process.start()
        theirs.close()
        self.limit_s = limit_s
        self.begin(task)
        self.deadline += START_UP_S

    def begin(self, task: Task) -> None:
        self.task = task
        self.deadline: float = time.monotonic() + self.limit_s
        self.connection.send(task)

    def outcome(self) -> tuple[Row, bool] | None:
        """The task's row and whether the worker can take another, once the task has ended or run out of time."""
        try:
            if self.connection.poll():
                row, healthy = self.connection.recv()
                return row, healthy
        except (EOFError, ConnectionError):
            return {"failure": "the process died"}, False
        return ({"failure": f"no result in {self.limit_s} s"}, False) if time.monotonic() > self.deadline else None

    def stop(self, healthy: bool) -> None:
        if healthy:
            self.connection.send(None)
            self.process.join(10)
        self.process.kill()
        self.process.join()


def results(action: Action, tasks: Sequence[Task], jobs: int, limit_s: int) -> Iterator[tuple[Task, Row]]:
    """Each task with its row, as they end. At most `jobs` run at a time."""
    left = deque(tasks)
    workers: list[Worker] = []
    try:
        while left or workers:
            while left and len(workers) < jobs:
                workers.append(Worker(action, left.popleft(), limit_s))
            wait([worker.connection for worker in workers], timeout=1)
            for worker in list(workers):
                if outcome := worker.outcome():
                    row, healthy = outcome
                    yield worker.task, row
                    if healthy and left:
                        worker.begin(left.popleft())
                    else:
                        worker.stop(healthy)
                        workers.remove(worker)
    finally:
        for worker in workers:
            worker.stop(healthy=False)
