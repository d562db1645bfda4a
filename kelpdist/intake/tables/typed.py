"""Reads the formats whose cells have types: Excel workbooks and Parquet."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kelpdist.errors import DataError
from kelpdist.intake import formats, number_parsing, text_normalization
from kelpdist.intake.cells import DecimalMark, text_of
from kelpdist.intake.tables.expectation import Expectation
from kelpdist.intake.tables.header import find_header
from kelpdist.intake.tables.table import Table, body_of, check_width
from kelpdist.intake.wording import quoted, some

_HEAD_ROWS = 200


def read_workbook(path: Path, expected: Expectation) -> Table:
    import pandas as pd

    name, rows, notes = _sheet_of(path, expected.names)
    check_width(path, len(rows[0]))
    head = [[text_of(cell) for cell in row] for row in rows[:_HEAD_ROWS]]
    top = find_header(head, expected)
    notes += top.notes(path, head)
    body = [[None if _is_blank(cell) else cell for cell in row] for row in rows[top.first_row :]]
    frame = pd.DataFrame(body, columns=range(len(rows[0])), dtype=object)
    is_row = frame.notna().any(axis=1).to_numpy()
    kept = body_of(path, frame, is_row, top.first_row + 1, expected.labels, notes)
    cells = [_uniform(frame[column].iloc[kept]) for column in frame]
    typed = ([cell if isinstance(cell, str) else "" for cell in row] for row in body[:_HEAD_ROWS])
    header = None if top.header is None else head[top.header]
    form, numbers = f"the sheet {quoted(name)}", kept + top.first_row + 1
    decimal = DecimalMark(number_parsing.decimal_mark(typed))
    return Table(path, form, header, cells, numbers, notes, decimal)


def _sheet_of(path: Path, expected: Sequence[str]) -> tuple[str, list[list[Any]], list[str]]:
    """The first visible sheet that has the expected names, or else the first with a table."""
    calamine = formats.optional("python_calamine", path)
    keys = set(map(text_normalization.name_key, expected))
    try:
        with path.open("rb") as file:
            book = calamine.CalamineWorkbook.from_filelike(file)
        visible = calamine.SheetVisibleEnum.Visible
        names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == visible]
        sheets = {name: book.get_sheet_by_name(name) for name in names}
    except calamine.CalamineError as error:
        raise DataError(
            f"Cannot read the workbook {path}: {error}. Save it again, without a password."
        ) from None
    sheets = {name: sheet for name, sheet in sheets.items() if sheet.height}
    if not sheets:
        raise DataError(f"{path} is empty. Save or export it again.")

    def merit(name: str) -> tuple[bool, int, bool]:
        top = (text_of(cell) for row in sheets[name].to_python(nrows=50) for cell in row)
        is_table = sheets[name].height > 1 and sheets[name].width > 1
        return (
            is_table,
            len(keys.intersection(map(text_normalization.name_key, top))),
            sheets[name].width > 2,
        )

    best = max(sheets, key=merit)
    others = [name for name in sheets if name != best]
    notes = [f"{path}: read the sheet {quoted(best)}, and not {some(others)}."] if others else []
    return best, sheets[best].to_python(skip_empty_area=False), notes


def _is_blank(cell: Any) -> bool:
    return isinstance(cell, str) and not cell.strip()


def _uniform(series: Any) -> Any:
    """All numbers, or else all texts."""
    import pandas as pd

    numeric = ("floating", "integer", "mixed-integer-float", "decimal", "empty")
    if pd.api.types.infer_dtype(series) in numeric:
        return series.astype(np.float64)
    return series.map(_unmistakable, na_action="ignore")


def _unmistakable(cell: Any) -> str:
    """The number 1.234 must not be taken for 1234 once it is a text."""
    text = text_of(cell)
    return text + "0" if isinstance(cell, float) and re.search(r"\.\d{3}$", text) else text


def read_parquet(path: Path) -> Table:
    arrow, parquet = formats.optional("pyarrow", path), formats.optional("pyarrow.parquet", path)
    try:
        with parquet.ParquetFile(path) as file:
            schema = file.schema_arrow
            check_width(path, len(schema))
            nested = [field.name for field in schema if arrow.types.is_nested(field.type)]
            skipped = {*nested, "__index_level_0__"}
            stored = file.read([name for name in schema.names if name not in skipped])
    except (arrow.ArrowException, OSError) as error:
        raise DataError(f"{path} is damaged or cut short ({error}). Copy it again.") from None
    cells = []
    for column in stored.columns:
        if arrow.types.is_duration(column.type):
            cells.append(column.to_pandas().dt.total_seconds())
        else:
            is_decimal = arrow.types.is_decimal(column.type)
            cells.append((column.cast("float64") if is_decimal else column).to_pandas())
    notes = [f"{path}: skipped {some(nested)}, whose cells are lists or records."] if nested else []
    numbers = np.arange(len(stored)) + 1
    return Table(path, "Parquet", stored.column_names, cells, numbers, notes, DecimalMark())
