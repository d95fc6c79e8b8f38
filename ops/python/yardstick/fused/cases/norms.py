"""Normalisations and plain reductions."""

from collections.abc import Callable, Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ..case import Case, Peer, Tensors, op, with_backward
from .inputs import F32, Sizes, nhwc, normal


def add_rms_norm(family: str, name: str, wrt: Sequence[int], m: int, n: int) -> Case:
    def draw() -> Tensors:
        return normal(m, n), normal(m, n), normal(n), *([normal(m, n), normal(m, n)] if wrt else [])

    def expression(x: Tensor, residual: Tensor, w: Tensor) -> Tensors:
        h = x + residual
        return F.rms_norm(h, (n,), w, 1e-6), h

    ours = op("norms.add_rms_norm")
    return Case(family, name, draw, lambda *inputs: ours(*inputs)[:2], expression, wrt=wrt, upstream=2)


def layer_norm(m: int, n: int) -> Case:
    return Case(
        "reduction",
        "layer-norm",
        lambda: (normal(m, n, shift=0.5), normal(n), normal(n)),
        op("norms.layer_norm"),
        lambda x, w, b: F.layer_norm(x, (n,), w, b),
    )


def group_norm(name: str, layout: Callable[[Tensor], Tensor], groups: int, n: int, c: int, side: int) -> Case:
    return Case(
        "reduction",
        name,
        lambda: (layout(normal(n, c, side, side, shift=0.5)), normal(c), normal(c)),
        op("norms.group_norm_silu", groups),
        lambda x, w, b: F.silu(F.group_norm(x, groups, w, b)),
    )


def batch_norm_stats(n: int, c: int, side: int, *, tiny: bool) -> Case:
    def native(x: Tensor) -> Tensors:
        mean, inverse_deviation = torch.batch_norm_stats(x, 0.0)
        return mean, inverse_deviation**-2

    return Case(
        "reduction",
        "batch-norm-stats-nhwc",
        lambda: (nhwc(normal(n, c, side, side, shift=0.5)),),
        op("norms.batch_norm_stats"),
        lambda x: torch.var_mean(x.float(), (0, 2, 3), correction=0)[::-1],
        [] if tiny else [Peer(native)],
    )


def sum_all(n: int) -> Case:
    return Case(
        "reduction", "sum-100m", lambda: (normal(n, shift=0.5),), op("norms.sum_all"), lambda x: x.sum(dtype=F32)
    )


def column_sum(m: int, n: int) -> Case:
    return Case("reduction", "column-sum", lambda: (normal(m, n),), op("norms.column_sum"), lambda x: x.sum(0))


def cases(size: Sizes) -> Iterator[Case]:
    rows, image = size((8192, 4096), (6, 32)), size((32, 2, 256, 256), (2, 2, 8, 5))
    layers = layer_norm(*size((16384, 1024), (6, 32)))
    groups = group_norm("group-norm-silu-nhwc", nhwc, *image)

    yield add_rms_norm("reduction", "add-rms-norm", (), *rows)
    yield layers
    yield group_norm("group-norm-silu-nchw", lambda x: x, *image)
    yield groups
    yield batch_norm_stats(*size((64, 256, 56), (3, 4, 5)), tiny=size.tiny)
    yield sum_all(size(10**8, 99))
    yield column_sum(*size((16384, 4096), (9, 5)))
    yield add_rms_norm("by-hand", "add-rms-norm-forward-backward", (0, 1, 2), *rows)
    yield with_backward(layers, (0, 1, 2))
    yield with_backward(groups, (0, 1, 2))
