"""True f32 on the tensor cores is no less accurate than FMAs, and has the same infinities and NaN."""

import pytest
import torch

import gk

pytestmark = pytest.mark.cuda

PRODUCT = """
op product(a: f32[M, K], b: f32[N, K]) -> y: f32[M, N] {
    grid block i in M, block j in N { y[i, j] = dot k in K { a[i, k], b[j, k] }; }
}
"""
GREATEST = torch.finfo(torch.float32).max


def both_ways(call):
    """The results with limbs and with FMAs."""
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("this card has no wgmma")
    results = []
    for schedule, word in ("wgmma", "limbs"), ("fma", "fma"):
        gk.set_schedule(schedule)
        before = gk.statistics()
        results.append(call())
        [label] = (gk.statistics() - before).labels
        assert word in label
    return results


def assert_as_accurate(call, expected):
    limbs, fma = (((found.double() - expected).norm() / expected.norm()).item() for found in both_ways(call))
    print(f"limbs {limbs:.2e}, fma {fma:.2e}")
    assert limbs <= fma


@pytest.mark.parametrize("draw", [torch.randn, torch.rand], ids=["signed", "positive"])
@pytest.mark.parametrize("terms", [64, 72, 100, 128, 200, 256, 512, 1024, 4096])
def test_a_product_is_as_accurate_as_with_fmas(terms, draw):
    a, b, op = draw(2048, terms, device="cuda"), draw(2048, terms, device="cuda"), gk.compile(PRODUCT).product
    assert_as_accurate(lambda: op(a, b), a.double() @ b.double().T)


@pytest.mark.parametrize("draw", [torch.randn, torch.rand], ids=["signed", "positive"])
@pytest.mark.parametrize(("channels", "size"), [(16, 3), (64, 1), (64, 3), (256, 1), (256, 3)])
def test_a_convolution_is_as_accurate_as_with_fmas(channels, size, draw):
    x, w = draw(32, channels, 28, 28, device="cuda"), draw(256, channels, size, size, device="cuda")
    assert_as_accurate(lambda: gk.conv2d(x, w, padding=1), torch.conv2d(x.double(), w.double(), padding=1))


def test_infinities_and_nan_come_out_as_with_fmas():
    values = torch.tensor([0, 1, -1, 1 / 3, 1e-30, torch.inf, -torch.inf, torch.nan], device="cuda")
    a, b, op = torch.randn(256, 1024, device="cuda"), torch.randn(256, 1024, device="cuda"), gk.compile(PRODUCT).product
    # Each value meets each other, in two terms of a sum.
    a[:64, 5], a[:64, 900] = values.repeat(8), values.repeat_interleave(8)
    b[:64, 5], b[:64, 900] = values.repeat(8), values.repeat_interleave(8)
    limbs, fma = both_ways(lambda: op(a, b))
    assert fma.isnan().any() and fma.isinf().any()
    torch.testing.assert_close(limbs, fma, rtol=1e-4, atol=1e-3, equal_nan=True)


def test_no_bit_of_a_factor_is_lost():
    a = torch.randn(256, 1024, device="cuda") * torch.logspace(-25, 30, 1024, device="cuda")
    a[0, 0], a[1, 1] = GREATEST, -GREATEST
    identity, op = torch.eye(1024, device="cuda"), gk.compile(PRODUCT).product
    for found in both_ways(lambda: op(a, identity)):
        assert torch.equal(found, a)
