"""Unpacked copies of large IDX files. They spare each start the unpacking, and ranks share them."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import xxhash

from kelpdist import console, files, locks
from kelpdist.data.datasets import fingerprint
from kelpdist.data.idx import GZIP_MAGIC, read_idx
from kelpdist.graph.dtypes import Array

_LEAST_BYTES = 2**20  # Smaller files unpack in no time.


def read_through_cache(path: Path) -> Array:
    """What ``read_idx`` gives, but perhaps mapped from the cache, and then read-only."""
    if (name := _name_of_copy(path)) is None:
        return read_idx(path)
    copy = files.cache_folder() / "unpacked" / name
    if (array := _mapped(copy)) is not None:
        return array
    try:
        copy.parent.mkdir(parents=True, exist_ok=True)
        with locks.exclusively(copy):
            if (array := _mapped(copy)) is None:  # Else another rank was first.
                _keep(array := read_idx(path), copy)
    except OSError as error:
        console.notice_once(
            f"Cannot keep unpacked data in {copy.parent} ({error.strerror or error}), so each "
            "start unpacks it anew. Set KELPDIST_CACHE to a folder that you can write."
        )
    return read_idx(path) if array is None else array


def _name_of_copy(path: Path) -> str | None:
    """It follows from the content, so a copy is never out of date."""
    with suppress(OSError), path.open("rb") as file:  # `read_idx` will say what is wrong.
        if file.read(2) == GZIP_MAGIC and path.stat().st_size >= _LEAST_BYTES:
            hasher = xxhash.xxh3_128()
            while piece := file.read(2**18):
                hasher.update(piece)
            return f"{hasher.hexdigest()}.npy"
    return None


def _keep(array: Array, copy: Path) -> None:
    files.remove_leftovers(copy.parent, f"{copy.stem}.*")
    with files.replacing(copy) as temporary:
        np.save(temporary, array)
    with files.replacing(_checksum_file(copy)) as temporary:
        temporary.write_text(fingerprint([array]), encoding="ascii")


def _mapped(copy: Path) -> Array | None:
    """The array, if it is there and intact."""
    with suppress(Exception):  # numpy meets a damaged header with errors of many kinds.
        array = np.asarray(np.lib.format.open_memmap(copy, "r"))
        if fingerprint([array]) == _checksum_file(copy).read_text("ascii"):
            return array
    return None


def _checksum_file(copy: Path) -> Path:
    return copy.with_suffix(".xxh64")
