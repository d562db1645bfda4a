"""Decides from the training rows what each column of a table becomes, or why it is left out."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kelpdist.errors import ArgumentError, DataError
from kelpdist.graph.dtypes import Array
from kelpdist.intake import limits, text_normalization, type_inference
from kelpdist.intake.cells import Column, FactorizedTexts, Labels
from kelpdist.intake.protocols import Contents
from kelpdist.intake.tables.features import Category, Quantity
from kelpdist.intake.tables.opening import read_table
from kelpdist.intake.tables.recipe import TableInputs, TableRecipe
from kelpdist.intake.type_inference import InferredType
from kelpdist.intake.wording import counted, quoted, some

_ID_WORDS = {"id", "uuid", "guid"}
_COUNTER_WORDS = {"no", "nr", "num", "number", "key", "#"}
_PROSE_WORDS = {"comment", "comments", "note", "notes", "remark", "remarks"}
_PERIODS = {365.2425: "season", 7.0: "weekday", 1.0: "time of day"}
_MOST_LINES = 60


class _LeftOut(Exception):
    """A column is of no use as an input. The message says why."""


class ColumnOptions(NamedTuple):
    """The columns that the user's options name, whose types are not inferred."""

    ignore: Sequence[str]
    numbers: Sequence[str]
    categories: Sequence[str]


class RawTable:
    def __init__(self, path: Path, targets: Sequence[str], options: ColumnOptions) -> None:
        named = [*targets, *options.ignore, *options.numbers, *options.categories]
        self._table = table = read_table(path, named)
        self._target_places = table.choose(targets, "--target")
        self._ignored = set(table.choose(options.ignore, "--ignore"))
        self._numbers = set(table.choose(options.numbers, "--numbers"))
        self._categories = set(table.choose(options.categories, "--categories"))
        for at in self._ignored.intersection(self._target_places):
            raise ArgumentError(f"{quoted(table.names[at])} is both a target and ignored.")
        inputs = self._numbers | self._categories
        for at in inputs.intersection(self._target_places):
            raise ArgumentError(
                f"{quoted(table.names[at])} is a target, and --numbers and --categories are for "
                "inputs. Say what a target holds with --task."
            )
        for at in (self._numbers & self._categories) | (self._ignored & inputs):
            raise ArgumentError(
                f"Name {quoted(table.names[at])} in only one of --ignore, --numbers and "
                "--categories."
            )
        self.length = table.length
        self.targets = [table.columns[at] for at in self._target_places]
        size = f"{counted(table.length, 'row')} of {counted(len(table.columns), 'column')}"
        self.report = [f"{path}: {table.form}, {size}{', no header' * (not table.has_header)}"]

    def fit(self, rows: Array) -> tuple[TableRecipe, Contents]:
        table, notices = self._table, list(self._table.notes)
        places = [at for at in range(len(table.columns)) if at not in self._target_places]
        is_alone = len(set(places) - self._ignored) == 1
        quantities: dict[Quantity, Array] = {}
        categories: dict[Category, Array] = {}
        lines: list[tuple[str, str]] = []
        for at in places:
            column, remark = table.columns[at], ""
            try:
                if at in self._ignored:
                    raise _LeftOut("as asked")
                found = self._infer_type(at)
                may_guess = at not in self._numbers and at not in self._categories
                remark = found.remark and f" ({found.remark})"
                if found.kind == type_inference.TEXT or (may_guess and _is_named_id(column.name)):
                    category, labels = _fit_category(column, rows, may_guess)
                    categories[category] = category.encode(column, labels, notices)
                    text = _describe_category(category)
                else:
                    if may_guess and not is_alone and _is_counter(column.name, found, rows):
                        raise _LeftOut("it numbers the rows; --numbers takes it in")
                    quantity = _fit_quantity(column.name, found, rows)
                    quantities[quantity] = found.values
                    text = _describe_quantity(quantity, found.values)
            except _LeftOut as reason:
                text = f"left out, {reason}"
            lines.append((column.name, text + remark))
        self.report += _shortened(lines) + notices

        # By name, so that the order of the file's columns does not matter.
        recipe = TableRecipe(
            tuple(sorted(quantities, key=_by_name)),
            tuple(sorted(categories, key=_by_name)),
            tuple(table.names),
        )
        self._check_width(recipe, lines)
        values = [quantities[each] for each in recipe.quantities]
        codes = [categories[each] for each in recipe.categories]
        inputs = TableInputs(recipe, self.length, values, codes)
        return recipe, Contents(self.length, inputs, self.targets)

    def _infer_type(self, at: int) -> InferredType:
        column = self._table.columns[at]
        if at in self._categories:
            return InferredType(type_inference.TEXT, np.empty(0))
        if at in self._numbers:
            values, _, unit = type_inference.numbers_of(column)
            return InferredType(type_inference.NUMBER, values, unit)
        return type_inference.infer_type(column, "--categories")

    def _check_width(self, recipe: TableRecipe, lines: list[tuple[str, str]]) -> None:
        (width,), path = recipe.input_shape, self._table.path
        if not width:
            reasons = "".join(f" {quoted(name)} is {text}." for name, text in lines[:10])
            raise DataError(f"{path} has no column to learn from.{reasons}")
        if width > limits.TABLE_INPUTS:
            widest = sorted(recipe.categories, key=lambda each: -each.width)
            raise DataError(
                f"The columns of {path} make {width:,} inputs, and the limit is "
                f"{limits.TABLE_INPUTS:,}. Leave out some with --ignore: "
                f"{some(each.name for each in widest)}."
            )


def _by_name(feature: Quantity | Category) -> tuple[object, str]:
    return text_normalization.natural_order(text_normalization.name_key(feature.name)), feature.name


def _is_named_id(name: str) -> bool:
    return bool(_ID_WORDS.intersection(text_normalization.words_of(name)[-1:]))


def _is_counter(name: str, found: InferredType, rows: Array) -> bool:
    values = found.values
    if (
        found.kind != type_inference.NUMBER
        or len(values) < 5
        or not type_inference.are_whole(values[:100])
    ):
        return False
    words = text_normalization.words_of(name)
    is_named = bool(_COUNTER_WORDS.intersection(words[-1:])) or bool(
        re.fullmatch(r"index|row|unnamed \d+", " ".join(words))
    )
    start = values[:1000]
    if (np.diff(start) == 1).mean() >= 0.9:
        return is_named or start[0] in (0, 1)
    return (
        is_named and len(np.unique(values[rows])) == len(rows) and type_inference.are_whole(values)
    )


def _fit_quantity(name: str, found: InferredType, rows: Array) -> Quantity:
    values = found.values[rows]
    if flags_missing := bool((missing := np.isnan(values)).any()):
        values = values[~missing]
    if not len(values):
        raise _LeftOut("it is empty")
    if not (span := values.max() - values.min()) and not flags_missing:
        raise _LeftOut("it is the same in every row")
    periods = []
    if (
        found.kind == type_inference.DATE
    ):  # A cycle is learned only from data that goes through it twice.
        periods = [p for p in _PERIODS if span >= 2 * p and (p > 1 or (values % 1).any())]
    mean, scale = type_inference.mean_and_scale(values)
    scale = scale if span else 1.0
    return Quantity(name, found.kind, mean, scale, flags_missing, found.style, tuple(periods))


def _fit_category(column: Column, rows: Array, may_guess: bool) -> tuple[Category, Labels]:
    words = column.words()
    counts = words.counts(rows)
    labels = None
    if np.count_nonzero(counts) <= 10 * limits.CATEGORIES:  # Merging more would only take time.
        labels = Labels.of(column)
        words = FactorizedTexts(labels.codes, labels.keys)
        counts = words.counts(rows)
    distinct, filled = int(np.count_nonzero(counts)), int(counts.sum())
    if not distinct:
        raise _LeftOut("it is empty")
    if distinct == 1 and filled == len(rows):
        raise _LeftOut("it is the same in every row")
    if may_guess and (doubt := _doubt(column.name, words, counts)):
        raise _LeftOut(doubt + "; --categories takes it in" * (distinct <= limits.CATEGORIES))
    if labels is None or distinct > limits.CATEGORIES:
        raise DataError(
            f"{column.place(int(rows[0])).rpartition(', row')[0]}, column {quoted(column.name)} "
            f"has {distinct:,} categories, and the limit is {limits.CATEGORIES:,}. Merge rare "
            "ones, or leave the column out with --ignore."
        )
    return Category(column.name, labels.names(rows) + ("",) * (filled < len(rows))), labels


def _doubt(name: str, words: FactorizedTexts, counts: Array) -> str:
    """Why these words do not seem to be categories, if so."""
    used = np.flatnonzero(counts)
    distinct, filled = len(used), int(counts.sum())
    length = np.mean([len(words.texts[at].split()) for at in used[:1000]])
    are_rare = 4 * np.count_nonzero(counts == 1) >= distinct > 3
    if (length >= 4 and are_rare) or _PROSE_WORDS.intersection(
        text_normalization.words_of(name)[-1:]
    ):
        return "it is free text"
    most = min(filled / 5, limits.CATEGORIES) if _is_named_id(name) else filled / 2
    if distinct > max(4, most):
        return f"it looks like an id ({distinct:,} values in {filled:,} rows)"
    return ""


def _describe_quantity(quantity: Quantity, values: Array) -> str:
    if quantity.kind == type_inference.DATE:
        parts = ["date", quantity.style, *(f"with {_PERIODS[p]}" for p in quantity.periods)]
    else:
        parts = [f"number in {quantity.style}" if quantity.style else "number"]
    missing = int(np.isnan(values).sum())
    return ", ".join(filter(None, [*parts, f"{missing:,} missing" * bool(missing)]))


def _describe_category(category: Category) -> str:
    named = [value for value in category.values if value]
    missing = ", or missing" * (len(named) < category.width)
    return f"{counted(len(named), 'category', 'categories')}: {some(named)}{missing}"


def _shortened(lines: list[tuple[str, str]]) -> list[str]:
    """In a wide table, the columns that were read alike share a line."""
    if len(lines) <= _MOST_LINES:
        return [f"  {name}: {text}" for name, text in lines]
    alike: dict[str, list[str]] = {}
    for name, text in lines:
        alike.setdefault(re.sub(r"[\d,]+ missing$", "some missing", text), []).append(name)
    return [f"  {some(names, 8)}: {text}" for text, names in alike.items()]
