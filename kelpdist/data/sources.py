"""How the rows of a batch are read from a data set, a column at a time."""

import functools
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from kelpdist import comm, nesting
from kelpdist.data.datasets import ArrayDataset, Dataset, fingerprint, spread_over
from kelpdist.errors import DataError
from kelpdist.graph.dtypes import Array, DType
from kelpdist.graph.placement import chunk_of
from kelpdist.graph.shapes import Dims


class Selection:
    """The examples that make up one batch, and what was read of them already."""

    def __init__(self, indices: Array) -> None:
        self.indices = indices
        self.examples: dict[int, list[Array]] = {}
        self.whole_columns: dict[int, Array] = {}

    @property
    def own_first_row(self) -> int:
        """A row that this rank has to load in any case."""
        rows = len(self.indices)
        return min(chunk_of(rows, *comm.position()).start, rows - 1)

    def change_to(self, indices: Array) -> None:
        if not np.array_equal(indices, self.indices):
            self.indices = indices
            self.examples.clear()
            self.whole_columns.clear()


class Source:
    """Reads an example at a time. A column is a leaf of an example's tuples and dicts."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self._template: Any = None
        self._columns = 0

    def start_epoch(self) -> None:
        self.__dict__.pop("fingerprint", None)

    @functools.cached_property
    def fingerprint(self) -> str:
        """A close look, once; and a glance each epoch, in case the set was shuffled in place."""
        return f"{len(self.dataset)}:{self._close_look}:{self._glance()}"

    @functools.cached_property
    def _close_look(self) -> str:
        """Reading every example would cost an epoch, and a few give an unseeded split away."""
        return self._hash_of(spread_over(len(self.dataset), 14))

    def _glance(self) -> str:
        return self._hash_of([len(self.dataset) // 3, len(self.dataset) * 2 // 3])

    def _hash_of(self, indices: list[int]) -> str:
        columns = []
        for index in indices:
            # An unreadable example is an error of the batch that holds it, and of no other.
            with suppress(Exception):
                columns += self._example(index)
        return fingerprint(columns)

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
        for position in part:
            if position not in batch.examples:
                batch.examples[position] = self._example(int(batch.indices[position]))
        rows = [batch.examples[position][column] for position in part]
        for position, row in zip(part, rows, strict=True):
            if row.shape != rows[0].shape:
                raise DataError(
                    f"Examples {batch.indices[part[0]]} and {batch.indices[position]} have the "
                    f"shapes {rows[0].shape} and {row.shape} in field {column}, so they cannot "
                    "share a batch. Pad or resize them in __getitem__."
                )
        return np.stack(rows)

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
    is_plain = type(dataset).__getitem__ is ArrayDataset.__getitem__
    return ArraySource(dataset) if is_plain else Source(dataset)
