"""Routes a table's rows between the ranks by all-to-all: look-ups, and their gradients."""

import math
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from kelpdist import ops
from kelpdist.compiler.spmd.sparse.analysis import row_of_each_bag
from kelpdist.graph.shapes import Dims
from kelpdist.graph.tensor import Tensor
from kelpdist.ops.collectives import all_to_all_p
from kelpdist.ops.reshaping import reshape_p
from kelpdist.ops.rows import NO_ROW, Distinct, distinct, spread_rows_p, sum_rows_p, take_rows_p


class Term(NamedTuple):
    """Rows to be added into a table, and their ids."""

    rows: Tensor
    ids: Tensor


class Router:
    """Builds one rank's side of these all-to-alls.

    A ``total`` is the number of ids on all ranks together. A buffer of that size is enough however
    unevenly they fall. A ``source`` identifies a list of ids in the same way on every rank, so that
    all of them reuse the same messages.
    """

    def __init__(self, rank: int, size: int, channels: Iterator[int]) -> None:
        self._rank, self._size, self._channels = rank, size, channels
        # A look-up and its gradient have the same ids, which are merged and sent only once.
        self._asked: dict[tuple[Hashable, int], tuple[Distinct, Tensor]] = {}

    def look_up(
        self, part: Tensor, ids: Tensor, limit: int, total: int, source: Hashable
    ) -> Tensor:
        """Rows of a table of ``limit`` rows, of which each rank holds its ``part``."""
        wanted, asked = self._ask(ids, limit, total, source)
        ones = ops.constant(np.ones(self._size, np.int64))
        counts = self._all_to_all(wanted.counts, ones, self._size)
        rows = self._all_to_all(take_rows_p(part, asked), counts, wanted.ids.dims[0])
        return ops.gather(rows, reshape_p(wanted.places, shape=ids.dims))

    def add_up(
        self, own: Sequence[Term], common: Sequence[Term], shape: Dims, total: int
    ) -> Tensor:
        """The whole table: the sum of each rank's ``own`` terms, and of the ``common`` ones."""
        terms = []
        if own:
            mine = _joined(own)
            found = distinct(mine.ids, shape[0])
            capacity = min(total, self._size * shape[0])
            sent = _summed(mine, found)
            terms.append(Term(*(self._all_to_all(each, found.counts, capacity) for each in sent)))
        if common:
            terms.append(_merged(_joined(common), shape[0]))
        term = _merged(_joined(terms), shape[0], padded=True) if own else terms[0]
        return spread_rows_p(*term, shape=shape)

    def add_up_at_owners(
        self, own: Sequence[Term], common: Sequence[Term], shape: Dims, total: int, source: Hashable
    ) -> Tensor:
        """Like ``add_up``, but only this rank's part of the table."""
        terms = []
        if own:
            mine = _joined(own)
            wanted, asked = self._ask(mine.ids, shape[0], total, source)
            rows = self._all_to_all(_summed(mine, wanted).rows, wanted.counts, asked.dims[0])
            terms.append(Term(rows, asked))
        if common:
            rows, ids = _merged(_joined(common), shape[0])
            is_mine = ops.equal(ids % self._size, self._rank)
            terms.append(Term(rows, ops.where(is_mine, ids // self._size, NO_ROW)))
        length = len(range(self._rank, shape[0], self._size))
        term = _merged(_joined(terms), length, padded=True)
        return spread_rows_p(*term, shape=(length, *shape[1:]))

    def _ask(
        self, ids: Tensor, limit: int, total: int, source: Hashable
    ) -> tuple[Distinct, Tensor]:
        """What this rank wants, and which rows of its own part the ranks want."""
        if (source, limit) not in self._asked:
            wanted = distinct(ids, limit, self._size)
            capacity = min(total, limit + self._size)
            self._asked[source, limit] = (
                wanted,
                self._all_to_all(wanted.ids // self._size, wanted.counts, capacity),
            )
        return self._asked[source, limit]

    def _all_to_all(self, rows: Tensor, counts: Tensor, capacity: int) -> Tensor:
        return all_to_all_p(rows, counts, capacity=max(2, capacity), channel=next(self._channels))


def _flat(term: Term) -> Term:
    count, row_shape = math.prod(term.ids.dims), term.rows.dims[term.ids.ndim :]
    return Term(
        reshape_p(term.rows, shape=(count, *row_shape)), reshape_p(term.ids, shape=(count,))
    )


def _joined(terms: Sequence[Term]) -> Term:
    if len(terms) == 1:
        return terms[0]
    return Term(*(ops.concat(each, 0) for each in zip(*map(_flat, terms), strict=True)))


def _merged(term: Term, limit: int, padded: bool = False) -> Term:
    return _summed(term, distinct(term.ids, limit, padded=padded))


def _summed(term: Term, found: Distinct) -> Term:
    rows, repeats = _flat(term).rows, 1
    if (bags := row_of_each_bag(*term)) is not None:
        repeats = term.ids.dims[-1]
        rows = reshape_p(bags, shape=(rows.dims[0] // repeats, *rows.dims[1:]))
    return Term(sum_rows_p(rows, found.firsts, found.nexts, repeats=repeats), found.ids)
