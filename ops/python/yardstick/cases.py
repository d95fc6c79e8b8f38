"""The calls that conformance.py tries: fixed edge cases, calls that must be refused, and random ones."""

import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

NAN, INF = float("nan"), float("inf")
FLOATS = ["float32", "float16", "bfloat16", "float64"]
OTHERS = ["int64", "int32", "int16", "int8", "uint8", "bool"]
LAYOUTS = ["dense", "dense", "channels_last", "channels_last", "permuted", "offset", "stepped", "broadcast"]

Shape = tuple[int, ...]


@dataclass
class Operand:
    shape: Shape
    layout: str = "dense"
    # Or "wide" (large), "ties" (few distinct), "special" (NaN and inf too), or a flat list.
    values: str | list[float] = "normal"
    dtype: str | None = None  # the case's dtype unless set

    def finite(self) -> bool:
        return self.values != "special" if isinstance(self.values, str) else all(map(math.isfinite, self.values))


@dataclass
class Case:
    op: str
    operands: list[Operand]
    options: dict[str, Any] = field(default_factory=dict)
    dtype: str = "float32"
    upstream: str = "dense"  # layout of the gradient that flows in
    refusal: str | None = None  # the call must raise, and its message must match this pattern
    aligned: bool = False  # a 16-bit layer that the tensor-core schedules must be able to run


MakeOperand = Callable[..., Operand]
Call = tuple[str, list[Operand], dict[str, Any]]


def case(
    op: str,
    *operands: Operand | Shape,
    dtype: str = "float32",
    upstream: str = "dense",
    refusal: str | None = None,
    **options: Any,
) -> Case:
    return Case(op, [o if isinstance(o, Operand) else Operand(o) for o in operands], options, dtype, upstream, refusal)


def conv(*operands: Operand | Shape, **options: Any) -> Case:
    return case("conv2d", *operands, **options)


def transposed(*operands: Operand | Shape, **options: Any) -> Case:
    return case("conv_transpose1d", *operands, **options)


def pool(*operands: Operand | Shape, **options: Any) -> Case:
    return case("max_pool2d_with_indices", *operands, **options)


def plane(rows: int, columns: int, values: list[float]) -> Operand:
    return Operand((1, 1, rows, columns), values=values)


EDGES = [
    conv((3, 3, 2, 2), Operand((3, 3, 2, 2), "stepped")),
    conv((1, 2, 3, 3), Operand((2, 2, 1, 1), "offset"), Operand((2,), "stepped")),
    conv((2, 3, 5, 4), Operand((2, 3, 2, 2), "channels_last")),
    conv(Operand((1, 8, 4, 4), "channels_last"), (8, 1, 3, 3), groups=8, padding=1),
    conv((1, 4, 3, 3), (6, 2, 2, 2), groups=2),
    conv((1, 2, 6, 6), (2, 2, 3, 3), stride=2, padding=1),
    conv((1, 4, 6, 6), (4, 1, 3, 3), groups=4, stride=2, upstream="broadcast"),
    conv((1, 2, 4, 5), (3, 2, 1, 2), padding=(3, 4)),
    conv((3, 6, 7), (4, 3, 3, 2), (4,)),
    conv((0, 2, 4, 4), (3, 2, 3, 3), (3,)),
    conv((2, 3, 7, 6), (4, 3, 2, 4), padding="same", dilation=(1, 3)),
    conv((2, 3, 7, 6), (4, 3, 3, 3), padding="valid", stride=[2]),
    conv((1, 1, 260, 260), (1, 1, 3, 3), padding=1),
    conv((1, 66000, 2, 2), (66000, 1, 1, 2), groups=66000),
    conv(
        Operand((1, 64, 140, 9), "channels_last"), (64, 64, 3, 3), padding=(130, 1), dilation=(130, 1), dtype="float16"
    ),
    conv(Operand((1, 64, 20, 20), "channels_last"), (64, 64, 2, 2), stride=9, dtype="bfloat16"),
    conv((4, 1, 16, 16), (1, 1, 1, 1), (1,), dtype="bfloat16", upstream="broadcast"),
    conv(Operand((2, 3, 8, 8), values="special"), (4, 3, 3, 3), padding=1),
    transposed((1, 1, 4), (1, 1, 3), stride=2, padding=1, output_padding=1, dilation=2),
    transposed((1, 2, 5), (2, 3, 2), (3,), stride=5),
    transposed((1, 2, 5), (2, 3, 3), stride=1, output_padding=2, dilation=3, padding=2),
    transposed((1, 4, 9000), (4, 2, 16), stride=8, padding=4),
    transposed((1, 1, 40), (1, 1, 4096), stride=1024),
    transposed((4, 7), (4, 3, 4), Operand((6,), "stepped"), stride=2, groups=2),
    transposed((0, 2, 5), (2, 3, 2), (3,)),
    transposed(Operand((1, 1, 3), values=[1, INF, 1]), Operand((1, 1, 3), values=[1, 1, 1]), stride=2),
    pool(plane(2, 2, [1, NAN, 3, 2]), kernel_size=2),
    pool(plane(2, 2, [NAN, INF, NAN, 2]), kernel_size=2),
    pool(plane(2, 2, [-INF] * 4), kernel_size=3, stride=1, padding=1),
    pool(plane(2, 2, [1] * 4), kernel_size=2),
    pool((1, 1, 6, 7), kernel_size=1, stride=2, ceil_mode=True),
    pool((1, 1, 5, 5), kernel_size=2, stride=2, padding=1, ceil_mode=True),
    pool((1, 1, 2, 2), kernel_size=3, stride=2, ceil_mode=True),
    pool((1, 1, 4, 4), kernel_size=1, dilation=2**31 - 1),
    pool((3, 6, 8), kernel_size=(2, 3), stride=[]),
    pool((0, 3, 6, 8), kernel_size=2),
    pool(Operand((2, 512, 8, 8), "channels_last"), kernel_size=2, dtype="float16"),
    pool((1, 2, 39, 39), kernel_size=20, stride=1, dtype="bfloat16", upstream="broadcast"),
    case("outer", (0,), (5,)),
    case("outer", (5,), (0,)),
    case("outer", Operand((2,), "broadcast"), (2,), upstream="broadcast"),
    case("outer", Operand((7,), dtype="float16"), Operand((9,), dtype="bfloat16")),
    case("outer", Operand((7,), dtype="uint8"), Operand((9,), dtype="int8")),
    case("outer", Operand((7,), dtype="int64"), Operand((9,), dtype="float16")),
    case("outer", Operand((1,), values=[2049], dtype="int64"), Operand((1,), values=[3]), dtype="float16"),
    case("outer", (70000,), (3,)),
    case("mv", (3, 0), (0,)),
    case("mv", Operand((3, 2), "permuted"), Operand((2,), "broadcast")),
    case("flip", (), dims=[0]),
    case("flip", (3, 2, 0, 2), dims=[]),
    case("flip", (2, 3, 4), dims=[1]),
    case("flip", (1, 3, 4, 5), dims=[1, -1]),
    case("flip", Operand((8,), "stepped"), dims=[0], dtype="bool"),
    case("flip", (2,) * 12, dims=[0, 2, 4, 6, 8, 10]),
    case("flip", (5, 3), dims=[1], dtype="complex64"),
    *(
        conv(Operand(x, layout), Operand(w, layout), w[:1], dtype=dtype, upstream=layout, **options)
        for layout, dtype in (("dense", "bfloat16"), ("channels_last", "float16"))
        for x, w, options in (
            ((12, 64, 56, 56), (64, 64, 3, 3), {"padding": 1}),
            ((3, 320, 14, 14), (320, 320, 1, 1), {}),
            ((2, 96, 28, 28), (96, 1, 7, 7), {"padding": 3, "groups": 96}),
        )
    ),
    conv(Operand((2, 3, 8, 8), values="special"), (4, 3, 3, 3), padding=1, dtype="float16"),
    conv(Operand((1, 64, 8, 8), values="wide"), (64, 64, 3, 3), dtype="bfloat16"),
    transposed((2, 64, 9000), (64, 32, 4), stride=2, padding=1, dtype="float16"),
    pool((1, 1, 300, 300), kernel_size=2),
    case("flip", Operand((9,), values="wide"), dims=[0], dtype="int64"),
    case("outer", Operand((9,), values="wide"), (7,), dtype="int64"),
    # Small groups share a tile, but one's infinities must not reach another.
    *(
        conv(Operand((4, 128, 28, 28), "channels_last", values), (128, 8, 3, 3), groups=16, padding=1, dtype="float16")
        for values in ("normal", "special")
    ),
    case("conv1d", (2, 64, 2048), (64, 64, 7), (64,), padding=9, dilation=3, dtype="bfloat16"),
    transposed((2, 64, 1000), (64, 32, 10), (32,), stride=5, padding=1, dtype="float16"),
    transposed((2, 32, 6004), (32, 32, 4), (32,), stride=2, padding=1),
    # Fewer output channels than a tile has columns.
    *(
        conv(Operand((4, 64, 32, 32), layout), (k, 64, 3, 3), (k,), padding=1, dtype="float16")
        for layout in ("dense", "channels_last")
        for k in (4, 6)
    ),
    case("conv3d", (2, 5, 6, 4), (3, 2, 2, 3, 4), (3,), padding="same", dilation=(3, 1, 1)),
    case("conv3d", (0, 2, 3, 3, 3), (3, 2, 2, 2, 2), (3,)),
    case("conv3d", Operand((1, 64, 4, 8, 8), "channels_last"), (64, 64, 3, 3, 3), padding=1, dtype="bfloat16"),
    case("conv_transpose2d", (1, 2, 3, 4), (2, 3, 2, 1), (3,), stride=(5, 3), output_padding=(4, 2)),
    case("conv_transpose2d", (2, 4, 3), (2, 3, 3, 3), stride=(4, 1), dilation=(2, 3), padding=2, output_padding=2),
    case("conv_transpose2d", (0, 2, 3, 3), (2, 3, 2, 2), (3,), stride=2),
    case("conv_transpose2d", Operand((2, 64, 8, 8), "channels_last"), (64, 32, 4, 4), stride=2, dtype="float16"),
    case("conv_transpose3d", Operand((1, 64, 4, 4, 8), "channels_last"), (64, 32, 2, 2, 2), stride=2, dtype="bfloat16"),
    case("max_pool1d_with_indices", Operand((1, 1, 4), values=[NAN, 1, NAN, -INF]), kernel_size=3, stride=1, padding=1),
    case("max_pool1d", (3, 9), kernel_size=2, ceil_mode=True),
    case("max_pool3d_with_indices", Operand((1, 1, 2, 2, 2), values=[-INF] * 8), kernel_size=2, stride=1, padding=1),
    case("max_pool3d", (0, 2, 4, 4, 4), kernel_size=2),
    case("avg_pool2d", (1, 1, 5, 5), kernel_size=2, padding=1, ceil_mode=True, count_include_pad=False),
    case("avg_pool2d", (3, 2, 2), kernel_size=3, stride=2, ceil_mode=True),
    case("avg_pool2d", (2, 3, 40, 40), kernel_size=40, dtype="float16"),
    case("softmax", (), dim=0),
    case("softmax", (3, 0), dim=-1),
    case("softmax", Operand((3, 2), values=[-INF, -INF, -INF, 1, INF, 1]), dim=1),
    case("softmax", Operand((9, 40), values="special"), dim=0, dtype="float16"),
    case("softmax", Operand((2, 70000), values="wide"), dim=1),
    case("layer_norm", (2, 3, 4, 5), (4, 5), (4, 5), normalized_shape=(4, 5)),
    case("layer_norm", (0, 8), normalized_shape=(8,)),
    case("layer_norm", Operand((4, 50), values="special"), normalized_shape=(50,)),
    case("rms_norm", (2, 3, 4), (3, 4), normalized_shape=(3, 4), eps=1e-3),
    case("group_norm", (5, 12), (12,), num_groups=2),
    case("group_norm", Operand((1, 16, 150, 150), "channels_last"), (16,), (16,), num_groups=2, dtype="bfloat16"),
    case("attention", (5, 8), (7, 8), (7, 3)),
    case("attention", (2, 2, 3, 5, 8), (2, 2, 3, 7, 8), (2, 2, 3, 7, 8), is_causal=True),
    case("attention", (2, 3, 5, 8), (1, 1, 7, 8), (1, 1, 7, 8), scale=-0.5),
    case("attention", (1, 2, 0, 8), (1, 2, 4, 8), (1, 2, 4, 8)),
    case("attention", (1, 2, 3, 8), (1, 2, 0, 8), (1, 2, 0, 8)),
    case("attention", (1, 1, 2, 8), (1, 1, 2, 8), (1, 1, 2, 8), Operand((2, 2), values=[0, 0, 0, 1], dtype="bool")),
    case("attention", (1, 1, 2, 8), (1, 1, 2, 8), (1, 1, 2, 8), Operand((2, 2), values=[-INF, -INF, 0, -INF])),
    case("attention", (1, 8, 1, 32), (1, 2, 1500, 32), (1, 2, 1500, 32), enable_gqa=True, dtype="bfloat16"),
    case("attention", (1, 1, 300, 8), (1, 1, 300, 8), (1, 1, 300, 8), is_causal=True, scale=3.0, dtype="float16"),
]

REFUSALS = [
    conv((1, 3, 5, 5), (2, 4, 3, 3), refusal="channel"),
    conv((1, 4, 5, 5), (3, 2, 3, 3), groups=2, refusal="group"),
    conv((1, 3, 5, 5), (2, 3, 3, 3), groups=0, refusal="group"),
    conv((1, 3, 2, 2), (2, 3, 3, 3), refusal="kernel|weight|window"),
    conv((1, 3, 5, 5), (2, 3, 3, 3), stride=0, refusal="stride"),
    conv((1, 3, 5, 5), (2, 3, 3, 3), padding=-1, refusal="padding"),
    conv((1, 3, 5, 5), (2, 3, 3, 3), dilation=0, refusal="dilation"),
    conv((1, 3, 5, 5), (2, 3, 3, 3), padding="same", stride=2, refusal="same"),
    conv((1, 3, 5, 5), (2, 3, 3, 3), (3,), refusal="bias"),
    conv((5, 5), (2, 3, 3, 3), refusal="input"),
    conv((1, 3, 5, 5), Operand((2, 3, 3, 3), dtype="float64"), refusal="type"),
    conv((1, 1, 2, 2), (1, 1, 1, 1), padding=2**31 - 1, refusal="large|overflow|memory|limit"),
    transposed((1, 2, 5), (2, 3, 3), stride=2, output_padding=2, refusal="output.padding"),
    transposed((1, 2, 5), (3, 3, 3), refusal="channel"),
    transposed((1, 2, 2), (2, 3, 2), padding=4, refusal="output|padding"),
    pool((1, 1, 5, 5), kernel_size=2, padding=2, refusal="pad"),
    pool((1, 1, 5, 5), kernel_size=3, padding=2, dilation=2, refusal="pad"),
    pool((1, 1, 2, 2), kernel_size=3, refusal="output|kernel|window"),
    pool((1, 1, 5, 5), kernel_size=0, refusal="kernel|stride"),
    pool((1, 1, 5, 5), kernel_size=2, stride=0, refusal="stride"),
    case("conv3d", (1, 3, 5, 5, 5), (2, 4, 3, 3, 3), refusal="channel"),
    case("conv_transpose2d", (1, 2, 5, 5), (2, 3, 3, 3), stride=2, output_padding=(1, 2), refusal="output.padding"),
    case("conv_transpose3d", (1, 2, 2, 2, 2), (3, 3, 1, 1, 1), refusal="channel"),
    case("max_pool1d", (1, 1, 5), kernel_size=2, padding=2, refusal="pad"),
    case("max_pool3d", (1, 1, 2, 5, 5), kernel_size=3, refusal="output|kernel|window"),
    case("avg_pool2d", (1, 1, 5, 5), kernel_size=2, stride=0, refusal="stride"),
    case("outer", (2, 2), (3,), refusal="1-D|dim|rank"),
    case("mv", (3, 4), (5,), refusal="5"),
    case("flip", (2, 3), dims=[2], refusal="range"),
    case("flip", (2, 3), dims=[1, -1], refusal="multiple|twice|once|repeat|duplicate"),
    case("softmax", (2, 3), dim=2, refusal="range"),
    case("layer_norm", (2, 3), normalized_shape=(4,), refusal="normalized_shape"),
    case("rms_norm", (2, 3), (4,), normalized_shape=(3,), refusal="weight"),
    case("group_norm", (2, 6, 3), num_groups=4, refusal="group"),
    case("attention", (1, 4, 2, 8), (1, 2, 2, 8), (1, 2, 2, 8), refusal="gqa|size"),
    case("attention", (1, 4, 2, 8), (1, 3, 2, 8), (1, 3, 2, 8), enable_gqa=True, refusal="heads"),
    case("attention", (1, 2, 2, 8), (1, 2, 5, 8), (1, 2, 5, 8), (3, 3), refusal="mask|size"),
]


def random_conv2d(rng: random.Random, operand: MakeOperand) -> Call:
    wide = rng.random() < 0.4  # sizes that reach the tensor-core schedules
    groups = rng.choice([1, 1, 1, 2, 3, 16])
    sizes = [8, 24, 64, 72, 128] if wide and groups < 16 else [1, 1, 2, 3, 5, 8]
    c, k = rng.choice(sizes), rng.choice(sizes)
    kernel, stride, dilation = (
        [rng.choice(v) for _ in "hw"] for v in ([1, 1, 2, 3, 3, 5], [1, 1, 2, 3], [1, 1, 1, 2, 3])
    )
    padding = [rng.randint(0, 3) for _ in "hw"]
    size = [
        max(1, d * (r - 1) + 1 - 2 * p) + rng.randint(0, 18) for r, d, p in zip(kernel, dilation, padding, strict=True)
    ]
    operands = [operand(rng.randint(1, 3), groups * c, *size), operand(groups * k, c, *kernel), operand(groups * k)]
    return (
        "conv2d",
        operands[: rng.choice([2, 3])],
        {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups},
    )


def random_tensor_core_conv2d(rng: random.Random) -> Case:
    """Aligned 16-bit layers, where the fastest loaders apply."""
    layout, groups = rng.choice(["dense", "channels_last"]), rng.choice([1, 1, 1, 2])
    c, k = (rng.choice([32, 64, 72, 96, 128, 200]) for _ in "ck")
    kernel, stride = rng.choice([[1, 1], [3, 3], [3, 3], [1, 3], [4, 2]]), rng.choice([[1, 1], [1, 1], [2, 2], [2, 1]])
    size = [rng.choice([4, 7, 8, 14, 16, 19]) for _ in "hw"]
    shapes = [(rng.randint(1, 3), groups * c, *size), (groups * k, c, *kernel), (groups * k,)][: rng.choice([2, 3])]
    options = {"stride": stride, "padding": [rng.randint(0, r // 2) for r in kernel], "groups": groups}
    dtype = rng.choice(["float16", "bfloat16"])
    return Case("conv2d", [Operand(s, layout) for s in shapes], options, dtype, layout, aligned=True)


def random_conv_transpose1d(rng: random.Random, operand: MakeOperand) -> Call:
    groups = rng.choice([1, 1, 2, 5])
    c, k = (rng.choice([1, 2, 3, 8, 33, 64, 96]) for _ in "ck")
    r, stride, dilation, length = rng.randint(1, 12), rng.randint(1, 8), rng.choice([1, 1, 2, 3]), rng.randint(1, 150)
    padding = rng.randint(0, min(6, ((length - 1) * stride + dilation * (r - 1)) // 2))
    options = {
        "stride": stride,
        "padding": padding,
        "output_padding": rng.randrange(stride),
        "groups": groups,
        "dilation": dilation,
    }
    operands = [operand(rng.randint(1, 3), groups * c, length), operand(groups * c, k, r), operand(groups * k)]
    return "conv_transpose1d", operands[: rng.choice([2, 3])], options


def random_max_pool2d(rng: random.Random, operand: MakeOperand) -> Call:
    kernel, stride, dilation = ([rng.choice(v) for _ in "hw"] for v in ([1, 2, 3, 3, 5], [1, 2, 2, 3, 4], [1, 1, 2, 3]))
    size = [d * r + rng.randint(0, 30) for r, d in zip(kernel, dilation, strict=True)]
    image = operand(rng.randint(1, 3), rng.choice([1, 3, 8, 19, 64]), *size)
    image.values = rng.choice(["normal", "ties", "special"])
    padding = [rng.randint(0, r // 2) for r in kernel]
    options = {
        "kernel_size": kernel,
        "stride": stride,
        "padding": padding,
        "dilation": dilation,
        "ceil_mode": rng.random() < 0.5,
    }
    return "max_pool2d_with_indices", [image], options


def random_max_pool2d_values(rng: random.Random, operand: MakeOperand) -> Call:
    return "max_pool2d", *random_max_pool2d(rng, operand)[1:]


def random_conv1d(rng: random.Random, operand: MakeOperand) -> Call:
    _, operands, options = random_conv2d(rng, lambda *shape: operand(*shape[:2], *shape[3:]))
    return "conv1d", operands, {name: v[1] if isinstance(v, list) else v for name, v in options.items()}


def random_window(rng: random.Random, rank: int) -> list[list[int]]:
    """The taps, strides and dilations of a small window."""
    return [[rng.choice(v) for _ in range(rank)] for v in ([1, 2, 3, 3, 4], [1, 2, 2, 3], [1, 1, 1, 2])]


def random_channels(rng: random.Random) -> tuple[int, int, int]:
    """The groups, and the input and output channels of one."""
    sizes = rng.choice([[1, 1, 2, 3, 5], [1, 1, 2, 3, 5], [8, 16, 32]])
    return rng.choice([1, 1, 2]), rng.choice(sizes), rng.choice(sizes)


def random_conv3d(rng: random.Random, operand: MakeOperand) -> Call:
    (groups, c, k), (kernel, stride, dilation) = random_channels(rng), random_window(rng, 3)
    size = [d * (r - 1) + rng.randint(1, 5) for r, d in zip(kernel, dilation, strict=True)]
    operands = [operand(rng.randint(1, 2), groups * c, *size), operand(groups * k, c, *kernel), operand(groups * k)]
    options = {"stride": stride, "padding": [rng.randint(0, 2) for _ in size], "dilation": dilation, "groups": groups}
    return "conv3d", operands[: rng.choice([2, 3])], options


def random_conv_transpose(rng: random.Random, operand: MakeOperand, rank: int) -> Call:
    (groups, c, k), (kernel, stride, dilation) = random_channels(rng), random_window(rng, rank)
    size = [rng.randint(1, 12 if rank == 2 else 4) for _ in kernel]
    operands = [operand(rng.randint(1, 2), groups * c, *size), operand(groups * c, k, *kernel), operand(groups * k)]
    options = {
        "stride": stride,
        "padding": [rng.randint(0, (r - 1) // 2) for r in kernel],
        "output_padding": [rng.randrange(s) for s in stride],
        "groups": groups,
        "dilation": dilation,
    }
    return f"conv_transpose{rank}d", operands[: rng.choice([2, 3])], options


def random_conv_transpose2d(rng: random.Random, operand: MakeOperand) -> Call:
    return random_conv_transpose(rng, operand, 2)


def random_conv_transpose3d(rng: random.Random, operand: MakeOperand) -> Call:
    return random_conv_transpose(rng, operand, 3)


def random_pool(rng: random.Random, operand: MakeOperand, rank: int) -> tuple[Operand, dict[str, Any]]:
    kernel, stride, dilation = random_window(rng, rank)
    size = [d * r + rng.randint(0, 40 // rank**2) for r, d in zip(kernel, dilation, strict=True)]
    options = {"kernel_size": kernel, "stride": stride, "padding": [rng.randint(0, r // 2) for r in kernel]}
    image = operand(rng.randint(1, 3), rng.choice([1, 3, 8, 19]), *size)
    return image, options | {"dilation": dilation, "ceil_mode": rng.random() < 0.5}


def random_other_max_pool(rng: random.Random, operand: MakeOperand) -> Call:
    rank = rng.choice([1, 3])
    image, options = random_pool(rng, operand, rank)
    image.values = rng.choice(["normal", "ties", "special"])
    return f"max_pool{rank}d{rng.choice(['', '_with_indices'])}", [image], options


def random_avg_pool2d(rng: random.Random, operand: MakeOperand) -> Call:
    image, options = random_pool(rng, operand, 2)
    del options["dilation"]
    divisor = {"count_include_pad": rng.random() < 0.5, "divisor_override": rng.choice([None, None, 3])}
    return "avg_pool2d", [image], options | divisor


def random_outer(rng: random.Random, operand: MakeOperand) -> Call:
    return "outer", [operand(rng.choice([1, 2, 7, 64, 129, 1000])) for _ in "mn"], {}


def random_mv(rng: random.Random, operand: MakeOperand) -> Call:
    m, n = (rng.choice([1, 2, 7, 64, 129, 1000]) for _ in "mn")
    return "mv", [operand(m, n), operand(n)], {}


def random_flip(rng: random.Random, operand: MakeOperand) -> Call:
    rank = rng.randint(1, 6)
    shape = [rng.choice([1, 2, 3, 5, 16] if rank > 3 else [1, 3, 8, 55, 64, 129]) for _ in range(rank)]
    dims = [d - rank * rng.randint(0, 1) for d in rng.sample(range(rank), rng.randint(1, rank))]
    return "flip", [operand(*shape)], {"dims": dims}


def random_attention(rng: random.Random, operand: MakeOperand) -> Call:
    b, g, r = rng.randint(1, 2), rng.randint(1, 2), rng.choice([1, 1, 3])
    d, e = rng.choice([(32, 32), (64, 64), (128, 128), (256, 256), (80, 80), (192, 128), (8, 40), (5, 3), (16, 16)])
    # The CPU device computes each score again for each column of the result.
    queries = rng.choice([n for n in (1, 2, 17, 65, 128, 197) if n <= 2 or n * d * e < 70_000])
    keys = rng.choice([n for n in (1, 7, 64, 65, 129, 300) if n <= 7 or b * g * r * queries * n * d * e < 2e7])
    operands = [operand(b, g * r, queries, d), operand(b, g, keys, d), operand(b, g, keys, e)]
    options = {"enable_gqa": r > 1, "scale": rng.choice([None, None, 0.05])}
    kind = rng.choice(["plain", "plain", "causal", "causal", "bool", "float"])
    if kind in ("bool", "float"):
        operands.append(operand(*rng.choice([(queries, keys), (b, 1, 1, keys), (b, g * r, queries, keys)])))
        operands[3].dtype = "bool" if kind == "bool" else None
    return "attention", operands, options | {"is_causal": kind == "causal"}


def random_softmax(rng: random.Random, operand: MakeOperand) -> Call:
    shape = [rng.choice([1, 2, 3, 17]) for _ in range(rng.randint(0, 2))]
    dim = rng.randint(0, len(shape))
    shape.insert(dim, rng.choice([1, 2, 33, 256, 1000, 5000]))
    return "softmax", [operand(*shape)], {"dim": dim - len(shape) * rng.randint(0, 1)}


def random_norm(rng: random.Random, operand: MakeOperand) -> Call:
    op, size = rng.choice(["layer_norm", "rms_norm"]), rng.choice([7, 33, 256, 1000, 5000])
    shape = [rng.choice([1, 2, 3, 17]) for _ in range(rng.randint(0, 2))]
    operands = [operand(*shape, size), operand(size), operand(size)]
    return op, operands[: rng.randint(1, 3 if op == "layer_norm" else 2)], {"normalized_shape": [size], "eps": 1e-5}


def random_group_norm(rng: random.Random, operand: MakeOperand) -> Call:
    groups, each = rng.choice([1, 2, 8]), rng.choice([1, 3, 8, 10])
    image = rng.choice([(9,), (300,), (5, 7), (32, 32), (3, 4, 5)])
    operands = [operand(rng.randint(1, 3), groups * each, *image), operand(groups * each), operand(groups * each)]
    return "group_norm", operands[: rng.randint(1, 3)], {"num_groups": groups}


def random_cases(seed: int, count: int) -> Iterator[Case]:
    convolutions = (random_conv1d, random_conv2d, random_conv_transpose1d)
    others = (random_max_pool2d, random_max_pool2d_values, random_outer, random_mv, random_flip)
    fewer = (
        *(random_attention, random_softmax, random_norm, random_group_norm),
        *(random_conv3d, random_conv_transpose2d, random_conv_transpose3d, random_other_max_pool, random_avg_pool2d),
    )
    for make in (*convolutions, *others, *fewer):
        for i in range(count // 3 if make in fewer else count):
            rng = random.Random(f"{seed}/{make.__name__}/{i}")
            op, operands, options = make(rng, lambda *shape, rng=rng: Operand(shape, rng.choice(LAYOUTS)))
            dtype = rng.choice(FLOATS + OTHERS if op in ("flip", "outer") else FLOATS)
            yield Case(op, operands, options, dtype, rng.choice(LAYOUTS))
    for i in range(count // 2):
        yield random_tensor_core_conv2d(random.Random(f"{seed}/tensor cores/{i}"))
