"""PyTorch's ops in terms of gk's. Each function takes the arguments of the op that it is named after."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

Sizes = Sequence[int]


class Step(NamedTuple):
    """A call of one of gk's ops."""

    op: str
    sources: tuple[int | None, ...]
    """For each of its tensors, the place among the arguments of PyTorch's op."""
    scalars: tuple[Any, ...] = ()


class Translation(NamedTuple):
    """A call of one of PyTorch's ops."""

    steps: Sequence[Step | None]
    """Their outputs are its results. An absent step stands for a result that is not wanted."""
    forward: Step | None = None
    """For a gradient, the call that it is of. The first argument must have the shape of that call's output."""
    unbatched: bool = False
    """Whether gk's ops need one more dimension in front of each tensor."""
    backend: Callable[[], Hashable] = lambda: None
    """What picks PyTorch's kernel, if the sizes have a part in that."""

    @property
    def main(self) -> Step:
        """The call that gives the name, and says which types gk takes."""
        return self.forward or next(step for step in self.steps if step)


def convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
) -> Translation | None:
    def backend() -> Hashable:
        options = stride, padding, dilation, transposed, output_padding, groups
        # Some backends run one group at a time, and a group of one channel has no clear layout.
        return torch._C._select_conv_backend(input, weight, bias, *options), weight.shape[0] == groups

    if weight.dim() not in (3, 4, 5):
        return None
    name = f"conv{'_transpose' * transposed}{weight.dim() - 2}d"
    rest = (output_padding, groups, dilation) if transposed else (dilation, groups, padding)
    return Translation([Step(name, (0, 1, 2), (stride, padding, *rest))], backend=backend)


def convolution_backward(
    dy: Tensor,
    input: Tensor,
    weight: Tensor,
    bias_sizes: Sizes | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
    wanted: Sequence[bool],
) -> Translation | None:
    forward = convolution(input, weight, None, stride, padding, dilation, transposed, output_padding, groups)
    if forward is None:
        return None
    # A derived op takes `dy` and then the forward op's arguments.
    name, _, scalars = forward.main
    steps = [Step(f"{name}_backward_{x}", (0, 1, 2, None), scalars) for x in ("input", "weight")]
    steps.append(Step("channel_sum", (0,)))
    return Translation(
        [step if flag else None for step, flag in zip(steps, wanted, strict=True)],
        forward=forward.main._replace(sources=(1, 2, None)),
        backend=forward.backend,
    )


def max_pool(rank: int, suffix: str = "") -> Callable[..., Translation]:
    """A max pool, with or without indices. The dispatcher leaves out trailing arguments that have defaults."""

    def translate(
        input: Tensor,
        kernel_size: Sizes,
        stride: Sizes = (),
        padding: Sizes = (0,),
        dilation: Sizes = (1,),
        ceil_mode: bool = False,
    ) -> Translation:
        scalars = kernel_size, stride or kernel_size, padding, dilation, ceil_mode
        return Translation([Step(f"max_pool{rank}d{suffix}", (0,), scalars)], unbatched=input.dim() == rank + 1)

    return translate


def max_pool_backward(rank: int) -> Callable[..., Translation]:
    def translate(dy: Tensor, input: Tensor, *options_and_indices: Any) -> Translation:
        forward = max_pool(rank)(input, *options_and_indices[:-1])
        step = Step(f"max_pool{rank}d_backward", (0, 7, 1), forward.main.scalars[:-1])
        return Translation([step], forward.main._replace(sources=(1,)), forward.unbatched)

    return translate


def avg_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Translation | None:
    if divisor_override == 0:  # which gk takes for none, and PyTorch refuses
        return None
    scalars = kernel_size, stride or kernel_size, padding, ceil_mode, count_include_pad, divisor_override or 0
    return Translation([Step("avg_pool2d", (0,), scalars)], unbatched=input.dim() == 3)


def avg_pool2d_backward(dy: Tensor, input: Tensor, *options: Any) -> Translation | None:
    if (forward := avg_pool2d(input, *options)) is None:
        return None
    step = Step("avg_pool2d_backward", (0, 1), forward.main.scalars)
    return Translation([step], forward.main._replace(sources=(1,)), forward.unbatched)


def flip(input: Tensor, dims: Sizes) -> Translation:
    return Translation([Step("flip", (0,), (dims,))])


def mv(input: Tensor, vec: Tensor) -> Translation:
    return Translation([Step("mv", (0, 1))])


def outer(input: Tensor, vec2: Tensor) -> Translation:
    return Translation([Step("outer", (0, 1))])
