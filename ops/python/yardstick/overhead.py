"""Times the host's share of a call: gk's beside PyTorch's, on work too small to keep the device busy.

    python overhead.py [--device cuda|cpu]

On a GPU the layer is resnet-3x3-28 at batch 1, NHWC, f16. On the CPU, where a call waits, it is one pixel.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
import workloads

import gk

CALLS, ROUNDS = 200, 25


def host_us(function: Callable[[], Any], wait: Callable[[], None]) -> float:
    """The least mean over some rounds, each too short to fill the queue of launches."""
    function()
    times = []
    for _ in range(ROUNDS):
        wait()
        start = time.perf_counter()
        for _ in range(CALLS):
            function()
        times.append((time.perf_counter() - start) * 1e6 / CALLS)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    device = parser.parse_args().device
    layer = workloads.CONV2D["resnet-3x3-28"]
    shapes = [(1, layer.c, layer.size, layer.size), (layer.k, layer.c, layer.r, layer.r)]
    dtype, wait = (
        (torch.float16, torch.cuda.synchronize) if device == "cuda" else (torch.float32, torch.cpu.synchronize)
    )
    x, w = (torch.randn(shape if device == "cuda" else (1, 1, 1, 1), device=device) for shape in shapes)
    x, w = (tensor.to(dtype, memory_format=torch.channels_last) for tensor in (x, w))
    padding = layer.pad if device == "cuda" else 0
    for title, grad in (("no gradient", False), ("recording for autograd", True)):
        w.requires_grad_(grad)
        ours, theirs = (host_us(partial(conv2d, x, w, None, 1, padding), wait) for conv2d in (gk.conv2d, F.conv2d))
        print(f"conv2d, {title}: gk {ours:.1f} us, PyTorch {theirs:.1f} us")

    w.requires_grad_(False)
    y, matrix = F.conv2d(x, w, None, 1, padding), w[:, :, 0, 0].contiguous()
    options = (None, [1], [padding], [1], False, [0], 1, [True, True, False])
    calls: dict[str, Callable[[], Any]] = {
        "conv2d": partial(F.conv2d, x, w, None, 1, padding),
        "both its gradients": partial(torch.ops.aten.convolution_backward.default, y, x, w, *options),
        "max_pool2d": partial(F.max_pool2d, x, 1),
        "matmul, which is not routed": partial(torch.matmul, matrix, matrix),
    }
    before = {title: host_us(call, wait) for title, call in calls.items()}
    with gk.enable(strict=True):
        routed = {title: host_us(call, wait) for title, call in calls.items()}
    for title, call in calls.items():
        times = f"{before[title]:.1f} us before, {routed[title]:.1f} us under it, {host_us(call, wait):.1f} us after"
        print(f"gk.enable(), {title}: {times}")
    print(f"gk.enable(), entering and leaving: {host_us(lambda: gk.enable().disable(), wait):.1f} us")


if __name__ == "__main__":
    main()
