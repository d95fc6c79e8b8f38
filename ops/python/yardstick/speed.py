"""Times a library beside PyTorch (cuDNN, benchmark mode) and beside the hardware's floor.

    python speed.py [--library gk|torch] [--exhaustive] [--json FILE] [--part I/N] [REGEX]

REGEX picks cases by 'family/name'. A wrong result counts as a failure. The floor is
max(bytes / bandwidth, direct-algorithm flops / matmul rate), with both rates measured in the run.
"""

import argparse
import importlib
import itertools
import json
import math
import re
import statistics
import sys
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
import workloads
from timing import median_us, sets_to_outgrow_l2, use_side_stream
from torch import Tensor

TORCH = SimpleNamespace(
    conv1d=F.conv1d,
    conv2d=F.conv2d,
    conv_transpose1d=F.conv_transpose1d,
    max_pool2d=F.max_pool2d,
    max_pool2d_with_indices=F.max_pool2d_with_indices,
    **{op: getattr(F, op) for op in workloads.LAYERS},
    outer=torch.outer,
    flip=torch.flip,
)
LAYOUTS = ("nchw", "nhwc")
# Relative L2 distance allowed from PyTorch's result; conformance.py holds the strict bounds.
TOLERANCE = {"float16": 3e-3, "bfloat16": 2e-2, "float32": 1e-4, "tf32": 3e-3}

Shape = tuple[int, ...]
Row = dict[str, Any]


class Case(NamedTuple):
    family: str
    name: str
    op: str
    draw: Callable[[], Sequence[Any]]
    arguments: tuple[Any, ...]
    precision: str
    flops: int = 0
    wrt: Sequence[int] = ()  # the inputs to differentiate; the backward pass alone is timed then
    unread: int = 0  # the input bytes that a stride steps over, in whole memory sectors


def random(shape: Shape, precision: str, layout: str = "nchw", scale: float = 1.0) -> Tensor:
    if precision == "uint8":
        return torch.randint(256, shape, dtype=torch.uint8, device="cuda")
    dtype = getattr(torch, precision, torch.float32)
    formats = {4: torch.channels_last, 5: torch.channels_last_3d}
    memory_format = formats[len(shape)] if layout == "nhwc" else torch.contiguous_format
    return (torch.randn(shape, device="cuda") * scale).to(dtype).contiguous(memory_format=memory_format)


def conv2d(
    family: str, name: str, layer: workloads.Conv2d, precision: str, layout: str, backward: bool = False
) -> Case:
    n, c, size, k, r, stride, pad, dil, groups, bias = layer
    out = (size + 2 * pad - dil * (r - 1) - 1) // stride + 1
    depth = c // groups * r * r

    def draw() -> Sequence[Tensor | None]:
        weight = random((k, c // groups, r, r), precision, layout, depth**-0.5)
        return random((n, c, size, size), precision, layout), weight, random((k,), precision) if bias else None

    wrt = ([0] if c > 3 else []) + [1] if backward else []
    flops = 2 * n * out * out * k * depth * max(len(wrt), 1)
    wrt += [2] if backward and bias else []
    unread = 2 * n * c * (size**2 - out * r * (out * r if layout == "nhwc" else size)) if r < stride else 0
    return Case(family, name, "conv2d", draw, (stride, pad, dil, groups), precision, flops, wrt, unread)


def conv1d(name: str, precision: str) -> Case:
    n, c, length, k, r, stride, pad, dil = workloads.CONV1D[name]

    def draw() -> Sequence[Tensor]:
        weight = random((k, c, r), precision, scale=(c * r) ** -0.5)
        return random((n, c, length), precision), weight, random((k,), precision)

    flops = 2 * n * (length // stride) * k * c * r
    return Case(f"conv1d-{precision}", name, "conv1d", draw, (stride, pad, dil), precision, flops)


def conv_transpose1d(name: str, precision: str) -> Case:
    n, c, length, k, r, stride, pad, output_pad, groups = workloads.CONV_TRANSPOSE1D[name]

    def draw() -> Sequence[Tensor]:
        weight = random((c, k // groups, r), precision, scale=(c // groups) ** -0.5)
        return random((n, c, length), precision), weight, random((k,), precision)

    flops = 2 * n * length * c * k // groups * r
    arguments = (stride, pad, output_pad, groups)
    return Case(f"conv_transpose1d-{precision}", name, "conv_transpose1d", draw, arguments, precision, flops)


def simple(
    family: str,
    name: str,
    op: str,
    shapes: Sequence[Shape],
    arguments: tuple[Any, ...],
    precision: str,
    layout: str = "nchw",
    wrt: Sequence[int] = (),
) -> Case:
    return Case(family, name, op, lambda: [random(s, precision, layout) for s in shapes], arguments, precision, 0, wrt)


def any_rank(op: str, name: str, layout: str, backward: bool) -> Case:
    (x, w, arguments), precision = workloads.LAYERS[op][name], "bfloat16" if backward else "float16"
    family, name = op + "-backward" * backward, f"{name}-{layout}"
    if w is None:
        return simple(family, name, op, [x], arguments, precision, layout, [0] * backward)
    y = getattr(F, op)(torch.empty(x, device="meta"), torch.empty(w, device="meta"), None, *arguments).shape

    def draw() -> Sequence[Tensor]:
        weight = random(w, precision, layout, math.prod(w[1:]) ** -0.5)
        return random(x, precision, layout), weight, random(y[1:2], precision)

    flops = 2 * math.prod(x if "transpose" in op else y) * math.prod(w[1:]) * (2 if backward else 1)
    return Case(family, name, op, draw, arguments, precision, flops, [0, 1, 2] * backward)


def cases() -> Iterator[Case]:
    for layout in LAYOUTS:
        for name in workloads.CONV2D:
            yield conv2d(f"conv2d-{layout}", name, workloads.CONV2D[name], "float16", layout)
        for name in workloads.CONV2D_BACKWARD:
            yield conv2d(f"conv2d-backward-{layout}", name, workloads.CONV2D[name], "bfloat16", layout, backward=True)
    for precision in ("float32", "tf32"):
        for name in workloads.CONV2D_F32:
            yield conv2d(f"conv2d-{precision}", name, workloads.CONV2D[name], precision, "nchw")
    for name in workloads.CONV1D:
        yield conv1d(name, "float16")
    for precision in ("float16", "tf32"):
        for name in workloads.CONV_TRANSPOSE1D:
            yield conv_transpose1d(name, precision)
    for family, wrt in (("max_pool2d", ()), ("max_pool2d-no-indices", ()), ("max_pool2d-backward", [0])):
        op = "max_pool2d" if family.endswith("no-indices") else "max_pool2d_with_indices"
        for layout in LAYOUTS:
            for name, (n, c, size, r, stride, pad, ceil) in workloads.MAX_POOL2D.items():
                shapes, arguments = [(n, c, size, size)], (r, stride, pad, 1, ceil)
                yield simple(family, f"{name}-{layout}", op, shapes, arguments, "float16", layout, wrt)
    for op, layers in workloads.LAYERS.items():
        for backward, name in itertools.product((False, True), layers):
            for layout in LAYOUTS if len(layers[name].input) > 3 else LAYOUTS[:1]:
                yield any_rank(op, name, layout, backward)
    for family, wrt in (("outer", ()), ("outer-backward", [0, 1])):
        for name, (m, n) in workloads.OUTER.items():
            for precision in ("float16", "float32"):
                yield simple(family, f"{name}-{precision}", "outer", [(m,), (n,)], (), precision, wrt=wrt)
    for name, (shape, dims, precision) in workloads.FLIP.items():
        yield simple("flip", name, "flip", [shape], (dims,), precision)


def tensors(values: Any) -> list[Tensor]:
    return [v for v in (values if isinstance(values, (tuple, list)) else [values]) if v is not None]


def size_of(values: Any) -> int:
    return sum(t.numel() * t.element_size() for t in tensors(values))


def prepare(library: Any, case: Case) -> tuple[Callable[..., Any], Sequence[Sequence[Any]], int]:
    """The function to time, its argument sets, and the fewest bytes it can move."""
    op = getattr(library, case.op)
    torch.manual_seed(0)
    first = case.draw()
    moved = size_of(first) + size_of(op(*first, *case.arguments))
    sets = [first] + [case.draw() for _ in range(sets_to_outgrow_l2(moved) - 1)]
    if not case.wrt:
        return lambda *inputs: op(*inputs, *case.arguments), sets, moved
    backward_sets = []
    for inputs in sets:
        leaves = [inputs[i].requires_grad_() for i in case.wrt]
        outputs = tensors(op(*inputs, *case.arguments))
        upstream = torch.empty_like(outputs[0]).copy_(torch.randn(outputs[0].shape, device="cuda"))
        backward_sets.append((outputs[0], leaves, upstream))
    moved = size_of(outputs) + size_of(leaves) + (0 if len(outputs) > 1 else size_of(first))
    return lambda y, leaves, upstream: torch.autograd.grad(y, leaves, upstream, retain_graph=True), backward_sets, moved


def ceilings() -> dict[str, float]:
    """Bytes and floating-point operations per microsecond, measured on this card."""
    block = torch.empty(1 << 28, device="cuda").normal_()
    rates = {"bytes": 2 * size_of(block) / median_us(torch.neg, [(block,)])}
    for precision in ("float16", "bfloat16", "tf32", "float32"):
        torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
        a, b = (random((4096, 4096), precision) for _ in range(2))
        rates[precision] = 2 * 4096**3 / median_us(torch.matmul, [(a, b)])
    return rates


def verify(case: Case, results: Any, expected: list[Tensor]) -> None:
    exact = not case.flops and not case.wrt and case.op != "avg_pool2d"
    for index, (got, want) in enumerate(zip(tensors(results), expected, strict=True)):
        strides = [[s for s, size in zip(t.stride(), t.shape, strict=True) if size > 1] for t in (got, want)]
        if (got.shape, got.dtype, strides[0]) != (want.shape, want.dtype, strides[1]):
            raise ValueError(f"{got.dtype}{list(got.shape)} with strides {got.stride()}, not {want.stride()}")
        error = float((got.float() - want.float()).norm() / want.float().norm())
        if not (torch.equal(got, want) if exact else error <= TOLERANCE[case.precision]):
            raise ValueError(f"result {index} is off by {error:.2g}")


def in_f32(case: Case, arguments: Sequence[Any]) -> list[Tensor]:
    """The results of PyTorch's row-major f32 kernels, for the first argument set that `prepare` gave."""
    torch.manual_seed(0)
    inputs: list[Any] = [x if x is None else x.float().contiguous() for x in (case.draw() if case.wrt else arguments)]
    leaves = [inputs[i].requires_grad_() for i in case.wrt]
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        results = tensors(getattr(TORCH, case.op)(*inputs, *case.arguments))
        return list(torch.autograd.grad(results[0], leaves, arguments[-1].float().contiguous())) if leaves else results


def measure(library: Any, case: Case, rates: dict[str, float]) -> Row:
    torch.backends.cudnn.allow_tf32 = case.precision == "tf32"
    baseline, baseline_sets, moved = prepare(TORCH, case)
    floor = max((moved - case.unread) / rates["bytes"], case.flops / rates.get(case.precision, 1))
    row: Row = {
        "family": case.family,
        "name": case.name,
        "floor_us": floor,
        "torch_us": median_us(baseline, baseline_sets),
    }

    def audit(replay: Callable[[], None], output: Any) -> None:
        """The timed graph must do the whole work: it has to follow a change to the inputs."""
        for arguments in (baseline_sets[0], sets[0]):
            for changed in tensors(arguments[-1:] if case.wrt else arguments):
                changed.copy_(changed.roll(1, 0).roll(1, -1))
        replay()
        expected = tensors(baseline(*baseline_sets[0]))
        try:
            verify(case, output, expected)
        except ValueError as difference:
            # The fault may be PyTorch's: in 2.11, the channels-last gradient of avg_pool2d ignores the padding.
            for theirs, right in zip(expected, in_f32(case, baseline_sets[0]), strict=True):
                theirs.copy_(right)
            verify(case, output, expected)
            print(f"PyTorch disagrees with its own f32 kernels. Against it, {difference}")

    try:
        function, sets, _ = prepare(library, case)
        before = library.statistics() if hasattr(library, "statistics") else None
        row["us"] = median_us(function, sets, audit=audit)
        if before:
            row["plans"] = list((library.statistics() - before).labels)
    except Exception as error:
        return row | {"failure": f"{type(error).__name__}: {error}"[:160]}
    row["torch_us"] = min(row["torch_us"], median_us(baseline, baseline_sets))
    return row


def summarize(rows: list[Row]) -> None:
    print(f"{'family':28} {'cases':>5} {'failed':>6} {'vs torch':>9} {'worst':>6} {'of floor':>9}")
    for family in dict.fromkeys(row["family"] for row in rows):
        members = [row for row in rows if row["family"] == family]
        timed = [row for row in members if "us" in row]
        line = f"{family:28} {len(members):5} {len(members) - len(timed):6}"
        if len(timed) == len(members):
            ratios = [row["torch_us"] / row["us"] for row in timed]
            share = statistics.geometric_mean(row["floor_us"] / row["us"] for row in timed)
            line += f" {statistics.geometric_mean(ratios):8.2f}x {min(ratios):5.2f}x {share:9.0%}"
        print(line)


def argument_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--json")
    parser.add_argument("--part", default="1/1", help="run every Nth case, to spread the work over several runs")
    parser.add_argument(
        "--exhaustive", action="store_true", help="let cuDNN try every engine, not its ten best guesses"
    )
    return parser


def set_up(options: argparse.Namespace) -> None:
    use_side_stream()
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.benchmark_limit = 0 if options.exhaustive else 10
    print(torch.cuda.get_device_name(), "| torch", torch.__version__, "| cuDNN", torch.backends.cudnn.version())


def measure_all(library: Any, chosen: Sequence[Case], options: argparse.Namespace) -> list[Row]:
    rates = ceilings()
    print("ceilings, TB/s and TFLOP/s:", {name: round(rate / 1e6, 2) for name, rate in rates.items()})
    rows = []
    part, parts = map(int, options.part.split("/"))
    for case in chosen[part - 1 :: parts]:
        rows.append(row := measure(library, case, rates))
        result = row.get("failure") or f"{row['us']:.1f} us, {row['torch_us'] / row['us']:.2f}x"
        result += f" [{'; '.join(row['plans'])}]" if "plans" in row else ""
        print(
            f"{case.family}/{case.name}: floor {row['floor_us']:.1f}, torch {row['torch_us']:.1f}, {result}", flush=True
        )
        if options.json:
            with open(options.json, "w") as file:
                json.dump({"device": torch.cuda.get_device_name(), "rows": rows}, file, indent=0)
    return rows


def main() -> bool:
    parser = argument_parser(__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--library", default="gk")
    options = parser.parse_args()
    library = TORCH if options.library == "torch" else importlib.import_module(options.library)
    set_up(options)
    chosen = [case for case in cases() if re.search(options.pattern, f"{case.family}/{case.name}")]
    rows = measure_all(library, chosen, options)
    summarize(rows)
    return any("failure" in row for row in rows)


if __name__ == "__main__":
    sys.exit(main())
