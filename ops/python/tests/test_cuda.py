"""Streams, graphs, memory and settings."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from calls import each_call, with_gradients
from torch import nn
from torch.testing import assert_close

import gk

pytestmark = pytest.mark.cuda


def layer(channels=64, size=16, dtype=torch.float16):
    x = torch.randn(2, channels, size, size, device="cuda", dtype=dtype)
    return x, torch.randn(channels, channels, 3, 3, device="cuda", dtype=dtype) / (3 * channels**0.5)


def counted(function):
    before = gk.statistics()
    function()
    return gk.statistics() - before


def captured(function):
    """The function's results, and a graph that computes them again. Nothing is run before the capture."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = function()
    return results, graph


@each_call
def test_a_graph_captures_a_first_call_and_follows_its_inputs(call):
    gk.set_tuning("fast")
    inputs, before = call.inputs("cuda", torch.float32), gk.statistics()
    results, graph = captured(lambda: with_gradients(call.ours, inputs))
    assert (gk.statistics() - before).tunings == 0
    for _ in range(2):
        fresh = call.inputs("cuda", torch.float32)
        for x, values in zip(inputs, fresh, strict=True):
            x.detach().copy_(values.detach())
        graph.replay()
        assert_close(results, with_gradients(call.theirs, fresh), rtol=1e-4, atol=1e-4)


def test_a_graph_captures_a_routed_training_step():
    model = nn.Sequential(nn.Conv2d(64, 64, 3, padding=1), nn.MaxPool2d(2), nn.Conv2d(64, 32, 1)).cuda()
    x = layer(dtype=torch.float32)[0]

    def step():
        with gk.enable(strict=True) as routing:
            with torch.autocast("cuda", torch.bfloat16):
                y = model(x)
            gradients = torch.autograd.grad(y.float().square().sum(), list(model.parameters()))
        assert routing.taken == {"conv2d": 2, "max_pool2d": 1}
        return y.detach(), gradients

    results, graph = captured(step)
    x.normal_()
    graph.replay()
    assert_close(results, step(), rtol=0, atol=0)


def test_work_is_queued_on_the_current_stream():
    x, w = layer()
    expected, late, side = gk.conv2d(x, w), torch.zeros_like(x), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        gk.conv2d(late, w)  # gives the allocator memory for this stream, which it may wait for
        torch.cuda._sleep(1 << 29)
        late.copy_(x)
        y = gk.conv2d(late, w)
        assert not side.query(), "the call waited for the GPU"
    side.synchronize()
    assert torch.equal(y, expected)


def test_threads_on_their_own_streams_give_the_same_bits():
    x, w = layer(channels=72)
    torch.cuda.synchronize()

    def run(_):
        with torch.cuda.stream(torch.cuda.Stream()):
            return [gk.conv2d(x, w).cpu() for _ in range(10)]

    with ThreadPoolExecutor(8) as pool:
        results = [y for ys in pool.map(run, range(8)) for y in ys]
    assert all(torch.equal(y, gk.conv2d(x, w).cpu()) for y in results)


def test_memory_is_pytorchs_and_only_the_output_is_kept():
    x, w = layer(size=18)
    before = torch.cuda.memory_allocated()
    y = gk.conv2d(x, w)
    assert torch.cuda.memory_allocated() - before == y.nbytes


def test_no_room_for_an_output_is_pytorchs_error():
    v = torch.ones(1 << 20, device="cuda")
    with pytest.raises(torch.OutOfMemoryError):
        gk.outer(v, v)


def test_mixed_devices_are_refused():
    x, w = layer()
    with pytest.raises(gk.Error, match="`weight` is on cpu"):
        gk.conv2d(x, w.cpu())


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_call_runs_on_its_tensors_card():
    x = torch.randn(100, device="cuda:1")
    assert_close(gk.flip(x, [0]), x.flip(0))
    assert torch.cuda.current_device() == 0


def test_a_repeated_call_compiles_nothing():
    x, w = layer()
    gk.conv2d(x, w)
    done = counted(lambda: gk.conv2d(x, w))
    assert (done.compiles, done.cache_hits, done.launches.total()) == (0, 0, 1)


def test_deterministic_flags_switch_tuning_off(monkeypatch):
    gk.set_tuning("full")
    x, w = layer(channels=88)
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    assert counted(lambda: gk.conv2d(x, w)).tunings == 0


@pytest.mark.parametrize("schedule", ["point", "fma", "mma"])
def test_a_schedule_can_be_forced(schedule):
    if schedule == "mma" and torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("needs sm_80")
    gk.set_schedule(schedule)
    x, w = layer(dtype=torch.float16 if schedule == "mma" else torch.float32)
    assert counted(lambda: gk.conv2d(x, w)).launches == {schedule: 1}


def test_convolutions_use_tf32_exactly_when_cudnn_may():
    if torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("needs sm_80")
    # On a small layer an exact kernel can be the fastest.
    x, w = layer(128, 64, torch.float32)
    exact = F.conv2d(x.double(), w.double())
    for allowed in (False, True, False):
        torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32 = allowed, not allowed
        assert bool((gk.conv2d(x, w) - exact).norm() / exact.norm() > 1e-5) == allowed
