"""Times the example specs, loaded as a user's own would be, beside PyTorch's ops and gk's own conv2d.

python examples.py [--exhaustive]
"""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import speed
import torch
import torch.nn.functional as F
from timing import median_us, sets_to_outgrow_l2
from torch import Tensor

import gk

OPS = Path(__file__).parents[2]

Function = Callable[..., Tensor]


class Contest(NamedTuple):
    name: str
    draw: Callable[[], Sequence[Tensor]]
    ours: Function
    reference: Function
    rivals: dict[str, Function]


def example(name: str) -> Any:
    return getattr(gk.load(OPS / f"examples/specs/{name}.gk"), name)


def renamed_conv2d() -> Any:
    """The forward pass of conv2d.gk, with a ReLU added and each of its names changed."""
    text = (OPS / "conv2d.gk").read_text().split("\ngrad ")[0]
    text = re.sub(r"^\s*(///|use ).*\n", "", text, flags=re.MULTILINE)
    text, stores = re.subn(r"(output\[.*?\] =) (.*);", r"\1 max(\2, 0);", text)
    assert stores == 1
    kept = "op fn let require grid block dot in else like float int min max group_size window_count"
    text = re.sub(r"\b[A-Za-z]\w*", lambda word: word[0] if word[0] in kept.split() else f"my_{word[0]}", text)
    return gk.compile(f'use "window.gk";\n{text}').my_conv2d


def half(*shape: int, scale: float = 1.0, last: bool = False) -> Tensor:
    values = speed.random(shape, "float16", scale=scale)
    return values.movedim(1, -1).contiguous().movedim(-1, 1) if last else values


def contests() -> Iterator[Contest]:
    def layer() -> Sequence[Tensor]:
        image, residual = (half(64, 128, 28, 28, last=True) for _ in range(2))
        return image, half(128, 128, 3, 3, scale=0.03, last=True), residual, half(128)

    def plain(x: Tensor, w: Tensor, _: Tensor, b: Tensor) -> Tensor:
        return gk.conv2d(x, w, b, 1, 1)

    renamed, fused, conv3d = renamed_conv2d(), example("conv2d_add_relu"), example("conv3d")
    yield Contest(
        "conv2d, renamed, with ReLU",
        layer,
        lambda x, w, _, b: renamed(x, w, b, 1, 1),
        lambda x, w, _, b: F.conv2d(x, w, b, 1, 1).relu(),
        {"gk.conv2d": plain},
    )
    yield Contest(
        "conv2d_add_relu",
        layer,
        lambda x, w, z, b: fused(x, w, z, b, 1, 1),
        lambda x, w, z, b: (F.conv2d(x, w, b, 1, 1) + z).relu(),
        {
            "gk.conv2d": plain,
            "cuDNN's": lambda x, w, z, b: torch.cudnn_convolution_add_relu(x, w, z, 1, b, (1, 1), (1, 1), (1, 1), 1),
        },
    )
    yield against_pytorch(
        "conv3d",
        lambda: (half(16, 64, 16, 28, 28, last=True), half(64, 64, 3, 3, 3, scale=0.025, last=True)),
        lambda x, w: conv3d(x, w, padding=1),
        lambda x, w: F.conv3d(x, w, padding=1),
    )
    yield against_pytorch("matmul", lambda: (half(4096, 4096), half(4096, 4096)), example("matmul"), torch.mm)
    yield against_pytorch("softmax", lambda: (half(16384, 4096),), example("softmax"), lambda x: x.softmax(-1))
    yield against_pytorch(
        "layer_norm",
        lambda: (half(16384, 4096), half(4096), half(4096)),
        example("layer_norm"),
        lambda x, w, b: F.layer_norm(x, [4096], w, b),
    )
    yield against_pytorch("paged_decode", paged_cache, example("paged_decode"), gather_and_attend)
    yield against_pytorch("matmul_int8", int8_matrices, example("matmul_int8"), lambda a, b: torch._int_mm(a, b.T))
    yield against_pytorch("selective_scan", mamba_layer, example("selective_scan"), scan_by_doubling)


def int8_matrices() -> Sequence[Tensor]:
    return [torch.randint(-128, 128, (4096, 4096), dtype=torch.int8, device="cuda") for _ in range(2)]


def mamba_layer() -> Sequence[Tensor]:
    """One layer of the model with 370 million weights, on four sequences of 2,048."""
    x, delta, gate = (half(4, 2048, 2048) for _ in range(3))
    rates = -torch.arange(1.0, 17, device=x.device).repeat(2048, 1)
    return x, delta - 4, rates, half(4, 2048, 16), half(4, 2048, 16), half(2048).float(), gate


def scan_by_doubling(x: Tensor, delta: Tensor, a: Tensor, b: Tensor, c: Tensor, skip: Tensor, gate: Tensor) -> Tensor:
    """PyTorch has no op for it, so this joins steps in pairs, with every state in memory."""
    step = F.softplus(delta.float())[..., None]
    slope, state = (step * a).exp(), step * x[..., None] * b[:, :, None]
    for apart in (1 << i for i in range((x.shape[1] - 1).bit_length())):
        state[:, apart:] += slope[:, apart:] * state[:, :-apart]
        slope[:, apart:] = slope[:, apart:] * slope[:, :-apart]
    return ((state * c[:, :, None]).sum(-1) + skip * x) * F.silu(gate)


def paged_cache() -> Sequence[Tensor]:
    """Sixteen sequences of up to 4,096 positions, in shuffled pages of 16."""
    q, keys, values = half(16, 32, 128), half(4096, 16, 8, 128), half(4096, 16, 8, 128)
    table = torch.randperm(4096, dtype=torch.int32, device=q.device).view(16, 256)
    return q, keys, values, table, torch.randint(2048, 4097, (16,), dtype=torch.int32, device=q.device)


def gather_and_attend(q: Tensor, keys: Tensor, values: Tensor, table: Tensor, lengths: Tensor) -> Tensor:
    k, v = (cache[table].flatten(1, 2).transpose(1, 2) for cache in (keys, values))
    seen = torch.arange(k.shape[2], device=q.device) < lengths[:, None, None, None]
    return F.scaled_dot_product_attention(q[:, :, None], k, v, seen, enable_gqa=True)[:, :, 0]


def against_pytorch(name: str, draw: Callable[[], Sequence[Tensor]], ours: Function, theirs: Function) -> Contest:
    return Contest(name, draw, ours, theirs, {"PyTorch": theirs})


def main() -> bool:
    speed.set_up(speed.argument_parser(__doc__).parse_args())
    failed = False
    for name, draw, ours, reference, rivals in contests():
        sets = [draw() for _ in range(sets_to_outgrow_l2(speed.size_of(draw())))]
        before = gk.statistics()
        got, want = ours(*sets[0]).float(), reference(*sets[0]).float()
        plans, error = list((gk.statistics() - before).labels), float((got - want).norm() / want.norm())
        failed |= not error <= speed.TOLERANCE["float16"]
        # Taking turns evens out the card's clock, which sags under load.
        rounds = [[median_us(function, sets) for function in (ours, *rivals.values())] for _ in range(3)]
        us, *others = map(min, zip(*rounds, strict=True))
        times = "".join(
            f", {rival} {other:.1f} us ({other / us:.2f}x)" for rival, other in zip(rivals, others, strict=True)
        )
        print(f"{name}: {us:.1f} us{times}; error {error:.1e}; {plans}", flush=True)
    return failed


if __name__ == "__main__":
    sys.exit(main())
