"""Attention in other forms, beside FlexAttention; and a loss over logits."""

import dataclasses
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


def variant(name: str, shape: Shape, ours: Function, flex: Function, *more: Callable[[], Tensor]) -> Case:
    b, h, g, s, d = shape

    def draw() -> Tensors:
        return normal(b, h, s, d), normal(b, g, s, d), normal(b, g, s, d), *(extra() for extra in more)

    return Case("attention-variants", name, draw, ours, flex)


def windowed(name: str, shape: Shape, window: int, ours: Function, flex: Function, *more: Callable[[], Tensor]) -> Case:
    """`flex` takes a block mask first, which is made with the inputs and so is not timed."""
    masks: dict[str, BlockMask] = {}
    case, length = variant(name, shape, ours, lambda *xs: flex(masks[xs[0].device.type], *xs), *more), shape[3]

    def draw() -> Tensors:
        inputs = case.draw()
        for device in {"cpu", inputs[0].device.type}:
            masks[device] = create_block_mask(
                lambda b, h, i, j: (j <= i) & (i - j < window), None, None, length, length, device=device
            )
        return inputs

    return dataclasses.replace(case, draw=draw)


def scored(score: Function | None) -> Function:
    return lambda mask, q, k, v: flex_attention(q, k, v, score, mask, enable_gqa=True)


def biased(shape: Shape) -> Case:
    def flex(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
        return flex_attention(q, k, v, lambda x, b, h, i, j: x + bias[h, i, j])  # type: ignore[return-value]

    _, heads, _, s, _ = shape
    return variant("biased", shape, op("attention_variants.biased_attention"), flex, lambda: normal(heads, s, s))


def alibi(shape: Shape) -> Case:
    def flex(mask: BlockMask, q: Tensor, k: Tensor, v: Tensor, slopes: Tensor) -> object:
        return flex_attention(q, k, v, lambda x, b, h, i, j: x + slopes[h] * (j - i), mask)

    ours = op("attention_variants.alibi_attention")
    return windowed("alibi", shape, shape[3], ours, flex, lambda: 2.0 ** -torch.linspace(0.5, 8, shape[1], dtype=F32))


def sequence_first(b: int, h: int, s: int, d: int) -> Case:
    def flex(*inputs: Tensor) -> object:
        q, k, v = (x.transpose(1, 2) for x in inputs)
        output, more = flex_attention(q, k, v, return_aux=AuxRequest(lse=True))
        return output.transpose(1, 2), more.lse  # type: ignore[union-attr]

    ours = op("attention_variants.sequence_first_attention")
    return Case("attention-variants", "sequence-first", lambda: [normal(b, s, h, d) for _ in "qkv"], ours, flex)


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

    capped, looking_back = (
        op(f"attention_variants.{name}_attention", window) for name in ("capped_window", "looking_back")
    )
    yield windowed("capped-window", grouped, window, capped, scored(lambda x, *_: 50 * torch.tanh(x / 50)))
    yield windowed("looking-back", grouped, window, looking_back, scored(None))
    yield biased(size((8, 12, 12, 2048, 64), (1, 2, 2, 6, 4)))
    yield alibi(plain)
    yield sequence_first(*size((2, 16, 4096, 128), (1, 2, 6, 4)))
    yield variant("normalised", plain, op("attention_variants.normalised_attention"), flex_attention)
    shipped = functools.partial(gk.attention, is_causal=True, enable_gqa=True)
    yield windowed("shipped-causal", grouped, grouped[3], shipped, scored(None))
    yield linear_cross_entropy(*size((4096, 2048, 32000), (5, 8, 11)))
