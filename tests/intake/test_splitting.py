"""Validation on whole groups, or on the latest rows."""

import numpy as np
import pytest

from kelpdist import intake
from kelpdist.errors import ArgumentError, DataError
from tests.intake.samples import line_on, save_columns

RANDOM = np.random.default_rng(0)
PATIENTS = RANDOM.permutation(np.repeat(np.arange(20), 5))
DAYS = np.datetime64("2024-01-01") + RANDOM.permutation(np.repeat(np.arange(25), 4))
COLUMNS = {
    "patient": [f"P{each}" for each in PATIENTS],
    "day": [day.strftime("%d/%m/%Y") for day in DAYS.tolist()],
    "x": RANDOM.normal(size=100).round(2),
    "y": np.where(PATIENTS < 5, "ill", "well"),
}


def read(folder, changes=None, **options):
    path = save_columns(folder, **COLUMNS | (changes or {}))
    return intake.read_training(path, targets=["y"], **options)


def hints(data):
    return [line.rpartition("add ")[2] for line in data.report if line.startswith("Hint")]


def test_groups_stay_whole_and_each_class_gives_its_share(tmp_path):
    seen = set()
    for seed in range(3):
        data = read(tmp_path, split_by="patient", seed=seed)
        held_out = set(PATIENTS[data.validation.rows])
        assert held_out.isdisjoint(PATIENTS[data.train.rows])
        assert (len(data.train), np.bincount(data.validation.targets).tolist()) == (80, [5, 15])
        seen.add(frozenset(held_out))
    assert len(seen) == 3
    assert line_on(data, "patient") == "left out, it splits the rows"


def test_of_few_groups_one_is_held_out(tmp_path):
    data = read(tmp_path, {"patient": PATIENTS % 2}, split_by="patient")
    assert len(set(PATIENTS[data.validation.rows] % 2)) == 1 and len(data.train) == 50


@pytest.mark.parametrize("changes", [{}, {"day": DAYS.astype(int)}])
@pytest.mark.parametrize(("share", "rows"), [(0.2, 20), (0.21, 20), (0.001, 4), (0.999, 96)])
def test_the_latest_rows_are_held_out(changes, share, rows, tmp_path):
    changes = changes | {"y": COLUMNS["x"][::-1]}
    data = read(tmp_path, changes, split_time="day", split=share, ignore=["day"])
    assert DAYS[data.train.rows].max() < DAYS[data.validation.rows].min()
    assert (len(data.train), len(data.validation)) == (100 - rows, rows)


def test_hints(tmp_path):
    assert hints(read(tmp_path)) == ["--split-by patient.", "--split-time day."]
    assert not hints(read(tmp_path, split_by="patient")) and not hints(read(tmp_path, split=0))
    assert not hints(read(tmp_path, {"patient": range(100), "day": ["9:30", "12:00"] * 50}))
    in_runs = {"patient": range(100), "the well": sorted(COLUMNS["patient"]), "day": PATIENTS}
    assert hints(read(tmp_path, in_runs)) == ["--split-by 'the well'."]


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"split_by": "patient", "split_time": "day"}, "Choose one"),
        ({}, {"split_by": "patient", "split": 0}, "there is none"),
        ({}, {"split_by": "y"}, "whole classes"),
        ({}, {"split_by": "patients"}, "--split-by: .* Did you mean 'patient'"),
        ({}, {"split_time": "patient"}, "neither dates nor numbers"),
        ({"day": [7] * 100}, {"split_time": "day"}, "the same in every row"),
        ({"day": [1, ""] * 50}, {"split_time": "day"}, "row 3, column 'day': the value is missing"),
        ({"patient": ["a", "NA"] * 50}, {"split_by": "patient"}, "row 3, .* is missing"),
    ],
)
def test_what_cannot_be_split(changes, options, message, tmp_path):
    with pytest.raises((ArgumentError, DataError), match=message):
        read(tmp_path, changes, **options)
