"""A routed call has PyTorch's values, shapes, types, strides and errors, and so have its gradients."""

import random
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from calls import ROUTED, first
from torch.testing import assert_close

import gk

with torch.backends.__allow_nonbracketed_mutation():  # the import would forbid setting flags from then on
    from torch.testing._internal.common_methods_invocations import op_db

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")

TOLERANCES = {torch.float64: 1e-9, torch.float32: 2e-4, torch.float16: 1e-2, torch.bfloat16: 6e-2}


def outcome(function, inputs, upstream):
    """The outputs and the gradients of the inputs that require one, or else the error."""
    try:
        outputs = function(*inputs)
        y, wanted = first(outputs), [x for x in inputs if isinstance(x, torch.Tensor) and x.requires_grad]
        results = list(outputs) if isinstance(outputs, tuple) else [y]
        return results + list(torch.autograd.grad(y, wanted, upstream(y)) if wanted else ())
    except (RuntimeError, IndexError, TypeError, ValueError) as error:
        return error


def ramp(y):
    return torch.arange(y.numel(), device=y.device).cos().reshape(y.shape).to(y.dtype)


def row_major(x):
    if not isinstance(x, torch.Tensor):
        return x
    return x.detach().clone(memory_format=torch.contiguous_format).requires_grad_(x.requires_grad)


def check(name, function, inputs, upstream=ramp):
    """Compares a call under `gk.enable` with the same call outside it. Tells whether PyTorch accepts the call."""
    described = f"{function} of {[(x.shape, x.stride(), x.dtype) for x in inputs if isinstance(x, torch.Tensor)]}"
    expected = outcome(function, inputs, upstream)
    with gk.enable(strict=True) as routing:
        found = outcome(function, inputs, upstream)
    if isinstance(expected, Exception) or isinstance(found, Exception):
        assert (type(found), str(found).splitlines()[0]) == (type(expected), str(expected).splitlines()[0]), described
        return False
    assert routing.taken == {name: 1}, described
    assert [x.stride() for x in found] == [x.stride() for x in expected], described
    assert [(x.shape, x.dtype) for x in found] == [(x.shape, x.dtype) for x in expected], described
    # PyTorch's CPU convolution can give wrong gradients when a dimension of size one has an unusual stride.
    for ours, theirs in zip(found, outcome(function, list(map(row_major, inputs)), upstream), strict=True):
        exact = name == "flip" or ours.dtype not in TOLERANCES or not ours.numel()
        tolerance = 0 if exact else TOLERANCES[ours.dtype] * float(theirs.detach().nan_to_num(0, 0, 0).abs().max() + 1)
        assert_close(ours, theirs, rtol=0, atol=tolerance, equal_nan=True, msg=lambda text: f"{described}: {text}")
    return True


WINDOWED = [f"{kind}{rank}d" for kind in ("conv", "conv_transpose", "max_pool") for rank in (1, 2, 3)]
NAMES = {f"nn.functional.{name}": name for name in (*WINDOWED, "avg_pool2d")}
NAMES |= {name: name for name in ("outer", "mv", "flip")}
each_opinfo = pytest.mark.parametrize("info", [info for info in op_db if info.name in NAMES], ids=lambda op: op.name)


def check_sample(info, sample):
    name = NAMES[info.name] + "_with_indices" * sample.kwargs.get("return_indices", False)
    return check(name, partial(info.op, **sample.kwargs), [sample.input, *sample.args])


@each_opinfo
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16], ids=str)
def test_pytorchs_own_samples(info, dtype, device):
    samples = list(info.sample_inputs(device, dtype, requires_grad=True))
    # A pool has over a thousand, and on a GPU each compiles kernels.
    if device == "cuda" or dtype != torch.float64 or info.name.endswith(("pool1d", "pool3d")):
        samples = random.Random(0).sample(samples, min(len(samples), 30 if device == "cuda" else 200))
    assert samples
    for sample in samples:
        assert check_sample(info, sample)
        assert check_sample(info, sample.noncontiguous())
        with torch.no_grad():
            assert check_sample(info, sample.transform(lambda x: x.detach() if isinstance(x, torch.Tensor) else x))


@pytest.mark.parametrize(
    "info", [info for info in op_db if info.name in NAMES and info.error_inputs_func], ids=lambda op: op.name
)
def test_pytorchs_own_mistakes(info, device):
    for mistake in info.error_inputs(device):
        assert not check_sample(info, mistake.sample_input)


def scattered(generator, shape, dtype, device):
    """Random elements in a random layout: usually a common one, and sometimes with gaps or repeats."""
    order, kind = list(range(len(shape))), generator.choice(["row-major", "channels-last"] * 2 + ["any", "gaps", "0"])
    if kind == "channels-last":
        order = order[:1] + order[2:] + order[1:2]
    elif kind != "row-major":
        generator.shuffle(order)
    stored = [size + (kind == "gaps") for size in shape]
    if kind == "0" and shape:
        stored[order[0]] = 1
    x = torch.empty_permuted(stored, order, dtype=dtype, device=device).normal_()
    return x[tuple(map(slice, shape))].expand(shape)


def random_call(name, generator):
    """A function, and the shapes of its tensors."""
    pick = generator.choice
    rank = 1 if "1d" in name else 3 if "3d" in name else 2
    batch, space = pick([(), (1,), (2,), (3,), (16,)]), [pick([1, 3, 4, 6]) for _ in range(rank)]
    window = {"stride": pick([1, 1, 2]), "padding": pick([0, 1]), "dilation": pick([1, 1, 2])}
    if name.startswith("conv"):
        groups, taps = pick([1, 1, 2]), [pick([1, 3]) for _ in space]
        c, k = pick([1, 2, 3]), pick([1, 2, 3])
        weight = (c * groups, k, *taps) if "transpose" in name else (k * groups, c, *taps)
        shapes = [(*batch, c * groups, *space), weight, (k * groups,)][: pick([2, 3])]
        if 1 in taps:  # oneDNN can crash when every window lies in the padding
            window["padding"] = 0
        return partial(getattr(F, name), groups=groups, **window), shapes
    if "pool" in name:
        del window["dilation"]
        options = {**window, "kernel_size": pick([1, 2, 3]), "ceil_mode": pick([False, True])}
        return partial(getattr(F, name), **options), [(*batch, pick([1, 2, 3]), *space)]
    if name == "flip":
        shape = (*batch, pick([1, 2]), *space)
        return partial(torch.flip, dims=generator.sample(range(len(shape)), pick([0, 1, 2]))), [shape]
    return getattr(torch, name), [space, space[1:]] if name == "mv" else [space[:1], space[1:]]


@pytest.mark.parametrize("name", [call.name for call in ROUTED])
def test_any_layout_gives_pytorchs_strides(name, device):
    generator, accepted = random.Random(0), 0
    count, dtypes = (300, [torch.float32, torch.float64]) if device == "cpu" else (40, [torch.float32, torch.float16])
    for _ in range(count):
        (function, shapes), dtype = random_call(name, generator), generator.choice(dtypes)
        # Without AVX-512, oneDNN's f32 gradients of a strided 1x1 layer with few channels last can corrupt the heap.
        is_pointwise = name.startswith("conv") and max(shapes[1][2:]) == 1
        if device == "cpu" and is_pointwise and function.keywords["stride"] > 1:
            dtype = torch.float64
        inputs = [
            scattered(generator, shape, dtype, device).requires_grad_(generator.random() < 0.8) for shape in shapes
        ]
        seed = generator.random()

        def upstream(y, seed=seed):
            torch.manual_seed(0)
            return scattered(random.Random(seed), y.shape, y.dtype, y.device)

        accepted += check(name, function, inputs, upstream)
    assert accepted > count / 2


def test_a_transposed_signal_gives_an_output_that_can_be_viewed(device):
    x, w = torch.randn(2, 7, 3, device=device), torch.randn(4, 3, 3, device=device)
    assert check("conv1d", lambda x, w: F.conv1d(x.transpose(1, 2), w).view(2, -1), [x, w])


def test_strides_follow_the_kernel_that_pytorch_would_pick(device):
    x, w = (torch.randn(2, 4, 3, 3, device=device).to(memory_format=torch.channels_last) for _ in range(2))
    for enabled in (True, False, True):
        with torch.backends.cudnn.flags(enabled=enabled, allow_tf32=False), torch.backends.mkldnn.flags(enabled):
            assert check("conv2d", partial(F.conv2d, padding=1), [x.requires_grad_(), w.requires_grad_()])


@pytest.mark.parametrize(
    ("name", "shapes", "options"),
    [
        ("conv1d", [(0, 2, 0), (3, 2, 1)], {"padding": 1}),
        ("conv1d", [(2, 0, 5), (3, 0, 2), (3,)], {}),
        ("conv2d", [(0, 2, 0, 4), (3, 2, 1, 1), (3,)], {"padding": 1}),
        ("conv2d", [(2, 0, 5, 5), (3, 0, 2, 2), (3,)], {}),
        ("conv2d", [(2, 2, 0, 5), (3, 2, 1, 1)], {"padding": 1}),
        ("conv2d", [(2, 2, 5, 5), (0, 2, 1, 1)], {}),
        ("conv_transpose1d", [(0, 2, 0), (2, 3, 3)], {}),
        ("conv_transpose1d", [(2, 0, 5), (0, 3, 2)], {}),
        ("max_pool2d", [(0, 2, 4, 4)], {"kernel_size": 2}),
        ("max_pool2d", [(2, 0, 4, 4)], {"kernel_size": 2}),
        ("mv", [(3, 0), (0,)], {}),
        ("outer", [(3,), (0,)], {}),
        ("flip", [(3, 0)], {"dims": [0]}),
        ("flip", [(3, 2)], {"dims": [2]}),
    ],
)
def test_empty_tensors_and_mistakes(name, shapes, options, device):
    inputs = [torch.randn(shape, device=device, requires_grad=True) for shape in shapes]
    check(name, partial(getattr(F if hasattr(F, name) else torch, name), **options), inputs)


@pytest.mark.parametrize("dtype", [torch.bool, torch.int32, torch.uint16, torch.float8_e4m3fn], ids=str)
def test_a_type_that_pytorch_refuses_is_refused(dtype, device):
    x = torch.ones(2, 2, device=device).to(dtype)
    check("flip", partial(torch.flip, dims=[0]), [x])
    if dtype in (torch.bool, torch.int32):
        check("mv", torch.mv, [x, x[0]])
        check("outer", torch.outer, [x[0], x[0].float().requires_grad_()])


def test_a_gradient_of_the_wrong_shape_is_refused():
    x, w = torch.randn(2, 2, 6, 6), torch.randn(2, 2, 3, 3)
    with gk.enable(strict=True):
        torch.nn.grad.conv2d_input(x.shape, w, x[..., :4, :4].contiguous())
        with pytest.raises(RuntimeError):
            torch.nn.grad.conv2d_input(x.shape, w, x[:1, :1, :3, :3].contiguous())
