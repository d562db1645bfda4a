"""The one file format: safetensors, with a JSON description and a checksum in its metadata."""

import errno
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import xxhash

from kelpdist import files
from kelpdist.checkpoint import safetensors_file
from kelpdist.errors import CheckpointError
from kelpdist.graph.dtypes import Array
from kelpdist.memory import limits
from kelpdist.memory.streaming import Source, Streamed, streamed
from kelpdist.runtime.faults.shutdown import last_save

VERSION = 1

PathLike: TypeAlias = str | os.PathLike[str]


class Archive(NamedTuple):
    """``arrays`` keep their order. ``details`` is anything that JSON can hold."""

    arrays: Mapping[str, Source]
    details: Mapping[str, Any]


class DamagedError(CheckpointError):
    """The file is not as it was written."""

    def __init__(self, problem: str) -> None:
        super().__init__(f"{problem} Use another copy, or an earlier one.")
        self.problem = problem


@limits.explaining()
def write(path: PathLike, archive: Archive) -> None:
    """Replace ``path`` in one go, or leave it as it was."""
    path = Path(path)
    arrays = {name: streamed(array) for name, array in archive.arrays.items()}
    text = json.dumps({"version": VERSION, "order": list(arrays), **archive.details})

    def layout(checksum: str) -> tuple[bytes, dict[str, int]]:
        return safetensors_file.layout(arrays, {"kelpdist": text, "checksum": checksum})

    _, starts = layout(_checksum("", {}))  # All checksums have one length.
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with last_save(), files.replacing(path) as temporary, temporary.open("wb") as file:

            def store(name: str, offset: int, data: Array) -> None:
                file.seek(starts[name] + offset)
                file.write(data.data)

            header, _ = layout(_checksum(text, arrays, store))
            file.seek(0)
            file.write(header)
    except OSError as error:
        raise cannot_write(path, error) from None


def cannot_write(path: Path, error: OSError) -> CheckpointError:
    is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    return CheckpointError(
        f"Cannot write {path}: {error.strerror or error}. What was saved before is intact. "
        + ("Free some space, and run again." if is_full else "Choose a folder that you can write.")
    )


@limits.explaining()
def read(path: PathLike) -> Archive:
    """With the arrays in memory."""
    arrays, details = verify(path)
    return Archive({name: np.asarray(array) for name, array in arrays.items()}, details)


@limits.explaining()
def verify(path: PathLike) -> Archive:
    """The whole file is checked, but its arrays stay there until they are used."""
    if not os.path.isfile(path):
        raise CheckpointError(f"There is no file {os.fspath(path)}.")
    try:
        file = safetensors_file.Reader(Path(path))
        if not is_own(metadata := file.metadata):
            raise DamagedError(f"{path} is a safetensors file, but kelpdist did not write it.")
        arrays = {
            name: file.array(name, safetensors_file.TYPES[t]) for name, t in file.types.items()
        }
        if metadata["checksum"] != _checksum(metadata["kelpdist"], arrays):
            raise ValueError("its checksum does not match")
        details = json.loads(metadata["kelpdist"])
        if details["version"] > VERSION:
            raise CheckpointError(
                f"{path} has format version {details['version']}, and this kelpdist reads up to "
                f"{VERSION}. Upgrade kelpdist."
            )
        return Archive({name: arrays[name] for name in details.pop("order")}, details)
    except OSError as error:
        raise CheckpointError(f"Cannot read {path}: {error.strerror or error}.") from None
    except safetensors_file.DAMAGE as error:
        raise DamagedError(f"{path} is damaged or cut short ({str(error)[:100]}).") from None


def is_own(metadata: Mapping[str, str]) -> bool:
    return bool({"kelpdist", "checksum"} & metadata.keys())


def _checksum(
    text: str,
    arrays: Mapping[str, Streamed],
    store: Callable[[str, int, Array], None] = lambda name, offset, data: None,
) -> str:
    """``store`` gets the very bytes that are hashed, even if another thread changes an array."""
    hasher = xxhash.xxh3_128(text.encode())
    for name in sorted(arrays):
        array, offset = arrays[name], 0
        hasher.update(json.dumps([name, array.dtype.name, array.shape]).encode())
        for piece in array.pieces():
            data = piece.astype(array.dtype.newbyteorder("<")).view(np.uint8)
            hasher.update(data.data)
            store(name, offset, data)
            offset += data.size
    return hasher.hexdigest()
