"""Finds the inputs and targets among arrays, and decides from the training rows how to scale."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from kelpdist import checks
from kelpdist.data.datasets import spread_over
from kelpdist.data.stored import Rows
from kelpdist.errors import ArgumentError, DataError
from kelpdist.graph.dtypes import Array
from kelpdist.intake import formats
from kelpdist.intake.arrays import files
from kelpdist.intake.arrays.containers import Container
from kelpdist.intake.arrays.field import StoredField, is_field
from kelpdist.intake.arrays.recipe import ArrayInputs, ArrayRecipe
from kelpdist.intake.cells import Column
from kelpdist.intake.protocols import Contents
from kelpdist.intake.tables.table import numbered_column
from kelpdist.intake.wording import by, counted, quoted, some

_MOST_VALUES_TO_STUDY = 2**22
_FEWEST_ROWS_TO_STUDY = 16
_NAMES_OF_INPUTS = re.compile(r"(.*/)?(x|images|inputs|features|data)(_?train)?", re.IGNORECASE)


class RawArrays:
    def __init__(self, path: Path, targets: Sequence[str], ignore: Sequence[str]) -> None:
        self._path, form = path, formats.format_of(path)
        archive = files.open_archive(path)
        name = path.name if archive is None else _inputs_in(archive, targets, ignore)
        stored = files.read_array(path) if archive is None else archive[name]
        self._array = array = files.as_examples(stored, path)
        self.length = len(array)
        what = f"{form}{' array ' + quoted(name) if archive else ''}"
        size = f"{counted(len(array), 'row')} of {by(array.shape[1:])} {array.dtype.name}"
        self.report = [f"{path}: {what}, {size}"]

        in_columns: list[Column] = []
        elsewhere: list[Column] = []
        places, names = [], []
        self.field: StoredField | None = None
        for target in dict.fromkeys(targets):
            if archive is not None and target in archive.shapes:
                found = StoredField(target, target, path, archive[target])
            elif (at := self._column(target)) is not None:
                in_columns.append(files.column_at(array, at, path))
                places.append(at)
                continue
            else:
                file = self._target_file(target, archive)
                title = file.name.partition(".")[0]
                found = StoredField(title, file.name, file, files.read_array(file))
            if not is_field(found.array, isinstance(archive, Container)):
                elsewhere += files.target_columns(found.array, found.name, found.path, len(array))
                names.append(found.source)
            elif len(set(targets)) > 1:
                raise ArgumentError(
                    f"The target {quoted(target)} is a whole field, and must be the only one. "
                    "Stack the targets into one array, or train a model for each."
                )
            else:
                found.check(len(array))
                self.field = found
        self.targets = in_columns + elsewhere
        if archive and (unused := [n for n in archive.shapes if n not in (name, *targets)]):
            self.report.append(f"  {some(unused, 10)}: left out")

        dropped = tuple(sorted({*places, *self._ignored_columns(ignore, archive)}))
        if len(dropped) == array.shape[1]:
            raise DataError(f"{path} has no column left to learn from.")
        shape, channels_first = _input_shape(array, len(dropped))
        self._recipe = ArrayRecipe(
            name, array.shape[1:], tuple(names), tuple(places), dropped, channels_first, shape
        )

    def _column(self, name: str) -> int | None:
        return numbered_column(name, self._array.shape[1]) if self._array.ndim == 2 else None

    def _ignored_columns(self, ignore: Sequence[str], archive: files.Archive | None) -> list[int]:
        places = []
        for name in ignore:
            if (at := self._column(name)) is not None:
                places.append(at)
            elif not (name in archive.shapes if archive else self._file(name)):
                raise ArgumentError(
                    f"--ignore: {self._path} has no array or column {quoted(name)}."
                )
        return places

    def _file(self, name: str) -> Path | None:
        return next((p for p in (self._path.parent / name, Path(name)) if p.is_file()), None)

    def _target_file(self, name: str, archive: files.Archive | None) -> Path:
        if (file := self._file(name)) is not None and archive is None:
            return file
        ways = "an NPY or IDX file of targets"
        if archive is not None:
            ways = f"one of {files.listing(archive)}"
        if self._array.ndim == 2:
            ways += f', or a column from 1 to {self._array.shape[1]} (or "last")'
        raise ArgumentError(f"--target: {self._path} has no {quoted(name)}. Name {ways}.")

    def fit(self, rows: Array) -> tuple[ArrayRecipe, Contents]:
        recipe = self._recipe
        most = max(_FEWEST_ROWS_TO_STUDY, _MOST_VALUES_TO_STUDY // math.prod(recipe.stored_shape))
        studied = rows[spread_over(len(rows), most)]
        sample = ArrayInputs(recipe, self._array, self._path).unscaled(studied)
        low, high = float(np.fmin.reduce(sample, None)), float(np.fmax.reduce(sample, None))
        is_pictures = len(recipe.input_shape) == 3
        has_bytes = sample.dtype == np.uint8 or (is_pictures and low >= 0 and high <= 255)
        if low >= 0 and 0.5 <= high <= 1:
            recipe, how = replace(recipe, in_unit_range=True), "from 0 to 1, taken as they are"
        elif has_bytes and high > 127:
            recipe = replace(recipe, in_unit_range=True, is_bytes=True, scales=(255.0,))
            how = "divided by 255"
        else:
            means, scales = _moments(sample.reshape(-1, sample.shape[-1]))
            recipe, how = replace(recipe, means=means, scales=scales), "standardized"
        what = "pictures" if is_pictures else "numbers"
        inputs = ArrayInputs(recipe, self._array, self._path)
        self.report.append(
            f"  inputs: {by(recipe.input_shape)} {what}, {how}"
            f"{', channels moved last' * recipe.channels_first}"
            f"{('; ' + recipe.for_missing) * inputs.misses_cells(sample)}"
        )
        return recipe, Contents(self.length, inputs, self.targets)


def _inputs_in(archive: files.Archive, targets: Sequence[str], ignore: Sequence[str]) -> str:
    shapes = archive.shapes
    for name in targets:
        if name not in shapes and numbered_column(name, 2**31) is None:
            raise ArgumentError(
                f"--target: {archive.path} has no array {quoted(name)}."
                f"{checks.suggestion(name, shapes)} It holds {files.listing(archive)}."
            )
    lengths = {shapes[name][:1] for name in targets if name in shapes}
    names = [name for name, shape in shapes.items() if shape and name not in (*targets, *ignore)]
    names = [name for name in names if name not in archive.coordinates]
    if len(names) > 1:
        names = [name for name in names if lengths <= {shapes[name][:1]}]
    if len(names) > 1:
        names = list(filter(_NAMES_OF_INPUTS.fullmatch, names))
    if len(names) != 1:
        raise DataError(
            f"Cannot tell which array of {archive.path} holds the inputs: "
            f"{files.listing(archive)}. Name the target with --target, and the others with "
            "--ignore."
        )
    return names[0]


def _input_shape(array: Rows, dropped: int) -> tuple[tuple[int, ...], bool]:
    """Pictures get their channels last. The flag tells if they are stored with them first."""
    shape = (array.shape[1] - dropped, *array.shape[2:])
    if len(shape) == 2 and min(shape) >= 8 and (array.dtype == np.uint8 or shape[0] == shape[1]):
        return (*shape, 1), False
    if len(shape) == 3 and shape[0] in (1, 3) and shape[2] > 4:
        return (*shape[1:], shape[0]), True
    return shape, False


def _moments(rows: Array) -> tuple[tuple[float, ...], tuple[float, ...]]:
    is_known = ~np.isnan(rows)
    counts = np.maximum(is_known.sum(axis=0), 1)
    means = rows.sum(axis=0, dtype=np.float64, where=is_known) / counts
    # In parts, or every rank would hold the sample twice more, in 64 bits.
    parts = zip(np.array_split(rows, 16), np.array_split(is_known, 16), strict=True)
    squares = sum(np.square(part - means).sum(axis=0, where=known) for part, known in parts)
    scales = np.sqrt(squares / counts)
    scales[scales <= 1e-12 * np.abs(means)] = 1
    return tuple(float(f"{m:.13g}") for m in means), tuple(float(f"{s:.9g}") for s in scales)
