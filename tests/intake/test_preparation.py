"""A stored preparation keeps its meaning."""

import json
from pathlib import Path

import numpy as np
import pytest

from kelpdist import intake
from kelpdist.errors import CheckpointError, DataError
from tests.intake.samples import everything, read, save, text
from tests.support import jobs

FOLDER = Path(__file__).parent
STORED = json.loads((FOLDER / "preparations_v1.json").read_text())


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


def test_version_1_matches_spellings_as_it_did(tmp_path):
    """Also once it is written again, as an export does."""
    recipe = STORED["table"]["recipe"] | {
        "quantities": [],
        "categories": [{"name": "hue", "values": ["3.1", "7", ""], "kind": "category"}],
    }
    preparation = stored("table", recipe=recipe)
    assert intake.Preparation.from_json(preparation.to_json()) == preparation
    for cells, expected in [(("3.10", "7.00", "NA"), [0, 1, 2]), (("007", "3.1", "na"), [1, 0, 2])]:
        path = save(tmp_path, "hue,kind\n{},B\n{},a.\n{},A\n".format(*cells))
        examples = intake.read_examples(path, preparation)
        assert everything(examples).tolist() == np.eye(3)[expected].tolist()
        assert examples.targets.tolist() == [1, 0, 0]


def test_a_run_of_version_1_keeps_its_fingerprint_and_so_resumes(tmp_path):
    assert read(tmp_path, text()).fingerprint == "42bf7e712838e725"


def test_version_2_of_a_table(tmp_path):
    preparation = intake.Preparation.from_json(FOLDER.joinpath("preparation_v2.json").read_text())
    path = save(tmp_path, "gene,code,region\naa,3.10,NA\nWILD,3.1,EU\nAA,3.100,na\n")
    examples = intake.read_examples(path, preparation)
    assert everything(examples).tolist() == [[0, 1, 0, 1, 0], [1, 0, 0, 0, 1], [0, 0, 0, 0, 0]]
    assert examples.targets.tolist() == [1, 0, -1]


def test_version_1_of_arrays_and_pictures(tmp_path, pictures):
    np.save(tmp_path / "new.npy", [[3.0, 6.0, 150.0]])
    examples = intake.read_examples(tmp_path / "new.npy", stored("array"))
    assert (everything(examples).tolist(), examples.targets.tolist()) == ([[1, 0.5]], [[5]])
    assert everything(intake.read_examples(pictures, stored("images"))).shape == (20, 4, 6, 1)
    with pytest.raises(DataError, match="holds pictures, but the model was trained on an array"):
        intake.read_examples(pictures, stored("array"))


def test_newer_and_damaged_ones():
    with pytest.raises(CheckpointError, match="Upgrade kelpdist"):
        stored("table", version=3)
    for changes in [{"recipe": {}}, {"task": "other"}, {"targets": 3}]:
        with pytest.raises(CheckpointError, match="damaged"):
            stored("table", **changes)


def test_heavy_libraries_are_imported_on_demand():
    check = "import sys, kelpdist.intake; print({'pandas', 'pyarrow', 'PIL'} & set(sys.modules))"
    assert jobs.run(["-c", check]).stdout.strip() == "set()"
