"""Updates in place, `out=`, scatters, scans, random numbers and bit operators."""

from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import gk

OPS = gk.load(Path(__file__).parent / "specs" / "effects.gk")


@pytest.mark.parametrize("tuning", ["off", "full"])
def test_an_update_is_applied_once(tuning, device):
    gk.set_tuning(tuning)
    p, velocity, g = torch.randn(3, 70, 9, device=device).transpose(1, 2).clone().unbind()
    expected = p - 0.1 * (0.9 * velocity + g), 0.9 * velocity + g
    assert OPS.sgd(p, velocity, g, 0.1) is None
    assert_close((p, velocity), expected)


def test_a_reduction_sees_the_values_from_before_the_update(device):
    x = torch.rand(5, 300, device=device)
    totals = x.sum(1)
    expected = x / totals[:, None]
    assert_close((OPS.normalise(x), x), (totals, expected))


def test_only_the_stored_elements_change(device):
    cache, new = torch.zeros(3, 4, 2, device=device), torch.randn(3, 2, device=device)
    expected = cache.clone()
    expected[0, 3], expected[2, 0] = new[0], new[2]
    OPS.append(cache, new, torch.tensor([3, 4, 0], device=device))
    assert torch.equal(cache, expected)


def test_autograd_notices_an_update():
    a, b = torch.randn(3, requires_grad=True), torch.randn(3)
    y = (a * b).sum()
    OPS.sgd(b, torch.zeros(3), torch.ones(3), 0.1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward()
    with pytest.raises(gk.Error, match="sgd changes an argument"):
        OPS.sgd(a, torch.zeros(3), b, 0.1)
    with torch.no_grad():
        OPS.sgd(a, torch.zeros(3), b, 0.1)
    assert a._version == 1


def test_overlapping_arguments_are_refused_and_left_alone():
    x = torch.ones(8)
    with pytest.raises(gk.Error, match=r"`p`.*`g`"):
        OPS.sgd(x[:4], torch.ones(4), x[3:7], 0.1)
    with pytest.raises(gk.Error, match="`velocity`"):
        OPS.sgd(x, torch.ones(1).expand(8), torch.ones(8), 0.1)
    assert x.tolist() == [1] * 8
    OPS.sgd(x[:4], x[4:], torch.ones(4), 1.0)
    assert_close(x, torch.tensor([-0.9] * 4 + [1.9] * 4))


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_updates_are_compiled(backend, device):
    def step(p, velocity, g):
        OPS.sgd(p, velocity, g * 2, 0.1)
        return OPS.normalise(p) + velocity[:, 0]

    eager = list(torch.rand(3, 4, 5, device=device).add(1).unbind())
    compiled = [x.clone() for x in eager]
    assert_close(torch.compile(step, backend=backend, fullgraph=True)(*compiled), step(*eager))
    assert_close(compiled, eager)


def test_an_updating_op_passes_opcheck():
    torch.library.opcheck(OPS.sgd.op, (torch.randn(3), torch.randn(3), torch.randn(3), 0.1))
    torch.library.opcheck(OPS.normalise.op, (torch.rand(2, 3),))


@pytest.mark.parametrize("make", [torch.empty_like, lambda x: torch.empty_like(x.t().contiguous()).t(), lambda x: x])
def test_out_gets_the_result_whatever_its_layout(make, device):
    x = torch.randn(4, 4, device=device)
    expected, out = x.flip(0), make(x)
    assert gk.flip(x, [0], out=out) is out
    assert torch.equal(out, expected) and out._version == 1


def test_out_allocates_nothing_if_it_is_laid_out_as_a_new_result():
    x, out = torch.randn(4, 4), torch.empty(4, 4)
    with torch.profiler.profile() as profile:
        OPS.cumsum(x, out=out)
    assert [event.name for event in profile.events()] == []
    assert_close(out, x.cumsum(1))


def test_an_unfit_out_is_refused():
    x = torch.randn(1, 1, 4, 4)
    with pytest.raises(
        gk.Error, match=r"`out` is torch.float32 \[4\] on cpu, but must be torch.float32 \[1, 1, 2, 2\]"
    ):
        gk.max_pool2d(x, 2, out=torch.empty(4))
    with pytest.raises(gk.Error, match="`out` must be 2 tensors"):
        gk.max_pool2d(x, 2, return_indices=True, out=torch.empty(1, 1, 2, 2))
    with pytest.raises(gk.Error, match="has no gradient"):
        gk.max_pool2d(x.requires_grad_(), 2, out=torch.empty(1, 1, 2, 2))


IDS = {
    "equal": lambda count: torch.full((count,), 3),
    "distinct": lambda count: torch.randperm(700)[:count],
    "out of range": lambda count: (
        torch.randint(-350, 1050, (count,)) * torch.tensor([1, 1 << 40])[torch.arange(count) % 2]
    ),
}


@pytest.mark.parametrize("count", [0, 1, 16, 17, 81, 625, 626])
@pytest.mark.parametrize("kind", IDS)
def test_a_scatter_adds_each_row_once(kind, count, device):
    ids, rows = IDS[kind](count).to(device), torch.randint(-9, 9, (count, 2), device=device)
    table, inside = torch.randint(9, (700, 2), device=device), (ids >= 0) & (ids < 700)
    expected = table.index_add(0, ids[inside], rows[inside])
    assert torch.equal(OPS.segment_sum(rows.float(), ids, 700), (expected - table).float())
    OPS.index_add(table, ids, rows)
    assert torch.equal(table, expected)


def test_a_scatter_adds_in_f32_and_rounds_once(device):
    rows, ids = (
        torch.ones(600, 1, dtype=torch.bfloat16, device=device),
        torch.zeros(600, dtype=torch.int64, device=device),
    )
    assert OPS.segment_sum(rows, ids, 1).item() == 600


def test_a_histogram_starts_from_its_fill(device):
    x = torch.randint(256, (7, 5, 3), dtype=torch.uint8, device=device).transpose(0, 2)
    assert torch.equal(OPS.histogram(x), torch.bincount(x.flatten() >> 4, minlength=16) + 1)


def test_a_scatter_that_could_leave_its_tensor_is_refused():
    with pytest.raises(gk.Error, match=r"effects.gk:\d+.*`y`"):
        OPS.unchecked(torch.ones(3), torch.arange(3))


@pytest.mark.parametrize("length", [0, 1, 100, 5000])
def test_scans(length, device):
    a, b = torch.rand(2, 2, length, dtype=torch.float64, device=device)
    assert_close(OPS.cumsum(a), a.cumsum(1))
    h, expected = torch.ones(2, dtype=torch.float64, device=device), b.flip(1).cummax(1).values.flip(1)
    for j in reversed(range(length)):
        h = a[:, j] * h + b[:, j]
        expected[:, j] += h
    assert_close(OPS.recurrence(a, b)[0], expected)


def test_random_numbers_depend_on_the_seed_and_the_place_alone(device):
    values, bits = OPS.uniform(torch.empty(50, 200, device=device), -5)
    assert torch.equal(values.cpu().flatten(), OPS.uniform(torch.empty(10_000), -5)[0])
    assert torch.equal(bits, OPS.uniform(torch.empty(200, 50, device=device).t(), -5)[1])
    assert values.min() >= 0 and values.max() < 1
    assert torch.histc(values, 10, 0, 1).sub(1000).abs().max() < 120
    for seed in (-4, -5 + (1 << 32)):
        assert (OPS.uniform(values, seed)[0] == values).sum() < 2


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64])
def test_bit_operators_are_pytorchs(dtype, device):
    a, b = torch.randint(-(1 << 62), 1 << 62, (2, 200), device=device).to(dtype)
    assert torch.equal(OPS.bitwise(a, b), torch.stack([a & b, a | b, a ^ b, ~a, a << (b & 3), a >> (b & 3)]))


@pytest.mark.parametrize("schedule", [None, "mma", "wgmma"])
def test_a_block_with_a_loaded_extent_and_offset_stores_only_its_own_rows(schedule, device):
    gk.set_schedule(schedule)
    x, w = (torch.randint(-2, 3, shape, device=device).half() for shape in [(700, 72), (5, 136, 72)])
    offsets, expected = [3, 3, 140, 141, 500, 690], torch.zeros(700, 136, device=device)
    for e, rows in enumerate(map(slice, offsets, offsets[1:])):
        expected[rows] = x[rows].float() @ w[e].float().T
    assert torch.equal(OPS.experts(x, w, torch.tensor(offsets, dtype=torch.int32, device=device)).float(), expected)
