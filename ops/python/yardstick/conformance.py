"""Compares a library's results and gradients with PyTorch's, computed on the CPU in float64.

    python conformance.py [--library gk] [--device cpu|cuda] [--seed N] [--count N] [--part I/N]
                          [--forward-only] [REGEX]

REGEX picks cases by op name. Sums must be as good as accumulating in f32 (f64 for f64) and rounding
once, and TF32 must round its operands; flip, outer and max pools must be exact. Attention, softmax and the norms
are held to a share of their greatest result.
Strided operands are surrounded by NaN.
"""

import argparse
import importlib
import re
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F
from cases import EDGES, REFUSALS, Case, Operand, random_cases
from torch import Tensor

CONVOLUTIONS = [f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)]
MAX_POOLS = [f"max_pool{rank}d{kind}" for kind in ("", "_with_indices") for rank in (1, 2, 3)]
TORCH = SimpleNamespace(
    **{name: getattr(F, name) for name in (*CONVOLUTIONS, *MAX_POOLS, "avg_pool2d")},
    outer=torch.outer,
    mv=torch.mv,
    flip=torch.flip,
    attention=F.scaled_dot_product_attention,
    softmax=torch.softmax,
    layer_norm=F.layer_norm,
    rms_norm=F.rms_norm,
    group_norm=F.group_norm,
)
EXACT = (*MAX_POOLS, "outer", "flip")
NORMS = ("layer_norm", "rms_norm", "group_norm")
NORMALISING = ("attention", "softmax", *NORMS)

Op = Callable[..., Any]
Expectation = tuple[Tensor, torch.dtype, Tensor | None]


def function(library: Any, name: str) -> Op:
    """An op that takes all its tensors first."""
    op: Op = getattr(library, name)
    if name not in NORMS:
        return op
    return lambda x, *rest, **options: op(x, **dict(zip(("weight", "bias"), rest, strict=False)), **options)


def values_of(operand: Operand, dtype: torch.dtype) -> Tensor:
    shape, kind = operand.shape, operand.values
    if not isinstance(kind, str):
        return torch.tensor(kind, dtype=dtype).reshape(shape)
    if dtype.is_complex:
        return torch.randn(shape, dtype=dtype)
    if not dtype.is_floating_point:
        reach = 2**62 if kind == "wide" else 100
        return torch.randint(2, shape).bool() if dtype == torch.bool else torch.randint(-reach, reach, shape).to(dtype)
    values = torch.randn(shape, dtype=torch.float64)
    if kind == "wide":
        values *= 2.0**20
    if kind == "ties":
        values = values.round() + 0.0
    if kind == "special":
        for special, share in ((-torch.inf, 0.02), (torch.inf, 0.01), (torch.nan, 0.01)):
            values[torch.rand(shape) < share] = special
    return values.to(dtype)


def just_short_of_tf32(values: Tensor) -> Tensor:
    """Each is one step of f32 nearer zero than a TF32 number, so rounding loses next to nothing and truncation most."""
    bits = values.view(torch.int32) & ~0x1FFF
    return torch.where(values.isfinite() & (values.abs() > 1e-30), (bits - 1).view(torch.float32), values)


def laid_out(
    operand: Operand, dtype: str, device: str | torch.device, adjust: Callable[[Tensor], Tensor] = lambda x: x
) -> Tensor:
    values = adjust(values_of(operand, getattr(torch, operand.dtype or dtype))).to(device)
    rank, layout = values.dim(), operand.layout
    if layout == "dense" or rank == 0 or values.numel() == 0:
        return values
    if layout == "broadcast":
        return values.narrow(int(torch.randint(rank, ())), 0, 1).expand(values.shape)
    if layout in ("channels_last", "permuted"):
        order = [0, *range(2, rank), 1] if layout == "channels_last" and rank > 2 else list(range(rank))[::-1]
        return values.permute(order).contiguous().permute([order.index(d) for d in range(rank)])
    step = 2 if layout == "stepped" else 1
    outer = max(0, rank - 3)
    shape = [*values.shape[:outer], *(size * step + 1 for size in values.shape[outer:])]
    surround = torch.full(shape, torch.nan if values.is_floating_point() else 1, dtype=values.dtype, device=device)
    inside: tuple[Any, ...] = (..., *[slice(1, None, step)] * (rank - outer))
    return surround[inside].copy_(values)


def evaluate(
    op: Op, inputs: list[Tensor], options: dict[str, Any], upstream: Tensor | None, frozen: int = 0
) -> list[Tensor]:
    """The op's outputs followed by the gradients of its inputs, if `upstream` is given."""
    inputs = [x.detach().requires_grad_(upstream is not None and i >= frozen) for i, x in enumerate(inputs)]
    outputs = op(*inputs, **options)
    outputs = list(outputs) if isinstance(outputs, tuple) else [outputs]
    gradients = () if upstream is None else torch.autograd.grad(outputs[0], inputs[frozen:], upstream)
    return [t.detach() for t in (*outputs, *gradients)]


def mismatch(
    got: Tensor, want: Tensor, dtype: torch.dtype, magnitude: Tensor | None, slack: float = 2**-18
) -> str | None:
    """Why `got` is wrong, or None. `magnitude` is the sum of the terms' sizes; None asks for equality."""
    if got.shape != want.shape or got.dtype != dtype:
        return f"is {got.dtype}{list(got.shape)}, not {dtype}{list(want.shape)}"
    got = got.cpu()
    if magnitude is None:
        good = (got == want) | ((got != got) & (want != want))
    else:
        info = torch.finfo(dtype)
        bound = info.eps * (want.abs() / 2 + info.tiny) + magnitude * (2**-46 if dtype == torch.float64 else slack)
        got = got.double()
        good = torch.where(want.isfinite(), (got - want).abs() <= bound, (got == want) | (got.isnan() & want.isnan()))
    if good.all():
        return None
    at = tuple((~good).nonzero()[0].tolist())
    return f"has {int((~good).sum())} of {good.numel()} wrong; at {list(at)}: {got[at].item()}, not {want[at].item()}"


def check_refusal(op: Op, case: Case, inputs: list[Tensor], pattern: str) -> str | None:
    try:
        op(*inputs, **case.options)
    except Exception as error:
        return None if re.search(pattern, str(error), re.IGNORECASE) else f"the message misses the cause: {error}"
    return "was accepted"


def greatest(want: Tensor) -> float:
    """Stands for the size of the terms, where a result is no plain sum."""
    return float(want.nan_to_num(0, 0, 0).abs().max().clamp(min=1)) if want.numel() else 1


def expectations(case: Case, host: list[Tensor], upstream: Tensor | None, native: list[Tensor]) -> list[Expectation]:
    """For each output and gradient: PyTorch's value, its dtype and the magnitude of its sum."""
    expected: list[Expectation] = [(t, t.dtype, None) for t in native]
    if upstream is None and case.op in EXACT:
        return expected
    reference = function(TORCH, case.op)
    wide = [x.double().contiguous() if x.is_floating_point() else x for x in host]
    seed = None if upstream is None else upstream.cpu().double().contiguous()
    # Equal terms round the same way.
    repeats = 16 if "broadcast" in (case.upstream, *(o.layout for o in case.operands)) else 1
    if case.op in NORMALISING:
        output, *gradients = evaluate(reference, wide, case.options, seed)
        # Attention rounds its weights to the inputs' type, and the gradients of its scores too, which partly cancel.
        rounding = 2**19 * torch.finfo(host[0].dtype).eps if case.op == "attention" else 0
        sized = [(output, 16 + rounding), *((gradient, 16 * repeats + 4 * rounding) for gradient in gradients)]
        return [(want, host[0].dtype, torch.full_like(want, scale * greatest(want))) for want, scale in sized]
    sizes = wide if case.op.startswith("max_pool") else [x.abs() for x in wide]
    magnitudes = evaluate(reference, sizes, case.options, None if seed is None else seed.abs())
    magnitudes = [repeats * m for m in magnitudes]
    dtypes = (t.dtype for t in native + host)
    summed: list[Expectation] = list(
        zip(evaluate(reference, wide, case.options, seed), dtypes, magnitudes, strict=False)
    )
    return expected + summed[len(native) :] if case.op in EXACT else summed


def differences(when: str, got: list[Tensor], expected: list[Expectation], **options: Any) -> Iterator[str]:
    for i, (result, expectation) in enumerate(zip(got, expected, strict=True)):
        if why := mismatch(result, *expectation, **options):
            yield f"{when}result {i} {why}"


def memory_faults(case: Case, inputs: list[Tensor], host: list[Tensor], outputs: list[Tensor]) -> Iterator[str]:
    if any(mismatch(x, before, x.dtype, None) for x, before in zip(inputs, host, strict=True)):
        yield "changed an input"
    if outputs[0].numel() and outputs[0].untyped_storage().data_ptr() in (
        x.untyped_storage().data_ptr() for x in inputs
    ):
        yield "the output shares an input's memory"
    if all(o.layout == "dense" for o in case.operands) and not all(t.is_contiguous() for t in outputs):
        yield "contiguous inputs gave another layout"
    image = inputs[0]
    channels_last = image.dim() > 3 and case.operands[0].layout == "channels_last" and min(image.shape[1:]) > 1
    if channels_last and not all(t.movedim(1, -1).is_contiguous() for t in outputs):
        yield "a channels-last input gave another layout"


def truncations(op: Op, case: Case, device: torch.device, native: list[Tensor], gradients: bool) -> Iterator[str]:
    """Finds operands that reach the tensor cores without being rounded to TF32, which biases every result."""
    inputs = [laid_out(operand, case.dtype, device, just_short_of_tf32) for operand in case.operands]
    seed = Operand(native[0].shape, case.upstream)
    upstream = laid_out(seed, case.dtype, device, just_short_of_tf32) if gradients else None
    expected = expectations(case, [x.cpu() for x in inputs], upstream, native)
    got = evaluate(op, inputs, case.options, upstream)
    yield from differences("with operands that TF32 must round, ", got, expected, slack=2**-16)


def faults(op: Op, case: Case, inputs: list[Tensor], gradients: bool) -> Iterator[str]:
    """Each way in which `op` fails the case. Results are numbered: outputs first, then gradients."""
    host = [x.cpu().clone() for x in inputs]
    native = evaluate(function(TORCH, case.op), host, case.options, None)
    count = len(native)
    differentiable = gradients and all(x.is_floating_point() and x.dtype == native[0].dtype for x in inputs)
    differentiable &= case.op.startswith("max_pool") or all(o.finite() for o in case.operands)
    upstream = (
        laid_out(Operand(native[0].shape, case.upstream), case.dtype, inputs[0].device) if differentiable else None
    )
    expected = expectations(case, host, upstream, native)

    got = evaluate(op, inputs, case.options, upstream)
    yield from differences("", got, expected)
    yield from memory_faults(case, inputs, host, got[:count])
    if differentiable:
        yield from differences("without gradients, ", evaluate(op, inputs, case.options, None), expected[:count])
    if differentiable and len(inputs) > 1:
        got = evaluate(op, inputs, case.options, upstream, frozen=1)
        yield from differences("with the first input frozen, ", got, expected[:count] + expected[count + 1 :])
    if case.op.startswith("conv") and case.dtype == "float32":
        torch.backends.cudnn.allow_tf32 = True
        yield from differences(
            "with TF32 allowed, ", evaluate(op, inputs, case.options, upstream), expected, slack=2**-8
        )
        yield from truncations(op, case, inputs[0].device, native, differentiable)
        torch.backends.cudnn.allow_tf32 = False
    if case.op.startswith("conv") and all(x.is_contiguous() for x in inputs):
        for x in inputs[1:]:
            x.neg_()
        yield from differences(
            "after the weight changed, ", [-evaluate(op, inputs, case.options, None)[0]], expected[:1]
        )


def check(library: Any, case: Case, device: str, gradients: bool = True) -> str | None:
    """Why the library fails this case, or None."""
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    op = function(library, case.op)
    inputs = [laid_out(operand, case.dtype, device) for operand in case.operands]
    if case.refusal:
        return check_refusal(op, case, inputs, case.refusal)
    return next(faults(op, case, inputs, gradients), None)


def describe(case: Case) -> str:
    operands = ", ".join(f"{list(o.shape)} {o.layout}" for o in case.operands)
    return f"{case.op}({operands}; {case.options}) {case.dtype}, upstream {case.upstream}"


class Coverage:
    """Which schedules the cases really ran under. A case counts for each one that launched any of its grids."""

    def __init__(self, library: Any) -> None:
        self.statistics = library.statistics
        self.first = self.last = self.statistics()
        self.cases: dict[str, list[set[str]]] = {"cases": [], "aligned 16-bit convolutions": []}

    def record(self, case: Case) -> None:
        before, self.last = self.last, self.statistics()
        schedules = set((self.last - before).launches)
        self.cases["cases"].append(schedules)
        if case.aligned:
            self.cases["aligned 16-bit convolutions"].append(schedules)

    def report(self) -> None:
        for group, cases in self.cases.items():
            counts = Counter(schedule for schedules in cases for schedule in schedules)
            listed = ", ".join(f"{counts[schedule]} on {schedule}" for schedule in sorted(counts))
            print(f"of {len(cases)} {group}, ran: {listed or 'none'}")
        done = self.last - self.first
        print(f"{done.compiles} kernels compiled; {done.failures} candidates failed to compile or launch")


def run(library: Any, cases: Sequence[Case], device: str, gradients: bool = True) -> bool:
    warnings.simplefilter("ignore")
    failed = 0
    coverage = Coverage(library) if device != "cpu" and hasattr(library, "statistics") else None
    for case in cases:
        try:
            why = check(library, case, device, gradients)
        except Exception as error:
            why = f"raised {type(error).__name__}: {error}"
        if coverage:
            coverage.record(case)
        if why:
            failed += 1
            print(f"FAIL {describe(case)}: {why[:240]}", flush=True)
    if coverage:
        coverage.report()
    print(f"{len(cases) - failed} passed, {failed} failed")
    return failed > 0 or not cases


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--library", default="gk")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=100, help="random cases per op")
    parser.add_argument("--part", default="1/1", help="run every Nth case, to share the work between processes")
    parser.add_argument("--forward-only", action="store_true")
    options = parser.parse_args()
    library = TORCH if options.library == "torch" else importlib.import_module(options.library)
    cases = [
        c for c in (*EDGES, *REFUSALS, *random_cases(options.seed, options.count)) if re.search(options.pattern, c.op)
    ]
    part, parts = map(int, options.part.split("/"))
    return run(library, cases[part - 1 :: parts], options.device, not options.forward_only)


if __name__ == "__main__":
    sys.exit(main())
