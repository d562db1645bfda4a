"""Convolution of volumes, (batch, depth, height, width, channels), by the kernels for images.

Each slice of a volume is an image. The slices that a window covers are laid side by side as
channels, so one convolution of images also sums along the depth, by whichever method suits it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from kelpdist.graph.shapes import Dims, with_size
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.ops import sliding, static
from kelpdist.ops.arithmetic import add_n
from kelpdist.ops.convolution import (
    attributes,
    conv2d_kernel_gradient_p,
    conv2d_p,
    conv2d_transpose_p,
    convolution_primitives,
)
from kelpdist.ops.joining import concat_p
from kelpdist.ops.reshaping import merge_axes, reshape_p, transpose
from kelpdist.ops.sliding import PaddingLike, TripleLike
from kelpdist.ops.sources import convert_together
from kelpdist.ops.static import ShapeLike
from kelpdist.ops.unfolding import Unfolding, unfold, zeros
from kelpdist.ops.windows import narrow


class _Geometry(NamedTuple):
    """Tap ``t`` of window ``i`` covers the slice ``i * stride + offsets[t]``."""

    stride: int
    offsets: list[int]
    groups: int
    planar: dict[str, Any]  # The attributes for the height and the width.

    @classmethod
    def of(cls, node: Tensor, volumes: Dims, kernel: Dims) -> _Geometry:
        attrs: dict[str, Any] = dict(node.attrs)
        attrs["padding"] = sliding.margins(volumes, kernel[:3], **node.attrs)
        (before, _), gap = attrs["padding"][0], attrs["dilations"][0]
        offsets = [tap * gap - before for tap in range(kernel[0])]
        planar = {name: value[1:] for name, value in attrs.items()}
        return cls(attrs["strides"][0], offsets, volumes[4] // kernel[3], planar)

    def bundles(self, taps: Sequence[int]) -> list[Sequence[int]]:
        """The taps that share a convolution. Side by side, they would mix up groups."""
        return [taps] if taps and self.groups == 1 else [[tap] for tap in taps]

    def covered(self, volumes: Tensor, taps: Sequence[int], windows: int) -> Tensor:
        """For each window, the slices that these taps cover."""
        return _side_by_side(volumes, [self.offsets[tap] for tap in taps], self.stride, windows)

    def covering(self, features: Tensor, taps: Sequence[int], phase: int, count: int) -> Tensor:
        """For ``count`` slices a stride apart, the windows whose taps cover them."""
        starts = [(phase - self.offsets[tap]) // self.stride for tap in taps]
        return _side_by_side(features, starts, 1, count)


def _side_by_side(x: Tensor, starts: Sequence[int], step: int, count: int) -> Tensor:
    return unfold(x, Unfolding(count, step, len(starts), starts[0], _spacing(starts)))


def _spacing(evenly_spaced: Sequence[int]) -> int:
    return evenly_spaced[1] - evenly_spaced[0] if len(evenly_spaced) > 1 else 1


def _planar_kernel(kernel: Tensor, taps: Sequence[int], axis: int) -> Tensor:
    """With evenly spaced taps as the outer factor of its channels (axis 2) or filters (axis 3)."""
    chosen = narrow(kernel, 0, taps[0], len(taps), _spacing(taps))
    order = [1, 2, 3, 4]
    order.insert(axis, 0)
    return merge_axes(transpose(chosen, order), axis, axis + 2)


def _lower_conv3d(node: Tensor) -> Tensor:
    volumes, kernel = node.inputs
    g = _Geometry.of(node, volumes.dims, kernel.dims)
    terms = [
        conv2d_p(
            g.covered(volumes, taps, node.dims[1]), _planar_kernel(kernel, taps, 2), **g.planar
        )
        for taps in g.bundles(range(kernel.dims[0]))
    ]
    return reshape_p(add_n(terms), shape=node.dims)


def _lower_transpose(node: Tensor) -> Tensor:
    """Slices that are a stride apart are covered by the same taps, and are computed together."""
    features, kernel, _ = node.inputs
    g = _Geometry.of(node, node.dims, kernel.dims)
    batch, depth, *image = node.dims
    count = -(-depth // g.stride)
    sizes = static.as_shape_tensor([batch * count, *image])

    def slices(phase: int) -> Tensor:
        covering = [tap for tap, at in enumerate(g.offsets) if not (phase - at) % g.stride]
        terms = [
            conv2d_transpose_p(
                g.covering(features, taps, phase, count),
                _planar_kernel(kernel, taps, 3),
                sizes,
                **g.planar,
            )
            for taps in g.bundles(covering)
        ]
        shape = batch, count, 1, math.prod(image)
        return reshape_p(add_n(terms), shape=shape) if terms else zeros(node, shape)

    interleaved = merge_axes(concat_p(*map(slices, range(g.stride)), axis=2), 1, 3)
    return reshape_p(narrow(interleaved, 1, 0, depth), shape=node.dims)


def _lower_kernel_gradient(node: Tensor) -> Tensor:
    volumes, features, _ = node.inputs
    g = _Geometry.of(node, volumes.dims, node.dims)
    # Either operand can be laid side by side. Where that is a copy, the other gradient makes one of
    # the features anyway, and then the forward pass need not keep its own.
    of_features = g.stride == 1 and features.dims[4] <= volumes.dims[4]
    axis, plane = 3 if of_features else 2, node.dims[1:]

    def gradient(taps: Sequence[int]) -> Tensor:
        if of_features:
            operands = merge_axes(volumes, 0, 2), g.covering(features, taps, 0, volumes.dims[1])
        else:
            operands = g.covered(volumes, taps, features.dims[1]), merge_axes(features, 0, 2)
        sizes = static.as_shape_tensor(with_size(plane, axis, len(taps) * plane[axis]))
        planar = conv2d_kernel_gradient_p(*operands, sizes, **g.planar)
        by_taps = reshape_p(planar, shape=with_size(plane, axis, len(taps), plane[axis]))
        return transpose(by_taps, [axis, *(at for at in range(5) if at != axis)])

    return concat_p(*map(gradient, g.bundles(range(node.dims[0]))), axis=0)


conv3d_p, conv3d_transpose_p, conv3d_kernel_gradient_p = convolution_primitives(
    "conv3d", _lower_conv3d, _lower_transpose, _lower_kernel_gradient
)


def conv3d(
    input: TensorLike,
    filters: TensorLike,
    strides: TripleLike,
    padding: PaddingLike,
    *,
    dilations: TripleLike = 1,
    name: str | None = None,
) -> Tensor:
    """Slide filters over volumes, as ``conv2d`` does over images.

    Args:
        input: Floats of shape (batch, depth, height, width, channels).
        filters: The kernel, of shape (depth, height, width, channels, filters). If the volumes have
            n times its channels, the channels and the filters form n separate groups.
        strides: The window's step: ``n``, ``(depth, height, width)`` or
            ``[1, depth, height, width, 1]``.
        padding: ``"VALID"``, ``"SAME"``, or ``[before, after]`` for each of the three axes.
        dilations: The distance between the voxels of a window, written like ``strides``.
        name: The result's name.

    Returns:
        A tensor of shape (batch, new depth, new height, new width, filters).
    """
    attrs = attributes(3, strides, padding, dilations)
    return conv3d_p(*convert_together(input, filters), name=name, **attrs)


def conv3d_transpose(
    input: TensorLike,
    filters: TensorLike,
    output_shape: ShapeLike,
    strides: TripleLike,
    padding: PaddingLike = "SAME",
    *,
    dilations: TripleLike = 1,
    name: str | None = None,
) -> Tensor:
    """The transpose of ``conv3d``: its gradient for the volumes, given that of its result.

    Args:
        input: Floats, in the shape that ``conv3d`` gives for volumes of ``output_shape``.
        filters: That convolution's kernel: (depth, height, width, output channels, input channels).
        output_shape: The result's shape, (batch, depth, height, width, channels).
        strides: That convolution's strides.
        padding: Its padding.
        dilations: Its dilations.
        name: The result's name.
    """
    attrs, sizes = attributes(3, strides, padding, dilations), static.as_shape_tensor(output_shape)
    return conv3d_transpose_p(*convert_together(input, filters), sizes, name=name, **attrs)
