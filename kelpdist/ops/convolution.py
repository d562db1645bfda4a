"""Convolution, and its gradients for the images and for the kernel.

Images are (batch, height, width, channels), and a kernel is (height, width, channels of a group,
filters); the number of groups follows from the two. The three ops are one trilinear form, of
images, kernel and features, solved for each in turn. So each one's gradients are the other two.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from kelpdist.errors import ShapeError
from kelpdist.graph import dtypes, shapes
from kelpdist.graph.dtypes import Array, DType
from kelpdist.graph.placement import Labels, by_labels
from kelpdist.graph.primitive import GradientRule, Primitive
from kelpdist.graph.shapes import Dims, Shape
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.ops import sliding, static
from kelpdist.ops.linalg import matmul_p
from kelpdist.ops.reshaping import matrix_transpose, merge_axes, reshape_p
from kelpdist.ops.sliding import BY_IMAGE, Margins, PaddingLike, PairLike
from kelpdist.ops.sources import common_dtype, convert_together
from kelpdist.ops.static import ShapeLike

_REPLICATED: Labels = (None,) * 4


def _features_shape(images: Shape | None, kernel: Shape | None, **geometry: Any) -> Shape:
    rank = len(geometry["strides"])
    noun, axes, unknown = sliding.NOUNS[rank], sliding.AXES[rank], (None,) * (rank + 2)
    images = unknown if images is None else images
    kernel = unknown if kernel is None else kernel

    def problem() -> str:
        return f"cannot convolve {noun} of shape {images} with a kernel of shape {kernel}"

    if len(images) != rank + 2 or len(kernel) != rank + 2:
        raise ShapeError(
            f"{problem()}. {noun.title()} are (batch, {axes}, channels), and a kernel is "
            f"({axes}, channels, filters)."
        )
    channels, (depth, filters) = images[-1], kernel[-2:]
    known = channels is not None and depth is not None
    if known and (not channels or not depth or channels % depth):
        raise ShapeError(f"{problem()}: it takes {depth} channels, or whole groups of that many.")
    if channels and depth and filters and filters % (channels // depth):
        raise ShapeError(
            f"{problem()}: it takes {depth} channels, and its {filters} filters cannot be shared "
            f"among {channels // depth} groups of that many."
        )
    return images[0], *sliding.grid(images, kernel[:-2], **geometry), filters


def _check_features(
    features: Tensor, images: Shape | None, kernel: Shape | None, **geometry: Any
) -> None:
    expected = _features_shape(images, kernel, **geometry)
    if not shapes.compatible(features.shape, expected):
        raise ShapeError(
            f"convolving the shape {images} with a kernel of shape {kernel} gives {expected}, so "
            f"the transpose of that needs this shape, but got {features.shape}."
        )


def _transposed_shape(features: Tensor, kernel: Tensor, sizes: Tensor, **geometry: Any) -> Shape:
    images = static.known_result_shape(sizes)
    _check_features(features, images, kernel.shape, **geometry)
    return images


def _floats(first: Tensor, second: Tensor, *sizes: Tensor, **attrs: Any) -> DType:
    return common_dtype([first, second], dtypes.FLOATS)


# In numpy: a matrix product for each place in the window and each group.


def _by_group(array: Array, groups: int) -> Array:
    """From (..., channels) to (groups, rows, channels of a group)."""
    rows = math.prod(array.shape[:-1])
    return array.reshape(rows, groups, array.shape[-1] // groups).swapaxes(0, 1)


def _pairs(
    frame: Array, kernel: Array, strides: Dims, dilations: Dims
) -> Iterator[tuple[Array, Array]]:
    """For each place in the window, views of its pixels and of its weights."""
    weights = (place for row in kernel for place in row)
    return zip(sliding.taps(frame, kernel.shape[:2], strides, dilations), weights, strict=True)


def _convolve(images: Array, kernel: Array, padding: Margins, **steps: Dims) -> Array:
    groups = images.shape[3] // kernel.shape[2]
    shape: Any = _features_shape(images.shape, kernel.shape, padding=padding, **steps)
    features = np.zeros(shape, images.dtype)
    grouped = _by_group(features, groups)
    for pixels, weights in _pairs(sliding.framed(images, padding), kernel, **steps):
        grouped += _by_group(pixels, groups) @ _by_group(weights, groups)
    return features


def _to_images(
    features: Array, kernel: Array, shape: Dims, padding: Margins, **steps: Dims
) -> Array:
    groups = shape[3] // kernel.shape[2]
    frame = sliding.framed(np.zeros(shape, features.dtype), padding)
    for pixels, weights in _pairs(frame, kernel, **steps):
        product = _by_group(features, groups) @ _by_group(weights, groups).swapaxes(1, 2)
        pixels += product.swapaxes(0, 1).reshape(pixels.shape)
    return sliding.unframed(frame, padding)


def _to_kernel(
    images: Array, features: Array, shape: Dims, padding: Margins, **steps: Dims
) -> Array:
    groups = images.shape[3] // shape[2]
    kernel = np.empty(shape, images.dtype)
    for pixels, weights in _pairs(sliding.framed(images, padding), kernel, **steps):
        product = _by_group(pixels, groups).swapaxes(1, 2) @ _by_group(features, groups)
        weights[...] = product.swapaxes(0, 1).reshape(weights.shape)
    return kernel


# What back ends see: the padding is in numbers, and no kernel is a plain matrix.

convolve_p = Primitive(
    "convolve",
    shape=lambda images, kernel, **geometry: _features_shape(
        images.shape, kernel.shape, **geometry
    ),
    compute=_convolve,
    sharding=by_labels(lambda node: ([BY_IMAGE, _REPLICATED], BY_IMAGE)),
)
convolve_to_images_p = Primitive(
    "convolve_to_images",
    shape=lambda *_, shape, **__: shape,
    compute=_to_images,
    sharding=by_labels(lambda node: ([BY_IMAGE, _REPLICATED], BY_IMAGE)),
)
convolve_to_kernel_p = Primitive(
    "convolve_to_kernel",
    shape=lambda *_, shape, **__: shape,
    compute=lambda *operands, tree=None, sharers=None, **attrs: _to_kernel(*operands, **attrs),
    sharding=by_labels(lambda node: ([BY_IMAGE, BY_IMAGE], _REPLICATED)),
)


def _geometry(node: Tensor, images: Dims, kernel: Dims) -> dict[str, Any] | None:
    """The attributes with the padding in numbers, or ``None`` for a plain matrix product."""
    padding = sliding.margins(images, kernel[:2], **node.attrs)
    pointwise = kernel[:3] == (1, 1, images[3]) and node.attrs["strides"] == (1, 1)
    return None if pointwise and padding == ((0, 0), (0, 0)) else node.attrs | {"padding": padding}


def _matrix(x: Tensor) -> Tensor:
    return merge_axes(x, 0, -1)


def _lower_conv2d(node: Tensor) -> Tensor:
    images, kernel = node.inputs
    if geometry := _geometry(node, images.dims, kernel.dims):
        return convolve_p(images, kernel, **geometry)
    return matmul_p(images, _matrix(kernel))


def _lower_transpose(node: Tensor) -> Tensor:
    features, kernel, _ = node.inputs
    if geometry := _geometry(node, node.dims, kernel.dims):
        return convolve_to_images_p(features, kernel, shape=node.dims, **geometry)
    return matmul_p(features, matrix_transpose(_matrix(kernel)))


def _lower_kernel_gradient(node: Tensor) -> Tensor:
    images, features, _ = node.inputs
    if geometry := _geometry(node, images.dims, node.dims):
        return convolve_to_kernel_p(images, features, shape=node.dims, **geometry)
    product = matmul_p(matrix_transpose(_matrix(images)), _matrix(features))
    return reshape_p(product, shape=node.dims)


# What users' graphs hold.


def convolution_primitives(
    name: str, *lowerings: Callable[[Tensor], Tensor]
) -> tuple[Primitive, Primitive, Primitive]:
    """A convolution, its transpose and its kernel's gradient, given how each of them is lowered."""

    def solve(
        wanted: str, node: Tensor, images: Tensor, kernel: Tensor, features: Tensor
    ) -> Tensor:
        """One of the three from the other two. Of the ``wanted`` one, only the shape is used."""
        if wanted == "images":
            return transpose(features, kernel, static.shape(images), **node.attrs)
        if wanted == "kernel":
            return kernel_gradient(images, features, static.shape(kernel), **node.attrs)
        return forward(images, kernel, **node.attrs)

    def gradient_rule(first: str, second: str, result: str) -> GradientRule:
        def rule(g: Tensor, node: Tensor, position: int) -> Tensor:
            roles = {first: node.inputs[0], second: node.inputs[1], result: g}
            return solve((first, second)[position], node, **roles)

        return rule

    forward = Primitive(
        name,
        shape=convolve_p.shape,
        dtype=_floats,
        gradient=gradient_rule("images", "kernel", result="features"),
        lower=lowerings[0],
    )
    transpose = Primitive(
        f"{name}_transpose",
        shape=_transposed_shape,
        dtype=_floats,
        gradient=gradient_rule("features", "kernel", result="images"),
        lower=lowerings[1],
        static_from=2,
    )
    kernel_gradient = Primitive(
        f"{name}_kernel_gradient",
        shape=lambda images, features, sizes, **_: static.known_sizes(sizes),
        dtype=_floats,
        gradient=gradient_rule("images", "features", result="kernel"),
        lower=lowerings[2],
        static_from=2,
    )
    return forward, transpose, kernel_gradient


conv2d_p, conv2d_transpose_p, conv2d_kernel_gradient_p = convolution_primitives(
    "conv2d", _lower_conv2d, _lower_transpose, _lower_kernel_gradient
)


def attributes(rank: int, strides: Any, padding: Any, dilations: Any) -> dict[str, Any]:
    """A user's arguments, for so many spatial axes."""
    return {
        "strides": sliding.per_axis("strides", strides, rank),
        "padding": sliding.as_padding(padding, rank),
        "dilations": sliding.per_axis("dilations", dilations, rank),
    }


def conv2d(
    input: TensorLike,
    filters: TensorLike,
    strides: PairLike,
    padding: PaddingLike,
    *,
    dilations: PairLike = 1,
    name: str | None = None,
) -> Tensor:
    """Slide filters over images. As in other frameworks, the filters are not flipped.

    Args:
        input: Floats of shape (batch, height, width, channels).
        filters: The kernel, of shape (height, width, channels, filters). If the images have n times
            its channels, the channels and the filters form n separate groups.
        strides: The window's step: ``n``, ``(height, width)`` or ``[1, height, width, 1]``.
        padding: ``"VALID"`` for none, ``[[top, bottom], [left, right]]``, or ``"SAME"`` for as many
            zeros as give ``ceil(size / stride)`` windows, with an odd one at the end.
        dilations: The distance between the pixels of a window, written like ``strides``.
        name: The result's name.

    Returns:
        A tensor of shape (batch, new height, new width, filters).
    """
    attrs = attributes(2, strides, padding, dilations)
    return conv2d_p(*convert_together(input, filters), name=name, **attrs)


def conv2d_transpose(
    input: TensorLike,
    filters: TensorLike,
    output_shape: ShapeLike,
    strides: PairLike,
    padding: PaddingLike = "SAME",
    *,
    dilations: PairLike = 1,
    name: str | None = None,
) -> Tensor:
    """The transpose of ``conv2d``: its gradient for the images, given that of its result.

    Args:
        input: Floats, in the shape that ``conv2d`` gives for images of ``output_shape``.
        filters: That convolution's kernel: (height, width, output channels, input channels).
        output_shape: The result's shape, (batch, height, width, channels).
        strides: That convolution's strides.
        padding: Its padding.
        dilations: Its dilations.
        name: The result's name.
    """
    attrs, sizes = attributes(2, strides, padding, dilations), static.as_shape_tensor(output_shape)
    return conv2d_transpose_p(*convert_together(input, filters), sizes, name=name, **attrs)
