"""Max and average pooling of images and volumes. Padding never counts as a pixel."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from kelpdist.errors import ArgumentError, ShapeError
from kelpdist.graph import dtypes
from kelpdist.graph.dtypes import Array
from kelpdist.graph.placement import by_labels
from kelpdist.graph.primitive import Primitive
from kelpdist.graph.shapes import Dims, Shape
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.ops import sliding, static
from kelpdist.ops.identity import ensure_shape
from kelpdist.ops.reshaping import merge_axes, reshape
from kelpdist.ops.sliding import BY_IMAGE, Margins, PaddingLike, PairLike, TripleLike
from kelpdist.ops.sources import common_dtype, convert_to_tensor

_by_image = by_labels(lambda node: ([BY_IMAGE] * len(node.inputs), BY_IMAGE))


def _pooled_shape(images: Tensor, *others: Tensor, **geometry: Any) -> Shape:
    sizes = (None,) * 4 if images.shape is None else images.shape
    height, width = sliding.grid(sizes, **geometry)
    return sizes[0], height, width, sizes[3]


def _specialized_geometry(node: Tensor, images: Dims) -> dict[str, Any]:
    return node.attrs | {"padding": sliding.margins(images, **node.attrs)}


def _with_margins(node: Tensor) -> Tensor | None:
    if not isinstance(node.attrs["padding"], str):
        return None
    return node.primitive(*node.inputs, **_specialized_geometry(node, node.inputs[0].dims))


def _max_pool(images: Array, padding: Margins, **steps: Dims) -> Array:
    frame = sliding.framed(images, padding, -np.inf)
    return functools.reduce(np.maximum, sliding.taps(frame, **steps))


def _winners(images: Array, padding: Margins, **steps: Dims) -> Iterator[Array]:
    """For each place in the window, where it holds the window's first maximum or first NaN."""
    maxima = _max_pool(images, padding, **steps)
    real = sliding.taps(sliding.framed(np.ones(images.shape, bool), padding, False), **steps)
    undecided = np.ones(maxima.shape, bool)
    for pixels in sliding.taps(sliding.framed(images, padding), **steps):
        wins = undecided & next(real) & ((pixels == maxima) | np.isnan(pixels))
        undecided &= ~wins
        yield wins


def _max_unpool(images: Array, pooled: Array, padding: Margins, **steps: Dims) -> Array:
    frame = sliding.framed(np.zeros_like(images), padding)
    winners = _winners(images, padding, **steps)
    for pixels, wins in zip(sliding.taps(frame, **steps), winners, strict=True):
        pixels += np.where(wins, pooled, 0)
    return sliding.unframed(frame, padding)


def _at_maxima(images: Array, values: Array, padding: Margins, **steps: Dims) -> Array:
    choices = list(sliding.taps(sliding.framed(values, padding), **steps))
    return np.select(list(_winners(images, padding, **steps)), choices)


max_pool_p = Primitive(
    "max_pool",
    shape=_pooled_shape,
    dtype=lambda images, **_: common_dtype([images], dtypes.FLOATS),
    gradient=lambda g, node, _: max_unpool_p(node.inputs[0], g, **node.attrs),
    compute=_max_pool,
    lower=_with_margins,
    sharding=_by_image,
)
# Adds each pooled value at the place of its window's maximum in the images.
max_unpool_p: Primitive = Primitive(
    "max_unpool",
    shape=lambda images, pooled, **_: images.shape,
    gradient=lambda g, node, at: at_maxima_p(node.inputs[0], g, **node.attrs) if at else None,
    compute=_max_unpool,
    lower=_with_margins,
    sharding=_by_image,
)
# The transpose of that, for second derivatives: reads other values at those places.
at_maxima_p: Primitive = Primitive(
    "at_maxima",
    shape=_pooled_shape,
    gradient=lambda g, node, at: max_unpool_p(node.inputs[0], g, **node.attrs) if at else None,
    compute=_at_maxima,
    lower=_with_margins,
    sharding=_by_image,
)


def _sums(images: Array, padding: Margins, **steps: Dims) -> Array:
    pixels = sliding.taps(sliding.framed(images, padding), **steps)
    return functools.reduce(np.add, pixels, np.zeros((), dtypes.FLOAT64))


def _counts(images: Dims, **geometry: Any) -> Array:
    return _sums(np.ones((1, *images[1:3], 1)), **geometry)


def _spread(pooled: Array, shape: Dims, padding: Margins, **steps: Dims) -> Array:
    shares = pooled / _counts(shape, padding=padding, **steps).astype(pooled.dtype)
    frame = sliding.framed(np.zeros(shape, pooled.dtype), padding)
    for pixels in sliding.taps(frame, **steps):
        pixels += shares
    return sliding.unframed(frame, padding)


avg_pool_p = Primitive(
    "avg_pool",
    shape=_pooled_shape,
    dtype=max_pool_p.dtype,
    gradient=lambda g, node, _: avg_unpool_p(g, static.shape(node.inputs[0]), **node.attrs),
    compute=lambda x, **geometry: _sums(x, **geometry) / _counts(x.shape, **geometry),
    lower=_with_margins,
    sharding=_by_image,
)
# Shares each pooled value out among its window's pixels.
avg_unpool_p: Primitive = Primitive(
    "avg_unpool",
    shape=lambda pooled, sizes, **_: static.known_sizes(sizes),
    gradient=lambda g, node, _: avg_pool_p(g, **node.attrs),
    lower=lambda node: spread_p(
        node.inputs[0], shape=node.dims, **_specialized_geometry(node, node.dims)
    ),
    static_from=1,
)
spread_p: Primitive = Primitive(
    "spread",
    shape=lambda pooled, shape, **_: shape,
    compute=_spread,
    sharding=_by_image,
)


def _attributes(rank: int, ksize: Any, strides: Any, padding: Any) -> dict[str, Any]:
    window, border = sliding.per_axis("ksize", ksize, rank), sliding.as_padding(padding, rank)
    if not isinstance(border, str) and any(max(border[at]) >= window[at] for at in range(rank)):
        raise ArgumentError(
            f"At {user_site()}: with the padding {border}, a window of {window} would hold no "
            "pixel. The padding must be smaller than the window."
        )
    steps = sliding.per_axis("strides", strides, rank)
    return {"window": window, "strides": steps, "padding": border}


def max_pool(
    input: TensorLike,
    ksize: PairLike,
    strides: PairLike,
    padding: PaddingLike,
    *,
    name: str | None = None,
) -> Tensor:
    """Each window's maximum, or NaN if it holds one. The first such pixel gets the gradient.

    Args:
        input: Floats of shape (batch, height, width, channels).
        ksize: The window's size: ``n``, ``(height, width)`` or ``[1, height, width, 1]``.
        strides: The window's step, written like ``ksize``.
        padding: As for ``conv2d``, and smaller than the window. It never counts as a pixel.
        name: The result's name.
    """
    attrs = _attributes(2, ksize, strides, padding)
    return max_pool_p(convert_to_tensor(input), name=name, **attrs)


def avg_pool(
    input: TensorLike,
    ksize: PairLike,
    strides: PairLike,
    padding: PaddingLike,
    *,
    name: str | None = None,
) -> Tensor:
    """Each window's mean, over those of its pixels that lie within the image.

    Args:
        input: Floats of shape (batch, height, width, channels).
        ksize: The window's size: ``n``, ``(height, width)`` or ``[1, height, width, 1]``.
        strides: The window's step, written like ``ksize``.
        padding: As for ``conv2d``, and smaller than the window.
        name: The result's name.
    """
    attrs = _attributes(2, ksize, strides, padding)
    return avg_pool_p(convert_to_tensor(input), name=name, **attrs)


def _pool3d(pool: Primitive, input: TensorLike, name: str | None, **attrs: Any) -> Tensor:
    """Pools each slice as an image, and then along the depth."""
    x, padding = convert_to_tensor(input), attrs["padding"]
    x = ensure_shape(x, [None] * 5) if x.shape is None else x
    try:
        sliding.grid(x.sizes, **attrs)
    except ShapeError as error:
        raise ShapeError(f"At {user_site()}: {error}") from None
    planar = {key: each if isinstance(each, str) else each[1:] for key, each in attrs.items()}
    deep = {key: (attrs[key][0], 1) for key in ("window", "strides")}
    border = padding if isinstance(padding, str) else (padding[0], (0, 0))

    images = pool(merge_axes(x, 0, 2), **planar)
    (batch, depth, *_), (_, *image) = static.sizes_of(x), static.sizes_of(images)
    # Windows that tile the depth become images of their own, so that many threads can share them.
    length, stride = attrs["window"][0], attrs["strides"][0]
    are_apart = stride == length and border in ("valid", "same", ((0, 0), (0, 0)))
    runs = depth // length if are_apart and isinstance(depth, int) and not depth % length else 1
    columns = reshape(images, [batch * runs, depth // runs if runs > 1 else depth, *image])
    pooled = pool(merge_axes(columns, 2, 4), name=None, padding=border, **deep)
    return reshape(pooled, [batch, runs * static.size_of(pooled, 1), *image], name)


def max_pool3d(
    input: TensorLike,
    ksize: TripleLike,
    strides: TripleLike,
    padding: PaddingLike,
    *,
    name: str | None = None,
) -> Tensor:
    """Each window's maximum, or NaN if it holds one. The first such voxel gets the gradient.

    Args:
        input: Floats of shape (batch, depth, height, width, channels).
        ksize: The window's size: ``n``, ``(depth, height, width)`` or
            ``[1, depth, height, width, 1]``.
        strides: The window's step, written like ``ksize``.
        padding: As for ``conv3d``, and smaller than the window. It never counts as a voxel.
        name: The result's name.
    """
    return _pool3d(max_pool_p, input, name, **_attributes(3, ksize, strides, padding))


def avg_pool3d(
    input: TensorLike,
    ksize: TripleLike,
    strides: TripleLike,
    padding: PaddingLike,
    *,
    name: str | None = None,
) -> Tensor:
    """Each window's mean, over those of its voxels that lie within the volume.

    Args:
        input: Floats of shape (batch, depth, height, width, channels).
        ksize: The window's size: ``n``, ``(depth, height, width)`` or
            ``[1, depth, height, width, 1]``.
        strides: The window's step, written like ``ksize``.
        padding: As for ``conv3d``, and smaller than the window.
        name: The result's name.
    """
    return _pool3d(avg_pool_p, input, name, **_attributes(3, ksize, strides, padding))
