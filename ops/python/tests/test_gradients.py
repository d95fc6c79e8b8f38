"""Gradients that are derived from the forward spec."""

import ast
import random
import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from test_autograd import Ran
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

import gk

PATH = Path(__file__).parent / "specs" / "differentiable.gk"
OPS = gk.load(PATH)
CALLS = [
    (name, line.removeprefix("/// "))
    for doc, name in re.findall(r"((?:/// .*\n)+)op (\w+)", PATH.read_text())
    for line in doc.splitlines()
]


def arguments(text, device="cpu"):
    def make(item):
        if isinstance(item, dict):
            return torch.randint(*item, tuple(*item.values()), device=device)
        if isinstance(item, list):
            return torch.randn(item, dtype=torch.float64, device=device, requires_grad=True)
        return item

    return [make(item) for item in ast.literal_eval(re.sub(r"(\d+) ids (\[.*?])", r"{\1: \2}", f"[{text}]"))]


def pointwise(expression):
    text = f"op f<T: float>(a: T[N], b: T[N]) -> y: T[N] {{ grid block i in N {{ y[i] = {expression}; }} }}"
    return gk.compile(text).f


def gradients(function, *values):
    inputs = [torch.as_tensor(x).clone().requires_grad_() for x in values]
    return torch.autograd.grad(function(*inputs).sum(), inputs, materialize_grads=True)


@pytest.mark.parametrize(("name", "text"), CALLS)
def test_derivatives_agree_with_finite_differences(name, text, device):
    inputs = arguments(text, device)
    assert gradcheck(getattr(OPS, name), inputs, check_forward_ad=True)
    assert gradgradcheck(getattr(OPS, name), inputs, fast_mode=True, check_fwd_over_rev=True)


def random_spec(rng):
    """An op with random reductions, subscripts and conditions over two matrices."""

    def subscript(coords):
        a, b, k = rng.choice(coords), rng.choice(coords), rng.randint(1, 3)
        forms = [a, a, a, f"{a} + {b}", f"{k} * {a} - {b}", f"({a} + {b}) / {k}", f"({a} + s) % 4", f"{a} * {b}"]
        return rng.choice([*forms, f"min({a}, 2)", f"ids[{a}] else 0", f"s * {a} + {b} - 1", str(k), f"3 - {a}"])

    def load(coords):
        return f"({rng.choice('xw')}[{subscript(coords)}, {subscript(coords)}] else {rng.choice(['0', '0', '0.5'])})"

    def condition(coords):
        return rng.choice([f"{subscript(coords)} < 2", f"{load(coords)} > 0.1"])

    def value(coords, depth):
        inner = f"k{len(coords)}"
        over = f"{inner} in {rng.choice(['2', 'N', f'{coords[-1]} + 1'])}"

        def same():
            return value(coords, depth - 1)

        def deeper():
            return value([*coords, inner], depth - 1)

        forms = [
            lambda: f"({same()} {rng.choice('+-*')} {same()})",
            lambda: f"{rng.choice(['sin', 'tanh', 'erf'])}({same()})",
            lambda: f"(if {condition(coords)} {{ {same()} }} else {{ {same()} }})",
            lambda: f"{rng.choice(['sum', 'max_of', 'min_of'])} {over} {{ {deeper()} }}",
            lambda: f"dot {over} {{ {deeper()}, {deeper()} }}",
        ]
        return rng.choice(forms)() if depth else load(coords)

    row = f"let row = ({subscript(['i', 'j'])}) as int;"
    store = rng.choice(["y[i, j] = v;", f"{row} mask row in M {{ y[row, j] += v; }}"])
    body = f"grid block (i, j) in (M, N) {{ let v = {value(['i', 'j'], rng.randint(1, 3))}; {store} }}"
    return f"op f(x: f64[M, N], w: f64[N, N], ids: i64[M], s: int) -> y: f64[M, N] {{ {body} }}"


@pytest.mark.parametrize("seed", range(60))
def test_random_specs_agree_with_finite_differences(seed):
    text = random_spec(random.Random(seed))
    print(text)
    assert gradcheck(gk.compile(text).f, arguments("[4, 3], [3, 3], 5 ids [4], 2"))


@pytest.mark.parametrize(
    ("expression", "reference"),
    [
        ("max(a[i], b[i])", torch.maximum),
        ("min(a[i], b[i])", torch.minimum),
        ("abs(a[i])", lambda a, b: a.abs()),
        ("if a[i] > 0 { a[i] } else { 0 }", lambda a, b: a.relu()),
        ("pow(a[i], b[i])", torch.pow),
        ("max_of j in N { a[j] }", lambda a, b: a.amax().expand(4)),
        ("min_of j in N { 3 * a[j] + 1 }", lambda a, b: (3 * a + 1).amin().expand(4)),
    ],
)
def test_ties_and_zeros_follow_pytorch(expression, reference):
    values = [0.0, 0.0, 2.0, 2.0], [0.0, 2.0, 2.0, 0.0]
    assert_close(gradients(pointwise(expression), *values), gradients(reference, *values))


WEIGHTS = [
    "exp(x[i, #] - top)",
    "exp(top - x[i, #])",
    "exp(2 * (x[i, #] - top))",
    "exp(x[i, #] - top - top)",
    "exp((x[i, #] - top) * x[i, #])",
    "exp(-(x[i, #] - top) / 2)",
    "exp(x[i, #] - max(top, 0.5))",
    "exp(x[i, #] - top) + 1",
    "if # < 2 { exp(x[i, #] - top) } else { 0 }",
    "if # < 2 { exp(x[i, #] - top) } else { 1 }",
    "exp(x[i, #] - if # < 2 { top } else { 0 })",
]
RESULTS = ["own / total", "own * total", "own - total", "top + log(total)", "log(total) - top", "-own / (total + own)"]


@pytest.mark.parametrize("weight", WEIGHTS)
def test_a_maximum_gets_a_gradient_unless_it_cancels(weight):
    rng = random.Random(weight)
    for result, other in [(result, weight) for result in RESULTS] + [(RESULTS[0], rng.choice(WEIGHTS))]:
        text = f"""op f(x: f64[M, N]) -> y: f64[M] {{
            grid block i in M {{
                let top = max_of j in N {{ x[i, j] }};
                let (own, total) = ({other.replace("#", "0")}, sum j in N {{ {weight.replace("#", "j")} }});
                y[i] = {result};
            }}
        }}"""
        torch.manual_seed(0)
        assert gradcheck(gk.compile(text).f, arguments("[4, 3]")), text


def test_a_sigmoid_that_overflows_has_a_gradient():
    values = [-200.0, -90.0, 0.5, 200.0], [0.0] * 4
    assert_close(gradients(pointwise("a[i] / (1 + exp(-a[i]))"), *values), gradients(lambda a, b: F.silu(a), *values))


@pytest.mark.parametrize(
    "expression",
    [
        "if b[i] > 0 { sqrt(a[i]) } else { 0 }",
        "let r = sqrt(a[i]); if b[i] > 0 { r } else { 0 }",
        "if b[i] > 0 { sum j in 1 + 1 { sqrt(a[i]) } / 2 } else { 0 }",
        "let r = sum j in 2 { sqrt(a[i]) }; sum j in 2 { if b[i] > j as T * 9 { r / 2 } else { 0 } }",
        "dot j in N { if b[j] > 0 && i == 0 { sqrt(sqrt(a[j])) } else { 0 }, "
        "if b[j] > 0 { sqrt(sqrt(a[j])) } else { 0 } }",
    ],
)
def test_a_masked_nan_or_infinity_reaches_no_gradient(expression):
    function = pointwise(f"if N > 0 {{ {expression} }} else {{ 0 }}")
    found, _ = gradients(function, [4.0, 0.0, -1.0, float("nan"), float("inf")], [1.0, 0.0, 0.0, 0.0, 0.0])
    assert_close(found, torch.tensor([0.25, 0, 0, 0, 0]))


def test_keys_past_a_length_may_hold_anything():
    q, k, v, _ = arguments("[1, 4, 3], [1, 4, 3], [1, 4, 2], 0")
    k.data[0, 2:], v.data[0, 2:] = float("nan"), float("inf")
    found = torch.autograd.grad(OPS.attention(q, k, v, torch.tensor([1])).square().sum(), (q, k, v))
    assert all(gradient.isfinite().all() for gradient in found)


def test_nothing_is_derived_until_a_backward_pass_and_then_only_what_is_wanted():
    x, w, bias = arguments("[3, 4], [4, 5], [5]")
    with Ran() as ran:
        y = OPS.linear_silu(x, w, bias).sum()
        assert len(ran) == 1
        torch.autograd.grad(y, [x, w], retain_graph=True)
        torch.autograd.grad(y, [w])
    assert [len(getattr(torch.ops.gk, name).default._schema.returns) for name in ran[1:]] == [2, 1]
    assert gradcheck(lambda x, w: OPS.linear_silu(x, w), (x, w))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_gradients_have_the_type_and_layout_of_their_inputs(dtype, device):
    x, w = torch.randn(16, 24, device=device).t(), torch.randn(16, 8, device=device) / 4
    expected = gradients(lambda x, w: F.silu(x @ w), x.to(dtype).float(), w.to(dtype).float())
    found = gradients(OPS.linear_silu, x.to(dtype), w.to(dtype))
    assert [(gradient.dtype, gradient.stride()) for gradient in found] == [(dtype, x.stride()), (dtype, w.stride())]
    assert_close([gradient.float() for gradient in found], list(expected), rtol=0.02, atol=0.05)


def test_a_type_that_can_be_an_integer_has_a_gradient_when_it_is_a_float():
    text = """op f<A: number, B: number>(a: A[N], b: B[N]) -> y: A[N] {
        grid i in N { y[i] = (a[i] as B) as A * (b[i] as A); }
    }"""
    f, a = gk.compile(text).f, torch.tensor([1.5, 2.5])
    assert_close(gradients(lambda a: f(a, torch.tensor([3.0, 4.0])), a)[0], torch.tensor([3.0, 4.0]))
    assert_close(gradients(lambda a: f(a, torch.tensor([3, 4])), a)[0], torch.zeros(2))


def test_torch_func_and_torch_compile_use_derived_gradients():
    def reference(x, w):
        return F.silu(x @ w).square().sum()

    def ours(x, w):
        return OPS.linear_silu(x, w).square().sum()

    x, w = (x.detach() for x in arguments("[3, 4], [4, 5]"))
    assert_close(torch.func.jvp(ours, (x, w), (x, w)), torch.func.jvp(reference, (x, w), (x, w)))
    assert_close(torch.func.hessian(ours)(x, w), torch.func.hessian(reference)(x, w))
    compiled = torch.compile(ours, backend="aot_eager", fullgraph=True, dynamic=True)
    assert_close(gradients(compiled, x, w), gradients(reference, x, w))


WRITTEN = """
op f(a: f64[N], b: f64[N], c: f64[N]) -> (y: f64[N], saved: f64[N]) {
    grid i in N { y[i] = a[i] * b[i] * c[i]; saved[i] = c[i]; }
}
grad f(dy) { d(a, b) = both(dy, saved); }
private op both(dy: f64[N], saved: f64[N]) -> (da: f64[N], db: f64[N]) {
    grid i in N { da[i] = dy[i] * saved[i]; db[i] = 2 * dy[i]; }
}
"""


def test_written_lines_win_and_the_rest_is_derived():
    f, (a, b, c) = gk.compile(WRITTEN).f, arguments("[3], [3], [3]")
    with Ran() as ran:
        found = torch.autograd.grad(f(a, b, c)[0].sum(), (a, b, c), create_graph=True)
    assert len(ran) == 3
    assert_close(found, (c, torch.full_like(b, 2), a * b))
    with pytest.raises(gk.Error, match="no second derivative: its `grad` block reads `saved`"):
        torch.autograd.grad(found[0].sum(), c)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (
            "var h = x[0];\nfor t in N { h = sum j in N { sin(h * x[j]) }; }\ny[i] = h;",
            "changes a `var` by a reduction",
        ),
        ("\nfor t in N { y[i] = x[t]; }", "may overwrite what another has stored to `y`"),
        ("\ny[i] = sum j in x[0] as int { x[j] else 0 };", "only a tensor says how far `j` runs"),
    ],
)
def test_what_cannot_be_derived_still_runs_and_is_refused_with_its_line(body, words):
    f = gk.compile(f"op f(x: f32[N]) -> y: f32[N] {{ grid i in N {{ {body} }} }}").f
    y = f(torch.ones(3, requires_grad=True))
    with pytest.raises(gk.SpecError, match=f"(?s)cannot derive the gradient of `f`: .*{words}.*<text>:2.*help"):
        y.sum().backward()
