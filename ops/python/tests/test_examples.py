"""The example specs against PyTorch."""

import functools
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

import gk

SPECS = Path(__file__).parents[2] / "examples/specs"

# For each spec: its tensors' shapes, its other arguments, and PyTorch's equivalent.
EXAMPLES = {
    "avg_pool2d": ([(2, 8, 13, 16)], {"kernel_size": (3, 2), "stride": 2, "padding": 1}, F.avg_pool2d),
    "bmm_gelu": ([(3, 70, 64), (3, 64, 40)], {}, lambda a, b: F.gelu(a @ b)),
    "conv2d_add_relu": (
        [(2, 32, 9, 8), (40, 32, 3, 3), (2, 40, 5, 4), (40,)],
        {"stride": 2, "padding": 1},
        lambda x, w, residual, b, **options: F.relu(F.conv2d(x, w, b, **options) + residual),
    ),
    "conv3d": ([(2, 16, 5, 6, 7), (24, 16, 3, 2, 3), (24,)], {"padding": (1, 0, 2), "dilation": (1, 2, 1)}, F.conv3d),
    "layer_norm": ([(3, 5, 520), (520,), (520,)], {"eps": 0.1}, lambda x, *xs, eps: F.layer_norm(x, [520], *xs, eps)),
    "matmul": ([(130, 72), (72, 96)], {}, torch.mm),
    "softmax": ([(3, 5, 1001)], {}, lambda x: x.softmax(-1)),
}
# Those with tests of their own.
APART = ["embedding", "matmul_int8", "paged_decode", "selective_scan"]
# Relative to each value, and to the largest for sums that cancel.
TOLERANCES = {
    torch.float16: (2**-10, 2**-18),
    torch.bfloat16: (2**-7, 2**-18),
    torch.float32: (2**-18, 2**-18),
    torch.float64: (2**-44, 2**-44),
}


def load(name):
    return getattr(gk.load(SPECS / f"{name}.gk"), name)


def test_every_example_is_tested():
    assert {path.stem for path in SPECS.glob("*.gk")} == {*EXAMPLES, *APART}


@pytest.mark.parametrize("name", EXAMPLES)
@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize("layout", ["dense", "channels_last"])
def test_example(name, dtype, layout, device):
    shapes, options, reference = EXAMPLES[name]
    inputs = [torch.randn(shape).to(dtype) for shape in shapes]
    expected = reference(*(x.double() for x in inputs), **options)
    if layout == "channels_last":
        inputs = [x.movedim(1, -1).contiguous().movedim(-1, 1) if x.dim() > 2 else x for x in inputs]
    result = load(name)(*(x.to(device) for x in inputs), **options)
    fake = load(name)(*(x.to("meta") for x in inputs), **options)
    assert (result.dtype, result.shape, result.stride()) == (dtype, fake.shape, fake.stride())
    relative, absolute = TOLERANCES[dtype]
    assert_close(result.cpu().double(), expected, rtol=relative, atol=absolute * float(expected.abs().max()))


@pytest.mark.parametrize("name", [*EXAMPLES, "embedding"])
def test_derivatives_agree_with_finite_differences(name, device):
    shapes, options, _ = EXAMPLES.get(name, ([(5, 3)], {}, None))
    ids = [torch.tensor([[4, 0, 4], [7, 1, -1]], device=device)] if name == "embedding" else []
    # Fewer channels, with every window as it was.
    shapes = [[size if size < 14 else 2 + size % 3 for size in shape] for shape in shapes]
    inputs = [torch.randn(shape, dtype=torch.float64, device=device, requires_grad=True) for shape in shapes]
    function = functools.partial(load(name), *ids, **options)
    assert gradcheck(function, inputs, fast_mode=True) and gradgradcheck(function, inputs, fast_mode=True)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
def test_embedding_gives_zeros_for_a_bad_id(dtype, device):
    embedding, table = load("embedding"), torch.randn(50, 24, device=device)
    ids = torch.randint(50, (3, 7), dtype=dtype, device=device)
    assert torch.equal(embedding(ids, table), F.embedding(ids, table))
    bad = torch.tensor([-1, 50, torch.iinfo(dtype).max, torch.iinfo(dtype).min], dtype=dtype, device=device)
    assert torch.equal(embedding(bad, table), torch.zeros(4, 24, device=device))


@pytest.mark.parametrize("schedule", [None, "mma", "wgmma"])
@pytest.mark.parametrize("sizes", [(300, 200, 400), (5, 130, 4099)])
def test_int8_products_are_exact(schedule, sizes, device):
    gk.set_schedule(schedule)
    m, n, k = sizes
    a, b = (torch.randint(-128, 128, (rows, k), dtype=torch.int8) for rows in (m, n))
    for other in (b, b.T.contiguous().T):
        assert torch.equal(load("matmul_int8")(a.to(device), other.to(device)).cpu(), a.int() @ b.int().T)


def paged(dtype, device, depth):
    """Three sequences of unequal lengths, whose pages of 4 positions are shuffled."""
    q, keys, values = (torch.randn(shape).to(device, dtype) for shape in [(3, 4, depth), *[(20, 4, 2, depth)] * 2])
    table = torch.randperm(20)[:18].view(3, 6).to(device, torch.int32)
    return q, keys, values, table, torch.tensor([24, 1, 13], dtype=torch.int32, device=device)


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
def test_paged_decode_attends_to_each_sequences_own_pages(dtype, device):
    q, keys, values, table, lengths = paged(dtype, device, 32)
    result = load("paged_decode")(q, keys, values, table, lengths)
    for b, length in enumerate(lengths.tolist()):
        k, v = (cache[table[b]].flatten(0, 1)[:length].transpose(0, 1).double() for cache in (keys, values))
        expected = F.scaled_dot_product_attention(q[b, :, None].double(), k, v, enable_gqa=True)[:, 0]
        # The weights are rounded too, so the error follows the size of the values.
        assert_close(result[b].double(), expected, rtol=0, atol=TOLERANCES[dtype][0] * float(v.abs().max()))


def test_paged_decode_has_derivatives(device):
    *inputs, table, lengths = paged(torch.float64, device, 3)
    inputs = [x.requires_grad_() for x in inputs]
    function = functools.partial(load("paged_decode"), table=table, lengths=lengths)
    assert gradcheck(function, inputs, fast_mode=True) and gradgradcheck(function, inputs, fast_mode=True)


def mamba_inputs(dtype, device, length, channels, states=16):
    x, delta, gate = torch.randn(3, 2, length, channels).to(device, dtype)
    b, c = torch.randn(2, 2, length, states).to(device, dtype)
    wide = torch.promote_types(dtype, torch.float32)
    return x, delta, -torch.rand(channels, states).to(device, wide), b, c, torch.randn(channels).to(device, wide), gate


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
def test_selective_scan_is_mambas(dtype, device):
    inputs = mamba_inputs(dtype, device, 300, 24)
    x, delta, a, b, c, skip, gate = (tensor.double() for tensor in inputs)
    step, state, outputs = F.softplus(delta)[..., None], 0, []
    for t in range(x.shape[1]):
        state = (step[:, t] * a).exp() * state + step[:, t] * x[:, t, :, None] * b[:, t, None]
        outputs.append((state * c[:, t, None]).sum(-1))
    expected = (torch.stack(outputs, 1) + skip * x) * F.silu(gate)
    relative, absolute = TOLERANCES[dtype]
    result = load("selective_scan")(*inputs).double()
    assert_close(result, expected, rtol=relative, atol=absolute * float(expected.abs().max()))


@pytest.mark.parametrize(("states", "check"), [(16, gradcheck), (2, gradgradcheck)])
def test_selective_scan_has_derivatives(states, check):
    """The second derivative of all 16 states takes minutes to derive."""
    inputs = [tensor.clone().requires_grad_() for tensor in mamba_inputs(torch.float64, "cpu", 4, 2, states)]
    function = gk.compile((SPECS / "selective_scan.gk").read_text().replace("16", str(states))).selective_scan
    assert check(function, inputs, fast_mode=True)
