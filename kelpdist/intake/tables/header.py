"""Finds the header among a sheet's first rows, below any titles and above any row of units."""

import itertools
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from kelpdist.intake import dates, number_parsing, text_normalization
from kelpdist.intake.tables.expectation import Expectation
from kelpdist.intake.wording import counted

Row = Sequence[str]
_MOST_ROWS_ABOVE = 50
_MOST_COLUMNS_TO_STUDY = 100


class HeaderPosition(NamedTuple):
    header: int | None
    first_row: int  # of data, from 0

    def notes(self, path: Path, rows: Sequence[Row]) -> list[str]:
        above = self.first_row if self.header is None else self.header
        notes = []
        if titles := sum(_filled(row) > 0 for row in rows[:above]):
            notes.append(f"{path}: skipped {counted(titles, 'row')} above the table.")
        if self.header is not None and self.first_row > self.header + 1:
            notes.append(f"{path}, row {self.first_row}: skipped as units or a second header.")
        return notes


def find_header(rows: Sequence[Row], expected: Expectation) -> HeaderPosition:
    """It is the row with the expected names. Without them, its place is guessed."""
    sheet = _Sheet(rows)
    tops = [at for at, row in enumerate(rows[:_MOST_ROWS_ABOVE]) if _filled(row)]
    if not tops:
        return HeaderPosition(None, 0)
    header = _naming(sheet, rows, tops, expected)
    if header is None:
        header = sheet.header_among(tops)
    if header is None:
        fullest = max(_filled(rows[at]) for at in tops)
        return HeaderPosition(
            None, next(at for at in tops if sheet.is_data(at) or _filled(rows[at]) == fullest)
        )
    return HeaderPosition(header, header + 1 + sheet.is_units(header + 1, expected.labels))


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _distinct(row: Row) -> int:
    return len({cell.strip() for cell in row} - {""})


def _naming(
    sheet: "_Sheet", rows: Sequence[Row], tops: list[int], expected: Expectation
) -> int | None:
    key = text_normalization.header_key
    keys = {key(name) for name in expected.names if not name.isdigit()} - {"last"}
    fullest = max(_filled(rows[at]) for at in tops)
    scores = {
        # A column called "spam" may also hold that word.
        at: (len(named), not sheet.is_data(at), _distinct(rows[at]))
        for at in tops
        if (named := keys.intersection(map(key, rows[at])))
        # Pandas gives its column of row numbers no name.
        and 2 * (_filled(rows[at]) + (not rows[at][0].strip())) > fullest
    }
    best = max(scores, key=scores.__getitem__, default=None)
    if best is None or 2 * scores[best][0] < len(keys):
        return None
    if scores[best][0] == 1 and not expected.is_version_1:
        column = next(at for at, cell in enumerate(rows[best]) if key(cell) in keys)
        if sheet.is_one_of_the_values(best, column):
            return None
    return best


def is_value(cell: str) -> bool | None:
    """Whether the cell holds a number or a date; ``None`` if it holds nothing."""
    if text_normalization.is_missing_number(cell):
        return None
    return number_parsing.parse_number(cell) is not None or dates.looks_like_date(cell)


class _Sheet:
    def __init__(self, rows: Sequence[Row]) -> None:
        self._rows = rows
        width = max(map(len, rows), default=0)
        half = _MOST_COLUMNS_TO_STUDY // 2
        self._columns = [at for at in range(width) if at < half or at >= width - half]
        lowest = [row for row in rows if _filled(row)]
        lowest = lowest[max(len(lowest) // 2, len(lowest) - 30) :]
        self._of_values = []
        for column in self._columns:
            kinds = [is_value(row[column]) for row in lowest if column < len(row)]
            if kinds.count(True) >= max(1, kinds.count(False)):
                self._of_values.append(column)

    def _split(self, at: int) -> tuple[list[str], list[str]]:
        """The values and the words that a row has in the columns of values."""
        row = self._rows[at] if at < len(self._rows) else ()
        cells = [(row[c], is_value(row[c])) for c in self._of_values if c < len(row)]
        return [c for c, kind in cells if kind], [c for c, kind in cells if kind is False]

    def is_data(self, at: int) -> bool:
        values, words = self._split(at)
        return len(values) > len(words) and len(self._rows[at]) >= len(self._rows[-1])

    def is_one_of_the_values(self, at: int, column: int) -> bool:
        """Whether a cell that is spelled like a column's name lies in a row of data."""
        row = self._rows[at]
        is_below_a_row = at > 0 and _distinct(self._rows[at - 1]) >= _distinct(row) > 1
        if not self._of_values:
            if is_below_a_row:
                return max(self._recurring(at), self._recurring(at - 1)) >= 0.5
            return self._recurring(at) == 1 and len(row) > 1
        values, words = self._split(at)
        if len(words) > len(values) / 2 or self._counts_up(at):
            return False
        if any(row[column] in other[column : column + 1] for other in self._rows[at + 1 :]):
            return True
        # Names may be wavelengths, which rise.
        numbers = [min(n.values.values()) for n in map(number_parsing.parse_number, values) if n]
        are_rising = len(numbers) > 2 and numbers == sorted(set(numbers))
        return is_below_a_row and (self.is_data(at - 1) or not are_rising)

    def _recurring(self, at: int) -> float:
        """The share of a row's cells that come again below, as values do and names do not."""
        row, below = self._rows[at], self._rows[at + 1 :]
        columns = [c for c in self._columns if c < len(row) and is_value(row[c]) is not None]
        again = sum(any(c < len(r) and r[c] == row[c] for r in below) for c in columns)
        return again / len(columns) if columns else 1.0

    def is_units(self, at: int, labels: Collection[str]) -> bool:
        values, words = self._split(at)
        if values or not words or self._recurring(at):
            return False
        if not set(map(text_normalization.loose_key, words)).isdisjoint(
            map(text_normalization.loose_key, labels)
        ):
            return False
        return len(words) > 1 or _filled(self._rows[at]) == 1

    def _counts_up(self, at: int) -> bool:
        """Columns may be named after years or wavelengths, or simply be numbered."""
        values, _ = self._split(at)
        numbers = [int(cell) for cell in values if cell.strip().isdecimal()]
        steps = [b - a for a, b in itertools.pairwise(numbers)]
        if len(numbers) < max(2, len(values)) or min(steps) <= 0:
            return False
        are_years = 1900 <= numbers[0] < numbers[-1] <= 2100
        return are_years or (len(steps) > 1 and steps.count(steps[0]) >= 0.9 * len(steps))

    def _may_be_header(self, at: int) -> bool:
        if not self._of_values:
            return self._recurring(at) < 0.5
        values, words = self._split(at)
        if self._counts_up(at):
            return bool(words) or not self._counts_up(at + 1)
        return len(words) >= max(1, len(values)) and self._recurring(at) < 0.5

    def header_among(self, tops: list[int]) -> int | None:
        best: int | None = None
        for at in tops:
            size = _distinct(self._rows[at])
            is_apart = at > 0 and not _filled(self._rows[at - 1])
            # Only what is narrower than the header, or set apart from it, is a title.
            above = [_distinct(self._rows[other]) for other in tops if other < at]
            is_first = size > max(above, default=0) or (
                is_apart and size == max(above) and bool(self._of_values)
            )
            if is_first and self._may_be_header(at):
                best = at
            elif self.is_data(at) and self.is_data(at + 1) and size > 2:
                break
        if best is None:
            return None
        # A lone title above a table that has no header is not a header.
        row = self._rows[best]
        has_index = not row[0].strip() and all(_filled(r[:1]) for r in self._rows[best + 1 :][:2])
        return best if 2 * (_filled(row) + has_index) > self._typical_width(best) else None

    def _typical_width(self, header: int) -> int:
        widths = sorted(filter(None, map(_filled, self._rows[header + 1 :])))
        return widths[len(widths) // 2] if widths else 0
