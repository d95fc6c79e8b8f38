"""Puts the call of a spec in the place of its group."""

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import sympy  # type: ignore[import-untyped]
import torch
from torch import SymInt, Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch._inductor.pattern_matcher import stable_topological_sort
from torch._inductor.virtualized import V
from torch.fx import Graph, Node, map_arg
from torch.utils._sympy import functions

from .._fake import dimension_order
from .groups import Statistic
from .indices import Index, Size, quotient, shape_of, size_of
from .operators import (
    aten,
    is_alias,
    is_generated,
    is_symbolic,
    is_tensor,
    is_view,
    keeps_strides,
    operator_of,
    prims,
    value_of,
)
from .printer import Input, Output, Printed
from .products import Left
from .run import RUN

SIZE_OPERATORS = {
    sympy.Add: operator.add,
    sympy.Mul: operator.mul,
    sympy.Pow: operator.pow,
    functions.FloorDiv: operator.floordiv,
    functions.Max: torch.sym_max,
    functions.Min: torch.sym_min,
    **dict.fromkeys((functions.Mod, functions.PythonMod), operator.mod),
}
READ_STRIDES = (aten.as_strided, aten.as_strided_scatter, aten.resize, aten.resize_as, aten.view_as_complex)


def steps_of(tensor: Tensor) -> list[Size]:
    """The strides that matter."""
    return [size_of(stride) for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size_of(size) != 1]


class Rewriter:
    """Changes one graph."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.calls: set[Node] = set()
        self.known_sizes: dict[Size, tuple[Node, int | None]] = {}
        """The sizes that the graph is given: as an input, or as a dimension of one."""
        for node in graph.find_nodes(op="placeholder"):
            if isinstance(value := node.meta.get("val"), SymInt):
                self.known_sizes[size_of(value)] = node, None
            elif isinstance(value, Tensor):
                self.known_sizes = {size: (node, dim) for dim, size in enumerate(shape_of(node))} | self.known_sizes
        for node in list(graph.nodes):
            with graph.inserting_before(node):
                self.detach_from_layouts(node)

    def detach_from_layouts(self, node: Node) -> None:
        """Makes a node work whichever of the tensors before it are stored, and in whichever layout."""
        if node.target is aten.sym_size.int and node.all_input_nodes[0].op != "placeholder":
            try:
                size = self.size(size_of(node.meta["val"]))
            except Left:
                return
            if isinstance(size, Node):
                node.replace_all_uses_with(size)
                self.graph.erase_node(node)
        elif node.target is aten.view.default:
            node.target = aten.reshape.default
        elif operator_of(node) in READ_STRIDES or node.target is aten.view.dtype:
            while is_alias(base := node.all_input_nodes[0]):
                node = base
            if base.op != "placeholder":
                with self.graph.inserting_before(node):
                    node.replace_input_with(base, self.as_traced(base))

    def call(self, target: Any, *args: Any, **kwargs: Any) -> Node:
        node = self.graph.call_function(target, args, kwargs)
        with V.fake_mode, enable_python_dispatcher():
            node.meta["val"] = target(*map_arg(args, value_of), **kwargs)
        return node

    def size(self, size: Size) -> Node | int:
        """A size, computed from the graph's inputs."""
        if (size := sympy.sympify(size)).is_Integer:
            return int(size)
        if size in self.known_sizes:
            node, dim = self.known_sizes[size]
            return node if dim is None else self.call(aten.sym_size.int, node, dim)
        combine = next((function for kind, function in SIZE_OPERATORS.items() if isinstance(size, kind)), None)
        if combine is None:
            raise Left(f"the size {size} does not follow from those of the graph's inputs")
        return reduce(lambda a, b: self.call(combine, a, b), map(self.size, size.args))

    def in_order(self, node: Node, order: Sequence[int]) -> Node:
        """A copy with its dimensions in this order. Inductor has the node's own kernel store it."""
        permuted = self.call(aten.permute.default, node, list(order))
        copy = self.call(aten.clone.default, permuted, memory_format=torch.contiguous_format)
        return self.call(aten.permute.default, copy, [order.index(dim) for dim in range(len(order))])

    def reorder(self, node: Node, order: Sequence[int]) -> Node:
        """Gives all of a node's users such a copy, so that nothing else is stored."""
        users = list(node.users)
        with self.graph.inserting_before(node.next):
            ordered = self.in_order(node, order)
        for user in users:
            user.replace_input_with(node, ordered)
        return ordered

    def as_traced(self, node: Node) -> Node:
        """A node with the memory that it has in eager mode. Inductor keeps the layout of what `as_strided` reads."""
        value = value_of(node)
        shape, strides = ([self.size(size_of(x)) for x in sizes] for sizes in (value.shape, value.stride()))
        return self.call(aten.as_strided.default, self.in_order(node, dimension_order(value)), shape, strides)

    def reshape(self, node: Node, shape: Sequence[Size]) -> Node:
        return node if shape_of(node) == shape else self.call(aten.reshape.default, node, list(map(self.size, shape)))

    def fixed_layout(self, node: Node) -> Tensor | None:
        """A node's layout, unless it is still for Inductor to choose."""
        if node.op != "call_function" or (node.all_input_nodes[:1] and node.all_input_nodes[0] in self.calls):
            return value_of(node)
        base = self.fixed_layout(node.all_input_nodes[0]) if is_view(node) else None
        if base is None:
            return None
        with V.fake_mode, enable_python_dispatcher():
            return node.target(base, *map_arg(node.args[1:], value_of))  # type: ignore[operator, no-any-return]

    def argument(self, input: Input) -> tuple[Node, Tensor]:
        """An input, and a tensor with the strides that Inductor is to give it."""
        node, traced = input.node, value_of(input.node)
        if (fixed := self.fixed_layout(node)) is not None:
            return node, fixed
        if input.order is None or keeps_strides(node):
            return node, traced
        with V.fake_mode:
            wanted = torch.empty_permuted(traced.shape, [*input.order], dtype=traced.dtype, device=traced.device)
        if not any(user.op == "output" for user in node.users):
            return node, wanted
        # Inductor saves it for the backward pass as it was traced, and would give the spec a copy if that differs.
        if steps_of(wanted) == steps_of(traced):
            return node, traced
        ordered = self.reorder(node, input.order)
        return ordered, value_of(ordered)

    def replace(self, printed: Printed) -> None:
        group, given = printed.group, [input.node for input in printed.inputs]
        with self.graph.inserting_before(max([group.product.node, *given]).next):
            nodes, layouts = zip(*map(self.argument, printed.inputs), strict=True)
            sizes = list(map(self.size, printed.sizes.values()))
            # Inductor copies arguments into comments above its Triton kernels, and a line break would end those.
            text = " ".join(printed.text.split())
            call = self.graph.call_function(RUN, (text, list(nodes), sizes))
            call.meta["eager_input_vals"] = (text, list(layouts), list(map_arg(sizes, value_of))), {}
            with V.fake_mode:
                call.meta["val"] = RUN(*call.meta["eager_input_vals"][0])
            self.calls.add(call)

            def output(position: int, index: Index, shape: Sequence[Size]) -> Node:
                return self.arranged(
                    self.call(operator.getitem, call, position), printed.outputs[position], index, shape
                )

            replacements = {x: output(printed.results[x][0], group.members[x], shape_of(x)) for x in group.stored()}
            for statistic in group.statistics:
                index, shape = list(group.members[statistic.operand]), shape_of(statistic.operand)
                for dim in statistic.rows:
                    index[dim], shape[dim] = (), sympy.S.One
                parts = [output(position, tuple(index), shape) for position in printed.results[statistic.node]]
                replacements |= self.finished(statistic, parts)
        for old, new in replacements.items():
            old.replace_all_uses_with(new)
        if any(user < new for new in replacements.values() for user in new.users):
            stable_topological_sort(self.graph)
        self.erase_unused([*replacements, *group.members])

    def arranged(self, tensor: Node, output: Output, index: Index, shape: Sequence[Size]) -> Node:
        """An output of the spec, as a view with a node's shape."""
        digits = [digit for subscript in index for digit in subscript]
        if len(index) == len(output.coordinates) and all(len(x) < 2 for x in index) and all(x.is_whole for x in digits):
            # Dimensions of size 1 stay in place, since PyTorch tells layouts apart by their strides too.
            units = (dim for dim, size in enumerate(shape_of(tensor)) if size == 1)
            dims = [output.coordinates.index(x[0].coordinate) if x else next(units) for x in index]
            return self.call(aten.permute.default, tensor, dims)

        def position(digit: Any) -> tuple[int, int]:
            own = [other for other in digits if other.coordinate == digit.coordinate]
            return output.coordinates.index(digit.coordinate), sum(bool(quotient(x.place, digit.place)) for x in own)

        stored = sorted(digits, key=position)
        tensor = self.reshape(tensor, [digit.extent for digit in stored])
        return self.reshape(self.call(aten.permute.default, tensor, list(map(stored.index, digits))), shape)

    def finished(self, statistic: Statistic, parts: list[Node]) -> dict[Node, Node]:
        """Reduces the dimensions that the spec has not, and gives what takes the place of each result."""
        node, rest = statistic.node, statistic.rest
        if node.target is not aten.var_mean.correction:
            results = {node: self.call(node.target, parts[0], rest, True) if rest else parts[0]}
        else:
            if rest:
                # The variance is the mean of those of the parts, plus that of their means.
                between = self.call(node.target, parts[1], rest, correction=0, keepdim=True)
                within = self.call(aten.mean.dim, parts[0], rest, True)
                spread, mean = (self.call(operator.getitem, between, position) for position in (0, 1))
                parts = [self.call(aten.add.Tensor, within, spread), mean]
            results = {user: parts[user.args[1]] for user in node.users}  # type: ignore[index]
        convert = prims.convert_element_type.default
        return {
            old: self.call(convert, self.reshape(new, shape_of(old)), value_of(old).dtype)
            for old, new in results.items()
        }

    def erase_unused(self, pending: list[Node]) -> None:
        """Later groups ask which nodes have other users."""
        while pending:
            node = pending.pop()
            if not node.users and not node._erased and node.op == "call_function" and not node.is_impure():
                pending += node.all_input_nodes
                self.graph.erase_node(node)

    def finish(self) -> None:
        """Keeps the new layouts from spreading to saved tensors whose sizes are symbolic."""
        for node in list(self.graph.nodes):
            is_own = is_tensor(node) and is_generated(node) and not (is_view(node) or node.is_impure())
            if is_own and is_symbolic(node) and keeps_strides(node):
                self.reorder(node, dimension_order(value_of(node)))
        self.graph.eliminate_dead_code()
        self.graph.lint()
