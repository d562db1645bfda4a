"""Reading and writing at positions that are tensors: ``gather``, ``gather_nd``, ``scatter_nd``."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

from kelpdist.errors import ShapeError
from kelpdist.graph import dtypes, shapes
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.ops import static
from kelpdist.ops.broadcasting import broadcast_to, zeros
from kelpdist.ops.gathering import as_positions, checked_indices_p, gather_p
from kelpdist.ops.identity import ensure_same_shape, named
from kelpdist.ops.logic import cast
from kelpdist.ops.reshaping import merge_axes, reshape, transpose
from kelpdist.ops.segments import as_batch_dims, look_up, unsorted_segment_sum
from kelpdist.ops.sources import constant, convert_to_tensor
from kelpdist.ops.static import ShapeLike


def gather(
    params: TensorLike,
    indices: TensorLike,
    *,
    axis: int | None = None,
    batch_dims: int = 0,
    name: str | None = None,
) -> Tensor:
    """Look up slices of a tensor by their positions, as ``np.take`` does.

    Args:
        params: The tensor to look up in.
        indices: Integers of any shape. One that is negative or too large is an error.
        axis: The axis of ``params`` that the indices select from, by default ``batch_dims``.
        batch_dims: So many leading axes of both are a batch, in which each row of the indices
            looks into its own row of ``params``. Ranks can share out those rows.
        name: The result's name.

    Returns:
        A tensor in the shape of ``params``, with ``axis`` replaced by the axes of ``indices`` that
        are not the batch's.
    """
    table, positions = convert_to_tensor(params), as_positions(indices)
    if not (batch := as_batch_dims(batch_dims, positions)):
        return gather_p(
            table, positions, axis=0 if axis is None else shapes.as_axis(axis), name=name
        )
    axis = batch if axis is None else shapes.as_axis(axis, table.shape) % table.ndim
    if axis == batch:
        return look_up(table, positions, batch, name)
    if axis < batch:
        raise ShapeError(
            f"At {user_site()}: gather cannot look along axis {axis}, which batch_dims={batch} "
            "makes one of the batch's."
        )
    found = look_up(_moved(table, range(axis, axis + 1), batch), positions, batch)
    skipped = range(positions.ndim, positions.ndim + axis - batch)
    return named(_moved(found, skipped, batch), name)


def _moved(x: Tensor, axes: range, to: int) -> Tensor:
    """With these axes further to the front."""
    return transpose(x, [*range(to), *axes, *range(to, axes.start), *range(axes.stop, x.ndim)])


def _entries(sizes: Tensor) -> list[Any]:
    """Of a shape: numbers where they are known, and int64 scalars elsewhere."""
    known = enumerate(static.known_sizes(sizes))
    return [cast(sizes[at], dtypes.INT64) if size is None else size for at, size in known]


def flat_positions(coordinates: Sequence[Tensor], lengths: Sequence[Any], name: str) -> Tensor:
    """Positions in axes of these lengths, merged into one. Each is checked against its own axis."""
    flat = constant(0, dtypes.INT64)
    for coordinate, length in zip(coordinates, lengths, strict=True):
        length = convert_to_tensor(length, dtypes.INT64)
        flat = flat * length + checked_indices_p(coordinate, length, name=name)
    return flat


def _depth(tuples: Tensor, shape: Sequence[int | None], name: str) -> int:
    """How many coordinates each of the tuples has."""
    depth = tuples.sizes[-1] if tuples.ndim else None
    if depth is None or depth > len(shape):
        raise ShapeError(
            f"At {user_site()}: {name} takes coordinates along the last axis of the indices, which "
            f"needs a known size of at most {len(shape)} for the axes {tuple(shape)}. The indices "
            f"have the shape {tuples.shape}."
        )
    return depth


def _flattened(tuples: Tensor, lengths: Sequence[Any], name: str) -> Tensor:
    if len(lengths) == 1:
        return tuples[..., 0]  # Whatever takes these positions checks them.
    flat = flat_positions([tuples[..., at] for at in range(len(lengths))], lengths, name)
    return flat if lengths else broadcast_to(flat, static.shape(tuples)[:-1])


def gather_nd(
    params: TensorLike, indices: TensorLike, batch_dims: int = 0, name: str | None = None
) -> Tensor:
    """Look up elements or slices of a tensor by their coordinates in its first axes.

    Args:
        params: The tensor to look up in.
        indices: Integers, with the coordinates of one look-up along the last axis. One that is
            negative or too large for its axis is an error.
        batch_dims: So many leading axes of both are a batch, in which each row of the indices
            looks into its own row of ``params``. Ranks can share out those rows.
        name: The result's name.

    Returns:
        A tensor in the shape of ``indices``, with the last axis replaced by those of a slice.
    """
    table, tuples, name = convert_to_tensor(params), as_positions(indices), name or "gather_nd"
    batch = as_batch_dims(batch_dims, tuples, spare=1)
    stop = batch + _depth(tuples, table.sizes[batch:], "gather_nd")
    positions = _flattened(tuples, static.sizes_of(table)[batch:stop], f"{name}/indices")
    merged = table if stop == batch + 1 else merge_axes(table, batch, stop)
    return look_up(merged, positions, batch, name)


def scatter_nd(
    indices: TensorLike, updates: TensorLike, shape: ShapeLike, name: str | None = None
) -> Tensor:
    """A tensor of zeros, to which elements or slices are added at given coordinates.

    Args:
        indices: Integers, with the coordinates of one update along the last axis. One that is
            negative or too large for its axis is an error. Updates at equal coordinates add up.
        updates: Numbers in the shape of ``indices``, with the last axis replaced by those of a
            slice.
        shape: The result's shape.
        name: The result's name.
    """
    tuples, values, name = as_positions(indices), convert_to_tensor(updates), name or "scatter_nd"
    sizes = static.as_shape_tensor(shape)
    known = static.known_sizes(sizes)
    depth = _depth(tuples, known, "scatter_nd")
    if not shapes.compatible(values.shape, wanted := (*tuples.sizes[:-1], *known[depth:])):
        raise ShapeError(
            f"At {user_site()}: scatter_nd needs updates of shape {wanted} for indices of shape "
            f"{tuples.shape} and a result of shape {known}, but they have {values.shape}."
        )
    lengths = _entries(sizes)[:depth]
    positions = _flattened(tuples, lengths, f"{name}/indices")
    count = functools.reduce(operator.mul, lengths, 1)
    rows = unsorted_segment_sum(values, positions, count, f"{name}/sum")
    unfolded = reshape(rows, [*lengths, *static.sizes_of(rows)[1:]])
    return named(ensure_same_shape(unfolded, zeros(sizes)), name)
