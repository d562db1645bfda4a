"""The one file format: safetensors, with a JSON description and a checksum in its metadata."""

import errno
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import xxhash

from kelpdist import files
from kelpdist.errors import CheckpointError
from kelpdist.graph.dtypes import Array

VERSION = 1

PathLike: TypeAlias = str | os.PathLike[str]


class Archive(NamedTuple):
    """``arrays`` keep their order. ``details`` is anything that JSON can hold."""

    arrays: Mapping[str, Array]
    details: Mapping[str, Any]


class DamagedError(CheckpointError):
    """The file is not as it was written."""

    def __init__(self, problem: str) -> None:
        super().__init__(f"{problem} Use another copy, or an earlier one.")
        self.problem = problem


def write(path: PathLike, archive: Archive) -> None:
    """Replace ``path`` in one go, or leave it as it was."""
    from safetensors.numpy import save

    path = Path(path)
    arrays = {name: np.asarray(array, order="C") for name, array in archive.arrays.items()}
    text = json.dumps({"version": VERSION, "order": list(arrays), **archive.details})
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with files.replacing(path) as temporary:
            # The library's own file writer makes a file that only its owner can read.
            metadata = {"kelpdist": text, "checksum": _checksum(text, arrays)}
            temporary.write_bytes(save(arrays, metadata))
    except OSError as error:
        raise cannot_write(path, error) from None


def cannot_write(path: Path, error: OSError) -> CheckpointError:
    is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    return CheckpointError(
        f"Cannot write {path}: {error.strerror or error}. What was saved before is intact. "
        + ("Free some space, and run again." if is_full else "Choose a folder that you can write.")
    )


def read(path: PathLike) -> Archive:
    from safetensors import SafetensorError, safe_open

    if not os.path.isfile(path):
        raise CheckpointError(f"There is no file {os.fspath(path)}.")
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if not {"kelpdist", "checksum"} & metadata.keys():
                raise DamagedError(f"{path} is a safetensors file, but kelpdist did not write it.")
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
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
    except (SafetensorError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise DamagedError(f"{path} is damaged or cut short ({str(error)[:100]}).") from None


def _checksum(text: str, arrays: Mapping[str, Array]) -> str:
    hasher = xxhash.xxh3_128(text.encode())
    for name in sorted(arrays):
        array = arrays[name]
        hasher.update(json.dumps([name, array.dtype.name, array.shape]).encode())
        hasher.update(array.reshape(-1).view(np.uint8).data)
    return hasher.hexdigest()
