"""Small networks with the patterns of real ones, each with the shapes of its inputs."""

import torch
import torch.nn.functional as F
from torch import nn


class Net(nn.Module):
    """A function of its layers and its inputs."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, *inputs):
        return self.function(*self.layers, *inputs)


def normed(*args, **options):
    convolution = nn.Conv2d(*args, bias=False, **options)
    return nn.Sequential(convolution, nn.BatchNorm2d(convolution.out_channels))


def residual():
    layers = normed(3, 4, 3, padding=1), normed(4, 6, 3, 2, 1), normed(3, 6, 1, 2)
    return Net(lambda a, b, skip, x: (b(a(x).relu()) + skip(x)).relu(), *layers), [(2, 3, 7, 8)]


def inverted_residual():
    def function(a, b, gate, c, x):
        y = F.hardswish(b(F.relu6(a(x))))
        return x + c(y * gate(y.mean((2, 3), keepdim=True)).sigmoid())

    layers = normed(3, 6, 1), normed(6, 6, 3, padding=1, groups=6), nn.Conv2d(6, 6, 1), normed(6, 3, 1)
    return Net(function, *layers), [(3, 3, 5, 4)]


def convnext():
    def function(depthwise, norm, up, down, x):
        return x + down(F.gelu(up(norm(depthwise(x).permute(0, 2, 3, 1))))).permute(0, 3, 1, 2) * 0.5

    layers = nn.Conv2d(4, 4, 3, padding=1, groups=4), nn.LayerNorm(4), nn.Linear(4, 8), nn.Linear(8, 4)
    return Net(function, *layers), [(2, 4, 5, 3)]


def unet():
    def function(down, norm, middle, up, last, x, time):
        y = down(x) + time[:, :, None, None]
        y = up(y + middle(F.silu(norm(y))), output_size=x.shape[2:])
        return last(F.interpolate(torch.cat([y, x], 1), scale_factor=2)).tanh()

    middle = nn.GroupNorm(2, 6), nn.Conv2d(6, 6, 3, padding=2, dilation=2)
    layers = nn.Conv2d(2, 6, 3, 2, 1), *middle, nn.ConvTranspose2d(6, 4, 3, 2, 1, groups=2), nn.Conv2d(6, 2, (1, 2))
    return Net(function, *layers), [(1, 2, 8, 6), (1, 6)]


def vocoder():
    def function(up, a, b, x):
        y = up(F.leaky_relu(x, 0.1))
        value, gate = b(F.leaky_relu(y, 0.1)).chunk(2, 1)
        return (y + a(F.leaky_relu(y, 0.1)) + value * gate.sigmoid()) / 3

    layers = nn.ConvTranspose1d(4, 3, 6, 3, 2), nn.Conv1d(3, 3, 3, padding=3, dilation=3), nn.Conv1d(3, 6, 1)
    return Net(function, *layers), [(2, 4, 5)]


def volumes():
    layers = nn.Conv3d(2, 4, 2, (1, 2, 1), groups=2), nn.InstanceNorm3d(4), nn.ConvTranspose3d(4, 3, 2, 2, dilation=2)
    return Net(lambda a, norm, b, x: F.elu(b(norm(a(x)))), *layers), [(2, 2, 3, 4, 3)]


def transformer():
    def function(q, out, gate, up, down, x):
        heads = q(x).unflatten(2, (2, -1)).transpose(1, 2)
        scores = (heads @ heads.mT * 0.3).masked_fill(torch.ones(5, 5, device=x.device).triu(1).bool(), -1e4)
        x = x + out((scores.softmax(-1) @ heads).transpose(1, 2).flatten(2))
        return x + down(F.silu(gate(x)) * up(x))

    layers = [nn.Linear(*sizes) for sizes in [(6, 6), (6, 6), (6, 10), (6, 10), (10, 6)]]
    return Net(function, *layers), [(3, 5, 6)]


def awkward():
    """Uses of a product that must stay outside its group, or that see its strides."""

    def function(a, b, x):
        y = a(x)
        mirrored, returning = y + y.mT, y * y.cumsum(1)
        strided = b(x).relu()[:, 1:].as_strided((2, 2, 4), (48, 16, 1), 16) + a(x.sin()).as_strided((4,), (5,))
        return mirrored, returning, strided, (y > 0) & (y < 1), y.double().exp(), y.exp(), y.exp(), y.reshape(6, -1) + 1

    return Net(function, nn.Conv2d(2, 3, 1), nn.Conv2d(2, 3, 1)), [(2, 2, 4, 4)]


MODELS = [residual, inverted_residual, convnext, unet, vocoder, volumes, transformer, awkward]
