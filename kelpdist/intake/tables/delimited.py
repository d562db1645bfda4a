"""Reads CSV and its relatives. Pandas parses the bulk, once the first rows have shown how."""

import functools
import itertools
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from kelpdist.errors import DataError
from kelpdist.graph.dtypes import Array
from kelpdist.intake import limits, number_parsing, text_normalization, type_inference
from kelpdist.intake.cells import DecimalMark, FactorizedTexts
from kelpdist.intake.tables.expectation import Expectation, Preview
from kelpdist.intake.tables.header import find_header
from kelpdist.intake.tables.separators import SEPARATORS
from kelpdist.intake.tables.table import Table, body_of, check_width, used_columns
from kelpdist.intake.tables.text import TextFile
from kelpdist.intake.wording import counted

_MISSING = sorted(
    {form(text) for text in text_normalization.MISSING for form in (str, str.upper, str.title)}
    | {"NaN"}
)
_LEADING_ZERO = re.compile(r"\x000\d+\0")  # Among cells that are joined with NUL.
_WORD = re.compile(r"(?!true|false|inf|nan)[^\W\d].*", re.IGNORECASE)
_MANY_COLUMNS = 200


class DelimitedFile:
    def __init__(self, path: Path, expected: Expectation) -> None:
        file = TextFile(path, expected)
        self._file, self._path, self._expected = file, path, expected
        check_width(file.path, max(map(len, file.head)))
        top = find_header(file.head, expected)
        self._notes, self._skipped = top.notes(file.path, file.head), top.first_row
        self._header = None if top.header is None else file.head[top.header]
        self._head = [row for row in file.head[top.first_row :] if any(map(str.strip, row))]
        widths = Counter(map(len, self._head))
        if self._header and list(widths) == [len(self._header) + 1] and self._has_row_names():
            self._header = ["", *self._header]
        usual = self._header or max(self._head, key=lambda row: widths[len(row)], default=[""])
        self._most = len(usual)
        self._least = max((at + 1 for at, cell in enumerate(usual) if cell.strip()), default=1)
        self._width = max([self._most, *map(len, file.head[top.first_row :])])
        shown = number_parsing.decimal_mark(self._head)
        self._decimal = DecimalMark(shown, "," if file.separator == ";" else ".")
        columns = [*itertools.zip_longest(*self._head, fillvalue=""), *[()] * self._most]
        used = used_columns(self._header, self._most, lambda at: any(map(str.strip, columns[at])))
        places = list(used)
        preview = Preview(list(used.values()), bool(self._header), [columns[at] for at in used])
        self._texts = {places[at] for at in expected.text_columns(preview)}
        self._columns = columns[: self._most]

    def _has_row_names(self) -> bool:
        """R writes them in a first column, for which the header has no cell."""
        names = [row[0] for row in self._head]
        return any(row[-1].strip() for row in self._head) and len(set(names)) == len(names) > 1

    def table(self) -> Table:
        frame = self._parse()
        short, is_row = self._look_at_ends(frame)
        labels, notes = self._expected.labels, self._notes
        kept = body_of(self._path, frame, is_row, self._skipped + 1, labels, notes)
        for row in kept[np.isin(kept, list(short))][:1]:
            raise self._uneven(row, short[row])
        if len(kept) < len(frame):
            frame = frame.iloc[: len(kept)] if is_row[: len(kept)].all() else frame.iloc[kept]
        for column in range(self._most, self._width):
            for row in kept[frame[column].notna().to_numpy()][:1]:
                raise self._uneven(row, column + 1)

        separator = self._file.separator
        form = f"{self._file.encoding_name} text with {SEPARATORS.get(separator, repr(separator))}"
        form += " and decimal commas" * (self._decimal.shown == ",")
        cells = [frame[column] for column in range(self._most)]
        if self._expected.seeks_codes:
            self._restore_codes(cells, kept)
        rows, decimal = kept + self._skipped + 1, self._decimal
        table = Table(self._path, form, self._header, cells, rows, notes, decimal, is_typed=False)
        self._check_quotes(table)
        return table

    def _parse(self) -> Any:
        import pandas as pd

        typed = [at for at, cells in enumerate(self._columns) if self._needs_text_type(at, cells)]
        frame = self._read_csv(dtype=dict.fromkeys(typed, object) or None)
        # Pandas types each stretch of rows by itself, so numbers may have ended up among texts.
        mixed = [
            column
            for column, dtype in frame.dtypes.items()
            if dtype == np.dtype(object)
            and column not in typed
            and pd.api.types.infer_dtype(frame[column]) not in ("string", "boolean", "empty")
        ]
        if mixed:
            frame[mixed] = self._read_csv(dtype=object, usecols=mixed)
        return frame

    def _needs_text_type(self, at: int, cells: Sequence[str]) -> bool:
        if at not in self._texts:  # As numbers, labels such as 007 would lose their zeros.
            return _LEADING_ZERO.search("\0".join(["", *cells, ""])) is not None
        # Words stay texts anyway, and pandas is quicker when it is not told.
        return not any(_WORD.fullmatch(cell.strip()) and cell not in _MISSING for cell in cells)

    def _restore_codes(self, cells: list[Any], kept: Array) -> None:
        """Parsing makes one number of 01 and 1, so a column of few short ones is read again."""
        import pandas as pd

        has_leading_zeros, counts = functools.cache(self._file.has_leading_zeros), {}
        for at, column in enumerate(cells):
            if column.dtype.kind not in "if":
                continue
            if len(pd.unique((values := column.to_numpy())[:100])) > limits.CODES + 1:
                continue
            is_whole = values.dtype.kind == "i" or type_inference.are_whole(values)
            if not is_whole or has_leading_zeros():
                distinct = column.dropna().unique()
                if 0 < len(distinct) <= limits.CODES and (distinct.round(3) == distinct).all():
                    counts[at] = len(distinct)
        if counts:
            for at, spelled in self._read_csv(dtype=object, usecols=[*counts]).iloc[kept].items():
                if spelled.nunique() > counts[at]:
                    cells[at] = spelled

    def _missing_spellings(self) -> list[str] | dict[int, list[str]]:
        """Pandas is slow to take a long list for each of many columns.

        A spelling that is left out here costs time, and is still read as missing.
        """
        if not self._texts:
            return _MISSING
        usual = _MISSING
        if self._width > _MANY_COLUMNS:
            usual = sorted({"", *itertools.chain(*self._head)}.intersection(_MISSING))
        if usual == [""]:
            return usual
        return {at: [""] if at in self._texts else usual for at in range(self._width)}

    def _read_csv(self, **options: Any) -> Any:
        import pandas as pd

        options |= {
            "sep": r"\s+" if self._file.separator == " " else self._file.separator,
            "decimal": self._decimal.likely,
            "header": None,
            "names": range(self._width),
            "na_values": self._missing_spellings(),
            "keep_default_na": False,
            "skipinitialspace": True,
            "skip_blank_lines": False,
        }
        above = "".join(itertools.chain(*self._file.head[: self._skipped]))
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", pd.errors.DtypeWarning)
                if self._file.is_plain and not re.search('["\n]', above):
                    # Given a name, pandas parses on all cores. Any trouble is looked at below.
                    with suppress(UnicodeError, pd.errors.ParserError, pd.errors.EmptyDataError):
                        plain = {"encoding": "utf-8-sig", "compression": None}
                        name = self._path.absolute()
                        return pd.read_csv(name, skiprows=self._skipped, **plain, **options)
                with self._file.open() as text:
                    for _ in itertools.islice(self._file.records(text), self._skipped):
                        pass
                    return pd.read_csv(text, **options)
        except pd.errors.ParserError as error:
            if found := re.search(r"in line (\d+), saw (\d+)", str(error)):
                raise self._uneven(int(found[1]) - 1, int(found[2])) from None
            if found := re.search(r"inside string starting at row (\d+)", str(error)):
                raise DataError(
                    f"{self._path}, row {self._skipped + int(found[1]) + 1}: a quote is never "
                    "closed. Close it, or remove it."
                ) from None
            raise DataError(f"Cannot read {self._path} as a table: {error}") from None

    def _look_at_ends(self, frame: Any) -> tuple[dict[int, int], Array]:
        """The lengths of the rows that are too short, and which rows are not empty.

        Pandas shows a short row, an empty one and one that ends in NA alike, so look again.
        """
        is_doubtful = frame[self._least - 1].isna().to_numpy()
        short, is_row = {}, np.ones(len(frame), bool)
        if not is_doubtful.any():
            return {}, is_row
        separator = self._file.separator
        with self._file.open() as text:
            records = itertools.islice(self._file.records(text), self._skipped, None)
            pairs = itertools.compress(enumerate(records), is_doubtful.tolist())
            for row, record in pairs:
                if isinstance(record, str) and separator != " ":
                    count = record.count(separator) + 1
                    is_row[row] = bool(record.strip(f"{separator} \t\n\0\x1a\xa0"))
                else:
                    cells = self._file.cells(record)
                    count, is_row[row] = len(cells), any(map(str.strip, cells))
                if count < self._least:
                    short[row] = count
        return short, is_row

    def _uneven(self, row: int, count: int) -> DataError:
        separator = self._file.separator
        fix = f"Put quotes around a cell that holds {separator!r}"
        if separator == " ":
            fix = "Put quotes around a cell that holds spaces, and write NA in an empty one"
        elif count < self._least:
            fix = f"If the file is not cut short, add a {separator!r} for each empty cell"
        return DataError(
            f"{self._path}, row {self._skipped + row + 1} has {counted(count, 'cell')}, but the "
            f"table has {counted(self._least, 'column')}. {fix}."
        )

    def _check_quotes(self, table: Table) -> None:
        """A stray quote makes one cell of all the rows up to the next one."""
        for column in table.columns:
            if isinstance(words := column.cells, FactorizedTexts) and "\n" in "".join(words.texts):
                swallows = [self._holds_rows(text) for text in words.texts]
                if any(swallows):
                    raise column.error(
                        words.spread(swallows, False),
                        "seems to hold whole rows",
                        "Close the quote at its start, or remove it.",
                    )

    def _holds_rows(self, text: str) -> bool:
        """Each row that a cell swallowed, whole or in two halves, brings a row's separators."""
        breaks, separators = text.count("\n"), text.count(self._file.separator)
        return breaks > 0 and separators == breaks * (self._least - 1) > 2
