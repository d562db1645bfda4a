"""Which examples make up a batch, and which of them this rank will be asked for."""

from typing import NamedTuple

import numpy as np

from kelpdist import comm
from kelpdist.data.workers import Failure
from kelpdist.graph.dtypes import Array
from kelpdist.graph.row_assignment import assign_rows


class Prefetched(NamedTuple):
    """Some rows of every column, from a worker."""

    part: range
    columns: list[Array | Failure] | Failure
    seconds: float = 0.0  # What a row of one column adds to the time between two batches.

    def rows(self, column: int, part: range) -> Array | None:
        if not self.part.start <= part.start < part.stop <= self.part.stop:
            return None
        found = self.columns if isinstance(self.columns, Failure) else self.columns[column]
        if not isinstance(found, Failure):
            return found[part.start - self.part.start : part.stop - self.part.start]
        # Fewer rows may be without the fault.
        return found.reraise() if part == self.part else None


class Selection:
    """The examples that make up one batch, and what was read of them already.

    ``key`` is the epoch's random key, and ``place`` counts the epoch's examples before the batch.
    """

    def __init__(self, indices: Array, key: int, place: int) -> None:
        self.indices, self.key, self.place = indices, key, place
        self.examples: dict[int, list[Array]] = {}
        self.whole_columns: dict[object, Array] = {}
        self.prefetched: Prefetched | None = None
        self.asked: range | None = None  # It spans the rows asked for, of any column.

    def change_to(self, indices: Array) -> None:
        if not np.array_equal(indices, self.indices):
            self.indices, self.prefetched = indices, None
            self.examples.clear()
            self.whole_columns.clear()


class Demand:
    """Foresees the rows that a session will ask for, from those that it asked for last.

    How a batch is divided is the plan's choice, and a program may look at all rows besides.
    """

    def __init__(self) -> None:
        self._by_size: dict[int, range] = {}
        self._was_whole = False

    def note(self, batch: Selection, part: range) -> None:
        if (asked := batch.asked) and asked != part:
            part = range(min(asked.start, part.start), max(asked.stop, part.stop))
        size = len(batch.indices)
        batch.asked = self._by_size[size] = part
        self._was_whole = len(part) == size >= comm.position().size

    def expected(self, size: int) -> range:
        """The rows of a batch of that size. A wrong guess only costs a second reading."""
        if part := self._by_size.get(size):
            return part
        rank, ranks = comm.position()
        if self._was_whole or size < ranks:
            return range(size)
        # Until MPI has started, the hosts are not known.
        return assign_rows(size, world.machines if (world := comm.started()) else [0] * ranks)[rank]
