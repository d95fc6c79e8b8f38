"""Forks and signals. Each test runs a script in an interpreter of its own."""

import subprocess
import sys
import textwrap

import pytest

PRELUDE = """
import os, signal, threading, time, torch, gk

torch.set_num_threads(1)

def in_child(work):
    pid = os.fork()
    if pid == 0:
        signal.alarm(60)
        work()
        os._exit(0)
    assert os.waitpid(pid, 0)[1] == 0, "the child hung or failed"

def scale(factor):
    return gk.compile("op scale(x: f32[N]) -> y: f32[N] { grid block i in N { y[i] = %d * x[i]; } }" % factor).scale

def check(factor, length):
    x = torch.arange(float(length))
    assert torch.equal(scale(factor)(x), factor * x) and torch.equal(gk.flip(x, [0]), x.flip(0))
"""


def run(script):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0 and "Traceback" not in result.stderr and "panic" not in result.stderr, result.stderr


def test_a_child_can_compile_and_call_whatever_other_threads_were_doing():
    run("""
        def busy(first):
            torch.arange(1.0)  # PyTorch sets a thread up under a lock of its own, which a fork would leave held
            started.wait()
            for n in range(first, 10**6, 2):
                if done.is_set():
                    break
                check(n, 20_000 + n)

        def on_a_new_thread():
            thread = threading.Thread(target=check, args=(-1, 100_000))
            thread.start()
            thread.join()

        started, done = threading.Barrier(3), threading.Event()
        threads = [threading.Thread(target=busy, args=(first,)) for first in (2, 3)]
        try:
            for thread in threads:
                thread.start()
            started.wait()
            for _ in range(20):
                in_child(on_a_new_thread)
        finally:
            done.set()
    """)


def test_a_child_can_call_while_its_parent_is_making_a_first_call():
    run("""
        import sys

        sys.setswitchinterval(1e-6)
        x = torch.ones(3)
        thread = threading.Thread(target=gk.flip, args=(x, [0]))
        thread.start()
        # This thread runs again wherever the other gives up the GIL.
        while thread.is_alive():
            in_child(lambda: gk.flip(x, [0]))
    """)


@pytest.mark.parametrize(
    ("points", "body"),
    [
        (1, "y[i] = sum j in n { x[j % 4] };"),
        (4, "y[i] = sum j in n { x[j % 4] };"),
        (1, "var a = x[0]; for j in n { a = a * x[j % 4]; } y[i] = a;"),
        (100_000, "var a = x[0]; for j in n { a = a * x[j % 4]; } y[i] = a;"),
        (1000, "y[i] = dot j in n { x[(i + j) % 4], x[j % 4] };"),
    ],
)
def test_ctrl_c_stops_a_long_cpu_call(points, body):
    spec = f"op long(x: f32[4], n: int) -> y: f32[{points}] {{ grid block i in {points} {{ {body} }} }}"
    run(f"""
        long, x = gk.compile({spec!r}).long, torch.ones(4)
        expected = long(x, 8)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
        start = time.monotonic()
        try:
            long(x, 2**40)
            raise AssertionError("the call ended")
        except KeyboardInterrupt:
            assert time.monotonic() - start < 5
        assert torch.equal(long(x, 8), expected)
        check(2, 100_000)
    """)


def test_a_signal_handler_can_call_gk_and_let_the_call_go_on():
    run("""
        spec = "op count(x: i64[4], n: int) -> y: i64[4] { grid block i in 4 { y[i] = sum j in n { x[j % 4] }; } }"
        count, x, handled = gk.compile(spec).count, torch.ones(4, dtype=torch.int64), []

        def handler(*_):
            handled.append(count(x, 10_000).tolist())
            if len(handled) < 3:
                signal.setitimer(signal.ITIMER_REAL, 0.01)

        signal.signal(signal.SIGALRM, handler)
        n, deadline = 1 << 18, time.monotonic() + 30
        # Alarms are 10 ms apart, so three are handled only if the call lets the handler run.
        while len(handled) < 3:
            n, handled = 2 * n, []
            signal.setitimer(signal.ITIMER_REAL, 0.01)
            result = count(x, n)
            signal.setitimer(signal.ITIMER_REAL, 0)
            assert result.tolist() == [n] * 4 and time.monotonic() < deadline
        assert handled == [[10_000] * 4] * 3
    """)
