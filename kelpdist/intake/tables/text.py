"""The encoding and the separator of a text file."""

import codecs
import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from kelpdist.errors import DataError
from kelpdist.intake import formats, number_parsing

# If two fit equally well, the first wins: commas are also found inside numbers.
SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_HEAD_LINES, _HEAD_CHARACTERS = 200, 2**18


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


# One pass then reads UTF-8, Windows-1252, and a file that was edited in both.
codecs.register_error("kelpdist.cp1252", _as_windows_1252)


class TextFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        with formats.unpacked(path) as file:
            start = file.read(2**16)
            # Whether a parser that knows only UTF-8 and the usual line ends can open it by name.
            self.is_plain = isinstance(file, io.BufferedReader) and not re.search(
                rb"\r(?!\n)", start
            )
        self._encoding, self.encoding_name = _encoding_of(path, start)
        self.is_plain &= self.encoding_name == "UTF-8"
        lines: list[str] = []
        with self.open() as text:
            size = 0
            for line in itertools.islice(text, _HEAD_LINES):
                lines.append(line)
                if (size := size + len(line)) > _HEAD_CHARACTERS and len(lines) > 5:
                    break
            is_whole = not text.read(1)
        if not "".join(lines).strip():
            raise DataError(f"{path} is empty. Save or export it again.")
        told = re.fullmatch(r'"?sep=(.)"?[,;\t]*\n?', lines[0], re.IGNORECASE)
        if told:
            lines[0] = "\n"
        self.separator = told[1] if told else _separator_of(lines)
        # The last row may have been cut inside a quoted cell.
        self.head = _rows(lines, self.separator)[: None if is_whole else -1]
        if not self.head:
            raise DataError(f"{path}, row 1: a quote is never closed. Close it, or remove it.")

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        errors = "kelpdist.cp1252" if self._encoding == "utf-8-sig" else "strict"
        try:
            with (
                formats.unpacked(self.path) as file,
                io.TextIOWrapper(file, self._encoding, errors) as text,
            ):
                yield text
        except UnicodeError:
            raise DataError(
                f"{self.path} starts as {self.encoding_name}, but is damaged. Save it as UTF-8."
            ) from None

    def records(self, text: TextIO) -> Iterator[str | list[str]]:
        """A line as it is, which is quick, or the cells of a row that has quotes."""
        for line in text:
            yield line if '"' not in line else _row(itertools.chain([line], text), self.separator)

    def cells(self, record: str | list[str]) -> list[str]:
        return _row(iter([record]), self.separator) if isinstance(record, str) else record


def _row(lines: Iterator[str], separator: str) -> list[str]:
    # The limit is global. At its default, a long cell would be an error without a place.
    csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))
    plain = (line.replace("\0", "") for line in lines)
    return next(csv.reader(plain, delimiter=separator, skipinitialspace=True))


def _rows(lines: list[str], separator: str) -> list[list[str]]:
    rest = iter(lines)
    return [_row(itertools.chain([line], rest), separator) for line in rest]


def _encoding_of(path: Path, start: bytes) -> tuple[str, str]:
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding, encoding.upper()
    even, odd = start[::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 4 and min(even, odd) < len(start) / 20:
        return "utf-16-be" if even > odd else "utf-16-le", "UTF-16"
    if len(re.findall(rb"[\x01-\x08\x0e-\x19]", start)) > len(start) / 100:
        raise DataError(f"{path} is neither text nor a format that kelpdist reads. Save it as CSV.")
    text = codecs.getincrementaldecoder("utf-8")("surrogateescape").decode(start)
    if not re.search("[\udc80-\udcff]", text):
        return "utf-8-sig", "UTF-8"
    # Western words have an accent here and there. Whole words of such bytes are another script.
    for run in re.finditer("[^\0-\x7f]{4,}", text):
        if re.search("[\udc80-\udcff]", run[0]):
            row = text.count("\n", 0, run.start()) + 1
            raise DataError(
                f"{path}, row {row}: the encoding is not UTF-8, UTF-16 or Windows-1252. Save the "
                'file as UTF-8 ("CSV UTF-8" in Excel).'
            )
    return "utf-8-sig", "Windows-1252"


def _separator_of(lines: list[str]) -> str:
    lines = [line for line in lines if line.strip()]

    def fit(separator: str) -> float:
        """The share of the rows that have the usual number of cells, if that is several."""
        widths = Counter(len(row) for row in _rows(lines, separator))
        return max((n for width, n in widths.items() if width > 1), default=0) / widths.total()

    fits = {separator: fit(separator) for separator in SEPARATORS if separator != " " and lines}
    best = max(fits, key=fits.__getitem__, default=",")
    if best == "," and lines and "," not in lines[0] and all(map(_is_lone_number, lines[1:])):
        return ";"  # A single column, with decimal commas.
    if fits.get(best, 0) > 0.25:
        return best
    cells = lines[-1].split() if lines else []
    are_numbers = (
        2 * sum(number_parsing.parse_number(cell) is not None for cell in cells) > len(cells) > 1
    )
    return " " if are_numbers and fit(" ") > 0.5 else best if fits.get(best) else ","


def _is_lone_number(line: str) -> bool:
    return re.fullmatch(r"-?\d+(,\d+)?", line.strip()) is not None
