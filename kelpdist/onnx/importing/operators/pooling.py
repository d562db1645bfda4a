"""Pooling over windows, and over whole images."""

from kelpdist import ops
from kelpdist.graph.tensor import Tensor
from kelpdist.importing import channels, pooling
from kelpdist.onnx.importing.converters import converts
from kelpdist.onnx.importing.operators.windows import AutoPad, Numbers, auto_padded, windows_of


# `storage_order` concerns only the output of indices, which is refused.
@converts("MaxPool")
def max_pool(
    x: Tensor,
    *,
    kernel_shape: list[int],
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Numbers = None,
    pads: Numbers = None,
    storage_order: int = 0,
    strides: Numbers = None,
) -> Tensor:
    del storage_order
    windows = auto_padded(x, windows_of(x, kernel_shape, strides, dilations, pads), auto_pad)
    return pooling.maxima(x, windows, bool(ceil_mode))


@converts("AveragePool")
def average_pool(
    x: Tensor,
    *,
    kernel_shape: list[int],
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Tensor:
    stated = auto_padded(x, windows_of(x, kernel_shape, strides, dilations, pads), auto_pad)
    return pooling.averages(x, stated, bool(ceil_mode), bool(count_include_pad))


@converts("LpPool")
def norm_pool(
    x: Tensor,
    *,
    kernel_shape: list[int],
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Numbers = None,
    p: int = 2,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Tensor:
    windows = auto_padded(x, windows_of(x, kernel_shape, strides, dilations, pads), auto_pad)
    powers = channels.elementwise(lambda x: abs(x) ** p, [x])
    sums = pooling.sums(powers, windows, bool(ceil_mode))
    return channels.elementwise(lambda x: x ** (1 / p), [sums])


@converts("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return channels.reduced(ops.reduce_mean, x, range(2, x.ndim))


@converts("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return channels.reduced(ops.reduce_max, x, range(2, x.ndim))
