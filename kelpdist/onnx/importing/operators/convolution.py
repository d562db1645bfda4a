"""Convolution along one or two axes, and its transpose."""

from typing import Any

from kelpdist import ops
from kelpdist.errors import ShapeError, UnsupportedError
from kelpdist.graph.tensor import Tensor
from kelpdist.onnx.importing import channels, known
from kelpdist.onnx.importing.converters import converts
from kelpdist.onnx.importing.operators.windows import (
    AutoPad,
    Numbers,
    Window,
    auto_padded,
    windows_of,
)


def _window_lengths(x: Tensor, kernel: Tensor, stated: Numbers) -> list[int]:
    if x.ndim > 4:
        raise UnsupportedError(f"{x.ndim - 2} spatial axes")
    lengths = stated or known.fixed_sizes(kernel.sizes[2:], "a kernel")
    ops.ensure_shape(kernel, [None, None, *lengths])
    return lengths


def _planar(x: Tensor, kernel: Tensor, windows: list[Window]) -> tuple[Tensor, Tensor, Any]:
    """The images, kernel and geometry of a ``conv2d``. Sequences are images one pixel high."""
    images, kernel = channels.last(x), channels.transposed(kernel, [*range(2, x.ndim), 1, 0])
    if x.ndim == 3:
        images, kernel = ops.expand_dims(images, 1), ops.expand_dims(kernel, 0)
        windows = [Window(1), *windows]
    geometry = {
        "strides": [window.stride for window in windows],
        "padding": [(window.before, window.after) for window in windows],
        "dilations": [window.dilation for window in windows],
    }
    return images, kernel, geometry


def _finished(features: Tensor, bias: Tensor | None, rank: int) -> Tensor:
    features = features if rank == 4 else ops.squeeze(features, 1)
    return channels.first(features if bias is None else features + bias)


@converts("Conv", weights=(1, 2))
def convolution(
    x: Tensor,
    kernel: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Numbers = None,
    group: int = 1,
    kernel_shape: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Tensor:
    windows = windows_of(x, _window_lengths(x, kernel, kernel_shape), strides, dilations, pads)
    left_to_plan = auto_pad == "SAME_UPPER"
    windows = windows if left_to_plan else auto_padded(x, windows, auto_pad)
    images, kernel, geometry = _planar(x, kernel, windows)
    if left_to_plan:
        geometry["padding"] = "SAME"
    # kelpdist takes the number of groups from the shapes, so those must agree with the file's.
    (depth,) = known.fixed_sizes(kernel.sizes[2:3], "a kernel")
    images = ops.ensure_shape(images, [None, None, None, depth * group])
    return _finished(ops.conv2d(images, kernel, **geometry), bias, x.ndim)


@converts("ConvTranspose", weights=(1, 2))
def transposed_convolution(
    x: Tensor,
    kernel: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Numbers = None,
    group: int = 1,
    kernel_shape: Numbers = None,
    output_padding: Numbers = None,
    output_shape: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Tensor:
    windows = windows_of(x, _window_lengths(x, kernel, kernel_shape), strides, dilations, pads)
    extras = output_padding or [0] * len(windows)
    if len(extras) != len(windows) or len(output_shape or windows) != len(windows):
        raise ShapeError(f"its output_padding and output_shape do not fit {x.shape}.")
    lengths: list[known.Size] = []
    for at, (window, extra) in enumerate(zip(windows, extras, strict=True)):
        full = (known.size(x, 2 + at) - 1) * window.stride + window.span + extra
        if output_shape:
            if isinstance(full, Tensor):
                raise UnsupportedError("output_shape for images whose sizes are not fixed")
            window = window.padded_by(full - output_shape[at], auto_pad == "SAME_UPPER")
        elif auto_pad.startswith("SAME"):
            window = window.padded_by(window.span + extra - window.stride, auto_pad == "SAME_UPPER")
        if window.before < 0 or extra - min(window.after, 0) >= window.stride:
            raise UnsupportedError("an output with more added than a stride leaves over")
        windows[at] = window._replace(after=max(window.after, 0))
        lengths.append(full - window.before - window.after)
    features, kernel, geometry = _planar(x, kernel, windows)
    lengths = [1] * (4 - x.ndim) + lengths
    shape = [known.size(x, 0), *lengths, known.size(kernel, 2) * group]
    return _finished(ops.conv2d_transpose(features, kernel, shape, **geometry), bias, x.ndim)
