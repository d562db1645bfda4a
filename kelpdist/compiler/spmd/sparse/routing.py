"""Routes a table's rows between the ranks by all-to-all: look-ups, and their gradients."""

import itertools
import math
from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from kelpdist import ops
from kelpdist.compiler.spmd.propagation import Placements
from kelpdist.compiler.spmd.sparse.analysis import cyclic_rows, row_of_each_bag
from kelpdist.graph import symbolic
from kelpdist.graph.placement import REPLICATE
from kelpdist.graph.primitive import constant_p
from kelpdist.graph.sum_tree import paths_of, subtrees
from kelpdist.graph.tensor import Tensor
from kelpdist.ops.collectives import Channel, all_to_all_p
from kelpdist.ops.reshaping import reshape_p
from kelpdist.ops.rows import NO_ROW, Distinct, distinct, spread_rows_p, sum_rows_p, take_rows_p
from kelpdist.ops.windows import narrow


class Term(NamedTuple):
    """Rows to be added into a table, and their ids."""

    rows: Tensor
    ids: Tensor


class Router:
    """Builds one rank's side of these all-to-alls.

    A ``total`` is the number of ids on all ranks together. A buffer of that size is enough however
    unevenly they fall.
    """

    def __init__(self, placements: Placements, channels: Iterator[Channel]) -> None:
        self._placements, self._channels = placements, channels
        self._rank, self._size = placements.rank, placements.size
        # Tables that are looked up with the same ids merge and send them only once.
        self._asked: dict[tuple[Hashable, int], tuple[Distinct, Tensor]] = {}

    def look_up(
        self, part: Tensor, ids: Tensor, limit: int, total: int, source: Hashable
    ) -> Tensor:
        """Rows of a table of ``limit`` rows, of which each rank holds its ``part``.

        ``source`` identifies the ids in the same way on every rank.
        """
        if (source, limit) not in self._asked:
            wanted, capacity = distinct(ids, limit, self._size), min(total, limit + self._size)
            asked = self._all_to_all(wanted.ids // self._size, wanted.counts, capacity)
            self._asked[source, limit] = wanted, asked
        wanted, asked = self._asked[source, limit]
        ones = ops.constant(np.ones(self._size, np.int64))
        counts = self._all_to_all(wanted.counts, ones, self._size)
        rows = self._all_to_all(take_rows_p(part, asked), counts, wanted.ids.dims[0])
        return ops.gather(rows, reshape_p(wanted.places, shape=ids.dims))

    def add_up(
        self, node: Tensor, own: Mapping[Tensor, Term], common: Mapping[Tensor, Term]
    ) -> Tensor:
        """A scatter or a sum of scatters: the whole table, or this rank's part if it is cyclic.

        Of the ``own`` scatters this rank has its rows of the batch, and of the others all.
        """
        owners = 1 if self._placements.of[node] is REPLICATE else self._size
        length = symbolic.length(cyclic_rows(node.dims[0], self._rank % owners, owners))
        done = {x: self._from_all_ranks(x, term, owners, length) for x, term in own.items()}
        done |= {x: self._from_this_rank(x, term, owners) for x, term in common.items()}

        def added(x: Tensor) -> Term:
            if x not in done:
                joined = Term(*(ops.concat(y, 0) for y in zip(*map(added, x.inputs), strict=True)))
                done[x] = _summed(joined, distinct(joined.ids, length, padded=True), _paths(1))
            return done[x]

        return spread_rows_p(*added(node), shape=(length, *node.dims[1:]))

    def _from_this_rank(self, scatter: Tensor, term: Term, owners: int) -> Term:
        batch = scatter.attrs["tree"].rows if "tree" in scatter.attrs else 1
        rows, ids = _summed(term, distinct(term.ids, scatter.dims[0]), _paths(batch))
        if owners > 1:
            ids = ops.where(ops.equal(ids % owners, self._rank), ids // owners, NO_ROW)
        return Term(rows, ids)

    def _from_all_ranks(self, scatter: Tensor, term: Term, owners: int, length: int) -> Term:
        """Each rank sends a row for each id of each of its subtrees. Receivers finish the tree."""
        count, limit = scatter.attrs["tree"].rows, scatter.dims[0]
        batch = symbolic.span(0, count)
        assigned, total = self._placements.rows_of_ranks(count), scatter.inputs[1].dims
        mine, ids_a_row = assigned[self._rank], math.prod(total) // count
        lengths = [symbolic.length(each) * ids_a_row for each in subtrees(mine, batch)]
        found = distinct(term.ids, limit, owners, cuts=tuple(itertools.accumulate(lengths[:-1])))
        paths = narrow(_paths(count), 0, mine.start, symbolic.length(mine))
        rows, ids = _summed(term, found, paths)

        # The path of any row of a subtree will do for it, and travels in one number with the id.
        labels = take_rows_p(paths, found.firsts // ids_a_row) * limit + ids // owners
        partials = sum(len(subtrees(each, batch)) for each in assigned)
        capacity = min(math.prod(total), partials * math.ceil(limit / owners))
        senders = tuple(sorted(range(self._size), key=lambda rank: assigned[rank].start))
        rows, labels = (
            self._all_to_all(x, found.counts, capacity, senders=senders) for x in (rows, labels)
        )
        paths = labels // limit
        ids = ops.where(labels < 0, NO_ROW, labels - paths * limit)
        return _summed(Term(rows, ids), distinct(ids, length, padded=True), paths)

    def _all_to_all(self, rows: Tensor, counts: Tensor, capacity: int, **order: object) -> Tensor:
        attrs = {"capacity": max(2, capacity), "channel": next(self._channels), **order}
        return all_to_all_p(rows, counts, name=None, **attrs)


def _paths(rows: int) -> Tensor:
    return constant_p(value=symbolic.with_shape(paths_of(rows), (rows,)))


def _summed(term: Term, found: Distinct, paths: Tensor) -> Term:
    (rows, ids), repeats = term, 1
    count, row_shape = math.prod(ids.dims), rows.dims[ids.ndim :]
    if (bags := row_of_each_bag(rows, ids)) is not None:
        rows, repeats = bags, ids.dims[-1]
    rows = reshape_p(rows, shape=(count // repeats, *row_shape))
    return Term(sum_rows_p(rows, found.firsts, found.nexts, paths, repeats=repeats), found.ids)
