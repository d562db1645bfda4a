"""How the rows of a batch are read from a data set, a column at a time."""

import functools
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from kelpdist import comm, console, nesting
from kelpdist.data.datasets import ArrayDataset, Dataset, fingerprint, spread_over
from kelpdist.data.seeding import GlobalGenerators
from kelpdist.errors import DataError
from kelpdist.graph.dtypes import Array, DType
from kelpdist.graph.row_assignment import assign_rows
from kelpdist.graph.shapes import Dims
from kelpdist.graph.sites import user_site

_EXAMPLES_IN_A_CLOSE_LOOK = 14
# By `id`, since a data set need not be hashable.
_warned_of: weakref.WeakValueDictionary[int, Dataset] = weakref.WeakValueDictionary()


def own_rows(count: int) -> range:
    """The rows that a session will ask this rank for, of a batch of ``count``."""
    rank, size = comm.position()
    if count < size:
        return range(count)
    # Until MPI has started, the hosts are not known. A wrong guess only costs a second reading.
    return assign_rows(count, world.machines if (world := comm.started()) else [0] * size)[rank]


class Selection:
    """The examples that make up one batch, and what was read of them already.

    ``key`` is the epoch's random key, and ``place`` counts the epoch's examples before the batch.
    """

    def __init__(self, indices: Array, key: int, place: int) -> None:
        self.indices, self.key, self.place = indices, key, place
        self.examples: dict[int, list[Array]] = {}
        self.whole_columns: dict[int, Array] = {}

    @property
    def own_first_row(self) -> int:
        """A row that this rank has to load in any case."""
        rows = len(self.indices)
        return min(own_rows(rows).start, rows - 1)

    def change_to(self, indices: Array) -> None:
        if not np.array_equal(indices, self.indices):
            self.indices = indices
            self.examples.clear()
            self.whole_columns.clear()


class Source:
    """Reads an example at a time. A column is a leaf of an example's tuples and dicts."""

    # Whether an example comes out the same when it is read again.
    repeats = True

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self._template: Any = None
        self._columns = 0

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

    def arrange(self, batch: Selection, position: int, columns: Iterator[Any]) -> Any:
        """Nest the columns as an example is. To learn how, read the one at ``position``."""
        if not self._columns:
            self.read(batch, 0, range(position, position + 1))
        return nesting.rebuild(self._template, columns, _is_list)

    def row_form(self, batch: Selection, column: int) -> tuple[Dims, DType]:
        sample = self.sample(batch, column, batch.own_first_row)
        return sample.shape[1:], sample.dtype

    def sample(self, batch: Selection, column: int, position: int) -> Array:
        """Rows that show a column's shape and type. If one must be read, then this one."""
        return self.read(batch, column, range(position, position + 1))

    def read(self, batch: Selection, column: int, part: range) -> Array:
        if missing := [position for position in part if position not in batch.examples]:
            self._load(batch, missing)
        rows = [batch.examples[position][column] for position in part]
        for position, row in zip(part, rows, strict=True):
            if row.shape != rows[0].shape:
                raise DataError(
                    f"Examples {batch.indices[part[0]]} and {batch.indices[position]} have the "
                    f"shapes {rows[0].shape} and {row.shape} in field {column}, so they cannot "
                    "share a batch. Pad or resize them in __getitem__."
                )
        return np.stack(rows)

    def _load(self, batch: Selection, positions: Iterable[int]) -> None:
        for position in positions:
            batch.examples[position] = self._example(int(batch.indices[position]))

    def _example(self, index: int) -> list[Array]:
        example = self.dataset[index]
        # As in PyTorch, an example that is a list holds fields. Any list inside it is an array.
        example = tuple(example) if isinstance(example, list) else example
        fields = nesting.leaves(example, _is_list)
        if not self._columns:
            self._template, self._columns = example, len(fields)
        if len(fields) != self._columns or not fields:
            raise DataError(
                f"Example {index} has {len(fields)} fields, where {self._columns or 'some'} were "
                "expected. __getitem__ must return the same fields for every example."
            )
        # Copies, since a data set may hand out one buffer again and again.
        return [np.asarray(field).copy() for field in fields]


def _is_list(value: Any) -> bool:
    return isinstance(value, list)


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
            for position in positions:
                generators.seed(batch.key, batch.place + position)
                batch.examples[position] = self._example(int(batch.indices[position]))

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
        return fingerprint(self.dataset.arrays)

    def _glance(self) -> str:
        return fingerprint(self.dataset[spread_over(len(self.dataset), 64)])

    def row_form(self, batch: Selection, column: int) -> tuple[Dims, DType]:
        array = self.dataset.arrays[column]
        return array.shape[1:], array.dtype

    def read(self, batch: Selection, column: int, part: range) -> Array:
        array, rows = self.dataset.arrays[column], batch.indices[part.start : part.stop]
        # `take` is quicker, but would first copy all of an array that is strided or unaligned.
        is_plain = array.flags.c_contiguous and array.flags.aligned
        return array.take(rows, 0) if is_plain else array[rows]


def open_source(dataset: Dataset) -> Source:
    # A subclass may have its own __getitem__, which must not be passed by.
    if type(dataset).__getitem__ is ArrayDataset.__getitem__:
        return ArraySource(dataset)
    runs_no_code = type(dataset) in (list, tuple, range, dict, np.ndarray, np.memmap)
    return Source(dataset) if runs_no_code else SeededSource(dataset)
