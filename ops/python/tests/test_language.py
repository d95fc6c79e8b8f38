"""What the language promises, where only a call from Python can show it."""

import warnings

import pytest
import torch

import gk

SCALE = """
op scale<T: float>(x: T[{batch}, C, H, W], weight: T[C]) -> y: T[{name}, C, H, W] {{
    grid block (n, c, h, w) in ({name}, C, H, W) {{ y[n, c, h, w] = x[n, c, h, w] * weight[c]; }}
}}
"""


def scale(batch):
    return gk.compile(SCALE.format(batch=batch, name=batch.rstrip("?"))).scale


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("batch", ["N?", "B?"])
def test_a_marked_batch_can_be_left_out(batch):
    x, weight = torch.randn(4, 4, 5), torch.randn(4)
    assert torch.equal(scale(batch)(x, weight), x * weight[:, None, None])


def test_each_input_loses_a_marked_batch():
    add = gk.compile(
        "op add(a: f32[N?, L], b: f32[N, L]) -> y: f32[N, L] { grid (n, i) in (N, L) { y[n, i] = a[n, i] + b[n, i]; } }"
    ).add
    assert add(torch.ones(2), torch.ones(2)).tolist() == [2, 2]
    with pytest.raises(gk.Error, match="`b`"):
        add(torch.ones(2), torch.ones(1, 2))


@pytest.mark.parametrize("batch", ["N", "B"])
@pytest.mark.parametrize("shape", [(4, 4, 5), (2, 4, 5)])
def test_a_missing_last_dimension_is_not_taken_for_the_batch(batch, shape):
    with pytest.raises(gk.Error, match=r"must have (4 dimensions|dimensions \[N, C, H, W\])"):
        scale(batch)(torch.randn(shape), torch.randn(4))


def test_an_unmarked_batch_can_be_left_out_with_a_warning():
    x, weight = torch.randn(4, 3, 5), torch.randn(4)
    with pytest.warns(UserWarning, match=r"taken for \[C, H, W\].*`N\?`") as caught:
        assert torch.equal(scale("N")(x, weight), x * weight[:, None, None])
    assert caught[0].filename == __file__


@pytest.mark.filterwarnings("error")
def test_an_unmarked_convolution_takes_an_image():
    ops = gk.compile("""
        op slide(x: f32[N, C, L], w: f32[K, C, R]) -> y: f32[N, K, L - R + 1] {
            grid block (n, p) in (N, L - R + 1), block k in K {
                y[n, k, p] = dot (r, c) in (R, C) { x[n, c, p + r], w[k, c, r] };
            }
        }
    """)
    x, w = torch.randn(4, 4), torch.randn(2, 4, 3)
    torch.testing.assert_close(ops.slide(x, w), torch.conv1d(x, w))


def each(value, output, parameters="", of="number"):
    """An op that computes `value` for each `i`."""
    signature = f"op f<T: {of}>(x: T[N]{parameters}) -> y: {output}[N]"
    return gk.compile(f"{signature} {{ grid block i in N {{ y[i] = {value}; }} }}").f


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int16, torch.int32, torch.float16])
def test_narrow_integers_give_exact_values(dtype, device):
    x = torch.tensor([100, 100, 100, 100], dtype=dtype, device=device)
    assert each("min(max(x[i], 0), 255)", "T")(x).tolist() == [100] * 4
    assert each("dot k in N { x[k], x[k] } as i32", "i32")(x).tolist() == [40000] * 4
    assert each("sum j in N { x[j] } as f32 / N as float", "f32")(x).tolist() == [100] * 4
    assert each("(x[i] - 128) as f32", "f32")(x).tolist() == [-28] * 4


def test_a_subscript_does_not_wrap(device):
    pages, pool = torch.tensor([65536, 0], dtype=torch.int32, device=device), torch.ones(5, device=device)
    assert each("pool[x[i] * 65536] else 0", "f32", ", pool: f32[M]", "integer")(pages, pool).tolist() == [0, 1]


def test_float_arguments_are_rounded_once(device):
    decay = each("(1 - b) * x[i]", "T", ", b: float", "float")
    assert decay(torch.ones(1, device=device), 0.9999).item() == torch.tensor(1 - 0.9999).item()


def test_a_product_under_a_remainder_wraps_with_a_warning():
    x = torch.tensor([200], dtype=torch.uint8)
    with pytest.warns(UserWarning, match="as in a hash") as caught:
        assert each("x[i] * 3 % 10", "T", of="integer")(x).item() == 600 % 256 % 10
    assert caught[0].filename == __file__
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert each("x[i] as int * 3 % 10", "T", of="integer")(x).item() == 0
        assert each("(x[i] * 3) as T % 10", "T", of="integer")(x).item() == 600 % 256 % 10
