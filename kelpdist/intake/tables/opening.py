"""Opens a table with the reader for its format."""

from pathlib import Path

from kelpdist.intake import formats
from kelpdist.intake.tables.delimited import DelimitedFile
from kelpdist.intake.tables.expectation import Expectation
from kelpdist.intake.tables.table import Table
from kelpdist.intake.tables.typed import read_parquet, read_workbook


def read_table(path: Path, expected: Expectation) -> Table:
    form = formats.format_of(path)
    if form == formats.PARQUET:
        return read_parquet(path)
    if form == formats.WORKBOOK:
        return read_workbook(path, expected)
    return DelimitedFile(path, expected).table()
