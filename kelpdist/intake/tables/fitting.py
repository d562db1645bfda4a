"""Decides from the training rows what each column of a table becomes, or why it is left out."""

import functools
import re
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np

from kelpdist.errors import DataError
from kelpdist.graph.dtypes import Array
from kelpdist.intake import limits, text_normalization, type_inference
from kelpdist.intake.cells import Column, FactorizedTexts
from kelpdist.intake.labels import Labels, look_alikes, matching_of
from kelpdist.intake.protocols import Contents
from kelpdist.intake.tables import roles
from kelpdist.intake.tables.expectation import Expectation
from kelpdist.intake.tables.features import Category, Quantity
from kelpdist.intake.tables.opening import read_table
from kelpdist.intake.tables.recipe import TableInputs, TableRecipe
from kelpdist.intake.type_inference import InferredType
from kelpdist.intake.wording import counted, quoted, some

_PERIODS = {365.2425: "season", 7.0: "weekday", 1.0: "time of day"}
_MOST_LINES = 60


class _LeftOut(Exception):
    """A column is of no use as an input. The message says why."""


class RawTable:
    def __init__(self, path: Path, options: roles.ColumnOptions, has_classes: bool) -> None:
        texts = functools.partial(options.text_columns, has_classes=has_classes)
        named = [name for names in options for name in names]
        self._table = table = read_table(path, Expectation(named, (), texts, seeks_codes=True))
        self._places = places = options.places(table)
        for at in places["as_written"]:
            table.columns[at] = replace(table.columns[at], is_as_written=True)
        self.length = table.length
        self.targets = [table.columns[at] for at in places["target"]]
        self.groups = next((table.columns[at] for at in places["split_by"]), None)
        # Even a column that is an input as written has its order.
        times = (replace(table.columns[at], is_as_written=False) for at in places["split_time"])
        self.times = next(times, None)
        self.hints: list[str] = []  # On better splits than a random one.
        size = f"{counted(table.length, 'row')} of {counted(len(table.columns), 'column')}"
        self.report = [f"{path}: {table.form}, {size}{', no header' * (not table.has_header)}"]

    def fit(self, rows: Array) -> tuple[TableRecipe, Contents]:
        table, notices = self._table, list(self._table.notes)
        taken_in = {*self._places["numbers"], *self._places["categories"]}
        told = taken_in.union(self._places["as_written"])
        ignored = set(self._places["ignore"])
        places = [at for at in range(len(table.columns)) if at not in self._places["target"]]
        is_alone = len(set(places) - ignored) == 1
        quantities: dict[Quantity, Array] = {}
        categories: dict[Category, Array] = {}
        lines: list[tuple[str, str]] = []
        times: list[Column] = []
        for at in places:
            column, remark, may_guess = table.columns[at], "", at not in told
            try:
                if at in ignored:
                    raise _LeftOut("as asked")
                if at in self._places["split_by"] and at not in taken_in:
                    raise _LeftOut("it splits the rows")
                found = self._infer_type(at)
                times += [column] * roles.seems_to_be_time(column.name, found)
                remark = found.remark and f" ({found.remark})"
                is_id = may_guess and roles.is_named_id(column.name)
                if found.kind == type_inference.TEXT or is_id:
                    category, text = _fit_category(column, rows, may_guess)
                    categories[category] = category.encode(column, notices)
                    notices += look_alikes(column.name, category.values)
                    remark *= found.kind == type_inference.TEXT
                else:
                    is_index = at == 0 and table.has_index
                    may_count = may_guess and not is_alone and found.kind == type_inference.NUMBER
                    if may_count and roles.is_counter(column.name, found.values, rows, is_index):
                        raise _LeftOut("it numbers the rows; --numbers takes it in")
                    quantity = _fit_quantity(column.name, found, rows)
                    quantities[quantity] = found.values
                    text = _describe_quantity(quantity, found.values)
            except _LeftOut as reason:
                text = f"left out, {reason}"
            lines.append((column.name, text + remark))
        timed = {column.name for column in times}
        others = (table.columns[at] for at in places if table.columns[at].name not in timed)
        self.hints = _hints(next(filter(roles.seems_to_group_rows, others), None), times)
        self.report += _shortened(lines) + notices

        texts = [each.name for each in categories]
        texts += [each.name for each in self.targets if isinstance(each.cells, FactorizedTexts)]
        # By name, so that the order of the file's columns does not matter.
        recipe = TableRecipe(
            tuple(sorted(quantities, key=_by_name)),
            tuple(sorted(categories, key=_by_name)),
            tuple(table.names),
            tuple(sorted(texts)),
        )
        self._check_width(recipe, lines)
        values = [quantities[each] for each in recipe.quantities]
        codes = [categories[each] for each in recipe.categories]
        inputs = TableInputs(recipe, self.length, values, codes)
        return recipe, Contents(self.length, inputs, self.targets)

    def _infer_type(self, at: int) -> InferredType:
        column = self._table.columns[at]
        if at in self._places["categories"]:
            return InferredType(type_inference.TEXT, np.empty(0))
        if at in self._places["numbers"]:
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


def _hints(groups: Column | None, times: list[Column]) -> list[str]:
    hints = []
    if groups is not None:
        hints.append(
            f"Hint: several rows share each {quoted(groups.name)}. If the model is meant for new "
            f"ones, a random split flatters it: add --split-by {shlex.quote(groups.name)}."
        )
    for column in times[:1]:
        hints.append(
            "Hint: if the model is meant for later times, a random split flatters it: add "
            f"--split-time {shlex.quote(column.name)}."
        )
    return hints


def _fit_quantity(name: str, found: InferredType, rows: Array) -> Quantity:
    values = found.values[rows]
    if flags_missing := bool((missing := np.isnan(values)).any()):
        values = values[~missing]
    if not len(values):
        raise _LeftOut("it is empty")
    if not (span := values.max() - values.min()) and not flags_missing:
        raise _LeftOut("it is the same in every row")
    periods = []
    if found.kind == type_inference.DATE:
        # A cycle is learned only from data that goes through it twice.
        periods = [p for p in _PERIODS if span >= 2 * p and (p > 1 or (values % 1).any())]
        periods = [p for p in periods if p > 31 or not found.are_months]
    mean, scale = type_inference.mean_and_scale(values)
    scale = scale if span else 1.0
    return Quantity(name, found.kind, mean, scale, flags_missing, found.style, tuple(periods))


def _fit_category(column: Column, rows: Array, may_guess: bool) -> tuple[Category, str]:
    """The encoding, and its description."""
    words = column.words()
    counts = words.counts(rows)
    labels = None
    if np.count_nonzero(counts) <= 10 * limits.CATEGORIES:  # Merging more would only take time.
        labels = Labels(column)
        words = FactorizedTexts(labels.codes, labels.keys)
        counts = words.counts(rows)
    distinct, filled = int(np.count_nonzero(counts)), int(counts.sum())
    if not distinct:
        raise _LeftOut("it is empty")
    if distinct == 1 and filled == len(rows):
        spellings = column.words().texts
        merged = f", if {some(spellings)} are one; --as-written keeps them apart"
        raise _LeftOut("it is the same in every row" + merged * (len(spellings) > 1))
    if may_guess and (doubt := roles.why_no_category(column.name, words, counts)):
        raise _LeftOut(doubt + "; --categories takes it in" * (distinct <= limits.CATEGORIES))
    if labels is None or distinct > limits.CATEGORIES:
        raise DataError(
            f"{column.place(int(rows[0])).rpartition(', row')[0]}, column {quoted(column.name)} "
            f"has {distinct:,} categories, and the limit is {limits.CATEGORIES:,}. Merge rare "
            "ones, or leave the column out with --ignore."
        )
    names, has_missing = labels.names(rows), filled < len(rows)
    text = f"{counted(len(names), 'category', 'categories')}: {some(names)}"
    text += ", or missing" * has_missing
    if missing := labels.missing_spellings():
        text += f" (only --as-written takes {some(missing)} for a value)"
    return Category(column.name, names + ("",) * has_missing, matching=matching_of(column)), text


def _describe_quantity(quantity: Quantity, values: Array) -> str:
    if quantity.kind == type_inference.DATE:
        parts = ["date", quantity.style, *(f"with {_PERIODS[p]}" for p in quantity.periods)]
    else:
        parts = [f"number in {quantity.style}" if quantity.style else "number"]
    missing = int(np.isnan(values).sum())
    return ", ".join(filter(None, [*parts, f"{missing:,} missing" * bool(missing)]))


def _shortened(lines: list[tuple[str, str]]) -> list[str]:
    """In a wide table, the columns that were read alike share a line."""
    if len(lines) <= _MOST_LINES:
        return [f"  {name}: {text}" for name, text in lines]
    alike: dict[str, list[str]] = {}
    for name, text in lines:
        alike.setdefault(re.sub(r"[\d,]+ missing$", "some missing", text), []).append(name)
    return [f"  {some(names, 8)}: {text}" for text, names in alike.items()]
