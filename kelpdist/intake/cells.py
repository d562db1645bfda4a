"""A column as a file holds it, before its type is inferred."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from kelpdist.errors import DataError
from kelpdist.graph.dtypes import Array
from kelpdist.intake.wording import quoted


class FactorizedTexts(NamedTuple):
    """Each distinct text once, so that it is looked at once. The code -1 is an empty cell."""

    codes: Array
    texts: Sequence[str]

    @staticmethod
    def of(cells: Any) -> "FactorizedTexts":
        if isinstance(cells, np.ndarray):  # Arrays are read without pandas, which is 40 MB a rank.
            is_known = cells == cells
            distinct = np.unique(cells[is_known])
            codes = np.where(is_known, distinct.searchsorted(cells), -1)
        else:
            codes, distinct = cells.factorize()
        return FactorizedTexts(codes, [text_of(each) for each in np.asarray(distinct, object)])

    def spread(self, values: Any, empty: Any) -> Array:
        """From a value for each text to a value for each cell."""
        return np.append(values, empty)[self.codes]

    def counts(self, rows: Array | slice = slice(None)) -> Array:
        return np.bincount(self.codes[rows] + 1, minlength=len(self.texts) + 1)[1:]


def text_of(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


class DecimalMark(NamedTuple):
    shown: str | None = None  # The mark that the file's numbers show, if they do.
    customary: str = "."  # In files of this kind. Without evidence, only the other is ambiguous.

    @property
    def likely(self) -> str:
        return self.shown or self.customary


@dataclass(frozen=True)
class Column:
    name: str
    cells: Array | FactorizedTexts  # Numbers, with NaN for a missing one, or texts.
    place: Callable[[int], str]  # Where a row is, such as "a.csv, row 7".
    decimal: DecimalMark = field(default_factory=DecimalMark)
    is_typed: bool = True  # Whether the file tells the number 1.0 from the text "1.0".
    is_as_written: bool = False  # Whether each spelling is a label of its own, even NA.

    def words(self) -> FactorizedTexts:
        cells = self.cells
        return cells if isinstance(cells, FactorizedTexts) else FactorizedTexts.of(cells)

    def cell(self, row: int) -> str:
        if isinstance(self.cells, FactorizedTexts):
            text = self.cells.texts[self.cells.codes[row]]
        else:
            text = text_of(self.cells[row].item())
        return f"{self.place(row)}, column {quoted(self.name)}: {quoted(text)}"

    def error(self, bad: Array, problem: str, fix: str) -> DataError:
        """About the first of the cells that ``bad`` marks."""
        count = int(bad.sum())
        others = f" ({count:,} cells of the column are like that)" if count > 1 else ""
        return DataError(f"{self.cell(int(bad.argmax()))} {problem}{others}. {fix}")
