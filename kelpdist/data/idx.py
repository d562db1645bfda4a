"""Reads IDX files, the format of MNIST, gzipped or not."""

import gzip
import math
import struct
import zlib
from pathlib import Path
from typing import BinaryIO

import numpy as np

from kelpdist.errors import DataError
from kelpdist.graph.dtypes import Array

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
GZIP_MAGIC = b"\x1f\x8b"
_PIECE_BYTES = 2**18  # It stays in the processor's cache between unpacking and copying.


def read_idx(path: Path) -> Array:
    """The content tells if a file is gzipped: browsers unpack some, and servers pack some twice."""
    try:
        with path.open("rb") as file:
            return _parse(_unpacked(_unpacked(file)))
    except EOFError:
        problem = "is cut short"
    except (gzip.BadGzipFile, zlib.error, ValueError) as error:
        problem = f"is damaged ({error})"
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None
    raise DataError(f"{path} {problem}. Delete it and fetch it again.")


def _unpacked(file: BinaryIO | gzip.GzipFile) -> BinaryIO | gzip.GzipFile:
    is_gzipped = file.read(2) == GZIP_MAGIC
    file.seek(0)
    return gzip.GzipFile(fileobj=file, mode="rb") if is_gzipped else file


def _parse(file: BinaryIO | gzip.GzipFile) -> Array:
    zero, code, rank = struct.unpack(">HBB", _exactly(file, 4))
    if zero or code not in _TYPES:
        raise ValueError("it does not start as an IDX file does")
    shape = struct.unpack(f">{rank}I", _exactly(file, 4 * rank))
    dtype = np.dtype(_TYPES[code])
    data = _exactly(file, math.prod(shape) * dtype.itemsize)
    if file.read(1):  # Reaching the end also makes gzip verify its checksum.
        raise ValueError(f"it holds more than its header's shape {shape}")
    return np.frombuffer(data, dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)


def _exactly(file: BinaryIO | gzip.GzipFile, count: int) -> bytearray:
    """In pieces, so that a damaged header cannot ask for more memory than the file fills."""
    data = bytearray()
    while len(data) < count:
        if not (piece := file.read(min(count - len(data), _PIECE_BYTES))):
            raise EOFError
        data += piece
    return data
