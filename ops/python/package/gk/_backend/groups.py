"""Gathers the nodes that run together with a product."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch.fx import Node

from .indices import Index, index_of, into_view, shape_of, volume
from .operators import (
    COPIES,
    STATISTICS,
    aten,
    formula,
    is_mutation,
    is_view,
    operator_of,
    reaches_memory,
    tensors_in,
    value_of,
)
from .products import Left, Product

# An epilogue's values live in registers beside the product's, and each store takes shared memory.
MOST_MEMBERS, MOST_STORES = 48, 4
# What is computed again for one operand: its operations, and the full-sized tensors that they load.
MOST_RECOMPUTED, MOST_LOADS = 16, 2


class Statistic(NamedTuple):
    """A reduction of a member."""

    node: Node
    operand: Node
    rows: list[int]
    """The dimensions that the spec reduces."""
    rest: list[int]
    """The others. They are left to Inductor, which has few values by then."""


@dataclass
class Group:
    """A product, and the nodes that use each of its elements once."""

    product: Product
    members: dict[Node, Index]
    """In the graph's order, with the element of each that a point of the grid computes."""
    statistics: list[Statistic] = field(default_factory=list)

    def narrowest(self, node: Node) -> Node:
        """The member that this one is a view or a copy of, if that is no wider."""
        while node is not self.product.node and (is_view(node) or operator_of(node) in COPIES):
            operand = node.all_input_nodes[0]
            if value_of(operand).dtype != value_of(node).dtype and (
                value_of(operand).itemsize >= value_of(node).itemsize or reaches_memory(node)
            ):
                break
            node = operand
        return node

    def stored(self) -> list[Node]:
        """The members that the rest of the graph needs."""
        inside = {*self.members, *(statistic.node for statistic in self.statistics)}
        return list(dict.fromkeys(self.narrowest(x) for x in self.members if not inside.issuperset(x.users)))

    def trim(self) -> None:
        """Leaves out what would take too many stores, or a wide one that Inductor would not make."""
        while len(self.stored()) > MOST_STORES:
            last, _ = self.members.popitem()
            self.statistics = [statistic for statistic in self.statistics if statistic.operand is not last]
        used, width = {statistic.node for statistic in self.statistics}, value_of(self.product.node).itemsize
        for node in reversed(list(self.members)):
            if value_of(node).itemsize > width and used.isdisjoint(node.users) and not reaches_memory(node):
                del self.members[node]
            else:
                used.add(node)

    def reduced(self) -> Node:
        """The last member that all the statistics get the product's results through."""
        dominators: dict[Node, set[Node]] = {}
        for node in self.members:
            before = [dominators[x] for x in node.all_input_nodes if x in dominators]
            dominators[node] = {node}.union(set.intersection(*before) if before else ())
        return self.narrowest(max(set.intersection(*(dominators[x.operand] for x in self.statistics))))


def gather(product: Product) -> Group:
    """Takes each later node that can join, unless a path leaves the group and comes back to it there."""
    group = Group(product, {product.node: index_of(list(product.coordinates), product.node)})
    later, pending, node = {product.node}, set(product.node.users), product.node
    while pending and len(group.members) < MOST_MEMBERS and (node := node.next).op != "output":
        if is_mutation(node):
            break
        sources = later.intersection(node.all_input_nodes)
        later.update([node] if sources else [])
        if node in pending and sources <= group.members.keys():
            if (index := index_in(node, group.members)) is not None:
                group.members[node] = index
                pending.update(node.users)
            elif statistic := statistic_of(node, group):
                group.statistics.append(statistic)
        pending.discard(node)
    group.trim()
    if not product.is_convolution and not group.statistics and group.stored() == [product.node]:
        raise Left("nothing after it can run with it")
    return group


def index_in(node: Node, members: dict[Node, Index]) -> Index | None:
    """The element of a node that a point computes, if that needs only the point's own values."""
    inside = [x for x in node.all_input_nodes if x in members]
    if is_view(node):
        return into_view(node, members[inside[0]])
    if formula(node) and all(members[x] == members[inside[0]] and shape_of(x) == shape_of(node) for x in inside):
        return members[inside[0]]
    return None


def statistic_of(node: Node, group: Group) -> Statistic | None:
    """A sum, mean or variance over whole rows of the product, whose tiles can each give a part of it."""
    if node.target not in STATISTICS or group.product.groups > 1 or len(node.args) < 2 or not node.args[1]:
        return None
    operand, dims = node.all_input_nodes[0], list[Any](node.args[1])  # type: ignore[arg-type]
    if node.target is aten.var_mean.correction and node.kwargs.get("correction") != 0:
        return None
    if not value_of(operand).is_floating_point() or not getattr(node.kwargs.get("dtype"), "is_floating_point", True):
        return None
    index = group.members[operand]
    dims = [dim % len(index) for dim in dims if index and index[dim]]
    rows = [dim for dim in dims if all(x.is_whole and x.coordinate in group.product.rows for x in index[dim])]
    return Statistic(node, operand, rows, [dim for dim in dims if dim not in rows]) if rows else None


def producers(node: Node, takes: Callable[[Node], bool]) -> tuple[set[Node], set[Node]]:
    """The views and the pointwise nodes that a value comes from, and the tensors that those read."""
    found: set[Node] = set()
    leaves, pending = set(), [node]
    while pending and len(found) <= MOST_RECOMPUTED:
        if (next_ := pending.pop()) in found:
            continue
        if is_view(next_) or (formula(next_) and takes(next_)):
            found.add(next_)
            pending += tensors_in(next_)
        else:
            leaves.add(next_)
    return (found, leaves) if len(found) <= MOST_RECOMPUTED else (set(), {node})


def recomputed(operand: Node, group: Group) -> set[Node]:
    """The nodes to compute in an epilogue so that one of its operands need not be stored for it."""
    found, leaves = producers(operand, lambda node: not reaches_memory(node))
    full = volume(shape_of(group.product.node))
    return found if sum(volume(shape_of(leaf)) == full for leaf in leaves) <= MOST_LOADS else set()


def prologue(factor: Node) -> tuple[set[Node], Node] | None:
    """The nodes that make a factor out of one stored tensor, and that tensor, if nothing else needs them."""
    full = volume(shape_of(factor))
    found, leaves = producers(factor, lambda node: volume(shape_of(node)) == full)
    large = [leaf for leaf in leaves if volume(shape_of(leaf)) == full]
    if len(large) != 1 or len(factor.users) > 1 or not any(map(formula, found)):
        return None
    if not all(is_view(x) or operator_of(x) in COPIES or found.issuperset(x.users) for x in found - {factor}):
        return None
    views = large
    for node in sorted(found):
        views += [node] * (is_view(node) and node.all_input_nodes[0] in views)
    alike = [x for x in views if shape_of(x) == shape_of(factor) and value_of(x).dtype == value_of(factor).dtype]
    return (found, alike[-1]) if alike else None
