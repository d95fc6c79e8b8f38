"""Specs compiled at run time."""

import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from calls import assert_same
from torch.testing import assert_close

import gk

ROOT = Path(__file__).parents[3]

MATMUL = """
op matmul<T: float>(a: T[M, K], b: T[K, N]) -> c: T[M, N] {
    grid block i in M, block j in N { c[i, j] = dot k in K { a[i, k], b[k, j] }; }
}
"""

# The shipped conv2d with every name changed, and a ReLU.
RENAMED = """
op filter<E: float>(
    picture: E[B, I, Y, X], taps: E[O, Ig, U, V], shift: E[O]?,
    step: (sy, sx) = 1, border: (by, bx) = 0, gap: (gy, gx) = 1, parts: int = 1,
) -> result: E[B, O, Yo, Xo] like picture {
    let Og = O / parts;
    let I = Ig * parts;
    let Yo = (Y + 2 * by - gy * (U - 1) - 1) / sy + 1;
    let Xo = (X + 2 * bx - gx * (V - 1) - 1) / sx + 1;
    grid part in parts, block (b, y, x) in (B, Yo, Xo), block o in Og {
        let response = dot (u, v, i) in (U, V, Ig) {
            picture[b, part * Ig + i, y * sy + u * gy - by, x * sx + v * gx - bx] else 0,
            taps[part * Og + o, i, u, v],
        };
        result[b, part * Og + o, y, x] = max(response + (shift[part * Og + o] ?? 0), 0);
    }
}
"""


def scaling(name, by):
    return f"""
        /// Multiplies by a "constant", with a \\ and a ''' in its comment.
        op {name}<T: float>(from: T[..D], gk_args: float = {by}) -> out: T[..D] like from {{
            grid block ..i in D {{ out[..i] = from[..i] * (gk_args as T); }}
        }}
        grad {name}(dy) {{ d(from) = {name}(dy, gk_args); }}
    """


def test_a_loaded_op_has_defaults_a_docstring_and_gradients(device):
    scale = gk.compile(scaling("scale", 2.0)).scale
    x = torch.randn(2, 3, dtype=torch.float64, device=device, requires_grad=True)
    assert_same(scale, lambda x: 2 * x, [x])
    assert_same(lambda x: scale(x, gk_args=-1), torch.neg, [x])
    assert torch.autograd.gradgradcheck(scale, [x])
    assert scale.__doc__.startswith('Multiplies by a "constant", with a \\ and')
    torch.library.opcheck(scale.op, (x, 0.5))


@pytest.mark.parametrize(("name", "attribute"), [("lambda", "lambda_"), ("None", "None_"), ("conv2d", "conv2d")])
def test_names_that_python_or_another_spec_has_do_no_harm(name, attribute):
    x = torch.randn(3)
    double, triple = (getattr(gk.compile(scaling(name, by)), attribute) for by in (2.0, 3.0))
    both = torch.compile(lambda x: (double(from_=x), triple(x)), fullgraph=True, backend="aot_eager")
    assert_close([(double(x), triple(from_=x)), both(x)], [(2 * x, 3 * x)] * 2)


def test_a_file_is_read_afresh_and_can_use_the_shipped_specs(tmp_path):
    path, x = tmp_path / "mine.gk", torch.randn(3)
    for by in (2.0, 3.0):
        path.write_text('use "window.gk";' + scaling("scale", by))
        assert_close(gk.load(path).scale(x), by * x)


def test_a_shipped_spec_loads_with_its_shorthands():
    ops = gk.load(ROOT / "ops/max_pool2d.gk")
    assert set(vars(ops)) == {"max_pool2d", "max_pool2d_with_indices"}
    x = torch.randn(3, 6, 6, requires_grad=True)
    assert_same(lambda x: ops.max_pool2d(x, 2, return_indices=True), lambda x: F.max_pool2d_with_indices(x, 2), [x])


def test_mistakes_are_shown_with_their_place(tmp_path):
    with pytest.raises(gk.SpecError, match=r"(?s)<text>:3:.*a\[i\]"):
        gk.compile(MATMUL.replace("a[i, k]", "a[i]"))
    with pytest.raises(gk.SpecError, match=r"missing\.gk"):
        gk.load(tmp_path / "missing.gk")


def test_an_op_without_a_grad_has_a_gradient():
    a = torch.tensor([[1.0, 2.0], [3.0, 4.0]], requires_grad=True)
    gk.compile(MATMUL).matmul(a, a).sum().backward()
    assert a.grad.tolist() == [[7, 11], [9, 13]]


def test_scratch_tensors_and_several_outputs(device):
    ops = gk.compile("""
        op spread<T: float>(x: T[N]) -> (centred: T[N], total: T[1]) {
            scratch mean: T[1];
            grid i in 1 {
                let all = sum j in N { x[j] };
                total[i] = all;
                mean[i] = all / (N as T);
            }
            grid block i in N { centred[i] = x[i] - mean[0]; }
        }
    """)
    x = torch.randn(100, device=device)
    assert_close(ops.spread(x), (x - x.mean(), x.sum(0, keepdim=True)))


def test_a_loaded_dot_is_autocast(device):
    a = torch.randn(4, 4, device=device)
    with torch.autocast(device, torch.bfloat16):
        assert_close(gk.compile(MATMUL).matmul(a, a.bfloat16()), a @ a)


def test_autocast_leaves_accumulator_and_fixed_types_alone(device):
    affine = gk.compile("""
        op affine<T: float>(a: T[M, K], b: T[K, N], shift: acc(T)[N], scale: f32[N]) -> c: acc(T)[M, N] {
            grid block i in M, block j in N {
                c[i, j] = dot k in K { a[i, k], b[k, j] } * (scale[j] as acc(T)) + shift[j];
            }
        }
    """).affine
    a, v = torch.randn(4, 4, device=device), torch.randn(4, device=device)
    expected = affine(a.bfloat16(), a.bfloat16(), v, v)
    with torch.autocast(device, torch.bfloat16):
        assert_close([affine(a, a, v, v), affine.op(a, a, v, v)], [expected] * 2, rtol=0, atol=0)


def check_on_the_fastest_schedule(function, reference, inputs):
    before = gk.statistics()
    assert_close(function(*inputs), reference(*(x.double() for x in inputs)).half(), rtol=2e-3, atol=2e-3)
    if inputs[0].is_cuda and torch.cuda.get_device_capability() == (9, 0):
        assert (gk.statistics() - before).launches == {"wgmma": 1}


def test_matmul_runs_on_the_tensor_cores(device):
    size = 1024 if device == "cuda" else 16
    a, b = (torch.randn(shape, device=device).half() for shape in ((2 * size, size), (size, size + 64)))
    check_on_the_fastest_schedule(gk.compile(MATMUL).matmul, torch.matmul, [a, b / size**0.5])


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_renamed_convolution_with_a_relu_runs_on_the_tensor_cores(device, layout):
    n, c = (16, 128) if device == "cuda" else (1, 4)
    x, w = (torch.randn(s, device=device).to(torch.half, memory_format=layout) for s in ((n, c, 28, 28), (c, c, 3, 3)))
    fused, inputs = gk.compile(RENAMED).filter, [x, w / (3 * c**0.5), torch.randn(c, device=device).half()]
    check_on_the_fastest_schedule(lambda *xs: fused(*xs, border=1), lambda *xs: F.conv2d(*xs, padding=1).relu(), inputs)


def run_examples(page):
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL):
        exec(block, names)
    return names


def test_the_manuals_examples_run(tmp_path, monkeypatch):
    assert run_examples("python.md")["x"].grad is not None
    monkeypatch.chdir(tmp_path)
    run_examples("bundles.md")
    assert (tmp_path / "model.gkb").stat().st_size > 1000
