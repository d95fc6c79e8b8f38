"""`torch.compile(backend="gk")`. With `UPDATE_SNAPSHOTS=1` the specs in `snapshots/backend` are written again."""

import copy
import logging
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from backend_models import MODELS, Net, awkward, residual, unet
from torch import nn
from torch._dynamo.utils import counters
from torch._inductor import compile_fx
from torch._inductor.virtualized import V
from torch.testing import assert_close

import gk._backend

SNAPSHOTS = Path(__file__).parents[3] / "snapshots/backend"
compiled = partial(torch.compile, backend="gk", options={"gk.cpu": True})
pytestmark = pytest.mark.filterwarnings("ignore:dynamo_pgo")


@pytest.fixture(autouse=True)
def fresh_compiler(caplog):
    torch.compiler.reset()
    counters.clear()
    caplog.set_level(logging.INFO, "gk.backend")
    with torch._inductor.config.patch(fx_graph_cache=False), torch._functorch.config.patch(enable_autograd_cache=False):
        yield


@pytest.fixture
def without_codegen(monkeypatch):
    """Runs each graph as the passes leave it, which spares the time of a C++ compiler."""

    def interpret(graph, inputs, is_inference=False, **_):
        compile_fx.view_to_reshape(graph)
        with torch.no_grad(), V.set_fake_mode(compile_fx.fake_tensor_prop(graph, inputs)):
            compile_fx.post_grad_passes(graph, is_inference)
        return torch._functorch.aot_autograd.make_boxed_func(graph)

    monkeypatch.setattr(gk._backend, "compile_fx_inner", interpret)


def specs(caplog):
    return [record.args[1] for record in caplog.records if "runs from" in record.msg]


def reasons(caplog):
    return [str(record.args[1]) for record in caplog.records if "is left" in record.msg]


def build(make, device="cpu", dtype=torch.float64):
    model, shapes = make()
    for norm in model.modules():
        for tensor in [*norm.parameters(), norm.running_var] if isinstance(norm, nn.BatchNorm2d) else []:
            tensor.detach().uniform_(0.5, 1.5)
    return model.to(device, dtype), [torch.randn(shape, device=device, dtype=dtype) for shape in shapes]


def step(model, inputs):
    """The outputs, and in training the gradients and the running statistics."""
    inputs = [x.detach().requires_grad_(model.training) for x in inputs]
    with torch.set_grad_enabled(model.training):
        outputs = model(*inputs)
    outputs = list(outputs) if isinstance(outputs, tuple) else [outputs]
    if not model.training:
        return outputs
    loss = sum((y * torch.arange(y.numel(), device=y.device).cos().view(y.shape)).sum() for y in outputs)
    return [*outputs, *torch.autograd.grad(loss, [*inputs, *model.parameters()]), *model.buffers()]


def check(model, inputs, **options):
    return assert_close(step(compiled(copy.deepcopy(model), **options), inputs), step(model, inputs))


@pytest.mark.parametrize("make", MODELS)
@pytest.mark.parametrize("training", [False, True])
def test_the_rewritten_graph_gives_the_same_values(make, training, without_codegen, caplog):
    model, inputs = build(make)
    check(model.train(training), inputs, fullgraph=True)
    assert len(specs(caplog)) >= 2
    assert set(reasons(caplog)) <= {"nothing after it can run with it"}


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.skipif(torch.__version__ >= "2.12", reason="each release of PyTorch decomposes the norms differently")
def test_the_specs_of_a_residual_block(training, without_codegen, caplog):
    model, inputs = build(residual, dtype=torch.bfloat16)
    step(compiled(model.train(training)), inputs)
    text, path = (
        "\n".join(sorted(set(specs(caplog)))),
        SNAPSHOTS / f"residual-{'training' if training else 'inference'}.txt",
    )
    if os.environ.get("UPDATE_SNAPSHOTS"):
        path.write_text(text)
    assert text == path.read_text()


@pytest.mark.parametrize("make", [unet, awkward])
def test_inductor_runs_the_rest_and_keeps_the_outputs_strides(make, device, caplog):
    model, inputs = build(make, device)
    found, expected = (step(runnable, inputs) for runnable in (compiled(model.eval()), model))
    assert_close(found, expected, check_stride=True)
    assert len({y.data_ptr() for y in found}) == len(found) and specs(caplog)


def test_one_graph_trains_at_every_size(device, caplog):
    model, _ = build(residual, device)
    ours = compiled(copy.deepcopy(model), dynamic=True)
    for shape in [(2, 3, 9, 11), (5, 3, 13, 7), (7, 3, 10, 12)]:
        inputs = [torch.randn(shape, device=device, dtype=torch.float64)]
        assert_close(step(ours, inputs), step(model, inputs))
    assert counters["stats"]["unique_graphs"] == 1 and len(specs(caplog)) == 9


@pytest.mark.parametrize("make", MODELS[1:-1])
def test_symbolic_sizes_give_the_same_values(make, without_codegen, caplog):
    model, inputs = build(make)
    check(model.eval(), inputs, dynamic=True)
    assert specs(caplog)


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_calls_that_run_are_those_that_were_compiled_ahead(dynamic, device, monkeypatch):
    planned, ran = [], []

    def plan(op, card, tensors, sizes):
        planned.append((op, tensors, sizes))
        return gk._native.Planned(op, card, tensors, sizes)

    class Spy:
        def __init__(self, spec):
            self.op = compiled_spec(spec)
            self.describe = self.op.describe

        def run(self, args):
            tensors = [(x.dtype, (list(x.shape), list(x.stride()))) for x in args if isinstance(x, torch.Tensor)]
            ran.append((self.op, tensors, list(args[len(tensors) :])))
            before = gk.statistics()
            results = self.op.run(args)
            assert not (gk.statistics() - before).compiles
            return results

    compiled_spec = gk._backend.run.compiled
    monkeypatch.setattr(gk._backend.ahead, "Planned", plan)
    monkeypatch.setattr(gk._backend.run, "compiled", Spy)
    model, _ = build(residual, device)
    step(compiled(model, dynamic=dynamic), [torch.randn(2, 3, 9, 11, device=device, dtype=torch.float64)])
    assert len(ran) == len(planned) == 9 and all(call in planned for call in ran)


def test_autocast_is_as_accurate_as_eager(device, without_codegen):
    model, inputs = build(residual, device)
    exact = step(copy.deepcopy(model), inputs)

    def error(wrap):
        with torch.autocast(device, torch.bfloat16):
            results = step(wrap(copy.deepcopy(model).float()), [x.float() for x in inputs])
        found, expected = (torch.cat([x.detach().double().flatten() for x in xs]) for xs in (results, exact))
        return (found - expected).norm()

    assert error(compiled) <= 2 * error(lambda model: model)


def test_each_side_of_a_graph_break_is_taken(without_codegen, caplog):
    def function(a, b, x):
        y = a(x).relu()
        torch._dynamo.graph_break()
        return b(y)

    model = Net(function, nn.Conv2d(2, 3, 1), nn.Conv2d(3, 2, 2)).double()
    check(model, [torch.randn(1, 2, 4, 4).double()])
    assert counters["stats"]["unique_graphs"] == 2 and len(specs(caplog)) == 6


def test_nodes_that_are_left_say_why(without_codegen, caplog):
    x = torch.randn(1, 2, 2, 2)
    torch.compile(lambda x: torch.conv2d(x, x).relu(), backend="gk")(x)
    compiled(lambda x: (torch.conv2d(x.long(), x.long()), torch.conv2d(x[:0], x), x[0, 0] @ x[0, 1]))(x)
    assert not specs(caplog)
    assert sorted(reasons(caplog)) == [
        "it has a torch.strided operand of type torch.int64",
        "it has an operand that is empty, or whose size depends on data",
        "it is on the cpu device",
        "nothing after it can run with it",
    ]


def test_inductors_options_and_a_users_pass_still_apply(without_codegen, caplog):
    seen, x = [], torch.randn(1, 2, 2, 2)
    options = {"gk.cpu": True, "post_grad_custom_post_pass": seen.append}
    torch.compile(lambda x: torch.conv2d(x, x), backend="gk", options=options)(x)
    assert len(seen) == len(specs(caplog)) == 1
    with pytest.raises(Exception, match="no_such_option"):
        torch.compile(lambda x: x + 1, backend="gk", options={"no_such_option": 1})(x)


def test_distributed_data_parallel(tmp_path, monkeypatch, without_codegen, caplog):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    model, inputs = build(residual)
    dist.init_process_group("gloo", init_method=f"file://{tmp_path}/rendezvous", rank=0, world_size=1)
    try:
        ours = compiled(nn.parallel.DistributedDataParallel(copy.deepcopy(model)))
        for runnable in (ours, model):
            runnable(*inputs).square().sum().backward()
        assert_close([p.grad for p in ours.parameters()], [p.grad for p in model.parameters()])
        assert len(specs(caplog)) >= 7
    finally:
        ours = runnable = None
        dist.destroy_process_group()


SECOND_PROCESS = """
import logging, torch
logging.basicConfig()
logging.getLogger("gk.backend").setLevel("INFO")
function, x = lambda x: torch.conv2d(x, x).relu(), torch.randn(3, 1, 2, 2)
torch.testing.assert_close(torch.compile(function, backend="gk", options={"gk.cpu": True})(x), function(x))
"""


def test_a_second_process_takes_the_graph_from_inductors_cache(tmp_path):
    (script := tmp_path / "model.py").write_text(SECOND_PROCESS)
    variables = os.environ | {"TORCH_COMPILE_CACHE_KEY_TAG": str(tmp_path)}
    run = partial(subprocess.run, [sys.executable, script], env=variables, capture_output=True, text=True, check=True)
    assert ["runs from this spec" in run().stderr for _ in range(2)] == [True, False]


@pytest.mark.cuda
def test_reduce_overhead_replays_the_specs_in_a_cuda_graph(caplog):
    model, inputs = build(residual, "cuda", torch.float32)
    ours = torch.compile(model.eval(), backend="gk", mode="reduce-overhead")
    for _ in range(4):
        inputs[0].normal_()
        before = gk.statistics()
        assert_close(step(ours, inputs), step(model, inputs), rtol=1e-4, atol=1e-4)
    assert len(specs(caplog)) == 3 and not (gk.statistics() - before).launches
