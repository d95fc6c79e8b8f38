"""Attention and the norms, whose reductions run in one pass: accuracy, masks, and what they need of a card."""

import math
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import gk

SPECS = Path(__file__).parents[1] / "yardstick" / "fused" / "specs"
ATTENTION = gk.load(SPECS / "attention.gk")


def heads(device, queries, keys, size, dtype=torch.bfloat16, values=None):
    shapes = (queries, size), (keys, size), (keys, values or size)
    return [torch.randn(2, 2, *shape, device=device).to(dtype) for shape in shapes]


def sizes(device):
    """Queries, keys and a head's size. A card gets several tiles of each."""
    return (333, 517, 64) if device == "cuda" else (5, 7, 4)


def error(found, exact):
    return (found.double() - exact).square().mean().sqrt().item()


def assert_as_accurate(ours, theirs, *inputs):
    exact = theirs(*(x.double() if x.is_floating_point() else x for x in inputs))
    found = ours(*inputs)
    # A few values can round luckily in PyTorch, so the bound is no less than one rounding of the result.
    floor = torch.finfo(found.dtype).eps / 4 * error(exact * 0, exact) if found.numel() < 1000 else 0
    assert error(found, exact) <= 2 * max(error(theirs(*inputs), exact), floor)


def assert_attends(*inputs, **options):
    assert_as_accurate(
        lambda *xs: gk.attention(*xs, **options), lambda *xs: F.scaled_dot_product_attention(*xs, **options), *inputs
    )


def labels_of(call):
    before = gk.statistics()
    call()
    return list((gk.statistics() - before).labels)


@pytest.mark.cuda
@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize(("size", "values"), [(32, 32), (40, 72), (80, 80), (96, 96), (192, 128), (256, 256)])
def test_each_head_size_runs_as_a_chain(size, values, is_causal):
    inputs = heads("cuda", 1001, 777, size, values=values)
    assert_attends(*inputs, is_causal=is_causal)
    [label] = labels_of(lambda: gk.attention(*inputs, is_causal=is_causal))
    assert "chain" in label


@pytest.mark.cuda
@pytest.mark.parametrize("schedule", ["mma", "fma"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_other_cards_schedules_are_as_accurate(schedule, dtype):
    gk.set_schedule(schedule)
    assert_attends(*heads("cuda", *sizes("cuda"), dtype), is_causal=True)


def test_any_strides(device):
    q, k, v = heads(device, *sizes(device))
    spaced = torch.stack([v, v], -1)[..., 1]
    assert_attends(q.transpose(1, 2).contiguous().transpose(1, 2), k.mT.contiguous().mT, spaced, is_causal=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_scores_near_ten_thousand(dtype, device):
    q, k, v = heads(device, *sizes(device), dtype)
    q[..., 0] = k[..., 0] = 100 * q.shape[-1] ** 0.25
    assert_attends(q, k, v)


@pytest.mark.parametrize("scale", [0.0, -0.5])
def test_a_scale_that_is_not_positive(scale, device):
    q, k, v = heads(device, *sizes(device))
    hidden = torch.ones(q.shape[-2], k.shape[-2], device=device).triu(1).bool()
    exact = (scale * q.double() @ k.double().mT).masked_fill(hidden, -math.inf).softmax(-1) @ v.double()
    torch.testing.assert_close(gk.attention(q, k, v, is_causal=True, scale=scale).double(), exact, rtol=0.01, atol=0.02)


def test_a_row_that_sees_no_key_gives_zeros(device):
    q, k, v = heads(device, *sizes(device))
    keep = torch.rand(q.shape[-2], k.shape[-2], device=device) < 0.5
    keep[0], keep[1, :-1], keep[1, -1], keep[2:, 0] = False, False, True, True
    for mask in keep, torch.where(keep, 0, -math.inf).to(q.dtype):
        found = gk.attention(q, k, v, mask)
        assert not found[..., 0, :].any()
        assert torch.equal(found[..., 1, :], v[..., -1, :])
        assert found.isfinite().all()


def test_a_cache_is_not_read_past_its_length(device):
    _, length, size = sizes(device)
    q, k, v = heads(device, 4, length, size)
    q, lengths = q.flatten(1, 2), torch.tensor([length // 2, 0], dtype=torch.int32, device=device)
    clean = ATTENTION.decode(q, k, v, lengths)
    k[:, :, length // 2 :], v[:, :, length // 2 :] = math.nan, math.nan
    found = ATTENTION.decode(q, k, v, lengths)
    assert torch.equal(found[0], clean[0])
    assert found[1].isnan().all(), "the spec divides 0 by 0"


@pytest.mark.cuda
def test_64k_tokens_take_no_score_matrix():
    q, k, v = torch.randn(3, 1, 2, 1 << 16, 128, device="cuda").bfloat16()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    found = gk.attention(q, k, v, is_causal=True)
    assert torch.cuda.max_memory_allocated() - before <= 4 * found.nbytes
    torch.testing.assert_close(found, F.scaled_dot_product_attention(q, k, v, is_causal=True), rtol=0.02, atol=0.01)


@pytest.mark.parametrize("offset", [0, 1e4])
@pytest.mark.parametrize("columns", [768, 100_003])
def test_a_mean_far_from_zero(offset, columns, device):
    x = torch.randn(128, columns if device == "cuda" else 300, device=device) + offset
    shape = x.shape[-1:]
    assert_as_accurate(lambda x: gk.layer_norm(x, shape), lambda x: F.layer_norm(x, shape), x)
    assert_as_accurate(lambda x: gk.group_norm(x[None], 64), lambda x: F.group_norm(x[None], 64), x)
    assert_as_accurate(gk.softmax, lambda x: x.softmax(-1), x)
