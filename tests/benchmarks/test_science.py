import pytest

from benchmarks.science import MODELS
from tests.support import jobs

pytest.importorskip("torch")


@pytest.mark.slow
@pytest.mark.very_slow
@pytest.mark.parametrize("model", MODELS)
def test_both_frameworks_compute_the_same_losses(model):
    flags = ["--scale", 0.125, "--batch-size", 2, "--rounds", 1, "--burst", 0.01]
    printed = jobs.run(["-m", "benchmarks.science", model, *flags]).stdout
    assert "steps agree to" in printed and "× one thread" in printed
