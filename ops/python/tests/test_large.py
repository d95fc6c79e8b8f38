"""Tensors of over 2^31 elements. Every element is checked, against PyTorch on one slice at a time."""

import pytest
import torch
from calls import Call, first

SLICES = 33


def calls(side):
    """With a side of 1024, each slice of the largest tensor has 2^26 elements."""
    area, pool = side * side, {"kernel_size": 3, "stride": 2, "padding": 1}
    return [
        Call("conv1d", [(SLICES, 64, area), (64, 64, 3), (64,)], {"padding": 1}),
        Call("conv2d", [(SLICES, 64, side, side), (64, 64, 3, 3), (64,)], {"padding": 1}),
        Call("conv_transpose1d", [(SLICES, 64, area), (64, 32, 4), (32,)], {"stride": 2, "padding": 1}),
        Call("max_pool2d", [(SLICES, 64, side, side)], pool),
        Call("max_pool2d_with_indices", [(SLICES, 64, side, side)], pool),
        Call("outer", [(SLICES * 2 * side,), (32 * side,)], {}),
        Call("mv", [(SLICES * 2 * side, 32 * side), (32 * side,)], {}),
        Call("flip", [(SLICES, 64, side, side)], {"dims": (1, 3)}),
    ]


def assert_near(got, want):
    """Within bf16's rounding, and a little of the typical size for sums that cancel."""
    assert got.shape == want.shape
    if not got.is_floating_point():
        assert torch.equal(got, want)
    else:
        assert ((got.float() - want).abs() <= 2**-7 * want.abs() + 2**-7 * want.square().mean().sqrt()).all()


def check_by_slices(call, device, channels_last=False):
    """Returns the size of the largest tensor."""
    inputs = call.inputs(device, torch.bfloat16, grad=False)
    inputs = [x.to(memory_format=torch.channels_last) if channels_last and x.dim() == 4 else x for x in inputs]
    plain = first(call.ours(*inputs))
    outputs = call.ours(*(x.requires_grad_() for x in inputs))
    upstream = torch.randn_like(first(outputs))
    gradients = torch.autograd.grad(first(outputs), inputs, upstream)
    shared = [x.detach().float().requires_grad_() for x in inputs[1:]]
    for i in range(SLICES):
        piece = lambda x, i=i: x.detach().chunk(SLICES)[i]  # noqa: E731
        x = piece(inputs[0]).float().requires_grad_()
        expected = call.theirs(x, *shared)
        first(expected).backward(piece(upstream).float())
        assert_near(piece(plain), first(expected).detach())
        assert_near(piece(first(outputs)), first(expected).detach())
        assert_near(piece(gradients[0]), x.grad)
        if isinstance(outputs, tuple):
            assert_near(piece(outputs[1]), expected[1])
    for gradient, x in zip(gradients[1:], shared, strict=True):
        assert_near(gradient, x.grad)
    return max(inputs[0].numel(), plain.numel())


@pytest.mark.parametrize("call", calls(2), ids=lambda call: call.name)
def test_the_same_check_at_a_small_size(call):
    assert check_by_slices(call, "cpu") == SLICES * 256


@pytest.mark.cuda
@pytest.mark.large
@pytest.mark.parametrize(
    ("call", "channels_last"),
    [(call, last) for call in calls(1024) for last in (False, True) if not last or len(call.shapes[0]) == 4],
    ids=lambda value: value.name if isinstance(value, Call) else "nhwc" if value else "dense",
)
def test_over_two_billion_elements(call, channels_last):
    torch.backends.cudnn.allow_tf32 = True  # speeds up the reference, and loses nothing of a bf16
    try:
        assert check_by_slices(call, "cuda", channels_last) > 2**31
    finally:
        torch.cuda.empty_cache()
