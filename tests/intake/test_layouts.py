"""Tables of spaces, comments for headers, row labels, and what is no table."""

import numpy as np
import pytest

from kelpdist import intake
from kelpdist.errors import ArgumentError, DataError
from tests.intake.samples import everything, line_on, read, save, save_columns

ROWS = [((7 * row) % 23 + 0.25, row * 5 % 7 + 10, row % 3 + 0.5) for row in range(30)]
NOISE = [row[0] for row in ROWS] * 2


def lines(form):
    return "".join(form.format(*row, n=30 - at) + "\n" for at, row in enumerate(ROWS))


SAME = {
    "savetxt": "# u v out\n" + lines("{:.18e} {:.18e} {:.18e}"),
    "savetxt with commas": "# u,v,out\n" + lines("{},{},{}"),
    "savetxt with commas below spaces": "# u v out\n" + lines("{},{},{}"),
    "savetxt with spaces below commas": "# u, v, out\n" + lines("{} {} {}"),
    "savetxt with a footer": "# u v out\n" + lines("{} {} {}") + "# end\n",
    "two comments": "# made by some tool\n# u v out\n" + lines("{} {} {}"),
    "a comment above a header": "# made by hand\nu v out\n" + lines("{} {} {}"),
    "a wide title": "Results of the second trial\n\nu v out\n" + lines("{} {} {}"),
    "aligned": "     u    v out \n" + lines(" {:6} {:4} {} "),
    "spaces and a tab": "u v\tout\n" + lines("{}  {}\t{}").replace("\t", " ", 2),
    "doubled tabs": "u\tv\tout\n" + lines("{}\t{}\t{}").replace("\t", "\t\t", 1),
    "decimal commas": "u v out\n" + lines("{} {} {}").replace(".", ","),
    "R": '"u" "v" "out"\n' + lines('"{n}" {} {} {}'),
    "R with named rows": '"u" "v" "out"\n' + lines('"car {n}, red" {} {} {}'),
    "R without quotes": "u v out\n" + lines("{n} {} {} {}"),
}


@pytest.mark.parametrize("name", SAME)
def test_tables_of_spaces(name, tmp_path):
    clean = read(tmp_path, "u,v,out\n" + lines("{},{},{}"), ["out"], split=0)
    data = read(tmp_path, SAME[name], ["out"], split=0)
    assert data.preparation.recipe.header[-3:] == ("u", "v", "out")
    assert data.preparation.recipe.quantities == clean.preparation.recipe.quantities
    for examples in (data.train, intake.read_examples(tmp_path / "table.csv", clean.preparation)):
        np.testing.assert_array_equal(everything(examples), everything(clean.train))
        np.testing.assert_array_equal(examples.targets, clean.train.targets)


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        (lines("K{1} {0} M{1} P{1} {2}"), 5),
        (lines('{0}   {1}   {2}\t"ford model {1}"'), 4),
        ("n a b\n" + lines("{0} 12:{1} 1:{1}"), 3),
        ("home city\n" + "New York\nLos Angeles\n" * 3, 1),
        ("body mass\n" + lines("{} kg"), 1),
        ("Daily report\ndate time,x\n" + lines("2024-01-{1} 12:00,{0}"), 2),
        ("My own title\na\tb\tc\n" + lines("{}\t{}\t{}") * 8 + "1\t\t2\n", 3),
    ],
)
def test_which_spaces_part_cells(content, columns, tmp_path):
    assert len(read(tmp_path, content, ()).preparation.recipe.header) == columns


@pytest.mark.parametrize(("top", "target"), [("x pet\n", "pet"), ("x pet\n", "2"), ("", "last")])
def test_a_word_after_a_number_is_no_unit(top, target, tmp_path):
    data = read(tmp_path, top + "1.5 cat\n2.5 dog\n4 cat\n" * 4, [target], split=0)
    assert (data.preparation.targets[0].labels, len(data.train)) == (("cat", "dog"), 12)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("% trees\n" * 300 + "\n@RELATION trees\n@data\n1,a\n", "is an ARFF file"),
        ("+1 1:-0.56 2:1.52\n-1 3:1e-3\n", "is a LIBSVM file"),
        ("# ranks\n2 qid:1 1:0.5 # a\n1 qid:1 7:1\n", "is a LIBSVM file"),
        ("u v out\n" + lines("{} {} {}") + "1 2\n", "row 32 has 2 cells.*write NA"),
    ],
)
def test_refusals(content, message, tmp_path):
    with pytest.raises(DataError, match=message):
        read(tmp_path, content, ["last"])


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("age,signed\n60,n\n24,n\n63,y\n49,n\n51,y\n", "Its columns are 'age', 'signed'"),
        ("age,town\n60,y\n24,b\n63,c\n49,d\n", "Its columns are 'age', 'town'"),
        ("hue,signed\nred,n\nblue,y\nred,n\nblue,y\n", "Its columns are 'hue', 'signed'"),
        ("60,y\n24,n\n63,y\n49,n\n", "It has no header"),
    ],
)
def test_a_cell_is_no_header(content, columns, tmp_path):
    with pytest.raises(ArgumentError, match=f"no column 'y'.*{columns}"):
        read(tmp_path, content, ["y"])


@pytest.mark.parametrize("top", ["a,b,c,d\n400.5,401.3,402.9,y\n", "# of rooms,b,c,y\n"])
def test_odd_names_are_still_a_header(top, tmp_path):
    data = read(tmp_path, top + lines("{0},{1},{2},k{1}"), ["y"])
    assert ",".join(data.preparation.recipe.header) == top.splitlines()[-1]


SHUFFLED = [at * 37 % 101 for at in range(60)]


@pytest.mark.parametrize(
    ("name", "cells", "reading"),
    [
        ("hour", [at % 24 for at in range(60)], "number"),
        ("week no", [at % 52 + 1 for at in range(60)], "number"),
        ("", SHUFFLED, "left out, it numbers the rows; --numbers takes it in"),
        ("", SHUFFLED[:30] * 2, "left out, it numbers the rows; --numbers takes it in"),
        ("Unnamed: 0.1", SHUFFLED, "left out, it numbers the rows; --numbers takes it in"),
        ("level_0", SHUFFLED, "left out, it numbers the rows; --numbers takes it in"),
        ("", [3, 8, 5] * 20, "number"),
        ("", NOISE[::-1], "number"),
        ("season", ["2010-11", "2011-12", "2012-13"] * 20, "3 categories: "),
    ],
)
def test_row_numbers(name, cells, reading, tmp_path):
    data = intake.read_training(save_columns(tmp_path, **{name: cells}, noise=NOISE))
    assert line_on(data, name or "column 1").startswith(reading)


def test_the_hours_of_one_day_are_an_input(tmp_path):
    data = intake.read_training(save_columns(tmp_path, hour=range(24), noise=NOISE[:24]))
    assert line_on(data, "hour") == "number"


@pytest.mark.parametrize("form", ["%Y-%m", "%Y/%m", "%m/%Y", "%b %Y", "%YM%m", "%YQ{}", "Q{} %Y"])
def test_months_are_dates(form, tmp_path):
    months = np.arange("2012-01", "2020-01", 3, "datetime64[M]")
    cells = [day.strftime(form).format(day.month // 3 + 1) for day in months.tolist()]
    data = intake.read_training(save_columns(tmp_path, month=cells), split=0)
    assert line_on(data, "month") == "date, with season"
    days = months.astype("datetime64[D]").astype(float)
    np.testing.assert_allclose(
        everything(data.train)[:, 0], (days - days.mean()) / days.std(), 1e-6
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "utf-32"])
def test_the_encoding_is_found_from_the_start_of_a_long_file(encoding, tmp_path):
    path = save(tmp_path, ("x,名前\n" + "1,猫猫猫猫\n3,犬犬犬\n" * 5000).encode(encoding))
    assert intake.read_training(path, targets=["名前"]).preparation.outputs == 2


def test_lone_accents_are_western(tmp_path):
    data = read(tmp_path, ("x,Art\n" + "1,Å\n3,Ø\n" * 9).encode("cp1252"))
    assert data.preparation.targets[0].labels == ("Å", "Ø")
