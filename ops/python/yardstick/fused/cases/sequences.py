"""Sequences: Mamba and vocoders."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from ..case import Case, Tensors, op, with_backward
from .inputs import F32, Sizes, bias, normal, weight


def snake_conv(n: int, c: int, length: int, taps: int, dilation: int) -> Case:
    def draw() -> Tensors:
        return normal(n, c, length), normal(c, scale=0.1, shift=1), weight(c, c, taps), bias(c)

    def expression(x: Tensor, alpha: Tensor, w: Tensor, b: Tensor) -> Tensor:
        x = x + torch.sin(alpha[:, None] * x) ** 2 / (alpha[:, None] + 1e-9)
        return F.conv1d(x, w, b, padding=dilation * (taps - 1) // 2, dilation=dilation)

    return Case("dot", "snake-dilated-conv1d", draw, op("sequences.snake_conv1d", dilation), expression)


def causal_conv(n: int, c: int, length: int) -> Case:
    return Case(
        "memory",
        "causal-depthwise-conv1d-silu",
        lambda: (normal(n, c, length), weight(c, 4), normal(c)),
        op("sequences.causal_conv1d_silu"),
        lambda x, w, b: F.silu(F.conv1d(x, w[:, None], b, padding=3, groups=c)[..., :length]),
    )


def cumsum(m: int, n: int) -> Case:
    return Case(
        "effects", "cumsum-f32", lambda: (normal(m, n, dtype=F32),), op("sequences.cumsum"), lambda x: x.cumsum(1)
    )


def cases(size: Sizes) -> Iterator[Case]:
    snake = snake_conv(*size((4, 192, 16384, 7, 3), (2, 4, 20, 3, 3)))
    causal = causal_conv(*size((4, 4096, 2048), (2, 4, 9)))

    yield snake
    yield causal
    yield cumsum(*size((256, 32000), (3, 20)))
    yield with_backward(causal, (0, 1, 2))
    yield with_backward(snake, (0, 1, 2, 3))
