"""The commands on HDF5, NetCDF and Zarr files, and with a whole field as the target."""

import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kelpdist import intake
from kelpdist.data import stored
from kelpdist.errors import ArgumentError, DataError
from tests.cli.test_own_data import figures
from tests.intake.samples import everything
from tests.support.array_files import LIBRARIES, opened, write
from tests.support.commands import weights
from tests.support.ranks import assert_identical

X = np.random.default_rng(0).normal(size=(60, 4, 3)).astype("float32")
FIELD = 280 + 10 * X[:, ::-1]
LABELS = (X[:, 0, 0] > 0).astype("int32")
LINEAR = """
from kelpdist import Sequential, layers

def build(shape, outputs):
    return Sequential([layers.Flatten(), layers.Dense(outputs), layers.Reshape(shape)])
"""

endings = pytest.mark.parametrize("ending", LIBRARIES)


@pytest.fixture(autouse=True)
def lazily(monkeypatch):
    monkeypatch.setattr(stored, "MOST_BYTES_TO_HOLD", 0)


@endings
@pytest.mark.parametrize(
    ("arrays", "target"),
    [({"x": X, "y": LABELS}, "y"), ({"x": X, "y": FIELD}, "y"), ({"x": X[:, 0]}, "last")],
    ids=["labels", "field", "column"],
)
def test_a_file_gives_the_batches_of_an_npz_with_its_arrays(ending, arrays, target, tmp_path):
    def read(path):
        data = intake.read_training(path, targets=[target])
        again = intake.read_examples(path, data.preparation)
        loaders = data.train.loader(16), data.validation.loader(16, flat=True), again.loader(64)
        batches = [list(map(np.asarray, batch)) for loader in loaders for batch in loader]
        return data.preparation, batches

    np.savez(tmp_path / "data.npz", **arrays)
    expected, got = read(tmp_path / "data.npz"), read(write(tmp_path / f"data{ending}", **arrays))
    assert got[0] == expected[0]
    assert_identical(got[1], expected[1])


@endings
def test_packed_and_missing_values_are_read_as_their_file_means_them(ending, tmp_path):
    packed = np.int16([[0, 10], [-999, 30], [40, 50]])
    meaning = {"scale_factor": 0.5, "add_offset": 100.0, "missing_value": -999}
    data = intake.read_training(write(tmp_path / f"a{ending}", {"x": meaning}, x=packed), split=0)
    assert data.preparation.recipe.means == (110, 115)
    assert everything(data.train)[:, 0].tolist() == [-1, 0, 1]
    assert "missing cells count as the mean" in data.report[1]


@pytest.mark.parametrize("row", [0, 1], ids=["in the sample", "beside it"])
def test_missing_cells_of_new_data_are_reported_once(row, tmp_path, capsys):
    preparation = intake.read_training(write(tmp_path / "a.h5", x=X), split=0).preparation
    gappy = X.copy()
    gappy[row, 0, 0] = -999
    path = write(tmp_path / "b.h5", {"x": {"missing_value": -999.0}}, x=gappy)
    examples = intake.read_examples(path, preparation)
    assert everything(examples)[row, 0, 0] == everything(examples)[row, 0, 0] == 0
    said = "".join(examples.notices) + capsys.readouterr().err
    assert said.count("b.h5 has gaps in its inputs: missing cells count as the mean") == 1


@pytest.mark.parametrize(
    "labels",
    [
        LABELS,
        LABELS > 0,
        np.where(LABELS, 1.0, np.nan) + X[:, 0, 1].clip(0, 1).round(),
        np.array([b"calm", b"stormy"])[LABELS],
    ],
)
def test_labels_need_no_pandas(labels, tmp_path, monkeypatch):
    """It would take 40 MB on every rank."""
    np.savez(tmp_path / "a.npz", x=X, y=labels)
    monkeypatch.setitem(sys.modules, "pandas", None)
    train = intake.read_training(tmp_path / "a.npz", targets=["y"], split=0).train
    assert_array_equal(train.rows, np.flatnonzero(labels == labels))
    assert_array_equal(train.targets, np.unique(labels[train.rows], return_inverse=True)[1])


def test_groups_and_labels_that_are_words(tmp_path):
    words = np.array(["calm", "stormy"], object)[LABELS]
    path = write(tmp_path / "a.h5", **{"run/x": X, "run/noise": X, "run/kind": words})
    data = intake.read_training(path, targets=["run/kind"], split=0)
    assert (data.preparation.recipe.name, data.train.targets.tolist()) == ("run/x", list(LABELS))
    assert data.preparation.targets[0].labels == ("calm", "stormy")


@pytest.mark.parametrize("ending", [".npy", *LIBRARIES])
def test_a_field_is_learnt_and_written_back_in_its_own_units(cli, ending):
    gappy = FIELD.copy()
    gappy[::2, 1, 2] = np.nan
    if ending == ".npy":
        np.save(data := "x.npy", X)
        np.save(target := "y.npy", gappy)
    else:
        marks = {"y": {"missing_value": -999.0}}
        data, target = write(Path(f"a{ending}"), marks, x=X, y=np.nan_to_num(gappy, nan=-999)), "y"
    Path("own.py").write_text(LINEAR)
    line = f"train --data {data} --target {target} --model own.py --lr 0.1 --epochs 25 --out run"
    done = cli(line)
    assert "a field of 4×3 numbers" in done.out + done.err
    cli(f"predict run --data {data} --out out{ending}")
    if ending == ".npy":
        predicted = np.load("out.npy")
    else:
        with opened(Path(f"out{ending}")) as file:
            predicted = np.asarray(file["y"][:])
    assert (predicted.shape, predicted.dtype) == (FIELD.shape, "float32")
    errors = (predicted - gappy)[~np.isnan(gappy)].astype(float)
    assert np.abs(predicted - FIELD).mean() < 2  # Also where it was never shown the answer.
    measured = figures(cli(f"evaluate run --data {data}"))
    expected = [np.sqrt(np.mean(errors**2)), np.abs(errors).mean()]
    expected.append(1 - np.mean(errors**2) / np.nanvar(gappy))
    assert_allclose([measured["y", name] for name in ("rmse", "mae", "r2")], expected, rtol=1e-4)


def test_netcdf_keeps_its_axes_and_a_changed_field_does_not_resume(cli):
    def save(field):
        with opened(Path("a.nc"), "w") as file:
            for axis, size in zip(("time", "lat", "lon"), X.shape, strict=True):
                file.createDimension(axis, size)
                file.createVariable(axis, "f8", [axis])[:] = np.arange(size) / 4
            file["time"].units = "days since 2000-01-01"
            for name, values in ("wind", X), ("heat", field):
                file.createVariable(name, "f4", ["time", "lat", "lon"])[:] = values

    save(FIELD)
    line = "train --data a.nc --target heat --epochs"
    for options in "2 --out whole", "1 --out parts", "2 --out parts":
        cli(f"{line} {options}")
    assert weights("parts") == weights("whole")
    cli("predict whole --data a.nc --out out.nc")
    with opened(Path("out.nc")) as file:
        assert file["heat"].dimensions == ("time", "lat", "lon")
        assert file["time"].units == "days since 2000-01-01"
        assert_array_equal(file["lon"][:], [0, 0.25, 0.5])
    assert "ends in one of .npy" in cli("predict whole --data a.nc", check=False).err
    Path("a.nc").unlink()
    save(FIELD[::-1])
    assert "--data was" in cli(f"{line} 3 --out parts", check=False).err


def test_a_stored_field_keeps_its_meaning(tmp_path):
    text = (Path(__file__).parent / "field_preparation.json").read_text()
    preparation = intake.Preparation.from_json(text)
    np.savez(tmp_path / "a.npz", x=[[3.0]], y=[[[10, 14], [6, np.nan]]])
    ((x, y),) = intake.read_examples(tmp_path / "a.npz", preparation).loader(1)
    assert_array_equal(np.hstack([x, y]), [[1, 0, 1, -1, np.nan]])
    assert preparation.decode(np.ones((1, 4)))["y"].tolist() == [[[14, 14], [14, 14]]]


@pytest.mark.parametrize(
    ("field", "options", "error", "message"),
    [
        (FIELD[1:], {}, DataError, "a field for each of 60 examples"),
        (FIELD * np.nan, {}, DataError, "no known cell"),
        (FIELD * np.inf, {}, DataError, "row 1: .* infinite cell"),
        (FIELD, {"task": "classification"}, ArgumentError, "whole field"),
        (FIELD, {"targets": ["y", "z"]}, ArgumentError, "must be the only one"),
    ],
)
def test_bad_fields(field, options, error, message, tmp_path):
    np.savez(tmp_path / "a.npz", x=X, y=field, **dict.fromkeys(options.get("targets", "")[1:], X))
    with pytest.raises(error, match=message):
        intake.read_training(tmp_path / "a.npz", split=0, **{"targets": ["y"]} | options)


@pytest.mark.parametrize("ending", [".h5", ".nc"])
def test_a_file_that_is_cut_short_and_a_missing_library(ending, tmp_path, monkeypatch):
    path = write(tmp_path / f"a{ending}", x=X)
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(DataError, match=r"Cannot open .* copy it again"):
        intake.read_training(path)
    monkeypatch.setitem(sys.modules, LIBRARIES[ending], None)
    with pytest.raises(DataError, match=r"kelpdist\[arrays\]"):
        intake.read_training(path)
