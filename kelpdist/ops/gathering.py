"""The primitives that look elements up in one table, and the scatter that is their gradient."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from kelpdist.errors import DTypeError, OutOfRangeError, ShapeError
from kelpdist.graph import dtypes, shapes
from kelpdist.graph.dtypes import Array, DTypeLike
from kelpdist.graph.placement import Labels, by_labels
from kelpdist.graph.primitive import Primitive
from kelpdist.graph.shapes import Dims, Shape
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.ops import broadcasting, static
from kelpdist.ops.logic import cast, equal, where
from kelpdist.ops.reshaping import expand_dims
from kelpdist.ops.sources import constant, convert_to_tensor, convert_together


def as_positions(values: TensorLike, what: str = "indices") -> Tensor:
    """Positions of any integer type as int64, the one type that kernels take."""
    nothing = isinstance(values, (list, tuple)) and not values
    positions = convert_to_tensor(values, dtypes.INT64 if nothing else None)
    if positions.dtype.kind not in dtypes.INTEGERS:
        raise DTypeError(
            f"At {user_site()}: {what} must be integers, but '{positions.name}' is "
            f"{positions.dtype}. Convert it with kd.cast."
        )
    return cast(positions, dtypes.INT64)


def first_outside(positions: Array, limit: int) -> int | None:
    outside = (positions < 0) | (positions >= limit)
    return int(positions[outside].flat[0]) if outside.any() else None


def check_indices(indices: Array, limit: int) -> None:
    if (bad := first_outside(indices, limit)) is not None:
        raise OutOfRangeError(
            f"index {bad} is out of range. The axis has {limit} entries, so indices run "
            f"from 0 to {limit - 1}."
        )


def _gathered_shape(table: Tensor, indices: Tensor, axis: int) -> Shape:
    axis = shapes.normalize_axis(axis, table.ndim)
    return (*table.sizes[:axis], *indices.sizes, *table.sizes[axis + 1 :])


def _gather(table: Array, indices: Array, axis: int) -> Array:
    check_indices(indices, table.shape[axis])
    return np.take(table, indices, axis)


def _lookup_labels(table_rank: int, index_rank: int, axis: int) -> tuple[Labels, Labels, Labels]:
    """Labels of the table, the indices and the rows looked up."""
    axis %= table_rank
    before, after = range(axis), range(axis + 1, table_rank)
    indices = range(table_rank, table_rank + index_rank)
    return [*before, None, *after], indices, [*before, *indices, *after]


def _gather_labels(node: Tensor) -> tuple[Sequence[Labels], Labels]:
    ranks = node.inputs[0].ndim, node.inputs[1].ndim
    table, indices, rows = _lookup_labels(*ranks, node.attrs["axis"])
    return [table, indices], rows


gather_p = Primitive(
    "gather",
    shape=_gathered_shape,
    gradient=lambda g, node, _: scatter_to_p(
        g, node.inputs[1], static.shape(node.inputs[0]), **node.attrs
    ),
    compute=_gather,
    sharding=by_labels(_gather_labels),
)


def _checked_indices(indices: Array, limit: Any) -> Array:
    check_indices(indices, int(limit))
    return indices


# It has the kernels of `checked_labels`.
checked_indices_p = Primitive(
    "checked_indices",
    shape=lambda indices, limit: indices.shape,
    compute=_checked_indices,
    sharding=by_labels(lambda node: ([range(node.ndim), ()], range(node.ndim))),
)


def _scatter_add(rows: Array, indices: Array, axis: int, shape: Dims, tree: object = None) -> Array:
    check_indices(indices, shape[axis])
    table = np.zeros(shape, rows.dtype)
    key: Any = (slice(None),) * (axis % len(shape)) + (indices,)
    np.add.at(table, key, rows)
    return table


def _scatter_labels(node: Tensor) -> tuple[Sequence[Labels], Labels]:
    table, indices, rows = _lookup_labels(node.ndim, node.inputs[1].ndim, node.attrs["axis"])
    return [rows, indices], table


scatter_add_p = Primitive(
    "scatter_add",
    shape=lambda *_, shape, **__: shape,
    compute=_scatter_add,
    sharding=by_labels(_scatter_labels),
)
scatter_to_p: Primitive = Primitive(
    "scatter_to",
    shape=lambda rows, indices, sizes, axis: static.known_sizes(sizes),
    gradient=lambda g, node, _: gather_p(g, node.inputs[1], **node.attrs),
    lower=lambda node: scatter_add_p(*node.inputs[:2], shape=node.dims, **node.attrs),
    static_from=2,
)


def _picked_shape(scores: Tensor, labels: Tensor) -> Shape | None:
    if scores.shape is None:
        return labels.shape
    if not scores.shape or not shapes.compatible(scores.shape[:-1], labels.shape):
        raise ShapeError(
            f"scores of shape {scores.shape} need labels of shape {scores.shape[:-1]}, one class "
            f"number a row, but the labels have the shape {labels.shape}."
        )
    return (
        scores.shape[:-1] if labels.shape is None else shapes.merge(scores.shape[:-1], labels.shape)
    )


def _checked_labels(labels: Array, classes: Any) -> Array:
    if (bad := first_outside(labels, int(classes))) is not None:
        raise OutOfRangeError(
            f"label {bad} is out of range. There are {classes} classes, so labels run from 0 to "
            f"{classes - 1}. Renumber the labels, or give the last layer more units."
        )
    return labels


checked_labels_p = Primitive(
    "checked_labels",
    shape=lambda labels, classes: labels.shape,
    compute=_checked_labels,
    sharding=by_labels(lambda node: ([range(node.ndim), ()], range(node.ndim))),
)


def _pick(scores: Array, labels: Array) -> Array:
    return np.take_along_axis(scores, _checked_labels(labels, scores.shape[-1])[..., None], -1)[
        ..., 0
    ]


def _pick_gradient(g: Tensor, node: Tensor, position: int) -> Tensor:
    scores, labels = node.inputs
    classes = static.shape(scores, out_type=dtypes.INT64)[-1]
    # A step that fetches no loss never runs the pick itself, and must refuse a bad label too.
    chosen = _is_class(checked_labels_p(labels, classes), classes, -1)
    return where(chosen, expand_dims(g, -1), 0)


pick_p = Primitive(
    "pick",
    shape=_picked_shape,
    gradient=_pick_gradient,
    compute=_pick,
    sharding=by_labels(
        lambda node: ([[*range(node.ndim), None], range(node.ndim)], range(node.ndim))
    ),
)


def pick(scores: Tensor, labels: TensorLike, name: str | None = None) -> Tensor:
    """From each row of scores, the one that its label names. A label out of range is an error."""
    return pick_p(scores, as_positions(labels, "labels"), name=name)


def _is_class(labels: Tensor, depth: int | Tensor, axis: int) -> Tensor:
    classes = broadcasting.range(depth, dtype=dtypes.INT64)
    trailing = -axis - 1 if axis < 0 else labels.ndim - axis
    return equal(expand_dims(labels, axis), expand_dims(classes, range(1, trailing + 1)))


def one_hot(
    indices: TensorLike,
    depth: int | Tensor,
    on_value: TensorLike | None = None,
    off_value: TensorLike | None = None,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """Turn each index into a vector that is on at that position and off elsewhere.

    Args:
        indices: Integers of any shape. One outside ``range(depth)`` is on nowhere.
        depth: The size of the new axis.
        on_value: The value at the index, 1 by default.
        off_value: The value elsewhere, 0 by default.
        axis: The position of the new axis, by default the last.
        dtype: The result's type, by default that of the two values, or else float32.
        name: The result's name.
    """
    if dtype is None:
        given = [value for value in (on_value, off_value) if value is not None]
        dtype = convert_together(*given)[0].dtype if given else dtypes.FLOAT32
    on = constant(1, dtype) if on_value is None else convert_to_tensor(on_value, dtype)
    off = constant(0, dtype) if off_value is None else convert_to_tensor(off_value, dtype)
    chosen = _is_class(as_positions(indices), depth, -1 if axis is None else axis)
    return where(chosen, on, off, name or "one_hot")
