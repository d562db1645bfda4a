"""A table gives the same result however it was saved, or else a message with the cause."""

import csv
import gzip

import numpy as np
import pandas as pd
import pytest

from kelpdist import intake
from kelpdist.errors import DataError
from kelpdist.intake.number_parsing import parse_number
from tests.intake.samples import HEADER, ROWS, changed, everything, read, save, text, with_cell

CLEAN = text()
TOP, BODY = CLEAN.split("\n", 1)
COMMAS = changed(length=lambda cell: str(cell).replace(".", ","))


def dated(form):
    return text(changed(laid=lambda day: day.strftime(form)))


def missing_as(word):
    return text(with_cell(4, "length", word))


def grouped(mark, rows):
    return changed(rows, mass=lambda cell: f"{cell:,}".replace(",", mark))


SAME = {
    "tabs": text(delimiter="\t"),
    "semicolons": text(delimiter=";"),
    "bars": text(delimiter="|"),
    "decimal commas": text(COMMAS, delimiter=";"),
    "quoted decimal commas": text(COMMAS),
    "one decimal comma": text(with_cell(0, "length", "30,1")),
    "thousands commas": text(grouped(",", ROWS)),
    "thousands points": text(grouped(".", COMMAS), delimiter=";"),
    "thousands spaces": text(grouped("\u202f", COMMAS), delimiter=";"),
    "units": text(changed(length="{} mm".format, mass="${:,}".format)),
    "exponents": text(changed(length="{:E}".format, mass="{}.0".format)),
    "full-width digits": text(with_cell(0, "mass", "２７５０")),
    "gzip": gzip.compress(CLEAN.encode()),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": text(delimiter="\t", lineterminator="\r\n").encode("utf-16"),
    "UTF-16 without a BOM": CLEAN.encode("utf-16-be"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "two encodings": CLEAN[:400].encode() + CLEAN[400:].encode("cp1252"),
    "separate accents": CLEAN.replace("é", "e\u0301", 3),
    "CRLF": text(lineterminator="\r\n"),
    "CR": text(lineterminator="\r"),
    "no last line end": CLEAN.rstrip(),
    "all quoted": text(quoting=csv.QUOTE_ALL),
    "spaces around cells": text(delimiter=";").replace(";", " ; "),
    "header's case and spaces": text(header=[f" {name.upper()} " for name in HEADER]),
    "labels' case and spaces": CLEAN.replace("Gentoo", " GENTOO ", 2).replace("Bis", "bis", 1),
    "title": "Penguins, 2021\n\n" + CLEAN,
    "padded title": "Penguins,,,,\n,,,,\n" + CLEAN,
    "details": "Exported,2024-01-31\nRows,24\n# by hand\n" + CLEAN,
    "groups above the header": "Size,,Nest,,\n" + CLEAN,
    "units below the header": f"{TOP}\nmm,g,,,\n{BODY}",
    "sep line": "sep=;\r\n" + text(COMMAS, delimiter=";", lineterminator="\r\n"),
    "empty rows": "\n" + CLEAN.replace("Gentoo\n", "Gentoo\n\n  \n,,,,\n", 2) + ",,,,\n\n",
    "empty row below the header": f"{TOP}\n\n{BODY}",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": TOP + "\n" + BODY.replace("\n", ",\n"),
    "totals": CLEAN + "Total,100500,,,\n",
    "footnote": CLEAN + "\nSource: the station\n",
    "code fence": f"```csv\n{CLEAN}```\n",
    "other order": text([row[::-1] for row in ROWS], HEADER[::-1]),
    "index of pandas": text([[at, *row] for at, row in enumerate(ROWS)], ["", *HEADER]),
    "row names of R": text([[at + 1, *row] for at, row in enumerate(ROWS)]),
    **{f"missing as {w}": missing_as(w) for w in ["NA", "n/a", "NaN", "NULL", "?", "-", "None"]},
    "missing as an error": missing_as("#DIV/0!"),
    "missing label": text(with_cell(7, "island", " N/A ")),
    **{f: dated(f) for f in ["%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%Y/%m/%d", "%d %b %Y"]},
    **{f: dated(f) for f in ["%B %d, %Y", "%Y-%m-%dT00:00:00Z", "%m/%d/%Y 12:00 AM"]},
}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    path = save(tmp_path_factory.mktemp("clean"), CLEAN)
    data = intake.read_training(path, targets=["Art"])
    return data, intake.read_examples(path, data.preparation)


def assert_same(path, clean, target="Art"):
    """Under the clean file's preparation too, as scaling would hide a wrong factor."""
    data, whole = clean
    again = intake.read_examples(path, data.preparation)
    np.testing.assert_allclose(everything(again), everything(whole), atol=1e-6)
    np.testing.assert_array_equal(again.targets, whole.targets)
    other = intake.read_training(path, targets=[target])
    assert other.preparation.targets[0].labels == ("Adélie", "Gentoo")
    np.testing.assert_array_equal(other.train.targets, data.train.targets)
    return other.train, data.train


@pytest.mark.parametrize("name", SAME)
def test_text_files(name, clean, tmp_path):
    got, expected = assert_same(save(tmp_path, SAME[name]), clean)
    np.testing.assert_allclose(everything(got), everything(expected), atol=1e-6)


@pytest.mark.parametrize("name", [n for n in SAME if "header" in n or "title" in n or "row" in n])
def test_the_header_is_found_without_a_target(name, tmp_path):
    data = read(tmp_path, SAME[name], (), split=0)
    assert len(data.train) == len(ROWS)
    assert {"length", "art"} < {name.lower() for name in data.preparation.recipe.header}


@pytest.mark.parametrize("target", ["5", "last"])
@pytest.mark.parametrize("above", ["", "Penguins\n\n"])
def test_no_header(above, target, clean, tmp_path):
    got, expected = assert_same(save(tmp_path, above + BODY), clean, target)
    # Inputs are ordered by their columns' names.
    np.testing.assert_allclose(np.sort(everything(got)), np.sort(everything(expected)), atol=1e-6)


@pytest.mark.parametrize(
    ("content", "header", "rows"),
    [
        ("0,1,2\n5,3,8\n9,1,1\n4,4,2\n", ("0", "1", "2"), 3),
        ("land,2019,2020\na,1.5,7\nb,2.5,3\na,1,1\n", ("land", "2019", "2020"), 3),
        ("hue,size\nred,big\nblue,big\nred,small\n", ("hue", "size"), 3),
        ("red,big\nblue,big\nred,small\n", ("column 1", "column 2"), 3),
        ("  1.5   2\n 11.5  32\n  4.5   7\n", ("column 1", "column 2"), 3),
        ("a,b\n5+,x\n5+,x\n" + "1,2\n3,4\n" * 2 + "5+,x\n", ("a", "b"), 7),
        ("x\n1,5\n2,5\n3\n", ("x",), 3),
        ("By,Ann\n\nx,y\n1,5\n3,2\n", ("x", "y"), 2),
    ],
)
def test_unusual_tops(content, header, rows, tmp_path):
    data = read(tmp_path, content, (), split=0)
    assert (data.preparation.recipe.header, len(data.train)) == (header, rows)


def test_workbook(clean, tmp_path):
    pytest.importorskip("python_calamine")
    book = pytest.importorskip("openpyxl").Workbook()
    book.active.append(["About this file"])
    sheet = book.create_sheet("Data")
    typed = with_cell(1, "mass", "3625", with_cell(4, "length", "n/a"))
    for row in [["Penguins"], [], HEADER, *typed[:9], [], *typed[9:], ["Total", 1]]:
        sheet.append([None, *row])
    book.save(path := tmp_path / "table.XLSX")
    got, expected = assert_same(path, clean)
    np.testing.assert_allclose(everything(got), everything(expected), atol=1e-6)
    sheet["C6"] = "heavy"
    book.save(path)
    with pytest.raises(DataError, match="XLSX, row 6, column 'mass': 'heavy' is not a number"):
        intake.read_training(path, targets=["Art"])


def test_parquet(clean, tmp_path):
    pytest.importorskip("pyarrow")
    frame = pd.DataFrame(ROWS, [row * row for row in range(24)], HEADER).assign(tags=[[1]] * 24)
    types = {"length": "Float64", "laid": "datetime64[ms]", "island": "category"}
    frame.astype(types).to_parquet(tmp_path / "table.parquet")
    got, expected = assert_same(tmp_path / "table.parquet", clean)
    np.testing.assert_allclose(everything(got), everything(expected), atol=1e-6)


LONG = text(ROWS * 10)
REFUSED = {
    "row 4, column 'mass': 'about 3' is not a number": text(with_cell(2, "mass", "about 3")),
    "row 2, column 'mass': '27OO' is not a number": text(with_cell(0, "mass", "27OO")),
    "row 5, column 'mass': '3 kg' is not a number": text(with_cell(3, "mass", "3 kg")),
    "row 7, column 'length': 'x' is not": "Title\n\n" + text(with_cell(3, "length", "x")),
    "row 3, column 'length': 'inf' is too large": text(with_cell(1, "length", "inf")),
    "row 26, column 'length': 'length' is not a number": CLEAN + CLEAN,
    "row 3, column 'laid': '2021-02-30' is not a date": text(with_cell(1, "laid", "2021-02-30")),
    "row 3, column 'laid': '2021-13-01' is not a date": text(with_cell(1, "laid", "2021-13-01")),
    "row 2, column 'laid': '02/01/2021' may have the day or the month first": dated("02/%m/%Y"),
    "row 2, column 'x': '1,234' may have a decimal mark": "x\tArt\n1,234\ta\n5,678\tb\n",
    "row 2, column 'x': '1.234' may have a decimal mark": "x;Art\n1.234;a\n5.678;b\n",
    "row 2, column 'x': '3.750' may have": "x;y;z;Art\n3.750;1,5;2.5;a\n4.250;2,5;1.5;b\n",
    "row 3 has 6 cells, but the table has 5": CLEAN.replace('"', "", 2),
    "row 242 has 7 cells, but the table has 5": LONG + "1,2,2021-01-01,a,b,c,d\n",
    "row 26 has 2 cells, but the table has 5": CLEAN + "31.5,27",
    "row 242: a quote is never closed": LONG + '1,2,2021-01-01,"a,b\n',
    "row 2, column 'c': .* seems to hold whole rows": 'a,b,c,Art\n1,2,"x,p\n3,4,y",q\n5,6,z,p\n',
    "names both column 1 and column 2 'mass'": text(header=["mass", *HEADER[1:]]),
    "row 2: the encoding is not UTF-8": "x,Art\n1,пингвин\n".encode("cp1251"),
    "is empty": "\n",
    "has no rows of data": TOP,
    "damaged or cut short": gzip.compress(CLEAN.encode())[:-30],
    "is JSON": '[{"Art": 1}]',
    "is a pickle": b"\x80\x04\x95",
    "neither text nor a format": bytes(range(256)),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_refusals(cause, tmp_path):
    with pytest.raises(DataError, match=f"table.csv.*{cause}"):
        read(tmp_path, REFUSED[cause])


@pytest.mark.parametrize("gap", ["", "-"])
@pytest.mark.parametrize("form", ["x,y\n1.125,1\n3.125,2\n{},5\n", "x;y\n1,125;1\n3,125;2\n{};5\n"])
def test_three_decimals_with_the_customary_mark(form, gap, tmp_path):
    x, _ = read(tmp_path, form.format(gap), (), split=0).preparation.recipe.quantities
    assert x.mean == 2.125


def test_an_odd_cell_far_down_a_large_file(tmp_path):
    """Pandas reads it in stretches, of which the first holds numbers and the last texts."""
    body = "x;Art\n" + "0,125;a\n2,125;b\n" * 140_000
    with pytest.raises(DataError, match="row 280002, column 'x': 'oops'"):
        read(tmp_path, body + "oops;a\n")
    (x,) = read(tmp_path, body + "-;a\n", split=0).preparation.recipe.quantities
    assert (x.mean, x.scale) == (1.125, 1)


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("1.234.567", 1234567),
        ("1'234.5", 1234.5),
        ("12,34,567.5", 1234567.5),
        ("0,125", 0.125),
        ("−1,5e3", -1500),
        ("(12.5)", -12.5),
        ("12.5-", -12.5),
        ("-$5", -5),
        ("45 %", 45),
        ("1.2.3", None),
        ("1-2", None),
        ("A4", None),
    ],
)
def test_number_parsing(written, value):
    found = parse_number(written)
    assert (found and set(found.values.values())) == (value and {value})
