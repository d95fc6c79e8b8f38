"""Layers of real models that speed is judged on."""

from typing import NamedTuple


class Conv2d(NamedTuple):
    n: int
    c: int
    size: int
    k: int
    r: int
    stride: int
    pad: int
    dil: int
    groups: int
    bias: bool


CONV2D = {
    "resnet-stem": Conv2d(64, 3, 224, 64, 7, 2, 3, 1, 1, False),
    "resnet-3x3-56": Conv2d(64, 64, 56, 64, 3, 1, 1, 1, 1, False),
    "resnet-3x3-28": Conv2d(64, 128, 28, 128, 3, 1, 1, 1, 1, False),
    "resnet-3x3-14": Conv2d(64, 256, 14, 256, 3, 1, 1, 1, 1, False),
    "resnet-3x3-7": Conv2d(64, 512, 7, 512, 3, 1, 1, 1, 1, False),
    "resnet-3x3-s2": Conv2d(64, 128, 56, 128, 3, 2, 1, 1, 1, False),
    "resnet-1x1-56": Conv2d(64, 64, 56, 256, 1, 1, 0, 1, 1, False),
    "resnet-1x1-14": Conv2d(64, 1024, 14, 256, 1, 1, 0, 1, 1, False),
    "resnet-1x1-s2": Conv2d(64, 256, 56, 512, 1, 2, 0, 1, 1, False),
    "resnet-batch1": Conv2d(1, 256, 14, 256, 3, 1, 1, 1, 1, False),
    "vae-512ch": Conv2d(1, 512, 128, 512, 3, 1, 1, 1, 1, True),
    "vae-128ch": Conv2d(1, 128, 512, 128, 3, 1, 1, 1, 1, True),
    "unet-320ch": Conv2d(8, 320, 64, 320, 3, 1, 1, 1, 1, True),
    "deeplab-dilated": Conv2d(8, 2048, 65, 256, 3, 1, 12, 12, 1, False),
    "resnext-grouped": Conv2d(64, 256, 28, 256, 3, 1, 1, 1, 32, False),
    "mobilenet-depthwise": Conv2d(64, 144, 56, 144, 3, 1, 1, 1, 144, False),
    "convnext-depthwise": Conv2d(64, 96, 56, 96, 7, 1, 3, 1, 96, True),
    "vit-patches": Conv2d(64, 3, 224, 768, 16, 16, 0, 1, 1, True),
}

# The layers with one group and many channels.
CONV2D_DENSE = [name for name, layer in CONV2D.items() if layer.groups == 1 and layer.c > 3]

# The conv2d layers that are also timed in f32, and those timed backwards.
CONV2D_F32 = ["resnet-3x3-56", "resnet-3x3-14", "resnet-1x1-56", "vae-512ch"]
CONV2D_BACKWARD = [name for name in CONV2D if name not in ("resnet-batch1", "vae-128ch", "deeplab-dilated")]


class Conv1d(NamedTuple):
    n: int
    c: int
    length: int
    k: int
    r: int
    stride: int
    pad: int
    dil: int


CONV1D = {
    "hifigan-residual": Conv1d(8, 128, 55104, 128, 7, 1, 9, 3),
    "dac-residual": Conv1d(1, 768, 6896, 768, 7, 1, 27, 9),
    "whisper-stem": Conv1d(16, 768, 3000, 768, 3, 2, 1, 1),
}


class ConvTranspose1d(NamedTuple):
    n: int
    c: int
    length: int
    k: int
    r: int
    stride: int
    pad: int
    output_pad: int
    groups: int


CONV_TRANSPOSE1D = {
    "hifigan-1": ConvTranspose1d(1, 512, 861, 256, 16, 8, 4, 0, 1),
    "hifigan-2": ConvTranspose1d(16, 256, 6888, 128, 16, 8, 4, 0, 1),
    "hifigan-4": ConvTranspose1d(16, 64, 110208, 32, 4, 2, 1, 0, 1),
    "encodec-2": ConvTranspose1d(8, 256, 6000, 128, 10, 5, 0, 0, 1),
    "dac-1": ConvTranspose1d(4, 1536, 862, 768, 16, 8, 4, 0, 1),
    "snac-3": ConvTranspose1d(1, 384, 49000, 192, 6, 3, 2, 1, 1),
    "mimi-streaming": ConvTranspose1d(1, 512, 16, 256, 12, 6, 0, 0, 1),
    "kokoro-depthwise": ConvTranspose1d(8, 1090, 400, 1090, 3, 2, 1, 1, 1090),
}


class MaxPool2d(NamedTuple):
    n: int
    c: int
    size: int
    r: int
    stride: int
    pad: int
    ceil_mode: bool


MAX_POOL2D = {
    "resnet": MaxPool2d(64, 64, 112, 3, 2, 1, False),
    "vgg": MaxPool2d(32, 128, 112, 2, 2, 0, False),
    "googlenet-ceil": MaxPool2d(64, 192, 56, 3, 2, 0, True),
    "yolo-sppf": MaxPool2d(64, 512, 20, 5, 1, 2, False),
}


class Layer(NamedTuple):
    """A call of a convolution or a pool, of any rank."""

    input: tuple[int, ...]
    weight: tuple[int, ...] | None
    arguments: tuple[int | tuple[int, ...], ...]


# By op. A convolution's arguments are its stride and padding, and a pool's start with its kernel size.
LAYERS = {
    "conv3d": {
        "video-vae-128ch": Layer((1, 128, 9, 128, 128), (128, 128, 3, 3, 3), (1, 1)),
        "video-vae-512ch": Layer((1, 512, 5, 32, 32), (512, 512, 3, 3, 3), (1, 1)),
        "unet3d-32ch": Layer((2, 32, 64, 64, 64), (32, 32, 3, 3, 3), (1, 1)),
        "unet3d-down": Layer((2, 64, 32, 32, 32), (128, 64, 3, 3, 3), (2, 1)),
        "videomae-patches": Layer((8, 3, 16, 224, 224), (768, 3, 2, 16, 16), ((2, 16, 16), 0)),
    },
    "conv_transpose2d": {
        "dcgan-512ch": Layer((128, 512, 4, 4), (512, 256, 4, 4), (2, 1)),
        "dcgan-128ch": Layer((128, 128, 16, 16), (128, 64, 4, 4), (2, 1)),
        "dcgan-rgb": Layer((128, 64, 32, 32), (64, 3, 4, 4), (2, 1)),
        "unet-up": Layer((8, 256, 64, 64), (256, 128, 2, 2), (2, 0)),
    },
    "conv_transpose3d": {
        "unet3d-up-64ch": Layer((2, 64, 32, 32, 32), (64, 32, 2, 2, 2), (2, 0)),
        "voxel-gan-256ch": Layer((32, 256, 8, 8, 8), (256, 128, 4, 4, 4), (2, 1)),
    },
    "max_pool1d": {
        "m5-speech": Layer((256, 128, 2000), None, (4, 4, 0)),
        "ecg-resnet": Layer((256, 64, 2500), None, (3, 2, 1)),
    },
    "max_pool3d": {
        "unet3d": Layer((2, 64, 64, 64, 64), None, (2, 2, 0)),
        "i3d": Layer((8, 64, 16, 112, 112), None, ((1, 3, 3), (1, 2, 2), (0, 1, 1))),
    },
    "avg_pool2d": {
        "densenet": Layer((64, 128, 56, 56), None, (2, 2, 0)),
        "inception": Layer((64, 288, 35, 35), None, (3, 1, 1)),
    },
}

OUTER = {"square": (8192, 8192), "tall": (1 << 20, 48), "odd": (5333, 4097)}

# name: (shape, dims, dtype)
FLIP: dict[str, tuple[tuple[int, ...], tuple[int, ...], str]] = {
    "mirror": ((64, 3, 512, 512), (3,), "float16"),
    "bgr-to-rgb": ((16, 1080, 1920, 3), (3,), "uint8"),
    "rotate-180": ((64, 256, 55, 55), (2, 3), "float32"),
    "reverse-time": ((32, 2048, 768), (1,), "bfloat16"),
    "filters": ((1280, 1280, 3, 3), (2, 3), "float16"),
    "vector": ((50_000_001,), (0,), "float32"),
}
