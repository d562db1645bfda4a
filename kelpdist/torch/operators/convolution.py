"""Convolution along one to three axes, and its transpose."""

from collections.abc import Callable, Sequence
from typing import Any

from kelpdist import ops
from kelpdist.graph.tensor import Tensor
from kelpdist.importing.convolution import convolve, convolve_transposed
from kelpdist.importing.windows import Window
from kelpdist.torch.rules import Call, translates, with_sizes

Numbers = Sequence[int]


def per_axis(numbers: Numbers, rank: int) -> list[int]:
    return list(numbers) * rank if len(numbers) == 1 else list(numbers)


def windows_of(
    lengths: Numbers, strides: Numbers, padding: Numbers, dilations: Numbers
) -> list[Window]:
    columns = (per_axis(each, len(lengths)) for each in (strides, dilations, padding, padding))
    return [Window(*row) for row in zip(lengths, *columns, strict=True)]


def batched(function: Callable[[Tensor], Tensor], x: Tensor, rank: int) -> Tensor:
    """Apply a function of a batch of images with ``rank`` axes to a batch, or to one image."""
    return function(x) if x.ndim == rank + 2 else ops.squeeze(function(ops.expand_dims(x, 0)), 0)


@translates("convolution", fixed_options=True)
def convolution(
    call: Call,
    x: Tensor,
    kernel: Tensor,
    bias: Tensor | None,
    strides: Numbers,
    padding: Numbers | str,
    dilations: Numbers,
    is_transposed: bool,
    extras: Numbers,
    groups: int,
) -> Tensor:
    sizes = [int(size) for size in call.arguments[1].shape]
    kernel, rank = with_sizes(kernel, [*sizes]), kernel.ndim - 2
    windows = windows_of(
        sizes[2:], strides, [0] if isinstance(padding, str) else padding, dilations
    )
    if padding == "same":
        windows = [window.padded_by(window.span - 1, odd_one_last=True) for window in windows]
    if is_transposed:
        extras = per_axis(extras, rank)
        return batched(
            lambda x: convolve_transposed(x, kernel, bias, windows, groups, extras), x, rank
        )
    return batched(lambda x: convolve(x, kernel, bias, windows, groups), x, rank)


@translates("conv1d conv2d conv3d conv1d.padding conv2d.padding conv3d.padding", fixed_options=True)
def forward(
    call: Call,
    x: Tensor,
    kernel: Tensor,
    bias: Tensor | None = None,
    strides: Numbers = (1,),
    padding: Any = (0,),
    dilations: Numbers = (1,),
    groups: int = 1,
) -> Tensor:
    return convolution(call, x, kernel, bias, strides, padding, dilations, False, (0,), groups)


@translates("conv_transpose1d conv_transpose2d.input conv_transpose3d.input", fixed_options=True)
def transpose(
    call: Call,
    x: Tensor,
    kernel: Tensor,
    bias: Tensor | None = None,
    strides: Numbers = (1,),
    padding: Numbers = (0,),
    extras: Numbers = (0,),
    groups: int = 1,
    dilations: Numbers = (1,),
) -> Tensor:
    return convolution(call, x, kernel, bias, strides, padding, dilations, True, extras, groups)
