"""Matrix products from real models, with the work around them."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from ..case import Case, Peer, Tensors, op
from .inputs import Sizes, bias, integers, normal, weight

FAMILY = "dot-models"


def geglu(m: int, n: int, k: int) -> Case:
    def draw() -> Tensors:
        return normal(m, k), weight(2 * n, k), bias(2 * n)

    def expression(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
        value, gate = F.linear(x, w, b).chunk(2, -1)
        return value * F.gelu(gate)

    return Case(FAMILY, "geglu", draw, op("model_linears.geglu"), expression)


def qkv(m: int, n: int) -> Case:
    return Case(
        FAMILY,
        "qkv",
        lambda: (normal(m, n), weight(n, n), bias(n), weight(n, n), bias(n), weight(n, n), bias(n)),
        op("model_linears.qkv"),
        lambda x, wq, bq, wk, bk, wv, bv: (F.linear(x, wq, bq), F.linear(x, wk, bk), F.linear(x, wv, bv)),
    )


def lora(m: int, n: int, k: int, rank: int, scale: float = 2.0) -> Case:
    return Case(
        FAMILY,
        "lora",
        lambda: (normal(m, k), weight(n, k), weight(rank, k), weight(n, rank)),
        op("model_linears.lora", scale),
        lambda x, w, a, b: F.linear(x, w) + scale * F.linear(F.linear(x, a), b),
    )


def mlp(m: int, width: int, hidden: int) -> Case:
    return Case(
        FAMILY,
        "two-layer-mlp",
        lambda: (normal(m, width), weight(hidden, width), bias(hidden), weight(width, hidden), bias(width)),
        op("model_linears.mlp"),
        lambda x, w1, b1, w2, b2: F.linear(F.gelu(F.linear(x, w1, b1)), w2, b2),
    )


def rms_norm_linear(name: str, spec: str, m: int, n: int, k: int) -> Case:
    return Case(
        FAMILY,
        name,
        lambda: (normal(m, k, scale=3), normal(k), weight(n, k)),
        op(f"model_linears.{spec}"),
        lambda x, gain, w: F.linear(F.rms_norm(x, (k,), gain, 1e-6), w),
    )


def layer_norm_linear(m: int, n: int, k: int) -> Case:
    return Case(
        FAMILY,
        "layer-norm-linear",
        lambda: (normal(m, k, scale=3, shift=0.5), normal(k), normal(k), weight(n, k), bias(n)),
        op("model_linears.layer_norm_linear"),
        lambda x, gain, shift, w, b: F.linear(F.layer_norm(x, (k,), gain, shift), w, b),
    )


def distances(a: Tensor, b: Tensor) -> Tensor:
    return a.square().sum(1, keepdim=True) + b.square().sum(1) - 2 * (a @ b.T)


def squared_distances(m: int, n: int, d: int) -> Case:
    return Case(
        FAMILY,
        "squared-distances",
        lambda: (normal(m, d), normal(n, d)),
        op("model_linears.squared_distances"),
        lambda a, b: distances(a, b).clamp(min=0),
    )


def cosine_similarity(m: int, n: int, d: int) -> Case:
    return Case(
        FAMILY,
        "cosine-similarity",
        lambda: (normal(m, d), normal(n, d)),
        op("model_linears.cosine_similarity"),
        lambda a, b: F.normalize(a) @ F.normalize(b).T,
    )


def nearest_code(m: int, n: int, d: int) -> Case:
    return Case(
        FAMILY,
        "nearest-code",
        lambda: (normal(m, d), normal(n, d)),
        op("model_linears.nearest_code"),
        lambda x, codes: distances(x, codes).amin(1),
    )


def concat_linear(m: int, n: int, left: int, right: int) -> Case:
    return Case(
        FAMILY,
        "concat-linear",
        lambda: (normal(m, left), normal(m, right), weight(n, left + right), bias(n)),
        op("model_linears.concat_linear"),
        lambda first, second, w, b: F.linear(torch.cat([first, second], 1), w, b),
    )


def embedding_linear(m: int, n: int, vocabulary: int, e: int) -> Case:
    return Case(
        FAMILY,
        "embedding-linear",
        lambda: (integers(0, vocabulary, m), normal(vocabulary, e), weight(n, e), bias(n)),
        op("model_linears.embedding_linear"),
        lambda ids, table, w, b: F.linear(F.embedding(ids, table), w, b),
    )


def causal_scores(b: int, h: int, s: int, d: int) -> Case:
    return Case(
        FAMILY,
        "causal-scores",
        lambda: (normal(b, h, s, d), normal(b, h, s, d)),
        op("model_linears.causal_scores"),
        lambda q, k: (q @ k.mT * d**-0.5).tril(),
    )


def linear_gelu(m: int, n: int, k: int) -> Case:
    def draw() -> Tensors:
        return normal(m, k), weight(n, k), bias(n)

    def expression(x: Tensor, w: Tensor, b: Tensor) -> Tensors:
        before = F.linear(x, w, b)
        return before, F.gelu(before)

    return Case(FAMILY, "linear-gelu-two-outputs", draw, op("model_linears.linear_gelu"), expression)


def lstm_cell(m: int, k: int, n: int) -> Case:
    def draw() -> Tensors:
        return normal(m, k), normal(m, n), normal(m, n), weight(4 * n, k), weight(4 * n, n), bias(4 * n), bias(4 * n)

    def expression(x: Tensor, h: Tensor, c: Tensor, wx: Tensor, wh: Tensor, bx: Tensor, bh: Tensor) -> Tensors:
        i, f, g, o = (F.linear(x, wx, bx) + F.linear(h, wh, bh)).chunk(4, 1)
        cell = f.sigmoid() * c + i.sigmoid() * g.tanh()
        return o.sigmoid() * cell.tanh(), cell

    native = Peer(lambda x, h, c, *parameters: torch.lstm_cell(x, (h, c), *parameters))
    return Case(FAMILY, "lstm-cell", draw, op("model_linears.lstm_cell"), expression, [native])


def gated_down_projection(m: int, n: int, k: int) -> Case:
    return Case(
        FAMILY,
        "down-projection-f32-factor",
        lambda: (normal(m, k), normal(m, k), weight(n, k), normal(m, n)),
        op("model_linears.gated_down_projection"),
        lambda gate, up, w, residual: residual + F.linear(F.silu(gate) * up, w),
    )


def head_projection(batch: int, length: int, width: int, head: int) -> Case:
    return Case(
        FAMILY,
        "head-projection",
        lambda: (normal(batch, length, width), weight(width, width)),
        op("model_linears.head_projection", head),
        lambda x, w: F.linear(x, w).unflatten(2, (-1, head)).transpose(1, 2).contiguous(),
    )


def rotary_projection(m: int, width: int, half: int) -> Case:
    def expression(x: Tensor, w: Tensor, cosine: Tensor, sine: Tensor) -> Tensor:
        a, b = F.linear(x, w).unflatten(1, (-1, 2, half)).unbind(2)
        cosine, sine = cosine[:, None], sine[:, None]
        return torch.stack([a * cosine - b * sine, a * sine + b * cosine], 2).flatten(1)

    def draw() -> Tensors:
        return normal(m, width), weight(width, width), normal(m, half), normal(m, half)

    return Case(FAMILY, "rotary-projection", draw, op("model_linears.rotary_projection"), expression)


def split_projection(m: int, n: int, k: int) -> Case:
    return Case(
        FAMILY,
        "split-projection",
        lambda: (normal(m, k), weight(n, k)),
        op("model_linears.split_projection", n // 2),
        lambda x, w: [F.linear(x, half) for half in w.chunk(2)],
    )


def cases(size: Sizes) -> Iterator[Case]:
    small = (7, 12, 20)
    yield geglu(*size((8192, 2560, 640), small))  # SDXL
    yield qkv(*size((8192, 1024), (7, 12)))  # BERT-large
    yield lora(*size((2048, 4096, 4096, 16), (*small, 4)))  # Llama 3 8B
    yield mlp(*size((32 * 56 * 56, 96, 384), small))  # Swin-T's first stage
    yield rms_norm_linear("rms-norm-linear", "rms_norm_linear", *size((4096, 3072, 2048), small))  # Llama 3.2 1B
    yield rms_norm_linear("rms-norm-linear-nested", "rms_norm_linear_nested", *size((2048, 6144, 4096), small))  # 8B
    yield layer_norm_linear(*size((64 * 197, 2304, 768), small))  # ViT-B
    yield squared_distances(*size((16384, 2000, 768), small))  # k-means on HuBERT's features
    yield cosine_similarity(*size((8192, 8192, 512), small))  # CLIP ViT-B
    yield nearest_code(*size((8192, 8192, 256), small))  # VQGAN
    yield concat_linear(*size((2048, 4096, 4096, 4096), (*small, 9)))  # EAGLE for Llama 3 8B
    yield embedding_linear(*size((16384, 4096, 30000, 128), (*small, 8)))  # ALBERT-xxlarge
    yield causal_scores(*size((4, 16, 1024, 128), (2, 3, 6, 8)))
    yield linear_gelu(*size((8192, 3072, 768), small))  # GPT-2
    yield lstm_cell(*size((1024, 1024, 1024), small))  # GNMT
    yield gated_down_projection(*size((2048, 2048, 8192), small))  # Llama 3.2 1B
    yield head_projection(*size((16, 512, 1024, 64), (2, 5, 12, 4)))  # BERT-large
    yield rotary_projection(*size((4096, 2048, 32), (7, 12, 3)))  # Llama 3.2 1B
    yield split_projection(*size((4096, 4096, 1024), small))  # Mamba 370M
