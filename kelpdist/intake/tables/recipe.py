"""The preparation of a table: its features, and the inputs that they make of a file's rows."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from kelpdist import checks
from kelpdist.data.datasets import fingerprint
from kelpdist.errors import DataError
from kelpdist.graph.dtypes import Array
from kelpdist.intake import text_normalization
from kelpdist.intake.labels import LOOSE
from kelpdist.intake.parallel import on_all_cores
from kelpdist.intake.protocols import Contents
from kelpdist.intake.tables.expectation import Expectation, Preview
from kelpdist.intake.tables.features import Category, Quantity
from kelpdist.intake.tables.opening import read_table
from kelpdist.intake.tables.table import Table
from kelpdist.intake.wording import counted, some

# Few enough to stay in the cache. With a power of two, a block's columns would evict each other.
_ROWS_AT_ONCE = 10_000


@dataclass(frozen=True)
class TableRecipe:
    """A row's inputs are those of the quantities, and then those of the categories."""

    kind: ClassVar[str] = "table"
    in_unit_range: ClassVar[bool] = False
    quantities: tuple[Quantity, ...]
    categories: tuple[Category, ...]
    header: tuple[str, ...]  # All of the training file's columns, for a file without a header.
    # Those whose cells keep their spelling when parsed. Version 1 had no such columns.
    text_columns: tuple[str, ...] | None = None

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (sum(each.width for each in self.quantities + self.categories),)

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> "TableRecipe":
        return cls(
            tuple(Quantity(**q | {"periods": tuple(q["periods"])}) for q in stored["quantities"]),
            tuple(
                Category(**{"matching": LOOSE} | c | {"values": tuple(c["values"])})
                for c in stored["categories"]
            ),
            tuple(stored["header"]),
            None if (texts := stored.get("text_columns")) is None else tuple(texts),
        )

    def open(self, path: Path, targets: Sequence[str], notices: list[str]) -> Contents:
        needed = [each.name for each in self.quantities + self.categories]
        labels = [value for each in self.categories for value in each.values]
        texts = functools.partial(self._text_columns, targets)
        table = read_table(path, Expectation(needed, labels, texts, self.text_columns is None))
        notices += table.notes + _empty_rows(table)
        names = table.names if table.has_header else self._by_position(table, targets, notices)
        columns = {name: table.columns[at] for name, at in self._places(names).items()}
        if lacking := [name for name in needed if name not in columns]:
            spare = set(names) - {column.name for column in columns.values()}
            raise DataError(
                f"{path} lacks the column{'s' * (len(lacking) > 1)} {some(lacking)}, which the "
                f"model needs.{checks.suggestion(lacking[0], sorted(spare))} It has "
                f"{some(names, 30)}."
            )
        values = (each.parse(columns[each.name], notices) for each in self.quantities)
        codes = [each.encode(columns[each.name], notices) for each in self.categories]
        known = [columns[name] for name in targets] if columns.keys() >= set(targets) else []
        return Contents(table.length, TableInputs(self, table.length, values, codes), known)

    def _text_columns(self, targets: Sequence[str], preview: Preview) -> list[int]:
        names = preview.names if preview.has_header else self._layout(len(preview.names), targets)
        places = self._places(names)
        return [places[name] for name in self.text_columns or () if name in places]

    def _layout(self, width: int, targets: Sequence[str]) -> list[str]:
        """The columns of a file without a header: all of training's, or all but the targets."""
        without_targets = [name for name in self.header if name not in targets]
        return next((list(n) for n in (self.header, without_targets) if len(n) == width), [])

    def _places(self, names: Sequence[str]) -> dict[str, int]:
        """Where the training file's columns are. Of "T" and "t", neither stands for the other."""
        now, then = text_normalization.Names(names), text_normalization.Names(self.header)
        return {
            name: at
            for place, name in enumerate(self.header)
            if (at := now.find(name)) is not None and then.find(names[at]) == place
        }

    def _by_position(self, table: Table, targets: Sequence[str], notices: list[str]) -> list[str]:
        if names := self._layout(len(table.columns), targets):
            notices.append(f"{table.path} has no header; its columns count as {some(names)}.")
            return names
        without_targets = [name for name in self.header if name not in targets]
        raise DataError(
            f"{table.path} has no header, and {counted(len(table.columns), 'column')} where the "
            f"training data had {len(self.header)}. Add a header, with {some(without_targets, 30)}."
        )


def _empty_rows(table: Table) -> list[str]:
    """A notice of skipped empty rows: below them, results do not line up with the file."""
    gaps = np.diff(table.row_numbers) - 1
    if not gaps.any():
        return []
    first = table.row_numbers[(gaps > 0).argmax()] + 1
    return [f"{table.path}: skipped {counted(int(gaps.sum()), 'empty row')}, from row {first} on."]


class TableInputs:
    """Categories are kept as codes, and one-hot encoded a batch at a time."""

    is_slow = False

    def __init__(
        self, recipe: TableRecipe, length: int, values: Iterable[Array], codes: Sequence[Array]
    ) -> None:
        (self._width,) = recipe.input_shape
        dense = sum(each.width for each in recipe.quantities)
        self._numbers = np.empty((length, dense), np.float32)
        pairs = list(zip(recipe.quantities, values, strict=True))

        def fill(first: int) -> None:
            part = slice(first, first + _ROWS_AT_ONCE)
            block = np.empty((dense, min(length - first, _ROWS_AT_ONCE)), np.float32)
            inputs = (each for quantity, column in pairs for each in quantity.encode(column[part]))
            for at, each in enumerate(inputs):
                block[at] = each
            self._numbers[part] = block.T

        on_all_cores(fill, range(0, length, _ROWS_AT_ONCE))

        self._ones = np.empty((length, len(codes)), np.int32)
        start = dense
        for at, (category, found) in enumerate(zip(recipe.categories, codes, strict=True)):
            self._ones[:, at] = np.where(found < 0, -1, start + found)
            start += category.width

    @functools.cached_property
    def fingerprint(self) -> str:
        return fingerprint(each for each in (self._numbers, self._ones) if each.size)

    def read(self, rows: Array) -> Array:
        if not self._ones.size:
            return self._numbers[rows]
        x = np.zeros((len(rows), self._width + 1), np.float32)  # The spare input takes the -1s.
        x[:, : self._numbers.shape[1]] = self._numbers[rows]
        np.put_along_axis(x, self._ones[rows], 1, axis=1)
        return np.ascontiguousarray(x[:, :-1])
