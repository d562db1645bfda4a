"""Windows that slide over images or volumes: what convolution and pooling share."""

import itertools
import numbers
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from kelpdist.errors import ArgumentError, ShapeError
from kelpdist.graph.dtypes import Array
from kelpdist.graph.placement import Labels
from kelpdist.graph.shapes import Dims, Shape
from kelpdist.graph.sites import user_site

# What is added before and after each spatial axis. A name is specialized to numbers.
Margins: TypeAlias = tuple[tuple[int, int], ...]
Padding: TypeAlias = str | Margins

# A pair (before, after) for each axis.
MarginsLike: TypeAlias = Sequence[Sequence[int]] | Array
# "SAME", "VALID", or [before, after] for each spatial axis.
PaddingLike: TypeAlias = str | MarginsLike
# One number for both axes of an image, (height, width), or [1, height, width, 1].
PairLike: TypeAlias = int | Sequence[int] | Array
# One number for all axes of a volume, (depth, height, width), or [1, depth, height, width, 1].
TripleLike: TypeAlias = int | Sequence[int] | Array

BY_IMAGE: Labels = ("image", None, None, None)
# For messages, by the number of spatial axes.
AXES = {1: "steps", 2: "height, width", 3: "depth, height, width"}
NOUNS = {2: "images", 3: "volumes"}
SIDES = {2: "[top, bottom], [left, right]", 3: "[front, back], [top, bottom], [left, right]"}


def is_count(value: Any, minimum: int) -> bool:
    whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    return whole and value >= minimum


def per_axis(name: str, value: Any, rank: int) -> Dims:
    """A user's number for each spatial axis: n, (h, w) or TensorFlow's [1, h, w, 1]."""
    sizes = list(value) if isinstance(value, (list, tuple)) or np.ndim(value) else [value]
    if len(sizes) == rank + 2 and sizes[0] == sizes[-1] == 1:
        sizes = sizes[1:-1]
    if len(sizes) not in (1, rank) or not all(is_count(size, 1) for size in sizes):
        raise ArgumentError(
            f"At {user_site()}: {name} must be a whole number of at least 1, or such numbers as "
            f"({AXES[rank]}) or [1, {AXES[rank]}, 1]; got {value!r}."
        )
    return tuple(map(int, sizes * (rank // len(sizes))))


def as_margins(pairs: Any) -> Margins | None:
    """A list of (before, after) as tuples, or ``None`` if it is anything else."""
    try:
        listed = [(before, after) for before, after in pairs]
    except (TypeError, ValueError):
        return None
    valid = all(is_count(count, 0) for pair in listed for count in pair)
    return tuple((int(before), int(after)) for before, after in listed) if valid else None


def as_padding(padding: Any, rank: int) -> Padding:
    if isinstance(padding, str) and padding.lower() in ("same", "valid"):
        return padding.lower()
    pairs = as_margins(padding) or ()
    if len(pairs) == rank + 2 and pairs[0] == pairs[-1] == (0, 0):
        pairs = pairs[1:-1]
    if len(pairs) != rank:
        raise ArgumentError(
            f"At {user_site()}: padding must be 'SAME', 'VALID' or [{SIDES[rank]}], "
            f"got {padding!r}."
        )
    return pairs


def reach(window: int, dilation: int) -> int:
    """How many pixels a window spans, with the gaps."""
    return (window - 1) * dilation + 1


def margins(
    images: Dims, window: Dims, strides: Dims, padding: Padding, dilations: Dims = ()
) -> Margins:
    """As in TensorFlow, "same" pads for ``ceil(size / stride)`` windows, any odd pixel last."""
    if not isinstance(padding, str):
        return padding
    totals = [
        max(reach(length, dilation) - 1 - (size - 1) % stride, 0) if padding == "same" else 0
        for size, length, stride, dilation in zip(
            images[1:-1], window, strides, dilations or (1,) * len(window), strict=True
        )
    ]
    return tuple((total // 2, total - total // 2) for total in totals)


def grid(
    images: Shape, window: Shape, strides: Dims, padding: Padding, dilations: Dims = ()
) -> Shape:
    """How many windows fit along each spatial axis."""
    rank = len(strides)
    noun, dilations = NOUNS[rank], dilations or (1,) * rank
    if len(images) != rank + 2:
        raise ShapeError(f"expected {noun} of (batch, {AXES[rank]}, channels), got {images}.")
    counts: list[int | None] = []
    for axis, (size, length) in enumerate(zip(images[1:-1], window, strict=True)):
        if size is None or length is None:
            counts.append(None)
            continue
        span = reach(length, dilations[axis])
        if isinstance(padding, str):
            added = span - 1 if padding == "same" else 0
        else:
            added = sum(padding[axis])
        if size + added < span or not length:
            dilated = f" with the dilations {dilations}" if max(dilations) > 1 else ""
            raise ShapeError(
                f"a window of {tuple(window)}{dilated} does not fit into {noun} of shape {images} "
                f"with the padding {padding!r}. Use larger {noun}, a smaller window or padding."
            )
        counts.append((size + added - span) // strides[axis] + 1)
    return tuple(counts)


def framed(images: Array, padding: Margins, value: Any = 0) -> Array:
    (top, bottom), (left, right) = padding
    count, height, width, channels = images.shape
    shape = count, top + height + bottom, left + width + right, channels
    frame = np.full(shape, value, images.dtype)
    unframed(frame, padding)[...] = images
    return frame


def unframed(frame: Array, padding: Margins) -> Array:
    (top, bottom), (left, right) = padding
    return frame[:, top : frame.shape[1] - bottom, left : frame.shape[2] - right]


def taps(frame: Array, window: Dims, strides: Dims, dilations: Dims = (1, 1)) -> Iterator[Array]:
    """For each place in the window, row by row, a view of the pixels that it passes over."""
    cuts = [
        [slice(at * gap, size - (length - 1 - at) * gap, stride) for at in range(length)]
        for size, length, stride, gap in zip(
            frame.shape[1:3], window, strides, dilations, strict=True
        )
    ]
    return (frame[:, rows, columns] for rows, columns in itertools.product(*cuts))
