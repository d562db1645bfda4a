"""Dates and times, as days since 1970."""

import re
import warnings

import numpy as np

from kelpdist.intake import text_normalization
from kelpdist.intake.cells import Column
from kelpdist.intake.number_parsing import ParsedColumn

DAY_FIRST, MONTH_FIRST = "day first", "month first"
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?"
_TIME = rf"(?P<time>(?:t|,? ){_CLOCK} ?(?:z|utc|gmt|[-+]\d\d(?::?\d\d)?)?)?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_YEAR_FIRST = re.compile(rf"(\d{{4}})[-/.年](\d\d?)[-/.月](\d\d?)日?{_TIME}")
_YEAR_LAST = re.compile(rf"(\d\d?)([-/.])(\d\d?)\2(\d{{4}}|\d\d){_TIME}")
_NAMED_MONTH = re.compile(
    rf"(?:[a-z]{{3,9}},? )?(?:\d\d?\.?[- ]{_MONTH}|{_MONTH} \d\d?),?[- ](?:\d{{4}}|\d\d){_TIME}"
)
_TIME_ALONE = re.compile(_CLOCK)
_YEAR, _MONTH_NUMBER = r"(?P<year>(?:1[6-9]|2[01])\d\d)", r"(?P<month>0?[1-9]|1[0-2])"
_MONTHS = [
    re.compile(rf"{_YEAR}[-/m年]{_MONTH_NUMBER}月?"),
    re.compile(rf"{_MONTH_NUMBER}[-/]{_YEAR}"),
    re.compile(rf"(?P<month>{_MONTH})[- ]{_YEAR}"),
    re.compile(rf"{_YEAR}[- ]?q(?P<quarter>[1-4])"),
    re.compile(rf"q(?P<quarter>[1-4])[-/ ]{_YEAR}"),
]


def looks_like_date(text: str) -> bool:
    text = text_normalization.normalize(text)
    return any(
        pattern.fullmatch(text) for pattern in (_YEAR_FIRST, _YEAR_LAST, _NAMED_MONTH, _TIME_ALONE)
    )


def first_day_of_month(text: str) -> str:
    """Of a text such as 2012-01, Jan 2012 or 2012Q1; and nothing for any other."""
    text = text_normalization.normalize(text)
    for parts in filter(None, (pattern.fullmatch(text) for pattern in _MONTHS)):
        month = parts.groupdict().get("month") or str(3 * int(parts["quarter"]) - 2)
        return (
            f"{parts['year']}-{month:0>2}-01" if month.isdigit() else f"1 {month} {parts['year']}"
        )
    return ""


def parse_dates(column: Column, usual_order: str = "") -> ParsedColumn:
    """``usual_order`` settles 01/02/2024 where no other cell of the column does."""
    import pandas as pd

    words = column.words()
    texts = [text_normalization.normalize(text) for text in words.texts]
    order = _order(column, texts, usual_order)
    standard = np.array([_standard(text, order) for text in texts], object)
    days = np.full(len(texts), np.nan)
    for form in ("ISO8601", "mixed"):  # The first is much the faster.
        left = np.isnan(days) & (standard != "")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            moments = pd.to_datetime(standard[left], format=form, errors="coerce", utc=True)
        since = moments.tz_localize(None).to_numpy("datetime64[us]") - np.datetime64(0, "us")
        days[left] = since / np.timedelta64(1, "D")
        # The lenient parser would swap day and month to make sense of 2024-13-01.
        standard[np.array([_has_no_such_month(text) for text in standard], bool)] = ""
    invalid = np.isnan(days) & np.array(
        [text not in text_normalization.MISSING_NUMBER for text in texts], bool
    )
    return ParsedColumn(words.spread(days, np.nan), words.spread(invalid, False), order)


def _has_no_such_month(standard: str) -> bool:
    return standard[4:5] == "-" and standard[5:7].isdigit() and int(standard[5:7]) > 12


def _order(column: Column, texts: list[str], usual: str) -> str:
    found = [_YEAR_LAST.fullmatch(text) for text in texts]
    if not any(found):
        return ""
    days_first = sum(int(each[1]) > 12 for each in found if each)
    months_first = sum(int(each[3]) > 12 for each in found if each)
    if days_first != months_first:
        return DAY_FIRST if days_first > months_first else MONTH_FIRST
    if all(each[2] == "." for each in found if each):
        return usual or DAY_FIRST
    unclear = [bool(each and int(each[1]) != int(each[3])) for each in found]
    if any(unclear) and not usual:
        raise column.error(
            column.words().spread(unclear, False),
            "may have the day or the month first",
            "Write the dates as 2024-01-31, or leave the column out with --ignore.",
        )
    return usual


def _standard(text: str, order: str) -> str:
    """The date in a form that has one meaning, or nothing if it is no date."""
    if parts := _YEAR_FIRST.fullmatch(text):
        year, month, day = parts.group(1, 2, 3)
    elif parts := _YEAR_LAST.fullmatch(text):
        month, day, year = parts.group(3, 1, 4) if order == DAY_FIRST else parts.group(1, 3, 4)
        if len(year) == 2:
            year = ("20" if int(year) < 69 else "19") + year
    elif _TIME_ALONE.fullmatch(text):
        return f"1970-01-01 {text.upper()}"
    else:
        return text.upper() if _NAMED_MONTH.fullmatch(text) else first_day_of_month(text)
    return f"{year}-{month:0>2}-{day:0>2}{(parts['time'] or '').lstrip(',').upper()}"
