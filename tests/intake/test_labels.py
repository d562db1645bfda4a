"""Distinct values stay apart, and every merge is reported."""

import numpy as np
import pytest

from kelpdist import intake
from kelpdist.errors import ArgumentError
from tests.intake.samples import everything, line_on, save, save_columns

X = [(7 * row) % 23 + 0.5 for row in range(48)]


def cycle(cells):
    return [cells[row % len(cells)] for row in range(len(X))]


def trained(folder, cells, target="code", **options):
    path = save_columns(folder, x=X, code=cycle(cells))
    return intake.read_training(path, targets=[target], split=0, **options)


def predicted(data):
    return data.preparation.restore(data.train.targets)["code"].tolist()


@pytest.mark.parametrize(
    "cells",
    [
        ["AA", "Aa", "aa"],
        ["AABBCC", "AaBbCc", "aabbcc"],
        ["a", "A", "b", "B"],
        ["AAA", "Aaa", "Baa"],
        ["mWh", "MWh", "Mbps", "MBps"],
        ["3.1", "3.10", "007.2", "12.5"],
        ["250", "250.0", "250.00", "250.1"],
        ["01", "1", "001", "2"],
        ["01", "1", "X"],
        ["10²", "102", "a", "b"],
    ],
)
def test_distinct_values_stay_apart(cells, tmp_path):
    as_target = trained(tmp_path, cells, task="classification")
    assert predicted(as_target) == cycle(cells)
    again = intake.read_examples(tmp_path / "table.csv", as_target.preparation)
    np.testing.assert_array_equal(again.targets, as_target.train.targets)
    assert any("stay apart" in line for line in as_target.report)

    as_input = trained(tmp_path, cells, "x", categories=["code"])
    (category,) = as_input.preparation.recipe.categories
    assert [category.values[at] for at in everything(as_input.train).argmax(1)] == cycle(cells)


@pytest.mark.parametrize("cells", [["3.1", "3.10", "3.2"], ["01", "1", "7"]])
def test_codes_that_recur_need_no_flag(cells, tmp_path):
    assert predicted(trained(tmp_path, cells)) == cycle(cells)
    assert line_on(trained(tmp_path, cells, "x"), "code").startswith("3 categories")
    assert line_on(trained(tmp_path, cells, "x", numbers=["code"]), "code") == "number"


def test_one_padded_number_is_reported(tmp_path):
    data = trained(tmp_path, [*(["1.5", "2.5"] * 23), "1.50", "3"], "x")
    assert line_on(data, "code").startswith("number ('1.5' and '1.50' count as one")


def test_a_second_spelling_far_down_the_file(tmp_path):
    path = save_columns(tmp_path, x=X * 10, y=["1", "2"] * 230 + ["01"] * 20)
    (target,) = intake.read_training(path, targets=["y"]).preparation.targets
    assert target.labels == ("01", "1", "2")


@pytest.mark.parametrize("form", ["{},{}", '{};"{}"', "{}   {}"])
@pytest.mark.parametrize(
    ("early", "late"),
    [
        (["1", "2"], ["01"]),
        (["3.1", "3.2"], ["3.10"]),
        (["1", "2"], ["3.1", "3.10"]),
        ([], ["1", "01"]),
    ],
)
def test_an_inputs_second_spelling_far_down_the_file(early, late, form, tmp_path):
    cells = (early or ["NA", "NA"]) * 230 + late * 20
    rows = [("x", "code"), *zip(X * 11, cells, strict=False)]
    path = save(tmp_path, "".join(form.format(*row) + "\n" for row in rows))
    data = intake.read_training(path, targets=["x"], split=0)
    (category,) = data.preparation.recipe.categories
    for examples in (data.train, intake.read_examples(path, data.preparation)):
        assert [category.values[at] or "NA" for at in everything(examples).argmax(1)] == cells


def test_codes_that_a_whole_stretch_of_a_large_file_lacks(tmp_path):
    """Pandas types each stretch by itself, and then joins them."""
    body = "1.5,3.1,1\n2.5,3.10,2\n" * 150 + "1,NA,\n" * 600_000 + "1,3.1,01\n" * 2
    data = intake.read_training(save(tmp_path, "x,a,b\n" + body), targets=["x"], split=0)
    a, b = data.preparation.recipe.categories
    assert (a.values, b.values) == (("3.1", "3.10", ""), ("01", "1", "2", ""))


@pytest.mark.parametrize(
    ("usual", "other"),
    [
        ("Gentoo", "GENTOO"),
        ("no", "No"),
        ("New York", "new  york "),
        ("iPhone", "iphone"),
        (">50K", ">50K."),
        ("1", "1.0"),
        ("0", "-0.0"),
        ("True", "TRUE"),
    ],
)
def test_a_merge_is_reported_and_can_be_turned_off(usual, other, tmp_path):
    data = trained(tmp_path, [usual, other, usual, "zebra"], task="classification")
    assert predicted(data) == cycle([usual, usual, usual, "zebra"])
    assert f"Column 'code': read {other!r} as {usual!r}." in "\n".join(data.report)
    data = trained(tmp_path, [usual, other, usual, "zebra"], as_written=["code"])
    assert data.preparation.outputs == 3


def test_new_spellings_follow_the_same_rule(tmp_path):
    data = trained(tmp_path, ["AA", "oak", "1"], "x")
    new = save(tmp_path, "code,x\naa,1\nOAK,1\n01,1\n1.0,1\n", "new.csv")
    examples = intake.read_examples(new, data.preparation)
    assert everything(examples).tolist() == [[0, 0, 0], [0, 0, 1], [0, 0, 0], [1, 0, 0]]
    assert "read 'OAK' as 'oak'" in examples.notices[0]
    assert "'aa' is unseen" in examples.notices[1]


def test_a_class_named_na(tmp_path):
    cells = ["NA", "EU", "null", ""]
    assert "--as-written keeps 'NA', 'null'" in trained(tmp_path, [*cells, "APAC"]).report[1]
    data = trained(tmp_path, cells, as_written=["code"])
    assert predicted(data) == ["NA", "EU", "null"] * 12
    for content in ["x,code\n1,NA\n2,na\n3,\n", "1,NA\n2,na\n3,\n"]:
        examples = intake.read_examples(save(tmp_path, content), data.preparation)
        assert examples.targets.tolist() == [1, -1, -1]
    with pytest.raises(ArgumentError, match="--as-written makes classes"):
        trained(tmp_path, cells, as_written=["code"], task="regression")


def test_groups_as_written_are_no_input(tmp_path):
    path = save_columns(tmp_path, x=X, region=cycle(["NA", "EU", "AS", "AF"]))
    data = intake.read_training(path, split_by="region", as_written=["region"])
    assert (line_on(data, "region"), len(data.train)) == ("left out, it splits the rows", 36)


def test_a_constant_that_merging_made(tmp_path):
    path = save_columns(tmp_path, x=X, code=cycle(["oak", "Oak"]))
    assert "if 'oak', 'Oak' are one" in line_on(intake.read_training(path), "code")


def test_numbers_of_a_typed_file_find_their_labels(tmp_path):
    pytest.importorskip("pyarrow")
    data = trained(tmp_path, ["01", "2.50", "03", "003"], as_written=["code"])
    frame = pytest.importorskip("pandas").DataFrame({"x": X[:3], "code": [1, 2.5, 3]})
    frame.to_parquet(tmp_path / "new.parquet")
    examples = intake.read_examples(tmp_path / "new.parquet", data.preparation)
    assert data.preparation.restore(examples.targets)["code"].tolist() == ["01", "2.50", ""]
