"""Where a guess about a file could go wrong, and the ways to overrule one."""

import numpy as np
import pytest
from PIL import Image

from kelpdist import intake
from kelpdist.errors import ArgumentError, DataError
from tests.intake.samples import everything, line_on, save, save_columns

X = [(7 * row) % 23 + 0.5 for row in range(40)]


def trained(folder, options=None, **columns):
    path = save_columns(folder, **columns, y=X[::-1])
    return intake.read_training(path, targets=["y"], split=0, **options or {})


def new(folder, data, content, **options):
    return intake.read_examples(save(folder, content, "new.csv"), data.preparation, **options)


def folders(root, names):
    for name in names:
        (root / name).mkdir()
        for number in range(2):
            Image.new("L", (8, 8)).save(root / name / f"{number}.png")
    return root


def test_columns_are_read_as_told(tmp_path):
    columns = {
        "week": range(40),
        "size_id": X,
        "zip": ["01234", "20095"] * 20,
        "part": [f"p{row % 30}" for row in range(40)],
        "note": ["dry", "wet"] * 20,
    }
    assert trained(tmp_path, **columns).preparation.input_shape == (1,)
    told = {"numbers": ["week", "size_id"], "categories": ["zip", "part", "note"]}
    data = trained(tmp_path, told, **columns)
    assert data.preparation.input_shape == (2 + 2 + 30 + 2,)
    assert line_on(data, "zip") == "2 categories: '01234', '20095'"
    again = new(tmp_path, data, "zip,note,part,size_id,week\n20095,wet,p1,7.5,1\n")
    np.testing.assert_array_equal(everything(again), data.train.inputs([1]))


@pytest.mark.parametrize(
    ("told", "error", "message"),
    [
        ({"numbers": ["side"]}, DataError, "row 2, column 'side': 'left' is not a number"),
        ({"categories": ["y"]}, ArgumentError, "--task"),
        ({"categories": ["x"], "numbers": ["x"]}, ArgumentError, "only one"),
        ({"categories": ["x"], "ignore": ["x"]}, ArgumentError, "only one"),
        ({"categories": ["sid"]}, ArgumentError, "--categories: .* no column 'sid'"),
    ],
)
def test_what_cannot_be_told(tmp_path, told, error, message):
    with pytest.raises(error, match=message):
        trained(tmp_path, told, x=X, side=["left", "right"] * 20)


def test_subfolders_are_classes_whatever_their_names(tmp_path):
    root = folders(tmp_path, ["2", "3", "5", "7", "A"])
    assert intake.read_training(root).preparation.targets[0].labels == ("2", "3", "5", "7", "A")
    assert intake.read_training(root, ignore=["A"]).preparation.task == "classification"
    numbers = intake.read_training(root, ignore=["A"], task="regression", split=0).preparation
    assert numbers.targets[0].mean == 4.25
    assert len(intake.read_examples(root, numbers, targets=False)) == 10
    with pytest.raises(ArgumentError, match="for a table"):
        intake.read_training(root, categories=["A"])


def test_subfolders_that_look_alike_are_two_classes(tmp_path):
    root = folders(tmp_path, ["07", "7", "NA", "true"])
    assert intake.read_training(root).preparation.targets[0].labels == ("07", "7", "true")
    data = intake.read_training(root, as_written=["label"], split=0)
    assert data.preparation.targets[0].labels == ("07", "7", "NA", "true")
    with pytest.raises(ArgumentError, match="name its target 'label'"):
        intake.read_training(root, as_written=["NA"])


def test_a_label_that_is_spelled_like_its_column_is_no_header(tmp_path):
    path = save_columns(tmp_path, **{"": range(40)}, x=X, spam=["ham", "spam"] * 20)
    data = intake.read_training(path, targets=["spam"], split=0)
    assert (len(data.train), data.preparation.recipe.header) == (40, ("column 1", "x", "spam"))


def test_one_column_beside_nameless_row_numbers(tmp_path):
    data = trained(tmp_path, x=X)
    examples = new(tmp_path, data, ",x\n0,0.5\n1,7.5\n2,14.5\n")
    np.testing.assert_array_equal(everything(examples), data.train.inputs([0, 1, 2]))


@pytest.mark.parametrize("texts", [["1,2", "2,3", "1", "1,2,3"], ["192.168.100.101"] * 4])
def test_what_is_no_number_does_not_decide_the_decimal_mark(tmp_path, texts):
    data = trained(tmp_path, {"ignore": ["other"]}, other=texts * 10, x=["1.125", "2.375"] * 20)
    assert data.preparation.recipe.quantities[0].mean == 1.75


def test_dates_with_dots_keep_the_order_of_training(tmp_path):
    data = trained(tmp_path, day=[f"01.{1 + row % 20:02}.2024" for row in range(40)])
    examples = new(tmp_path, data, "day\n01.02.2024\n01.03.2024\n")
    np.testing.assert_array_equal(everything(examples), data.train.inputs([1, 2]))


@pytest.mark.parametrize(("last", "rows"), [("average,2,2", 2), ("Very good,,", 2), ("Sum,1,1", 1)])
def test_a_known_category_in_the_last_row_is_no_total(tmp_path, last, rows):
    data = trained(tmp_path, grade=["Poor", "Average", "Very good", "Poor"] * 10, a=X, b=X)
    assert len(new(tmp_path, data, f"grade,a,b\nPoor,1,1\n{last}\n")) == rows


def test_empty_rows_among_new_ones_are_reported(tmp_path):
    data = trained(tmp_path, a=X, b=X)
    examples = new(tmp_path, data, "a,b\n1,1\n,\nNA,\n\n2,2\n\n")
    assert len(examples) == 3
    assert "skipped 2 empty rows, from row 3 on" in examples.notices[0]
    assert not new(tmp_path, data, "a,b\n1,1\n2,2\n\n").notices


def test_one_column_never_stands_for_two(tmp_path):
    data = trained(tmp_path, T=X, t=X, Y=X)
    with pytest.raises(DataError, match="lacks the column 'T'"):
        new(tmp_path, data, "t,Y\n1,1\n2,2\n")
    assert new(tmp_path, data, "T,t,Y\n1,1,1\n2,2,2\n").targets is None


def test_bytes_for_a_model_of_fractions_are_reported(tmp_path):
    x = np.random.default_rng(0).random((20, 8, 8))
    np.save(tmp_path / "x.npy", x)
    np.save(tmp_path / "bytes.npy", np.rint(255 * x).astype(np.uint8))
    preparation = intake.read_training(tmp_path / "x.npy").preparation
    assert not intake.read_examples(tmp_path / "x.npy", preparation).notices
    assert "up to 255" in intake.read_examples(tmp_path / "bytes.npy", preparation).notices[0]


def test_known_categories_in_the_first_row_are_no_units(tmp_path):
    data = trained(tmp_path, a=["0", "1", "3+", "1"] * 10, b=["1", "2", "5+", "1"] * 10)
    examples = new(tmp_path, data, "a,b\n3+,5+\n0,1\n1,2\n1,1\n")
    np.testing.assert_array_equal(everything(examples), data.train.inputs([2, 0, 1, 3]))


def test_categories_are_found_where_only_the_numbers_among_them_occur(tmp_path):
    data = trained(tmp_path, size=["1,50", "2,25", "XL", "S"] * 10, x=X)
    examples = new(tmp_path, data, "size;x\n1,50;0,5\n2,25;7,5\n")
    np.testing.assert_array_equal(everything(examples), data.train.inputs([0, 1]))
