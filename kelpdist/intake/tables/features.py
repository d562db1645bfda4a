"""How one column becomes inputs of a model."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from kelpdist.errors import DataError
from kelpdist.graph.dtypes import Array
from kelpdist.intake import labels, type_inference
from kelpdist.intake.cells import Column
from kelpdist.intake.wording import counted, quoted, some

FARTHEST = 1e6  # In standard deviations. It keeps a wild value finite in float32.


@dataclass(frozen=True)
class Quantity:
    """A number or a date, standardized. A missing one is the mean."""

    name: str
    kind: str
    mean: float
    scale: float
    flags_missing: bool  # One more input tells a missing value from the mean.
    style: str = ""  # The unit of numbers, or the order of day and month.
    periods: tuple[float, ...] = ()  # In days. A date's place in each is two more inputs.

    @property
    def width(self) -> int:
        return 1 + self.flags_missing + 2 * len(self.periods)

    def parse(self, column: Column, notices: list[str]) -> Array:
        if self.kind == type_inference.DATE:
            values = type_inference.dates_of(column, self.style).values
        else:
            values, _, unit = type_inference.numbers_of(column)
            self._compare_unit(column, unit, values, notices)
        if not self.flags_missing and (missing := np.isnan(values)).any():
            notices.append(
                f"{column.place(int(missing.argmax()))}, column {quoted(column.name)}: the value "
                f"is missing, so the mean stands in ({counted(int(missing.sum()), 'row')})."
            )
        return values

    def _compare_unit(self, column: Column, unit: str, values: Array, notices: list[str]) -> None:
        if unit == self.style or np.isnan(values).all():
            return
        cell = column.cell(int(np.isnan(values).argmin()))
        if unit and self.style:
            raise DataError(f"{cell} is not in {self.style}, as in training. Convert the column.")
        if unit or self.style == "%":
            had = f"were in {self.style}" if self.style else "had no unit"
            notices.append(f"{cell} is taken at face value; in training, the numbers {had}.")

    def encode(self, values: Array) -> Iterator[Array]:
        missing = np.isnan(values)
        scaled = values - self.mean
        scaled /= self.scale
        scaled[missing] = 0
        yield scaled.clip(-FARTHEST, FARTHEST, out=scaled)
        if self.flags_missing:
            yield missing
        for period in self.periods:
            angles = values % period * (2 * np.pi / period)
            yield from (np.where(missing, 0, wave(angles)) for wave in (np.sin, np.cos))


@dataclass(frozen=True)
class Category:
    """A one-hot encoding, with an input for each value. The value "" stands for a missing one."""

    name: str
    values: tuple[str, ...]
    kind: str = "category"
    matching: str = labels.WORDS  # Of spellings with the values.

    @property
    def width(self) -> int:
        return len(self.values)

    def encode(self, column: Column, notices: list[str]) -> Array:
        """Each row's value by its number, or -1."""
        found = labels.encode(column, self.values, self.matching, notices)
        if (unseen := found < -1).any():
            words = column.words()
            others = np.setdiff1d(words.codes[unseen], words.codes[unseen.argmax()])
            more = f"; also {some(words.texts[code] for code in others)}" if len(others) else ""
            notices.append(
                f"{column.cell(int(unseen.argmax()))} is unseen in training, and counts as none "
                f"of the categories ({counted(int(unseen.sum()), 'row')}{more})."
            )
        return found.clip(-1)
