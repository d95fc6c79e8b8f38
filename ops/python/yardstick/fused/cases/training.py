"""Losses, optimisers and sampling."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from ..case import Case, Function, Peer, Tensors, op
from .inputs import F32, Sizes, integers, normal


def cross_entropy(m: int, v: int) -> Case:
    return Case(
        "reduction",
        "cross-entropy-128k-forward-backward",
        lambda: (normal(m, v, scale=2), integers(0, v, m), normal(m, dtype=F32)),
        lambda logits, target: op("training.cross_entropy")(logits, target)[0],
        lambda logits, target: F.cross_entropy(logits.float(), target, reduction="none"),
        [Peer(lambda logits, target: F.cross_entropy(logits, target, reduction="none").float())],
        wrt=(0,),
        upstream=1,
    )


def argmax(m: int, n: int) -> Case:
    return Case("reduction", "argmax-128k", lambda: (normal(m, n),), op("training.argmax"), lambda x: x.argmax(1))


def embedding_backward(m: int, v: int, e: int) -> Case:
    return Case(
        "effects",
        "embedding-backward",
        lambda: (normal(m, e), integers(0, v, m)),
        op("training.embedding_backward", v),
        lambda dy, ids: dy.new_zeros(v, e).index_add_(0, ids, dy),
    )


def adamw(n: int, step: int = 10, lr: float = 1e-2) -> Case:
    def draw() -> Tensors:
        p, g, m, v = (normal(n, scale=0.02, dtype=F32) for _ in range(4))
        return p, g, m, v * v + 1e-4

    def ours(step: int) -> Function:
        def update(p: Tensor, g: Tensor, m: Tensor, v: Tensor) -> Tensors:
            op("training.adamw", step, lr)(p, g, m, v)
            return p, m, v

        return update

    def expression(p: Tensor, g: Tensor, m: Tensor, v: Tensor) -> Tensors:
        m.lerp_(g, 0.1)
        v.mul_(0.999).addcmul_(g, g, value=0.001)
        p.mul_(1 - lr * 0.01).addcdiv_(m, (v / (1 - 0.999**step)).sqrt() + 1e-8, value=-lr / (1 - 0.9**step))
        return p, m, v

    def fused(p: Tensor, g: Tensor, m: Tensor, v: Tensor, steps: Tensor) -> Tensors:
        torch._fused_adamw_(
            [p], [g], [m], [v], [], [steps],
            lr=lr, beta1=0.9, beta2=0.999, weight_decay=0.01, eps=1e-8, amsgrad=False, maximize=False,
        )  # fmt: skip
        return p, m, v

    return Case(
        "effects",
        "adamw-f32",
        draw,
        ours(step),
        expression,
        [Peer(fused, lambda *inputs: (*inputs, torch.tensor(float(step), device=inputs[0].device)))],
        later=[ours(step + i) for i in (1, 2, 3)],
    )


def dropout(n: int) -> Case:
    def judge(outputs: Tensors, inputs: Tensors) -> Tensors:
        """Masks differ, so this compares what is kept and how much."""
        kept = outputs[0] != 0
        return torch.where(kept, outputs[0], inputs[0] / 0.9), kept.float().mean()

    return Case(
        "effects",
        "dropout",
        lambda: (normal(n, shift=8),),
        op("training.dropout", 1234, 0.1),
        lambda x: F.dropout(x, 0.1),
        judge=judge,
        later=[op("training.dropout", seed, 0.1) for seed in (1235, 1236, 1237)],
    )


def topk(name: str, m: int, n: int, k: int) -> Case:
    return Case(
        "effects",
        name,
        lambda: (normal(m, n),),
        op("training.topk", k),
        lambda x: tuple(x.topk(k)),
        judge=lambda outputs, inputs: (outputs[0], inputs[0].gather(1, outputs[1])),  # Ties may go either way.
    )


def cases(size: Sizes) -> Iterator[Case]:
    yield cross_entropy(*size((2048, 128256), (5, 50)))
    yield argmax(*size((64, 128256), (3, 50)))
    yield embedding_backward(*size((4096, 32000, 1024), (12, 7, 8)))
    yield adamw(size(1 << 25, 50))
    yield dropout(size(1 << 25, 100_000))
    yield topk("top-8-of-256-router", *size((16384, 256, 8), (3, 50, 5)))
