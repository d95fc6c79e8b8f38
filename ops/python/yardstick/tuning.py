"""Times kernels at each level of tuning, and with their sizes passed as arguments.

    python tuning.py

The layers are the 13 dense ones, NHWC, f16. Use an empty GK_CACHE_DIR: fast tuning reuses full tuning's results.
"""

import statistics
from typing import Literal

import speed
import torch
import workloads
from timing import median_us, use_side_stream

import gk

LEVELS: tuple[Literal["off", "fast", "full"], ...] = ("off", "fast", "full")


def layer_us(name: str) -> float:
    function, sets, _ = speed.prepare(gk, speed.conv2d("", name, workloads.CONV2D[name], "float16", "nhwc"))
    return median_us(function, sets)


def passed_us(name: str) -> float:
    """The time once the batch and the image size have been seen to vary."""
    layer = workloads.CONV2D[name]
    weight = speed.random((layer.k, layer.c, layer.r, layer.r), "float16", "nhwc")
    # Launches under another setting form a family of their own, whose first members these become.
    gk.set_schedule("wgmma")
    for batch, size in ((layer.n // 2, layer.size + 4), (layer.n - 8, layer.size + 2)):
        gk.conv2d(speed.random((batch, layer.c, size, size), "float16", "nhwc"), weight, None, layer.stride, layer.pad)
    return layer_us(name)


def main() -> None:
    use_side_stream()
    print(torch.cuda.get_device_name())
    times: dict[str, dict[str, float]] = {level: {} for level in LEVELS}
    for name in workloads.CONV2D_DENSE:
        for level in LEVELS:
            gk.set_tuning(level)
            times[level][name] = layer_us(name)
        print(f"{name}:", ", ".join(f"{level} {times[level][name]:.1f} us" for level in LEVELS), flush=True)
    for level in LEVELS[:2]:
        ratio = statistics.geometric_mean(us / times["full"][name] for name, us in times[level].items())
        print(f"tuning {level} over full: {ratio:.3f}x")
    gk.set_tuning("fast")
    name = "resnet-3x3-28"
    print(f"{name} with sizes as arguments over compiled in: {passed_us(name) / times['fast'][name]:.3f}x")


if __name__ == "__main__":
    main()
