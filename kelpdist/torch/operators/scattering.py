"""Writing and adding at positions that are tensors. Of several writes to a place, the last wins."""

from collections.abc import Sequence
from typing import Any

import torch

from kelpdist import ops
from kelpdist.errors import UnsupportedError
from kelpdist.graph.dtypes import BOOL, INT32, INT64
from kelpdist.graph.tensor import Tensor
from kelpdist.importing import known
from kelpdist.importing.channels import moved, transposed
from kelpdist.torch import layout
from kelpdist.torch.operators.gathering import cropped, positions_of, rows_and_ids
from kelpdist.torch.operators.slicing import counting, from_start, overwritten, sliced
from kelpdist.torch.rules import Call, translates
from kelpdist.torch.values import expression, number


def scattered(
    table: Tensor, ids: Tensor, values: Tensor, reduction: str | None, include_self: bool = True
) -> Tensor:
    """From the shapes (*batch, n, *row), (*batch, m) and (*batch, m, *row), that of the table."""
    if table.dtype == BOOL:
        table, values = ops.cast(table, INT32), ops.cast(values, INT32)
    batch, count = ids.ndim - 1, known.size(table, ids.ndim - 1)
    ids = ops.cast(ids, INT64)

    def sums(x: Tensor) -> Tensor:
        return ops.unsorted_segment_sum(x, ids, count, batch_dims=batch)

    def for_rows(x: Tensor) -> Tensor:
        return ops.expand_dims(x, range(x.ndim, table.ndim))

    hits = for_rows(sums(ops.ones_like(ids)))
    if reduction is None:
        numbers = ops.broadcast_like(counting(known.size(ids, -1)), ids)
        last = ops.unsorted_segment_max(numbers, ids, count, batch_dims=batch)
        wins = ops.equal(ops.gather(last, ids, batch_dims=batch), numbers)
        lost: Any = 0
        if values.dtype.kind == "f":  # In PyTorch, a write that is overwritten gets a gradient too.
            lost = ops.where(ops.is_finite(values), values - ops.stop_gradient(values), 0)
        return ops.where(hits > 0, sums(ops.where(for_rows(wins), values, lost)), table)
    if reduction in ("sum", "add", "mean"):
        total = sums(values) + (table if include_self else ops.where(hits > 0, 0, table))
        if reduction != "mean":
            return total
        terms = ops.cast(ops.maximum(hits + int(include_self), 1), total.dtype)
        return total / terms if total.dtype.kind == "f" else total // terms
    if reduction not in ("amax", "amin"):
        raise UnsupportedError(f"reduce={reduction!r}")
    if include_self:  # As further elements, the table's own share the gradient on a tie.
        own = ops.broadcast_to(counting(count), known.sizes(table)[: batch + 1])
        values, ids = ops.concat([table, values], batch), ops.concat([own, ids], batch)
    # This reverses the order of any type, and is its own inverse.
    flip = (lambda x: x) if reduction == "amax" else _reversed_order
    extremes = flip(ops.unsorted_segment_max(flip(values), ids, count, batch_dims=batch))
    return extremes if include_self else ops.where(hits > 0, extremes, table)


def _reversed_order(x: Tensor) -> Tensor:
    return -x if x.dtype.kind == "f" else -x - 1


@translates("scatter.src scatter.value", linear=(0, 3), needs_axis=True)
@translates("scatter.reduce scatter.value_reduce scatter_reduce.two", needs_axis=True)
def scatter(
    call: Call,
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Any,
    reduce: str | None = None,
    include_self: bool = True,
) -> Tensor:
    if 0 in index.sizes:
        return x
    dim, (fake_x, _, fake_index, fake_source) = dim % x.ndim, call.arguments[:4]
    index, source = layout.stored(index, range(x.ndim)), call.cast(source)
    if source.ndim:
        source = cropped(source, fake_source, fake_index, call)
    else:
        source = ops.broadcast_like(source, index)
    axes, ids = rows_and_ids(index, dim)
    # Along its other axes, the tensor may be larger than the index.
    blocks = [x]
    sizes = enumerate(zip(fake_x.shape, fake_index.shape, strict=False))
    larger = [at for at, (own, used) in sizes if at != dim and expression(own) != expression(used)]
    for axis in larger:
        blocks.append(sliced(blocks[-1], axis, None, known.size(index, axis)))
    table, values = transposed(blocks.pop(), axes), transposed(source, axes)
    result = layout.stored(call.cast(scattered(table, ids, values, reduce, include_self)), axes)
    for axis in reversed(larger):
        result = overwritten(blocks.pop(), result, axis, 0)
    return result


@translates("scatter_add", linear=(0, 3), needs_axis=True)
def scatter_add(call: Call, x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return scatter(call, x, dim, index, source, "sum")


@translates("index_reduce", needs_axis=True)
def index_reduce(
    call: Call,
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    include_self: bool = True,
) -> Tensor:
    table, values = moved(x, dim, 0), moved(call.cast(source), dim, 0)
    return moved(scattered(table, ops.merge_axes(index, 0), values, reduce, include_self), 0, dim)


@translates("index_add", needs_axis=True)
def index_add(
    call: Call, x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Any = 1
) -> Tensor:
    return index_reduce(
        call, x, dim, index, source if alpha == 1 else source * call.cast(alpha), "sum"
    )


@translates("index_fill.int_Scalar index_fill.int_Tensor", linear=(0, 3), needs_axis=True)
def index_fill(call: Call, x: Tensor, dim: int, index: Tensor, value: Any) -> Tensor:
    ids = from_start(ops.merge_axes(index, 0), known.size(x, dim))
    is_hit = ops.unsorted_segment_sum(ops.ones_like(ids), ids, known.size(x, dim)) > 0
    is_hit = ops.expand_dims(is_hit, range(1, x.ndim - dim % x.ndim))
    return layout.pointwise(ops.where, is_hit, call.cast(value), x)


@translates("index_put _unsafe_index_put", linear=(0, 2))
def index_put(
    call: Call,
    x: Tensor,
    indices: Sequence[Tensor | None],
    values: Tensor,
    accumulate: bool = False,
) -> Tensor:
    values = call.cast(values)
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if len(given) == 1 and call.arguments[1][given[0][0]].dtype in (torch.bool, torch.uint8):
        return _put_by_mask(x, *given[0], values, call.arguments[2], accumulate)
    at = positions_of(call, x, indices)
    if 0 in at.flat.sizes:
        return x
    row, rank = known.sizes(at.table)[at.batch + 1 :], len(at.shape)
    shape = [*row[: at.place], *at.shape, *row[at.place :]]
    values = ops.broadcast_to(ops.squeeze(values, range(max(values.ndim - len(shape), 0))), shape)
    selection = range(at.place, at.place + rank)
    values = transposed(values, [*selection, *range(at.place), *range(selection.stop, len(shape))])
    ids, values = (ops.merge_axes(y, at.batch, rank) for y in (at.flat, values))
    table = scattered(at.table, ids, values, "sum" if accumulate else None)
    return layout.stored(ops.reshape_like(table, transposed(x, at.axes)), at.axes)


def _put_by_mask(
    x: Tensor, axis: int, mask: Tensor, values: Tensor, fake: Any, accumulate: bool
) -> Tensor:
    trailing = x.ndim - axis - mask.ndim
    extra = max(values.ndim - trailing, 0)
    if any(number(size) != 1 for size in fake.shape[:extra]):
        raise UnsupportedError("a mask and a value for each element that it selects")
    mask = ops.expand_dims(ops.cast(mask, BOOL), range(mask.ndim, mask.ndim + trailing))
    values = ops.squeeze(values, range(extra))
    return layout.pointwise(
        lambda x, mask, values: ops.where(mask, x + values if accumulate else values, x),
        x,
        mask,
        values,
    )


@translates("put", linear=(0, 2))
def put(call: Call, x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    table, ids, values = (ops.merge_axes(each, 0) for each in (x, index, source))
    ids = from_start(ids, known.size(table, 0))
    return ops.reshape(scattered(table, ids, values, "sum" if accumulate else None), call.shape)


@translates("masked_scatter", linear=(0, 2))
def masked_scatter(call: Call, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    mask = ops.broadcast_to(mask, call.shape)
    taken = ops.cumsum(ops.cast(ops.merge_axes(mask, 0), INT64), exclusive=True)
    places = ops.where(mask, ops.reshape_like(taken, mask), 0)
    return (
        x
        if 0 in source.sizes
        else ops.where(mask, ops.gather(ops.merge_axes(source, 0), places), x)
    )


@translates("histc", fixed_options=True)
def histogram(call: Call, x: Tensor, bins: int = 100, low: Any = 0, high: Any = 0) -> Tensor:
    """Without limits, those of the data are taken."""
    x, low, high = ops.merge_axes(x, 0), *map(call.cast, (low, high))
    is_open = ops.equal(low, high)
    if 0 not in x.sizes:
        low = ops.where(is_open, ops.reduce_min(x), low)
        high = ops.where(is_open, ops.reduce_max(x), high)
    margin = call.cast(ops.equal(low, high))
    low, high = low - margin, high + margin
    is_inside = (x >= low) & (x <= high)
    places = ops.cast(ops.where(is_inside, (x - low) * bins / (high - low), 0), INT64)
    return ops.unsorted_segment_sum(ops.cast(is_inside, INT64), ops.minimum(places, bins - 1), bins)
