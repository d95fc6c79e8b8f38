"""The ops inside PyTorch's own machinery."""

import itertools

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from calls import assert_same, each_call, first
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close

import gk


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


@each_call
def test_opcheck(call, device):
    torch.library.opcheck(*call.operator(call.inputs(device, torch.float32)))


def test_fake_outputs_have_the_real_strides():
    for shape, order in itertools.product([(2, 3, 4, 5), (1, 3, 1, 5), (2, 1, 4, 1)], itertools.permutations(range(4))):
        real, fake = (torch.empty_permuted(shape, order, device=device) for device in ("cpu", "meta"))
        for view in (lambda x: x, lambda x: x[:, :1].expand_as(x), lambda x: x[..., ::2]):
            assert gk.flip(view(fake), [0]).stride() == gk.flip(view(real), [0]).stride()
            assert gk.max_pool2d(view(fake), 1, 2).stride() == gk.max_pool2d(view(real), 1, 2).stride()


@each_call
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_autocast_gives_pytorchs_types(call, dtype, device):
    operator, inputs, options = call.operator(call.inputs(device, dtype))
    with torch.autocast(device, torch.bfloat16):
        expected = call.theirs(*inputs)
        results = [call.ours(*inputs), operator(*inputs, **options)]
        results.append(call.ours(*(x.detach() for x in inputs)))
    for result in results:
        assert_close(result, expected, rtol=0.02, atol=0.05)
    assert all(gradient.dtype == dtype for gradient in torch.autograd.grad(first(results[0]).sum(), inputs))


def network(library, x, w, b):
    y = library.max_pool2d(library.conv2d(x, w, b, padding="same").relu(), 3, 2, 1, ceil_mode=True)
    y = library.conv_transpose1d(library.conv1d(y.flatten(2), w[:, :1, 0], groups=4), w[:, 0], stride=2)
    others = gk if library is gk else torch
    return others.outer(others.mv(others.flip(y, [-1]).flatten(0, 1), y[0, 0]), b)


def network_inputs(device, batch, height, width):
    x, w, b = (
        torch.randn(s, dtype=torch.float64, device=device) for s in ((batch, 2, height, width), (4, 2, 3, 3), (4,))
    )
    return [tensor.requires_grad_() for tensor in (x.contiguous(memory_format=torch.channels_last), w, b)]


def test_one_compiled_graph_serves_every_size(device):
    backend = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(lambda *xs: network(gk, *xs), fullgraph=True, dynamic=True, backend=backend)
    for size in ((5, 9, 11), (6, 13, 17), (7, 21, 9)):
        assert_same(compiled, lambda *xs: network(F, *xs), network_inputs(device, *size))
    assert backend.frame_count == 1


def test_inductor_compiles_forwards_and_backwards(device):
    compiled = torch.compile(lambda *xs: network(gk, *xs), fullgraph=True)
    assert_same(compiled, lambda *xs: network(F, *xs), network_inputs(device, 2, 9, 8))


def test_export_records_the_ops():
    class Model(nn.Module):
        def forward(self, x):
            return gk.flip(gk.max_pool2d(x, 2), [0])

    x = torch.randn(2, 3, 4, 4)
    exported = torch.export.export(Model(), (x,))
    assert torch.ops.gk.max_pool2d.default in [node.target for node in exported.graph.nodes]
    assert_close(exported.module()(x), F.max_pool2d(x, 2).flip(0))


def small_model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(2, 4, 3), nn.MaxPool2d(2), nn.Conv2d(4, 3, 1)).double()


def train_one_rank(rank, rendezvous, batch, expected):
    dist.init_process_group("gloo", init_method=f"file://{rendezvous}", rank=rank, world_size=2)
    model = nn.parallel.DistributedDataParallel(small_model())
    for _ in range(2):  # the second step is the one that notices a gradient that the first did not report
        model.zero_grad()
        with gk.enable(strict=True) as routing:
            model(batch.chunk(2)[rank]).square().mean().backward()
        assert routing.taken == {"conv2d": 2, "max_pool2d": 1}
        assert_close([p.grad for p in model.parameters()], expected)
    # The model must not be the group's last owner: it would hold the GIL while waiting for a thread that needs it.
    del model
    dist.destroy_process_group()


def test_distributed_data_parallel_averages_gradients(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    model, batch = small_model(), torch.randn(4, 2, 8, 8, dtype=torch.float64)
    expected = torch.autograd.grad(model(batch).square().mean(), list(model.parameters()))
    torch.multiprocessing.spawn(train_one_rank, (tmp_path / "rendezvous", batch, expected), nprocs=2)
