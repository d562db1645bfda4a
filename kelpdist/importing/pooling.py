"""Pooling: by kelpdist's own ops where they fit, and else one axis after the other."""

import functools
from collections.abc import Callable

import numpy as np

from kelpdist import ops
from kelpdist.errors import UnsupportedError
from kelpdist.graph.tensor import Tensor
from kelpdist.importing import channels, known
from kelpdist.importing.windows import Window
from kelpdist.ops.indexing import along
from kelpdist.ops.reductions import value_range


def _rounded_up(x: Tensor, windows: list[Window], ceil_mode: bool) -> list[Window]:
    """Pad for one more window where pixels are left over, unless it would start beyond them."""
    if not ceil_mode or all(window.stride == 1 for window in windows):
        return windows
    rounded = []
    for size, w in zip(
        known.fixed_sizes(x.sizes[2:], "ceil_mode for images"), windows, strict=True
    ):
        room = size + w.before + w.after - w.span
        start = room + -room % w.stride
        if start == 0 and w.dilation == 1:  # The only window may be far larger than the image.
            w = w._replace(length=w.length + room, stride=1)
        elif start < size + w.before:
            w = w._replace(after=w.after + start - room)
        rounded.append(w)
    return rounded


def _margins(windows: list[Window]) -> list[tuple[int, int]]:
    if any(min(window.before, window.after) < 0 for window in windows):
        raise UnsupportedError("negative pads")
    return [(0, 0), *((window.before, window.after) for window in windows), (0, 0)]


def _is_plain(images: Tensor, windows: list[Window]) -> bool:
    fit = all(w.dilation == 1 and max(w.before, w.after) < w.length for w in windows)
    return fit and images.ndim <= 5 and images.dtype.kind == "f"


def _plain(pool: Callable[..., Tensor], images: Tensor, windows: list[Window]) -> Tensor:
    if images.ndim == 3:
        return ops.squeeze(_plain(pool, ops.expand_dims(images, 1), [Window(1), *windows]), 1)
    lengths, strides = [w.length for w in windows], [w.stride for w in windows]
    return pool(images, lengths, strides, _margins(windows))


def _combined(
    join: Callable[[Tensor, Tensor], Tensor], images: Tensor, windows: list[Window], filling: float
) -> Tensor:
    images = ops.pad(images, _margins(windows), constant_values=filling)
    for axis, w in enumerate(windows, 1):
        starts = range(0, w.span, w.dilation)
        taps = (slice(start, start + 1 - w.span or None, w.stride) for start in starts)
        images = functools.reduce(join, [images[along(axis, tap)] for tap in taps])
    return images


def maxima(x: Tensor, windows: list[Window], ceil_mode: bool) -> Tensor:
    images, windows = channels.last(x), _rounded_up(x, windows, ceil_mode)
    if _is_plain(images, windows):
        pool = ops.max_pool3d if x.ndim == 5 else ops.max_pool
        return channels.first(_plain(pool, images, windows))
    return channels.first(_combined(ops.maximum, images, windows, value_range(x.dtype)[0]))


def sums(x: Tensor, windows: list[Window], ceil_mode: bool) -> Tensor:
    return channels.first(
        _combined(ops.add, channels.last(x), _rounded_up(x, windows, ceil_mode), 0)
    )


def averages(x: Tensor, stated: list[Window], ceil_mode: bool, count_include_pad: bool) -> Tensor:
    images, windows = channels.last(x), _rounded_up(x, stated, ceil_mode)
    if count_include_pad and windows != stated and any(w.dilation > 1 for w in windows):
        # ONNX's tests count the part of a dilated window that overhangs, and onnxruntime does not.
        raise UnsupportedError("dilations together with ceil_mode and count_include_pad")
    if count_include_pad and np.any(_margins(stated)):
        # The stated padding becomes pixels. What rounding up adds never counts.
        images = ops.pad(images, _margins(stated))
        pairs = zip(windows, stated, strict=True)
        windows = [w._replace(before=0, after=w.after - old.after) for w, old in pairs]
    if _is_plain(images, windows):
        pool = ops.avg_pool3d if x.ndim == 5 else ops.avg_pool
        return channels.first(_plain(pool, images, windows))
    ones = ops.ones([1, *known.sizes(images)[1:-1], 1], x.dtype)
    totals, counts = (_combined(ops.add, each, windows, 0) for each in (images, ones))
    return channels.first(totals / counts)
