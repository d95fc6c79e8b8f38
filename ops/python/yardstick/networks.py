"""The models that `end_to_end.py` times. All have random weights."""

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn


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


def two_convolutions(c: int, k: int) -> nn.Module:
    return nn.Sequential(
        *(m for a in (c, k) for m in (nn.Conv2d(a, k, 3, padding=1, bias=False), nn.BatchNorm2d(k), nn.ReLU()))
    )


class UNet(nn.Module):
    """One level of a U-Net, which holds the levels below it."""

    def __init__(self, c: int, k: int, depth: int) -> None:
        super().__init__()
        self.down = two_convolutions(c, k)
        below = UNet(k, 2 * k, depth - 1) if depth > 1 else two_convolutions(k, 2 * k)
        self.below = nn.Sequential(nn.MaxPool2d(2), below, nn.ConvTranspose2d(2 * k, k, 2, stride=2))
        self.up = two_convolutions(2 * k, k)

    def forward(self, x: Tensor) -> Any:
        x = self.down(x)
        return self.up(torch.cat([x, self.below(x)], 1))


def unet() -> nn.Module:
    return nn.Sequential(UNet(3, 64, 4), nn.Conv2d(64, 2, 1))


def generator() -> nn.Module:
    """DCGAN's, for images of 64 x 64."""
    layers: list[nn.Module] = [nn.Linear(128, 1024 * 4 * 4, bias=False), nn.Unflatten(1, (1024, 4, 4))]
    for c, k in ((1024, 512), (512, 256), (256, 128), (128, 3)):
        layers += [nn.BatchNorm2d(c), nn.ReLU(), nn.ConvTranspose2d(c, k, 4, 2, 1, bias=False)]
    return nn.Sequential(*layers, nn.Tanh())


class Encoder(nn.Module):
    """Gives the last hidden state of a model from transformers."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Any:
        return self.model(x).last_hidden_state


def library(name: str) -> Any:
    """Imports a library only for the models that need it."""
    return importlib.import_module(name)


def torchvision(name: str) -> Any:
    return library("torchvision.models").get_model(name)


def timm(name: str) -> Any:
    """Without its classifier, whose first weights can be zeros."""
    return library("timm").create_model(name, num_classes=0)


def transformers(name: str, **sizes: Any) -> Any:
    model = getattr(library("transformers"), name)
    return model(model.config_class(**sizes))


def hifigan() -> Any:
    sizes = {"upsample_rates": [8, 8, 2, 2], "upsample_kernel_sizes": [16, 16, 4, 4], "initializer_range": 0.03}
    return transformers("SpeechT5HifiGan", **sizes)


class Model(NamedTuple):
    build: Callable[[], Any]
    shape: tuple[int, ...] = (64, 3, 224, 224)
    training: bool = False


MODELS = {
    "main/resnet50": Model(partial(torchvision, "resnet50")),
    "main/resnet50-training": Model(partial(torchvision, "resnet50"), training=True),
    "main/convnext-t": Model(partial(torchvision, "convnext_tiny")),
    "main/mobilenet-v2": Model(partial(torchvision, "mobilenet_v2")),
    "main/vae-decoder": Model(vae_decoder, (1, 4, 64, 64)),
    "main/hifigan": Model(hifigan, (8, 800, 80)),
    "more/vgg16": Model(partial(torchvision, "vgg16")),
    "more/efficientnet-b0": Model(partial(torchvision, "efficientnet_b0")),
    "more/r3d-18": Model(partial(torchvision, "r3d_18"), (16, 3, 16, 112, 112)),
    "more/vit-b": Model(partial(timm, "vit_base_patch16_224")),
    "more/mlp-mixer-b": Model(partial(timm, "mixer_b16_224")),
    "more/resnext26": Model(partial(timm, "resnext26ts"), (64, 3, 256, 256)),
    "more/unet": Model(unet, (8, 3, 256, 256)),
    "more/dcgan-training": Model(generator, (128, 128), training=True),
    "more/wav2vec2": Model(lambda: Encoder(transformers("Wav2Vec2Model")), (8, 160_000)),
    "more/whisper-encoder": Model(lambda: Encoder(transformers("WhisperModel").encoder), (16, 80, 3000)),
}
