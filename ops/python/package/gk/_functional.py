"""PyTorch's signatures for the shipped ops whose specs take their arguments in one form only."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import ParamSpec

import torch
from torch import Tensor
from torch.fx import Proxy

from . import ops
from ._native import Error

P = ParamSpec("P")


def leaf(function: Callable[P, Tensor]) -> Callable[P, Tensor]:
    """Has `torch.fx.symbolic_trace` record the function whole, since it needs shapes, which that does not have."""

    @functools.wraps(function)
    def whole(*args: P.args, **kwargs: P.kwargs) -> Tensor:
        for x in (*args, *kwargs.values()):
            if isinstance(x, Proxy):
                return x.tracer.create_proxy("call_function", whole, args, kwargs)  # type: ignore[no-any-return]
        return function(*args, **kwargs)

    return whole


@leaf
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """As `torch.nn.functional.scaled_dot_product_attention`, without dropout."""
    if dropout_p != 0:
        raise Error(f"attention: there is no dropout, but `dropout_p` is {dropout_p}")
    if query.dim() == 2:
        heads = [x.unsqueeze(0) for x in (query, key, value)]
        return attention(heads[0], heads[1], heads[2], attn_mask, 0, is_causal, scale=scale).squeeze(0)
    if min(query.dim(), key.dim(), value.dim()) >= 3:
        shared = 3 if enable_gqa else 2
        if not query.shape[:-shared] == key.shape[:-shared] == value.shape[:-shared]:
            query, key, value = broadcast(shared, query, key, value)
        if attn_mask is not None:
            attn_mask = spread(attn_mask, (*query.shape[:-1], key.shape[-2]))
    is_bool = attn_mask is not None and attn_mask.dtype == torch.bool
    bias, keep = (None, attn_mask) if is_bool else (attn_mask, None)
    return ops.attention(query, key, value, bias, keep, is_causal, scale, enable_gqa)


def broadcast(kept: int, *inputs: Tensor) -> list[Tensor]:
    """Attention's inputs, with the same sizes in all but their last `kept` dimensions."""
    try:
        batch = torch.broadcast_shapes(*(x.shape[:-kept] for x in inputs))
    except RuntimeError:
        shapes = ", ".join(str(list(x.shape)) for x in inputs)
        hint = "; fewer key heads need enable_gqa" if kept == 2 else ""
        raise Error(f"attention: the batches and heads of {shapes} do not broadcast{hint}") from None
    return [x.expand(*batch, *x.shape[-kept:]) for x in inputs]


def spread(mask: Tensor, scores: Sequence[int]) -> Tensor:
    try:
        return mask.expand(scores)
    except RuntimeError:
        raise Error(f"attention: a mask of shape {list(mask.shape)} does not broadcast to {list(scores)}") from None


@leaf
def softmax(input: Tensor, dim: int = -1) -> Tensor:
    """As `torch.softmax`."""
    rank = max(input.dim(), 1)
    if not -rank <= dim < rank:
        raise Error(f"softmax: `dim` is {dim}, which is out of range for {input.dim()} dimensions")
    if input.dim() == 0:
        return ops.softmax(input.unsqueeze(0)).squeeze(0)
    return ops.softmax(input) if dim % rank == rank - 1 else ops.softmax(input.movedim(dim, -1)).movedim(-1, dim)


@leaf
def layer_norm(
    input: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """As `torch.nn.functional.layer_norm`."""
    rows, [weight, bias] = as_rows("layer_norm", input, normalized_shape, weight=weight, bias=bias)
    output = ops.layer_norm(rows, weight, bias, eps)
    return output if rows is input else output.reshape(input.shape)


@leaf
def rms_norm(
    input: Tensor, normalized_shape: int | Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """As `torch.nn.functional.rms_norm`."""
    rows, [weight] = as_rows("rms_norm", input, normalized_shape, weight=weight)
    if eps is None:
        eps = math.ulp(1.0) if input.dtype == torch.float64 else 2.0**-23
    output = ops.rms_norm(rows, weight, eps)
    return output if rows is input else output.reshape(input.shape)


def as_rows(
    op: str, input: Tensor, normalized: int | Sequence[int], **others: Tensor | None
) -> tuple[Tensor, list[Tensor | None]]:
    """The input and some other tensors, with the normalized dimensions as one."""
    shape = tuple(normalized) if isinstance(normalized, Sequence) else (normalized,)
    if not shape or input.shape[-len(shape) :] != shape:
        raise Error(f"{op}: an input of shape {list(input.shape)} does not end in the normalized_shape {list(shape)}")
    if len(shape) == 1:
        return input, list(others.values())
    for name, x in others.items():
        if x is not None and x.shape != shape:
            raise Error(f"{op}: `{name}` has shape {list(x.shape)}, but normalized_shape is {list(shape)}")
    return input.flatten(-len(shape)), [None if x is None else x.flatten() for x in others.values()]
