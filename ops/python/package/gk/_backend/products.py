"""Convolutions, their gradients and matrix products, as the `dot` of a grid."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from .._torch import fp32_precision
from .indices import shape_of
from .operators import aten, is_tensor, tensors_in, value_of


class Left(Exception):
    """Why a node is left to Inductor."""


class Operand(NamedTuple):
    """A tensor that a product reads, or takes sizes from."""

    name: str
    node: Node
    sizes: Sequence[str]
    subscripts: Sequence[str] = ()
    is_padded: bool = False
    """Whether its subscripts can leave it, for a value of zero."""
    guard: str = ""
    """A condition without which it counts as zero."""


@dataclass
class Product:
    """A node's value as a grid. Coordinates and sizes go by their names in the spec."""

    name: str
    node: Node
    coordinates: dict[str, str]
    """The coordinate and the size of each of the node's dimensions."""
    grid: str
    summed: str
    factors: list[Operand]
    rows: Sequence[str] = ()
    """The coordinates that a statistic of its results can run over."""
    bias: Node | None = None
    lender: Operand | None = None
    """A tensor that gives the sizes which the factors do not."""
    groups: int = 1
    host: list[str] = field(default_factory=list)
    """Statements before the grid."""
    outer: list[str] = field(default_factory=list)
    """Statements before the `dot`."""
    inner: list[str] = field(default_factory=list)
    """Statements in it."""

    @property
    def is_convolution(self) -> bool:
        return self.name != "matmul"


def listed(names: Sequence[str]) -> str:
    return names[0] if len(names) == 1 else f"({', '.join(names)})"


def ranges(coordinates: Sequence[str], sizes: Sequence[str]) -> str:
    return f"{listed(coordinates)} in {listed(sizes)}"


def times(name: str, factor: int) -> str:
    return name if factor == 1 else f"{name} * {factor}"


def plus(constant: int) -> str:
    return f" {'+' if constant > 0 else '-'} {abs(constant)}" if constant else ""


class Convolution:
    """Ties an image `x`, a weight `w` and a result `y` together. Any two give the third: that is how a convolution, its
    transpose and the gradients of both are written."""

    def __init__(self, rank: int, stride: Any, padding: Any, dilation: Any, groups: int) -> None:
        options = [list(option) * (rank // len(option)) for option in (stride, padding, dilation)]
        if not all(isinstance(x, int) for option in (*options, [groups]) for x in option):
            raise Left("its stride, padding, dilation or groups are not constants")
        self.steps, self.groups = list(zip(*options, strict=True)), groups
        self.h, self.r, self.p = "dhw"[-rank:], "frs"[-rank:], "opq"[-rank:]
        self.H, self.R, self.P = self.h.upper(), self.r.upper(), self.p.upper()
        self.Cg, self.Kg = ("Cg", "Kg") if groups > 1 else ("C", "K")
        self.i, self.j = "ij" if groups > 1 else "ck"
        self.sizes = {"image": ["N", "C", *self.H], "weight": ["K", self.Cg, *self.R], "result": ["N", "K", *self.P]}

    def operand(self, name: str, node: Node, *subscripts: str, **options: Any) -> Operand:
        return Operand(name, node, self.sizes[name], subscripts, **options)

    def product(self, name: str, node: Node, of: str, coordinates: str, blocks: list[str], **parts: Any) -> Product:
        grid = ", ".join(["g in groups"] * (self.groups > 1) + [f"block {block}" for block in blocks])
        own = dict(zip(coordinates, self.sizes[of], strict=True))
        product = Product(name, node, own, grid, groups=self.groups, **parts)
        if self.groups > 1:
            product.host.append("let Kg = K / groups;")
            for channel, line in (("c", "let c = g * Cg + i;"), ("k", "let k = g * Kg + j;")):
                (product.outer if channel in coordinates or of == "weight" else product.inner).append(line)
        return product

    def image_at_tap(self, image: Node) -> tuple[Operand, list[str]]:
        axes = zip(self.h, self.p, self.r, self.steps, strict=True)
        lines = [f"let {h} = {times(p, s)} + {times(r, d)}{plus(-pad)};" for h, p, r, (s, pad, d) in axes]
        return self.operand("image", image, "n", "c", *self.h, is_padded=True), lines

    def result(self, node: Node, image: Node, weight: Node, lender: Node | None) -> Product:
        factor, inner = self.image_at_tap(image)
        axes = zip(self.P, self.H, self.R, self.steps, strict=True)
        # These are PyTorch's formulas, so that symbolic sizes come out in the same terms.
        host = [
            f"let {P} = ({H} - {times(f'({R} - 1)', d)}{plus(2 * pad - 1)}){f' / {s}' * (s > 1)} + 1;"
            for P, H, R, (s, pad, d) in axes
        ]
        return self.product(
            *("convolution", node, "result", f"nk{self.p}"),
            blocks=[ranges(["n", *self.p], ["N", *self.P]), f"{self.j} in {self.Kg}"],
            summed=ranges([*self.r, self.i], [*self.R, self.Cg]),
            factors=[factor, self.operand("weight", weight, "k", self.i, *self.r)],
            rows=f"n{self.p}",
            lender=lender and self.operand("result", lender),
            host=[] if lender else host,
            inner=inner,
        )

    def image(self, node: Node, result: Node, weight: Node, lender: Node | None, extra: Any = (0,)) -> Product:
        inner, guards = [], []
        for h, p, r, (s, pad, d) in zip(self.h, self.p, self.r, self.steps, strict=True):
            distance = f"{h} - {times(r, d)}{plus(pad)}"
            inner.append(f"let {p} = {distance};" if s == 1 else f"let {p} = ({distance}) / {s};")
            guards += [f"({distance}) % {s} == 0"] * (s > 1)
        axes = zip(self.H, self.P, self.R, self.steps, list(extra) * (len(self.h) // len(extra)), strict=True)
        host = [
            f"let {H} = {times(f'({P} - 1)', s)} + {times(f'({R} - 1)', d)}{plus(1 + more - 2 * pad)};"
            for H, P, R, (s, pad, d), more in axes
        ]
        factor = self.operand("result", result, "n", "k", *self.p, is_padded=True, guard=" && ".join(guards))
        return self.product(
            *("transposed_convolution", node, "image", f"nc{self.h}"),
            blocks=[ranges(["n", *self.h], ["N", *self.H]), f"{self.i} in {self.Cg}"],
            summed=ranges([*self.r, self.j], [*self.R, self.Kg]),
            factors=[factor, self.operand("weight", weight, "k", self.i, *self.r)],
            rows="" if guards else f"n{self.h}",  # Each phase has tiles of its own, so no tile can be folded.
            lender=lender and self.operand("image", lender),
            host=[] if lender else host + ["let C = Cg * groups;"] * (self.groups > 1),
            inner=inner,
        )

    def weight(self, node: Node, image: Node, result: Node, lender: Node) -> Product:
        factor, inner = self.image_at_tap(image)
        return self.product(
            *("weight_gradient", node, "weight", f"k{self.i}{self.r}"),
            blocks=[f"{self.j} in {self.Kg}", ranges([*self.r, self.i], [*self.R, self.Cg])],
            summed=ranges(["n", *self.p], ["N", *self.P]),
            factors=[self.operand("result", result, "n", "k", *self.p), factor],
            lender=self.operand("weight", lender),
            inner=inner,
        )


def convolution(node: Node) -> Iterator[Product]:
    args: Any = node.args
    x, w, bias, stride, padding, dilation, transposed, output_padding, groups = args
    relation = Convolution(value_of(w).dim() - 2, stride, padding, dilation, groups)
    if transposed and not all(isinstance(more, int) for more in output_padding):
        raise Left("its output_padding is not a constant")
    product = relation.image(node, x, w, None, output_padding) if transposed else relation.result(node, x, w, None)
    product.bias = bias
    yield product


def convolution_backward(node: Node) -> Iterator[Product]:
    """The gradient of the bias is a plain sum, which Inductor has taken out on a GPU."""
    args: Any = node.args
    _, _, w, _, stride, padding, dilation, transposed, _, groups, _ = args
    relation = Convolution(value_of(w).dim() - 2, stride, padding, dilation, groups)
    for part in [user for user in node.users if user.target is operator.getitem and user.users]:
        dy, x, w = list[Any](node.args[:3])
        if part.args[1] == 0:
            yield relation.result(part, dy, w, x) if transposed else relation.image(part, dy, w, x)
        elif part.args[1] == 1:
            yield relation.weight(part, *((dy, x) if transposed else (x, dy)), lender=w)
        else:
            with node.graph.inserting_before(part):
                total = node.graph.call_function(aten.sum.dim_IntList, (dy, [0, *range(2, value_of(dy).dim())]))
            total.meta["val"] = value_of(part)
            part.replace_all_uses_with(total)


def matmul(node: Node) -> Iterator[Product]:
    args: Any = node.args
    *bias, left, right = args
    if node.kwargs:
        raise Left("it has a scale")
    dtype = value_of(node).dtype
    is_tf32 = dtype == torch.float32 and fp32_precision("cuda", "matmul") == "tf32"
    if value_of(node).is_cuda and dtype.itemsize > 2 and not is_tf32:
        raise Left(f"the tensor cores may not multiply {dtype}")
    b, B = (["b"], ["B"]) if value_of(node).dim() == 3 else ([], [])
    factors = [
        Operand("left", left, [*B, "M", "K"], [*b, "i", "k"]),
        Operand("right", right, [*B, "K", "N"], [*b, "k", "j"]),
    ]
    coordinates = dict(zip([*b, "i", "j"], [*B, "M", "N"], strict=True))
    grid = "b in B, " * len(b) + "block i in M, block j in N"
    yield Product("matmul", node, coordinates, grid, "k in K", factors, rows="i", bias=bias[0] if bias else None)


READERS = {
    aten.convolution.default: convolution,
    aten.convolution_backward.default: convolution_backward,
    **dict.fromkeys((aten.mm.default, aten.addmm.default, aten.bmm.default), matmul),
}


def products_of(node: Node, on_cpu: bool) -> Iterator[Product]:
    """The products that a node computes, if any. Each can be replaced before the next is asked for."""
    if node.target not in READERS or not node.users:
        return
    for operand in tensors_in(node):
        value = value_of(operand)
        if not (value.is_cuda or (value.is_cpu and on_cpu)):
            raise Left(f"it is on the {value.device.type} device")
        if not is_tensor(operand) or not value.is_floating_point():
            raise Left(f"it has a {value.layout} operand of type {value.dtype}")
        if 0 in shape_of(operand) or free_unbacked_symbols(value):
            raise Left("it has an operand that is empty, or whose size depends on data")
    yield from READERS[node.target](node)
