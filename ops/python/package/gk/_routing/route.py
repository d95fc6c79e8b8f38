"""One of PyTorch's ops, run by gk."""

from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet, _has_torch_function, _is_tracing

from .._library import SHIPPED
from .._native import Error, Plans
from .context import Context, within
from .layouts import Layouts, Output, Sizes, dimension_order
from .registry import Kernel
from .translate import Step, Translation

BELOW_AUTOGRAD = torch._C._dispatch_keyset_full_after(DispatchKey.ADInplaceOrView).remove(DispatchKey.BackendSelect)


@cache
def is_plain(raw_keys: int) -> bool:
    """Whether a call has only dense tensors on the CPU, or only on CUDA, and no mode or transform has yet to see it."""
    keys = DispatchKeySet.from_raw_repr(raw_keys) & BELOW_AUTOGRAD
    return any(keys.raw_repr() == DispatchKeySet(key).raw_repr() for key in (DispatchKey.CPU, DispatchKey.CUDA))


def is_real(args: Iterable[Any]) -> bool:
    """Whether no tensor is a tracer's, or of another subclass that stands for tensors that come later."""
    return all(type(x).__torch_dispatch__ is Tensor.__torch_dispatch__ for x in args if isinstance(x, Tensor))


def obstacle(step: Step, args: tuple[Any, ...]) -> str | None:
    """What makes this a kind of call that gk does not run."""
    spec = SHIPPED[step.op].spec
    for param, source in zip(spec.params, step.sources, strict=False):
        if source is None or (x := args[source]) is None:
            continue
        if not (x.is_cuda or x.is_cpu):
            return f"on the {x.device.type} device"
        if x.is_nested or x.layout != torch.strided:
            return "of a nested tensor" if x.is_nested else f"of layout {x.layout}"
        if x.dtype not in spec.accepted(param.tensor):
            return f"of type {x.dtype}"
    return None


def is_capturing(x: Tensor) -> bool:
    """Whether work on a tensor's device is being recorded in a CUDA graph."""
    if not x.is_cuda:
        return False
    with torch.cuda.device(x.device):
        return torch.cuda.is_current_stream_capturing()


class Route:
    """The handler of an op that gk has. It plans each kind of call once."""

    def __init__(self, translate: Callable[..., Translation | None]) -> None:
        self.translate, self.plans, self.layouts = translate, Plans(), Layouts()

    def handle(
        self, context: Context, pytorch: Kernel, keys: DispatchKeySet, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        # `torch.jit.trace` does not record a convolution, but the ops that PyTorch's kernel for it calls.
        plain = is_plain(keys.raw_repr()) and not _is_tracing()
        done = self.plans.run(args) if plain and not _has_torch_function(args) else None
        if done is None:
            # The call has been through `__torch_function__`, which is not to see gk look at the tensors.
            with torch._C.DisableTorchFunction():
                done = self._run(context, partial(within, None, pytorch, keys, *args), args, plain)
        name, results = done
        if name:
            context.take(name)
        return results

    def _run(
        self, context: Context, pytorch: Callable[[], Any], args: tuple[Any, ...], plain: bool
    ) -> tuple[str | None, Any]:
        """Gives the name to count the call under, if any, and its results."""
        call = self.translate(*args)
        if call is None or not (plain or is_real(args)):
            return None, pytorch()
        name = None if call.forward else call.main.op
        reason = obstacle(call.main, args)
        if plain and not reason:
            if any(isinstance(x, Tensor) and x.numel() == 0 for x in args):
                return name, pytorch()  # There is nothing to compute, and PyTorch has its own idea of the shapes.
            if done := self.plans.run(args) or ((plans := self._plan(call, name, pytorch, args)) and plans.run(args)):
                return done
            reason = "with these arguments"
        results = pytorch()  # first, so that a call that is a mistake gets PyTorch's error
        if name and reason:
            context.leave(name, reason)
        return None, results

    def _plan(
        self, call: Translation, name: str | None, pytorch: Callable[[], Any], args: tuple[Any, ...]
    ) -> Plans | None:
        """Plans the call, unless gk refuses it."""
        batch = int(call.unbatched)

        def arguments(step: Step) -> tuple[Any, ...]:
            tensors = (None if source is None else args[source] for source in step.sources)
            return *(x.unsqueeze(0) if batch and x is not None else x for x in tensors), *step.scalars

        def outputs_of(step: Step) -> list[Output]:
            return [(shape[batch:], dtype) for shape, _, dtype in SHIPPED[step.op].native.outputs(arguments(step))]

        def own_strides(step: Step) -> list[Sizes]:
            return [strides[batch:] for _, strides, _ in SHIPPED[step.op].native.outputs(arguments(step))]

        def pytorchs_results() -> list[Tensor]:
            results = pytorch()
            if len(call.steps) > 1:
                return [result for result, step in zip(results, call.steps, strict=True) if step]
            return list(results) if isinstance(results, tuple) else [results]

        try:
            if call.forward and outputs_of(call.forward)[0] != (args[0].shape, args[0].dtype):
                return None
            outputs = {step.op: outputs_of(step) for step in call.steps if step}
        except Error:
            return None
        every = [output for some in outputs.values() for output in some]
        plans, found = self.plans, self.layouts.known(args, call.backend(), every)
        if found is None and is_capturing(args[0]):
            # PyTorch's kernel would be recorded too, and cuDNN spoils a capture if it has to set itself up. So this one
            # call gets gk's own strides, from a plan that is not kept.
            plans, found = Plans(), [strides for step in call.steps if step for strides in own_strides(step)]
        found = found or self.layouts.learn(args, call.backend(), every, pytorchs_results())
        if found is None:
            return None
        remaining = iter(found)

        def describe(step: Step) -> tuple[Any, ...]:
            layouts = [(shape, next(remaining)) for shape, _ in outputs[step.op]]
            orders = [[0] * batch + [dim + batch for dim in dimension_order(*layout)] for layout in layouts]
            return SHIPPED[step.op].native, arguments(step), step.sources, list(zip(orders, layouts, strict=True))

        plans.add(args, name, [step and describe(step) for step in call.steps])
        return plans
