"""Gradients that are derived from the forward spec."""

import ast
import random
import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from test_autograd import Ran, saved_by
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


def test_only_the_gradients_that_are_wanted_are_computed():
    x, w, bias = arguments("[3, 4], [4, 5], [5]")
    with Ran() as ran:
        y = OPS.linear_silu(x, w, bias).sum()
        assert len(ran) == 1
        torch.autograd.grad(y, [x, w], retain_graph=True)
        torch.autograd.grad(y, [w])
    assert [len(getattr(torch.ops.gk, name).default._schema.returns) for name in ran[1:]] == [2, 1]
    assert gradcheck(lambda x, w: OPS.linear_silu(x, w), (x, w))


def test_statistics_and_totals_are_saved_only_for_a_gradient():
    def extra(function, text):
        inputs = [x.detach().half().requires_grad_() for x in arguments(text)]
        with Ran() as ran, torch.no_grad():
            function(*inputs)
        assert "saving" not in ran[0]
        return sorted(saved_by(lambda: function(*inputs))[len(inputs) :], key=str)

    assert extra(lambda x: gk.layer_norm(x, (5,)), "[3, 5]") == [((3,), torch.float32)] * 2
    assert extra(OPS.linear_silu, "[3, 4], [4, 5]") == [((3, 5), torch.float32)]
    assert extra(gk.conv1d, "[1, 4, 6], [2, 4, 3]") == []
    found = extra(gk.attention, "[1, 7, 4], [1, 9, 4], [1, 9, 2]")
    assert found == [((1, 1, 7), torch.float32)] * 2 + [((1, 7, 2), torch.float16)]


def test_an_exported_program_names_no_op_that_was_derived():
    class Norm(torch.nn.LayerNorm):
        def forward(self, x):
            return gk.layer_norm(x, (4,), self.weight, self.bias)

    program = torch.export.export(Norm(4), (torch.randn(3, 4),)).run_decompositions()
    assert [str(node.target) for node in program.graph.nodes if "gk" in str(node.target)] == ["gk.layer_norm.default"]


@pytest.mark.parametrize("depth", [8, 264])
def test_attention_has_the_same_gradients_whether_its_scores_are_kept_or_not(depth, device):
    inputs = arguments(f"[4, 20, {depth}], [2, 20, {depth}], [2, 20, 3]", device)
    found, expected = (
        gradients(lambda *xs, f=f: f(*xs, is_causal=True, enable_gqa=True).sin(), *(x.detach() for x in inputs))
        for f in (gk.attention, F.scaled_dot_product_attention)
    )
    assert_close(found, expected)


@pytest.mark.cuda
def test_attentions_gradient_repeats_its_bits_in_memory_that_is_linear_in_the_length():
    def run(length):
        torch.manual_seed(0)
        inputs = [torch.randn(1, heads, length, 64, device="cuda").bfloat16() for heads in (4, 2, 2)]
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        found = gradients(lambda *xs: gk.attention(*xs, is_causal=True, enable_gqa=True), *inputs)
        return found, torch.cuda.max_memory_allocated() - before

    (first, short), (again, _), (_, long) = run(2048), run(2048), run(16384)
    assert all(map(torch.equal, first, again))
    assert long < 10 * short


@pytest.mark.parametrize("sizes", [(15, 7), (16, 7), (50, 300)])
def test_sums_of_rows_and_of_columns_share_a_pass(sizes, device):
    a, b = (torch.randn(size, dtype=torch.float64, device=device) for size in sizes)
    assert_close(gradients(lambda *xs: gk.outer(*xs).sin(), a, b), gradients(lambda *xs: torch.outer(*xs).sin(), a, b))


@pytest.mark.parametrize("count", [40, 700])
def test_corners_that_share_a_sort_take_any_id(count, device):
    text = """op f(x: f64[V], ids: i64[M]) -> y: f64[M] {
        grid block i in M { y[i] = (x[ids[i] - 3] else 0) + 2 * (x[ids[i]] else 0) + 4 * (x[ids[i] + 2] else 0); }
    }"""
    ids = torch.randint(-5, 15, (count,), device=device)
    ids[:2] = torch.tensor([2**63 - 1, -(2**63)])
    (found,) = gradients(lambda x: gk.compile(text).f(x, ids), torch.zeros(9, dtype=torch.float64, device=device))
    places = torch.arange(9, device=device)[:, None]
    assert_close(found, sum(k * (ids == places - by).sum(1) for k, by in [(1, -3), (2, 0), (4, 2)]).double())


def test_an_op_can_take_the_gradient_of_its_plain_definition():
    text = """op f(x: f64[N]) -> y: f64[N] { grid i in N { y[i] = floor(x[i]); } }
    private op plain(x: f64[N]) -> y: f64[N] { grid i in N { y[i] = 3 * x[i]; } }
    grad f = plain;"""
    f, x = gk.compile(text).f, torch.tensor([1.5], dtype=torch.float64, requires_grad=True)
    assert (f(x).item(), torch.autograd.grad(f(x), x)[0].item()) == (1, 3)


@pytest.mark.parametrize(
    ("file", "shapes", "lines", "reference"),
    [
        (
            "conv1d",
            "[2, 3, 6], [4, 3, 2]",
            "conv1d_backward_input(dy, w, x, #) conv1d_backward_weight(dy, x, w, #)",
            F.conv1d,
        ),
        (
            "conv2d",
            "[1, 2, 4, 3], [3, 2, 2, 2]",
            "conv2d_backward_input(dy, w, x, #) conv2d_backward_weight(dy, x, w, #)",
            F.conv2d,
        ),
        (
            "conv_transpose1d",
            "[2, 3, 6], [3, 4, 2]",
            "conv_transpose1d_backward_input(dy, w, x, #)",
            F.conv_transpose1d,
        ),
        ("outer", "[3], [4]", "outer_backward_input(dy, w, x) outer_backward_vec2(dy, x, w)", torch.outer),
        ("mv", "[3], [4, 3]", "mv_backward_vec(dy, w)", lambda x, w: w @ x),
    ],
)
def test_grad_lines_can_call_the_private_ops_of_the_shipped_specs(file, shapes, lines, reference):
    x, w = (x.detach() for x in arguments(shapes))
    calls = re.findall(r"\w+\(.*?\)", lines.replace("#", "1, 0, 1, 1"))
    text = f"""use "{file}.gk";
    op f(x: f64{[*x.shape]}, w: f64{[*w.shape]}) -> y: f64{[*reference(x, w).shape]} = 0 {{}}
    grad f(dy) {{ {" ".join(f"d({name}) = {call};" for name, call in zip("xw", calls, strict=False))} }}"""
    assert_close(gradients(gk.compile(text).f, x, w)[: len(calls)], gradients(reference, x, w)[: len(calls)])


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
