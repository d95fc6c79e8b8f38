"""What a case is: a spec's op, its inputs, and what PyTorch would run instead."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

import gk

SPECS = Path(__file__).with_name("specs")

Function = Callable[..., Any]
Tensors = Sequence[Tensor]


class Peer(NamedTuple):
    """One way for PyTorch to compute a case."""

    function: Function
    repack: Callable[..., Tensors] | None = None  # Converts the arguments beforehand, outside the timing.


@dataclass(frozen=True)
class Case:
    family: str
    name: str
    draw: Callable[[], Tensors]  # Gives the arguments of the functions below, on PyTorch's default device.
    ours: Function
    expression: Function  # Timed eagerly and compiled.
    library: Sequence[Peer] = ()  # More eager candidates.
    reference: Function | None = None  # Stands in for `expression` in f32.
    judge: Callable[[Tensors, Tensors], Tensors] | None = None  # Makes outputs comparable, given the inputs.
    wrt: Sequence[int] = ()  # Inputs whose gradients are part of the call.
    upstream: int = 0  # How many of the last arguments are gradients of the outputs.
    compiles: bool = True  # Whether `torch.compile` is a candidate.
    later: Sequence[Function] = ()  # `ours` as the next training steps would call it, to see whether it compiles again.

    @property
    def title(self) -> str:
        return f"{self.family}/{self.name}"

    def inputs(self, device: str) -> list[Tensor]:
        with torch.device(device):
            return list(self.draw())

    def step(self, function: Function) -> Function:
        """`function`, followed by its backward pass if the case has one."""
        if not self.wrt:
            return function

        def both(*arguments: Tensor) -> Tensors:
            count = len(arguments) - self.upstream
            inputs = [x.detach().requires_grad_(i in self.wrt) for i, x in enumerate(arguments[:count])]
            outputs = tensors(function(*inputs))
            gradients = torch.autograd.grad(outputs, [inputs[i] for i in self.wrt], arguments[count:])
            return [y.detach() for y in outputs] + list(gradients)

        return both


def tensors(values: Tensor | Tensors) -> list[Tensor]:
    return [values] if isinstance(values, Tensor) else list(values)


@functools.cache
def load(file: str) -> gk.Library:
    return gk.load(SPECS / f"{file}.gk")


def op(path: str, *arguments: object) -> Function:
    """The op `file.name`, with `arguments` after its tensors. The file is loaded at the first call."""
    file, name = path.split(".")
    return lambda *inputs: getattr(load(file), name)(*inputs, *arguments)


def with_backward(case: Case, wrt: Sequence[int], family: str = "gradient") -> Case:
    """The same case, forwards and backwards. Its spec has no `grad` block."""

    def draw() -> Tensors:
        inputs = case.draw()
        with torch.no_grad():
            return (*inputs, torch.randn_like(case.expression(*inputs)))

    return replace(case, family=family, name=f"{case.name}-forward-backward", draw=draw, wrt=wrt, upstream=1)
