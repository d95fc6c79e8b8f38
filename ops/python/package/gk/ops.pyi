# Generated from the specs by `python -m gk._stubs`.

from collections.abc import Sequence
from typing import Literal, overload

from torch import Tensor

def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None = None,
    keep: Tensor | None = None,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """`softmax(scale * query @ key.mT + bias) @ value`, as `torch.nn.functional.scaled_dot_product_attention`.
    A query that sees no key gives zeros.

    Args:
        query: `[..B, H, S, D]`. `S` queries for each of `H` heads.
        key: `[..B, G, L, D]`. `L` keys for each of `G` heads.
        value: `[..B, G, L, E]`. A value for each key.
        bias: `[..B, H, S, L]`. What is added to each score.
        keep: `[..B, H, S, L]`. Whether each query sees each key.
        is_causal: Whether query `i` sees only the keys up to `i`.
        scale: NaN stands for `1 / sqrt(D)`.
        enable_gqa: Whether neighbouring query heads may share a key head.

    Returns:
        output: `[..B, H, S, E]`.
    """

def avg_pool2d(
    input: Tensor,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | Sequence[int] = 0,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """The mean of each window, as `torch.nn.functional.avg_pool2d`.

    Args:
        input: `[N, C, H, W]`. A batch of images.
        kernel_size: The taps of a window.
        stride: The step between windows.
        padding: Zeros on each side of the image.
        ceil_mode: Whether to keep a last window that does not fit whole.
        count_include_pad: Whether those zeros count towards a mean.
        divisor_override: What to divide each sum by in place of its count, unless this is 0.

    Returns:
        output: `[N, C, P, Q]`.
    """

def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | str = 0,
    dilation: int | Sequence[int] = 1,
    groups: int | Sequence[int] = 1,
    padding_end: int | Sequence[int] | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """1-D convolution, as `torch.nn.functional.conv1d`.

    Args:
        input: `[N, C, L]`. A batch of signals.
        weight: `[K, Cg, R]`. One filter for each output channel, over the input channels of its group.
        bias: `[K]`. Added to each output channel.
        stride: The step between windows.
        padding: Zeros before the signal.
        dilation: The step between a window's taps.
        groups: How many independent groups the channels form.
        padding_end: Zeros after the signal.

    Returns:
        output: `[N, K, P]`.
    """

def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | str = 0,
    dilation: int | Sequence[int] = 1,
    groups: int | Sequence[int] = 1,
    padding_end: int | Sequence[int] | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """2-D convolution, as `torch.nn.functional.conv2d`.

    Args:
        input: `[N, C, H, W]`. A batch of images.
        weight: `[K, Cg, R, S]`. One filter for each output channel, over the input channels of its group.
        bias: `[K]`. Added to each output channel.
        stride: The step between windows.
        padding: Zeros above and to the left of the image.
        dilation: The step between a window's taps.
        groups: How many independent groups the channels form.
        padding_end: Zeros below and to the right of the image.

    Returns:
        output: `[N, K, P, Q]`.
    """

def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | str = 0,
    dilation: int | Sequence[int] = 1,
    groups: int | Sequence[int] = 1,
    padding_end: int | Sequence[int] | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """3-D convolution, as `torch.nn.functional.conv3d`.

    Args:
        input: `[N, C, D, H, W]`. A batch of volumes.
        weight: `[K, Cg, F, R, S]`. One filter for each output channel, over the input channels of its group.
        bias: `[K]`. Added to each output channel.
        stride: The step between windows.
        padding: Zeros before the volume, along each axis.
        dilation: The step between a window's taps.
        groups: How many independent groups the channels form.
        padding_end: Zeros after the volume, along each axis.

    Returns:
        output: `[N, K, O, P, Q]`.
    """

def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    output_padding: int | Sequence[int] = 0,
    groups: int | Sequence[int] = 1,
    dilation: int | Sequence[int] = 1,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """1-D transposed convolution, as `torch.nn.functional.conv_transpose1d`.

    Args:
        input: `[N, C, L]`. A batch of signals.
        weight: `[Cw, Kg, R]`. One filter for each input channel, over the output channels of its group.
        bias: `[bias_K]`. Added to each output channel.
        stride: How far apart neighbouring inputs land in the output.
        padding: Positions cropped from each end of the output.
        output_padding: Positions added back at the end of the output.
        groups: How many independent groups the channels form.
        dilation: The step between a filter's taps.

    Returns:
        output: `[N, K, M]`.
    """

def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    output_padding: int | Sequence[int] = 0,
    groups: int | Sequence[int] = 1,
    dilation: int | Sequence[int] = 1,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """2-D transposed convolution, as `torch.nn.functional.conv_transpose2d`.

    Args:
        input: `[N, C, H, W]`. A batch of images.
        weight: `[Cw, Kg, R, S]`. One filter for each input channel, over the output channels of its group.
        bias: `[bias_K]`. Added to each output channel.
        stride: How far apart neighbouring inputs land in the output.
        padding: Positions cropped from each side of the output.
        output_padding: Positions added back at the end of each axis of the output.
        groups: How many independent groups the channels form.
        dilation: The step between a filter's taps.

    Returns:
        output: `[N, K, P, Q]`.
    """

def conv_transpose3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    output_padding: int | Sequence[int] = 0,
    groups: int | Sequence[int] = 1,
    dilation: int | Sequence[int] = 1,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """3-D transposed convolution, as `torch.nn.functional.conv_transpose3d`.

    Args:
        input: `[N, C, D, H, W]`. A batch of volumes.
        weight: `[Cw, Kg, F, R, S]`. One filter for each input channel, over the output channels of its group.
        bias: `[bias_K]`. Added to each output channel.
        stride: How far apart neighbouring inputs land in the output.
        padding: Positions cropped from each side of the output.
        output_padding: Positions added back at the end of each axis of the output.
        groups: How many independent groups the channels form.
        dilation: The step between a filter's taps.

    Returns:
        output: `[N, K, O, P, Q]`.
    """

def flip(
    input: Tensor,
    dims: int | Sequence[int],
    *,
    out: Tensor | None = None,
) -> Tensor:
    """A copy with some dimensions reversed, as `torch.flip`.

    Args:
        input: `[..D]`. A tensor of any rank and type.
        dims: The dimensions to reverse. Negative ones count from the end.

    Returns:
        output: `[..D]`.
    """

@overload
def max_pool1d(
    input: Tensor,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    ceil_mode: bool = False,
    return_indices: Literal[False] = False,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """The greatest value of each window, as `torch.nn.functional.max_pool1d`.

    Args:
        input: `[N, C, L]`. A batch of signals.
        kernel_size: The taps of a window.
        stride: The step between windows.
        padding: How far windows may reach outside the signal, at each end.
        dilation: The step between a window's taps.
        ceil_mode: Whether to keep a last window that does not fit whole.

    Returns:
        output: `[N, C, P]`.
    """

@overload
def max_pool1d(
    input: Tensor,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    ceil_mode: bool = False,
    *,
    return_indices: Literal[True],
    out: tuple[Tensor, Tensor] | None = None,
) -> tuple[Tensor, Tensor]:
    """The greatest value of each window, as `torch.nn.functional.max_pool1d`.

    Args:
        input: `[N, C, L]`. A batch of signals.
        kernel_size: The taps of a window.
        stride: The step between windows.
        padding: How far windows may reach outside the signal, at each end.
        dilation: The step between a window's taps.
        ceil_mode: Whether to keep a last window that does not fit whole.

    Returns:
        output: `[N, C, P]`.
    """

def max_pool1d_with_indices(
    input: Tensor,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    out: tuple[Tensor, Tensor] | None = None,
) -> tuple[Tensor, Tensor]:
    """The greatest value of each window and its place, as `torch.nn.functional.max_pool1d_with_indices`.

    The first of equal values wins, and the last NaN beats all. A window wholly in the padding gives `-inf` and -1.

    Args:
        input: `[N, C, L]`. A batch of signals.
        kernel_size: The taps of a window.
        stride: The step between windows.
        padding: How far windows may reach outside the signal, at each end.
        dilation: The step between a window's taps.
        ceil_mode: Whether to keep a last window that does not fit whole.

    Returns:
        output: `[N, C, P]`.
        indices: `[N, C, P]`.
    """

@overload
def max_pool2d(
    input: Tensor,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    ceil_mode: bool = False,
    return_indices: Literal[False] = False,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """The greatest value of each window, as `torch.nn.functional.max_pool2d`.

    Args:
        input: `[N, C, H, W]`. A batch of images.
        kernel_size: The taps of a window.
        stride: The step between windows.
        padding: How far windows may reach outside the image, on each side.
        dilation: The step between a window's taps.
        ceil_mode: Whether to keep a last window that does not fit whole.

    Returns:
        output: `[N, C, P, Q]`.
    """

@overload
def max_pool2d(
    input: Tensor,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    ceil_mode: bool = False,
    *,
    return_indices: Literal[True],
    out: tuple[Tensor, Tensor] | None = None,
) -> tuple[Tensor, Tensor]:
    """The greatest value of each window, as `torch.nn.functional.max_pool2d`.

    Args:
        input: `[N, C, H, W]`. A batch of images.
        kernel_size: The taps of a window.
        stride: The step between windows.
        padding: How far windows may reach outside the image, on each side.
        dilation: The step between a window's taps.
        ceil_mode: Whether to keep a last window that does not fit whole.

    Returns:
        output: `[N, C, P, Q]`.
    """

def max_pool2d_with_indices(
    input: Tensor,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    out: tuple[Tensor, Tensor] | None = None,
) -> tuple[Tensor, Tensor]:
    """The greatest value of each window and its place, `h * W + w`, as `torch.nn.functional.max_pool2d_with_indices`.

    The first of equal values wins, and the last NaN beats all. A window wholly in the padding gives `-inf` and -1.

    Args:
        input: `[N, C, H, W]`. A batch of images.
        kernel_size: The taps of a window.
        stride: The step between windows.
        padding: How far windows may reach outside the image, on each side.
        dilation: The step between a window's taps.
        ceil_mode: Whether to keep a last window that does not fit whole.

    Returns:
        output: `[N, C, P, Q]`.
        indices: `[N, C, P, Q]`.
    """

@overload
def max_pool3d(
    input: Tensor,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    ceil_mode: bool = False,
    return_indices: Literal[False] = False,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """The greatest value of each window, as `torch.nn.functional.max_pool3d`.

    Args:
        input: `[N, C, D, H, W]`. A batch of volumes.
        kernel_size: The taps of a window.
        stride: The step between windows.
        padding: How far windows may reach outside the volume, on each side.
        dilation: The step between a window's taps.
        ceil_mode: Whether to keep a last window that does not fit whole.

    Returns:
        output: `[N, C, O, P, Q]`.
    """

@overload
def max_pool3d(
    input: Tensor,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    ceil_mode: bool = False,
    *,
    return_indices: Literal[True],
    out: tuple[Tensor, Tensor] | None = None,
) -> tuple[Tensor, Tensor]:
    """The greatest value of each window, as `torch.nn.functional.max_pool3d`.

    Args:
        input: `[N, C, D, H, W]`. A batch of volumes.
        kernel_size: The taps of a window.
        stride: The step between windows.
        padding: How far windows may reach outside the volume, on each side.
        dilation: The step between a window's taps.
        ceil_mode: Whether to keep a last window that does not fit whole.

    Returns:
        output: `[N, C, O, P, Q]`.
    """

def max_pool3d_with_indices(
    input: Tensor,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    out: tuple[Tensor, Tensor] | None = None,
) -> tuple[Tensor, Tensor]:
    """The greatest value of each window and its place, `(d * H + h) * W + w`, as
    `torch.nn.functional.max_pool3d_with_indices`.

    The first of equal values wins, and the last NaN beats all. A window wholly in the padding gives `-inf` and -1.

    Args:
        input: `[N, C, D, H, W]`. A batch of volumes.
        kernel_size: The taps of a window.
        stride: The step between windows.
        padding: How far windows may reach outside the volume, on each side.
        dilation: The step between a window's taps.
        ceil_mode: Whether to keep a last window that does not fit whole.

    Returns:
        output: `[N, C, O, P, Q]`.
        indices: `[N, C, O, P, Q]`.
    """

def mv(
    input: Tensor,
    vec: Tensor,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """The product of a matrix and a vector, as `torch.mv`.

    Args:
        input: `[M, N]`. The matrix.
        vec: `[N]`. One value for each column.

    Returns:
        output: `[M]`.
    """

def layer_norm(
    input: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-05,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Gives the last dimension a mean of 0 and a variance of 1, as `torch.nn.functional.layer_norm`.

    Args:
        input: `[..D, N]`. The rows to normalize.
        weight: `[N]`. What each column is multiplied by afterwards.
        bias: `[N]`. What is added to each column last.
        eps: What is added to the variance.

    Returns:
        output: `[..D, N]`.
    """

def rms_norm(
    input: Tensor,
    weight: Tensor | None = None,
    eps: float = 1.1920928955078125e-07,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Gives the last dimension a root mean square of 1, as `torch.nn.functional.rms_norm`.

    Args:
        input: `[..D, N]`. The rows to normalize.
        weight: `[N]`. What each column is multiplied by afterwards.
        eps: What is added to the mean square. The default is the epsilon of f32.

    Returns:
        output: `[..D, N]`.
    """

def group_norm(
    input: Tensor,
    num_groups: int | Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-05,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Gives each group of channels a mean of 0 and a variance of 1, as `torch.nn.functional.group_norm`.

    Args:
        input: `[N, C, ..D]`. A batch of `N` samples with `C` channels.
        num_groups: How many groups the channels form.
        weight: `[C]`. What each channel is multiplied by afterwards.
        bias: `[C]`. What is added to each channel last.
        eps: What is added to the variance.

    Returns:
        output: `[N, C, ..D]`.
    """

def outer(
    input: Tensor,
    vec2: Tensor,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """The outer product of two vectors, as `torch.outer`. Both are cast to their common type first.

    Args:
        input: `[M]`. One value for each row.
        vec2: `[N]`. One value for each column.

    Returns:
        output: `[M, N]`.
    """

def softmax(
    input: Tensor,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Softmax along the last dimension, as `torch.softmax(input, -1)`.

    Args:
        input: `[..D, N]`. The scores.

    Returns:
        output: `[..D, N]`.
    """
