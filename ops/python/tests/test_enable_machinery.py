"""Under `gk.enable()`, the rest of PyTorch does what it does without it."""

import contextlib
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from calls import each_routed_call, first, jit_trace, with_gradients
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts
from torch.utils.flop_counter import FlopCounterMode

import gk


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def unchanged(function, **tolerances):
    """Checks that routing does not change a function's result, and gives the calls that it took."""
    expected = function()
    with gk.enable(strict=True) as routing:
        assert_close(function(), expected, **tolerances)
    return routing.taken


@each_routed_call
@pytest.mark.parametrize("routed", ["forward", "backward"])
@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_can_straddle_the_block(call, routed, reentrant, device):
    inputs = call.inputs(device)
    expected = torch.autograd.grad(first(call.theirs(*inputs)).sin().sum(), inputs)
    with gk.enable(strict=True) if routed == "forward" else contextlib.nullcontext():
        y = checkpoint(lambda *xs: first(call.theirs(*xs)), *inputs, use_reentrant=reentrant)
    with gk.enable(strict=True) if routed == "backward" else contextlib.nullcontext():
        y.sin().sum().backward()
    assert_close([x.grad for x in inputs], list(expected))


def test_a_checkpoint_does_not_confuse_saved_tensors_of_one_shape():
    x, w = (torch.randn(1, 1, 3, 3, requires_grad=True) for _ in range(2))
    with gk.enable(strict=True):
        y = checkpoint(lambda x: F.conv2d(x, w, padding=1), x, use_reentrant=False)
    assert_close(torch.autograd.grad(y.sum(), (x, w)), torch.autograd.grad(F.conv2d(x, w, padding=1).sum(), (x, w)))


def test_selective_checkpointing_finds_the_op_that_it_is_to_keep(device):
    model, x = model_and_input(device)
    policy = partial(create_selective_checkpoint_contexts, [torch.ops.aten.convolution.default])

    def gradients():
        y = checkpoint(model, x, use_reentrant=False, context_fn=policy)
        return torch.autograd.grad(y.square().sum(), list(model.parameters()))

    assert unchanged(gradients) == {"conv2d": 2, "max_pool2d": 2}


def test_a_subclass_keeps_its_own_idea_of_an_op():
    class Doubled(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            seen.append(func)
            result = super().__torch_function__(func, types, args, kwargs)
            return result.as_subclass(torch.Tensor) * 2 if func is F.conv2d else result

    x, w, seen = torch.randn(1, 2, 4, 4), torch.randn(3, 2, 3, 3), []
    doubled = w.as_subclass(Doubled)
    with gk.enable(strict=True) as routing:
        assert_close(F.conv2d(x, doubled), 2 * gk.conv2d(x, w))
    assert (routing.taken, seen) == ({"conv2d": 1}, [F.conv2d])


@each_routed_call
def test_a_wrapper_subclass_has_its_inner_tensors_routed(call):
    inputs = [TwoTensor(a, b) for a, b in zip(call.inputs(grad=False), call.inputs(grad=False), strict=True)]
    taken = unchanged(lambda: [(y := first(call.theirs(*inputs))).a, y.b])
    assert taken == ({} if call.name == "outer" else {call.name: 2})


@each_routed_call
def test_modes_see_the_same_calls(call, device):
    class Functions(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            return func(*args, **(kwargs or {}))

    class Ops(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            return func(*args, **(kwargs or {}))

    for mode in (Functions, Ops):
        inputs, seen = call.inputs(device), []
        with mode():
            with_gradients(call.theirs, inputs)
        expected, seen = seen, []
        with mode(), gk.enable(strict=True) as routing:
            with_gradients(call.theirs, inputs)
        assert seen == expected
        assert routing.taken == ({} if (call.name, mode) == ("outer", Ops) else {call.name: 1})


@each_routed_call
def test_derivatives_of_any_order_and_mode(call, device):
    inputs = tuple(call.inputs(device))
    tangents = tuple(map(torch.randn_like, inputs))

    def function(*inputs):
        return first(call.theirs(*inputs)).sin()

    def second():
        gradients = torch.autograd.grad(function(*inputs).sum(), inputs, create_graph=True)
        return torch.autograd.grad(sum(gradient.square().sum() for gradient in gradients), inputs)

    def forward_mode():
        with torch.autograd.forward_ad.dual_level(), torch.no_grad():
            duals = map(torch.autograd.forward_ad.make_dual, inputs, tangents)
            return tuple(torch.autograd.forward_ad.unpack_dual(function(*duals)))

    assert unchanged(second) == {call.name: 1}
    assert unchanged(forward_mode).keys() == {call.name}
    unchanged(lambda: torch.func.jvp(function, inputs, tangents))
    unchanged(lambda: torch.func.hessian(lambda x: function(x, *inputs[1:]).sum())(inputs[0]))


def test_vmap_takes_a_batch_of_weights_in_one_call(device):
    x, w = (torch.randn(shape, dtype=torch.float64, device=device) for shape in ((3, 2, 2, 6, 6), (3, 4, 2, 3, 3)))
    per_sample = torch.func.vmap(torch.func.grad(lambda w, x: F.max_pool2d(F.conv2d(x, w), 2).square().sum()))
    assert unchanged(lambda: per_sample(w, x))["conv2d"] == 1


@each_routed_call
def test_autocast_and_inference_mode(call, device):
    inputs = call.inputs(device, torch.float32)
    with torch.autocast(device, torch.bfloat16):
        assert unchanged(lambda: with_gradients(call.theirs, inputs), rtol=0.02, atol=0.05) == {call.name: 1}
    with torch.inference_mode():
        assert unchanged(lambda: call.theirs(*inputs)) == {call.name: 1}


def test_lazy_conjugates_negations_and_zeros_have_their_values(device):
    z = torch.randn(4, dtype=torch.complex64, device=device)
    for x in (z, z.conj(), z.imag, z.conj().imag, torch._efficientzerotensor(4, device=device)):
        assert unchanged(lambda x=x: x.flip(0)) == {"flip": 1}
    for x in (z.imag, z.conj().imag):
        unchanged(lambda x=x: (x.outer(x), x.view(2, 2).mv(x[:2]), F.max_pool2d(x.view(1, 2, 2), 2)))


def model_and_input(device="cpu"):
    model = nn.Sequential(nn.Conv2d(2, 4, 3), nn.MaxPool2d(2), nn.Conv2d(4, 3, 3, padding="same"))
    return model.to(device, torch.float64), torch.randn(2, 2, 8, 8, dtype=torch.float64, device=device)


def test_flops_are_counted(device):
    model, x = model_and_input(device)

    def flops():
        with FlopCounterMode(display=False) as counter:
            model(x).flip(0).sum().backward()
        return counter.get_total_flops()

    assert flops() > 0
    assert unchanged(flops) == {"conv2d": 2, "max_pool2d": 1, "flip": 1}


def test_the_profiler_sees_the_ops_and_none_of_pytorchs_kernels(device):
    model, x = model_and_input(device)

    def events():
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], with_flops=True) as profile:
            torch.autograd.grad(model(x).sum(), list(model.parameters()))
        return {event.key: (event.count, event.flops) for event in profile.key_averages()}

    expected = events()
    with gk.enable(strict=True):
        events()  # the first call of a kind asks PyTorch for its strides
        routed = events()
    for op in ("conv2d", "convolution", "convolution_backward", "max_pool2d", "max_pool2d_with_indices_backward"):
        assert routed[f"aten::{op}"] == expected[f"aten::{op}"]
    assert routed["aten::conv2d"][1] > 0
    assert "aten::_convolution" in expected.keys() - routed.keys()


class Everything(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers, _ = model_and_input()

    def forward(self, x, keep):
        y = self.layers(x).flatten(1)
        return y[keep].flip(0), torch.outer(y.mv(y[0]), y @ y[1]), F.conv2d(x, x[:, :, :2, :2], padding="same")


TRACERS = {
    "symbolic_trace": lambda model, args: torch.fx.symbolic_trace(model),
    "make_fx": lambda model, args: make_fx(model, tracing_mode="symbolic", _allow_non_fake_inputs=True)(*args),
    "export": lambda model, args: torch.export.export(model, args).module(),
    "strict export": lambda model, args: torch.export.export(model, args, strict=True).module(),
    "decomposed export": lambda model, args: torch.export.export(model, args).run_decompositions().module(),
    "jit.trace": jit_trace,
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("tracer", TRACERS)
def test_tracers_record_the_same_graph(tracer):
    model, args = Everything(), (model_and_input()[1], torch.tensor([True, True]))
    expected = TRACERS[tracer](model, args)
    with gk.enable(strict=True):
        traced = TRACERS[tracer](model, args)
    assert traced.code == expected.code
    args = model_and_input()[1], torch.tensor([False, True])
    assert_close(traced(*args), model(*args))


@pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor"])
def test_a_compiled_model_is_routed_while_it_runs_in_the_block(backend, device):
    model, x = model_and_input(device)
    compiled, parameters = torch.compile(model, fullgraph=True, backend=backend), list(model.parameters())
    expected = torch.autograd.grad(model(x).square().sum(), parameters)
    for _ in range(2):
        with gk.enable(strict=True) as routing:
            assert_close(torch.autograd.grad(compiled(x).square().sum(), parameters), expected)
        compiled(x)
        assert routing.taken["conv2d"] == 2


@pytest.mark.filterwarnings("ignore")
def test_the_block_can_be_inside_a_compiled_function():
    model, x = model_and_input()

    @torch.compile(backend="aot_eager")
    def run(x):
        with gk.enable(strict=True) as routing:
            y = model(x + 1)
        return y, routing

    for _ in range(2):
        y, routing = run(x)
        assert_close(y, model(x + 1))
        assert routing.taken["conv2d"] == 2


@pytest.mark.parametrize("shape", [(2, 11, 5, 7), (11, 5, 7)])
def test_a_first_call_in_a_capture_runs_no_kernel_of_pytorchs(shape, monkeypatch):
    x, w = torch.randn(shape, requires_grad=True), torch.randn(13, 11, 3, 3, requires_grad=True)

    def step():
        y = torch.nn.functional.max_pool2d(torch.conv2d(x, w, padding=(7, 5)), (5, 3))
        return y, *torch.autograd.grad(y.sum(), (x, w))

    expected = step()
    with monkeypatch.context() as patch, gk.enable(strict=True):
        patch.setattr("gk._routing.route.is_capturing", lambda x: True)
        patch.setattr("gk._routing.layouts.Layouts.learn", lambda *args: pytest.fail("PyTorch's kernel ran"))
        torch.testing.assert_close(step(), expected, rtol=1e-4, atol=1e-4)
