"""What the caller knows of a table before it is read."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple


class Preview(NamedTuple):
    """The first rows of a text file, by column."""

    names: list[str]
    has_header: bool
    columns: list[Sequence[str]]


class Expectation(NamedTuple):
    names: Sequence[str]  # Of columns. They help to find the sheet and the header.
    labels: Collection[str]  # They tell a row of data from units, a total or a note.
    # Chooses the columns that keep their spelling, which parsing takes from 3.10 and NA.
    text_columns: Callable[[Preview], Iterable[int]]
    is_version_1: bool = False  # A model of that version keeps its rules for the header and spaces.
    seeks_codes: bool = False  # Whether any other column may turn out to hold both 01 and 1.
