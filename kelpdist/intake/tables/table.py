"""A table's columns by name, whatever file they came from."""

import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kelpdist import checks
from kelpdist.errors import ArgumentError, DataError
from kelpdist.graph.dtypes import Array
from kelpdist.intake import limits, text_normalization
from kelpdist.intake.cells import Column, DecimalMark, FactorizedTexts
from kelpdist.intake.parallel import on_all_cores
from kelpdist.intake.wording import quoted, some

_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|average|mean|合计|合計):?")
_MOST_ROWS_BELOW = 5


class Table:
    """``cells`` are pandas series, and ``row_numbers`` the rows as a spreadsheet counts them."""

    def __init__(
        self,
        path: Path,
        form: str,
        header: Sequence[str] | None,
        cells: Sequence[Any],
        row_numbers: Array,
        notes: list[str],
        decimal: DecimalMark,
        is_typed: bool = True,
    ) -> None:
        if not len(row_numbers):
            raise DataError(f"{path} has no rows of data. Save or export it again.")
        self.path, self.form, self.notes = path, form, notes
        self.length, self.has_header = len(row_numbers), header is not None
        self.row_numbers = row_numbers

        def place(row: int) -> str:
            return f"{path}, row {row_numbers[row]}"

        used = used_columns(header, len(cells), lambda at: cells[at].notna().any())
        self.has_index = bool(header and 0 in used and not header[0].strip())
        converted = on_all_cores(_cells, (cells[at] for at in used))
        self.columns = [
            Column(name, each, place, decimal, is_typed)
            for name, each in zip(used.values(), converted, strict=True)
        ]
        self._finder = text_normalization.Names(self.names)
        seen: dict[str, int] = {}
        for at, column in zip(used, self.columns, strict=True):
            if seen.setdefault(column.name, at) != at:
                raise DataError(
                    f"{path}: the header names both column {seen[column.name] + 1} and column "
                    f"{at + 1} {quoted(column.name)}. Rename one of them."
                )

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def choose(self, wanted: Sequence[str], flag: str) -> list[int]:
        """The columns that an option names, by name, by number from 1, or as "last"."""
        chosen = []
        for name in wanted:
            if (at := find_column(name, self._finder)) is None:
                others = f"Its columns are {some(self.names, 30)}."
                if not self.has_header:
                    others = f"It has no header, so give a number from 1 to {len(self.columns)}."
                raise ArgumentError(
                    f"{flag}: {self.path} has no column {quoted(name)}."
                    f"{checks.suggestion(name, self.names)} {others}"
                )
            chosen.append(at)
        return list(dict.fromkeys(chosen))


def used_columns(
    header: Sequence[str] | None, count: int, is_filled: Callable[[int], bool]
) -> dict[int, str]:
    """Names by place. A column with neither a name nor a value is only a stray separator."""
    names = [text_normalization.tidy(name) for name in header or ()] + [""] * count
    if (comment := re.fullmatch(r"# (\S+)", names[0])) and comment[1] not in names:
        names[0] = comment[1]  # As numpy.savetxt writes a header.
    used = [at for at in range(count) if names[at] or is_filled(at)]
    if header is None:
        used = list(range(used[-1] + 1 if used else 0))
    return {at: names[at] or f"column {at + 1}" for at in used}


def find_column(name: str, names: text_normalization.Names) -> int | None:
    at = names.find(name)
    return numbered_column(name, names.count) if at is None else at


def numbered_column(name: str, count: int) -> int | None:
    if name == "last":
        return count - 1
    number = re.fullmatch(r"(?:column ?)?([0-9]+)", name)
    return int(number[1]) - 1 if number and 1 <= int(number[1]) <= count else None


def check_width(path: Path, width: int) -> None:
    if width > limits.COLUMNS:
        raise DataError(
            f"{path} has {width:,} columns, and the limit is {limits.COLUMNS:,}. Keep fewer, or "
            "save the numbers as an NPY file."
        )


def _cells(series: Any) -> Array | FactorizedTexts:
    if series.dtype.kind in "iuf":
        if isinstance(series.dtype, np.dtype):
            return series.to_numpy()
        return series.to_numpy(np.float64, na_value=np.nan)
    return FactorizedTexts.of(series)


def body_of(
    path: Path, frame: Any, is_row: Array, first_row: int, labels: Collection[str], notes: list[str]
) -> Array:
    """Which of the frame's rows are data: not the empty ones, nor totals and notes at the end."""
    kept = np.flatnonzero(is_row)
    for _ in range(min(_MOST_ROWS_BELOW, len(kept) - 1)):
        filled = frame.iloc[kept[-1]].dropna()
        if filled.empty or not isinstance(text := filled.iloc[0], str):
            break
        is_note = len(filled) == 1 and (text == "```" or (frame.shape[1] > 2 and " " in text))
        is_note |= text == "#"  # A comment that spaces cut up, as numpy.savetxt writes a footer.
        if not is_note and not _TOTAL.fullmatch(text_normalization.normalize(text)):
            break
        is_known = text_normalization.loose_key(text) in map(text_normalization.loose_key, labels)
        if is_known or (frame[filled.index[0]] == text).sum() > 1:  # A label, then.
            break
        notes.append(f"{path}, row {first_row + kept[-1]}: skipped {quoted(text)} below the table.")
        kept = kept[:-1]
    return kept
