"""Reads and writes safetensors a piece at a time. The library holds whole copies of the arrays.

A file is the length of a JSON header in 8 bytes, that header, and then the arrays' bytes. The
header gives each array's type, shape and place, and may hold strings as ``__metadata__``.
"""

import json
import math
import os
import weakref
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from kelpdist.errors import CheckpointError
from kelpdist.graph.dtypes import Array, DType
from kelpdist.memory.streaming import Streamed

TYPES: dict[str, DType] = {"BOOL": np.dtype("?"), "F16": np.dtype("<f2")} | {
    f"{kind}{8 * size}": np.dtype(f"<{kind.lower()}{size}")
    for kind, sizes in {"F": (4, 8), "I": (1, 2, 4, 8), "U": (1, 2, 4, 8)}.items()
    for size in sizes
}
# What a damaged header can raise.
DAMAGE = (ValueError, LookupError, TypeError, AttributeError, RecursionError)

_METADATA = "__metadata__"
_LONGEST_HEADER = 100_000_000  # The format's own limit.


def layout(
    arrays: Mapping[str, Streamed], metadata: Mapping[str, str]
) -> tuple[bytes, dict[str, int]]:
    """The start of a file, and the position of each array in it."""
    type_names = {dtype.name: name for name, dtype in TYPES.items()}
    entries: dict[str, object] = {_METADATA: metadata}
    starts, end = {}, 0
    # With the widest types first, each array is aligned.
    for name in sorted(arrays, key=lambda name: (-arrays[name].dtype.itemsize, name)):
        array = arrays[name]
        if name == _METADATA or array.dtype.name not in type_names:
            raise CheckpointError(
                f"A safetensors file cannot hold an array {name!r} of the type {array.dtype}."
            )
        starts[name], end = end, end + array.nbytes
        entries[name] = {
            "dtype": type_names[array.dtype.name],
            "shape": array.shape,
            "data_offsets": [starts[name], end],
        }
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    header = len(text).to_bytes(8, "little") + text
    return header, {name: len(header) + start for name, start in starts.items()}


class Reader:
    """The file stays open while its arrays live, so another job may replace or delete it."""

    def __init__(self, path: Path) -> None:
        self._path, self._file = path, path.open("rb")
        weakref.finalize(self, self._file.close)
        length = int.from_bytes(self._file.read(8), "little")
        room = os.fstat(self._file.fileno()).st_size - 8 - length
        if room < 0 or length > _LONGEST_HEADER:
            raise ValueError("it ends within its header")
        self._entries, self._data_start = json.loads(self._file.read(length)), 8 + length
        self.metadata: dict[str, str] = dict(self._entries.pop(_METADATA, None) or {})
        self.types: dict[str, str] = {name: x["dtype"] for name, x in self._entries.items()}
        end = 0
        for start, stop in sorted(entry["data_offsets"] for entry in self._entries.values()):
            if start != end or stop < start:
                raise ValueError("its arrays overlap, or leave gaps")
            end = stop
        if end != room:
            raise ValueError(f"it holds {room:,} bytes of arrays instead of {end:,}")

    def array(self, name: str, dtype: DType) -> Streamed:
        shape, (first, last) = self._entries[name]["shape"], self._entries[name]["data_offsets"]
        is_shape = all(isinstance(size, int) and size >= 0 for size in shape)
        if not is_shape or math.prod(shape) * dtype.itemsize != last - first:
            raise ValueError(f"the shape of {name!r} does not fit its bytes")

        def read(start: int, stop: int) -> Array:
            piece = np.empty(stop - start, dtype)
            try:
                self._file.seek(self._data_start + first + start * dtype.itemsize)
                if self._file.readinto(piece.view(np.uint8).data) != piece.nbytes:
                    raise OSError("it was cut short meanwhile")
            except OSError as error:
                problem = error.strerror or error
                raise CheckpointError(f"Cannot read {self._path}: {problem}.") from None
            return piece

        return Streamed(shape, dtype, read)
