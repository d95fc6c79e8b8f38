"""All that the extension module asks of PyTorch. Each call of an op uses these, so they are the cheapest."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad as forward_ad

DTYPES = {
    "Bool": torch.bool,
    "U8": torch.uint8,
    "I8": torch.int8,
    "I16": torch.int16,
    "I32": torch.int32,
    "I64": torch.int64,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "F32": torch.float32,
    "F64": torch.float64,
    "C64": torch.complex64,
    "C128": torch.complex128,
}
"""PyTorch's name for each element type of the IR."""

OPAQUE_DTYPES = [
    dtype
    for dtype in dict.fromkeys(value for value in vars(torch).values() if isinstance(value, torch.dtype))
    if dtype not in DTYPES.values() and not str(dtype).startswith("torch.q")
]
"""Those that an op over `any` moves as integers of the same size. A quantized tensor is more than its elements."""

PLAIN_TYPES = (Tensor, torch.nn.Parameter)

# If one of these is true, something must see the call in the dispatcher.
INTERCEPTORS = (
    torch._C._is_torch_function_mode_enabled,
    torch._C._len_torch_dispatch_stack,
    torch._C._are_functorch_transforms_active,
    torch._C._is_tracing,
)
DETERMINISTIC = (torch._C._get_deterministic_algorithms, torch._C._get_cudnn_deterministic)

# These pick PyTorch's own kernel for an op, and with it the strides of its results.
CPU_BACKENDS: list[Callable[[], Any]] = [
    torch._C._get_mkldnn_enabled,
    torch._C._get_nnpack_enabled,
    torch.get_num_threads,
    partial(torch.is_autocast_enabled, "cpu"),
]
CUDA_BACKENDS = [
    getattr(torch._C, name) for name in ("_get_cudnn_enabled", "_get_cudnn_depthwise_kernel") if hasattr(torch._C, name)
]

is_grad_enabled = torch.is_grad_enabled
is_autocast_enabled = torch._C._is_any_autocast_enabled
# Unlike `allow_tf32`, this follows both of PyTorch's ways to ask for TF32, and does not raise when they are mixed.
fp32_precision = torch._C._get_fp32_precision_getter

# A build of PyTorch without CUDA has none of these, and no tensor that would call for them.
current_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)
enter_device = getattr(torch._C, "_cuda_exchangeDevice", None)
leave_device = getattr(torch._C, "_cuda_maybeExchangeDevice", None)


def allocator(device: str) -> Callable[..., Any]:
    """`empty_strided` on the current device of a type: Inductor's, which skips the dispatcher, if it is there."""

    def public(shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> Tensor:
        return torch.empty_strided(shape, strides, dtype=dtype, device=device)

    return getattr(getattr(torch._C._dynamo, "guards", None), f"_empty_strided_{device}", public)


empty_cpu, empty_cuda = allocator("cpu"), allocator("cuda")
