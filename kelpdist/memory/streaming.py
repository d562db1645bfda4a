"""Arrays that are passed on a piece at a time, so that saving or sending copies little."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from kelpdist.graph.dtypes import Array, DType
from kelpdist.graph.shapes import Dims

PIECE_BYTES = 2**21


class Streamed:
    """An array that lies elsewhere. ``read(start, stop)`` gives a range of its flat elements."""

    def __init__(self, shape: Dims, dtype: DType, read: Callable[[int, int], Array]) -> None:
        self.shape, self.dtype, self.read = tuple(shape), dtype, read
        self.size = math.prod(shape)
        self.nbytes = self.size * dtype.itemsize

    def pieces(self) -> Iterator[Array]:
        return (self.read(*span) for span in spans(self.size, self.dtype))

    def copy_to(self, dense: Array) -> None:
        for start, stop in spans(self.size, self.dtype):
            dense.reshape(-1)[start:stop] = self.read(start, stop)

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> Array:
        self.copy_to(whole := np.empty(self.shape, dtype or self.dtype))
        return whole


Source: TypeAlias = Array | Streamed


def streamed(source: Source) -> Streamed:
    if isinstance(source, Streamed):
        return source
    flat = source.reshape(-1) if source.flags.c_contiguous else source.flat
    return Streamed(source.shape, source.dtype, lambda start, stop: flat[start:stop])


def spans(size: int, dtype: DType, row: int = 1) -> Iterator[tuple[int, int]]:
    """The start and stop of each piece of ``size`` elements. No ``row`` of them is cut."""
    step = max(1, PIECE_BYTES // dtype.itemsize // max(row, 1)) * max(row, 1)
    return ((start, min(start + step, size)) for start in range(0, size, step))
