"""An op's signature, host steps and gradient, read from its IR."""

import json
import keyword
from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import torch

from ._torch import DTYPES, OPAQUE_DTYPES

Node = Any
"""A piece of the IR, as serde writes it."""

Kind = Literal["tensor", "int", "float", "bool", "tuple", "axes"]

FLOATS = {DTYPES[name] for name in ("F16", "BF16", "F32", "F64")}
INTEGERS = {DTYPES[name] for name in ("U8", "I8", "I16", "I32", "I64")}
CLASSES = {
    "Float": FLOATS,
    "Integer": INTEGERS,
    "Number": FLOATS | INTEGERS | {torch.bool},
    "Any": {*DTYPES.values(), *OPAQUE_DTYPES},
}


def variant(node: Node) -> tuple[str, Any]:
    """The name and contents of an enum's value."""
    return (node, None) if isinstance(node, str) else next(iter(node.items()))


def identifier(name: str, taken: Container[str] = ()) -> str:
    """`name`, with underscores added if Python or PyTorch's schemas reserve it."""
    if keyword.iskeyword(name) or name in ("Ellipsis", "NoneType", "__debug__"):
        name += "_"
        while name in taken:
            name += "_"
    return name


@dataclass(frozen=True)
class Param:
    """One of an op's parameters."""

    name: str
    doc: str
    kind: Kind
    optional: bool
    default: list[Node] | None = None
    variables: tuple[int, ...] = ()
    tensor: int = -1
    """For a tensor, its place in `Spec.tensors`."""
    pack: int = -1
    """For axes, the pack whose dimensions they are."""


class Spec:
    """All of an op but its grids."""

    def __init__(self, description: str) -> None:
        described = json.loads(description)
        ir = described["op"]
        self.name: str = ir["name"]
        self.doc: str = ir["doc"]
        self.private: bool = ir["private"]
        self.types: list[Node] = ir["types"]
        self.packs: list[str] = ir["packs"]
        self.tensors: list[Node] = ir["tensors"]
        self.variables: list[Node] = ir["vars"]
        self.outputs: list[int] = ir["outputs"]
        self.updated: list[int] = ir["updated"]
        """The inputs that are `mut`."""
        self.batch: int | None = ir["batch"]
        """The size that is written `N?`."""
        self.steps: list[Node] = ir["steps"]
        grad = ir["grad"] or {}
        self.grad_lines: list[Node] = grad.get("Lines", [])
        self.grad_via: str | None = grad.get("Via")
        self.read: set[int] = set(described["read"])
        """The tensors whose elements matter. The others lend only their type, shape and layout."""
        self.has_dot: bool = described["has_dot"]
        self.is_convolution: bool = described["is_convolution"]
        names = [param["name"] for param in ir["params"]]
        self.params = [self._param(param, identifier(param["name"], names)) for param in ir["params"]]
        self.required = max((i + 1 for i, param in enumerate(self.params) if not param.optional), default=0)
        """How many arguments a call must have. An optional one among them can be `None`."""
        self.lets: dict[int, Node] = {step["Let"][1]: step["Let"][2] for step in self.steps if "Let" in step}
        self.bindings: dict[int, tuple[int, int]] = {}
        """For each size and scalar argument, the parameter that binds it and its index there."""
        self.pack_bindings: dict[int, tuple[int, int, int]] = {}
        """For each pack, the parameter that binds it, and how many dimensions come before and after it there."""
        for position, param in enumerate(self.params):
            self.bindings.update((variable, (position, item)) for item, variable in enumerate(param.variables))
        for position, param in sorted(enumerate(self.params), key=lambda pair: pair[1].optional):
            if param.kind == "tensor":
                self._bind_sizes(position, self.tensors[param.tensor]["dims"])

    def _bind_sizes(self, position: int, dims: list[Node]) -> None:
        from_end = 0
        for i, dim in enumerate(dims):
            if "Pack" in dim:
                self.pack_bindings.setdefault(dim["Pack"], (position, i, len(dims) - i - 1))
                from_end = len(dims)
            elif "Var" in dim["Size"]["kind"]:
                self.bindings.setdefault(dim["Size"]["kind"]["Var"], (position, i - from_end))

    def position(self, tensor: int) -> int:
        """The place of an input among the parameters."""
        return next(i for i, param in enumerate(self.params) if param.tensor == tensor)

    def exprs(self, param: Param) -> list[Node]:
        """The variables of a scalar parameter, as expressions."""
        return [{"kind": {"Var": variable}, "ty": self.variables[variable]["ty"]} for variable in param.variables]

    def float_types(self, dtypes: Mapping[int, torch.dtype]) -> tuple[int, ...]:
        """The type parameters that stand for floats, given the type of each tensor."""
        elems = [self.tensors[tensor]["elem"] for tensor, dtype in dtypes.items() if dtype.is_floating_point]
        return tuple(i for i in range(len(self.types)) if {"Param": i} in elems)

    def accepted(self, tensor: int) -> set[torch.dtype]:
        """The types that an input can have in some call."""
        tag, contents = variant(self.tensors[tensor]["elem"])
        return (
            {DTYPES[contents]}
            if tag == "Fixed"
            else CLASSES[self.types[contents]["class"] if tag == "Param" else "Number"]
        )

    def _param(self, param: Node, name: str) -> Param:
        tag, contents = variant(param["kind"])
        doc, default = param["doc"], param["default"]
        optional = default is not None
        if tag == "Tensor":
            return Param(name, doc, "tensor", self.tensors[contents]["role"]["Input"]["optional"], tensor=contents)
        if tag == "Tuple":
            return Param(name, doc, "tuple", optional, default, tuple(contents))
        if tag == "Axes":
            return Param(name, doc, "axes", optional, default, (contents[0],), pack=contents[1])
        return Param(name, doc, scalar_kind(self.variables[contents]["ty"]), optional, default, (contents,))

    def dim_names(self, tensor: int) -> list[str]:
        """A tensor's dimensions as the spec has them, such as `["N", "..D"]`, with `_` for a computed one."""
        return [self._dim_name(dim) for dim in self.tensors[tensor]["dims"]]

    def _dim_name(self, dim: Node) -> str:
        if "Pack" in dim:
            return f"..{self.packs[dim['Pack']]}"
        tag, contents = variant(dim["Size"]["kind"])
        return self.variables[contents]["name"] if tag == "Var" else str(contents) if tag == "Int" else "_"


def scalar_kind(ty: Node) -> Kind:
    """The Python type that holds a host value."""
    fixed = None if ty == "Index" else ty["Value"].get("Fixed")
    return "bool" if fixed == "Bool" else "float" if fixed in ("F16", "BF16", "F32", "F64") else "int"
