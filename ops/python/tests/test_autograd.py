import pytest
import torch
import torch.nn.functional as F
from calls import assert_same, each_call, first
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import gk


class Ran(TorchDispatchMode):
    """The names of the gk ops that run."""

    def __enter__(self):
        super().__enter__()
        self.names = []
        return self.names

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.namespace == "gk":
            self.names.append(func.__name__.removesuffix(".default"))
        return func(*args, **(kwargs or {}))


def saved_by(function):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        function()
    return [(tuple(x.shape), x.dtype) for x in saved]


def test_only_tensors_whose_elements_are_read_are_saved():
    x, w, b = torch.randn(2, 3, 6, 6), torch.randn(4, 3, 3, 3), torch.randn(4)
    wanted = lambda tensor: tensor.clone().requires_grad_()  # noqa: E731
    assert saved_by(lambda: gk.conv2d(wanted(x), w, b)) == [(w.shape, w.dtype)]
    assert saved_by(lambda: gk.conv2d(x, wanted(w), b)) == [(x.shape, x.dtype)]
    assert saved_by(lambda: gk.conv2d(x, w, wanted(b))) == []
    assert saved_by(lambda: gk.max_pool2d(wanted(x), 2)) == [((2, 3, 3, 3), torch.int64)]
    assert saved_by(lambda: gk.flip(wanted(x), [1])) == []


def test_only_wanted_gradients_are_computed():
    x, w, b = (torch.randn(shape, requires_grad=True) for shape in ((2, 3, 6, 6), (4, 3, 3, 3), (4,)))
    y = gk.conv2d(x, w, b).sum()
    for wanted in ([x], [w], [b], [x, b], [x, w, b]):
        with Ran() as ran:
            torch.autograd.grad(y, wanted, retain_graph=True)
        assert sum(len(getattr(torch.ops.gk, name).default._schema.returns) for name in ran) == len(wanted)


def test_max_pool2d_writes_indices_only_for_a_gradient():
    x = torch.randn(1, 1, 4, 4, requires_grad=True)
    with Ran() as ran:
        gk.max_pool2d(x.detach(), 2)
        with torch.no_grad():
            gk.max_pool2d(x, 2)
        gk.max_pool2d(x, 2)
    assert ran == ["max_pool2d", "max_pool2d", "max_pool2d_with_indices"]


def test_an_input_changed_before_the_backward_pass_is_noticed():
    a, b = torch.randn(3, requires_grad=True), torch.randn(4)
    y = gk.outer(a, b)
    b.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@each_call
def test_an_output_can_be_changed_in_place(call):
    assert_same(lambda *xs: first(call.ours(*xs)).relu_(), lambda *xs: first(call.theirs(*xs)).relu(), call.inputs())


def test_outer_of_two_types_has_gradients_of_each():
    inputs = [torch.randn(3, requires_grad=True), torch.randn(4, dtype=torch.float64, requires_grad=True)]
    assert_same(gk.outer, torch.outer, inputs)
    assert_same(gk.outer, torch.outer, [torch.arange(3), inputs[0]])


@each_call
def test_derivatives_agree_with_finite_differences(call):
    def function(*inputs):
        return first(call.ours(*inputs))

    assert gradcheck(function, call.inputs(), fast_mode=True) and gradgradcheck(function, call.inputs(), fast_mode=True)


def second_derivatives(function, inputs):
    gradients = torch.autograd.grad(first(function(*inputs)).square().sum(), inputs, create_graph=True)
    return torch.autograd.grad(sum(gradient.square().sum() for gradient in gradients), inputs)


@each_call
def test_second_derivatives_are_pytorchs(call):
    inputs = call.inputs()
    assert_close(second_derivatives(call.ours, inputs), second_derivatives(call.theirs, inputs))


@each_call
def test_forward_mode_is_pytorchs(call):
    inputs = [x.detach() for x in call.inputs()]
    tangents = [torch.randn_like(x) for x in inputs]

    def tangent(function):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(first(function(*map(forward_ad.make_dual, inputs, tangents)))).tangent

    assert_close(tangent(call.ours), tangent(call.theirs))


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_per_sample_gradients_with_torch_func():
    def per_sample(library):
        def loss(w, x):
            return library.max_pool2d(library.conv2d(x, w, padding=1), 2).square().sum()

        return torch.func.vmap(torch.func.grad(loss), in_dims=(None, 0))(w, x)

    x, w = torch.randn(3, 2, 6, 6, dtype=torch.float64), torch.randn(4, 2, 3, 3, dtype=torch.float64)
    assert_close(per_sample(gk), per_sample(F))
