"""An op's host expressions, evaluated in Python so that sizes may be symbolic."""

import math
import operator
import struct
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ._spec import Node, Param, Spec, scalar_kind, variant
from ._symbolic import assume_large, depends_on_data, select

OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name.lower()) for name in ("Neg", "Abs", "Add", "Sub", "Mul")},
    **{name: getattr(operator, name.lower()) for name in ("Eq", "Ne", "Lt", "Le", "Gt", "Ge")},
    "Not": torch.sym_not,
    "IsNan": lambda a: a != a,
    "Div": operator.floordiv,
    "Rem": operator.mod,
    "CeilDiv": lambda a, b: (a + b - 1) // b if assume_large(b) > 0 else -(-a // b),
    "Gcd": lambda a, b: math.gcd(int(a), int(b)),
    "Min": torch.sym_min,
    "Max": torch.sym_max,
    "BitAnd": operator.and_,
    "BitOr": operator.or_,
    "BitXor": operator.xor,
    "Shl": lambda a, count: a * 2**count if 0 <= count < 64 else 0,
    "Shr": lambda a, count: a // 2 ** (count if 0 <= count < 64 else 63),
    "In": lambda a, b: (a >= 0) & (a < b),
}
LOGIC = {"Add": operator.or_, "Max": operator.or_, "Mul": operator.and_, "Min": operator.and_, "Sub": operator.xor}
CONVERSIONS: dict[str, Callable[[Any], Any]] = {"int": torch.sym_int, "float": float, "bool": bool}


def on_floats(operation: str, *operands: float) -> float:
    """PyTorch's result, since Python raises where IEEE arithmetic gives an infinity or NaN."""
    name = {"Min": "minimum", "Max": "maximum"}.get(operation, operation.lower())
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        return float(getattr(torch, name)(*(torch.full((), x, dtype=torch.float64, device="cpu") for x in operands)))


class Scope:
    """The host values of one call, each computed when first asked for. It keeps no tensor alive."""

    def __init__(self, spec: Spec, args: Sequence[Any]) -> None:
        self.spec = spec
        self.args = [x.shape if isinstance(x, Tensor) else x for x in args]
        self.values: dict[int, Any] = {}

    def evaluate(self, expr: Node) -> Any:
        tag, contents = variant(expr["kind"])
        if tag == "Var":
            return self.variable(contents)
        if tag == "Float":
            return struct.unpack("d", struct.pack("Q", contents))[0]
        if tag in ("Int", "Cast"):
            return CONVERSIONS[scalar_kind(expr["ty"])](contents if tag == "Int" else self.evaluate(contents))
        if tag == "Select":
            condition = self.evaluate(contents[0])
            if depends_on_data(condition):
                return select(condition, self.evaluate(contents[1]), self.evaluate(contents[2]))
            return self.evaluate(contents[1] if condition else contents[2])
        if tag == "Present":
            return self.args[self.spec.position(contents)] is not None
        if tag == "Volume":
            return math.prod(self.pack(contents))
        operation, *operands = contents
        if operation in ("And", "Or"):
            left = self.evaluate(operands[0])
            if depends_on_data(left):
                return (operator.and_ if operation == "And" else operator.or_)(left, self.evaluate(operands[1]))
            return self.evaluate(operands[1]) if bool(left) == (operation == "And") else bool(left)
        values, kind = map(self.evaluate, operands), scalar_kind(expr["ty"])
        if kind == "float":
            return on_floats(operation, *values)
        return (LOGIC if kind == "bool" and operation in LOGIC else OPERATIONS)[operation](*values)

    def variable(self, variable: int) -> Any:
        if variable not in self.values:
            self.values[variable] = self._compute(variable)
        return self.values[variable]

    def _compute(self, variable: int) -> Any:
        if variable in self.spec.lets:
            return self.evaluate(self.spec.lets[variable])
        position, item = self.spec.bindings[variable]
        param, given = self.spec.params[position], self.args[position]
        if given is None:  # the size of an absent tensor is zero
            return self.evaluate(param.default[item]) if param.default else 0
        if param.kind == "axes":
            rank = len(self.pack(param.pack))
            # An axis can be symbolic, and a shift by a symbol cannot be traced.
            return sum(1 << dim for dim in range(rank) if any(axis % rank == dim for axis in given))
        return given[item] if param.kind in ("tensor", "tuple") else given

    def pack(self, pack: int) -> Sequence[Any]:
        position, before, after = self.spec.pack_bindings[pack]
        shape: Sequence[Any] = self.args[position]
        return shape[before : len(shape) - after]

    def shape(self, tensor: int) -> list[Any]:
        """A tensor's declared shape."""
        dims = self.spec.tensors[tensor]["dims"]
        return [size for d in dims for size in (self.pack(d["Pack"]) if "Pack" in d else [self.evaluate(d["Size"])])]

    def argument(self, param: Param, exprs: Sequence[Node]) -> Any:
        """What a `grad` line passes to another op's parameter."""
        values = tuple(map(self.evaluate, exprs))
        if param.kind == "axes":
            return tuple(axis for axis in range(values[0].bit_length()) if values[0] >> axis & 1)
        return values if param.kind == "tuple" else values[0]
