"""Every way to the tensor cores rounds f32 to TF32. Truncation would shrink results by 7e-4."""

import pytest
import torch

import gk

pytestmark = pytest.mark.cuda

COMPUTED = """
op computed(a: f32[M, K], b: f32[N, K]) -> y: f32[M, N] {
    grid block i in M, block j in N { y[i, j] = dot k in K { 3 * a[i, k], b[j, k] }; }
}
"""
LAST, FIRST = torch.channels_last, torch.contiguous_format
# The shapes of an input and a weight, their layout, and the options of a convolution.
LAYERS = [
    ((8, 128, 28, 28), (128, 128, 3, 3), FIRST, {"padding": 1}),
    ((8, 128, 28, 28), (128, 128, 3, 3), LAST, {"padding": 1}),
    ((8, 64, 64, 64), (64, 64, 3, 3), FIRST, {"padding": 1}),
    ((8, 3, 64, 64), (64, 3, 7, 7), FIRST, {"padding": 3, "stride": 2}),
    ((8, 66, 31, 31), (72, 66, 1, 1), LAST, {}),
]


def calls():
    for x, w, layout, options in LAYERS:
        operands = [torch.randn(shape, device="cuda").contiguous(memory_format=layout) for shape in (x, w)]
        expected = torch.conv2d(*(operand.double() for operand in operands), **options)
        yield (lambda operands=operands, options=options: gk.conv2d(*operands, **options)), expected
    # With so few columns, computing the factor as it is loaded beats computing it ahead.
    a, b, op = (
        torch.randn(8192, 256, device="cuda"),
        torch.randn(32, 256, device="cuda"),
        gk.compile(COMPUTED).computed,
    )
    yield (lambda: op(a, b)), 3 * a.double() @ b.double().T


@pytest.fixture
def overrides():
    yield gk._native.set_overrides
    gk._native.set_overrides()


@pytest.mark.parametrize(
    ("schedule", "loader"),
    [("wgmma", loader) for loader in ("box", "window", "halo", "reg_transpose", "gather", "computed")]
    + [("mma", loader) for loader in ("gather", "computed")],
)
def test_no_loader_truncates(schedule, loader, overrides):
    capability = torch.cuda.get_device_capability()
    if capability < (8, 0) or (schedule == "wgmma" and capability != (9, 0)):
        pytest.skip(f"this card has no {schedule}")
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = True
    gk.set_schedule(schedule)
    overrides(plan=loader)
    biases = []
    for call, expected in calls():
        before = gk.statistics()
        error = call().double() - expected
        [label] = (gk.statistics() - before).labels
        bias = ((error * expected).sum() / expected.square().sum()).item()
        size = (error.norm() / expected.norm()).item()
        # The tensor cores also truncate their sums, which costs about 1e-6 for each thousand terms.
        assert abs(bias) < 2e-5 and 1e-4 < size < 3.3e-4, label
        if loader in label:
            biases.append(abs(bias))
    assert biases, "no layer has a plan with this loader"
    print(f"{schedule} {loader}: a bias of at most {max(biases):.1e} in {len(biases)} layers")
