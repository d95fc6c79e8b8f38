"""Which of PyTorch's ops are handled, and how."""

from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet
from torch._ops import OpOverload
from torch.autograd import forward_ad

from . import translate
from .context import Context, within
from .registry import AUTOGRAD_KEYS, SPARE_KEY, Handler, Kernel
from .route import Route, is_plain, is_real, obstacle

aten = torch.ops.aten
Args = tuple[Any, ...]
Kwargs = dict[str, Any]

OUTER = Route(translate.outer)
SPARE = DispatchKeySet(torch._C._dispatch_key_parse(SPARE_KEY))


def is_differentiated(args: Args) -> bool:
    """Whether autograd, in either mode, may have to follow a call."""
    return (torch.is_grad_enabled() and torch._C._any_requires_grad(*args)) or forward_ad._current_level >= 0


def max_pool(rank: int) -> Handler:
    """PyTorch builds this from the op that also gives indices, which only a derivative needs."""
    name, route = f"max_pool{rank}d", Route(translate.max_pool(rank))

    def handle(context: Context, pytorch: Kernel, keys: DispatchKeySet, args: Args, kwargs: Kwargs) -> Any:
        if is_plain(keys.raw_repr()) and not is_differentiated(args):
            return route.handle(context, pytorch, keys, args, kwargs)
        with torch._C.DisableTorchFunction():
            # A quantized tensor, for one, would not get as far as that op.
            if is_real(args) and obstacle(translate.Step(name, (0,)), args):
                return route.handle(context, pytorch, keys, args, kwargs)
        return built_from_others(name)(context, pytorch, keys, args, kwargs)

    return handle


def built_from_others(name: str) -> Handler:
    """For an op that PyTorch builds from one that is routed. That call is counted under this name."""

    def handle(context: Context, pytorch: Kernel, keys: DispatchKeySet, args: Args, kwargs: Kwargs) -> Any:
        return within(Context(context.routings, context.alias or name), pytorch, keys, *args)

    return handle


def outer(context: Context, pytorch: Kernel, keys: DispatchKeySet, args: Args, kwargs: Kwargs) -> Any:
    """PyTorch builds this from a view and a product. Autograd must record just those, and then gk does the product."""
    if not (is_plain(keys.raw_repr()) and is_differentiated(args)):
        return OUTER.handle(context, pytorch, keys, args, kwargs)
    with torch._C.DisableTorchFunction():
        if any(x.dim() != 1 for x in args):
            return pytorch(keys, *args)
        column = args[0].reshape(len(args[0]), 1)
    return aten.mul.Tensor.redispatch(keys.remove(DispatchKey.BackendSelect) | SPARE, column, args[1])


def outers_product(context: Context, pytorch: Kernel, keys: DispatchKeySet, args: Args, kwargs: Kwargs) -> Any:
    """Where `outer` sends its product, through autograd."""
    column, row = args

    def multiply(keys: DispatchKeySet, *vectors: Tensor) -> Any:
        return pytorch(keys, column, row)

    with torch._C.DisableTorchFunction():
        return OUTER.handle(context, multiply, keys - SPARE, (column.select(1, 0), row), kwargs)


def with_out(name: str) -> Handler:
    """gk's ops allocate their own outputs."""

    def handle(context: Context, pytorch: Kernel, keys: DispatchKeySet, args: Args, kwargs: Kwargs) -> Any:
        if is_real(args):
            context.leave(name, "with `out=`")
        return within(None, pytorch, keys, *args, **kwargs)

    return handle


def not_routed(context: Context, pytorch: Kernel, keys: DispatchKeySet, args: Args, kwargs: Kwargs) -> Any:
    """For an op that gk does not have, and that PyTorch builds from one that it has."""
    return within(None, pytorch, keys, *args, **kwargs)


HANDLERS: dict[OpOverload, Handler] = {
    aten.convolution.default: Route(translate.convolution).handle,
    aten.convolution_backward.default: Route(translate.convolution_backward).handle,
    aten.max_pool1d.default: max_pool(1),
    aten.max_pool1d_with_indices.default: built_from_others("max_pool1d_with_indices"),
    aten.max_pool2d.default: max_pool(2),
    aten.max_pool2d_with_indices.default: Route(translate.max_pool(2, "_with_indices")).handle,
    aten.max_pool2d_with_indices.out: with_out("max_pool2d_with_indices"),
    aten.max_pool2d_with_indices_backward.default: Route(translate.max_pool_backward(2)).handle,
    aten.max_pool3d.default: max_pool(3),
    aten.max_pool3d_with_indices.default: Route(translate.max_pool(3, "_with_indices")).handle,
    aten.max_pool3d_with_indices.out: with_out("max_pool3d_with_indices"),
    aten.max_pool3d_with_indices_backward.default: Route(translate.max_pool_backward(3)).handle,
    aten.avg_pool2d.default: Route(translate.avg_pool2d).handle,
    aten.avg_pool2d.out: with_out("avg_pool2d"),
    aten.avg_pool2d_backward.default: Route(translate.avg_pool2d_backward).handle,
    aten.flip.default: Route(translate.flip).handle,
    aten.mv.default: Route(translate.mv).handle,
    aten.mv.out: with_out("mv"),
    aten.outer.default: outer,
    aten.outer.out: with_out("outer"),
    aten.matmul.default: not_routed,
    aten.matmul.out: not_routed,
    aten.avg_pool1d.default: not_routed,
    aten.fliplr.default: not_routed,
    aten.flipud.default: not_routed,
    aten.rot90.default: not_routed,
    aten.vander.default: not_routed,
}


def keys_of(op: OpOverload) -> list[str]:
    """The last dispatch keys at which a call of the op can still be met."""
    is_composite = torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), "CompositeImplicitAutograd")
    return ["BackendSelect", *(AUTOGRAD_KEYS if is_composite else [])]


KERNELS = {(op, key): handler for op, handler in HANDLERS.items() for key in keys_of(op)}
KERNELS[aten.mul.Tensor, SPARE_KEY] = outers_product
