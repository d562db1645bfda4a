"""Ops that keep the elements and change how they are arranged: reshape and transpose."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kelpdist.errors import ShapeError
from kelpdist.graph import shapes
from kelpdist.graph.placement import RESULT, Shard, Sharding, by_labels
from kelpdist.graph.primitive import Primitive
from kelpdist.graph.shapes import Axes, Dims, Shape
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.ops import static
from kelpdist.ops.sources import convert_to_tensor
from kelpdist.ops.static import ShapeLike


def _regroup(shard: Shard, before: Dims, after: Dims) -> Shard | None:
    """Find the sharded rows in a new shape: the element counts on both sides of them must hold."""
    ahead = math.prod(before[: shard.axis]) * shard.outer
    behind = math.prod(before[shard.axis + 1 :]) * shard.inner
    if ahead and behind:
        for axis in range(len(after)):
            outer, left_over = divmod(ahead, math.prod(after[:axis]))
            inner, right_over = divmod(behind, math.prod(after[axis + 1 :]))
            if not left_over and not right_over:
                return replace(shard, axis=axis, outer=outer, inner=inner)
    return None


def _shard_reshape(node: Tensor, position: int, shard: Shard) -> Sharding | None:
    if position == RESULT:
        operand = _regroup(shard, node.dims, node.inputs[0].dims)
        return None if operand is None else Sharding((operand,), shard)
    result = _regroup(shard, node.inputs[0].dims, node.dims)
    return None if result is None else Sharding((shard,), result)


def reshaped_strides(shape: Dims, strides: Dims, new_shape: Dims) -> Dims | None:
    """Cut the new axes out of the runs of evenly spaced elements, from the right, if they fit."""
    runs: list[tuple[int, int]] = []
    for size, stride in zip(shape, strides, strict=True):
        if runs and runs[-1][1] == size * stride:
            runs[-1] = (runs[-1][0] * size, stride)
        elif size != 1:
            runs.append((size, stride))
    result = []
    for size in reversed(new_shape):
        if size <= 1 or not runs:
            result.append(0)
            continue
        length, stride = runs.pop()
        if length % size:
            return None
        result.append(stride)
        if length > size:
            runs.append((length // size, stride * size))
    return tuple(reversed(result))


def _view_reshape(node: Tensor, strides: Dims) -> tuple[int, Dims] | None:
    found = reshaped_strides(node.inputs[0].dims, strides, node.dims)
    return None if found is None else (0, found)


reshape_p = Primitive(
    "reshape",
    shape=lambda x, shape: shape,
    compute=lambda x, shape: x.reshape(shape),
    lower=lambda node: node.inputs[0] if node.shape == node.inputs[0].shape else None,
    sharding=_shard_reshape,
    view=_view_reshape,
)


def _lower_to_reshape(node: Tensor) -> Tensor:
    return reshape_p(node.inputs[0], shape=node.dims)


def _reshape_back(g: Tensor, node: Tensor, position: int) -> Tensor:
    return reshape_like(g, node.inputs[0])


def _reshaped(x: Tensor, sizes: Tensor) -> Shape:
    wanted = static.known_sizes(sizes)
    if wanted.count(-1) > 1 or any(size is not None and size < -1 for size in wanted):
        raise ShapeError(f"{wanted} is not a shape. One size may be -1; no other is negative.")
    total = None if x.shape is None else shapes.element_count(x.shape)
    given = shapes.element_count(size for size in wanted if size != -1)
    if total is None or given is None:
        return tuple(None if size == -1 else size for size in wanted)
    if (given == 0 or total % given) if -1 in wanted else total != given:
        raise ShapeError(f"cannot reshape {x.shape}, which has {total} elements, to {wanted}.")
    return tuple(total // given if size == -1 else size for size in wanted)


reshape_to_p = Primitive(
    "reshape_to", _reshaped, gradient=_reshape_back, lower=_lower_to_reshape, static_from=1
)


def reshape(tensor: TensorLike, shape: ShapeLike, name: str | None = None) -> Tensor:
    """The same elements, in row-major order, in another shape.

    Args:
        tensor: The tensor to reshape.
        shape: The new sizes. One may be -1, for whatever keeps the number of elements.
        name: The result's name.
    """
    return reshape_to_p(
        convert_to_tensor(tensor), static.as_shape_tensor(shape), name=name or "reshape"
    )


def reshape_like(x: Tensor, like: Tensor) -> Tensor:
    return reshape(x, static.shape(like))


def _merged(x: Tensor, start: int, stop: int | None) -> Shape:
    first, last, _ = slice(start, stop).indices(x.ndim)
    return (*x.sizes[:first], shapes.element_count(x.sizes[first:last]), *x.sizes[last:])


merge_axes_p = Primitive("merge_axes", _merged, gradient=_reshape_back, lower=_lower_to_reshape)


def merge_axes(x: Tensor, start: int, stop: int | None = None) -> Tensor:
    """Make one axis of those in ``start:stop``."""
    return merge_axes_p(x, start=start, stop=stop)


def _expanded(x: Tensor, axes: tuple[int, ...]) -> Shape:
    sizes = list(x.sizes)
    for axis in shapes.normalize_axes(axes, x.ndim + len(axes)):
        sizes.insert(axis, 1)
    return tuple(sizes)


expand_dims_p = Primitive("expand_dims", _expanded, gradient=_reshape_back, lower=_lower_to_reshape)


def expand_dims(input: TensorLike, axis: int | Sequence[int], name: str | None = None) -> Tensor:
    """Insert axes of size 1.

    Args:
        input: The tensor to expand.
        axis: The position of each new axis in the result.
        name: The result's name.
    """
    axes = shapes.as_axes([axis] if axis is None else axis)
    return expand_dims_p(convert_to_tensor(input), axes=axes, name=name)


def _squeezed(x: Tensor, axes: tuple[int, ...] | None) -> Shape | None:
    if axes is None:
        return None if None in x.sizes else tuple(size for size in x.sizes if size != 1)
    dropped = shapes.normalize_axes(axes, x.ndim)
    if any(x.sizes[axis] not in (1, None) for axis in dropped):
        raise ShapeError(f"cannot squeeze the axes {axes} of {x.shape}: their sizes must be 1.")
    return tuple(size for axis, size in enumerate(x.sizes) if axis not in dropped)


squeeze_p = Primitive("squeeze", _squeezed, gradient=_reshape_back, lower=_lower_to_reshape)


def squeeze(input: TensorLike, axis: Axes = None, name: str | None = None) -> Tensor:
    """Remove axes of size 1.

    Args:
        input: The tensor to squeeze.
        axis: The axis or axes to remove. By default all of size 1, even a batch axis of one row.
        name: The result's name.
    """
    return squeeze_p(convert_to_tensor(input), axes=shapes.as_axes(axis), name=name)


def _permutation(rank: int, perm: tuple[int, ...] | None) -> tuple[int, ...]:
    if perm is None:
        return tuple(reversed(range(rank)))
    if shapes.normalize_axes(perm, rank) != tuple(range(rank)):
        raise ShapeError(f"perm={perm} must name each of the {rank} axes once.")
    return tuple(axis % rank for axis in perm)


def axis_order(node: Tensor) -> tuple[int, ...]:
    return _permutation(node.ndim, node.attrs["perm"])


def _transpose_back(g: Tensor, node: Tensor, position: int) -> Tensor:
    perm = node.attrs["perm"]
    return transpose(g, perm and np.argsort(_permutation(len(perm), perm)).tolist())


transpose_p = Primitive(
    "transpose",
    shape=lambda x, perm: tuple(x.sizes[axis] for axis in _permutation(x.ndim, perm)),
    gradient=_transpose_back,
    compute=lambda x, perm: x.transpose(perm),
    sharding=by_labels(lambda node: ([range(node.ndim)], axis_order(node))),
    view=lambda node, strides: (0, tuple(strides[axis] for axis in axis_order(node))),
)


def transpose(a: TensorLike, perm: Sequence[int] | None = None, name: str | None = None) -> Tensor:
    """Put the axes in another order.

    Args:
        a: The tensor to transpose.
        perm: For each axis of the result, the axis of ``a`` that it is. By default, the reverse.
        name: The result's name.
    """
    return transpose_p(convert_to_tensor(a), perm=shapes.as_axes(perm), name=name)


def _last_two_swapped(x: Tensor) -> Shape:
    if x.ndim < 2:
        raise ShapeError(f"expected matrices, got the shape {x.shape}.")
    return (*x.sizes[:-2], x.sizes[-1], x.sizes[-2])


matrix_transpose_p = Primitive(
    "matrix_transpose",
    shape=_last_two_swapped,
    gradient=lambda g, *_: matrix_transpose(g),
    lower=lambda node: transpose(node.inputs[0], [*range(node.ndim - 2), -1, -2]),
)


def matrix_transpose(a: TensorLike, name: str | None = None) -> Tensor:
    """Swap the last two axes.

    Args:
        a: Matrices of shape (..., m, n).
        name: The result's name.
    """
    return matrix_transpose_p(convert_to_tensor(a), name=name)
