"""Convolutions from real models, with the work around them."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from ..case import Case, Tensors, op
from .inputs import Sizes, bias, nhwc, normal, weight

FAMILY = "dot-models"


def image(n: int, c: int, side: int) -> Tensor:
    return nhwc(normal(n, c, side, side))


def skip_conv(n: int, c: int, skipped: int, k: int, side: int) -> Case:
    return Case(
        FAMILY,
        "skip-concat-conv2d-nhwc",
        lambda: (image(n, c, side), image(n, skipped, side), nhwc(weight(k, c + skipped, 3, 3)), bias(k)),
        op("model_convolutions.skip_conv2d"),
        lambda x, skip, w, b: F.conv2d(torch.cat([x, skip], 1), w, b, padding=1),
    )


def padded_conv(mode: str, n: int, c: int, side: int) -> Case:
    return Case(
        FAMILY,
        f"{mode}-pad-conv2d-nhwc",
        lambda: (image(n, c, side), nhwc(weight(c, c, 3, 3)), bias(c)),
        op(f"model_convolutions.{mode}_conv2d"),
        lambda x, w, b: F.conv2d(F.pad(x, (1, 1, 1, 1), mode), w, b),
    )


def replicate_conv(n: int, c: int, length: int, dilation: int) -> Case:
    return Case(
        FAMILY,
        "replicate-pad-conv1d",
        lambda: (normal(n, c, length), weight(c, c, 3), bias(c)),
        op("model_convolutions.replicate_conv1d", dilation),
        lambda x, w, b: F.conv1d(F.pad(x, (dilation, dilation), "replicate"), w, b, dilation=dilation).relu(),
    )


def downsample_conv(n: int, c: int, side: int) -> Case:
    return Case(
        FAMILY,
        "if-pad-strided-conv2d-nhwc",
        lambda: (image(n, c, side), nhwc(weight(c, c, 3, 3)), bias(c)),
        op("model_convolutions.downsample_conv2d"),
        lambda x, w, b: F.conv2d(F.pad(x, (0, 1, 0, 1)), w, b, stride=2),
    )


def group_norm_conv(n: int, c: int, groups: int, side: int) -> Case:
    def draw() -> Tensors:
        mean, rstd = normal(n, groups, scale=0.3), normal(n, groups, scale=0.1, shift=1)
        return normal(n, c, side, side), mean, rstd, normal(c), normal(c), weight(c, c, 3, 3), bias(c)

    def expression(x: Tensor, mean: Tensor, rstd: Tensor, gain: Tensor, shift: Tensor, w: Tensor, b: Tensor) -> Tensor:
        normalised = ((x.view(n, groups, -1) - mean[:, :, None]) * rstd[:, :, None]).view_as(x)
        return F.conv2d(F.silu(normalised * gain[:, None, None] + shift[:, None, None]), w, b, padding=1)

    ours = op("model_convolutions.group_norm_silu_conv2d")
    return Case(FAMILY, "group-norm-silu-conv2d-nchw", draw, ours, expression)


def leaky_conv_transpose(n: int, c: int, k: int, length: int, stride: int) -> Case:
    return Case(
        FAMILY,
        "leaky-relu-conv-transpose1d",
        lambda: (normal(n, c, length), weight(c, k, 2 * stride), bias(k)),
        op("model_convolutions.leaky_conv_transpose1d", stride, stride // 2),
        lambda x, w, b: F.conv_transpose1d(F.leaky_relu(x, 0.1), w, b, stride, stride // 2),
    )


def gated_conv(n: int, c: int, length: int, taps: int, dilation: int) -> Case:
    def draw() -> Tensors:
        return normal(n, c, length), weight(c, c, taps), weight(c, c, taps)

    def expression(x: Tensor, w_filter: Tensor, w_gate: Tensor) -> Tensor:
        x = F.pad(x, ((taps - 1) * dilation, 0))
        return F.conv1d(x, w_filter, dilation=dilation).tanh() * F.conv1d(x, w_gate, dilation=dilation).sigmoid()

    return Case(FAMILY, "wavenet-gated-conv1d", draw, op("model_convolutions.gated_conv1d", dilation), expression)


def excite_conv(n: int, c: int, k: int, side: int) -> Case:
    return Case(
        FAMILY,
        "squeeze-excite-conv2d-nhwc",
        lambda: (image(n, c, side), normal(n, c), nhwc(weight(k, c, 1, 1)), bias(k)),
        op("model_convolutions.excite_conv2d"),
        lambda x, excitation, w, b: F.conv2d(x * excitation.sigmoid()[:, :, None, None], w, b),
    )


def unshuffle_conv(n: int, c: int, k: int, side: int, factor: int) -> Case:
    return Case(
        FAMILY,
        "pixel-unshuffle-conv2d-nchw",
        lambda: (normal(n, c, side, side), weight(k, c * factor**2, 3, 3), bias(k)),
        op("model_convolutions.unshuffle_conv2d", factor),
        lambda x, w, b: F.conv2d(F.pixel_unshuffle(x, factor), w, b, padding=1),
    )


def subpixel_conv(n: int, c: int, side: int) -> Case:
    return Case(
        FAMILY,
        "subpixel-conv2d-nhwc",
        lambda: (image(n, c, side), nhwc(weight(4 * c, c, 3, 3))),
        op("model_convolutions.subpixel_conv2d"),
        lambda x, w: F.pixel_shuffle(F.conv2d(x, w, padding=1), 2),
    )


def grouped_conv(n: int, c: int, groups: int, side: int) -> Case:
    return Case(
        FAMILY,
        "divided-groups-conv2d-nhwc",
        lambda: (image(n, c, side), nhwc(weight(c, c // groups, 3, 3))),
        op("model_convolutions.grouped_conv2d"),
        lambda x, w: F.conv2d(x, w, padding=1, groups=groups).relu(),
    )


def shortcut_conv(n: int, c: int, skipped: int, side: int) -> Case:
    return Case(
        FAMILY,
        "projected-shortcut-conv2d-nhwc",
        lambda: (image(n, c, side), image(n, skipped, side), nhwc(weight(c, c, 3, 3)), weight(c, skipped)),
        op("model_convolutions.shortcut_conv2d"),
        lambda x, skip, w, v: F.conv2d(x, w, padding=1) + F.conv2d(skip, v[:, :, None, None]),
    )


def cases(size: Sizes) -> Iterator[Case]:
    yield skip_conv(*size((2, 640, 320, 320, 64), (2, 4, 3, 5, 6)))  # Stable Diffusion's UNet
    yield padded_conv("reflect", *size((4, 256, 64), (2, 4, 5)))  # CycleGAN
    yield padded_conv("circular", *size((2, 320, 64), (2, 4, 5)))  # Stable Diffusion's UNet
    yield replicate_conv(*size((64, 512, 300, 2), (2, 4, 9, 2)))  # x-vectors
    yield downsample_conv(*size((1, 256, 256), (2, 4, 6)))  # Stable Diffusion's autoencoder
    yield group_norm_conv(*size((4, 320, 32, 64), (2, 6, 3, 5)))  # Stable Diffusion's UNet
    yield leaky_conv_transpose(*size((4, 256, 128, 2048, 8), (2, 4, 3, 5, 4)))  # HiFi-GAN V1
    yield gated_conv(*size((4, 256, 8000, 3, 16), (2, 4, 11, 3, 2)))
    yield excite_conv(*size((128, 960, 160, 14), (2, 6, 4, 3)))  # EfficientNetV2-S
    yield unshuffle_conv(*size((8, 3, 320, 512, 8), (2, 3, 4, 6, 2)))  # T2I-Adapter
    yield subpixel_conv(*size((4, 64, 128), (2, 4, 5)))  # EDSR
    yield grouped_conv(*size((32, 512, 32, 14), (2, 6, 3, 5)))  # ResNeXt-50
    yield shortcut_conv(*size((2, 640, 320, 32), (2, 4, 3, 5)))  # Stable Diffusion's UNet
