"""A small call of each shipped op, and the means to compare it with PyTorch's."""

import inspect
from typing import NamedTuple

import pytest
import torch
import torch.nn.functional as F

import gk


class Call(NamedTuple):
    name: str
    shapes: list
    options: dict

    def inputs(self, device="cpu", dtype=torch.float64, grad=True):
        return [torch.randn(shape, dtype=dtype, device=device, requires_grad=grad) for shape in self.shapes]

    def ours(self, *inputs):
        return getattr(gk, self.name)(*inputs, **self.options)

    def operator(self, inputs):
        """The `torch.library` op, with the arguments that it shares with PyTorch's function."""
        own = inspect.signature(getattr(gk.ops, self.name)).parameters
        return getattr(gk.ops, self.name).op, tuple(inputs), {k: v for k, v in self.options.items() if k in own}

    def theirs(self, *inputs):
        name = "scaled_dot_product_attention" if self.name == "attention" else self.name
        return getattr(F if hasattr(F, name) else torch, name)(*inputs, **self.options)


# The ops that `gk.enable()` routes.
ROUTED = [
    Call("conv1d", [(2, 4, 9), (6, 2, 3), (6,)], {"stride": 2, "padding": 1, "groups": 2}),
    Call("conv2d", [(2, 3, 7, 6), (4, 3, 3, 2), (4,)], {"stride": (2, 1), "padding": (1, 1)}),
    Call("conv_transpose1d", [(2, 4, 5), (4, 3, 4), (3,)], {"stride": 2, "padding": 1, "output_padding": 1}),
    Call("conv3d", [(2, 4, 3, 5, 4), (6, 2, 2, 3, 2), (6,)], {"stride": (1, 2, 1), "padding": (1, 0, 1), "groups": 2}),
    Call("conv_transpose2d", [(2, 4, 3, 4), (4, 3, 3, 2), (6,)], {"stride": (2, 3), "padding": (1, 0), "groups": 2}),
    Call("conv_transpose3d", [(1, 2, 3, 2, 3), (2, 3, 2, 3, 2), (3,)], {"stride": (2, 2, 1), "dilation": (2, 1, 1)}),
    Call("avg_pool2d", [(2, 3, 7, 6)], {"kernel_size": (3, 3), "stride": (2, 2), "padding": (1, 1), "ceil_mode": True}),
    Call("max_pool1d", [(2, 3, 9)], {"kernel_size": 3, "stride": 2, "padding": 1}),
    Call("max_pool1d_with_indices", [(2, 3, 9)], {"kernel_size": 2, "dilation": 2}),
    Call("max_pool3d", [(2, 2, 4, 5, 3)], {"kernel_size": (2, 3, 2), "stride": (2, 2, 1), "ceil_mode": True}),
    Call("max_pool3d_with_indices", [(2, 2, 4, 5, 3)], {"kernel_size": (2, 2, 2)}),
    Call("max_pool2d", [(2, 3, 7, 6)], {"kernel_size": (3, 3), "stride": (2, 2), "padding": (1, 1), "ceil_mode": True}),
    Call("max_pool2d_with_indices", [(2, 3, 7, 6)], {"kernel_size": (2, 2)}),
    Call("outer", [(5,), (3,)], {}),
    Call("mv", [(5, 3), (3,)], {}),
    Call("flip", [(2, 3, 4)], {"dims": (0, -1)}),
]
CALLS = [
    *ROUTED,
    Call("attention", [(2, 2, 3, 4), (2, 2, 5, 4), (2, 2, 5, 2)], {"is_causal": True}),
    Call("softmax", [(2, 3, 4)], {"dim": -1}),
    Call("layer_norm", [(2, 3, 4)], {"normalized_shape": (4,)}),
    Call("rms_norm", [(2, 3, 4)], {"normalized_shape": (4,)}),
    Call("group_norm", [(2, 4, 3)], {"num_groups": 2}),
]
each_call = pytest.mark.parametrize("call", CALLS, ids=lambda call: call.name)
each_routed_call = pytest.mark.parametrize("call", ROUTED, ids=lambda call: call.name)


def first(outputs):
    return outputs[0] if isinstance(outputs, tuple) else outputs


def with_gradients(function, inputs):
    """The outputs, and the gradients of the inputs that require one."""
    outputs = function(*inputs)
    y = first(outputs)
    upstream = torch.arange(y.numel(), device=y.device).cos().reshape(y.shape).to(y.dtype)
    return outputs, torch.autograd.grad(y, [x for x in inputs if x.requires_grad], upstream)


def assert_same(ours, theirs, inputs, **tolerances):
    torch.testing.assert_close(with_gradients(ours, inputs), with_gradients(theirs, inputs), **tolerances)


def jit_trace(module, args):
    if not hasattr(torch.jit, "trace"):
        pytest.skip("this PyTorch has no torch.jit.trace")
    return torch.jit.trace(module, args)
