"""Rules for convolution and pooling. ONNX has channels first, so each sits between transposes.

onnxruntime cancels those that meet. It cannot convolve or average in float64, so there the places
of the window are slices, which are multiplied and added up.
"""

import functools
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from kelpdist.graph.dtypes import FLOAT64
from kelpdist.graph.shapes import Dims, Shape
from kelpdist.graph.tensor import Tensor
from kelpdist.onnx.exporting.arranging import entries
from kelpdist.onnx.exporting.builder import CannotExport, Rule, Size, Value
from kelpdist.ops.sliding import reach

Margins = list[tuple[Any, Any]]


def _margins(node: Tensor, sizes: Sequence[Any], window: Dims) -> Margins:
    """As ``sliding.margins``. Only "same" with a stride depends on sizes, which may be open."""
    padding = node.attrs["padding"]
    if padding != "same":
        return [(0, 0)] * len(window) if padding == "valid" else list(padding)
    margins: Margins = []
    spans = map(reach, window, node.attrs.get("dilations", (1, 1)))
    for size, span, stride in zip(sizes, spans, node.attrs["strides"], strict=True):
        total = span - 1 if 1 in (stride, span) else span - 1 - (size - 1) % stride
        if isinstance(total, Value):
            total = total.op("Max", total.like(0))
            margins.append((total / 2, total - total / 2))
        else:
            margins.append((max(total, 0) // 2, max(total, 0) - max(total, 0) // 2))
    return margins


def _are_numbers(margins: Margins) -> bool:
    return not any(isinstance(count, Value) for pair in margins for count in pair)


def _framed(x: Value, margins: Margins, value: float = 0) -> Value:
    return x.padded([(0, 0), *margins, (0, 0)], value)


def _channels_first(kind: str, x: Value, *kernel: Value, margins: Margins, **attrs: Any) -> Value:
    rank, pads = len(margins), [pair[side] for side in (0, 1) for pair in margins]
    kernels = (each.transposed(rank + 1, rank, *range(rank)) for each in kernel)
    y = x.transposed(0, rank + 1, *range(1, rank + 1)).op(kind, *kernels, pads=pads, **attrs)
    return y.transposed(0, *range(2, rank + 2), 1)


def _taps(frame: Value, window: Dims, strides: Dims, dilations: Dims = (1, 1)) -> Iterator[Value]:
    cuts = [
        [(at * gap, (at + 1 - length) * gap or 2**62, axis, stride) for at in range(length)]
        for axis, (length, stride, gap) in enumerate(
            zip(window, strides, dilations, strict=True), 1
        )
    ]
    return (frame.sliced(*place) for place in itertools.product(*cuts))


def _kernel_and_groups(node: Tensor, images: Shape) -> tuple[Dims, int]:
    kernel, channels = node.inputs[1], images[-1]
    if channels is None or None in kernel.sizes:
        raise CannotExport("needs to know its channels and its kernel's shape")
    return kernel.dims, channels // kernel.dims[-2]


def _convolved_by_hand(
    frame: Value, kernel: Value, dims: Dims, groups: int, **steps: Dims
) -> Value:
    *window, depth, filters = dims
    places = kernel.reshaped([-1, depth, groups, filters // groups])
    terms = []
    for at, pixels in enumerate(_taps(frame, tuple(window), **steps)):
        if not at:
            grid = pixels.sizes((None,) * (len(dims) - 1))
        weights = places.op("Gather", frame.builder.constant(np.int64(at))).transposed(1, 0, 2)
        terms.append(pixels.reshaped([-1, groups, depth]).transposed(1, 0, 2).op("MatMul", weights))
    return functools.reduce(operator.add, terms).transposed(1, 0, 2).reshaped([*grid, filters])


def _convolution(node: Tensor, x: Value, kernel: Value) -> Value:
    images = node.inputs[0].sizes
    dims, groups = _kernel_and_groups(node, images)
    margins = _margins(node, x.sizes(images)[1:-1], dims[:-2])
    steps = {name: node.attrs[name] for name in ("strides", "dilations")}
    if x.dtype == FLOAT64:
        return _convolved_by_hand(_framed(x, margins), kernel, dims, groups, **steps)
    if not _are_numbers(margins):
        x, margins = _framed(x, margins), [(0, 0)] * len(margins)
    return _channels_first("Conv", x, kernel, margins=margins, group=groups, **steps)


def _transposed_convolution(node: Tensor, x: Value, kernel: Value, shape: Value) -> Value:
    """All that the kernel reaches, cut down or padded to the size that is asked for."""
    dims, groups = _kernel_and_groups(node, node.sizes)
    strides, dilations = node.attrs["strides"], node.attrs["dilations"]
    given, wanted = x.sizes(node.inputs[0].sizes), entries(node.inputs[2], shape)[1:-1]
    rank, spans = len(strides), list(map(reach, dims[:-2], dilations))
    cuts = [
        (before, (given[at + 1] - 1) * strides[at] + spans[at] - before - wanted[at])
        for at, (before, _) in enumerate(_margins(node, wanted, dims[:-2]))
    ]
    attrs = {"strides": strides, "dilations": dilations, "group": groups}
    if x.dtype == FLOAT64:
        frame = _framed(_spread_out(x, given, strides), [(n - 1, n - 1) for n in spans])
        kernel, dims = _turned(kernel, dims, groups)
        steps = {"strides": (1,) * rank, "dilations": dilations}
        whole = _convolved_by_hand(frame, kernel, dims, groups, **steps)
    elif _are_numbers(cuts):
        margins = [(before, max(after, 0)) for before, after in cuts]
        attrs["output_padding"] = [max(-after, 0) for _, after in cuts]
        return _channels_first("ConvTranspose", x, kernel, margins=margins, **attrs)
    else:
        whole = _channels_first("ConvTranspose", x, kernel, margins=[(0, 0)] * rank, **attrs)
    longer = _framed(whole, [(0, stride - 1) for stride in strides])
    kept = ((before, before + wanted[at], at + 1, 1) for at, (before, _) in enumerate(cuts))
    return longer.sliced(*kept)


def _spread_out(x: Value, sizes: Sequence[Size], strides: Dims) -> Value:
    """With ``stride - 1`` zeros between the pixels."""
    gaps = [pair for stride in strides for pair in ((0, 0), (0, stride - 1))]
    x = _framed(x.unsqueezed(*range(2, len(gaps) + 1, 2)), gaps)
    x = x.reshaped([sizes[0], *map(operator.mul, sizes[1:-1], strides), sizes[-1]])
    return x.sliced(*((0, 1 - n, axis, 1) for axis, n in enumerate(strides, 1) if n > 1))


def _turned(kernel: Value, dims: Dims, groups: int) -> tuple[Value, Dims]:
    """Upside down, and with each group's channels and filters in each other's place."""
    *window, depth, filters = dims
    kernel = kernel.sliced(*((-1, -(2**62), axis, -1) for axis in range(len(window))))
    kernel = kernel.reshaped([-1, depth, groups, filters // groups]).transposed(0, 3, 2, 1)
    dims = *window, filters // groups, groups * depth
    return kernel.reshaped(dims), dims


def _pool_geometry(node: Tensor, x: Value) -> tuple[Margins, dict[str, Dims]]:
    window = node.attrs["window"]
    margins = _margins(node, x.sizes(node.inputs[0].sizes)[1:3], window)
    return margins, {"kernel_shape": window, "strides": node.attrs["strides"]}


def _max_pool(node: Tensor, x: Value) -> Value:
    margins, attrs = _pool_geometry(node, x)
    if not _are_numbers(margins):
        x, margins = _framed(x, margins, -np.inf), [(0, 0)] * 2
    return _channels_first("MaxPool", x, margins=margins, **attrs)


def _avg_pool(node: Tensor, x: Value) -> Value:
    margins, attrs = _pool_geometry(node, x)
    if x.dtype != FLOAT64 and _are_numbers(margins):
        return _channels_first("AveragePool", x, margins=margins, **attrs)

    def sums(images: Value) -> Value:
        return functools.reduce(operator.add, _taps(_framed(images, margins), *attrs.values()))

    plane = x.builder.vector([1, *x.sizes(node.inputs[0].sizes)[1:3], 1])
    return sums(x) / sums(x.like(1).op("Expand", plane))


RULES: dict[str, Rule] = {
    "conv2d": _convolution,
    "conv3d": _convolution,
    "conv2d_transpose": _transposed_convolution,
    "conv3d_transpose": _transposed_convolution,
    "max_pool": _max_pool,
    "avg_pool": _avg_pool,
}
