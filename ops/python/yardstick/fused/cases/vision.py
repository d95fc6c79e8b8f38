"""Images: resampling, convolutions and copies."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from ..case import Case, Tensors, op, with_backward
from .inputs import F32, Sizes, bias, nhwc, normal, weight


def conv_transpose(family: str, name: str, spec: str, n: int, c: int, k: int, side: int) -> Case:
    return Case(
        family,
        name,
        lambda: (nhwc(normal(n, c, side, side)), nhwc(weight(c, k, 4, 4)), bias(k)),
        op(f"vision.{spec}"),
        lambda x, w, b: F.conv_transpose2d(x, w, b, 2, 1),
    )


def upsample_conv(n: int, c: int, side: int) -> Case:
    return Case(
        "dot",
        "nearest-upsample-conv2d-nhwc",
        lambda: (nhwc(normal(n, c, side, side)), nhwc(weight(c, c, 3, 3)), bias(c)),
        op("vision.upsample_conv2d"),
        lambda x, w, b: F.conv2d(F.interpolate(x, scale_factor=2.0), w, b, padding=1),
    )


def norm_conv_statistics(n: int, c: int, side: int) -> Case:
    def draw() -> Tensors:
        return nhwc(normal(n, c, side, side)), normal(c), normal(c), nhwc(weight(c, c, 3, 3))

    def expression(x: Tensor, scale: Tensor, shift: Tensor, w: Tensor) -> Tensors:
        y = F.conv2d(F.relu(x * scale[:, None, None] + shift[:, None, None]), w, padding=1)
        return y, y.float().square().sum((0, 2, 3))

    return Case("dot", "norm-conv2d-statistics-nhwc", draw, op("vision.norm_conv2d_statistics"), expression)


def bilinear(n: int, c: int, side: int) -> Case:
    return Case(
        "memory",
        "bilinear-upsample-nchw",
        lambda: (normal(n, c, side, side),),
        op("vision.upsample_bilinear", (2 * side, 2 * side)),
        lambda x: F.interpolate(x, (2 * side, 2 * side), mode="bilinear"),
    )


def grid_sample(n: int, c: int, side: int) -> Case:
    def draw() -> Tensors:
        line = torch.linspace(-1, 1, side)
        identity = torch.stack(torch.meshgrid(line, line, indexing="xy"), -1)
        return normal(n, c, side, side, dtype=F32), identity + normal(n, side, side, 2, scale=0.03, dtype=F32)

    def expression(x: Tensor, grid: Tensor) -> Tensor:
        return F.grid_sample(x, grid, align_corners=False)

    return Case("memory", "grid-sample-f32", draw, op("vision.grid_sample"), expression)


def transpose(m: int, n: int) -> Case:
    return Case("memory", "transpose", lambda: (normal(m, n),), op("vision.transpose"), lambda x: x.T.contiguous())


def pixel_shuffle(n: int, c: int, side: int) -> Case:
    return Case(
        "memory",
        "pixel-shuffle",
        lambda: (normal(n, c, side, side),),
        op("vision.pixel_shuffle", 2),
        lambda x: F.pixel_shuffle(x, 2),
    )


def cases(size: Sizes) -> Iterator[Case]:
    layer = size((8, 256, 128, 64), (2, 4, 3, 4))
    transposed = conv_transpose("dot", "conv-transpose2d-nhwc", "conv_transpose2d", *layer)
    upsampled = bilinear(*size((8, 256, 64), (2, 3, 5)))
    sampled = grid_sample(*size((8, 64, 128), (2, 3, 6)))

    yield transposed
    yield upsample_conv(*size((2, 512, 64), (2, 4, 3)))
    yield norm_conv_statistics(*size((64, 128, 28), (2, 4, 5)))
    yield upsampled
    yield sampled
    yield transpose(*size((8192, 8192), (5, 7)))
    yield pixel_shuffle(*size((8, 256, 128), (2, 8, 3)))
    yield conv_transpose("by-hand", "conv-transpose2d-phased", "conv_transpose2d_phased", *layer)
    yield with_backward(transposed, (0, 1, 2))
    yield with_backward(upsampled, (0,))
    yield with_backward(sampled, (0, 1))
