"""Matrix products: plain, gated, quantised and grouped."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from ..case import Case, Peer, Tensors, op, with_backward
from .inputs import Sizes, integers, normal, weight


def linear(name: str, m: int, n: int, k: int) -> Case:
    return Case("dot", name, lambda: (normal(m, k), weight(n, k)), op("matmuls.linear"), F.linear)


def swiglu(family: str, name: str, spec: str, m: int, n: int, k: int) -> Case:
    return Case(
        family,
        name,
        lambda: (normal(m, k), weight(n, k), weight(n, k)),
        op(f"matmuls.{spec}"),
        lambda x, w1, w3: F.silu(F.linear(x, w1)) * F.linear(x, w3),
    )


def int8(name: str, m: int, n: int, k: int) -> Case:
    return Case(
        "quantised",
        name,
        lambda: (normal(m, k), integers(-128, 128, n, k, dtype=torch.int8), normal(n, scale=1e-3)),
        op("matmuls.linear_int8"),
        lambda x, w, scale: F.linear(x, w.to(x.dtype)) * scale,
    )


def int4(name: str, m: int, n: int, k: int, group: int, *, tiny: bool) -> Case:
    def draw() -> Tensors:
        return normal(m, k), integers(0, 256, n, k // 2, dtype=torch.uint8), normal(n, k // group, scale=1e-2)

    def expression(x: Tensor, w: Tensor, scale: Tensor) -> Tensor:
        levels = torch.stack([w & 15, w >> 4], -1).view(n, -1, group).to(x.dtype) - 8
        return F.linear(x, (levels * scale[:, :, None]).view(n, k))

    def repack(x: Tensor, w: Tensor, scale: Tensor) -> Tensors:
        packed = torch._convert_weight_to_int4pack(w << 4 | w >> 4, 8)
        return x, packed, torch.stack([scale.T, torch.zeros_like(scale.T)], -1).contiguous()

    library = [] if tiny else [Peer(lambda x, w, scales: torch._weight_int4pack_mm(x, w, group, scales), repack)]
    return Case("quantised", name, draw, op("matmuls.linear_int4"), expression, library)


def grouped(name: str, experts: int, m: int, n: int, k: int) -> Case:
    def draw() -> Tensors:
        routes = (torch.rand(m) ** 1.5 * experts).long().clamp(max=experts - 1)
        offsets = F.pad(torch.bincount(routes, minlength=experts).cumsum(0), (1, 0)).int()
        return normal(m, k), normal(experts, n, k, scale=k**-0.5), offsets

    def expression(x: Tensor, w: Tensor, offsets: Tensor) -> Tensor:
        return torch._grouped_mm(x, w.transpose(1, 2), offs=offsets[1:])

    def reference(x: Tensor, w: Tensor, offsets: Tensor) -> Tensor:
        return torch.cat([F.linear(rows, w[e]) for e, rows in enumerate(x.split(offsets.diff().tolist()))])

    return Case("ragged", name, draw, op("matmuls.grouped_linear"), expression, reference=reference)


def cases(size: Sizes) -> Iterator[Case]:
    layer = size((2048, 8192, 2048), (8, 16, 32))
    gated = swiglu("dot", "swiglu", "swiglu", *layer)

    yield linear("4096-cubed", *size((4096, 4096, 4096), (8, 16, 32)))
    yield linear("skinny-m16", *size((16, 4096, 4096), (2, 16, 32)))
    yield gated
    yield swiglu("by-hand", "swiglu-two-grids", "swiglu_two_grids", *layer)
    yield int4("int4-m1", *size((1, 14336, 4096, 128), (1, 8, 32, 16)), tiny=size.tiny)
    yield int4("int4-m16", *size((16, 14336, 4096, 128), (3, 8, 32, 16)), tiny=size.tiny)
    yield int4("int4-m4096", *size((4096, 4096, 4096, 128), (9, 8, 32, 16)), tiny=size.tiny)
    yield int8("int8-m16", *size((16, 14336, 4096), (3, 8, 32)))
    yield grouped("moe-8-experts", *size((8, 8192, 1408, 2048), (3, 16, 8, 16)))
    yield grouped("moe-64-experts", *size((64, 16384, 1408, 2048), (3, 200, 8, 16)))
    yield with_backward(gated, (0, 1, 2))
