"""One entrance to the readers of tables."""

from collections.abc import Sequence
from pathlib import Path

from kelpdist.intake import formats
from kelpdist.intake.tables.delimited import read_delimited
from kelpdist.intake.tables.table import Table
from kelpdist.intake.tables.typed import read_parquet, read_workbook


def read_table(path: Path, expected: Sequence[str]) -> Table:
    """``expected`` are names of columns, which help to find the sheet and the header."""
    form = formats.format_of(path)
    if form == formats.PARQUET:
        return read_parquet(path)
    return (read_workbook if form == formats.WORKBOOK else read_delimited)(path, expected)
