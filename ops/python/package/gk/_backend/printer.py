"""Writes a group as a spec. Sizes stay out of its text, so that layers and calls of other sizes can share it."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch.fx import Node

from .._fake import dimension_order
from .groups import Group, Statistic, prologue, recomputed
from .indices import Digit, Index, Size, broadcast, index_of, out_of_view, shape_of, volume
from .operators import COPIES, TYPES, aten, computed_in, formula, is_view, keeps_strides, operator_of, value_of
from .products import Operand, ranges


class Input(NamedTuple):
    name: str
    node: Node
    sizes: list[str]
    order: Sequence[int] | None
    """Its dimensions as the spec would have them in memory, outermost first. `None` if it takes them as traced."""


class Output(NamedTuple):
    """A tensor that the spec gives. It is row-major, with a dimension for each coordinate."""

    type: str
    coordinates: tuple[str, ...]


class Affine(NamedTuple):
    """`base * scale + shift`, where many points share the scale and the shift."""

    base: str
    scale: str = ""
    shift: str = ""


@dataclass
class Block:
    """Statements, and the values that they name."""

    recomputed: set[Node] = field(default_factory=set)
    values: dict[tuple[Node, Index], str] = field(default_factory=dict)
    names: dict[str, str] = field(default_factory=dict)
    """By expression."""
    affine: dict[str, Affine] = field(default_factory=dict)
    """By name."""
    lines: list[str] = field(default_factory=list)


def literal(value: float, type: str) -> str:
    if type == "bool":
        return "true" if value else "false"
    text = repr(float(abs(value)))
    return f"(-{text})" if math.copysign(1, value) < 0 else text


def braced(head: str, lines: Sequence[str], tail: str = "") -> list[str]:
    return [f"{head} {{", *(f"    {line}" for line in lines), f"}}{tail}"]


def without_unused(lines: Sequence[str]) -> list[str]:
    kept: list[str] = []
    for line in reversed(lines):
        declared = re.match(r"let (v\d+) ", line)
        if not declared or any(re.search(rf"\b{declared[1]}\b", later) for later in kept):
            kept.insert(0, line)
    return kept


class Printed:
    """A group's spec, and what its parameters and outputs stand for."""

    def __init__(self, group: Group) -> None:
        self.group, self.product = group, group.product
        self.inputs: list[Input] = []
        self.sizes: dict[str, Size] = {"groups": self.product.groups} if self.product.groups > 1 else {}
        self.outputs: list[Output] = []
        self.results: dict[Node, list[int]] = {}
        """For each stored member and each statistic, its places among the outputs."""
        self.host, self.count = list(self.product.host), 0
        names = list(self.product.coordinates)
        self.order = [names[0], *names[2:], names[1]] if self.product.is_convolution else names
        """The coordinates as they lie in memory, where the pass is free to choose: channels last."""

        grids = self.product_grid()
        grids += self.statistics_grids()
        self.text = "\n".join(braced(self.signature(), self.host + grids)) + "\n"

    def signature(self) -> str:
        # An `int` that varies would cause a compile for each value, which a tensor's size does not.
        for name, size in list(self.sizes.items()):
            places = ((x, dim) for x in self.inputs for dim, own in enumerate(shape_of(x.node)) if own == size)
            if not isinstance(size, int) and size.free_symbols and (found := next(places, None)):
                input, dim = found
                if input.sizes[dim] == "_":
                    input.sizes[dim] = name
                else:
                    self.host.insert(0, f"let {name} = {input.sizes[dim]};")
                del self.sizes[name]
        params = [f"{x.name}: {TYPES[value_of(x.node).dtype]}[{', '.join(x.sizes)}]" for x in self.inputs]
        params += [f"{name}: int" for name in self.sizes]
        outputs = [
            f"out{i}: {output.type}[{self.extents(output.coordinates)}]" for i, output in enumerate(self.outputs)
        ]
        last = [node for node in self.group.members if formula(node) and operator_of(node) not in COPIES][-1:]
        words = [operator_of(node).__name__ for node in (*last, *(x.node for x in self.group.statistics[:1]))]
        lines = [f"op {'_'.join([self.product.name, *words])}(", *(f"    {param}," for param in params)]
        return "\n".join([*lines, f") -> ({', '.join(outputs)})"])

    def extents(self, coordinates: Sequence[str]) -> str:
        return ", ".join(self.product.coordinates[name] for name in coordinates)

    def product_grid(self) -> list[str]:
        product, members = self.product, self.group.members
        block = Block(lines=list(product.outer))
        factors = [self.factor(operand) for operand in product.factors]
        if product.lender:
            self.declare(product.lender, product.lender.node)
        block.lines += braced(f"let total = dot {product.summed}", [*product.inner, *factors[0], *factors[1]], ";")
        total, index = "total", members[product.node]
        if product.bias:
            block.recomputed |= recomputed(product.bias, self.group)
            place = index[1:2] if product.is_convolution else broadcast(index, product.bias)
            total = self.folded(block, aten.add, total, self.value(block, product.bias, place))
        block.values[product.node, index] = total

        stores: dict[Any, int] = {}
        for node in self.group.stored():
            value = self.value(block, node, members[node])
            output = Output(TYPES[value_of(node).dtype], self.stored_order(node))
            # Equal values share a tensor, unless the caller could tell.
            key = node if any(user.op == "output" or is_view(user) for user in node.users) else (value, output)
            if key not in stores:
                stores[key] = self.store(block, output, value)
            self.results[node] = [stores[key]]
        if self.group.statistics:
            node = self.group.reduced()
            self.host.append(f"scratch terms: {TYPES[value_of(node).dtype]}[{self.extents(self.order)}];")
            block.lines.append(f"terms[{', '.join(self.order)}] = {self.value(block, node, members[node])};")
        return braced(f"grid {product.grid}", without_unused(block.lines))

    def stored_order(self, node: Node) -> tuple[str, ...]:
        if not keeps_strides(node) and self.product.name != "weight_gradient":
            return tuple(self.order)
        index, own = self.group.members[node], list(self.product.coordinates)
        if index == self.group.members[self.product.node]:
            return tuple(own[dim] for dim in dimension_order(value_of(node)))
        traced = [digit.coordinate for dim in dimension_order(value_of(node)) for digit in index[dim]]
        return tuple(dict.fromkeys([name for name in own if name not in traced] + traced))

    def store(self, block: Block, output: Output, value: str) -> int:
        block.lines.append(f"out{len(self.outputs)}[{', '.join(output.coordinates)}] = {value};")
        self.outputs.append(output)
        return len(self.outputs) - 1

    def declare(self, operand: Operand, node: Node) -> None:
        rank = len(operand.sizes)
        order = [0, *range(2, rank), 1] if self.product.is_convolution else None
        self.inputs.append(Input(operand.name, node, list(operand.sizes), order))

    def factor(self, operand: Operand) -> list[str]:
        """The lines of one factor of the `dot`. The one that a window slides over can be computed as it is loaded."""
        load = f"{operand.name}[{', '.join(operand.subscripts)}]"
        found = prologue(operand.node) if operand.is_padded and self.product.groups == 1 else None
        if not found:
            self.declare(operand, operand.node)
            load += " else 0" * operand.is_padded
            return [f"if {operand.guard} {{ {load} }} else {{ 0 }}," if operand.guard else f"{load},"]
        nodes, source = found
        self.declare(operand, source)
        block, index = Block(nodes), index_of(operand.subscripts, operand.node)
        block.values[source, index] = self.let(block, load)
        value = self.value(block, operand.node, index)
        inside = [f"{h} in {size}" for h, size in zip(operand.subscripts[2:], operand.sizes[2:], strict=True)]
        condition = " && ".join([operand.guard] * bool(operand.guard) + inside)
        return braced(f"(if {condition}", [*block.lines, value], f" else {{ 0 }}) as {TYPES[value_of(source).dtype]},")

    def statistics_grids(self) -> list[str]:
        grids: dict[tuple[str, ...], Block] = {}
        for statistic in self.group.statistics:
            index = self.group.members[statistic.operand]
            rows = {digit.coordinate for dim in statistic.rows for digit in index[dim]}
            kept = tuple(name for name in self.order if name not in rows)
            self.statistic(grids.setdefault(kept, Block()), statistic, kept)
        sizes = self.product.coordinates
        heads = [f"grid block {ranges(kept, [sizes[name] for name in kept])}" for kept in grids]
        return [line for head, block in zip(heads, grids.values(), strict=True) for line in braced(head, block.lines)]

    def statistic(self, block: Block, statistic: Statistic, kept: tuple[str, ...]) -> None:
        members, reduced, inner = self.group.members, self.group.reduced(), Block()
        inner.values[reduced, members[reduced]] = self.let(inner, f"terms[{', '.join(self.order)}]")
        term = self.value(inner, statistic.operand, members[statistic.operand])
        rows = [name for name in self.order if name not in kept]
        sizes = [self.product.coordinates[name] for name in rows]
        tail = "" if statistic.node.target is aten.sum.dim_IntList else f" / ({' * '.join(sizes)}) as float"

        def total(term: str) -> str:
            self.count += 1
            block.lines += braced(f"let v{self.count} = sum {ranges(rows, sizes)}", [*inner.lines, term], f"{tail};")
            return f"v{self.count}"

        values = [total(term)]
        if statistic.node.target is aten.var_mean.correction:
            values.insert(0, total(f"({term} - {values[0]}) * ({term} - {values[0]})"))
        output = Output(computed_in(value_of(statistic.operand).dtype), kept)
        self.results[statistic.node] = [self.store(block, output, value) for value in values]

    def let(self, block: Block, expression: str) -> str:
        if expression not in block.names and not expression.isidentifier():
            self.count += 1
            block.names[expression] = f"v{self.count}"
            block.lines.append(f"let v{self.count} = {expression};")
        return block.names.get(expression, expression)

    def value(self, block: Block, node: Node, index: Index) -> str:
        """Names one element of a node."""
        if (node, index) not in block.values:
            block.values[node, index] = self.let(block, self.expression(block, node, index))
        return block.values[node, index]

    def expression(self, block: Block, node: Node, index: Index) -> str:
        is_member = node in self.group.members
        if not is_member and node not in block.recomputed:
            return self.load(node, index)
        if is_view(node):
            operand = node.all_input_nodes[0]
            inner = self.group.members[operand] if is_member else out_of_view(node, index)
            return self.load(node, index) if inner is None else self.value(block, operand, inner)
        template, operands = formula(node) or ("", [])
        texts = []
        for operand, type in operands:
            if not isinstance(operand, Node):
                texts.append(literal(operand, type))
                continue
            if is_member and operand not in self.group.members:
                block.recomputed |= recomputed(operand, self.group)
            text, own = self.value(block, operand, broadcast(index, operand)), computed_in(value_of(operand).dtype)
            texts.append(text if own == type else f"({text} != 0)" if type == "bool" else f"({text} as {type})")
        if is_member and operator_of(node) in (aten.add, aten.sub, aten.mul) and self.is_shared(operands[1][0]):
            return self.folded(block, operator_of(node), *texts)
        return template.format(*texts)

    def is_shared(self, operand: Any) -> bool:
        return isinstance(operand, Node) and volume(shape_of(operand)) != volume(shape_of(self.product.node))

    def folded(self, block: Block, operator: Any, value: str, shared: str) -> str:
        """Names the result of one more step in a run of such steps, as in a norm, which together take one FMA."""
        base, scale, shift = block.affine.get(value, Affine(value))
        if operator is aten.mul:
            scale = self.let(block, f"{scale} * {shared}") if scale else shared
            shift = shift and self.let(block, f"{shift} * {shared}")
        else:
            sign = "+" if operator is aten.add else "-"
            shift = self.let(block, f"{shift} {sign} {shared}" if shift else sign.strip("+") + shared)
        name = self.let(block, base + f" * {scale}" * bool(scale) + f" + {shift}" * bool(shift))
        block.affine[name] = Affine(base, scale, shift)
        return name

    def load(self, node: Node, index: Index) -> str:
        input = next((x for x in self.inputs if x.node is node and x.name.startswith("in")), None)
        if input is None:
            ranks = {name: position for position, name in enumerate(self.order)}
            order = sorted(
                range(len(index)), key=lambda dim: ranks.get(index[dim][-1].coordinate, 0) if index[dim] else -1
            )
            input = Input(f"in{len(self.inputs)}", node, ["_"] * len(index), order)
            self.inputs.append(input)
        return f"{input.name}[{', '.join(map(self.subscript, index))}]"

    def subscript(self, digits: Sequence[Digit]) -> str:
        if not digits:
            return "0"
        *higher, digit = digits
        text = " / ".join([digit.coordinate, *map(self.size, digit.divisors)])
        text += "" if digit.is_leading else f" % {self.size(digit.extent)}"
        return f"({self.subscript(higher)}) * {self.size(digit.extent)} + {text}" if higher else text

    def size(self, size: Size) -> str:
        names = (name for name, own in self.sizes.items() if own == size and name != "groups")
        name = next(names, f"E{len(self.sizes)}")
        self.sizes[name] = size
        return name
