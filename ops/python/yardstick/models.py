"""Times whole models' convolutions beside PyTorch's: layers that no plan or cost model was made for.

    python models.py [--exhaustive] [--json FILE] [--part I/N] [MODEL...]
    python models.py [--exhaustive] --training

The first form times each distinct convolution of torchvision's models, forwards, at batch 32, f16, in each layout.
The second times a ResNet-50 training step, replayed as a CUDA graph, with and without `gk.enable(strict=True)`.
"""

import contextlib
import sys
from collections.abc import Iterator

import speed
import torch
import torch.nn.functional as F
import torchvision  # type: ignore[import-untyped]
from timing import median_us
from torch import Tensor, nn
from workloads import Conv2d

import gk

MODELS = ["resnet50", "mobilenet_v2", "convnext_tiny"]
BATCH = 32


def layers(model: str) -> list[Conv2d]:
    """A model's distinct convolutions, for images of 224 pixels."""
    found: dict[Conv2d, None] = {}

    def note(conv: nn.Conv2d, inputs: tuple[Tensor, ...]) -> None:
        if any(len(set(pair)) > 1 for pair in (conv.kernel_size, conv.stride, conv.padding, conv.dilation)):
            raise ValueError(f"{model} has {conv}, but only square windows can be timed")
        window = (conv.kernel_size[0], conv.stride[0], int(conv.padding[0]), conv.dilation[0])
        shape = (BATCH, conv.in_channels, inputs[0].shape[-1], conv.out_channels)
        found[Conv2d(*shape, *window, conv.groups, conv.bias is not None)] = None

    network = torchvision.models.get_model(model).eval().to("meta")
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            module.register_forward_pre_hook(note)
    network(torch.empty(1, 3, 224, 224, device="meta"))
    return list(found)


def cases(models: list[str]) -> Iterator[speed.Case]:
    for model in models:
        for layer in layers(model):
            groups = f"-g{layer.groups}" if layer.groups > 1 else ""
            name = f"{layer.c}to{layer.k}-{layer.r}x{layer.r}-s{layer.stride}{groups}-{layer.size}"
            for layout in speed.LAYOUTS:
                yield speed.conv2d(f"{model}-{layout}", name, layer, "float16", layout)


def summarize(rows: list[speed.Row]) -> None:
    print(f"{'model':28} {'layers':>6} {'torch us':>9} {'gk us':>9} {'vs torch':>9} {'worst':>6}")
    for family in dict.fromkeys(row["family"] for row in rows):
        timed = [row for row in rows if row["family"] == family and "us" in row]
        theirs, ours = (sum(row[key] for row in timed) for key in ("torch_us", "us"))
        worst = min(row["torch_us"] / row["us"] for row in timed)
        print(f"{family:28} {len(timed):6} {theirs:9.0f} {ours:9.0f} {theirs / ours:8.2f}x {worst:5.2f}x")


def training_us(routed: bool) -> float:
    """One step of SGD at batch 64, with autocast and channels-last."""
    torch.manual_seed(0)
    model = torchvision.models.resnet50().cuda().to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    images, labels = speed.random((64, 3, 224, 224), "float32", "nhwc"), torch.randint(1000, (64,), device="cuda")

    def step() -> None:
        optimizer.zero_grad()
        with gk.enable(strict=True) if routed else contextlib.nullcontext():
            with torch.autocast("cuda", torch.bfloat16):
                loss = F.cross_entropy(model(images), labels)
            loss.backward()
        optimizer.step()

    return median_us(step, [()])


def main() -> bool:
    parser = speed.argument_parser(__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--training", action="store_true")
    options = parser.parse_args()
    speed.set_up(options)
    if options.training:
        theirs, ours = training_us(routed=False), training_us(routed=True)
        print(f"ResNet-50 training step: PyTorch {theirs / 1e3:.2f} ms, gk {ours / 1e3:.2f} ms, {theirs / ours:.3f}x")
        return False
    rows = speed.measure_all(gk, list(cases(options.models)), options)
    summarize(rows)
    return any("failure" in row for row in rows)


if __name__ == "__main__":
    sys.exit(main())
