"""Signatures, shorthands, kinds of tensor and errors. The yardstick's conformance.py covers values."""

import inspect
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from calls import CALLS, Call, assert_same, each_call
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import gk
from gk._library import SHIPPED
from gk._stubs import stubs


@each_call
def test_values_and_gradients_are_pytorchs(call, device):
    assert_same(call.ours, call.theirs, call.inputs(device))


@each_call
def test_a_repeated_call_follows_its_inputs(call, device):
    for _ in range(3):
        inputs = call.inputs(device, grad=False)
        assert_close(call.ours(*inputs), call.theirs(*inputs))


def test_every_shipped_op_has_a_test_call():
    assert {call.name for call in CALLS} == set(gk.ops.__all__)


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("conv1d", "input weight bias stride padding dilation groups"),
        ("conv2d", "input weight bias stride padding dilation groups"),
        ("conv_transpose1d", "input weight bias stride padding output_padding groups dilation"),
        ("max_pool2d", "input kernel_size stride padding dilation ceil_mode return_indices"),
        ("max_pool2d_with_indices", "input kernel_size stride padding dilation ceil_mode return_indices"),
        ("outer", "input vec2"),
        ("mv", "input vec"),
        ("flip", "input dims"),
    ],
)
def test_positional_parameters_are_pytorchs(name, parameters):
    *found, out = inspect.signature(getattr(gk, name)).parameters.values()
    assert " ".join(parameter.name for parameter in found).removesuffix(" padding_end") == parameters
    assert (out.name, out.kind) == ("out", out.KEYWORD_ONLY)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    ("name", "shapes", "options"),
    [
        ("conv2d", [(3, 6, 7), (4, 3, 3, 2)], {"stride": [2]}),
        ("conv2d", [(2, 3, 6, 7), (4, 3, 2, 4)], {"padding": "same", "dilation": (1, 3)}),
        ("conv2d", [(2, 3, 6, 7), (4, 3, 2, 4)], {"padding": "valid", "stride": 2}),
        ("conv1d", [(3, 9), (4, 3, 4)], {"padding": "same", "stride": (1,)}),
        ("conv_transpose1d", [(3, 9), (3, 2, 4)], {"stride": (2,), "padding": [1]}),
        ("max_pool2d", [(3, 6, 8)], {"kernel_size": 2, "stride": []}),
        ("max_pool2d", [(3, 6, 8)], {"kernel_size": [3], "stride": None, "return_indices": True}),
    ],
)
def test_shorthands(name, shapes, options):
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    ours, theirs = (lambda *xs, library=library: getattr(library, name)(*xs, **options) for library in (gk, F))
    assert_same(ours, theirs, inputs)
    with torch.no_grad():
        assert_close(ours(*inputs), theirs(*inputs))


@pytest.mark.parametrize(
    ("name", "shapes", "padding"),
    [
        ("conv1d", [(0, 2, 0), (3, 2, 1), (3,)], 1),
        ("conv2d", [(0, 2, 0, 0), (3, 2, 2, 3), (3,)], 2),
        ("conv_transpose1d", [(0, 2, 0), (2, 3, 3), (3,)], 0),
        ("conv_transpose1d", [(0, 2, 0), (2, 3, 1)], 0),
    ],
)
def test_only_an_empty_batch_can_have_length_zero(name, shapes, padding, device):
    call = Call(name, shapes, {"padding": padding})
    x, *others = call.inputs(device)
    assert_same(call.ours, call.theirs, [x, *others])
    with pytest.raises(gk.Error, match="empty"):
        call.ours(x.new_empty(1, *x.shape[1:]), *others)


def test_no_input_channels_give_the_bias():
    bias = torch.randn(3)
    assert_close(gk.conv1d(torch.ones(2, 0, 5), torch.ones(3, 0, 2), bias), bias[:, None].expand(2, 3, 4))


def test_padding_can_differ_at_the_end():
    x, w = torch.randn(1, 2, 5, 5), torch.randn(3, 2, 3, 3)
    assert_close(gk.conv2d(x, w, padding=(0, 1), padding_end=(2, 3)), F.conv2d(F.pad(x, (1, 3, 0, 2)), w))


@pytest.mark.parametrize("dtype", [torch.uint16, torch.uint64, torch.float8_e4m3fn, torch.complex32, torch.complex128])
def test_flip_moves_any_type(dtype, device):
    raw = torch.randint(256, (3, 5, dtype.itemsize), dtype=torch.uint8, device=device)
    flipped = gk.flip(raw.flatten(1).view(dtype), [1])
    assert flipped.dtype == dtype
    assert torch.equal(flipped.view(torch.uint8), raw.flip(1).flatten(1))


def test_lazy_conjugates_negations_and_zeros_have_their_values(device):
    z = torch.randn(5, dtype=torch.complex64, device=device)
    for x in (z.conj(), z.conj().imag, torch._efficientzerotensor(4, device=device)):
        assert_close(gk.flip(x, [0]), x.clone().flip(0))


@each_call
def test_meta_tensors_get_shapes(call):
    inputs = call.inputs("meta", grad=False)
    assert_close(call.ours(*inputs), call.theirs(*inputs))


def test_subclasses_and_dispatch_modes_see_the_op():
    class Marked(torch.Tensor):
        pass

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            return func(*args, **(kwargs or {}))

    x, seen = torch.randn(3), []
    assert type(gk.flip(x.as_subclass(Marked), [0])) is Marked
    with Recorder():
        gk.flip(x, [0])
    assert seen == [torch.ops.gk.flip.default]


def test_inference_mode_makes_inference_tensors():
    with torch.inference_mode():
        assert gk.flip(torch.randn(3), [0]).is_inference()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: gk.mv(x, torch.ones(4)), gk.Error, "`vec` has size 4"),
        (lambda x: gk.mv(x.cfloat(), x[0].cfloat()), gk.Error, "type c64"),
        (lambda x: gk.mv(x.to(torch.float8_e5m2), x[0]), gk.Error, "float8_e5m2"),
        (lambda x: gk.mv(x, x[0].to("meta")), gk.Error, "one device"),
        (lambda x: gk.mv(x, None), RuntimeError, "vec"),
        (lambda x: gk.mv(x, [1.0, 2.0, 3.0]), RuntimeError, "vec"),
        (lambda x: gk.flip(x, [0.5]), RuntimeError, "dims"),
        (lambda x: gk.flip(x, [1 << 70]), RuntimeError, "dims"),
        (lambda x: gk.flip(x.to_sparse(), [0]), NotImplementedError, "Sparse"),
        (lambda x: gk.max_pool2d(x[None], (1, 1, 1)), gk.Error, "`kernel_size` must be one integer or 2"),
        (lambda x: gk.conv1d(x, x[None], padding="full"), gk.Error, "'same' or 'valid'"),
        (lambda x: gk.set_tuning("slow"), ValueError, "off, fast, full"),
        (lambda x: gk.set_schedule("tma"), ValueError, "point, fma, mma, wgmma"),
    ],
)
def test_bad_calls_name_their_cause(call, error, message):
    with pytest.raises(error, match=message):
        call(torch.randn(2, 3))


def test_a_tensor_whose_memory_was_freed_is_refused():
    x = torch.randn(8)
    x.untyped_storage().resize_(0)
    with pytest.raises(gk.Error, match="no memory"):
        gk.flip(x, [0])


def test_more_shapes_than_the_cache_holds_from_several_threads():
    def flips(start):
        return all(torch.equal(gk.flip(x := torch.arange(n), [0]), x.flip(0)) for n in range(start, 2400, 4))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(flips, range(4)))


def test_only_convolutions_follow_cudnns_tf32_flag():
    with_dots = {name: op.spec.is_convolution for name, op in SHIPPED.items() if op.spec.has_dot}
    assert with_dots == {name: name.startswith("conv") for name in with_dots}


def test_stubs_and_docstrings_follow_the_specs():
    assert (Path(__file__).parents[1] / "package/gk/ops.pyi").read_text() == stubs()
    assert "input: `[N, C, H, W]`" in gk.conv2d.__doc__
