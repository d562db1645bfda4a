"""Convolution and its transpose, for images and kernels that have their channels first."""

from collections.abc import Sequence
from typing import Any

from kelpdist import ops
from kelpdist.errors import UnsupportedError
from kelpdist.graph.tensor import Tensor
from kelpdist.importing import channels, known
from kelpdist.importing.windows import Window


def _operands(x: Tensor, kernel: Tensor, windows: list[Window]) -> tuple[Tensor, Tensor, Any]:
    """The arguments of a ``conv2d`` or ``conv3d``. Sequences are images one pixel high."""
    if x.ndim > 5:
        raise UnsupportedError(f"{x.ndim - 2} spatial axes")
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
    features = features if rank > 3 else ops.squeeze(features, 1)
    return channels.first(features if bias is None else features + bias)


def convolve(
    x: Tensor,
    kernel: Tensor,
    bias: Tensor | None,
    windows: list[Window],
    groups: int,
    same: bool = False,
) -> Tensor:
    """The kernel is (filters, channels of a group, ...). ``same`` leaves padding to the plan."""
    images, kernel, geometry = _operands(x, kernel, windows)
    if same:
        geometry["padding"] = "SAME"
    # kelpdist takes the number of groups from the shapes, so those must agree with the model's.
    (depth,) = known.fixed_sizes(kernel.sizes[-2:-1], "a kernel")
    images = ops.ensure_shape(images, [*[None] * (images.ndim - 1), depth * groups])
    op = ops.conv3d if x.ndim == 5 else ops.conv2d
    return _finished(op(images, kernel, **geometry), bias, x.ndim)


def convolve_transposed(
    x: Tensor,
    kernel: Tensor,
    bias: Tensor | None,
    windows: list[Window],
    groups: int,
    extras: Sequence[int],
) -> Tensor:
    """The kernel is (channels, filters of a group, ...). Each axis grows by one of ``extras``."""
    lengths: list[known.Size] = []
    for axis, (w, extra) in enumerate(zip(windows, extras, strict=True), 2):
        if w.before < 0 or extra - min(w.after, 0) >= w.stride:
            raise UnsupportedError("an output with more added than a stride leaves over")
        lengths.append((known.size(x, axis) - 1) * w.stride + w.span + extra - w.before - w.after)
    windows = [w._replace(after=max(w.after, 0)) for w in windows]
    features, kernel, geometry = _operands(x, kernel, windows)
    lengths = [1] * (4 - x.ndim) + lengths
    shape = [known.size(x, 0), *lengths, known.size(kernel, kernel.ndim - 2) * groups]
    op = ops.conv3d_transpose if x.ndim == 5 else ops.conv2d_transpose
    return _finished(op(features, kernel, shape, **geometry), bias, x.ndim)
