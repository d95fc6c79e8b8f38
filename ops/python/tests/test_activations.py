"""The shortcuts that a kernel with 16-bit results takes, on every 16-bit number."""

import pytest
import torch
from torch.testing import assert_close

import gk

ACTIVATIONS = {
    "erf(v)": torch.erf,
    "0.5 * v * (1 + erf(v * 0.7071067811865476))": lambda v: 0.5 * v * (1 + torch.erf(v * 0.5**0.5)),
    "1 / (1 + exp(-v))": torch.sigmoid,
    "v / (exp(-v) + 1)": lambda v: v / (torch.exp(-v) + 1),
}


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("text", ACTIVATIONS)
def test_an_activation_is_within_a_rounding_of_its_true_value(device, dtype, text):
    spec = f"op act<T: float>(x: T[N]) -> y: T[N] {{ grid block i in N {{ let v = x[i]; y[i] = {text}; }} }}"
    x = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)
    found, expected = gk.compile(spec).act(x.to(device)).cpu(), ACTIVATIONS[text](x.double())
    limits = torch.finfo(dtype)
    # In f32, `1 + erf` cancels to multiples of 2^-24, and an exponential overflows.
    floor = 4e-7 if "1 + erf" in text else max(limits.smallest_normal * limits.eps, 1e-35)
    assert_close(found.double(), expected, rtol=0.6 * limits.eps, atol=floor, equal_nan=True)
