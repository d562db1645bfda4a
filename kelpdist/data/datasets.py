"""What a data set is, and how ranks tell whether they hold the same one."""

from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np
import xxhash
from numpy.typing import ArrayLike

from kelpdist.data.stored import as_rows
from kelpdist.errors import DataError
from kelpdist.graph.dtypes import Array


class Dataset(Protocol):
    """Any object that has a length and gives an example for each index, as in PyTorch."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Any: ...


class ArrayDataset:
    """A data set of arrays with one row for each example.

    An example is always a tuple, so a single array is read with ``for (xs,) in loader``.

    Args:
        *arrays: One or more arrays with the same number of rows. One of h5py, netCDF4, Zarr or
            xarray stays in its file if it has more than 16 MiB, and is read as rows are needed.
    """

    def __init__(self, *arrays: ArrayLike) -> None:
        self.arrays = tuple(map(as_rows, arrays))
        if len({array.shape[:1] for array in self.arrays}) != 1 or not self.arrays[0].ndim:
            raise DataError(
                "ArrayDataset needs arrays with the same number of rows, got the shapes "
                f"{[array.shape for array in self.arrays]}."
            )

    def __len__(self) -> int:
        return len(self.arrays[0])

    def __getitem__(self, index: int | slice | list[int] | Array) -> tuple[Any, ...]:
        return tuple(array[index] for array in self.arrays)


def spread_over(count: int, samples: int) -> list[int]:
    """A few indices, evenly spaced from the first to the last."""
    return sorted(set(np.linspace(0, count - 1, min(count, samples)).astype(int).tolist()))


def fingerprint(arrays: Iterable[Array]) -> str:
    hasher = xxhash.xxh3_64()
    for array in arrays:
        hasher.update(f"{array.dtype}{array.shape}".encode())
        if array.dtype.kind == "O":
            hasher.update(repr(array.tolist()).encode())
            continue
        # In pieces, so that a strided or memory-mapped array is never copied whole.
        rows = np.atleast_1d(array)
        step = max(1, 2**22 * len(rows) // max(1, rows.nbytes))
        for start in range(0, len(rows), step):
            hasher.update(np.ascontiguousarray(rows[start : start + step]).view(np.uint8).data)
    return hasher.hexdigest()
