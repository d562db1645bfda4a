"""A target that is a whole array for each example, such as a simulation's next state."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kelpdist.data.datasets import spread_over
from kelpdist.data.stored import Rows
from kelpdist.errors import DataError
from kelpdist.graph.dtypes import Array
from kelpdist.intake import type_inference
from kelpdist.intake.arrays import files
from kelpdist.intake.targets import Target
from kelpdist.intake.wording import by, quoted

_MOST_VALUES_TO_STUDY = 2**20
_MOST_SEPARATE_TARGETS = 32


@dataclass(frozen=True)
class Field(Target):
    """In a batch, and as a model's output, it is flat. A missing cell is NaN."""

    shape: tuple[int, ...] = ()
    source: str = ""  # The file, or the array in its archive.

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    def describe(self) -> str:
        moments = f"mean {self.mean:.4g}, deviation {self.scale:.4g}"
        return f"target, a field of {by(self.shape)} numbers ({moments})"


def is_field(array: Rows, from_container: bool) -> bool:
    """The rows of a plain two-dimensional array stay separate targets, however many there are."""
    if array.ndim != 2 or not from_container or array.shape[1] <= _MOST_SEPARATE_TARGETS:
        return array.ndim > 2
    return not np.isin(array[spread_over(len(array), 16)], (0, 1)).all()  # Or it is one-hot.


@dataclass(frozen=True)
class StoredField:
    name: str
    source: str
    path: Path
    array: Rows

    def check(self, length: int) -> None:
        if len(self.array) != length:
            raise DataError(
                f"{self.path}: the target {quoted(self.name)} has the shape {self.array.shape}. It "
                f"needs a field for each of {length:,} examples."
            )
        files.as_examples(self.array, self.path)

    def read(self, rows: Array) -> Array:
        y = self.array[rows].reshape(len(rows), -1).astype(np.float64)
        if (is_infinite := np.isinf(y).any(axis=1)).any():
            raise DataError(
                f"{self.path}, row {rows[is_infinite.argmax()] + 1}: the target "
                f"{quoted(self.name)} has an infinite cell. Correct it, or make it NaN if it is "
                "missing."
            )
        return y

    def fit(self, rows: Array, report: list[str]) -> Field:
        most = max(4, _MOST_VALUES_TO_STUDY * len(self.array) // self.array.size)
        sample = self.read(rows[spread_over(len(rows), most)]).ravel()
        if (is_missing := np.isnan(sample)).all():
            raise DataError(f"{self.path}: the target {quoted(self.name)} has no known cell.")
        if is_missing.any():
            share = f"about {is_missing.mean():.2%} of its cells are missing"
            report.append(f"  {self.name}: {share}, and count in no loss or score")
        mean, scale = type_inference.mean_and_scale(sample[~is_missing])
        return Field(self.name, (), mean, scale, shape=self.array.shape[1:], source=self.source)


def find(field: Field, path: Path, inputs_name: str, length: int) -> StoredField | None:
    """In other data, stored as it was in training."""
    if (archive := files.open_archive(path)) is not None:
        if field.source not in archive.shapes:
            return None
        array = archive[field.source]
    elif (partner := files.partner_of(path, inputs_name, field.source)) is not None:
        path, array = partner, files.read_array(partner)
    else:
        return None
    if array.shape[1:] != field.shape:
        raise DataError(
            f"{path}: the target {quoted(field.name)} has fields of the shape {array.shape[1:]}, "
            f"but the model was trained on {field.shape}."
        )
    (stored := StoredField(field.name, field.source, path, array)).check(length)
    return stored
