"""Files that an earlier kelpdist wrote still open, and mean the same."""

import shutil

import numpy as np
import pytest

import kelpdist as kd
from kelpdist.checkpoint import archive
from tests.checkpoint import make_stored
from tests.support.ranks import assert_close

FOLDERS = sorted(make_stored.STORED.iterdir())
every_folder = pytest.mark.parametrize("folder", FOLDERS, ids=lambda path: path.name)


def expected(folder, kind):
    with np.load(folder / "expected.npz") as stored:
        return [stored[name] for name in sorted(stored) if name.startswith(kind)]


@every_folder
def test_a_model_computes_the_same(folder):
    got = make_stored.outputs_of(folder / "model.safetensors", expected(folder, "inputs"))
    assert_close(got, expected(folder, "outputs"))


def test_every_op_that_can_be_saved_is_in_a_stored_model():
    models = (archive.read(folder / "model.safetensors").details["model"] for folder in FOLDERS)
    stored = {node["op"] for model in models for node in model["nodes"]}
    assert set().union(*(used for *_, used in make_stored.storable_rows())) <= stored


@every_folder
def test_a_savers_checkpoint_resumes(folder):
    sess, saver, steps = make_stored.own_loop()
    saver.restore(sess, kd.latest_checkpoint(folder / "saver"))
    assert_close(list(steps), expected(folder, "saver"))


@every_folder
def test_a_checkpoint_of_fit_resumes(folder, tmp_path):
    kd.set_seed(5)  # So that training from the start would give something else.
    got = make_stored.fit(shutil.copytree(folder / "fit", tmp_path / "fit"), 3)
    wanted = expected(folder, "fit")
    # A bias before a normalization has no gradient. What it holds is the processor's rounding, so
    # it is measured against its kernel.
    for values in got, wanted:
        values[1:3] = [np.vstack(values[1:3])]
    assert_close(got, wanted)
