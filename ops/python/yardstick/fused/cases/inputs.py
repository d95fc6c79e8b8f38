"""Sizes and random tensors for the cases."""

import math
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor

BF16, F32 = torch.bfloat16, torch.float32

Size = TypeVar("Size")


@dataclass(frozen=True)
class Sizes:
    """Chooses between a case's real sizes and the tiny ones that the CPU device checks."""

    tiny: bool

    def __call__(self, real: Size, tiny: Size) -> Size:
        return tiny if self.tiny else real


def normal(*shape: int, scale: float = 1.0, shift: float = 0.0, dtype: torch.dtype = BF16) -> Tensor:
    return (torch.randn(shape) * scale + shift).to(dtype)


def weight(*shape: int) -> Tensor:
    """Scaled so that a layer's outputs are about as large as its inputs."""
    return normal(*shape, scale=math.prod(shape[1:]) ** -0.5)


def bias(count: int) -> Tensor:
    return normal(count, scale=0.1)


def integers(low: int, high: int, *shape: int, dtype: torch.dtype = torch.int64) -> Tensor:
    return torch.randint(low, high, shape, dtype=dtype)


def nhwc(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)
