"""Turns what ``fit``, ``evaluate`` and ``predict`` are given into batches of one form."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any, NamedTuple

import numpy as np

from kelpdist import checks, nesting
from kelpdist.data import ArrayDataset, DataLoader
from kelpdist.errors import ArgumentError, DataError

DEFAULT_BATCH_SIZE = 32


class Batch(NamedTuple):
    """Each field is an array, a list or dict of arrays, or ``None``."""

    x: Any
    y: Any = None
    sample_weight: Any = None


def is_one_array(value: Any) -> bool:
    """A list of numbers, or of lists of them, is one array. A list of arrays is several."""
    return not any(np.ndim(leaf) for leaf in value if not isinstance(leaf, (list, tuple)))


def arrays_of(structure: Any) -> list[Any]:
    return [] if structure is None else nesting.leaves(structure, is_one_array)


class Batches:
    """Arrays that are cut into batches, or the user's own iterable of ``(x, y)`` batches."""

    def __init__(self, data: Batch, batch_size: int | None = None, shuffle: bool = False) -> None:
        self._arrays: Batch | None = None
        self.source: Iterable[Any]
        if _holds_arrays(data.x):
            self._arrays = data
            columns = [np.asarray(array) for field in data for array in arrays_of(field)]
            if len({column.shape[:1] for column in columns}) != 1 or not columns[0].ndim:
                raise DataError(
                    "Inputs, targets and weights need the same number of rows, but have the "
                    f"shapes {', '.join(str(column.shape) for column in columns)}."
                )
            size = DEFAULT_BATCH_SIZE if batch_size is None else batch_size
            self.source = DataLoader(ArrayDataset(*columns), size, shuffle)
        elif not isinstance(data.x, Iterable) or isinstance(data.x, (str, bytes)):
            raise ArgumentError(
                f"Expected arrays or an iterable of batches, got a {type(data.x).__name__}. "
                "Wrap a data set in kd.data.DataLoader."
            )
        elif data.y is not None or data.sample_weight is not None or batch_size is not None:
            raise ArgumentError(
                "A loader makes the batches itself, as (x, y) or (x, y, sample_weight). Leave "
                "out y, sample_weight and batch_size."
            )
        else:
            self.source = data.x

    def count(self) -> int | None:
        """The number of batches in the coming pass, if it is known."""
        try:
            return len(self.source) if isinstance(self.source, Sized) else None
        except TypeError:
            return None

    def go_to_epoch(self, epoch: int) -> None:
        """Make the coming pass the one that an unbroken run would make in this epoch."""
        sampler = getattr(self.source, "batch_sampler", None)
        if hasattr(sampler, "set_epoch"):
            sampler.set_epoch(epoch)  # type: ignore[union-attr]
        elif isinstance(getattr(sampler, "epoch", None), int):
            sampler.epoch = epoch  # type: ignore[union-attr]

    def __iter__(self) -> Iterator[Batch]:
        return map(self._as_batch, self.source)

    def skipping(self, count: int) -> Iterator[Batch]:
        return itertools.islice(self, count, None)

    def _as_batch(self, fields: Any) -> Batch:
        if self._arrays is not None:
            columns = iter(fields)
            return Batch(
                *(
                    f if f is None else nesting.rebuild(f, columns, is_one_array)
                    for f in self._arrays
                )
            )
        if not isinstance(fields, (tuple, list)):
            return Batch(fields)
        if not 1 <= len(fields) <= 3:
            raise DataError(
                f"A batch is (x,), (x, y) or (x, y, sample_weight), but one has {len(fields)} "
                "fields. Group several inputs as ((x1, x2), y)."
            )
        return Batch(*fields)


def _holds_arrays(x: Any) -> bool:
    if isinstance(x, (list, tuple)):
        # A list of tuples of arrays is a list of batches.
        return not (x and isinstance(x[0], tuple) and not is_one_array(x[0]))
    return isinstance(x, Mapping) or hasattr(x, "__array__")


def split_off_validation(data: Batch, fraction: float) -> tuple[Batch, Batch]:
    """The last rows are set aside, before any shuffling, as in Keras."""
    if not _holds_arrays(data.x):
        raise ArgumentError("validation_split needs arrays. With a loader, pass validation_data.")
    rows = len(arrays_of(data.x)[0])
    kept = int(rows * (1 - checks.fraction("validation_split", fraction)))
    if kept in (0, rows):
        raise ArgumentError(f"validation_split={fraction} leaves one side of {rows} rows empty.")

    def cut(part: slice) -> Batch:
        def rows_of(field: Any) -> Any:
            pieces = (np.asarray(array)[part] for array in arrays_of(field))
            return None if field is None else nesting.rebuild(field, pieces, is_one_array)

        return Batch(*map(rows_of, data))

    return cut(slice(kept)), cut(slice(kept, None))
