"""Opens a table with the reader for its format."""

from collections.abc import Collection, Sequence
from pathlib import Path

from kelpdist.intake import formats
from kelpdist.intake.tables.delimited import read_delimited
from kelpdist.intake.tables.table import Table
from kelpdist.intake.tables.typed import read_parquet, read_workbook


def read_table(path: Path, expected: Sequence[str], labels: Collection[str] = ()) -> Table:
    """``expected`` are names of columns, which help to find the sheet and the header.

    ``labels`` are known categories, which tell a row of data from units, a total or a note.
    """
    form = formats.format_of(path)
    if form == formats.PARQUET:
        return read_parquet(path)
    read = read_workbook if form == formats.WORKBOOK else read_delimited
    return read(path, expected, labels)
