"""Whole programs end with one fingerprint, on any number of ranks."""

import pytest

from tests.launcher.mpis import fingerprint
from tests.support import jobs

TRAIN = ["-m", "kelpdist.train", "--epochs", 3, "--model"]
EXAMPLES = jobs.ROOT / "examples"
PROGRAMS = {
    "vae": [*TRAIN, "vae"],
    "lstm": [EXAMPLES / "lstm_language_model.py", "--epochs", 1],
    "transformer": [EXAMPLES / "transformer.py"],
    "cnn": [*TRAIN, "cnn"],
    "resnet": [*TRAIN, "resnet"],
}


@pytest.mark.timeout(1800)
@pytest.mark.parametrize(
    "name",
    [
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("vae", "transformer")),
        *(pytest.param(name, marks=pytest.mark.very_slow) for name in ("lstm", "cnn", "resnet")),
    ],
)
def test_one_fingerprint_on_one_to_seven_ranks(name, tmp_path):
    found = {
        ranks: fingerprint(
            jobs.run(PROGRAMS[name], ranks, tmp_path, {"KELPDIST_DEVICE": "cpu"}, 600)
        )
        for ranks in (1, 2, 3, 4, 7)
    }
    assert len(set(found.values())) == 1, found
