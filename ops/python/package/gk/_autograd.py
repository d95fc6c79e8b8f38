"""Autograd, by an op's `grad` lines where it has them, and otherwise by ops that are derived when first needed."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction

from ._host import Scope
from ._native import Error, SpecError
from ._spec import Node, variant

if TYPE_CHECKING:
    from ._op import Op


class Layout(NamedTuple):
    """What is kept of a tensor whose elements no gradient reads."""

    shape: Sequence[int]
    strides: Sequence[int]
    dtype: torch.dtype
    device: torch.device

    @property
    def is_inexact(self) -> bool:
        return self.dtype.is_floating_point or self.dtype.is_complex

    def empty(self) -> Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=self.device)

    def zeros(self) -> Tensor:
        return torch.zeros(self.shape, dtype=self.dtype, device=self.device)


class Request(NamedTuple):
    """An op to derive. It takes gradients for `outputs`, the forward op's arguments and then the `saved` outputs, and
    gives the gradients of `inputs`."""

    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    floats: tuple[int, ...]
    """The type parameters that stand for floats."""
    saved: tuple[int, ...] = ()


class Line:
    """`d(inputs) = op(arguments)`. Among the arguments, the tensor `~output` is the gradient of that output."""

    def __init__(self, inputs: Sequence[int], op: "Op", arguments: Iterable[tuple[str, Any]]) -> None:
        self.inputs, self.op = inputs, op
        self.arguments = list(zip(op.spec.params, arguments, strict=True))
        self.tensors = {param.tensor: value for param, (tag, value) in self.arguments if tag == "Tensor"}
        self.read = {value for tensor, value in self.tensors.items() if tensor in op.spec.read}

    def bind(self, ctx: Any, tensors: Mapping[int, Tensor]) -> list[Any]:
        arguments: list[Any] = []
        for param, (tag, value) in self.arguments:
            if tag == "Scalars":
                arguments.append(ctx.scope.argument(param, value))
            elif tag == "Omitted" or value in tensors:
                arguments.append(tensors.get(value))
            elif value < 0:
                arguments.append(ctx.layouts[~value].zeros())
            else:
                arguments.append(ctx.layouts[value].empty() if value in ctx.layouts else None)
        return arguments

    def transposed(self, arguments: Sequence[Any], tangents: Mapping[int, Tensor]) -> list[tuple[int, Tensor]]:
        """What the tangents of its inputs add to those of the outputs. A gradient is linear in what flows into it, so
        this is its own gradient with respect to that."""
        spec = self.op.spec
        sources = tuple(tensor for tensor, value in self.tensors.items() if value < 0)
        given = {result: tangents[i] for i, result in zip(self.inputs, spec.outputs, strict=True) if i in tangents}
        dtypes = {p.tensor: x.dtype for p, x in zip(spec.params, arguments, strict=True) if isinstance(x, Tensor)}
        op = self.op.derive(Request(sources, tuple(given), spec.float_types(dtypes)))
        scope = Scope(spec, arguments)
        full = [
            x if p.kind == "tensor" else scope.argument(p, spec.exprs(p))
            for p, x in zip(spec.params, arguments, strict=True)
        ]
        results = each(op(*given.values(), *full)) if sources else ()
        return [(~self.tensors[tensor], result) for tensor, result in zip(sources, results, strict=True)]


class Gradient:
    """The parts of an op's `torch.autograd.Function`."""

    def __init__(self, op: "Op", library: Mapping[str, "Op"], outputs: int | None) -> None:
        self.op, self.spec, self.outputs = op, op.spec, op.spec.outputs[:outputs]
        self.saved = tuple(op.spec.outputs[len(self.outputs) :])
        """The outputs that only the derived gradients see."""
        upstream = {i: ~t["role"]["Upstream"] for i, t in enumerate(op.spec.tensors) if "Upstream" in t["role"]}

        def argument(node: Node) -> tuple[str, Any]:
            tag, value = variant(node)
            return tag, upstream.get(value, value) if tag == "Tensor" else value

        self.lines = [Line(x["inputs"], library[x["op"]], map(argument, x["arguments"])) for x in op.spec.grad_lines]
        self.is_derived = all(line["is_derived"] for line in op.spec.grad_lines)
        self.may_save = self.is_derived and not op.spec.private
        self.written = {tensor for line in self.lines for tensor in line.inputs}
        self.relevant = op.spec.read | self.written
        self.tensor_params = [(i, p.tensor) for i, p in enumerate(op.spec.params) if p.kind == "tensor"]
        """The position and the tensor of each."""
        self.known_needs: dict[tuple[bool, ...], tuple[frozenset[int], list[int]]] = {}
        self.ignored = {tensor for tensor in op.spec.outputs if self.lines and ~tensor not in upstream.values()}
        """The outputs whose gradients a `grad` block does not take."""

    def request_for(self, args: Sequence[Any]) -> Request:
        """The gradients that a call may be asked for."""
        given = {p.tensor: x for p, x in zip(self.spec.params, args, strict=True) if isinstance(x, Tensor)}
        wanted = [i for i, x in given.items() if x.requires_grad and x.is_floating_point() and i in self.relevant]
        floats = self.spec.float_types({tensor: x.dtype for tensor, x in given.items()})
        return Request(tuple(wanted), tuple(self.outputs), floats)

    def needs(self, flags: tuple[bool, ...]) -> tuple[frozenset[int], list[int]]:
        """For the parameters whose gradients are wanted: what their lines read, and those that have no line."""
        if flags not in self.known_needs:
            pairs = zip(self.spec.params, flags, strict=True)
            wanted = [p.tensor for p, flag in pairs if flag and p.tensor in self.relevant]
            read = frozenset(tensor for line in self.own_lines(wanted) for tensor in line.read)
            self.known_needs[flags] = read, [tensor for tensor in wanted if tensor not in self.written]
        return self.known_needs[flags]

    def setup_context(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        spec = self.spec
        tensors = {tensor: inputs[i] for i, tensor in self.tensor_params if inputs[i] is not None}
        ctx.inputs = list(tensors)
        tensors.update(zip(spec.outputs, each(output), strict=True))
        ctx.layouts = {i: Layout(x.shape, x.stride(), x.dtype, x.device) for i, x in tensors.items()}
        ctx.scope = Scope(spec, inputs)
        read, unwritten = self.needs(ctx.needs_input_grad)
        ctx.derived = None
        if unwritten:
            if torch.compiler.is_compiling():
                # A graph from the compiler's cache names the derived op, though no backward pass has been traced.
                with suppress(SpecError):  # the backward pass raises it again, if there is one
                    ctx.derived = self.derive(ctx, unwritten, self.outputs, self.saved)
            read |= ctx.derived.read if ctx.derived else spec.read - {*spec.outputs}
        if self.saved:
            read |= {*self.saved} | (spec.read - {*spec.outputs})
            ctx.mark_non_differentiable(*(tensors[i] for i in self.saved))
        if forward_ad._current_level >= 0:
            read = frozenset(tensors)
        ctx.kept = [i for i in tensors if i in read]
        ctx.save_for_backward(*(tensors[i] for i in ctx.kept))
        if forward_ad._current_level >= 0:
            ctx.save_for_forward(*(tensors[i] for i in ctx.kept))
        # Otherwise each backward pass would fill a gradient with zeros for every output of indices.
        ctx.set_materialize_grads(False)

    def derive(self, ctx: Any, inputs: Sequence[int], outputs: Iterable[int], saved: tuple[int, ...]) -> Line:
        spec, dtypes = self.spec, {tensor: layout.dtype for tensor, layout in ctx.layouts.items()}
        for tensor in inputs:
            if not dtypes[tensor].is_floating_point:
                raise SpecError(
                    f"{spec.name} has no gradient for `{spec.tensors[tensor]['name']}`, which is {dtypes[tensor]}"
                )
        outputs = tuple(tensor for tensor in outputs if dtypes[tensor].is_floating_point)
        own = [("Tensor", p.tensor) if p.kind == "tensor" else ("Scalars", spec.exprs(p)) for p in spec.params]
        op = self.op.derive(Request(tuple(inputs), outputs, spec.float_types(dtypes), saved))
        return Line(inputs, op, [*(("Tensor", ~i) for i in outputs), *own, *(("Tensor", i) for i in saved)])

    def own_lines(self, wanted: Sequence[int]) -> list[Line]:
        """A line that gives more than is wanted is passed over if later ones give all that it does."""
        chosen = []
        for position, line in enumerate(self.lines):
            needed = [tensor in wanted for tensor in line.inputs]
            later = [tensor for other in self.lines[position + 1 :] for tensor in other.inputs]
            if all(needed) or (any(needed) and not all(tensor in later for tensor in line.inputs)):
                chosen.append(line)
                wanted = [tensor for tensor in wanted if tensor not in line.inputs]
        return chosen

    def lines_for(self, ctx: Any, wanted: list[int], outputs: Sequence[int]) -> list[Line]:
        # What was saved counts as a constant, and a shipped line's op has lost the form that is best derived from.
        if wanted and self.is_derived and (self.lines or self.saved) and is_differentiated():
            return [self.derive(ctx, wanted, outputs, ())]
        lines, rest = self.own_lines(wanted), [tensor for tensor in wanted if tensor not in self.written]
        return [*lines, ctx.derived or self.derive(ctx, rest, outputs, self.saved)] if rest else lines

    def backward(self, ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        spec = self.spec
        given = {~tensor: x for tensor, x in zip(self.outputs, upstream, strict=False) if x is not None}
        if not given:
            return (None,) * len(spec.params)
        tensors = {**dict(zip(ctx.kept, ctx.saved_tensors, strict=True)), **given}
        needs = zip(spec.params, ctx.needs_input_grad, strict=True)
        wanted = [p.tensor for p, x in needs if x and p.tensor in self.relevant and will_use(ctx, p.tensor)]
        gradients: dict[int, Tensor] = {}
        # As with PyTorch's own ops, `__torch_function__` does not see inside a backward pass.
        with torch._C.DisableTorchFunction():
            for tensor in self.ignored:
                if tensor in tensors and ctx.layouts[tensor].is_inexact and is_differentiated():
                    tensors[tensor] = Ignored.apply(tensors[tensor], spec.name, spec.tensors[tensor]["name"])  # type: ignore[no-untyped-call]
            for line in self.lines_for(ctx, wanted, [~tensor for tensor in given]):
                gradients.update(zip(line.inputs, each(line.op(*line.bind(ctx, tensors))), strict=True))
        return tuple([gradients[p.tensor] if p.tensor in wanted else None for p in spec.params])

    def jvp(self, ctx: Any, *tangents: Tensor | None) -> Any:
        spec, tensors = self.spec, dict(zip(ctx.kept, ctx.saved_tensors, strict=True))
        pairs = zip(spec.params, tangents, strict=True)
        given = {p.tensor: x for p, x in pairs if x is not None and p.tensor in self.relevant}
        results = {tensor: ctx.layouts[tensor].zeros() for tensor in spec.outputs if ctx.layouts[tensor].is_inexact}
        with torch._C.DisableTorchFunction():
            for line in self.lines_for(ctx, list(given), spec.outputs) if results else []:
                for tensor, tangent in line.transposed(line.bind(ctx, tensors), given):
                    results[tensor] = results[tensor] + tangent
        return results.get(spec.outputs[0]) if len(spec.outputs) == 1 else tuple(map(results.get, spec.outputs))


class Ignored(torch.autograd.Function):
    """Marks an output that a `grad` line reads, but whose own gradient the block would drop."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, op: str, output: str) -> Tensor:
        return x.view_as(x)

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        ctx.why = (
            f"{inputs[1]} has no second derivative: its `grad` block reads `{inputs[2]}`, but takes no gradient for it"
        )

    @staticmethod
    def backward(ctx: Any, *_: Any) -> Any:
        raise Error(ctx.why)

    jvp = backward


def is_differentiated() -> bool:
    """Whether the gradients that are computed now may have derivatives taken of them."""
    return torch.is_grad_enabled() or forward_ad._current_level >= 0


def each(results: Any) -> tuple[Tensor, ...]:
    """An op's results as a tuple."""
    return results if isinstance(results, tuple) else (results,)


def will_use(ctx: Any, tensor: int) -> bool:
    """Whether this backward pass uses an input's gradient: `torch.autograd.grad` may ask for only some."""
    if torch.compiler.is_compiling() or not isinstance(ctx, torch._C._FunctionBase):
        return True
    node, _ = ctx.next_functions[ctx.inputs.index(tensor)]  # type: ignore[attr-defined]
    try:
        return torch._C._will_engine_execute_node(node)
    except RuntimeError:  # PyTorch declines to answer for a leaf whose gradient `torch.autograd.grad` returns
        return True


def functions_for(op: "Op", gradient: Gradient) -> tuple[Any, Any]:
    """The op as a `torch.autograd.Function`, and the same for one level of `torch.func`."""
    name = f"Gk{op.spec.name.title().replace('_', '')}"

    def backward(ctx: Any, *upstream: Tensor | None) -> Any:  # Compiled autograd cannot trace a bound method here.
        return gradient.backward(ctx, *upstream)

    shared = {
        "setup_context": staticmethod(gradient.setup_context),
        "backward": staticmethod(backward),
        "jvp": staticmethod(gradient.jvp),
    }
    return (
        type(name, (torch.autograd.Function,), {"forward": staticmethod(op.forward), **shared}),
        type(name, (_SingleLevelFunction,), {"forward": staticmethod(op.level_forward), **shared}),
    )
