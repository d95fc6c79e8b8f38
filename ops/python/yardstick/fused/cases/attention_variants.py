"""Attention in other forms, beside FlexAttention; and a loss over logits."""

import functools
from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention.flex_attention import AuxRequest, BlockMask, create_block_mask, flex_attention

import gk

from ..case import Case, Function, Tensors, op
from .inputs import F32, Sizes, integers, normal

Shape = tuple[int, int, int, int, int]


@functools.cache
def window_mask(length: int, window: int, device: torch.device) -> BlockMask:
    return create_block_mask(lambda b, h, i, j: (j <= i) & (i - j < window), None, None, length, length, device=device)


def variant(name: str, shape: Shape, ours: Function, flex: Function, *more: Callable[[], Tensor]) -> Case:
    b, h, g, s, d = shape

    def draw() -> Tensors:
        return normal(b, h, s, d), normal(b, g, s, d), normal(b, g, s, d), *(extra() for extra in more)

    return Case("attention-variants", name, draw, ours, flex)


def windowed(name: str, spec: str, shape: Shape, window: int, score: Function | None) -> Case:
    mask = torch.compiler.assume_constant_result(lambda device: window_mask(shape[3], window, device))

    def flex(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return flex_attention(q, k, v, score, mask(q.device), enable_gqa=True)  # type: ignore[return-value]

    return variant(name, shape, op(f"attention_variants.{spec}", window), flex)


def biased(shape: Shape) -> Case:
    def flex(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
        return flex_attention(q, k, v, lambda x, b, h, i, j: x + bias[h, i, j])  # type: ignore[return-value]

    _, heads, _, s, _ = shape
    return variant("biased", shape, op("attention_variants.biased_attention"), flex, lambda: normal(heads, s, s))


def alibi(shape: Shape) -> Case:
    mask = torch.compiler.assume_constant_result(lambda device: window_mask(shape[3], shape[3], device))

    def flex(q: Tensor, k: Tensor, v: Tensor, slopes: Tensor) -> Tensor:
        return flex_attention(q, k, v, lambda x, b, h, i, j: x + slopes[h] * (j - i), mask(q.device))  # type: ignore[return-value]

    ours = op("attention_variants.alibi_attention")
    return variant("alibi", shape, ours, flex, lambda: 2.0 ** -torch.linspace(0.5, 8, shape[1], dtype=F32))


def sequence_first(b: int, h: int, s: int, d: int) -> Case:
    def flex(*inputs: Tensor) -> object:
        q, k, v = (x.transpose(1, 2) for x in inputs)
        output, more = flex_attention(q, k, v, return_aux=AuxRequest(lse=True))
        return output.transpose(1, 2), more.lse

    ours = op("attention_variants.sequence_first_attention")
    return Case("attention-variants", "sequence-first", lambda: [normal(b, s, h, d) for _ in "qkv"], ours, flex)


def shipped(shape: Shape) -> Case:
    mask = torch.compiler.assume_constant_result(lambda device: window_mask(shape[3], shape[3], device))

    def flex(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return flex_attention(q, k, v, None, mask(q.device), enable_gqa=True)  # type: ignore[return-value]

    return variant("shipped-causal", shape, functools.partial(gk.attention, is_causal=True, enable_gqa=True), flex)


def linear_cross_entropy(m: int, k: int, v: int) -> Case:
    return Case(
        "dot-models",
        "linear-cross-entropy",
        lambda: (normal(m, k), normal(v, k, scale=k**-0.5), integers(0, v, m)),
        op("attention_variants.linear_cross_entropy"),
        lambda x, w, target: F.cross_entropy(F.linear(x, w).float(), target, reduction="none"),
    )


def cases(size: Sizes) -> Iterator[Case]:
    grouped, plain = size((2, 16, 8, 4096, 128), (1, 4, 2, 6, 4)), size((2, 16, 16, 4096, 128), (1, 2, 2, 6, 4))
    window = size(1024, 3)

    yield windowed("capped-window", "capped_window_attention", grouped, window, lambda x, *_: 50 * torch.tanh(x / 50))
    yield windowed("looking-back", "looking_back_attention", grouped, window, None)
    yield biased(size((8, 12, 12, 2048, 64), (1, 2, 2, 6, 4)))
    yield alibi(plain)
    yield sequence_first(*size((2, 16, 4096, 128), (1, 2, 6, 4)))
    yield variant("normalised", plain, op("attention_variants.normalised_attention"), flex_attention)
    yield shipped(grouped)
    yield linear_cross_entropy(*size((4096, 2048, 32000), (5, 8, 11)))
