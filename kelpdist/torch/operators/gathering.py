"""Looking elements up by position, in ways that leave each rank with its own rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from kelpdist import ops
from kelpdist.errors import UnsupportedError
from kelpdist.graph.dtypes import INT64
from kelpdist.graph.tensor import Tensor
from kelpdist.importing import known
from kelpdist.importing.channels import transposed
from kelpdist.importing.known import Size
from kelpdist.ops.gathering import checked_labels_p
from kelpdist.ops.lookups import flat_positions
from kelpdist.torch import layout
from kelpdist.torch.operators.slicing import from_start, sliced
from kelpdist.torch.rules import Call, translates
from kelpdist.torch.values import as_dtype, as_tensor, expression, number

_SAME_ELEMENTS = ("cast", "ensure_shape", "expand_dims", "reshape_to", "transpose")


def _counts_up(index: Tensor) -> bool:
    """Whether it is an ``arange`` from 0, with at most some axes of size 1 added."""
    while sum(size != 1 for size in index.sizes) <= 1:
        kind = index.primitive.name
        if kind == "range":
            return [known.value_of(x) for x in index.inputs[::2]] == [0, 1]
        is_shifted = kind == "add" and index.inputs[1].shape == ()
        if not (known.value_of(index.inputs[1]) == 0 if is_shifted else kind in _SAME_ELEMENTS):
            return False
        index = index.inputs[0]
    return False


class Positions(NamedTuple):
    """What tensors in an index select. The axes that they index come first in ``table``.

    The first ``batch`` of those are indexed by an ``arange`` each, along as many leading axes of
    the selection. The others are merged into one, which ``flat`` indexes.
    """

    axes: list[int]  # For each axis of the table before merging, the original one.
    depth: int  # How many of them are indexed.
    shape: list[Size]  # Of the indices, broadcast together.
    batch: int
    table: Tensor
    flat: Tensor

    @property
    def place(self) -> int:
        """Where the indices' axes go among the others: neighbours keep their place."""
        indexed = self.axes[: self.depth]
        return indexed[0] if indexed[-1] - indexed[0] < self.depth else 0


def _counting_axis(index: Tensor, fake: Any, rank: int) -> int | None:
    """Among ``rank`` broadcast axes, the one along which an index counts up from 0."""
    long_axes = [
        axis - fake.ndim + rank for axis, size in enumerate(fake.shape) if number(size) != 1
    ]
    return long_axes[0] if len(long_axes) == 1 and _counts_up(index) else None


def positions_of(call: Call, x: Tensor, indices: Sequence[Tensor | None]) -> Positions:
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    fakes = [call.arguments[1][axis] for axis in given]
    if any(fake.dtype in (torch.bool, torch.uint8) for fake in fakes):
        raise UnsupportedError(
            "a mask, which selects a number of elements that depends on the data"
        )
    shape = [call.symbols.value(n) for n in torch.broadcast_shapes(*(fake.shape for fake in fakes))]
    axes = [*given, *(axis for axis in range(x.ndim) if axis not in given)]
    first, *others = given.values()
    is_by_row = bool(others) and _counting_axis(first, fakes[0], len(shape)) == 0
    batch = int(
        is_by_row and expression(fakes[0].numel()) == expression(call.arguments[0].shape[axes[0]])
    )
    table = transposed(x, axes)
    lengths = known.sizes(table)[batch : len(given)]
    coordinates = list(map(from_start, list(given.values())[batch:], lengths))
    if len(coordinates) > 1:
        table = ops.merge_axes(table, batch, len(given))
        coordinates = [flat_positions(coordinates, lengths, "indices")]
    return Positions(axes, len(given), shape, batch, table, ops.broadcast_to(coordinates[0], shape))


@translates("index.Tensor _unsafe_index.Tensor", linear=(0,))
def index(call: Call, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    at = positions_of(call, x, indices)
    rank, given = len(at.shape), at.axes[: at.depth]
    fakes = [call.arguments[1][axis] for axis in given]
    pairs = zip((index for index in indices if index is not None), fakes, strict=True)
    found_axes = (_counting_axis(*pair, rank) for pair in pairs)
    counted = [axis for axis in found_axes if axis is not None]
    if len(counted) == at.depth and counted == sorted(set(counted)):
        # This only slices. Transformers look up their masks so, by `arange(batch)`.
        found = transposed(x, at.axes)
        for axis, fake in enumerate(fakes):
            found = sliced(found, axis, None, call.symbols.value(fake.numel()))
        found = ops.reshape(found, [*at.shape, *known.sizes(found)[at.depth :]])
    elif at.depth == 1 and rank == 1:
        return layout.along_axis(lambda x, axis: ops.gather(x, at.flat, axis=axis), x, given[0])
    elif at.depth == 1:
        return ops.gather(x, at.flat, axis=given[0])
    else:
        found = ops.gather(at.table, at.flat, batch_dims=at.batch)
    ahead = range(rank, rank + at.place)
    return transposed(found, [*ahead, *range(rank), *range(ahead.stop, found.ndim)])


@translates("index_select", linear=(0,), needs_axis=True)
def index_select(call: Call, x: Tensor, dim: int, index: Tensor) -> Tensor:
    return layout.along_axis(
        lambda x, axis: ops.gather(x, ops.merge_axes(index, 0), axis=axis), x, dim
    )


@translates("take", linear=(0,))
def take(call: Call, x: Tensor, index: Tensor) -> Tensor:
    elements = ops.merge_axes(x, 0)
    return ops.gather(elements, from_start(index, known.size(elements, 0)))


def rows_and_ids(index: Tensor, axis: int) -> tuple[list[int], Tensor]:
    """For an index with one entry an element: an order of the axes, and ids for its leading ones.

    The last of the ids' axes is ``axis``. The index is the same along all that come after it, as
    after ``expand``, so whole rows can be moved.
    """
    source = layout.unexpanded(index)
    alike = [at for at, size in enumerate(source.sizes) if size == 1 and at != axis]
    leading = [*(at for at in range(index.ndim) if at != axis and at not in alike), axis]
    ids = ops.squeeze(transposed(source, leading + alike), range(len(leading), index.ndim))
    return leading + alike, ops.broadcast_to(ids, [known.size(index, at) for at in leading])


def cropped(x: Tensor, fake: Any, like: Any, call: Call, but: int | None = None) -> Tensor:
    """Cut ``x``, whose fake tensor is given, down to the shape of another fake tensor."""
    for axis, (size, wanted) in enumerate(zip(fake.shape, like.shape, strict=False)):
        if axis != but and expression(size) != expression(wanted):
            x = sliced(x, axis, None, call.symbols.value(wanted))
    return x


@translates("gather", linear=(0,), needs_axis=True)
def gather(call: Call, x: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> Tensor:
    dim, index = dim % x.ndim, layout.stored(index, range(x.ndim))
    axes, ids = rows_and_ids(index, dim)
    table = transposed(cropped(x, call.arguments[0], call.arguments[2], call, but=dim), axes)
    found = layout.stored(ops.gather(table, ids, batch_dims=ids.ndim - 1), axes)
    return found if call.result.ndim else ops.reshape(found, ())


@translates("one_hot")
def one_hot(call: Call, labels: Tensor, classes: Size) -> Tensor:
    return ops.one_hot(
        checked_labels_p(labels, ops.convert_to_tensor(classes, INT64)), classes, dtype=INT64
    )


@translates("searchsorted.Tensor searchsorted.Scalar")
def search_sorted(
    call: Call,
    edges: Tensor,
    x: Tensor,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Counts the edges that each value has passed, which does not need them in order."""
    dtype = as_dtype(torch.result_type(*call.arguments[:2]))
    edges, x = ops.cast(edges, dtype), as_tensor(x, dtype)[..., None]
    edges = edges if edges.ndim == 1 else edges[..., None, :]
    is_ahead = edges > x if right or side == "right" else edges >= x
    return ops.reduce_sum(ops.cast(~is_ahead, INT64), -1)


@translates("bucketize.Tensor bucketize.Scalar")
def bucketize(call: Call, x: Any, edges: Tensor, **options: Any) -> Tensor:
    return search_sorted(call, edges, x, **options)
