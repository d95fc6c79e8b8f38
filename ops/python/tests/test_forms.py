"""Specs that the compiler rewrites give on a GPU what they give as written on the CPU device."""

import sys
from pathlib import Path

import pytest
import torch

import gk

sys.path.append(str(Path(__file__).parents[1] / "yardstick"))

from fused.case import tensors
from fused.cases import all_cases

pytestmark = pytest.mark.cuda

CASES = {case.name: case for case in all_cases(tiny=True) if case.family.startswith(("dot", "quantised", "ragged"))}

QUOTIENTS = """
op quotients(x: f16[N, K], a: f32[N, N], b: f32[N, N]) -> y: f32[N, N] {
    grid block i in N, block j in N {
        y[i, j] = (if dot k in K { x[i, k], x[j, k] } > 0 { a[i, j] } else { 0 }) / b[i, j];
    }
}
"""


def force(schedule):
    capability = torch.cuda.get_device_capability()
    if (schedule == "mma" and capability < (8, 0)) or (schedule == "wgmma" and capability != (9, 0)):
        pytest.skip(f"this card has no {schedule}")
    gk.set_schedule(schedule)


@pytest.mark.parametrize("schedule", ["wgmma", "mma", "fma"])
@pytest.mark.parametrize("name", CASES)
def test_forms_agree_with_the_cpu_device(name, schedule):
    force(schedule)
    case = CASES[name]
    inputs = case.inputs("cpu")
    for found, expected in zip(
        tensors(case.ours(*(x.cuda() for x in inputs))), tensors(case.ours(*inputs)), strict=True
    ):
        torch.testing.assert_close(found.cpu(), expected, rtol=2**-7, atol=2**-9 * expected.abs().max().item())


def test_division_after_a_dot_is_within_one_ulp_for_any_operands():
    force("wgmma")
    size = 1024
    a, b = torch.randint(-(2**31), 2**31, (2, size, size), dtype=torch.int32).view(torch.float32)
    special = torch.tensor([0.0, -0.0, 1e-45, 1e-39, 1.0, -3.0, 3e38, torch.inf, -torch.inf, torch.nan])
    a[:10, :10], b[:10, :10] = special[:, None], special
    a[10], b[10] = torch.arange(size) * torch.arange(1, size + 1), torch.arange(1, size + 1)
    before = gk.statistics()
    found = gk.compile(QUOTIENTS).quotients(torch.ones(size, 64).half().cuda(), a.cuda(), b.cuda()).cpu()
    assert all("wgmma" in label for label in (gk.statistics() - before).labels)
    expected = a / b
    assert torch.equal(found.isnan(), expected.isnan())
    assert torch.equal(found[10], expected[10]), "a whole quotient is exact"
    distance = (found.view(torch.int32).long() - expected.view(torch.int32))[~expected.isnan()].abs()
    assert distance.max() <= 1
