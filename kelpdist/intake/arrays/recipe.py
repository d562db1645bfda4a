"""The preparation of an array: where inputs and targets are, and how the inputs are scaled."""

import functools
import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from kelpdist.data.datasets import fingerprint, spread_over
from kelpdist.data.stored import LazyRows, Rows
from kelpdist.errors import DataError
from kelpdist.graph.dtypes import Array
from kelpdist.intake.arrays import files
from kelpdist.intake.cells import Column
from kelpdist.intake.protocols import Contents
from kelpdist.intake.wording import quoted

_MOST_BYTES_TO_HASH = 2**28


@dataclass(frozen=True)
class ArrayRecipe:
    kind: ClassVar[str] = "array"
    name: str  # Of the file, or of the array in its archive.
    stored_shape: tuple[int, ...]  # Of one example in the file.
    target_names: tuple[str, ...]  # Files, or arrays in the archive.
    target_columns: tuple[int, ...]
    dropped_columns: tuple[int, ...]  # The targets, and those that are ignored.
    channels_first: bool
    input_shape: tuple[int, ...]
    in_unit_range: bool = False
    is_bytes: bool = False
    # One for all values, or one for each place on the last axis.
    means: tuple[float, ...] = (0.0,)
    scales: tuple[float, ...] = (1.0,)

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> "ArrayRecipe":
        fields: Any = {k: tuple(v) if isinstance(v, list) else v for k, v in stored.items()}
        return cls(**fields)

    def open(self, path: Path, targets: Sequence[str], notices: list[str]) -> Contents:
        archive = files.open_archive(path)
        others = (*self.target_names, *targets)
        array = self._inputs_in(archive, others, notices) if archive else files.read_array(path)
        array = files.as_examples(array, path)
        if not self._fits(array.shape[1:]):
            raise DataError(
                f"{path} has examples of the shape {array.shape[1:]}, but the model was trained "
                f"on {self.stored_shape}. The first axis must count the examples."
            )
        first = min(1000, max(1, 2**24 * len(array) // array.nbytes))
        if self.is_bytes and array.dtype.kind == "f" and array[:first].max() <= 1:
            notices.append(f"{path} has values up to 1, where the training data went up to 255.")
        if self.in_unit_range and not self.is_bytes and (top := self._top(array, path)) > 2:
            notices.append(
                f"{path} has values up to {top:g}, where the training data went up to 1."
            )
        columns = self._targets(path, archive, array)
        inputs = ArrayInputs(self, array, path)
        if inputs.misses_cells(inputs.cells(np.array(spread_over(len(array), 16)))):
            notices.append(inputs.about_missing)
        return Contents(len(array), inputs, columns if len(columns) == len(targets) else [])

    @property
    def for_missing(self) -> str:
        return f"missing cells count as {'0' if self.in_unit_range else 'the mean'}"

    def _top(self, array: Rows, path: Path) -> float:
        sample = ArrayInputs(self, array, path).unscaled(np.array(spread_over(len(array), 16)))
        return float(np.fmax.reduce(sample, None))

    def _fits(self, shape: tuple[int, ...]) -> bool:
        without_targets = (self.stored_shape[0] - len(self.target_columns), *self.stored_shape[1:])
        flat = (math.prod(self.input_shape),)
        return shape in (self.stored_shape, without_targets, self.input_shape, flat)

    def _inputs_in(self, archive: files.Archive, others: Sequence[str], notices: list[str]) -> Rows:
        fitting = [
            name
            for name, shape in archive.shapes.items()
            if self._fits(shape[1:] or (1,)) and name not in (*others, *archive.coordinates)
        ]
        if self.name not in archive.shapes and len(fitting) != 1:
            raise DataError(
                f"{archive.path} needs an array {quoted(self.name)}, or just one with examples of "
                f"the shape {self.stored_shape}. It holds {files.listing(archive)}."
            )
        if len(fitting) > 1:
            notices.append(f"{archive.path}: read the array {quoted(self.name)}.")
        return archive[self.name if self.name in archive.shapes else fitting[0]]

    def _targets(self, path: Path, archive: files.Archive | None, array: Rows) -> list[Column]:
        columns = []
        if array.shape[1:] == self.stored_shape:
            for at in self.target_columns:
                columns.append(files.column_at(array, at, path))
        for name in self.target_names:
            if archive is not None:
                if archive.shapes.get(name, ())[:1] == (len(array),):
                    columns += files.target_columns(archive[name], name, path, len(array))
            elif (partner := files.partner_of(path, self.name, name)) is not None:
                stored = files.read_array(partner)
                columns += files.target_columns(stored, partner.stem, partner, len(array))
        return columns


class ArrayInputs:
    def __init__(self, recipe: ArrayRecipe, array: Rows, path: Path) -> None:
        self._recipe, self._array, self._path = recipe, array, path
        # It may have to come from the disk.
        self.is_slow = array.nbytes > _MOST_BYTES_TO_HASH or isinstance(array, LazyRows)
        width, dropped = recipe.stored_shape[0], set(recipe.dropped_columns)
        stored = [at for at in range(width) if at not in recipe.target_columns]
        stored = list(range(width)) if array.shape[1] == width else stored
        has_spare = bool(dropped) and array.shape[1:] != recipe.input_shape
        self._kept = [at for at, was in enumerate(stored) if was not in dropped] * has_spare
        # Wide types are centred before they are narrowed, or a large mean would eat their digits.
        exact = np.result_type(array.dtype, np.float32)
        self._means, self._scales = np.array(recipe.means, exact), np.array(recipe.scales, exact)
        self.about_missing = f"{path} has gaps in its inputs: {recipe.for_missing}."
        self._has_told = False

    def misses_cells(self, sample: Array) -> bool:
        """If so, the caller reports it. Otherwise ``read`` does, should it meet any."""
        self._has_told = bool(np.isnan(sample).any())
        return self._has_told

    @functools.cached_property
    def fingerprint(self) -> str:
        count = len(self._array)
        sampled = max(2, count * _MOST_BYTES_TO_HASH // (16 * self._array.nbytes))
        rows = self._array[spread_over(count, sampled)] if self.is_slow else self._array[:]
        return f"{count}:{fingerprint([rows])}"

    def cells(self, rows: Array) -> Array:
        return self._array[rows][:, self._kept] if self._kept else self._array[rows]

    def unscaled(self, rows: Array) -> Array:
        x = self.cells(rows)
        if self._recipe.channels_first and x.shape[1:] != self._recipe.input_shape:
            x = np.moveaxis(x.reshape(len(rows), *self._recipe.stored_shape), 1, -1)
        x = x.reshape(len(rows), *self._recipe.input_shape)
        if x.dtype.kind == "f" and (is_infinite := np.isinf(x)).any():
            row, place = divmod(int(is_infinite.argmax()), x[0].size)
            raise DataError(
                f"{self._path}, row {rows[row] + 1}: input {place + 1} is infinite. Correct it, "
                "or make it NaN if it is missing."
            )
        return x

    def read(self, rows: Array) -> Array:
        x = self.unscaled(rows) - self._means
        x /= self._scales
        if (is_missing := np.isnan(x)).any():
            x[is_missing] = 0
            if not self._has_told:  # On any rank, since no other may read these rows.
                self._has_told = True
                print(f"kelpdist: {self.about_missing}", file=sys.stderr, flush=True)
        return np.ascontiguousarray(x, np.float32)
