"""Pictures that are kept as bytes, a quarter of their size as floats, and scaled when used."""

from typing import TypeAlias

import numpy as np

from kelpdist.data.datasets import ArrayDataset
from kelpdist.data.loader import DataLoader
from kelpdist.data.selection import Selection
from kelpdist.data.sources import ArraySource
from kelpdist.graph.dtypes import FLOAT32, Array, DType
from kelpdist.graph.shapes import Dims

Split: TypeAlias = tuple[Array, Array]  # Pictures, with their channels last; and labels.
_BRIGHTEST = np.array(255, FLOAT32)  # numpy would convert a plain number at each step.


def scaled(pixels: Array) -> Array:
    """Bytes as float32 values from 0 to 1."""
    values = pixels.astype(FLOAT32)
    values /= _BRIGHTEST
    return values


def ready_to_feed(splits: tuple[Split, Split], flatten: bool) -> tuple[Split, Split]:
    train, test = ((scaled(x).reshape(len(x), -1) if flatten else scaled(x), y) for x, y in splits)
    return train, test


class PixelLoader(DataLoader):
    """Batches of scaled pictures, with their labels; or, without any, with themselves again."""

    def __init__(self, pixels: Array, labels: Array | None, batch_size: int, shuffle: bool) -> None:
        pairs = ArrayDataset(pixels, pixels if labels is None else labels)
        super().__init__(pairs, batch_size, shuffle)
        self._source = _PixelSource(pairs)


class _PixelSource(ArraySource):
    """Pictures that are their own targets are read once. So nobody may write to what is read."""

    _last: tuple[Array, range, Array] | None = None

    def row_form(self, batch: Selection, column: int) -> tuple[Dims, DType]:
        shape, dtype = super().row_form(batch, column)
        return shape, FLOAT32 if self._holds_pixels(column) else dtype

    def read(self, batch: Selection, column: int, part: range) -> Array:
        if not self._holds_pixels(column):
            return super().read(batch, column, part)
        if self._last is None or self._last[0] is not batch.indices or self._last[1] != part:
            self._last = batch.indices, part, scaled(super().read(batch, column, part))
        return self._last[2]

    def _holds_pixels(self, column: int) -> bool:
        return self.dataset.arrays[column] is self.dataset.arrays[0]
