import copy
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
import torchvision
from calls import each_routed_call, with_gradients
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

import gk


@each_routed_call
def test_pytorchs_functions_are_taken(call, device):
    inputs = call.inputs(device)
    with gk.enable(strict=True) as routing:
        routed = with_gradients(call.theirs, inputs)
    assert routing.taken == {call.name: 1}
    ours = with_gradients(call.ours, inputs)
    # To autograd, `outer` is a product, and its gradients are PyTorch's.
    expected = (ours[0], with_gradients(call.theirs, inputs)[1]) if call.name == "outer" else ours
    assert_close(routed, expected, rtol=0, atol=0)


def test_modules_and_methods_are_taken():
    x = torch.randn(2, 3, 6, 6)
    modules = [nn.Conv2d(3, 2, 3, padding="same"), nn.Conv2d(3, 2, 3, padding=1, padding_mode="reflect")]
    modules += [nn.MaxPool2d(2), nn.MaxPool2d(2, return_indices=True)]
    lines = [nn.Conv1d(3, 2, 3), nn.ConvTranspose1d(3, 2, 3, stride=2)]

    def calls():
        v = x[0, 0, 0]
        methods = [x.flip(0, -1), x.flip(1), x.flip(dims=(2,)), v.outer(v), x[0, 0].mv(v), torch.max_pool2d(x, 2)]
        methods += [torch.ger(v, v), v.ger(v)]
        return [module(x) for module in modules] + [module(x[..., 0]) for module in lines] + methods

    with gk.enable(strict=True) as routing:
        routed = calls()
    assert_close(routed, calls())
    once = dict.fromkeys(["conv1d", "conv_transpose1d", "max_pool2d_with_indices", "mv"], 1)
    assert routing.taken == {"conv2d": 2, "max_pool2d": 2, "flip": 3, "outer": 3, **once}


def test_it_lasts_until_disabled():
    x = torch.randn(3)
    routing = gk.enable()
    x.flip(0)
    routing.disable()
    x.flip(0)
    assert routing.taken == {"flip": 1}


def test_each_kind_of_call_left_to_pytorch_warns_once():
    m, v = torch.ones(2, 2, dtype=torch.complex64), torch.ones(2)
    with warnings.catch_warnings(record=True) as caught, gk.enable() as routing:
        warnings.simplefilter("always")
        for _ in range(2):
            assert torch.mv(m, m[0]).tolist() == [2, 2]
            torch.outer(v, v, out=torch.empty(2, 2))
            torch.mv(torch.eye(2).to_sparse(), v)
    kinds = ["mv of type torch.complex64", "outer with `out=`", "mv of layout torch.sparse_coo"]
    assert (routing.left, routing.taken) == (dict.fromkeys(kinds, 2), {})
    assert [str(w.message) for w in caught] == [f"gk does not run {kind}, so PyTorch does" for kind in kinds]
    assert {w.filename for w in caught} == {__file__}


@pytest.mark.parametrize(
    ("kind", "call"),
    [
        ("outer of type torch.complex64", lambda x: torch.ger(x[0].cfloat(), x[0])),
        ("outer of type torch.complex64", lambda x: torch.outer(x[0].cfloat().requires_grad_(), x[0])),
        ("outer with `out=`", lambda x: torch.ger(x[0], x[0], out=torch.empty(2, 2))),
        ("mv with `out=`", lambda x: torch.mv(x, x[0], out=torch.empty(2))),
        ("mv of layout torch.sparse_csr", lambda x: x.to_sparse_csr().mv(x[0])),
        ("flip on the meta device", lambda x: x.to("meta").flip(0)),
        ("max_pool2d of type torch.int64", lambda x: nn.MaxPool2d(2)(x[None].long())),
        ("max_pool2d on the meta device", lambda x: F.max_pool2d(x[None].to("meta").requires_grad_(), 2)),
        ("max_pool2d of layout torch._mkldnn", lambda x: F.max_pool2d(x[None, None].to_mkldnn(), 2).to_dense()),
        ("conv1d of type torch.int64", lambda x: F.conv1d(x.long(), x[None].long())),
    ],
)
@pytest.mark.filterwarnings("ignore:Sparse", "ignore:torch.ger")
def test_a_call_is_left_under_the_name_of_its_op(kind, call):
    x = torch.randn(2, 2)
    with pytest.warns(gk.FallbackWarning) as caught, gk.enable() as routing:
        left = call(x)
    assert (routing.left, routing.taken) == ({kind: 1}, {})
    assert caught.pop(gk.FallbackWarning).filename == __file__
    assert_close(left, call(x))


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_ops_that_gk_does_not_have_are_not_reported(dtype, mode, device):
    x = torch.randn(3, 3, dtype=dtype, device=device, requires_grad=True)

    def calls():
        v, cube = x[0], x.expand(1, 1, 3, 3, 3)
        results = [x @ v, F.linear(x, v), x.rot90(), x.fliplr(), x.flipud(), torch.vander(v.detach()), x.cumsum(0)]
        results += [torch.addmv(v, x, v), torch.addr(x, v, v), F.avg_pool1d(x.real, 2), F.avg_pool3d(cube.real, 2)]
        total = sum(result.abs().sum() for result in results)
        return results, torch.autograd.grad(total, x) if total.requires_grad else ()

    with mode():
        with gk.enable(strict=True) as routing:
            routed = calls()
        assert_close(routed, calls())
    assert (routing.taken, routing.left) == ({}, {})


def test_a_backward_pass_counts_the_calls_of_hooks(device):
    x = torch.randn(3, device=device, requires_grad=True)
    x.register_hook(lambda gradient: gradient.flip(0))
    y = x.cumsum(0).sum()
    with gk.enable() as routing:
        y.backward()
    assert routing.taken == {"flip": 1}
    assert x.grad.tolist() == [1, 2, 3]


def test_the_innermost_routing_takes_a_call_and_all_hear_of_one_that_is_left():
    x = torch.ones(2, 2)
    with gk.enable() as outer:
        with gk.enable() as inner, pytest.warns(gk.FallbackWarning):
            x.flip(0), x.to_sparse().mv(x[0])
        x.mv(x[0])
    assert (outer.taken, inner.taken) == ({"mv": 1}, {"flip": 1})
    assert outer.left == inner.left == {"mv of layout torch.sparse_coo": 1}


def test_routings_can_end_in_any_order_and_start_again():
    x, first, second = torch.ones(2), gk.enable(), gk.enable()
    first.disable()
    x.flip(0)
    second.disable()
    x.flip(0)
    with first:
        x.outer(x)
    assert (first.taken, second.taken) == ({"outer": 1}, {"flip": 1})


def test_other_threads_are_not_routed():
    x = torch.ones(2, 2, dtype=torch.complex64)
    with gk.enable(strict=True) as routing, ThreadPoolExecutor(1) as pool:
        assert pool.submit(lambda: x.flip(0).mv(x[0]).tolist()).result() == [2, 2]
    assert not routing.taken


def test_strict_raises_instead():
    m = torch.ones(2, 2, dtype=torch.complex64)
    with gk.enable(strict=True), pytest.raises(gk.Error, match=r"mv of type torch\.complex64"):
        torch.mv(m, m[0])


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_repeats_the_calls_in_gk(reentrant, device):
    model = nn.Sequential(nn.Conv2d(2, 3, 3), nn.MaxPool2d(2), nn.Tanh()).to(device).requires_grad_(False)
    x = torch.randn(2, 2, 6, 6, device=device, requires_grad=True)
    with gk.enable() as routing:
        checkpoint(model, x, use_reentrant=reentrant).sum().backward()
    assert routing.taken == {"conv2d": 2, "max_pool2d": 2}
    assert_close(x.grad, torch.autograd.grad(model(x).sum(), x)[0])


def test_a_data_loaders_forked_workers_can_run_ops():
    x = torch.arange(1 << 18)
    expected = x.flip(0)
    with gk.enable():
        x.flip(0)  # large enough to start the CPU device's threads, which a fork does not copy
        loader = DataLoader(
            [x], None, num_workers=1, collate_fn=lambda x: x.flip(0), timeout=60, multiprocessing_context="fork"
        )
        assert torch.equal(next(iter(loader)), expected)


def training_step(model, images, labels):
    """Each image's loss, and every gradient as one vector."""
    with torch.autocast("cuda", torch.bfloat16, enabled=images.is_contiguous(memory_format=torch.channels_last)):
        losses = F.cross_entropy(model(images), labels, reduction="none")
    gradients = torch.autograd.grad(losses.mean(), list(model.parameters()))
    return losses.detach().double(), torch.cat([gradient.flatten() for gradient in gradients]).double()


def test_resnet50_is_taken_whole():
    model, images = torchvision.models.resnet50().eval(), torch.randn(1, 3, 32, 32)
    with torch.no_grad():
        with gk.enable(strict=True) as routing:
            logits = model(images)
        assert_close(logits, model(images), rtol=1e-3, atol=1e-3)
    assert routing.taken == {"conv2d": 53, "max_pool2d": 1}


@pytest.mark.cuda
@pytest.mark.parametrize("precision", ["float32", "tf32", "autocast"])
def test_resnet50_trains_as_accurately_as_pytorch(precision):
    torch.backends.cudnn.allow_tf32 = precision == "tf32"
    model = torchvision.models.resnet50().cuda()
    images, labels = torch.randn(32, 3, 224, 224, device="cuda"), torch.randint(1000, (32,), device="cuda")
    exact = training_step(copy.deepcopy(model).double(), images.double(), labels)
    if precision == "autocast":
        model, images = model.to(memory_format=torch.channels_last), images.to(memory_format=torch.channels_last)
    theirs = training_step(model, images, labels)
    with gk.enable(strict=True) as routing:
        ours = training_step(model, images, labels)
    assert routing.taken == {"conv2d": 53, "max_pool2d": 1}
    errors = [
        [float((x - truth).norm() / truth.norm()) for x in pair]
        for truth, *pair in zip(exact, ours, theirs, strict=True)
    ]
    print(f"{precision}: [gk, PyTorch] errors of the losses {errors[0]}, and of the gradients {errors[1]}")
    assert all(our_error <= 2 * their_error for our_error, their_error in errors)
