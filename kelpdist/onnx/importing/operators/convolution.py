"""Convolution along one, two or three axes, and its transpose."""

from kelpdist import ops
from kelpdist.errors import ShapeError
from kelpdist.graph.tensor import Tensor
from kelpdist.importing import known
from kelpdist.importing.convolution import convolve, convolve_transposed
from kelpdist.onnx.importing.converters import converts
from kelpdist.onnx.importing.operators.windows import AutoPad, Numbers, auto_padded, windows_of


def _window_lengths(x: Tensor, kernel: Tensor, stated: Numbers) -> list[int]:
    lengths = stated or known.fixed_sizes(kernel.sizes[2:], "a kernel")
    ops.ensure_shape(kernel, [None, None, *lengths])
    return lengths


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
    return convolve(x, kernel, bias, windows, group, same=left_to_plan)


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
    for at, (window, extra) in enumerate(zip(windows, extras, strict=True)):
        if output_shape:
            (size,) = known.fixed_sizes(x.sizes[2 + at :][:1], "output_shape for images")
            total = (size - 1) * window.stride + window.span + extra - output_shape[at]
            windows[at] = window.padded_by(total, auto_pad == "SAME_UPPER")
        elif auto_pad.startswith("SAME"):
            total = window.span + extra - window.stride
            windows[at] = window.padded_by(total, auto_pad == "SAME_UPPER")
    return convolve_transposed(x, kernel, bias, windows, group, extras)
