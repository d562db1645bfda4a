"""What separates the cells of a text file.

``csv.Sniffer`` is no help here: a title above a short table, or an apostrophe, misleads it.
"""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator

from kelpdist.intake.dates import looks_like_date
from kelpdist.intake.number_parsing import parse_number
from kelpdist.intake.tables.expectation import Expectation
from kelpdist.intake.text_normalization import name_key

# If two fit equally well, the first wins: commas are also found inside numbers.
SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_LONE_NUMBER = re.compile(r"\s*-?\d+(,\d+)?\s*")


def next_row(lines: Iterator[str], separator: str) -> list[str]:
    # The limit is global. At its default, a long cell would be an error without a place.
    csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))
    plain = (line.replace("\0", "") for line in lines)
    if separator == " ":
        plain = (line.replace("\t", " ").strip(" \n") + "\n" for line in plain)
    return next(csv.reader(plain, delimiter=separator, skipinitialspace=True))


def rows_of(lines: list[str], separator: str) -> list[list[str]]:
    rest = iter(lines)
    return [next_row(itertools.chain([line], rest), separator) for line in rest]


def separator_of(lines: list[str], expected: Expectation) -> str:
    if not (lines := [line for line in lines if line.strip()]):
        return ","
    fits = {separator: _fit(lines, separator) for separator in SEPARATORS if separator != " "}
    best = max(fits, key=fits.__getitem__)
    if best == "," and "," not in lines[0] and all(map(_LONE_NUMBER.fullmatch, lines[1:])):
        return ";"  # A single column, with decimal commas.
    if fits[best] <= 0.25 and _are_numbers(lines[-1].split()) and _fit(lines, " ") > 0.5:
        return " "
    if not expected.is_version_1 and _are_spaced(lines, best, fits[best], expected):
        return " "
    return best if fits[best] else ","


def _fit(lines: list[str], separator: str) -> float:
    """The share of the rows that have the usual number of cells, if that is several."""
    widths = Counter(len(row) for row in rows_of(lines, separator))
    return max((n for width, n in widths.items() if width > 1), default=0) / widths.total()


def _are_spaced(lines: list[str], rival: str, its_fit: float, expected: Expectation) -> bool:
    """Whether spaces part the cells, and are not the spaces within cells."""
    first, *body = [line for line in lines if not line.startswith("#")] or lines
    body = body or [first]
    known = set(map(name_key, [*expected.names, *expected.labels]))
    is_one_cell = name_key(first) in known or (
        known.isdisjoint(map(name_key, first.split())) and _are_single_values(body)
    )
    if is_one_cell or (fit := _fit(body, " ")) < 0.75:
        return False
    width, top = (len(next_row(iter([line]), " ")) for line in (body[-1], first))
    if width == 2 and '"' not in first and (top == 1 or not known):
        return False  # One column of names such as New York.
    if rival == "\t" and its_fit > 0.25:  # Among numbers, tabs may be doubled or mixed with spaces.
        numeric = [line for line in lines if _are_numbers(line.split())]
        is_ragged = bool(numeric) and _fit(numeric, "\t") < 1
        cells = (cell for cell in body[-1].split("\t") if not parse_number(cell))
        is_packed = any(_are_numbers(cell.split()[:-1]) for cell in cells)
        return fit == 1 and top == width and (is_ragged or is_packed)
    unquoted = (cell for line in body for cell in re.sub(r'"[^"]*"', "", line).split())
    is_rival_absent = all(rival not in cell or parse_number(cell) for cell in unquoted)
    return is_rival_absent and (its_fit <= 0.25 or rival not in first or top == width)


def _are_single_values(lines: list[str]) -> bool:
    """Dates with a time, or numbers with one unit. In "3 cat" and "5 dog", the word is a cell."""
    numbers = [parse_number(line) for line in lines if not looks_like_date(line)]
    return all(numbers) and len({each.unit for each in numbers if each} - {""}) <= 1


def _are_numbers(cells: list[str]) -> bool:
    return 2 * sum(parse_number(cell) is not None for cell in cells) > len(cells) > 1


def read_titles(rows: list[list[str]], separator: str, expected: Expectation) -> None:
    """Makes a header of a comment such as "# x y", and one cell of a title that spaces cut up."""
    widths = Counter(map(len, filter(None, reversed(rows))))
    width = max(widths, key=widths.__getitem__, default=0)
    known = set(map(name_key, expected.names))
    for row, below in itertools.pairwise(filter(None, rows)):
        is_comment = row[0].startswith("#")
        if not is_comment and (len(row) <= width or separator != " " or _are_numbers(row)):
            if len(row) >= width - 1:
                return
        elif len(row) != width or len(below) != width:
            names = [name.rstrip(",") for name in " ".join(row).lstrip("#").split()]
            is_header = (separator == " " and _are_numbers(below)) or not known.isdisjoint(
                map(name_key, set(names) - set(below))
            )
            is_last = not below[0].startswith("#")
            if is_comment and is_last and is_header and len(names) == width:
                row[:] = names
            elif separator == " ":
                row[:] = [" ".join(row)]
