"""Autograd from an op's `grad` block."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import _SingleLevelFunction

from ._host import Scope
from ._native import Error
from ._spec import Node, variant

if TYPE_CHECKING:
    from ._op import Op


class Layout(NamedTuple):
    """What is kept of a tensor whose elements no gradient reads."""

    shape: Sequence[int]
    strides: Sequence[int]
    dtype: torch.dtype
    device: torch.device

    def empty(self) -> Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=self.device)

    def zeros(self) -> Tensor:
        return torch.zeros(self.shape, dtype=self.dtype, device=self.device)


class Line:
    """`d(input) = op(arguments)`."""

    def __init__(self, line: Node, op: "Op") -> None:
        self.op = op
        self.arguments = list(zip(op.spec.params, map(variant, line["arguments"]), strict=True))
        self.read = {
            value for param, (tag, value) in self.arguments if tag == "Tensor" and param.tensor in op.spec.read
        }

    def __call__(self, tensors: Mapping[int, Tensor], layouts: Mapping[int, Layout], scope: Scope) -> Any:
        arguments: list[Any] = []
        for param, (tag, value) in self.arguments:
            if tag == "Scalars":
                arguments.append(scope.argument(param, value))
            elif tag == "Omitted":
                arguments.append(None)
            else:
                arguments.append(
                    tensors[value] if value in tensors else layouts[value].empty() if value in layouts else None
                )
        return self.op(*arguments)


class Gradient:
    """The two halves of an op's `torch.autograd.Function`."""

    def __init__(self, op: "Op", library: Mapping[str, "Op"]) -> None:
        self.spec = spec = op.spec
        self.lines = {line["input"]: Line(line, library[line["op"]]) for line in spec.grad_lines}
        self.relevant = spec.read | self.lines.keys()
        self.upstreams = {i: t["role"]["Upstream"] for i, t in enumerate(spec.tensors) if "Upstream" in t["role"]}

    def setup_context(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        spec = self.spec
        tensors = {p.tensor: x for p, x in zip(spec.params, inputs, strict=True) if isinstance(x, Tensor)}
        ctx.inputs = list(tensors)
        tensors.update(zip(spec.outputs, output if isinstance(output, tuple) else [output], strict=True))
        read: set[int] = set()
        for param, wanted in zip(spec.params, ctx.needs_input_grad, strict=True):
            if wanted and param.tensor in self.lines:
                read |= self.lines[param.tensor].read
        ctx.kept = [i for i in tensors if i in read]
        ctx.save_for_backward(*(tensors[i] for i in ctx.kept))
        ctx.layouts = {i: Layout(x.shape, x.stride(), x.dtype, x.device) for i, x in tensors.items()}
        ctx.scope = Scope(spec, inputs)
        # Otherwise each backward pass would fill a gradient with zeros for every output of indices.
        ctx.set_materialize_grads(False)

    def backward(self, ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        spec = self.spec
        gradients: list[Tensor | None] = [None] * len(spec.params)
        if all(gradient is None for gradient in upstream):
            return tuple(gradients)
        tensors = dict(zip(ctx.kept, ctx.saved_tensors, strict=True))
        for i, output in self.upstreams.items():
            given = upstream[spec.outputs.index(output)]
            tensors[i] = ctx.layouts[output].zeros() if given is None else given
        # As with PyTorch's own ops, `__torch_function__` does not see inside a backward pass.
        with torch._C.DisableTorchFunction():
            for i, (param, wanted) in enumerate(zip(spec.params, ctx.needs_input_grad, strict=True)):
                if not (wanted and param.tensor in self.relevant and will_use(ctx, param.tensor)):
                    continue
                if param.tensor not in self.lines:
                    why = ", so a gradient that uses it has no second derivative" if spec.private else ""
                    raise Error(f"{spec.name} has no gradient for `{param.name}`{why}")
                gradients[i] = self.lines[param.tensor](tensors, ctx.layouts, ctx.scope)
        return tuple(gradients)


def will_use(ctx: Any, tensor: int) -> bool:
    """Whether this backward pass uses an input's gradient: `torch.autograd.grad` may ask for only some."""
    if torch.compiler.is_compiling() or not isinstance(ctx, torch._C._FunctionBase):
        return True
    node, _ = ctx.next_functions[ctx.inputs.index(tensor)]  # type: ignore[attr-defined]
    try:
        return torch._C._will_engine_execute_node(node)
    except RuntimeError:  # PyTorch declines to answer for a leaf whose gradient `torch.autograd.grad` returns
        return True


def functions_for(op: "Op", library: Mapping[str, "Op"]) -> tuple[Any, Any]:
    """The op as a `torch.autograd.Function`, and the same for one level of `torch.func`."""
    gradient, name = Gradient(op, library), f"Gk{op.spec.name.title().replace('_', '')}"

    def backward(ctx: Any, *upstream: Tensor | None) -> Any:  # Compiled autograd cannot trace a bound method here.
        return gradient.backward(ctx, *upstream)

    shared = {"setup_context": staticmethod(gradient.setup_context), "backward": staticmethod(backward)}
    return (
        type(name, (torch.autograd.Function,), {"forward": staticmethod(op.forward), **shared}),
        type(name, (_SingleLevelFunction,), {"forward": staticmethod(op.level_forward), **shared}),
    )
