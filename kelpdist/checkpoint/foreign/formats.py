"""Named arrays from safetensors, NPZ and JSON. The content tells the format, and not the name."""

import functools
import json
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from kelpdist.checkpoint import archive, safetensors_file
from kelpdist.errors import CheckpointError
from kelpdist.graph.dtypes import ANYTHING, Array

# An array is decoded when asked for, so that one which is ignored may hold anything.
Stored: TypeAlias = dict[str, Callable[[], Array]]

OWN, SAFETENSORS, NPZ, JSON = "kelpdist", "safetensors", "NPZ", "JSON"
PICKLE, HDF5 = "pickle", "HDF5"
KERAS_BY_NAME = "np.savez(path, **{w.path: w.numpy() for w in model.weights})"

_ADVICE = {
    PICKLE: "is a pickle, which can run code when it is read. Convert it where you trust it: "
    "safetensors.torch.save_model(model, path).",
    HDF5: "is an HDF5 file. Save the weights as NPZ: in Keras with "
    f"{KERAS_BY_NAME}, and in Chainer with save_npz.",
    None: "is damaged or cut short, or is no safetensors, NPZ or JSON file.",
}
_DAMAGE = (
    *safetensors_file.DAMAGE,
    EOFError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
    MemoryError,
)


class NotNumbersError(CheckpointError):
    """One array cannot be used. The message continues a sentence about it."""


def format_of(path: Path) -> str | None:
    if not path.is_file():
        raise CheckpointError(f"There is no file {path}.")
    with _reading(path), path.open("rb") as file:
        start = file.read(64)
        if start[4:9] == b"\0\0\0\0{":
            return OWN if archive.is_own(safetensors_file.Reader(path).metadata) else SAFETENSORS
        if start.startswith(b"PK"):
            with zipfile.ZipFile(file) as members:
                return PICKLE if any(n.endswith(".pkl") for n in members.namelist()) else NPZ
    if start.removeprefix(b"\xef\xbb\xbf").lstrip()[:1] in (b"{", b"["):
        return JSON
    return HDF5 if start.startswith(b"\x89HDF") else PICKLE if start[:1] == b"\x80" else None


def check_readable(path: Path, kind: str | None) -> None:
    if kind in _ADVICE:
        raise CheckpointError(f"{path} {_ADVICE[kind]}")


def read(path: Path, kind: str | None) -> Stored:
    check_readable(path, kind)
    with _reading(path):
        return {OWN: _own, SAFETENSORS: _safetensors, NPZ: _npz, JSON: _json}[str(kind)](path)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CheckpointError(f"Cannot read {path}: {error.strerror or error}.") from None
    except _DAMAGE as error:
        problem = f"{path} is damaged or cut short ({str(error)[:100]})."
        raise archive.DamagedError(problem) from None


def _own(path: Path) -> Stored:
    arrays, details = archive.verify(path)
    return {
        name: functools.partial(np.asarray, arrays[name]) for name in details.get("weights", ())
    }


def _safetensors(path: Path) -> Stored:
    file = safetensors_file.Reader(path)

    def decode(name: str) -> Array:
        with _reading(path):
            if (kind := file.types[name]) == "BF16":
                upper_halves = np.asarray(file.array(name, np.dtype("<u2")), np.uint32)
                upper_halves <<= 16
                return upper_halves.view(np.float32)
            if kind not in safetensors_file.TYPES:
                raise NotNumbersError(f"has the type {kind}; convert it to float32")
            return np.asarray(file.array(name, safetensors_file.TYPES[kind]))

    return {name: functools.partial(decode, name) for name in sorted(file.types)}


def _npz(path: Path) -> Stored:
    def decode(name: str) -> Array:
        with _reading(path), zipfile.ZipFile(path) as members, members.open(name) as file:
            try:
                return _numbers(np.lib.format.read_array(file, allow_pickle=False))
            except ValueError as error:
                if "allow_pickle" not in str(error):
                    raise
                raise NotNumbersError("holds pickled objects, which are never read") from None

    with zipfile.ZipFile(path) as members:
        return {n.removesuffix(".npy"): functools.partial(decode, n) for n in members.namelist()}


def _json(path: Path) -> Stored:
    """Nested objects give dotted names. A list at the top is numbered as ``np.savez`` does it."""
    top = json.loads(path.read_bytes())
    pending = list(top.items()) if isinstance(top, dict) else _numbered(top)
    stored: Stored = {}
    for name, value in pending:
        if isinstance(value, dict):
            pending += [(f"{name}.{inner}", each) for inner, each in value.items()]
        else:
            stored[name] = functools.partial(_numbers, value)
    return stored


def _numbered(values: list[Any]) -> list[tuple[str, Any]]:
    return [(f"arr_{number}", value) for number, value in enumerate(values)]


def _numbers(value: Any) -> Array:
    try:
        array = np.asarray(value)
    except ValueError:
        raise NotNumbersError("has rows of different lengths") from None
    if array.dtype.kind not in ANYTHING:
        raise NotNumbersError("holds something other than real numbers")
    return array
