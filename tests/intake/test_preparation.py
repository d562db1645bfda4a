"""A stored preparation keeps its meaning."""

import json
from pathlib import Path

import numpy as np
import pytest

from kelpdist import intake
from kelpdist.errors import CheckpointError, DataError
from tests.intake.samples import everything, read, save, text
from tests.support import jobs

STORED = json.loads((Path(__file__).parent / "preparations_v1.json").read_text())


def stored(kind, **changes):
    return intake.Preparation.from_json(json.dumps(STORED[kind] | changes))


def test_round_trips(tmp_path, pictures):
    np.savez(tmp_path / "a.npz", x=np.arange(40.0).reshape(10, 4) ** 2)
    for data in [
        read(tmp_path, text()),
        intake.read_training(tmp_path / "a.npz", targets=["last"]),
        intake.read_training(pictures),
    ]:
        assert intake.Preparation.from_json(data.preparation.to_json()) == data.preparation


def test_version_1_of_a_table(tmp_path):
    path = save(tmp_path, "hue,day,size,kind\nred,08/01/1970,14,b\n,01/01/1970,,a\n")
    examples = intake.read_examples(path, stored("table"))
    expected = [[2.5, 0, 1, 2, 0, 0, 1, 0], [-1, 0, 1, 0, 1, 0, 0, 1]]
    np.testing.assert_allclose(everything(examples), expected, atol=1e-6)
    assert examples.targets.tolist() == [1, 0]


def test_version_1_of_arrays_and_pictures(tmp_path, pictures):
    np.save(tmp_path / "new.npy", [[3.0, 6.0, 150.0]])
    examples = intake.read_examples(tmp_path / "new.npy", stored("array"))
    assert (everything(examples).tolist(), examples.targets.tolist()) == ([[1, 0.5]], [[5]])
    assert everything(intake.read_examples(pictures, stored("images"))).shape == (20, 4, 6, 1)
    with pytest.raises(DataError, match="holds pictures, but the model was trained on an array"):
        intake.read_examples(pictures, stored("array"))


def test_newer_and_damaged_ones():
    with pytest.raises(CheckpointError, match="Upgrade kelpdist"):
        stored("table", version=2)
    for changes in [{"recipe": {}}, {"task": "other"}, {"targets": 3}]:
        with pytest.raises(CheckpointError, match="damaged"):
            stored("table", **changes)


def test_heavy_libraries_are_imported_on_demand():
    check = "import sys, kelpdist.intake; print({'pandas', 'pyarrow', 'PIL'} & set(sys.modules))"
    assert jobs.run(["-c", check]).stdout.strip() == "set()"
