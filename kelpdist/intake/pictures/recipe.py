"""The preparation of pictures: one size, and values from 0 to 1."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from kelpdist.data.datasets import fingerprint, spread_over
from kelpdist.errors import DataError
from kelpdist.graph.dtypes import Array
from kelpdist.intake.pictures import decoding
from kelpdist.intake.pictures.folder import Folder
from kelpdist.intake.protocols import Contents

_MOST_BYTES_TO_KEEP = 2**28
_FILES_TO_HASH = 64


@dataclass(frozen=True)
class PictureRecipe:
    kind: ClassVar[str] = "images"
    in_unit_range: ClassVar[bool] = True
    input_shape: tuple[int, ...]

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> "PictureRecipe":
        height, width, channels = stored["input_shape"]
        return cls((height, width, channels))

    def open(self, path: Path, targets: Sequence[str], notices: list[str]) -> Contents:
        folder = Folder(path)
        notices += folder.notes()
        classes = folder.classes(targets[0]) if targets else None
        inputs = PictureInputs(folder, self.input_shape)
        return Contents(len(folder.names), inputs, [classes] if classes else [], folder.names)


class PictureInputs:
    is_slow = True

    def __init__(self, folder: Folder, shape: tuple[int, ...]) -> None:
        self._folder, self._shape = folder, shape
        self._decoded: dict[int, Array] = {}
        self._room = _MOST_BYTES_TO_KEEP // (math.prod(shape) + 256)
        for row in np.flatnonzero(folder.sizes == 0)[:1]:
            raise DataError(f"{self._path(row)} is empty. Replace the file, or remove it.")

    def _path(self, row: int) -> Path:
        return self._folder.root / self._folder.names[row]

    @functools.cached_property
    def fingerprint(self) -> str:
        """Every file's name and size, and the content of a few."""
        folder = self._folder
        sampled = map(self._path, spread_over(len(folder.names), _FILES_TO_HASH))
        try:
            contents = [np.fromfile(path, np.uint8, 2**20) for path in sampled]
        except OSError as error:
            raise DataError(f"Cannot read {error.filename}: {error.strerror}.") from None
        return fingerprint([np.array(folder.names, object), folder.sizes, *contents])

    def read(self, rows: Array) -> Array:
        x = np.empty((len(rows), *self._shape), np.float32)
        for at, row in enumerate(rows.tolist()):
            if (picture := self._decoded.get(row)) is None:
                picture = decoding.decode(self._path(row), self._shape)
                if len(self._decoded) < self._room:
                    self._decoded[row] = picture
            x[at] = picture
        x /= 255
        return x
