"""Answers as CSV in UTF-8, from rank 0, with no text that a spreadsheet would run."""

import csv
import io
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np

from kelpdist import comm, console, files
from kelpdist.errors import ArgumentError

# Some rows: each column's name and values. Two columns may have one name.
Block: TypeAlias = Sequence[tuple[str, Any]]

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
# Some spreadsheets also start a cell after a semicolon, a tab or a line break.
_FORMULA = re.compile(r'(^|[;\t\r\n])(?=[\s"]*[=+\-@＝＋－＠])|^(?=[\t\r])')


def as_text(text: str) -> str:
    """An apostrophe marks what follows as text."""
    return text if _NUMBER.fullmatch(text) else _FORMULA.sub(r"\1'", text)


def check_destination(out: Path | None, inputs: Iterable[Path]) -> None:
    if out is None or comm.rank() != 0:
        return
    if out.exists() and not out.is_file():
        raise ArgumentError(f"--out must be a plain file, and {out} is not. Name another.")
    if out.exists() and any(each.exists() and out.samefile(each) for each in inputs):
        raise ArgumentError(f"--out would replace {out}, which this command reads. Name another.")


def write(blocks: Iterable[Block], out: Path | None) -> None:
    """Every rank must call this, as making the blocks takes them all."""
    if comm.rank() != 0:
        for _ in blocks:
            pass
        return
    with _opened(out) as file:
        for number, block in enumerate(blocks):
            text = io.StringIO()
            # With CRLF as the line ending, the writer quotes a cell that holds either half.
            writer = csv.writer(_Lines(text))
            if number == 0:
                writer.writerow(as_text(name) for name, _ in block)
            writer.writerows(zip(*(_cells(values) for _, values in block), strict=True))
            file.write(text.getvalue().encode("utf-8", "backslashreplace"))
        file.flush()


class _Lines:
    def __init__(self, text: io.StringIO) -> None:
        self._text = text

    def write(self, row: str) -> None:
        self._text.write(f"{row[:-2]}\n")


def _cells(values: Any) -> list[str]:
    if not isinstance(values, np.ndarray) or values.dtype.kind != "f":
        known = {text: as_text(str(text)) for text in set(values)}
        return [known[text] for text in values]
    form = "%.7g" if values.dtype == np.float32 else "%.10g"
    cells = [form % value for value in values.tolist()]
    for at in np.flatnonzero(~np.isfinite(values)):
        console.notice_once("Some results are NaN or infinite. Their cells are left empty.")
        cells[at] = ""
    return cells


@contextmanager
def _opened(out: Path | None) -> Iterator[IO[bytes]]:
    if out is None:
        # Buffered, as a raw stream may take only a part of what it is given.
        raw: Any = sys.stdout.buffer
        buffered = io.BufferedWriter(raw)
        try:
            yield buffered
        except BrokenPipeError:
            # As `head` does when it has read enough. That is worth no message.
            os.dup2(os.open(os.devnull, os.O_WRONLY), raw.fileno())
            raise SystemExit(141) from None  # As if by SIGPIPE, which Windows lacks.
        finally:
            buffered.detach()
        return
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with files.replacing(out.resolve()) as temporary, temporary.open("wb") as file:
            yield file
    except OSError as error:
        raise ArgumentError(
            f"Cannot write {out}: {error.strerror or error}. It is as it was. Free some space, or "
            "name another file with --out."
        ) from None
