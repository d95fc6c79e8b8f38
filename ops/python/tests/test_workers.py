"""The processes that run NVRTC. A bundle for a named card makes them compile, with no GPU."""

import os
import subprocess
import sys

import pytest

RECORD = """
import os, signal, sys, time
from pathlib import Path
{before}
import torch, gk

def workers():
    return [int(pid) for task in Path("/proc/self/task").glob("*/children") for pid in task.read_text().split()]

def record(size):
    with gk.record_bundle("app.gkb", "h100"):
        gk.flip(torch.arange(size), [0])
    return Path("app.gkb").read_bytes()

assert b"\\x7fELF" in record(3)
{after}
"""


@pytest.fixture
def run(tmp_path):
    def run(before="", after=""):
        command = [sys.executable, "-c", RECORD.format(before=before, after=after)]
        variables = os.environ | {"GK_CACHE_MAX_MB": "0"}
        done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return (tmp_path / "app.gkb").read_bytes(), done.stderr

    return run


def test_a_worker_gives_the_same_kernels_as_the_process_which_warns_if_it_has_none(run):
    from_worker, quiet = run(after="assert len(workers()) == 1")
    own, warning = run("sys.executable = '/nowhere/python'", "assert not workers()")
    assert from_worker == own and "gk compile" not in quiet
    assert warning.count("compiling in this process, since /nowhere/python gave no worker") == 1


def test_a_worker_that_was_killed_while_idle_is_replaced(run):
    after = "[first] = workers(); os.kill(first, signal.SIGKILL); time.sleep(0.2); record(5)"
    run(after=f"{after}; assert len(workers()) == 1 and first not in workers()")
