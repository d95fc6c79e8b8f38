"""What the pass knows of PyTorch's operators, as Inductor has decomposed them."""

from operator import getitem
from typing import Any

import torch
from torch import Tensor
from torch._inductor.inductor_prims import fma
from torch._inductor.lowering import fallbacks, lowerings, needs_realized_inputs
from torch._ops import OpOverload
from torch.fx import Node

aten, prims = torch.ops.aten, torch.ops.prims

TYPES = {torch.float16: "f16", torch.bfloat16: "bf16", torch.float32: "f32", torch.float64: "f64", torch.bool: "bool"}

ARITHMETIC = {
    aten.add: "{0} + {1}",
    aten.sub: "{0} - {1}",
    aten.mul: "{0} * {1}",
    aten.div: "{0} / {1}",
    fma.overloadpacket: "{0} * {1} + {2}",
    aten.neg: "-{0}",
    aten.reciprocal: "1 / {0}",
    aten.pow: "pow({0}, {1})",
    aten.relu: "max({0}, 0)",
    aten.sigmoid: "1 / (1 + exp(-{0}))",
    **dict.fromkeys((aten.maximum, aten.clamp_min), "max({0}, {1})"),
    **dict.fromkeys((aten.minimum, aten.clamp_max), "min({0}, {1})"),
    **{
        getattr(aten, name): f"{name}({{0}})"
        for name in ("abs", "exp", "expm1", "log", "log1p", "sqrt", "rsqrt", "sin", "cos", "tanh", "erf")
    },
}
"""From floats to a float."""

COMPARISONS = {
    getattr(aten, name): f"{{0}} {sign} {{1}}"
    for name, sign in {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items()
}
"""From floats to a bool."""

LOGIC = {
    **dict.fromkeys((aten.logical_and, aten.bitwise_and), "{0} & {1}"),
    **dict.fromkeys((aten.logical_or, aten.bitwise_or), "{0} | {1}"),
    **dict.fromkeys((aten.logical_not, aten.bitwise_not), "!{0}"),
}
"""From bools to a bool."""

COPIES = (prims.convert_element_type, aten.clone)
RESHAPES = (aten.view, aten.reshape, aten._unsafe_view, aten.squeeze, aten.unsqueeze, aten.alias)
STATISTICS = (aten.sum.dim_IntList, aten.mean.dim, aten.var_mean.correction)


def operator_of(node: Node) -> Any:
    """A node's operator, whichever of its overloads it calls."""
    return node.target.overloadpacket if isinstance(node.target, OpOverload) else None


def value_of(node: Any) -> Tensor:
    """A node's tensor, without elements."""
    value: Tensor = node.meta["val"]
    return value


def is_tensor(node: Node) -> bool:
    """Whether a spec can hold a node's value."""
    value = node.meta.get("val")
    return isinstance(value, Tensor) and value.dtype in TYPES and value.layout == torch.strided


def tensors_in(node: Node) -> list[Node]:
    return [x for x in node.all_input_nodes if isinstance(x.meta.get("val"), Tensor)]


def computed_in(dtype: torch.dtype) -> str:
    """The type of a value of this type within a spec. As in Inductor's kernels, only stores round to 16 bits."""
    return "f32" if dtype.itemsize == 2 else TYPES[dtype]


def formula(node: Node) -> tuple[str, list[tuple[Any, str]]] | None:
    """A pointwise node as a template, and its operands with the types that it needs them in."""
    operator, args = operator_of(node), node.args
    if not operator or not is_tensor(node):
        return None
    value, tensors = value_of(node), tensors_in(node)
    if not all(is_tensor(x) and value_of(x).device == value.device for x in tensors):
        return None
    own, types = computed_in(value.dtype), {computed_in(value_of(x).dtype) for x in tensors}
    if operator in COPIES:
        return "{0}", [(args[0], own)]
    if operator is aten.full:
        template, operands = f"{{0}} as {own}", [(args[1], own)]
    elif node.kwargs:
        return None
    elif operator is aten.where and len(args) == 3:
        template, operands = "if {0} {{ {1} }} else {{ {2} }}", list(zip(args, ("bool", own, own), strict=True))
    elif operator is aten.pow and args[1] == 2 and own != "bool":
        template, operands = "{0} * {0}", [(args[0], own)]
    elif operator in ARITHMETIC and own != "bool":
        template, operands = ARITHMETIC[operator], [(x, own) for x in args]
    elif operator in COMPARISONS:
        template, operands = COMPARISONS[operator], [(x, "f64" if "f64" in types else "f32") for x in args]
    elif operator in LOGIC and types == {"bool"}:
        template, operands = LOGIC[operator], [(x, own) for x in args]
    else:
        return None
    is_known = all(x in tensors or isinstance(x, (int, float)) for x, _ in operands)
    return (template, operands) if is_known and f"{{{len(operands) - 1}}}" in template else None


def is_view(node: Node) -> bool:
    """Whether a node has its operand's elements, in another shape or order."""
    is_known = operator_of(node) in (*RESHAPES, aten.permute, aten.expand) and node.target is not aten.view.dtype
    return is_known and is_tensor(node)


def is_alias(node: Node) -> bool:
    """Whether a node shares its operand's memory, as a view does and a slice too."""
    if node.target is getitem:
        return is_alias(node.all_input_nodes[0])
    return is_view(node) or (isinstance(node.target, OpOverload) and node.target.is_view)


def is_mutation(node: Node) -> bool:
    return isinstance(node.target, OpOverload) and node.target._schema.is_mutable


def is_generated(node: Node) -> bool:
    """Whether Inductor computes a node in a kernel of its own making, together with its neighbours."""
    if node.target is getitem:
        return is_generated(node.all_input_nodes[0])
    return node.target in lowerings and node.target not in fallbacks and node.target not in needs_realized_inputs


def reaches_memory(node: Node) -> bool:
    """Whether Inductor would store a node's value even if no spec loaded it."""
    return any(reaches_memory(user) if is_view(user) else not is_generated(user) for user in node.users)


def keeps_strides(node: Node) -> bool:
    """Whether a node leaves the graph, and must do so with the strides that it was traced with.

    One that is only saved for the backward pass need not, unless PyTorch would then fix its symbolic sizes.
    """

    def fixes_them(user: Node) -> bool:
        if user.op != "output":
            return is_view(user) and keeps_strides(user)
        results: Any = user.args[0]
        visible = user.meta.get("user_visible_output_idxs", range(len(results)))
        return is_symbolic(node) or any(results[position] is node for position in visible)

    return any(map(fixes_them, node.users))


def is_symbolic(node: Node) -> bool:
    return any(isinstance(size, torch.SymInt) for size in value_of(node).shape)
