"""The strides that PyTorch gives an op's results.

They depend on the kernel that it picks, in ways that it does not publish and that change between releases. So it is
asked, by running its kernel, and the answer serves all calls that differ only in how large their dimensions are.
"""

from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._torch import CPU_BACKENDS, CUDA_BACKENDS

Sizes = tuple[int, ...]
Output = tuple[Sizes, torch.dtype]

ANSWERS = 4096
"""How many answers an op keeps."""


def dimension_order(shape: Sizes, strides: Sizes) -> Sizes:
    """Outermost first."""
    return tuple(sorted(range(len(shape)), key=lambda dim: (-strides[dim], shape[dim] == 1)))


def dense_strides(shape: Sizes, order: Sizes) -> Sizes:
    """The strides of a tensor with no gaps."""
    strides, step = [0] * len(shape), 1
    for dim in reversed(order):
        strides[dim], step = step, step * shape[dim]
    return tuple(strides)


def exact_order(x: Tensor) -> Sizes | None:
    """A tensor's dimension order, if that and its shape give all of its strides."""
    order = dimension_order(x.shape, x.stride())
    return order if dense_strides(x.shape, order) == x.stride() else None


def ones(shape: Sizes) -> tuple[bool, ...]:
    """Which dimensions have one element, and so could be anywhere in the order."""
    return tuple(size == 1 for size in shape)


def without_sizes(arg: Any) -> Hashable:
    """All of an argument that PyTorch's choice of strides can depend on, once it has picked a kernel."""
    if not isinstance(arg, Tensor):
        return tuple(arg) if isinstance(arg, list) else arg
    order = exact_order(arg)
    return arg.dtype, arg.device, (arg.shape, arg.stride(), None) if order is None else (ones(arg.shape), order)


def kind_of(args: Sequence[Any], backend: Hashable, outputs: Sequence[Output]) -> Hashable:
    """What the calls that share an answer have in common."""
    settings = [setting() for setting in (CUDA_BACKENDS if args[0].is_cuda else CPU_BACKENDS)]
    return (backend, *settings, *map(without_sizes, args), *(ones(shape) for shape, _ in outputs))


class Layouts:
    """What is known of the results of one of PyTorch's ops."""

    def __init__(self) -> None:
        self.orders: dict[Hashable, list[Sizes]] = {}

    def known(self, args: Sequence[Any], backend: Hashable, outputs: Sequence[Output]) -> list[Sizes] | None:
        """The strides of a call's results, if PyTorch has answered for one like it."""
        if orders := self.orders.get(kind_of(args, backend, outputs)):
            return [dense_strides(shape, order) for (shape, _), order in zip(outputs, orders, strict=True)]
        return None

    def learn(
        self, args: Sequence[Any], backend: Hashable, outputs: Sequence[Output], results: Sequence[Tensor]
    ) -> list[Sizes] | None:
        """The strides of PyTorch's results for a call, or `None` if they lack the shapes and types of `outputs`."""
        if [(result.shape, result.dtype) for result in results] != outputs:
            return None
        orders = [order for order in map(exact_order, results) if order is not None]
        if len(orders) == len(results):
            if len(self.orders) >= ANSWERS:
                self.orders.clear()
            self.orders[kind_of(args, backend, outputs)] = orders
        return [result.stride() for result in results]
