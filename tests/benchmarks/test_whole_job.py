import os
import sys

import pytest

from benchmarks import whole_job
from benchmarks.commands import run_together
from benchmarks.errors import RaceError
from kelpdist.data import mnist
from tests.support import jobs


@pytest.fixture
def sample_jobs(tmp_path, monkeypatch):
    monkeypatch.setenv("KELPDIST_DEVICE", "numpy")
    return whole_job.Jobs("mnist-sample", mnist.SAMPLE_FILES, 2, tmp_path)


@pytest.mark.slow
def test_both_jobs_end_at_a_like_error(sample_jobs):
    pytest.importorskip("torch")
    if jobs.launcher() is None:
        pytest.skip("there is no mpirun")
    result = whole_job.race_jobs(sample_jobs, epochs=3, rounds=1)
    (ours,), (theirs,) = result["runs"].values()
    assert ours["val_mse"] == pytest.approx(theirs["val_mse"], rel=0.1)
    assert result["speed"]["median"] == theirs["seconds"] / ours["seconds"]


def test_the_probe_ends_the_command_in_its_first_epoch(sample_jobs, tmp_path):
    assert sample_jobs.first_step(1, is_cold=False) > 0
    assert len(list(tmp_path.glob("*/config.toml"))) == 1
    assert not list(tmp_path.glob("*/metrics.jsonl"))


@pytest.mark.parametrize("ours", [0.0048, 0.0038, float("nan")])
def test_unlike_errors_are_refused(ours):
    whole_job.check_errors(0.0045, 0.0043)
    with pytest.raises(RaceError, match="not do the same work"):
        whole_job.check_errors(ours, 0.0043)


@pytest.mark.parametrize(
    ("program", "timeout", "message"),
    [("raise OSError('planted')", 60, "(?s)failed.*planted"), ("", 0.2, "took over 0.2 s")],
)
def test_a_failure_or_a_hang_ends_all_commands(program, timeout, message):
    commands = [[sys.executable, "-c", each] for each in (program, "import time; time.sleep(900)")]
    with pytest.raises(RaceError, match=message):
        run_together(commands, os.environ, timeout)
