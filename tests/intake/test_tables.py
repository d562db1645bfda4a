"""What columns become, and how a table is read again for predictions."""

import numpy as np
import pytest

from kelpdist import intake
from kelpdist.errors import ArgumentError, DataError
from kelpdist.intake.splitting import split_rows
from tests.intake.samples import (
    HEADER,
    ROWS,
    changed,
    everything,
    line_on,
    read,
    save,
    save_columns,
    text,
    with_cell,
)

NOISE = np.random.default_rng(0).normal(size=60).round(2)


def test_inputs_against_numpy(tmp_path):
    size = np.array([1, 2, np.nan, 9, 4, 4])
    path = save_columns(tmp_path, size=size, hue=["b", "a", "", "a", "b", "a"])
    data = intake.read_training(path, split=0)
    scaled = np.nan_to_num((size - np.nanmean(size)) / np.nanstd(size))
    expected = np.column_stack([scaled, np.isnan(size), np.eye(3)[[1, 0, 2, 0, 1, 0]]])
    np.testing.assert_allclose(everything(data.train), expected, atol=1e-6)
    assert (data.preparation.task, data.validation) == ("reconstruction", None)


def test_a_wide_table_in_several_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr("kelpdist.intake.tables.recipe._ROWS_AT_ONCE", 4)
    values = np.random.default_rng(0).normal(size=(9, 70)).round(2)
    data = read(tmp_path, text(values.tolist(), [f"x{at}" for at in range(70)]), (), split=0)
    expected = (values - values.mean(0)) / values.std(0)
    np.testing.assert_allclose(everything(data.train), expected, atol=1e-6)
    assert len(data.report) == 3


def test_validation_rows_do_not_shape_the_preparation(tmp_path):
    data = read(tmp_path, text())
    rows = ROWS
    for row in data.validation.rows:
        rows = with_cell(row, "island", "Elsewhere", with_cell(row, "mass", 1e6, rows))
    other = read(tmp_path, text(rows))
    assert other.preparation == data.preparation
    assert other.fingerprint != data.fingerprint
    assert any("'Elsewhere' is unseen" in line for line in other.report)


def test_the_fingerprint(tmp_path):
    first = read(tmp_path, text()).fingerprint
    assert read(tmp_path, text(delimiter=";")).fingerprint == first
    assert read(tmp_path, text(), seed=1).fingerprint != first
    assert read(tmp_path, text(with_cell(3, "mass", 1))).fingerprint != first


def test_the_split_is_stratified_and_seeded():
    strata = np.random.default_rng(0).permutation(np.repeat([0, 1, 2, 3, -1], [100, 40, 10, 1, 5]))
    train, held_out = split_rows(strata, 0.2, 0)
    assert np.bincount(strata[held_out], minlength=4).tolist() == [20, 8, 2, 0]
    assert sorted([*train, *held_out]) == np.flatnonzero(strata >= 0).tolist()
    assert split_rows(strata, 0.2, 0)[1].tolist() == held_out.tolist()
    assert split_rows(strata, 0.2, 1)[1].tolist() != held_out.tolist()
    assert set(strata[split_rows(strata, 0.99, 0)[0]]) == {0, 1, 2, 3}


@pytest.mark.parametrize(
    ("name", "cells", "reading"),
    [
        ("n", range(1, 61), "left out, it numbers the rows"),
        ("order no", [at * 37 % 101 for at in range(60)], "left out, it numbers the rows"),
        ("year", range(1950, 2010), "number"),
        ("price", [at * 37 % 101 for at in range(60)], "number"),
        ("userId", [at * 37 % 101 for at in range(60)], "left out, it looks like an id"),
        ("store_id", [7, 9, 30] * 20, "3 categories"),
        ("code", [f"K{at}" for at in range(60)], "left out, it looks like an id"),
        (
            "story",
            [f"it was day {at % 20 * (at < 20)} here" for at in range(60)],
            "left out, it is free",
        ),
        ("view", ["I do not quite agree", "I agree with all that"] * 30, "2 categories"),
        ("until", ["0001-01-01", "2024-01-31", "9999-12-31"] * 20, "date"),
        ("same", [5] * 60, "left out, it is the same"),
        ("void", [""] * 60, "left out, it is empty"),
        ("flag", [True, False, ""] * 20, "2 categories: 'False', 'True', or missing"),
        ("children", [0, 1, 2, "3+"] * 15, "4 categories"),
        ("place", ["1st", "2nd", "3rd"] * 20, "3 categories"),
        ("rate", [f"{at % 7}%" for at in range(60)], "number in %"),
        (
            "at",
            [f"2024-03-{at // 3 + 1:02} {at % 24}:30" for at in range(60)],
            "date, with weekday, with time",
        ),
    ],
)
def test_how_a_column_is_read(name, cells, reading, tmp_path):
    path = save_columns(tmp_path, **{name: cells}, noise=NOISE)
    assert line_on(intake.read_training(path), name).startswith(reading)


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["missing", "None", "-"] * 20, ("-", "missing", "None")),
        ([-1, 1] * 30, ("-1", "1")),
        ([*range(12)] * 5, tuple(map(str, range(12)))),
        (["1.0", "2.0", "3"] * 20, ("1", "2", "3")),
        (["007", "010"] * 30, ("007", "010")),
        ([*range(3, 9)] * 10, ()),
        (NOISE, ()),
    ],
)
def test_the_guess_of_the_task(cells, labels, tmp_path):
    path = save_columns(tmp_path, x=NOISE, y=cells)
    preparation = intake.read_training(path, targets=["y"]).preparation
    assert preparation.task == ("classification" if labels else "regression")
    assert preparation.targets[0].labels == labels


def test_several_numbers_come_back_in_their_units(tmp_path):
    data = read(tmp_path, text(), ["mass", "length"], split=0)
    assert any("1 row without 'length'" in line and "row 6" in line for line in data.report)
    y = data.train.targets
    np.testing.assert_allclose([y.mean(0), y.std(0)], [[0, 0], [1, 1]], atol=1e-6)
    decoded, known = data.preparation.decode(y), ROWS[:4] + ROWS[5:]
    np.testing.assert_allclose(decoded["mass"], [row[1] for row in known], rtol=1e-6)
    np.testing.assert_allclose(decoded["length"], [row[0] for row in known], rtol=1e-6)


def test_several_classes_come_back_as_names(tmp_path):
    data = read(tmp_path, text(), ["Art", "island"])
    assert (data.preparation.outputs, data.train.targets.shape[1]) == (5, 2)
    decoded = data.preparation.decode(np.log([[1, 3, 5, 4, 1]]) + 900)
    assert (decoded["Art"][0], decoded["island"][0]) == ("Gentoo", "Biscoe")
    assert decoded["p(Art=Gentoo)"] == pytest.approx([0.75])
    assert decoded["p(island=Åland)"] == pytest.approx([0.1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"targets": ["islnd"]}, "no column 'islnd'. Did you mean 'island'"),
        ({"ignore": ["mas"]}, "--ignore: .* Did you mean 'mass'"),
        ({"ignore": ["art"]}, "both a target and ignored"),
        ({"ignore": HEADER[:4]}, "no column to learn from"),
        ({"targets": ["Art", "length"]}, "holds labels, and 'length' quantities"),
        ({"targets": ["laid"]}, "holds dates"),
        ({"targets": ["mass"], "task": "classification"}, "24 classes: one a row"),
        ({"task": "regression"}, "row 2, column 'Art': 'Adélie' is not a number"),
        ({"targets": [], "task": "regression"}, "needs a target"),
        ({"augment": ["flip"]}, "are for pictures"),
        ({"split": 1}, "below 1"),
    ],
)
def test_bad_options(options, message, tmp_path):
    with pytest.raises((ArgumentError, DataError), match=message):
        read(tmp_path, text(), **options)


def test_limits(tmp_path):
    with pytest.raises(DataError, match="20,001 columns, and the limit is 20,000"):
        read(tmp_path, ("1," * 20_000 + "1\n") * 2, ())
    path = save_columns(
        tmp_path, town=[f"t{at % 1001}" for at in range(5005)], x=[1, 2, 4, 8, 3] * 1001
    )
    with pytest.raises(DataError, match="'town' has 1,001 categories, and the limit is 1,000"):
        intake.read_training(path, split=0)
    with pytest.raises(DataError, match="1,001 classes: the limit is 1,000"):
        intake.read_training(path, targets=["town"])


def test_new_rows_are_all_kept_in_order(tmp_path):
    data = read(tmp_path, text(), split=0)
    rows = [
        ROWS[3],
        ["NA"] * 5,
        *with_cell(0, "Art", "Emperor", with_cell(0, "island", "Elba"))[:1],
    ]
    new = intake.read_examples(save(tmp_path, text(rows), "new.csv"), data.preparation)
    x = everything(new)
    np.testing.assert_array_equal(x[0], everything(data.train)[3])
    assert x[1:, -4:].tolist() == [[0, 0, 0, 1], [0, 0, 0, 0]]
    assert (new.targets.tolist(), len(new.labelled())) == ([1, -1, -1], 1)
    notices = "\n".join(new.notices)
    assert "row 4, column 'island': 'Elba' is unseen" in notices
    assert "row 4, column 'Art': 'Emperor' is a label that no training row has" in notices
    assert "row 3, column 'mass': the value is missing" in notices


@pytest.mark.parametrize("header", [HEADER[:4], None])
def test_one_row_without_its_target(header, tmp_path):
    """Its date is ambiguous, and is read as those in training were."""
    rows = changed(laid=lambda day: day.strftime("%d/%m/%Y"))
    data = read(tmp_path, text(rows), split=0)
    new = intake.read_examples(save(tmp_path, text([rows[0][:4]], header)), data.preparation)
    np.testing.assert_array_equal(everything(new), everything(data.train)[:1])
    assert new.targets is None
    assert len(next(iter(new.loader(4)))) == 1
    with pytest.raises(DataError, match="no row with a known 'Art'"):
        new.labelled()


def test_new_rows_that_do_not_fit(tmp_path):
    preparation = read(tmp_path, text(changed(mass="{} g".format))).preparation
    for content, message in [
        (text(header=["length", "masse", *HEADER[2:]]), "lacks the column 'mass'.*mean 'masse'"),
        (text(changed(mass="{} kg".format)), "row 2, column 'mass': '2750 kg' is not in g"),
        ("1,2\n5,3\n", "has no header, and 2 columns"),
    ]:
        with pytest.raises(DataError, match=message):
            intake.read_examples(save(tmp_path, content), preparation)


def test_a_validation_file(tmp_path):
    path = save(tmp_path, text(with_cell(1, "Art", "")[:5], delimiter=";"), "validation.csv")
    data = read(tmp_path, text(), validation=path)
    assert (len(data.train), len(data.validation)) == (24, 4)
    np.testing.assert_array_equal(everything(data.validation), data.train.inputs([0, 2, 3, 4]))


def test_public_tables(public_data):
    penguins = intake.read_training(public_data("tables/penguins_raw.csv"), targets=["species"])
    left_out = {line.partition(":")[0].strip() for line in penguins.report if "left out" in line}
    assert left_out == {"Sample Number", "Region", "Stage", "Individual ID", "Comments"}
    assert line_on(penguins, "Date Egg").startswith("date")
    assert (len(penguins.train), len(penguins.validation)) == (275, 69)
    wine = intake.read_training(public_data("tables/winequality-red.csv"), targets=["quality"])
    assert (wine.preparation.task, wine.preparation.input_shape) == ("regression", (11,))
