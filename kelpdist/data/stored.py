"""Arrays that stay in their HDF5, NetCDF or Zarr files, and are read a few rows at a time.

The libraries are the user's: one is only ever imported here after an array of its own was given.
"""

import base64
import math
import os
import struct
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from kelpdist import checks, forks
from kelpdist.errors import DataError, DTypeError
from kelpdist.graph.dtypes import Array, DType
from kelpdist.graph.shapes import Dims

# Up to this size an array is read once, which is far quicker than row by row in every epoch.
MOST_BYTES_TO_HOLD = 2**24
_LIBRARIES = {"h5py": "Dataset", "netCDF4": "Variable", "zarr": "Array", "xarray": "DataArray"}
_MARKS_OF_MISSING = ("_FillValue", "missing_value")

# The NetCDF library must never run on two threads at once, nor be forked in the middle of a call.
LOCK = threading.RLock()
forks.holding(LOCK)


class LazyRows:
    """An array whose rows ``read`` makes from their numbers. Only its first axis takes an index."""

    def __init__(self, shape: Dims, dtype: DType, read: Callable[[Array], Array]) -> None:
        self.shape, self.dtype, self.read = shape, dtype, read
        self.ndim, self.size = len(shape), math.prod(shape)
        self.nbytes = self.size * dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Array:
        if isinstance(key, tuple):
            rows = self[key[0]]
            return rows[(slice(None),) * (rows.ndim - self.ndim + 1) + key[1:]]
        if isinstance(key, slice):
            key = np.arange(*key.indices(len(self)))
        rows = np.asarray(key)
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows.astype(np.int64, copy=False)
        if not rows.size:
            return np.empty((*rows.shape, *self.shape[1:]), self.dtype)
        if not -len(self) <= rows.min() <= rows.max() < len(self):
            raise IndexError(f"An index is out of range for {len(self)} rows.")
        found = self.read(rows.ravel() % len(self))
        return found.reshape(*rows.shape, *self.shape[1:]) if rows.ndim else found[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)


Rows = Array | LazyRows


def part_of(array: Rows, part: slice) -> Rows:
    """``array[part]``, without reading anything."""
    if not isinstance(array, LazyRows):
        return array[part]
    kept = range(len(array))[part]
    shape = (len(kept), *array.shape[1:])
    return LazyRows(shape, array.dtype, lambda rows: array.read(kept.start + kept.step * rows))


def as_rows(value: Any, as_data_file: bool = False) -> Rows:
    """An array as it is, or a large one in a file lazily. Masked entries are refused.

    ``as_data_file`` makes them NaN instead, and unpacks values by their ``scale_factor``.
    """
    if isinstance(value, LazyRows):
        return value
    if (rows := in_file(value, as_data_file)) is None:
        return np.asarray(checks.unmasked(value))
    return rows if rows.nbytes > MOST_BYTES_TO_HOLD else rows[:]


def in_file(value: Any, as_data_file: bool = False) -> LazyRows | None:
    """The rows of an array of one of the libraries, and ``None`` for anything else."""
    for library, kind in _LIBRARIES.items():
        is_theirs = isinstance(value, getattr(sys.modules.get(library), kind, ()))
        if is_theirs and value.shape:
            with LOCK:
                stored = _Stored(value, library, as_data_file)
                return LazyRows(tuple(map(int, value.shape)), stored.dtype, stored.read)
    return None


class _Stored:
    def __init__(self, array: Any, library: str, as_data_file: bool) -> None:
        self._array, self._library, self._as_data_file = array, library, as_data_file
        self._name = str(array.name or "").lstrip("/")
        attributes = array.__dict__ if library == "netCDF4" else dict(array.attrs)
        self._missing = _missing_values(array, library, attributes)
        # netCDF4 masks the byte 255 by default, though its format counts every byte as data.
        marks = {*_MARKS_OF_MISSING, "valid_range", "valid_min", "valid_max"}
        self._has_no_mask = np.dtype(array.dtype).itemsize == 1 and marks.isdisjoint(attributes)
        self._packing = None
        if as_data_file and library != "netCDF4" and {"scale_factor", "add_offset"} & {*attributes}:
            packing = attributes.get("scale_factor", 1), attributes.get("add_offset", 0)
            self._packing = [float(np.ravel(number)[0]) for number in packing]
        self._is_open, self._reopen = _ways_to_reopen(array, library)
        # Packed values come out in another type than they are stored in.
        self.dtype = self._decoded(self._slice(0, min(1, array.shape[0]))).dtype

    def read(self, rows: Array) -> Array:
        wanted, places = np.unique(rows, return_inverse=True)
        with LOCK:
            try:
                if not self._is_open(self._array):
                    self._array = self._reopen()
                values = self._decoded(self._in_order(wanted))
            except (OSError, RuntimeError, ValueError) as error:
                raise DataError(
                    f"Cannot read the array {self._name!r} from its file ({error}). The file is "
                    "read during the work, so it must be whole and stay in its place."
                ) from None
        if not np.ma.is_masked(values):
            values = np.asarray(values)
        elif self._as_data_file:
            values = np.ma.filled(values.astype(np.result_type(values, np.float32)), np.nan)
        else:
            row = wanted[np.ma.getmaskarray(values).reshape(len(wanted), -1).any(axis=1).argmax()]
            raise DTypeError(
                f"Row {row} of the array {self._name!r} has masked entries, which its file marks "
                "as missing. Leave those rows out, or fill them in a data set's __getitem__."
            )
        return values if np.array_equal(wanted, rows) else values[places]

    def _slice(self, start: int, stop: int) -> Array:
        return np.asanyarray(self._array[start:stop])

    def _in_order(self, rows: Array) -> Array:
        breaks = np.flatnonzero(np.diff(rows) > 1) + 1
        if not len(breaks):
            return self._slice(int(rows[0]), int(rows[-1]) + 1)
        if self._library != "h5py":  # Zarr then unpacks each chunk once.
            return np.asanyarray(self._array[rows])
        # For a list of rows, HDF5 would visit every chunk from the first to the last.
        starts, stops = rows[np.r_[0, breaks]].tolist(), (rows[np.r_[breaks - 1, -1]] + 1).tolist()
        return np.concatenate(list(map(self._slice, starts, stops)))

    def _decoded(self, values: Array) -> Array:
        if self._has_no_mask:
            values = np.asarray(values)
        if self._missing.size:
            values = np.ma.masked_array(values, np.isin(values, self._missing))
        if self._packing is not None:
            values = values.astype(np.float64) * self._packing[0] + self._packing[1]
        return values


def _missing_values(array: Any, library: str, attributes: dict[str, Any]) -> Array:
    """What marks a missing entry, by the CF conventions. netCDF4 applies them by itself."""
    if library == "netCDF4" or array.dtype.kind not in "iuf":
        return np.empty(0)
    marks = [attributes[name] for name in _MARKS_OF_MISSING if name in attributes]
    if library == "zarr":  # These are the ways of xarray, in versions 2 and 3 of the format.
        if "_ARRAY_DIMENSIONS" in attributes and array.fill_value is not None:
            marks.append(array.fill_value)
        if isinstance(text := attributes.get("_FillValue"), str) and len(text) == 12:
            marks += struct.unpack("<d", base64.b64decode(text))
    numbers = [x for mark in marks for x in np.ravel(mark) if x.dtype.kind in "iuf" and x == x]
    return np.array(numbers, array.dtype if array.dtype.kind == "f" else None)


def _ways_to_reopen(array: Any, library: str) -> tuple[Callable[[Any], bool], Callable[[], Any]]:
    """A data set may outlive the ``with`` block in which its file was open."""
    module = sys.modules[library]
    if library == "h5py":
        path, name = os.path.abspath(array.file.filename), array.name
        return bool, lambda: module.File(path, "r")[name]
    if library != "netCDF4":
        return lambda _: True, lambda: array
    path, name = os.path.abspath(array.group().filepath()), f"{array.group().path}/{array.name}"
    masks, scales = array.mask, array.scale

    def is_open(variable: Any) -> bool:
        group = variable.group()
        while group.parent is not None:
            group = group.parent
        return bool(group.isopen())

    def reopen() -> Any:
        variable = module.Dataset(path)[name.lstrip("/")]
        variable.set_auto_mask(masks)
        variable.set_auto_scale(scales)
        return variable

    return is_open, reopen
