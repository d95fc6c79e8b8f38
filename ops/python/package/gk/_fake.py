"""The shapes, strides and types of a call's outputs."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ._host import Scope
from ._native import Error
from ._spec import Node, Spec, variant
from ._symbolic import assume_large
from ._torch import DTYPES


def dimension_order(like: Tensor) -> list[int]:
    """Outermost first, as in the runtime: one whose stride says nothing goes where row-major order has it."""
    shape, strides = ([assume_large(x) for x in values] for values in (like.shape, like.stride()))
    clear = [dim for dim in range(like.dim()) if shape[dim] > 1 and strides[dim] != 0]
    order = sorted(clear, key=lambda dim: -strides[dim])
    for dim in range(like.dim()):
        if dim not in clear:
            order.insert(next((i for i, other in enumerate(order) if other > dim), len(order)), dim)
    return order


def resolve(elem: Node, types: dict[int, torch.dtype]) -> torch.dtype:
    """An element type, once the type parameters have values."""
    tag, contents = variant(elem)
    if tag == "Acc":
        dtype = resolve(contents, types)
        return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype
    if tag == "Promote":
        return torch.promote_types(resolve(contents[0], types), resolve(contents[1], types))
    return DTYPES[contents] if tag == "Fixed" else types[contents]


class FakeCall:
    """A call's outputs without their elements, for `torch.compile` and meta tensors.

    It refuses what would make their shapes meaningless. The real call makes every check.
    """

    def __init__(self, spec: Spec, args: Sequence[Any]) -> None:
        self.spec, self.scope = spec, Scope(spec, args)
        self.inputs = {p.tensor: x for p, x in zip(spec.params, args, strict=True) if isinstance(x, Tensor)}
        self.types: dict[int, torch.dtype] = {}
        devices = list(dict.fromkeys(x.device for x in self.inputs.values())) or [torch.device("cpu")]
        self.require(len(devices) == 1, lambda: f"all tensors must be on one device, but they are on {devices}")
        self.device = devices[0]
        for tensor, x in self.inputs.items():
            self.bind(tensor, x)
        for tag, step in map(variant, spec.steps):
            self.check_step(tag, step)
        for tensor, x in self.inputs.items():
            self.check_input(tensor, x)

    def require(self, condition: Any, message: Callable[[], str]) -> None:
        torch._check_with(Error, condition, lambda: f"{self.spec.name}: {message()}")

    def bind(self, tensor: int, x: Tensor) -> None:
        name, elem, dims = (self.spec.tensors[tensor][key] for key in ("name", "elem", "dims"))
        packed = any("Pack" in dim for dim in dims)
        fits = x.dim() >= len(dims) - 1 if packed else x.dim() == len(dims)
        declared = ", ".join(self.spec.dim_names(tensor))
        self.require(fits, lambda: f"`{name}` must have dimensions [{declared}], but has shape {list(x.shape)}")
        if "Param" in elem:
            self.require(x.dtype in self.spec.accepted(tensor), lambda: f"`{name}` cannot have type {x.dtype}")
            self.types.setdefault(elem["Param"], x.dtype)

    def check_step(self, tag: str, step: Node) -> None:
        scope = self.scope
        if tag == "Require":
            pieces = (piece["Text"] if "Text" in piece else str(scope.evaluate(piece["Value"])) for piece in step[2])
            self.require(scope.evaluate(step[1]), lambda: "".join(pieces))
        elif tag == "Check":
            name, found, expected = (
                self.spec.variables[step[1]]["name"],
                scope.variable(step[1]),
                scope.evaluate(step[2]),
            )
            self.require(found == expected, lambda: f"the size {name} is {found}, but must be {expected}")

    def check_input(self, tensor: int, x: Tensor) -> None:
        name, shape = self.spec.tensors[tensor]["name"], self.scope.shape(tensor)
        dtype = resolve(self.spec.tensors[tensor]["elem"], self.types)
        self.require(x.dtype == dtype, lambda: f"`{name}` has type {x.dtype}, but must have type {dtype}")
        for found, expected in zip((x.dim(), *x.shape), (len(shape), *shape), strict=False):
            self.require(found == expected, lambda: f"`{name}` has shape {list(x.shape)}, but must have {shape}")

    def output(self, tensor: int) -> Tensor:
        declared, shape = self.spec.tensors[tensor], self.scope.shape(tensor)
        like = declared["role"]["Fresh"]["like"]
        strides: list[Any] = [0] * len(shape)
        step: Any = 1
        for dim in reversed(range(len(shape)) if like is None else dimension_order(self.inputs[like])):
            strides[dim] = step
            step = step * torch.sym_max(shape[dim], 1)
        return torch.empty_strided(shape, strides, dtype=resolve(declared["elem"], self.types), device=self.device)


def fake_outputs(spec: Spec, args: Sequence[Any]) -> Tensor | tuple[Tensor, ...] | None:
    """What a call would return, without elements."""
    outputs = tuple(map(FakeCall(spec, args).output, spec.outputs))
    return outputs[0] if len(outputs) == 1 else outputs or None
