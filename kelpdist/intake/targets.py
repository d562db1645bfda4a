"""What a model is to predict: the guess of the task, label names and the scale of numbers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kelpdist.errors import ArgumentError, DataError
from kelpdist.graph.dtypes import Array
from kelpdist.intake import limits, text_normalization, type_inference
from kelpdist.intake.cells import Column
from kelpdist.intake.labels import WORDS, Labels, encode, matching_of
from kelpdist.intake.options import CLASSIFICATION, RECONSTRUCTION, REGRESSION
from kelpdist.intake.wording import counted, quoted, some

_NAMES_OF_CLASSES = {"label", "labels", "class", "classes", "category", "digit", "type", "id"}
_MOST_NUMBERED_CLASSES = 20


@dataclass(frozen=True)
class Target:
    name: str
    labels: tuple[str, ...] = ()
    mean: float = 0.0
    scale: float = 1.0
    matching: str = WORDS  # Of spellings with the labels.

    @property
    def width(self) -> int:
        return len(self.labels) or 1

    def describe(self) -> str:
        if self.labels:
            return f"target, {len(self.labels):,} classes: {some(self.labels, 10)}"
        return f"target, a number (mean {self.mean:.4g}, deviation {self.scale:.4g})"

    def encode(self, column: Column, notices: list[str]) -> Array:
        if not self.labels:
            return ((type_inference.numbers_of(column).values - self.mean) / self.scale).astype(
                np.float32
            )
        found = encode(column, self.labels, self.matching, notices)
        if (unseen := found < -1).any():
            notices.append(
                f"{column.cell(int(unseen.argmax()))} is a label that no training row has "
                f"({counted(int(unseen.sum()), 'such row')}, which cannot be scored)."
            )
        return found.clip(-1)

    def restore(self, encoded: Array) -> Array:
        if self.labels:
            return np.array([*self.labels, ""], object)[encoded]
        return encoded.astype(np.float64) * self.scale + self.mean


def choose_task(columns: Sequence[Column], wanted: str | None, are_arrays: bool) -> str:
    if not columns:
        if wanted not in (None, RECONSTRUCTION):
            raise ArgumentError(f"The task {wanted} needs a target. Name one with --target.")
        return RECONSTRUCTION
    for column in columns:
        if column.is_as_written and wanted == REGRESSION:
            raise ArgumentError(
                f"--as-written makes classes of {quoted(column.name)}. Leave out it or --task."
            )
    if wanted is not None:
        return wanted
    inferred = [type_inference.infer_type(column, "--task classification") for column in columns]
    texts, quantities = [], []
    for column, each in zip(columns, inferred, strict=True):
        if each.kind == type_inference.DATE and not each.are_months:
            raise DataError(
                f"The target {quoted(column.name)} holds dates. Turn them into numbers, such as "
                "days since a start, or take each as a class with --task classification."
            )
        if each.kind != type_inference.NUMBER:
            texts.append(column.name)
        elif not _are_classes(column.name, each.values, are_arrays):
            quantities.append(column.name)
    if texts and quantities:
        raise ArgumentError(
            f"The target {quoted(texts[0])} holds labels, and {quoted(quantities[0])} quantities. "
            "Train a model for each, or take both as classes with --task classification."
        )
    return REGRESSION if quantities else CLASSIFICATION


def _are_classes(name: str, values: Array, are_arrays: bool) -> bool:
    if not type_inference.are_whole(values):
        return False
    known = values[~np.isnan(values)]
    distinct = np.unique(known)
    if len(distinct) <= 2 or _NAMES_OF_CLASSES.intersection(text_normalization.words_of(name)[-1:]):
        return True
    most = limits.CATEGORIES if are_arrays else _MOST_NUMBERED_CLASSES
    are_numbered = distinct[0] in (0, 1) and distinct[-1] - distinct[0] == len(distinct) - 1
    return bool(are_numbered) and len(distinct) <= min(most, len(known) / 2)


def strata_of(column: Column, task: str) -> Array:
    """Each row's class, 0 for any number, and -1 where the target is missing."""
    if task == REGRESSION:
        return -np.isnan(type_inference.numbers_of(column).values).astype(np.int64)
    if (count := len(column.words().texts)) <= 10 * limits.CATEGORIES:
        labels = Labels(column)
        count = len(labels.keys)
        is_each_alone = count > 5 and count == (labels.codes >= 0).sum()
        if count <= limits.CATEGORIES and not is_each_alone:
            return labels.codes
    problem = f"the limit is {limits.CATEGORIES:,}" if count > limits.CATEGORIES else "one a row"
    raise DataError(
        f"The target {quoted(column.name)} has {count:,} classes: {problem}. Choose another "
        "target, merge rare classes, or use --task regression if it holds quantities."
    )


def fit_target(column: Column, task: str, rows: Array) -> Target:
    if task == REGRESSION:
        values = type_inference.numbers_of(column).values[rows]
        return Target(column.name, (), *type_inference.mean_and_scale(values))
    names = Labels(column).names(rows)
    if len(names) < 2:
        raise DataError(
            f"The target {quoted(column.name)} is {some(names)} in every training row, so there "
            "is nothing to tell apart. Choose another target, or add rows of other classes."
        )
    return Target(column.name, names, matching=matching_of(column))
