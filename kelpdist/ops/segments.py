"""Reductions over the elements that share an id, and the look-up that is their gradient.

With ``batch_dims``, each row of a batch has a table and ids of its own. No row then needs another,
so these ops are split among ranks and threads as elementwise ones are.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from kelpdist.errors import OutOfRangeError, ShapeError
from kelpdist.graph import dtypes, shapes
from kelpdist.graph.dtypes import Array, DType
from kelpdist.graph.placement import Labels, by_labels
from kelpdist.graph.primitive import Primitive
from kelpdist.graph.shapes import Dims, Shape
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.ops import broadcasting, static
from kelpdist.ops.arithmetic import divide, maximum
from kelpdist.ops.gathering import (
    as_positions,
    check_indices,
    first_outside,
    gather_p,
    scatter_add_p,
)
from kelpdist.ops.logic import cast, equal
from kelpdist.ops.reductions import reduce_max
from kelpdist.ops.reshaping import expand_dims
from kelpdist.ops.sources import common_dtype, convert_to_tensor


def as_batch_dims(given: Any, indices: Tensor, spare: int = 0) -> int:
    """A user's ``batch_dims``. The last ``spare`` axes of the indices cannot be among them."""
    try:
        count = operator.index(given)
    except TypeError:
        count = None
    if count == 0:
        return 0
    most = indices.ndim - spare
    if count is None or not -most <= count <= most:
        raise ShapeError(
            f"At {user_site()}: batch_dims must be a whole number from 0 to {most} for indices of "
            f"shape {indices.shape}, got {given!r}."
        )
    return count + most if count < 0 else count


def _key(ids: Array, batch_dims: int) -> Any:
    """For numpy: each id, with the row of the batch that it stands in."""
    return (*np.indices(ids.shape, sparse=True)[:batch_dims], ids)


def _labels(table_rank: int, id_rank: int, batch_dims: int) -> tuple[Labels, Labels, Labels]:
    """Labels of the table, the ids and the elements that the ids stand for."""
    batch, rest = range(batch_dims), range(batch_dims + 1, table_rank)
    ids = [*batch, *range(table_rank, table_rank + id_rank - batch_dims)]
    return [*batch, None, *rest], ids, [*ids, *rest]


def _gathered_shape(table: Tensor, indices: Tensor, batch_dims: int) -> Shape:
    ours, theirs = table.sizes[:batch_dims], indices.sizes[:batch_dims]
    if table.ndim <= batch_dims or not shapes.compatible(ours, theirs):
        raise ShapeError(
            f"with batch_dims={batch_dims}, the values {table.shape} must begin with the sizes "
            f"{theirs} of the indices {indices.shape}, and have an axis after those to look up in."
        )
    batch = shapes.merge(ours, theirs)
    return (*batch, *indices.sizes[batch_dims:], *table.sizes[batch_dims + 1 :])


def _batch_gather(table: Array, indices: Array, batch_dims: int) -> Array:
    check_indices(indices, table.shape[batch_dims])
    found: Array = table[_key(indices, batch_dims)]
    return found


def _gather_gradient(g: Tensor, node: Tensor, position: int) -> Tensor:
    (table, indices), batch_dims = node.inputs, node.attrs["batch_dims"]
    length = static.shape(table)[batch_dims : batch_dims + 1]
    return segment_reduce_p(g, indices, length, reduction="sum", batch_dims=batch_dims)


def _gather_labels(node: Tensor) -> tuple[Sequence[Labels], Labels]:
    table, indices, found = _labels(*(x.ndim for x in node.inputs), **node.attrs)
    return [table, indices], found


batch_gather_p = Primitive(
    "batch_gather",
    shape=_gathered_shape,
    gradient=_gather_gradient,
    compute=_batch_gather,
    sharding=by_labels(_gather_labels),
)


def look_up(table: Tensor, ids: Tensor, batch_dims: int, name: str | None = None) -> Tensor:
    """Gathers along the axis that follows the batch's."""
    if batch_dims:
        return batch_gather_p(table, ids, batch_dims=batch_dims, name=name or "gather")
    return gather_p(table, ids, axis=0, name=name)


def lowest(dtype: DType) -> Any:
    """The maximum of an empty segment. Unlike minus infinity, it can be multiplied by a mask."""
    return np.finfo(dtype).min if dtype.kind == "f" else np.iinfo(dtype).min


def _reduced(combine: np.ufunc, start: Array, data: Array, ids: Array, batch_dims: int) -> Array:
    count = start.shape[batch_dims]
    if (bad := first_outside(ids, count)) is not None:
        raise OutOfRangeError(
            f"index {bad} is out of range. There are {count} segments, so their ids run from 0 "
            f"to {count - 1}."
        )
    combine.at(start, _key(ids, batch_dims), data)
    return start


def _segment_sum(data: Array, ids: Array, batch_dims: int, shape: Dims) -> Array:
    return _reduced(np.add, np.zeros(shape, data.dtype), data, ids, batch_dims)


def _segment_max(data: Array, ids: Array, batch_dims: int, shape: Dims) -> Array:
    start = np.full(shape, lowest(data.dtype), data.dtype)
    # Adding 0 turns -0 into 0, so that it does not matter which of two zeros came first.
    return _reduced(np.maximum, start, data + 0, ids, batch_dims)


def _max_labels(node: Tensor) -> tuple[Sequence[Labels], Labels]:
    table, ids, data = _labels(node.ndim, node.inputs[1].ndim, node.attrs["batch_dims"])
    return [data, ids], table


def _sum_labels(node: Tensor) -> tuple[Sequence[Labels], Labels]:
    """A segment's terms are added in their order, so they must lie on one rank."""
    operands, table = _max_labels(node)
    return [[each if each in table else None for each in axes] for axes in operands], table


segment_sum_p = Primitive(
    "segment_sum",
    shape=lambda *_, shape, **__: shape,
    compute=_segment_sum,
    sharding=by_labels(_sum_labels),
)
segment_max_p = Primitive(
    "segment_max",
    shape=lambda *_, shape, **__: shape,
    compute=_segment_max,
    sharding=by_labels(_max_labels, merge=lambda of_ranks: reduce_max(of_ranks, 0)),
)


def _segments_shape(
    data: Tensor, ids: Tensor, count: Tensor, reduction: str, batch_dims: int
) -> Shape:
    if not shapes.compatible(data.sizes[: ids.ndim], ids.sizes):
        raise ShapeError(
            f"the values have the shape {data.shape}, which must begin with {ids.shape}: there is "
            "one position or segment id for each."
        )
    batch = shapes.merge(data.sizes[:batch_dims], ids.sizes[:batch_dims])
    return (*batch, *static.known_result_shape(count), *data.sizes[ids.ndim :])


def _lower_segments(node: Tensor) -> Tensor:
    (data, ids, _), batch_dims = node.inputs, node.attrs["batch_dims"]
    if node.attrs["reduction"] == "max":
        return segment_max_p(data, ids, batch_dims=batch_dims, shape=node.dims)
    if batch_dims:
        return segment_sum_p(data, ids, batch_dims=batch_dims, shape=node.dims)
    return scatter_add_p(data, ids, shape=node.dims, axis=0)  # It can be a sum over the batch.


def _segments_gradient(g: Tensor, node: Tensor, position: int) -> Tensor:
    (data, ids, count), batch_dims = node.inputs, node.attrs["batch_dims"]
    if node.attrs["reduction"] == "sum":
        return look_up(g, ids, batch_dims)
    chosen = cast(equal(data, look_up(node, ids, batch_dims)), g.dtype)
    ties = segment_reduce_p(chosen, ids, count, reduction="sum", batch_dims=batch_dims)
    return chosen * look_up(g / maximum(ties, 1), ids, batch_dims)


segment_reduce_p: Primitive = Primitive(
    "segment_reduce",
    shape=_segments_shape,
    dtype=lambda data, *_, **__: common_dtype([data], dtypes.NUMBERS),
    gradient=_segments_gradient,
    lower=_lower_segments,
    static_from=2,
)


def _segment_op(
    reduction: str, data: TensorLike, segment_ids: TensorLike, count: Any, batch: Any, name: str
) -> Tensor:
    ids = as_positions(segment_ids, "segment ids")
    length = static.as_shape_tensor([static.as_size("num_segments", count)])
    operands = convert_to_tensor(data), ids, length
    batch_dims = as_batch_dims(batch, ids)
    return segment_reduce_p(*operands, reduction=reduction, batch_dims=batch_dims, name=name)


def unsorted_segment_sum(
    data: TensorLike,
    segment_ids: TensorLike,
    num_segments: int | Tensor,
    name: str | None = None,
    *,
    batch_dims: int = 0,
) -> Tensor:
    """Add up the slices of ``data`` that have the same id. An empty segment's sum is 0.

    Args:
        data: Numbers whose shape begins with that of ``segment_ids``.
        segment_ids: Integers in any order. One that is negative or too large is an error.
        num_segments: How many segments there are. It may follow from a shape.
        name: The result's name.
        batch_dims: So many leading axes are a batch, in which each row has segments of its own.

    Returns:
        A tensor with the batch's axes, one of ``num_segments``, and those of a slice of ``data``.
    """
    name = name or "unsorted_segment_sum"
    return _segment_op("sum", data, segment_ids, num_segments, batch_dims, name)


def unsorted_segment_mean(
    data: TensorLike,
    segment_ids: TensorLike,
    num_segments: int | Tensor,
    name: str | None = None,
    *,
    batch_dims: int = 0,
) -> Tensor:
    """Average the slices of ``data`` that have the same id. An empty segment's mean is 0.

    Args:
        data: Numbers whose shape begins with that of ``segment_ids``.
        segment_ids: Integers in any order. One that is negative or too large is an error.
        num_segments: How many segments there are. It may follow from a shape.
        name: The result's name.
        batch_dims: So many leading axes are a batch, in which each row has segments of its own.
    """
    label, ids = name or "unsorted_segment_mean", as_positions(segment_ids, "segment ids")
    x = convert_to_tensor(data)
    if x.dtype.kind in dtypes.INTEGERS:
        x = cast(x, dtypes.INT64)  # A narrower sum could overflow.
    sums = _segment_op("sum", x, ids, num_segments, batch_dims, f"{label}/sum")
    ones = broadcasting.ones_like(ids)
    counts = _segment_op("sum", ones, ids, num_segments, batch_dims, f"{label}/count")
    counts = expand_dims(maximum(counts, 1), range(counts.ndim, sums.ndim))
    return divide(sums, cast(counts, sums.dtype), label)


def unsorted_segment_max(
    data: TensorLike,
    segment_ids: TensorLike,
    num_segments: int | Tensor,
    name: str | None = None,
    *,
    batch_dims: int = 0,
) -> Tensor:
    """The maximum of the slices of ``data`` that have the same id. Ties share the gradient.

    An empty segment gets the type's lowest finite number, as in TensorFlow.

    Args:
        data: Numbers whose shape begins with that of ``segment_ids``.
        segment_ids: Integers in any order. One that is negative or too large is an error.
        num_segments: How many segments there are. It may follow from a shape.
        name: The result's name.
        batch_dims: So many leading axes are a batch, in which each row has segments of its own.
    """
    name = name or "unsorted_segment_max"
    return _segment_op("max", data, segment_ids, num_segments, batch_dims, name)
