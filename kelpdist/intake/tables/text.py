"""A text file, its separator and its first rows."""

import codecs
import io
import itertools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import numpy as np

from kelpdist.errors import DataError
from kelpdist.intake import formats
from kelpdist.intake.tables.expectation import Expectation
from kelpdist.intake.tables.separators import next_row, read_titles, rows_of, separator_of

_ENCODINGS = {
    "utf_8": "UTF-8",
    **dict.fromkeys(["utf_16", "utf_16_le", "utf_16_be"], "UTF-16"),
    "utf_32": "UTF-32",
    "cp1252": "Windows-1252",
}
_HEAD_LINES, _HEAD_CHARACTERS, _SAMPLE_BYTES = 200, 2**18, 2**16
# Western words have an accent here and there. Whole words of such bytes are another script.
_NOT_WESTERN = re.compile(
    "(?=[^\0-\x7f]{4})[^\0-\x7f]*?[\udc80-\udcff]|[\x01-\x08\x0e-\x19]{2}|^[\udcfe\udcff]{2}"
)


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


# One pass then reads UTF-8, Windows-1252, and a file that was edited in both. A detector names a
# single encoding, and sees only the start.
codecs.register_error("kelpdist.cp1252", _as_windows_1252)


class TextFile:
    def __init__(self, path: Path, expected: Expectation) -> None:
        self.path = path
        with formats.unpacked(path) as file:
            start = b"".join(file.readlines(_SAMPLE_BYTES))
            # Whether a parser that knows only UTF-8 and the usual line ends can open it by name.
            self.is_plain = isinstance(file, io.BufferedReader) and not re.search(
                rb"\r(?!\n)", start
            )
        self._encoding = _encoding_of(path, start)
        self.encoding_name = _ENCODINGS[self._encoding]
        self.is_plain &= self._encoding == "utf_8"
        lines: list[str] = []
        with self.open() as text:
            formats.refuse_other_texts(path, text.read(_SAMPLE_BYTES))
            text.seek(0)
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
        self.separator = told[1] if told else separator_of(lines, expected)
        # The last row may have been cut inside a quoted cell.
        self.head = rows_of(lines, self.separator)[: None if is_whole else -1]
        if not self.head:
            raise DataError(f"{path}, row 1: a quote is never closed. Close it, or remove it.")
        if not expected.is_version_1:
            read_titles(self.head, self.separator, expected)

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        is_wide = self.encoding_name in ("UTF-16", "UTF-32")
        decoding = (self._encoding, "strict") if is_wide else ("utf-8-sig", "kelpdist.cp1252")
        try:
            with formats.unpacked(self.path) as file, io.TextIOWrapper(file, *decoding) as text:
                yield text
        except UnicodeError:
            raise DataError(
                f"{self.path} starts as {self.encoding_name}, but is damaged. Save it as UTF-8."
            ) from None

    def records(self, text: TextIO) -> Iterator[str | list[str]]:
        """A line as it is, which is quick, or the cells of a row that has quotes."""
        for line in text:
            rest = itertools.chain([line], text)
            yield line if '"' not in line else next_row(rest, self.separator)

    def has_leading_zeros(self) -> bool:
        """Whether any cell starts like 01. A regular expression would take as long as parsing."""
        with self.open() as text:
            while block := text.read(_SAMPLE_BYTES) + text.readline():
                codes = np.frombuffer(f"\n{block}".encode(), np.uint8)
                is_start = (codes[:-2] <= ord('"')) | (codes[:-2] == ord(self.separator))
                if (is_start & (codes[1:-1] == ord("0")) & (codes[2:] - ord("0") < 10)).any():
                    return True
        return False

    def cells(self, record: str | list[str]) -> list[str]:
        return next_row(iter([record]), self.separator) if isinstance(record, str) else record


def _encoding_of(path: Path, start: bytes) -> str:
    import charset_normalizer

    if len(start) >= _SAMPLE_BYTES:  # It ends within the line break of UTF-16 or UTF-32.
        start += bytes(-len(start) % 4)
    # Any two bytes are some character of UTF-16, but its line breaks hold a zero.
    encodings = list(_ENCODINGS) if b"\0" in start else ["utf_8", "cp1252"]
    found = charset_normalizer.from_bytes(
        start, cp_isolation=encodings, threshold=1, preemptive_behaviour=False
    ).best()
    if found is not None and found.encoding != "cp1252":
        return found.encoding
    # The library's score does not tell short Danish words from Russian ones.
    text = start.decode(errors="surrogateescape")
    if run := _NOT_WESTERN.search(text):
        row = text.count("\n", 0, run.start()) + 1
        raise DataError(
            f"{path}, row {row}: the encoding is not UTF-8, UTF-16 or Windows-1252, or the file is "
            "neither text nor a format that kelpdist reads. Save it as CSV in UTF-8."
        )
    return "cp1252"
