"""Follows an element through reshapes and permutations.

An index gives each dimension's subscript as the digits of a mixed-radix number, the most significant first. A reshape
deals the same digits out to other dimensions, cutting one in two where it must.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import sympy  # type: ignore[import-untyped]
from torch import SymInt
from torch.fx import Node

from .operators import aten, operator_of, value_of

Size = Any
"""A SymPy expression, expanded so that equal sizes compare equal."""


def size_of(size: int | SymInt) -> Size:
    return sympy.expand(size.node.expr) if isinstance(size, SymInt) else sympy.Integer(size)


def shape_of(node: Node) -> list[Size]:
    return [size_of(size) for size in value_of(node).shape]


def volume(sizes: Sequence[Size]) -> Size:
    return sympy.expand(math.prod(sizes))


def quotient(a: Size, b: Size) -> Size | None:
    """`a / b`, if that is whole for every value of their symbols."""
    above, below = sympy.cancel(a / b).as_numer_denom()
    return sympy.expand(above) if below == 1 else None


@dataclass(frozen=True)
class Digit:
    """`coordinate / place % extent`."""

    coordinate: str
    extent: Size
    place: Size = sympy.S.One
    divisors: tuple[Size, ...] = field(default=(), compare=False)
    """The factors of `place`."""
    is_leading: bool = True
    """Whether it is the coordinate's first digit, which needs no `%`."""

    @property
    def is_whole(self) -> bool:
        return self.is_leading and not self.divisors

    def cut(self, low: Size, high: Size) -> tuple["Digit", "Digit"]:
        """Two digits with these extents, the high one first."""
        place, divisors = volume([self.place, low]), (*self.divisors, low)
        return replace(self, extent=high, place=place, divisors=divisors), replace(self, extent=low, is_leading=False)


Index = tuple[tuple[Digit, ...], ...]


def index_of(coordinates: Sequence[str], node: Node) -> Index:
    """One coordinate for each dimension. One of size 1 has no digits."""
    pairs = zip(coordinates, shape_of(node), strict=True)
    return tuple((Digit(name, size),) * (size != 1) for name, size in pairs)


def reshaped(index: Index, shape: Sequence[Size]) -> Index | None:
    """The same element in another shape, unless a boundary between dimensions cuts a digit unevenly."""
    digits: list[Digit] = []
    for low in (digit for subscript in index for digit in subscript):
        high = digits[-1] if digits else None
        if high and high.coordinate == low.coordinate and high.place == volume([low.place, low.extent]):
            digits[-1] = replace(low, extent=volume([high.extent, low.extent]), is_leading=high.is_leading)
        else:
            digits.append(low)
    result: list[tuple[Digit, ...]] = []
    for size in reversed(shape):
        subscript: list[Digit] = []
        while size != 1:
            if not digits:
                return None
            if rest := quotient(size, digits[-1].extent):
                size = rest
            elif rest := quotient(digits[-1].extent, size):
                digits[-1:], size = digits[-1].cut(size, rest), 1
            else:
                return None
            subscript.insert(0, digits.pop())
        result.insert(0, tuple(subscript))
    return tuple(result)


def broadcast(index: Index, operand: Node) -> Index:
    """The element of an operand that a pointwise node's element reads."""
    shape = shape_of(operand)
    return tuple(() if size == 1 else own for size, own in zip(shape, index[len(index) - len(shape) :], strict=True))


def permutation(view: Node) -> list[int]:
    dims: Any = view.args[1]
    return [dim % len(dims) for dim in dims]


def into_view(view: Node, index: Index) -> Index | None:
    """Where an element of a view's operand is in the view."""
    if operator_of(view) is aten.permute:
        return tuple(index[dim] for dim in permutation(view))
    is_repeated = volume(shape_of(view)) != volume([digit.extent for subscript in index for digit in subscript])
    return None if is_repeated else reshaped(index, shape_of(view))


def out_of_view(view: Node, index: Index) -> Index | None:
    """Where an element of a view is in its operand."""
    if operator_of(view) is aten.permute:
        return tuple(index[permutation(view).index(dim)] for dim in range(len(index)))
    operand = view.all_input_nodes[0]
    return broadcast(index, operand) if operator_of(view) is aten.expand else reshaped(index, shape_of(operand))
