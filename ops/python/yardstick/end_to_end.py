"""Times whole models, with random weights, under eager PyTorch, Inductor, `gk.enable()` and the backend.

    python end_to_end.py [REGEX] [--json FILE] [--ways WAY...]

Each model is prepared in a process of its own, side by side. They are then timed one at a time: as they are called
(`wall_ms`), and as CUDA graphs (`ms`). It needs torchvision and, for HiFi-GAN, transformers.
"""

import argparse
import contextlib
import json
import multiprocessing
import re
import statistics
import sys
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
import torchvision  # type: ignore[import-untyped]
from torch import Tensor, nn

import gk

Step = Callable[[], Tensor]
Row = dict[str, Any]

ROUNDS, STEPS = 7, 5


class Residual(nn.Module):
    def __init__(self, c: int, k: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *(m for a in (c, k) for m in (nn.GroupNorm(32, a), nn.SiLU(), nn.Conv2d(a, k, 3, padding=1)))
        )
        self.skip = nn.Identity() if c == k else nn.Conv2d(c, k, 1)

    def forward(self, x: Tensor) -> Any:
        return self.skip(x) + self.body(x)


def vae_decoder() -> nn.Module:
    """Stable Diffusion's decoder, less its one attention block."""
    layers, c = [nn.Conv2d(4, 512, 3, padding=1), Residual(512, 512), Residual(512, 512)], 512
    for k in (512, 512, 256, 128):
        layers += [Residual(c, k), Residual(k, k), Residual(k, k)]
        layers += [nn.Upsample(scale_factor=2), nn.Conv2d(k, k, 3, padding=1)] if k > 128 else []
        c = k
    return nn.Sequential(*layers, nn.GroupNorm(32, c), nn.SiLU(), nn.Conv2d(c, 3, 3, padding=1))


def hifigan() -> Any:
    from transformers import SpeechT5HifiGan, SpeechT5HifiGanConfig  # type: ignore[import-not-found]

    sizes = {"upsample_rates": [8, 8, 2, 2], "upsample_kernel_sizes": [16, 16, 4, 4], "initializer_range": 0.03}
    return SpeechT5HifiGan(SpeechT5HifiGanConfig(**sizes))


class Model(NamedTuple):
    build: Callable[[], Any]
    shape: tuple[int, ...] = (64, 3, 224, 224)
    training: bool = False


MODELS = {
    "resnet50": Model(torchvision.models.resnet50),
    "resnet50-training": Model(torchvision.models.resnet50, training=True),
    "convnext-t": Model(torchvision.models.convnext_tiny),
    "mobilenet-v2": Model(torchvision.models.mobilenet_v2),
    "vae-decoder": Model(vae_decoder, (1, 4, 64, 64)),
    "hifigan": Model(hifigan, (8, 800, 80)),
}
WAYS = ["eager", "inductor", "gk_enable", "gk_enable_inductor", "gk_backend"]
BACKENDS = {"inductor": "inductor", "gk_enable_inductor": "inductor", "gk_backend": "gk"}


def prepared(name: str) -> tuple[nn.Module, Tensor]:
    """A model and its input: f16 for inference and f32 for training, and channels-last if they are images."""
    build, shape, training = MODELS[name]
    dtype = torch.float32 if training else torch.float16
    model, x = build().to("cuda", dtype), torch.randn(shape, device="cuda", dtype=dtype)
    with torch.no_grad():  # Random weights need real batch statistics, or activations vanish.
        for _ in range(30):
            model.train()(x)
    if x.dim() == 4:
        model, x = model.to(memory_format=torch.channels_last), x.contiguous(memory_format=torch.channels_last)
    return model.train(training), x


def step(model: Any, x: Tensor, routed: bool) -> Any:
    with gk.enable() if routed else contextlib.nullcontext():
        if not model.training:
            with torch.no_grad():
                return model(x)
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
            y = model(x)
        torch.autograd.grad(F.mse_loss(y.float(), torch.zeros_like(y).float()), list(model.parameters()))
        return y.detach()


def milliseconds(work: Callable[[], Any]) -> float:
    """The median time of a call, after enough calls for `gk.enable()`'s kernels to have left the dispatcher."""
    start = time.perf_counter()
    while time.perf_counter() - start < 0.3:
        work()
        torch.cuda.synchronize()
    times = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        for _ in range(STEPS):
            work()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) * 1e3 / STEPS)
    return statistics.median(times)


def measure(name: str, ways: list[str], ready: Any, turn: Any) -> Row:
    torch.backends.cudnn.benchmark = True
    torch.cuda.set_stream(torch.cuda.Stream())
    row: Row = {"name": name, "device": torch.cuda.get_device_name()}
    steps: dict[str, Step] = {}
    try:
        model, x = prepared(name)
        expected = step(model, x, routed=False).float()
        for way in ways:
            runnable = torch.compile(model, backend=BACKENDS[way]) if way in BACKENDS else model
            work, start = partial(step, runnable, x, way.startswith("gk_enable")), time.perf_counter()
            try:
                error = float((work().float() - expected).norm() / expected.norm())
                row[way], steps[way] = {"first_s": time.perf_counter() - start, "error": error}, work
            except Exception:
                row[way] = {"failure": traceback.format_exc()}
            print(name, way, row[way], file=sys.stderr, flush=True)
    finally:
        ready.wait()
    with turn:
        for way, timed in steps.items():
            row[way]["wall_ms"] = milliseconds(timed)
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
                timed()
            row[way]["ms"] = milliseconds(graph.replay)
            print(name, way, row[way], file=sys.stderr, flush=True)
    return row


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pattern", nargs="?", default="", help="which models")
    parser.add_argument("--ways", nargs="+", default=WAYS, choices=WAYS)
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    names = [name for name in MODELS if re.search(options.pattern, name)]
    if not names:
        parser.error(f"no model matches; there are {', '.join(MODELS)}")
    spawn = multiprocessing.get_context("spawn")
    with spawn.Manager() as manager, ProcessPoolExecutor(len(names), spawn) as pool:
        work = partial(measure, ways=options.ways, ready=manager.Barrier(len(names)), turn=manager.Lock())
        rows = list(pool.map(work, names))
    print(f"{rows[0]['device']}\n{'model':18} {'way':18} {'wall_ms':>8} {'ms':>8} {'first_s':>8} {'error':>8}")
    for row in rows:
        for way in options.ways:
            found = row[way]
            figures = found.get("failure") or "{wall_ms:8.2f} {ms:8.2f} {first_s:8.1f} {error:8.1e}".format(**found)
            print(f"{row['name']:18} {way:18} {figures}")
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1))
    return any("failure" in row[way] for row in rows for way in options.ways)


if __name__ == "__main__":
    sys.exit(main())
