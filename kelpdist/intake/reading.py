"""From a path to examples."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash

from kelpdist import checks
from kelpdist.errors import ArgumentError, DataError
from kelpdist.graph.dtypes import Array
from kelpdist.intake import formats, splitting
from kelpdist.intake.arrays.field import find
from kelpdist.intake.arrays.field_examples import FieldExamples
from kelpdist.intake.arrays.fitting import RawArrays
from kelpdist.intake.arrays.recipe import ArrayRecipe
from kelpdist.intake.augmenting import Augmentation
from kelpdist.intake.examples import Examples
from kelpdist.intake.labels import Labels, look_alikes
from kelpdist.intake.options import AUGMENTATIONS, CLASSIFICATION, RECONSTRUCTION, REGRESSION, TASKS
from kelpdist.intake.pictures.fitting import RawPictures
from kelpdist.intake.preparation import Preparation
from kelpdist.intake.protocols import Contents, RawData
from kelpdist.intake.tables.fitting import RawTable
from kelpdist.intake.tables.roles import ColumnOptions
from kelpdist.intake.targets import choose_task, fit_target, strata_of
from kelpdist.intake.wording import counted, quoted, some

_KINDS = {
    **dict.fromkeys(formats.TABLES, "table"),
    **dict.fromkeys(formats.ARRAYS, "array"),
    formats.PICTURES: "images",
}
_NOUNS = {"table": "a table", "array": "an array", "images": "pictures"}


class TrainingData(NamedTuple):
    train: Examples
    validation: Examples | None
    preparation: Preparation
    report: list[str]
    fingerprint: str


def read_training(
    path: str | Path,
    *,
    targets: Sequence[str] = (),
    ignore: Sequence[str] = (),
    numbers: Sequence[str] = (),
    categories: Sequence[str] = (),
    as_written: Sequence[str] = (),
    task: str | None = None,
    validation: str | Path | None = None,
    split: float = 0.2,
    split_by: str | None = None,
    split_time: str | None = None,
    seed: int = 0,
    image_size: tuple[int, int] | None = None,
    augment: Sequence[str] = (),
) -> TrainingData:
    path, split = Path(path), checks.fraction("The validation split", split)
    seed = checks.whole_number("The seed", seed, minimum=0)
    kinds = tuple(sorted({checks.among("augmentation", each, AUGMENTATIONS) for each in augment}))
    if task is not None and checks.among("task", task, TASKS) == RECONSTRUCTION:
        targets, ignore = (), [*ignore, *targets]
    split = split if validation is None else 0
    if split_by is not None and split_time is not None:
        raise ArgumentError("--split-by and --split-time are two ways to split. Choose one.")
    if not split and (split_by, split_time) != (None, None):
        raise ArgumentError(
            "--split-by and --split-time choose the rows of a split, and there is none with "
            "--val-data or --val-split 0. Leave out one or the other."
        )
    splits = ([] if name is None else [name] for name in (split_by, split_time))
    options = ColumnOptions(targets, ignore, numbers, categories, as_written, *splits)
    raw = _open(path, options, task, image_size)
    report = raw.report
    if task is None and isinstance(raw, RawPictures) and raw.targets:
        task = CLASSIFICATION  # Whatever the subfolders are called.
    field = raw.field if isinstance(raw, RawArrays) else None
    if field is not None and (task == CLASSIFICATION or kinds):
        raise ArgumentError(
            f"The target {quoted(field.name)} is a whole field, which is neither classified nor "
            "flipped or cropped. Leave out --task and --augment."
        )
    chosen = REGRESSION if field else choose_task(raw.targets, task, isinstance(raw, RawArrays))
    strata = _strata(raw, chosen, path)
    rows, held_out = _split(raw, strata, split, seed)

    fitted = tuple(fit_target(column, chosen, rows) for column in raw.targets)
    fitted += () if field is None else (field.fit(rows, report),)
    recipe, contents = raw.fit(rows)
    preparation = Preparation(chosen, fitted, recipe)
    if kinds and not preparation.is_pictures:
        raise ArgumentError(f"Flips and crops are for pictures, which {path} does not hold.")
    report += [f"  {target.name}: {target.describe()}" for target in fitted]
    report += [line for target in fitted for line in look_alikes(target.name, target.labels)]
    everything = FieldExamples.of(_examples(path, preparation, contents, report), field)
    train = replace(everything.subset(rows), notices=[])
    if kinds:
        train = replace(train, augmentation=Augmentation(kinds, seed))
    rest = replace(everything.subset(held_out), notices=[]) if len(held_out) else None
    if validation is not None:
        rest = _validation(Path(validation), preparation, report)

    if isinstance(raw, RawTable) and split and (split_by, split_time) == (None, None):
        report += raw.hints
    guessed = " (a guess, which --task overrides)" if task is None and raw.targets else ""
    report.append(
        f"{chosen}{guessed}: {counted(len(train), 'row')} to train on, "
        f"{len(rest or ()):,} to validate"
    )
    parts = [
        preparation.identity,
        train.fingerprint,
        train.augmentation,
        rest and rest.fingerprint,
    ]
    return TrainingData(
        train, rest, preparation, report, xxhash.xxh3_64_hexdigest(ascii(parts).encode())
    )


def read_examples(path: str | Path, preparation: Preparation, *, targets: bool = True) -> Examples:
    """Without ``targets``, it does not matter what the file has in their place."""
    path = Path(path)
    if (kind := _KINDS[formats.format_of(path)]) != preparation.kind:
        raise DataError(
            f"{path} holds {_NOUNS[kind]}, but the model was trained on "
            f"{_NOUNS[preparation.kind]}. Give it data of that kind."
        )
    notices: list[str] = []
    contents = preparation.recipe.open(path, [t.name for t in preparation.targets], notices)
    if not targets:
        contents = contents._replace(targets=[])
    examples = _examples(path, preparation, contents, notices)
    if targets and preparation.field and isinstance(recipe := preparation.recipe, ArrayRecipe):
        return FieldExamples.of(examples, find(preparation.field, path, recipe.name, len(examples)))
    return examples


def _open(
    path: Path, options: ColumnOptions, task: str | None, image_size: tuple[int, int] | None
) -> RawData:
    kind = _KINDS[formats.format_of(path)]
    if kind != "images" and image_size is not None:
        raise ArgumentError(f"An image size is for a folder of pictures, which {path} is not.")
    if kind == "table":
        return RawTable(path, options, task == CLASSIFICATION)
    for name in ("numbers", "categories", "split_by", "split_time"):
        if getattr(options, name):
            raise ArgumentError(f"--{name.replace('_', '-')} is for a table, which {path} is not.")
    raw: RawData
    if kind == "images":
        raw = RawPictures(path, options.target, options.ignore, task, image_size)
    else:
        raw = RawArrays(path, options.target, options.ignore)
    names = [column.name for column in raw.targets]
    for name in options.as_written:
        if name not in names:
            has = f"its target {some(names)}" if names else "a target"
            raise ArgumentError(f"--as-written: {path} is no table, so name {has}, not {name!r}.")
    raw.targets = [replace(c, is_as_written=c.name in options.as_written) for c in raw.targets]
    return raw


def _split(raw: RawData, strata: Array, fraction: float, seed: int) -> tuple[Array, Array]:
    if isinstance(raw, RawTable) and raw.groups is not None:
        return splitting.split_groups(raw.groups, strata, fraction, seed, raw.report)
    if isinstance(raw, RawTable) and raw.times is not None:
        return splitting.split_latest(raw.times, strata, fraction, raw.report)
    return splitting.split_rows(strata, fraction, seed)


def _strata(raw: RawData, task: str, path: Path) -> Array:
    """The first target's classes, and -1 for the rows that lack any target."""
    if not raw.targets:
        return np.zeros(raw.length, np.int64)
    each = [strata_of(column, task) for column in raw.targets]
    for column, strata in zip(raw.targets, each, strict=True):
        if (lacking := strata < 0).any():
            raw.report.append(
                f"Left out {counted(int(lacking.sum()), 'row')} without {quoted(column.name)} "
                f"(the first: {column.place(int(lacking.argmax()))})."
            )
            if task == CLASSIFICATION and (written := Labels(column).missing_spellings()):
                raw.report[-1] += f" --as-written keeps {some(written)} as a class."
    strata = np.where(np.min(each, axis=0) < 0, -1, each[0])
    if (count := int((strata >= 0).sum())) < 2:
        raise DataError(
            f"{path} has {counted(count, 'row')} with a value for "
            f"{some(column.name for column in raw.targets)}, which is too few to learn from."
        )
    return strata


def _validation(path: Path, preparation: Preparation, report: list[str]) -> Examples:
    examples = read_examples(path, preparation)
    labelled = examples.labelled()
    report += examples.notices
    if lacking := len(examples) - len(labelled):
        report.append(f"Left out {counted(lacking, 'row')} of {path} without a known target.")
    return labelled


def _examples(
    path: Path, preparation: Preparation, contents: Contents, notices: list[str]
) -> Examples:
    y = None
    if contents.targets:
        pairs = zip(preparation.targets, contents.targets, strict=True)
        y = np.stack([target.encode(column, notices) for target, column in pairs], axis=1)
        y = y[:, 0] if preparation.task == CLASSIFICATION and y.shape[1] == 1 else y
    rows = np.arange(contents.length)
    return Examples(path, preparation, contents.inputs, rows, y, contents.names, notices)
