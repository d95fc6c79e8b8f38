"""Times whole models, with random weights, under eager PyTorch, Inductor, `gk.enable()` and the backend.

    python end_to_end.py [REGEX] [--json FILE] [--ways WAY...]

Each model is prepared in a process of its own, side by side. They are then timed one at a time: as they are called
(`wall_ms`), and as CUDA graphs (`ms`). A shared host can run at half its speed for a second at a time, so the ways take
turns at being called, and each keeps its best turn. The error is that of the output, or of the gradients, against a run
in f32.
REGEX picks from `networks.py`, whose models need torchvision, timm or transformers.
"""

import argparse
import contextlib
import copy
import json
import multiprocessing
import re
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from networks import MODELS
from torch import Tensor, nn

import gk

Step = Callable[[], Sequence[Tensor]]
Row = dict[str, Any]

TURNS, ROUNDS, STEPS = 5, 7, 5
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


def step(model: Any, x: Tensor, routed: bool = False, autocast: bool = True) -> Sequence[Tensor]:
    """The model's output, or in training its gradients."""
    with gk.enable() if routed else contextlib.nullcontext():
        if not model.training:
            with torch.no_grad():
                return [model(x)]
        with torch.autocast("cuda", torch.bfloat16, autocast, cache_enabled=False):
            y = model(x).float()
        return torch.autograd.grad(F.mse_loss(y, torch.zeros_like(y)), list(model.parameters()))


def joined(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.flatten().float() for tensor in tensors])


def in_f32(model: nn.Module, x: Tensor) -> Tensor:
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        return joined(step(copy.deepcopy(model).float(), x.float(), autocast=False))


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
        expected = in_f32(model, x)
        for way in ways:
            runnable = torch.compile(model, backend=BACKENDS[way]) if way in BACKENDS else model
            work, start = partial(step, runnable, x, way.startswith("gk_enable")), time.perf_counter()
            try:
                error = float((joined(work()) - expected).norm() / expected.norm())
                row[way], steps[way] = {"first_s": time.perf_counter() - start, "error": error}, work
            except Exception:
                row[way] = {"failure": traceback.format_exc()}
            print(name, way, row[way], file=sys.stderr, flush=True)
    finally:
        ready.wait()
    with turn:
        turns = [{way: milliseconds(timed) for way, timed in steps.items()} for _ in range(TURNS)]
        for way, timed in steps.items():
            row[way]["turns_ms"] = [times[way] for times in turns]
            row[way]["wall_ms"] = min(row[way]["turns_ms"])
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
                timed()
            row[way]["ms"] = milliseconds(graph.replay)
            print(name, way, row[way], file=sys.stderr, flush=True)
    return row


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pattern", nargs="?", default="^main/", help="which models")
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
    print(f"{rows[0]['device']}\n{'model':24} {'way':18} {'wall_ms':>8} {'ms':>8} {'first_s':>8} {'error':>8}")
    for row in rows:
        for way in options.ways:
            found = row[way]
            figures = found.get("failure") or "{wall_ms:8.2f} {ms:8.2f} {first_s:8.1f} {error:8.1e}".format(**found)
            print(f"{row['name']:24} {way:18} {figures}")
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1))
    return any("failure" in row[way] for row in rows for way in options.ways)


if __name__ == "__main__":
    sys.exit(main())
