"""Looking elements up by position, and putting them there."""

from collections.abc import Sequence
from typing import Literal

from kelpdist import ops
from kelpdist.errors import ShapeError
from kelpdist.graph.dtypes import BOOL, INT32, INT64
from kelpdist.graph.tensor import Tensor
from kelpdist.importing import channels, known
from kelpdist.onnx.importing.converters import converts
from kelpdist.ops.gathering import as_positions
from kelpdist.ops.indexing import along
from kelpdist.ops.lookups import flat_positions


def _from_start(indices: Tensor, length: known.Size) -> Tensor:
    indices = as_positions(indices)
    return known.folded(ops.where(indices < 0, indices + length, indices))


def _rows(table: Tensor, positions: Tensor) -> Tensor:
    """``table[positions]``, which stays split where that only reshapes the table.

    Transformers look their attention masks up by ``arange(batch)`` and ``arange(time)``. A gather
    would need all ranks' rows for that, so the plan gets a reshape if the positions are in order.
    """
    gathered = ops.gather(table, positions)
    is_open = table.sizes[0] is None and positions.shape is not None
    if not is_open or not known.follows_from_shapes(positions):
        return gathered
    count, shape = ops.size(positions, out_type=INT64), known.sizes(positions)
    in_order = ops.reduce_all(ops.equal(ops.reshape(positions, [count]), ops.range(count)))
    in_order = known.when_specialized(in_order & ops.equal(count, known.size(table, 0)))
    # Out of order, this is an unused stand-in that broadcasts.
    lengths = [ops.where(in_order, ops.cast(size, INT64), 1) for size in shape]
    head = table[: ops.where(in_order, count, 1)]
    reshaped = ops.reshape(head, [*lengths, *known.sizes(table)[1:]])
    return ops.ensure_shape(ops.where(in_order, reshaped, gathered), gathered.sizes)


@converts("Gather", moves=True)
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = known.axis_of(x, axis)
    if indices.shape == () and (position := known.value_of(indices)) is not None:
        return x[along(axis, int(position))]
    positions = _from_start(indices, known.size(x, axis))
    return _rows(x, positions) if axis == 0 else ops.gather(x, positions, axis=axis)


def _flat(x: Tensor, coordinates: Sequence[Tensor]) -> Tensor:
    """Positions in the leading axes of ``x``, merged into one. Each is checked against its axis."""
    lengths = known.sizes(x)[: len(coordinates)]
    return flat_positions(list(map(_from_start, coordinates, lengths)), lengths, "indices")


def _counting(like: Tensor, axis: int, rank: int) -> Tensor:
    return ops.expand_dims(ops.range(known.size(like, axis), dtype=INT64), range(1, rank - axis))


def _axis_of_elements(x: Tensor, indices: Tensor, axis: int) -> int:
    if indices.ndim != x.ndim:
        raise ShapeError(f"the indices {indices.shape} need as many axes as the data {x.shape}.")
    return known.axis_of(x, axis)


def _element_positions(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    axis = _axis_of_elements(x, indices, axis)
    grid = [indices if at == axis else _counting(indices, at, x.ndim) for at in range(x.ndim)]
    return _flat(x, grid)


def _tuple_positions(x: Tensor, indices: Tensor) -> tuple[Tensor, int]:
    """The positions, and how many axes of ``x`` they cover."""
    (depth,) = known.fixed_sizes(indices.sizes[-1:], "indices")
    flat = _flat(x, [indices[..., at] for at in range(depth)])
    return ops.broadcast_to(flat, known.sizes(indices)[:-1]), depth


@converts("GatherElements", moves=True)
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = _axis_of_elements(x, indices, axis)
    # Along its other axes, the data may be larger than the indices.
    rows = x[tuple(slice(None if at == axis else known.size(indices, at)) for at in range(x.ndim))]
    positions = _from_start(indices, known.size(x, axis))
    rows, positions = (channels.moved(each, axis, -1) for each in (rows, positions))
    if indices.sizes[axis] == 1:  # A pick is split even where the axis holds the batch's rows.
        return ops.expand_dims(ops.pick(rows, ops.squeeze(positions, -1)), axis)
    return channels.moved(ops.gather(rows, positions, batch_dims=x.ndim - 1), -1, axis)


@converts("GatherND", moves=True)
def gather_tuples(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    if not batch_dims:
        positions, covered = _tuple_positions(x, indices)
        return _rows(ops.merge_axes(x, 0, covered), positions)
    (depth,) = known.fixed_sizes(indices.sizes[-1:], "indices")
    lengths = ops.shape(x, out_type=INT64)[batch_dims : batch_dims + depth]
    return ops.gather_nd(x, _from_start(indices, lengths), batch_dims)


def _scattered(x: Tensor, covered: int, positions: Tensor, updates: Tensor, add: bool) -> Tensor:
    count = known.size(ops.merge_axes(x, 0, covered), 0)

    def summed(values: Tensor) -> Tensor:
        return ops.reshape_like(ops.unsorted_segment_sum(values, positions, count), x)

    placed = ops.cast(summed(ops.cast(updates, INT32 if x.dtype == BOOL else x.dtype)), x.dtype)
    return x + placed if add else ops.where(summed(ops.ones_like(updates, INT32)) > 0, placed, x)


@converts("ScatterElements", moves=True)
def scatter_elements(
    x: Tensor,
    indices: Tensor,
    updates: Tensor,
    *,
    axis: int = 0,
    reduction: Literal["none", "add"] = "none",
) -> Tensor:
    return _scattered(x, x.ndim, _element_positions(x, indices, axis), updates, reduction == "add")


@converts("ScatterND", moves=True)
def scatter_tuples(
    x: Tensor, indices: Tensor, updates: Tensor, *, reduction: Literal["none", "add"] = "none"
) -> Tensor:
    positions, covered = _tuple_positions(x, indices)
    return _scattered(x, covered, positions, updates, reduction == "add")


@converts("OneHot", settings=(0, 1, 2))
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    classes = known.folded(ops.cast(ops.reshape(depth, ()), INT64))
    positions = _from_start(ops.cast(indices, INT64), classes)
    return ops.one_hot(positions, classes, values[1], values[0], axis)
