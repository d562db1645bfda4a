"""A few rows of a table, held as ids and values.

But for ``put_rows``, by which a key-value cache grows, these exist only in one rank's computation.

A plan has fixed sizes, so a list of ids has room for the worst case, and ``NO_ROW`` fills the
rest. The values that belong to ``NO_ROW`` are undefined.

On ``cpu`` and GPUs, a repeated id's rows are added by the batch's tree (see ``graph/sum_tree.py``),
less the branches in which the id does not occur. Each comes with its path in that tree, and those
with equal paths are added one after another. A sum is never -0, so adding a branch of zeros, as a
sum of whole tables does, changes no bit of it.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kelpdist.graph.dtypes import Array
from kelpdist.graph.placement import by_labels
from kelpdist.graph.primitive import Primitive
from kelpdist.graph.shapes import Dims
from kelpdist.graph.tensor import Tensor
from kelpdist.ops.gathering import check_indices
from kelpdist.ops.reshaping import reshape_p
from kelpdist.ops.windows import narrow

NO_ROW = -1


class Distinct(NamedTuple):
    """Each id once: grouped by ``id % ranks``, and within a group in order of first appearance."""

    counts: Tensor  # The size of each group.
    ids: Tensor
    firsts: Tensor  # For each of these ids, where it first stands among the given ones.
    places: Tensor  # For each given id, where it stands among these.
    nexts: Tensor  # For each given id, where it stands again among the given ones, if it does.


def distinct_lengths(count: int, limit: int, ranks: int, cuts: Sequence[int]) -> list[int]:
    """Of the fields of ``Distinct``, which lie end to end, and of a kernel's scratch space."""
    # At least two, as an axis of size 1 would broadcast.
    room = max(2, min(count, limit * (len(cuts) + 1)))
    return [ranks, room, room, count, count, 6 * room + count]


def _distinct(
    given: Array, limit: int, ranks: int, padded: bool, cuts: Sequence[int], share: tuple[int, int]
) -> Array:
    present = np.flatnonzero(given != NO_ROW) if padded else np.arange(given.size)
    check_indices(given[present], limit)
    hashes = given[present].astype(np.uint32) * np.uint32(0x85EBCA6B)
    present = present[hashes.astype(np.int64) * share[1] >> 32 == share[0]]
    labels = given + limit * np.searchsorted(cuts, np.arange(given.size), "right")
    _, first, place = np.unique(labels[present], return_index=True, return_inverse=True)
    found = given[present[first]]
    order = np.lexsort((first, found % ranks))
    fields = [np.full(n, NO_ROW) for n in distinct_lengths(given.size, limit, ranks, cuts)]
    counts, ids, firsts, places, nexts, _ = fields
    counts[:] = np.bincount(found % ranks, minlength=ranks)
    ids[: found.size], firsts[: found.size] = found[order], present[first[order]]
    places[present] = np.argsort(order)[place]
    by_id = present[np.argsort(place, kind="stable")]
    repeated = labels[by_id[1:]] == labels[by_id[:-1]]
    nexts[by_id[:-1][repeated]] = by_id[1:][repeated]
    return np.concatenate(fields)


# With a `share` of (k, n), it lists only those ids that a hash puts into the k-th of n classes.
distinct_p = Primitive(
    "distinct",
    shape=lambda ids, padded, share, **others: (sum(distinct_lengths(ids.dims[0], **others)),),
    compute=_distinct,
)


def distinct(
    ids: Tensor, limit: int, ranks: int = 1, padded: bool = False, cuts: Sequence[int] = ()
) -> Distinct:
    """An id outside ``range(limit)`` is an error, but for ``NO_ROW`` in a ``padded`` list.

    From each of the positions ``cuts`` on, an id counts as new again.
    """
    flat = reshape_p(ids, shape=(math.prod(ids.dims),))
    packed = distinct_p(flat, limit=limit, ranks=ranks, padded=padded, cuts=cuts, share=(0, 1))
    lengths = distinct_lengths(flat.dims[0], limit, ranks, cuts)
    return Distinct(*(narrow(packed, 0, sum(lengths[:at]), lengths[at]) for at in range(5)))


def _sum_rows(rows: Array, firsts: Array, nexts: Array, paths: Array, repeats: int) -> Array:
    # Equal ids are those whose lists end at the same place, which doubled steps reach soon.
    ends = np.where(nexts == NO_ROW, np.arange(nexts.size), nexts)
    while (ends != ends[ends]).any():
        ends = ends[ends]
    places = np.full(nexts.size, NO_ROW)
    places[ends[firsts[firsts != NO_ROW]]] = np.flatnonzero(firsts != NO_ROW)
    present = np.flatnonzero(places[ends] != NO_ROW)
    sums = np.zeros((firsts.size, *rows.shape[1:]), rows.dtype)
    np.add.at(sums, places[ends[present]], rows[present // repeats])
    return sums


# A row for each distinct id: the sum of the given ones, each of which serves `repeats` ids.
# The `paths` are shared evenly among the ids too, and never fall along a list.
sum_rows_p = Primitive(
    "sum_rows",
    shape=lambda rows, firsts, nexts, paths, repeats: (*firsts.dims, *rows.dims[1:]),
    compute=_sum_rows,
    sharding=by_labels(lambda node: ([[], [0], [], []], [0, *[None] * (node.ndim - 1)])),
)


def _take_rows(table: Array, ids: Array) -> Array:
    rows = np.zeros((ids.size, *table.shape[1:]), table.dtype)
    rows[ids != NO_ROW] = table[ids[ids != NO_ROW]]
    return rows


take_rows_p = Primitive(
    "take_rows", shape=lambda table, ids: (*ids.dims, *table.dims[1:]), compute=_take_rows
)


def _spread_rows(rows: Array, ids: Array, shape: Dims) -> Array:
    table = np.zeros(shape, rows.dtype)
    table[ids[ids != NO_ROW]] = rows[ids != NO_ROW]
    return table


# A table of zeros with these rows in it. The ids are distinct, here and below.
spread_rows_p = Primitive("spread_rows", shape=lambda *_, shape: shape, compute=_spread_rows)
# Only ever a variable's new value: the old one, with these rows in it.
put_rows_p = Primitive("put_rows", shape=lambda *_, shape: shape)
