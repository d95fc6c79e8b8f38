"""The kernels of `gk.enable()` come and go while other threads use PyTorch. Each test needs a process of its own."""

import subprocess
import sys
import textwrap

PRELUDE = """
import threading, time, torch, gk
x = torch.ones(1, 1, 2, 2)

def installed():
    return torch._C._dispatch_has_kernel_for_dispatch_key("aten::convolution", "BackendSelect")

def work():
    assert torch.max_pool2d(torch.conv2d(x, x), 1).flip(0).item() == 4

def work_until_removed():
    deadline = time.monotonic() + 60
    while installed():
        work()
        assert time.monotonic() < deadline

with gk.enable():
    work()
"""


def run(script):
    done = subprocess.run([sys.executable, "-c", PRELUDE + textwrap.dedent(script)], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_the_kernels_go_once_no_thread_is_routing():
    run("""
        work_until_removed()
        started, finish = threading.Event(), threading.Event()
        router = threading.Thread(target=lambda: (gk.enable(), started.set(), finish.wait()))
        router.start(), started.wait()
        for _ in range(2000):
            work()
        assert installed()
        finish.set(), router.join()
        threading.Thread(target=time.sleep, args=(100,), daemon=True).start()
        work_until_removed()
        with gk.enable() as routing:
            work()
        assert routing.taken == {"conv2d": 1, "max_pool2d": 1, "flip": 1}
    """)


def test_busy_threads_survive_the_kernels_coming_and_going():
    run("""
        def busy():
            while not stop.is_set():
                work()

        for _ in range(4):
            work_until_removed()
            stop = threading.Event()
            threads = [threading.Thread(target=busy) for _ in range(3)]
            for thread in threads:
                thread.start()
            for _ in range(10):
                with gk.enable() as routing:
                    work()
                assert routing.taken.total() == 3
                time.sleep(0.02)
            stop.set()
            for thread in threads:
                thread.join()
    """)


def test_the_process_can_end_right_after_a_thread_that_routed():
    run("""
        threads = [threading.Thread(target=gk.enable) for _ in range(20)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    """)
