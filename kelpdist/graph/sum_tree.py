"""The one order in which a sum over the batch is added up, whoever holds which rows.

The rows are halved again and again, down to leaves of a few rows, and the sum is the sum of its two
halves. A subtree's shape depends only on its number of rows. So a rank can compute a subtree as if
it were a whole batch, and a collective can finish the same tree.
"""

from typing import NamedTuple


class SumTree(NamedTuple):
    """The ``tree`` attribute of a primitive that sums over the batch.

    The summed axis holds the terms of ``rows`` rows, one row after another and equally many for
    each. A kernel must return exactly ``kernel(first half) + kernel(second half)`` if there are
    more than ``leaf`` rows. Within a leaf it may choose the order, from the leaf's shape alone.
    """

    rows: int
    leaf: int


def halves(rows: range) -> tuple[range, range]:
    """The first is the longer one."""
    middle = (len(rows) + 1) // 2
    return rows[:middle], rows[middle:]
