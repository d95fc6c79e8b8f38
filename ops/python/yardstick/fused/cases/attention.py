"""Attention and rotary embedding."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from ..case import Case, Peer, Tensors, op, with_backward
from .inputs import F32, Sizes, integers, normal


def attention(size: Sizes, family: str, name: str, spec: str, real: tuple[int, int, int, int, int]) -> Case:
    b, h, g, s, d = size(real, (1, 4, 2, 6, 4))

    def draw() -> Tensors:
        return normal(b, h, s, d), normal(b, g, s, d), normal(b, g, s, d)

    def expression(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return F.scaled_dot_product_attention(q, k, v, is_causal="causal" in spec, enable_gqa=h != g)

    backends = [] if size.tiny else [SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION]
    library = [Peer(sdpa_kernel(backend)(expression)) for backend in backends]
    return Case(family, name, draw, op(f"attention.{spec}"), expression, library, compiles=False)


def decode(family: str, name: str, spec: str, b: int, h: int, g: int, s: int, d: int) -> Case:
    def draw() -> Tensors:
        return normal(b, h, d), normal(b, g, s, d), normal(b, g, s, d), integers(s, s + 1, b, dtype=torch.int32)

    # Every cache is full, so PyTorch needs no mask.
    def expression(q: Tensor, k: Tensor, v: Tensor, lengths: Tensor) -> Tensor:
        return F.scaled_dot_product_attention(q[:, :, None], k, v, enable_gqa=True)[:, :, 0]

    def folded(q: Tensor, k: Tensor, v: Tensor, lengths: Tensor) -> Tensor:
        return F.scaled_dot_product_attention(q.view(b, g, h // g, d), k, v).reshape(b, h, d)

    return Case(family, name, draw, op(f"attention.{spec}"), expression, [Peer(folded)], reference=folded)


def rope(b: int, s: int, h: int, d: int) -> Case:
    def draw() -> Tensors:
        angles = normal(s, d // 2, scale=3, dtype=F32)
        return normal(b, s, h, d), angles.cos(), angles.sin()

    def expression(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        (low, high), cos, sin = x.chunk(2, -1), cos[:, None], sin[:, None]
        return torch.cat([low * cos - high * sin, high * cos + low * sin], -1).to(x.dtype)

    return Case("memory", "rope", draw, op("attention.rope"), expression)


def cases(size: Sizes) -> Iterator[Case]:
    llama = attention(size, "attention", "causal-gqa-d128-2k", "causal_attention", (4, 32, 8, 2048, 128))
    long = attention(size, "attention", "causal-d128-8k", "causal_attention", (2, 16, 16, 8192, 128))
    sdxl = attention(size, "attention", "full-d64-4k", "attention", (4, 10, 10, 4096, 64))
    cache = size((16, 32, 8, 4096, 128), (2, 4, 2, 9, 8))

    yield rope(*size((4, 2048, 32, 128), (2, 5, 3, 8)))
    yield attention(size, "by-hand", "attention-three-grids", "causal_attention_in_three", (1, 32, 8, 2048, 128))
    yield decode("by-hand", "decode-three-grids", "decode_in_three", *cache)
    yield attention(size, "attention", "causal-gqa-d64-512", "causal_attention", (1, 8, 2, 512, 64))
    yield llama
    yield long
    yield attention(size, "attention", "full-d128-8k", "attention", (2, 16, 16, 8192, 128))
    yield sdxl
    yield attention(size, "attention", "full-d64-197", "attention", (64, 12, 12, 197, 64))
    yield decode("attention", "decode-gqa", "decode", *cache)
    for case in (llama, long, sdxl):
        yield with_backward(case, (0, 1, 2), "attention-gradient")
