"""Infers if a column holds numbers, dates or text. A stray invalid cell is an error, not text."""

import math
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kelpdist.data.datasets import spread_over
from kelpdist.graph.dtypes import Array
from kelpdist.intake import dates, limits, number_parsing, text_normalization
from kelpdist.intake.cells import Column, FactorizedTexts
from kelpdist.intake.labels import word_key
from kelpdist.intake.number_parsing import ParsedColumn
from kelpdist.intake.wording import quoted

NUMBER, DATE, TEXT = "number", "date", "text"
_LARGEST = 1e100  # Squares of anything less can be summed.
_FEW_VALUES = 20
_CACHED = 2**15  # So many values stay in the cache.


class InferredType(NamedTuple):
    kind: str
    values: Array  # Numbers or days; nothing for text.
    style: str = ""
    remark: str = ""
    are_months: bool = False  # Dates without a day.


def infer_type(column: Column, flag: str) -> InferredType:
    """``flag`` is the option that reads the column as text, for an error's hint."""
    as_text = InferredType(TEXT, np.empty(0))
    if column.is_as_written:
        return as_text
    if not isinstance(words := column.cells, FactorizedTexts):
        return InferredType(NUMBER, numbers_of(column).values)
    filled = words.codes[words.codes >= 0]
    drawn = Counter(words.texts[code] for code in filled[spread_over(len(filled), 300)])
    sample = {
        text: n for text, n in drawn.items() if not text_normalization.is_missing_number(text)
    }
    if not sample:
        return as_text

    def share(test: Callable[[str], object]) -> float:
        return sum(n for text, n in sample.items() if test(text)) / sum(sample.values())

    # Seasons, as in 2011-12 and 2012-13, and many codes are months only by chance.
    are_months = share(dates.first_day_of_month) >= 0.95
    if are_months or share(dates.looks_like_date) >= 1 / 3:
        kind, parsed = DATE, dates.parse_dates(column)
    elif share(number_parsing.parse_number) >= 1 / 3:
        kind, parsed = NUMBER, number_parsing.parse_numbers(column)
    else:
        return as_text

    good, invalid = int((~np.isnan(parsed.values)).sum()), int(parsed.invalid.sum())
    if invalid > good:
        return as_text
    are_grades = len(words.texts) <= _FEW_VALUES and invalid > max(2, good / 50)  # 0, 1, 2, 3+
    are_codes = len(np.unique(words.codes[parsed.invalid])) > max(2, good / 10)  # 1137, PC 17599
    if are_grades or are_codes:
        first = column.cell(int(parsed.invalid.argmax()))
        return as_text._replace(remark=f"{invalid:,} cells are no {kind}s, such as {first}")
    twins = _twins(words, parsed.values) if kind == NUMBER else []
    remark = " and ".join(quoted(words.texts[at]) for at in twins)
    if twins and len(words.texts) <= min(limits.CODES, good / 4) and min(words.counts()[twins]) > 1:
        return as_text._replace(remark=f"{remark} both recur; --numbers takes them as one")
    hint = f" If the column holds labels, say so with {flag}." if flag else ""
    values = _checked(column, parsed, kind, hint).values
    remark = f"{remark} count as one; --as-written keeps them apart" if twins else ""
    return InferredType(kind, values, parsed.style, remark, are_months)


def _twins(words: FactorizedTexts, values: Array) -> list[int]:
    """The two commonest texts that are one number, but two codes: 01 and 1, or 3.1 and 3.10."""
    if len(words.texts) > limits.CATEGORIES:
        return []
    of_texts = np.empty(len(words.texts) + 1)
    of_texts[words.codes] = values
    seen: dict[tuple[float, str], int] = {}
    for at in np.argsort(-words.counts(), kind="stable").tolist():
        first = seen.setdefault((float(of_texts[at]), words.texts[at].strip("0 ")), at)
        if word_key(words.texts[first]) != word_key(words.texts[at]):
            return [first, at]
    return []


def numbers_of(column: Column) -> ParsedColumn:
    return _checked(column, number_parsing.parse_numbers(column), NUMBER)


def dates_of(column: Column, usual_order: str) -> ParsedColumn:
    return _checked(column, dates.parse_dates(column, usual_order), DATE)


def _checked(column: Column, parsed: ParsedColumn, kind: str, hint: str = "") -> ParsedColumn:
    fix = "Correct the cell, or empty it if the value is missing."
    if parsed.invalid.any():
        form = " A date is best written as 2024-01-31." * (kind == DATE)
        problem = f"is not a {kind}, in a column of {kind}s"
        raise column.error(parsed.invalid, problem, fix + form + hint)
    if np.fmax.reduce(parsed.values) > _LARGEST or np.fmin.reduce(parsed.values) < -_LARGEST:
        raise column.error(np.abs(parsed.values) > _LARGEST, "is too large to compute with", fix)
    return parsed


def are_whole(values: Array) -> bool:
    """The first few settle it for most columns."""
    return not any((np.floor(part) < part).any() for part in (values[:100], values))


def mean_and_scale(values: Array) -> tuple[float, float]:
    """Rounded, so that the last bit of a parser or of a processor's sums does not show."""
    mean = float(values.mean())
    parts = (values[at : at + _CACHED] - mean for at in range(0, len(values), _CACHED))
    deviation = math.sqrt(sum(np.square(part, out=part).sum() for part in parts) / len(values))
    return float(f"{mean:.13g}"), float(f"{deviation:.9g}") or 1.0
