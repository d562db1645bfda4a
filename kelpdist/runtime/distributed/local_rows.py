"""Feeds of which each rank holds some rows only, as it does a simulation's output."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kelpdist import checks
from kelpdist.comm.communicator import Communicator
from kelpdist.errors import FeedError
from kelpdist.graph.dtypes import Array
from kelpdist.graph.row_assignment import assign_rows
from kelpdist.graph.shapes import Dims, with_size
from kelpdist.graph.tensor import Tensor
from kelpdist.ops.sources import batch_axis_of
from kelpdist.runtime import feeds
from kelpdist.runtime.distributed import rendezvous
from kelpdist.runtime.faults.common_errors import together
from kelpdist.runtime.feeds import LocalRows, OwnRows
from kelpdist.runtime.request import Slot


def local(rows: ArrayLike) -> LocalRows:
    """Feed rows that only this rank holds. The batch is all ranks' rows, in rank order.

    Every rank must make the run.

    Args:
        rows: This rank's part of the batch. Parts may differ in length, and may be empty.
    """
    return LocalRows(np.asarray(checks.unmasked(rows)))


def redistribute(
    comm: Communicator, slots: Sequence[Slot], feed_dict: Mapping[Any, Any]
) -> dict[Any, Any]:
    """The feed dict with local rows moved to where a whole batch's rows would be."""
    own = [slot for slot in slots if type(feed_dict[slot.key]) is LocalRows]
    names = ", ".join(f"feed {slots.index(slot)}" for slot in own)
    with rendezvous.call(comm, f"a run with kd.local rows in {names}"):
        arrays = together(comm, lambda: [_checked(s.target, feed_dict[s.key].rows) for s in own])
        shapes = zip(*comm.all_gather_object([array.shape for array in arrays]), strict=True)
        moved = {
            slot.key: _move(comm, slot, array, [tuple(shape) for shape in everyones])
            for slot, array, everyones in zip(own, arrays, shapes, strict=True)
        }
    return {**feed_dict, **moved}


def _checked(target: Tensor, rows: Array) -> Array:
    """The rows with their batch axis first. An empty part may have any shape."""
    axis = batch_axis_of(target)
    if axis is None:
        raise FeedError(
            f"Cannot feed kd.local rows to {target.label}, whose shape {target.shape} has no "
            "batch axis. Make its first size None."
        )
    if not rows.size and rows.ndim != target.ndim:
        return np.empty(0, target.dtype)
    if rows.ndim != target.ndim:
        feeds.check_shape(target, rows.shape)
    return np.ascontiguousarray(np.moveaxis(feeds.as_array(target, rows), axis, 0))


def _move(comm: Communicator, slot: Slot, rows: Array, shapes: list[Dims]) -> Array | OwnRows:
    """The usual shares keep one plan for each batch size, and all ranks about equally busy."""
    target, counts = slot.target, [shape[0] for shape in shapes]
    row_shapes = {shape[1:] for shape in shapes if shape[0]} or {_declared_row(target)}
    if len(row_shapes) > 1:
        listed = " and ".join(map(str, sorted(row_shapes)))
        raise FeedError(f"The ranks' kd.local rows for {target.label} have the shapes {listed}.")
    row, total, axis = row_shapes.pop(), sum(counts), batch_axis_of(target) or 0
    held = [range(*edges) for edges in itertools.pairwise(itertools.accumulate(counts, initial=0))]
    stays_whole = total < comm.size or slot.static
    wanted = [range(total)] * comm.size if stays_whole else list(assign_rows(total, comm.machines))

    rows = np.moveaxis(_exchange(comm, rows.reshape(len(rows), *row), held, wanted), 0, axis)
    if stays_whole:
        return rows
    shape = with_size(rows.shape, axis, total)
    moving = math.prod(shape) * rows.itemsize / comm.link.rate * comm.machines.count(0)
    return OwnRows(None, rows, shape, wanted[comm.rank], moving)


def for_groups(comm: Communicator, target: Tensor, value: OwnRows, group: Communicator) -> OwnRows:
    """Where each group of hosts takes the whole batch, every rank needs a larger part."""
    axis = batch_axis_of(target) or 0
    part = feeds.own_part(value.shape[axis], group)
    held = assign_rows(value.shape[axis], comm.machines)
    wanted = [range(*each) for each in comm.all_gather_object([part.start, part.stop])]
    rows = _exchange(comm, np.ascontiguousarray(np.moveaxis(value.rows, axis, 0)), held, wanted)
    return OwnRows(None, np.moveaxis(rows, 0, axis), value.shape, part)


def _exchange(
    comm: Communicator, own: Array, held: Sequence[range], wanted: Sequence[range]
) -> Array:
    if list(held) == list(wanted):
        return own
    rows = np.empty((len(wanted[comm.rank]), *own.shape[1:]), own.dtype)
    outgoing = [own[_within(held[comm.rank], theirs)] for theirs in wanted]
    comm.all_to_all(outgoing, [rows[_within(wanted[comm.rank], theirs)] for theirs in held])
    return rows


def _declared_row(target: Tensor) -> Dims:
    axis = batch_axis_of(target)
    return tuple(size or 0 for at, size in enumerate(target.sizes) if at != axis)


def _within(rows: range, others: range) -> slice:
    """The positions among ``rows`` of those that ``others`` has too."""
    return slice(max(others.start - rows.start, 0), max(others.stop - rows.start, 0))
