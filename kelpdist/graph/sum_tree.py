"""The one order in which a sum over the batch is added up, whoever holds which rows.

The rows are halved again and again, down to leaves of a few rows, and the sum is the sum of its two
halves. A subtree's shape depends only on its number of rows. So a rank can compute a subtree as if
it were a whole batch, and a collective can finish the same tree.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from kelpdist.graph import symbolic
from kelpdist.graph.dtypes import Array

T = TypeVar("T")

# The top of a tree, down to the subtrees that single ranks compute: a rank, or a pair of these.
# The value of such a subtree is a partial. A rank may hold several partials, or none.
Holders: TypeAlias = "int | tuple[Holders, Holders]"


class SumTree(NamedTuple):
    """The ``tree`` attribute of a primitive that sums over the batch.

    The summed axis holds the terms of ``rows`` rows, one row after another and equally many for
    each. A kernel must return exactly ``kernel(first half) + kernel(second half)`` if there are
    more than ``leaf`` rows. Within a leaf it may choose the order, from the leaf's shape alone.
    """

    rows: int
    leaf: int

    def __str__(self) -> str:
        return f"{self.rows}/{self.leaf}"


def halves(rows: range) -> tuple[range, range]:
    """The first is the longer one."""
    middle = rows.start + (symbolic.length(rows) + 1) // 2
    return symbolic.span(rows.start, middle), symbolic.span(middle, rows.stop)


def leaves(rows: range, leaf: int) -> list[range]:
    return [rows] if len(rows) <= leaf else [x for half in halves(rows) for x in leaves(half, leaf)]


@symbolic.opaque
def subtrees(part: range, rows: range) -> list[range]:
    """The fewest subtrees of ``rows`` that make up ``part``, if a leaf is one row."""
    if part.stop <= rows.start or rows.stop <= part.start:
        return []
    if part.start <= rows.start and rows.stop <= part.stop:
        return [rows]
    return [each for half in halves(rows) for each in subtrees(part, half)]


def subtree_count(part: range, rows: range) -> int:
    return len(subtrees(part, rows))


@symbolic.opaque
def paths_of(rows: int) -> Array:
    """For each row the way down to it, as bits from the highest on: 1 for a second half."""
    paths, place, length = np.zeros(rows, np.int64), np.arange(rows), np.full(rows, rows)
    for _ in range((rows - 1).bit_length()):
        middle = (length + 1) // 2
        is_second = place >= middle
        paths, place = 2 * paths + is_second, place - middle * is_second
        length = np.where(is_second, length - middle, middle)
    return paths


def one_each(ranks: range) -> Holders:
    """For a sum whose order does not matter, of which each rank holds one partial."""
    if len(ranks) == 1:
        return ranks[0]
    first, second = halves(ranks)
    return one_each(first), one_each(second)


def holder_list(holders: Holders) -> list[int]:
    """The rank of each partial, in the order of their rows."""
    if isinstance(holders, int):
        return [holders]
    return holder_list(holders[0]) + holder_list(holders[1])


def by_machine(holders: Holders, machines: Sequence[int]) -> Holders:
    """What is left once each machine has added up what it can, with machines for ranks."""
    if isinstance(holders, int):
        return machines[holders]
    first, second = (by_machine(half, machines) for half in holders)
    return first if isinstance(first, int) and first == second else (first, second)


def combine(holders: Holders, partials: Iterator[T], add: Callable[[T, T], T]) -> T:
    """Finish the tree, from its partials in the order of their rows."""
    if isinstance(holders, int):
        return next(partials)
    return add(combine(holders[0], partials, add), combine(holders[1], partials, add))
