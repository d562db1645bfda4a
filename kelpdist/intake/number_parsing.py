"""Numbers as people write them: decimal commas, thousands marks, a currency or a unit."""

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from kelpdist.graph.dtypes import Array
from kelpdist.intake import text_normalization
from kelpdist.intake.cells import Column, FactorizedTexts

_NUMBER = re.compile(
    r"(?P<sign>[-+]?)(?P<currency>[$€£¥₹]?) ?(?P<late_sign>-?)"
    r"(?P<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9])?\.?)(?P<exponent>[eE][-+]?[0-9]+)?"
    r" ?(?P<unit>[%‰$€£¥₹]|°?[^\W\d_]{1,8}(?:/[^\W\d_]{1,4})?[23]?|°)?"
)
_WITH_MARK = {
    mark: re.compile(rf"(?:\d*|[1-9]\d{{0,2}}([{other}' ])(?:\d{{2,3}}\1)*\d{{3}})(?:[{mark}]\d*)?")
    for mark, other in (".,", ",.")
}
_PLAIN_FRACTION = re.compile(r"-?(?:[0-9]+(?=[.,](?:[0-9]{1,2}|[0-9]{4,})$)|0)([.,])[0-9]+")
_EITHER_MARK = re.compile(r"-?[1-9][0-9]{0,2}[.,][0-9]{3}")
_IP_ADDRESS = re.compile(r"(?:[12][0-9]{2}\.){3}[12][0-9]{2}")  # Other addresses do not parse.
_PLAIN_SIGNS = str.maketrans("−–’", "--'")


class ParsedNumber(NamedTuple):
    values: dict[str, float]  # The value under each decimal mark that makes the text a number.
    unit: str

    @property
    def mark(self) -> str | None:
        """The decimal mark, if only one makes the text a number."""
        return next(iter(self.values)) if len(self.values) == 1 else None

    @property
    def is_ambiguous(self) -> bool:
        return len(set(self.values.values())) > 1


def parse_number(text: str) -> ParsedNumber | None:
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_PLAIN_SIGNS)
    text = text_normalization.tidy(text)
    if text[:1] + text[-1:] == "()":  # Accountants write a loss in these two ways.
        text = "-" + text[1:-1]
    elif text.endswith("-"):
        text = "-" + text[:-1]
    if not (parts := _NUMBER.fullmatch(text)):
        return None
    sign, values = parts["sign"] or parts["late_sign"], {}
    for mark, pattern in _WITH_MARK.items():
        if pattern.fullmatch(parts["digits"]):
            digits = re.sub(rf"[^0-9{mark}]", "", parts["digits"]).replace(",", ".")
            values[mark] = float(sign + digits + (parts["exponent"] or ""))
    return ParsedNumber(values, parts["currency"] + (parts["unit"] or "")) if values else None


def decimal_mark(rows: Iterable[Sequence[str]]) -> str | None:
    """The mark that nearly all cells agree on, of those that allow only one."""
    marks: Counter[str] = Counter()
    for column in itertools.zip_longest(*rows, fillvalue=""):
        marks += _marks_in(column)
    return next((mark for mark, count in marks.items() if count >= 0.9 * marks.total()), None)


def _marks_in(column: Iterable[str]) -> Counter[str]:
    """Counts a column's marks. One with many cells like "1,2,3" or "4.0.1" is no evidence."""
    marks: Counter[str] = Counter()
    others = 0
    for text in column:
        if plain := _PLAIN_FRACTION.fullmatch(text):
            marks[plain[1]] += 1
        elif _EITHER_MARK.fullmatch(text):
            continue
        elif ("." in text or "," in text) and not text_normalization.is_missing_number(text):
            if (each := parse_number(text)) is None or _IP_ADDRESS.fullmatch(text):
                others += 1
            elif each.mark:
                marks[each.mark] += 1
    return marks if 10 * others <= marks.total() else Counter()


class ParsedColumn(NamedTuple):
    values: Array  # float64, NaN where a cell is missing or invalid
    invalid: Array  # The cells that hold something else.
    style: str = ""  # The unit of numbers, or the order of dates.


def parse_numbers(column: Column) -> ParsedColumn:
    if not isinstance(words := column.cells, FactorizedTexts):
        return ParsedColumn(words.astype(np.float64, copy=False), np.zeros(len(words), bool))
    values = np.full(len(words.texts), np.nan)
    if column.decimal.likely == ".":  # Most cells are plain then, and need no closer look.
        import pandas as pd

        values[:] = pd.to_numeric(np.array(words.texts, object), errors="coerce")
    unparsed = np.flatnonzero(np.isnan(values)).tolist()
    numbers = {at: parse_number(words.texts[at]) for at in unparsed}
    if any(each and each.mark == "," for each in numbers.values()):
        numbers = dict(enumerate(map(parse_number, words.texts)))

    unit = _common_unit(numbers, words.counts(), ~np.isnan(values))
    marks = {each.mark for each in numbers.values() if each and each.mark}
    mark = column.decimal.shown if not marks else min(marks) if len(marks) == 1 else None
    invalid, ambiguous = np.zeros((2, len(values)), bool)
    for at, each in numbers.items():
        if each is None or each.unit not in ("", unit):
            invalid[at] = not text_normalization.is_missing_number(words.texts[at])
        else:
            values[at] = each.values[each.mark or mark or column.decimal.customary]
            is_customary = not marks and column.decimal.customary in words.texts[at]
            ambiguous[at] = mark is None and each.is_ambiguous and not is_customary
    if ambiguous.any() and invalid.sum() <= len(invalid) / 2:
        raise column.error(
            words.spread(ambiguous, False),
            "may have a decimal mark or a thousands mark",
            "Save the file without thousands marks, and with another number of decimals than 3.",
        )
    return ParsedColumn(words.spread(values, np.nan), words.spread(invalid, False), unit)


def _common_unit(numbers: dict[int, ParsedNumber | None], counts: Array, is_plain: Array) -> str:
    """The unit that most numbers bear. One that only a few bear may well be a slip."""
    units: Counter[str] = Counter({"": int(counts[is_plain].sum())})
    for at, each in numbers.items():
        if each and not is_plain[at]:
            units[each.unit] += int(counts[at])
    unit, count = units.most_common(1)[0]
    # "1st", "2nd" and "3rd" are labels, and not numbers in three units.
    return unit if count > units.total() / 2 and len(units.keys() - {""}) == 1 else ""
