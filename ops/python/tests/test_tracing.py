"""gk's own ops under PyTorch's tracers and compilers."""

import pytest
import torch
import torch.nn.functional as F
from calls import each_call, first, jit_trace
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import gk

pytestmark = pytest.mark.filterwarnings("ignore")

SCALE = """
op scale<T: float>(input: T[..D], factor: float = 2.0) -> output: T[..D] like input {
    grid block ..i in D { output[..i] = input[..i] * (factor as T); }
}
grad scale(dy) { d(input) = scale(dy, factor); }
"""


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


class Module(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, inputs):
        return self.function(*(inputs[i] for i in range(self.count)))


def traced(tracer, function, inputs):
    module = Module(function)
    module.count = len(inputs)
    return tracer(module, (tuple(inputs),))


TRACERS = {
    "symbolic_trace": lambda module, args: torch.fx.symbolic_trace(module),
    "jit.trace": jit_trace,
    "make_fx": lambda module, args: make_fx(module)(*args),
    "symbolic make_fx": lambda module, args: make_fx(module, tracing_mode="symbolic")(*args),
    "export": lambda module, args: torch.export.export(module, args).module(),
    "strict export": lambda module, args: torch.export.export(module, args, strict=True).module(),
    "decomposed export": lambda module, args: torch.export.export(module, args).run_decompositions().module(),
}
each_tracer = pytest.mark.parametrize("tracer", TRACERS.values(), ids=TRACERS)


@each_call
@each_tracer
def test_a_trace_follows_its_inputs(call, tracer):
    graph, inputs = traced(tracer, call.ours, call.inputs()), tuple(call.inputs())
    ours, theirs = first(graph(inputs)), first(call.theirs(*inputs))
    assert_close((ours, torch.autograd.grad(ours.sum(), inputs)), (theirs, torch.autograd.grad(theirs.sum(), inputs)))


@each_tracer
def test_shorthands_and_loaded_ops_are_traced(tracer):
    scale = gk.compile(SCALE).scale

    def ours(x, w):
        y, indices = gk.max_pool2d(gk.conv2d(x, w, padding="same"), 2, return_indices=True)
        return scale(gk.flip(y, 0), 3.0), indices

    def inputs():
        return torch.randn(2, 6, 6, dtype=torch.float64), torch.randn(3, 2, 2, 3, dtype=torch.float64)

    graph, (x, w) = traced(tracer, ours, inputs()), inputs()
    y, indices = F.max_pool2d(F.conv2d(x, w, padding="same"), 2, return_indices=True)
    assert_close(graph((x, w)), (3 * y.flip(0), indices))


def selecting(library, x, keep, w):
    """Every op, on sizes that depend on the data."""
    others = gk if library is gk else torch
    rows, columns = x[keep], x[..., keep].flatten(1, 2)
    y = library.max_pool2d(library.conv2d(others.flip(rows, [0]), w, padding="same"), 2)
    y = library.conv_transpose1d(library.conv1d(y.flatten(2), w[..., 0]), w[..., 0])
    line = others.flip(columns, [-1]).sum((0, 1))
    return y, others.mv(others.outer(line, line), line), others.flip(columns.permute(2, 0, 1), [0])


@pytest.mark.parametrize("way", ["export", "aot_eager", "inductor"])
def test_sizes_can_depend_on_the_data(way):
    x, w = (torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in ((4, 2, 4, 4), (2, 2, 3, 3)))
    masks = [torch.tensor(mask, dtype=torch.bool) for mask in ([1, 0, 1, 1], [0, 1, 0, 0], [0, 0, 0, 0])]

    def results(function, keep):
        outputs = function((x, keep, w))
        return outputs, torch.autograd.grad(sum(y.square().sum() for y in outputs), (x, w))

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        if way == "export":
            ours = traced(TRACERS[way], lambda *xs: selecting(gk, *xs), (x, masks[0], w))
        else:
            ours = torch.compile(lambda xs: selecting(gk, *xs), fullgraph=True, backend=way)
        for keep in masks:
            assert_close(results(ours, keep), results(lambda xs: selecting(F, *xs), keep))


@pytest.mark.parametrize("name", ["conv1d", "conv_transpose1d", "max_pool2d"])
def test_a_window_can_slide_along_a_size_that_depends_on_the_data(name):
    def call(library, x, keep, w):
        if name == "max_pool2d":
            return library.max_pool2d(x[..., keep], (1, 2), ceil_mode=True)
        return getattr(library, name)(x[..., keep], w, stride=2)

    x, w = torch.randn(2, 3, 6, dtype=torch.float64), torch.randn(3, 3, 2, dtype=torch.float64)
    exported = traced(TRACERS["export"], lambda *xs: call(gk, *xs), (x, torch.arange(6) > 0, w))
    for inputs in ((x, torch.arange(6) > start, w) for start in (0, 3)):
        assert_close(exported(inputs), call(F, *inputs))


TRANSFORMS = {
    "grad": lambda f: torch.func.grad(lambda *xs: f(*xs).square().sum()),
    "vmap": lambda f: lambda x, *xs: torch.func.vmap(lambda x: f(x, *xs))(torch.stack([x, -x])),
    "jacrev": lambda f: torch.func.jacrev(lambda *xs: f(*xs).flatten()[:2]),
    "vmap of grad": lambda f: TRANSFORMS["vmap"](TRANSFORMS["grad"](f)),
    "grad of vmap": lambda f: TRANSFORMS["grad"](TRANSFORMS["vmap"](f)),
}


@each_call
@pytest.mark.parametrize("name", TRANSFORMS)
def test_torch_func_inside_and_outside_torch_compile(call, name):
    function, options, inputs = getattr(gk, call.name), call.options, call.inputs(grad=False)
    ours = TRANSFORMS[name](lambda *xs: first(function(*xs, **options)))
    expected = TRANSFORMS[name](lambda *xs: first(call.theirs(*xs)))(*inputs)
    assert_close(ours(*inputs), expected)
    if name == "vmap of grad" or call.name == "conv2d":  # Compiling is slow.
        assert_close(torch.compile(ours, fullgraph=True, backend="aot_eager")(*inputs), expected)


def test_outer_levels_of_torch_func_see_the_op():
    x = torch.randn(3, dtype=torch.float64, requires_grad=True)

    def results(flip):
        def loss(x):
            return (flip(x, [0]) * x.square()).sum()

        through_autograd = torch.autograd.grad(torch.func.grad(loss)(x).square().sum(), x)
        return torch.func.jacrev(torch.func.grad(loss))(x), torch.func.hessian(loss)(x), through_autograd

    assert_close(results(gk.flip), results(torch.flip))


@each_call
def test_compiled_autograd(call):
    for _ in range(2):
        inputs = call.inputs()
        loss = first(call.ours(*inputs)).square().sum()
        with torch._dynamo.compiled_autograd._enable(torch.compile(backend="aot_eager", fullgraph=True)):
            loss.backward()
        assert_close(
            tuple(x.grad for x in inputs), torch.autograd.grad(first(call.theirs(*inputs)).square().sum(), inputs)
        )


def test_compiled_autograd_follows_changing_sizes_and_options():
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="aot_eager", fullgraph=True)):
        for size, stride, dims in ((6, 1, [0]), (7, 1, [0]), (9, 2, [1]), (9, 3, [1, 2])):
            x, w = (torch.randn(s, dtype=torch.float64, requires_grad=True) for s in ((2, 2, size), (3, 2, 2)))
            ours = gk.flip(gk.conv1d(x, w, stride=stride), dims).cumsum(2)
            theirs = F.conv1d(x, w, stride=stride).flip(dims).cumsum(2)
            assert_close(*(torch.autograd.grad(y.square().sum(), (x, w)) for y in (ours, theirs)))
