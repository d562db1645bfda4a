"""How the rows of a batch are read from a data set, a column at a time."""

import functools
import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from kelpdist import comm, console
from kelpdist.data.collation import Collator
from kelpdist.data.datasets import ArrayDataset, Dataset, fingerprint, spread_over
from kelpdist.data.seeding import GlobalGenerators
from kelpdist.data.selection import Demand, Selection
from kelpdist.data.stored import LazyRows
from kelpdist.data.workers import Failure
from kelpdist.errors import KelpError
from kelpdist.graph.dtypes import Array, DType
from kelpdist.graph.shapes import Dims
from kelpdist.graph.sites import user_site

_EXAMPLES_IN_A_CLOSE_LOOK = 14
_PLAIN_DATASETS = (list, tuple, range, dict, np.ndarray, np.memmap, LazyRows)
# By `id`, since a data set need not be hashable.
_warned_of: weakref.WeakValueDictionary[int, Dataset] = weakref.WeakValueDictionary()


class Source:
    """Reads an example at a time. A column is a leaf of an example's tuples and dicts."""

    # Whether an example comes out the same when it is read again.
    repeats = True

    def __init__(
        self,
        dataset: Dataset,
        collator: Collator | None = None,
        padded_length: Callable[[Array], int] | None = None,
    ) -> None:
        self.dataset, self.demand = dataset, Demand()
        self._collator, self._padded_length = collator or Collator(), padded_length

    def start_epoch(self) -> None:
        self.__dict__.pop("fingerprint", None)

    def origin(self, batch: Selection) -> str:
        """Equal on ranks on which equal indices mean equal rows."""
        return self.fingerprint

    @functools.cached_property
    def fingerprint(self) -> str:
        """A close look, once; and a glance each epoch, in case the set was shuffled in place."""
        return f"{len(self.dataset)}:{self._close_look}:{self._glance()}"

    @functools.cached_property
    def _close_look(self) -> str:
        """Reading every example would cost an epoch, and a few give an unseeded split away."""
        return self._hash_of(spread_over(len(self.dataset), _EXAMPLES_IN_A_CLOSE_LOOK))

    def _glance(self) -> str:
        return self._hash_of([len(self.dataset) // 3, len(self.dataset) * 2 // 3])

    def _hash_of(self, indices: list[int]) -> str:
        return fingerprint(field for index in indices for field in self._look_at(index))

    def _look_at(self, index: int) -> list[Array]:
        # An unreadable example is an error of the batch that holds it, and of no other.
        with suppress(Exception):
            return self._example(index)
        return []

    def arrange(self, batch: Selection, columns: Iterator[Any]) -> Any:
        """Nest the columns as an example is. To learn how, one may have to be read."""
        if not self._collator.columns:
            self._load(batch, [self._own_first_row(batch)])
        return self._collator.nest(columns)

    def _own_first_row(self, batch: Selection) -> int:
        """A row that this rank has to load in any case."""
        return batch.prefetched.part.start if batch.prefetched else self.expected(batch).start

    def expected(self, batch: Selection) -> range:
        return self.demand.expected(len(batch.indices))

    def row_form(self, batch: Selection, column: int) -> tuple[Dims, DType]:
        sample = self.sample(batch, column, self._own_first_row(batch))
        return sample.shape[1:], sample.dtype

    def sample(self, batch: Selection, column: int, position: int) -> Array:
        """Rows that show a column's shape and type. If one must be read, then this one."""
        return self.rows(batch, column, range(position, position + 1))

    def rows(self, batch: Selection, column: int, part: range) -> Array:
        """From a worker, if one has loaded them."""
        ready = None if batch.prefetched is None else batch.prefetched.rows(column, part)
        return self.read(batch, column, part) if ready is None else ready

    def read_columns(self, batch: Selection, part: range) -> list[Array | Failure]:
        """A worker's task. A column that cannot be stacked is no error unless it is used."""
        columns: list[Array | Failure] = []
        for column in range(self._count_columns(batch, part)):
            try:
                columns.append(self.read(batch, column, part))
            except Exception as error:
                columns.append(Failure(error))
        return columns

    def _count_columns(self, batch: Selection, part: range) -> int:
        self._load(batch, part)
        return self._collator.columns

    def read(self, batch: Selection, column: int, part: range) -> Array:
        # Unless the sampler knows the lengths, it takes all rows to find the longest.
        pads = self._collator.pads(column)
        needed = range(len(batch.indices)) if pads and self._padded_length is None else part
        if missing := [position for position in needed if position not in batch.examples]:
            self._load(batch, missing)
        length = None
        if pads and self._padded_length is not None:
            length = self._padded_length(batch.indices)
        elif pads:
            length = max(len(fields[column]) for fields in batch.examples.values())
        rows = [batch.examples[position][column] for position in part]
        return self._collator.stack(rows, batch.indices[part.start : part.stop], column, length)

    def _load(self, batch: Selection, positions: Iterable[int]) -> None:
        for position in positions:
            batch.examples[position] = self._example(int(batch.indices[position]))

    def _example(self, index: int) -> list[Array]:
        return self._collator.fields(self.dataset[index], index)


class SeededSource(Source):
    """For a ``__getitem__`` that may draw random numbers. They follow from the example's place."""

    _was_checked = _draws = False

    def start_epoch(self) -> None:
        super().start_epoch()
        if not self._was_checked:
            self._was_checked = True
            self._check_that_examples_repeat()

    def origin(self, batch: Selection) -> str:
        if not self.repeats:  # No two ranks have the same rows, so all take rank 0's.
            return f"rank {comm.position().rank}"
        return f"{self.fingerprint}:{batch.key}:{batch.place}" if self._draws else self.fingerprint

    def _load(self, batch: Selection, positions: Iterable[int]) -> None:
        with (generators := GlobalGenerators()).borrowed():
            indices = batch.indices.tolist()
            for position in positions:
                generators.seed(batch.key, batch.place + position)
                batch.examples[position] = self._example(indices[position])

    def _hash_of(self, indices: list[int]) -> str:
        with (generators := GlobalGenerators()).borrowed():
            return fingerprint(x for index in indices for x in self._probe(generators, index))

    def _probe(self, generators: GlobalGenerators, index: int) -> list[Array]:
        generators.seed(0, index)
        unused = generators.position()
        generators.seed(0, index)
        fields = self._look_at(index)
        self._draws |= generators.position() != unused
        # An object's text may hold its address, which differs from one reading to the next.
        return [x for x in fields if x.dtype.kind != "O" or " at 0x" not in repr(x.tolist())]

    def _check_that_examples_repeat(self) -> None:
        indices = spread_over(len(self.dataset), _EXAMPLES_IN_A_CLOSE_LOOK)
        first, self._close_look = self._hash_of(indices), self._hash_of(indices)
        # A first reading may be special, as when it fills a cache or imports PyTorch.
        self.repeats = self._close_look == first or self._close_look == self._hash_of(indices)
        if self.repeats or comm.position().rank or id(self.dataset) in _warned_of:
            return
        with suppress(TypeError):  # Some objects allow no weak reference.
            _warned_of[id(self.dataset)] = self.dataset
        console.warn(
            f"The examples of {type(self.dataset).__name__} do not repeat: read twice from the "
            "same seed, they differ, as when a data set has a random generator of its own. So the "
            "result depends on the number of ranks, a resumed run is not exact, and rank 0 has to "
            "send every batch. In __getitem__, draw from the functions of random, np.random or "
            "torch, which the loader seeds for each example, or make a generator there with "
            "np.random.default_rng(np.random.randint(2**31)).",
            user_site(),
        )


class ArraySource(Source):
    """Reads all of a column's rows in one go."""

    dataset: ArrayDataset

    @functools.cached_property
    def _close_look(self) -> str:
        return fingerprint(part for array in self.dataset.arrays for part in _looked_at(array))

    def _glance(self) -> str:
        rows = spread_over(len(self.dataset), 64)
        return fingerprint(x[rows] for x in self.dataset.arrays if not isinstance(x, LazyRows))

    def arrange(self, batch: Selection, columns: Iterator[Any]) -> Any:
        return tuple(itertools.islice(columns, len(self.dataset.arrays)))

    def _count_columns(self, batch: Selection, part: range) -> int:
        return len(self.dataset.arrays)

    def row_form(self, batch: Selection, column: int) -> tuple[Dims, DType]:
        array = self.dataset.arrays[column]
        return array.shape[1:], array.dtype

    def read(self, batch: Selection, column: int, part: range) -> Array:
        array, rows = self.dataset.arrays[column], batch.indices[part.start : part.stop]
        if isinstance(array, LazyRows):
            return array[rows]
        # `take` is quicker, but would first copy all of an array that is strided or unaligned.
        is_plain = array.flags.c_contiguous and array.flags.aligned
        return array.take(rows, 0) if is_plain else array[rows]


def _looked_at(array: Array | LazyRows) -> Iterator[Array]:
    if not isinstance(array, LazyRows):
        yield array
        return
    for row in spread_over(len(array), _EXAMPLES_IN_A_CLOSE_LOOK):
        with suppress(KelpError):  # It is an error of the batch that holds it, and of no other.
            yield array[[row]]


def open_source(
    dataset: Dataset, collator: Collator, padded_length: Callable[[Array], int] | None
) -> Source:
    # A subclass may have its own __getitem__, which must not be passed by.
    is_arrays = type(dataset).__getitem__ is ArrayDataset.__getitem__
    if is_arrays and collator.padding_value is None:
        return ArraySource(dataset)
    runs_no_code = is_arrays or type(dataset) in _PLAIN_DATASETS
    return (Source if runs_no_code else SeededSource)(dataset, collator, padded_length)
