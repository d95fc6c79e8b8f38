"""Writes pytorch.json: PyTorch's results and gradients for a few calls of each op.

The inputs are small whole numbers, so every sum in `CALLS` is exact in f16 and wider types, in any order. The results
of `ROUNDED` are not whole, and are compared within a tolerance.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

POOL = {"kernel_size": [3, 2], "stride": [2, 2], "padding": [1, 1], "dilation": [1, 2], "ceil_mode": True}
CALLS: list[tuple[str, list[list[int]], dict[str, Any]]] = [
    ("conv2d", [[2, 3, 5, 4], [4, 3, 3, 2], [4]], {"padding": [1, 1]}),
    ("conv2d", [[1, 4, 7, 6], [6, 2, 2, 3]], {"stride": [3, 2], "padding": [0, 2], "dilation": [2, 2], "groups": 2}),
    ("conv2d", [[1, 3, 6, 6], [3, 1, 3, 3], [3]], {"stride": [2, 2], "groups": 3}),
    ("conv2d", [[0, 2, 3, 3], [2, 2, 2, 2], [2]], {}),
    ("conv1d", [[2, 4, 11], [6, 2, 3], [6]], {"stride": 2, "padding": 3, "dilation": 2, "groups": 2}),
    ("conv_transpose1d", [[2, 3, 5], [3, 2, 4], [2]], {"stride": 2, "padding": 1}),
    (
        "conv_transpose1d",
        [[1, 4, 5], [4, 2, 3], [4]],
        {"stride": 4, "padding": 2, "output_padding": 3, "groups": 2, "dilation": 2},
    ),
    ("max_pool2d", [[2, 2, 5, 6]], {"kernel_size": [2, 2]}),
    ("max_pool2d", [[1, 3, 6, 7]], POOL),
    ("max_pool2d_with_indices", [[1, 3, 6, 7]], POOL),
    ("outer", [[5], [7]], {}),
    ("mv", [[6, 9], [9]], {}),
    ("flip", [[2, 3, 4, 2]], {"dims": [-2, 0]}),
    ("flip", [[]], {"dims": [0]}),
    ("conv3d", [[1, 4, 3, 3, 4], [2, 2, 2, 1, 3], [2]], {"stride": [1, 2, 2], "padding": [1, 0, 1], "groups": 2}),
    ("conv_transpose2d", [[1, 2, 3, 2], [2, 2, 3, 2], [2]], {"stride": [2, 3], "output_padding": [1, 0]}),
    ("conv_transpose3d", [[1, 2, 2, 2, 2], [2, 1, 2, 1, 2]], {"stride": [2, 1, 2], "dilation": [2, 1, 3], "groups": 2}),
    ("max_pool1d", [[1, 2, 7]], {"kernel_size": 3, "stride": 2, "padding": 1}),
    ("max_pool1d_with_indices", [[1, 2, 8]], {"kernel_size": 2, "dilation": 2, "ceil_mode": True}),
    ("max_pool3d", [[1, 2, 2, 4, 3]], {"kernel_size": [2, 2, 2], "ceil_mode": True}),
    (
        "max_pool3d_with_indices",
        [[1, 1, 3, 4, 3]],
        {"kernel_size": [2, 3, 2], "stride": [1, 2, 1], "padding": [1, 1, 0]},
    ),
]
ROUNDED: list[tuple[str, list[list[int]], dict[str, Any]]] = [
    ("attention", [[1, 2, 3, 4], [1, 2, 5, 4], [1, 2, 5, 2], [1, 2, 3, 5]], {}),
    ("attention", [[1, 4, 3, 2], [1, 2, 4, 2], [1, 2, 4, 3]], {"is_causal": True, "scale": 0.25, "enable_gqa": True}),
    ("softmax", [[2, 3, 5]], {}),
    ("layer_norm", [[3, 6], [6], [6]], {"eps": 0.5}),
    ("rms_norm", [[3, 6], [6]], {"eps": 0.5}),
    ("group_norm", [[2, 4, 2, 3], [4], [4]], {"num_groups": 2, "eps": 0.5}),
    ("avg_pool2d", [[1, 2, 5, 4]], {"kernel_size": [3, 2], "padding": [1, 1], "count_include_pad": False}),
]
# Where PyTorch's name or arguments differ.
FUNCTIONS: dict[str, Callable[..., torch.Tensor]] = {
    "attention": F.scaled_dot_product_attention,
    "softmax": lambda x: x.softmax(-1),
    "layer_norm": lambda x, *affine, eps: F.layer_norm(x, x.shape[-1:], *affine, eps),
    "rms_norm": lambda x, weight, eps: F.rms_norm(x, x.shape[-1:], weight, eps),
    "group_norm": lambda x, weight, bias, num_groups, eps: F.group_norm(x, num_groups, weight, bias, eps),
}


def whole(shape: list[int]) -> torch.Tensor:
    return torch.randint(-3, 4, shape).double()


def describe(tensor: torch.Tensor) -> dict[str, Any]:
    values = [round(value) if value.is_integer() else round(value, 7) for value in tensor.double().flatten().tolist()]
    return {"shape": list(tensor.shape), "values": values}


def case(op: str, shapes: list[list[int]], options: dict[str, Any]) -> dict[str, Any]:
    inputs = [whole(shape).requires_grad_() for shape in shapes]
    result = (FUNCTIONS.get(op) or getattr(F if hasattr(F, op) else torch, op))(*inputs, **options)
    outputs = result if isinstance(result, tuple) else (result,)
    upstream = whole(list(outputs[0].shape))
    return {
        "op": op,
        "options": options,
        "inputs": [describe(x) for x in inputs],
        "upstream": describe(upstream),
        "results": [describe(x) for x in (*outputs, *torch.autograd.grad(outputs[0], inputs, upstream))],
    }


if __name__ == "__main__":
    torch.manual_seed(0)
    cases, rounded = (
        ",\n".join(json.dumps(case(*call), separators=(",", ":")) for call in calls) for calls in (CALLS, ROUNDED)
    )
    text = f'{{"version":1,"cases":[\n{cases}\n],"rounded":[\n{rounded}\n]}}\n'
    Path(__file__).with_suffix(".json").write_text(text)
