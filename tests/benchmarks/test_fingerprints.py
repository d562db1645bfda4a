import re
from dataclasses import replace

import pytest

from benchmarks import fingerprints
from benchmarks.workloads import WORKLOADS
from tests.support import jobs


@pytest.fixture(autouse=True)
def no_compilation(monkeypatch):
    monkeypatch.setenv("KELPDIST_DEVICE", "numpy")


def test_the_hash_repeats_despite_dropout_and_sees_a_small_change():
    workload = WORKLOADS["cnn"](0.1, 2)
    nudged = replace(workload, learning_rate=workload.learning_rate * (1 + 1e-5))
    first, other, again = map(fingerprints.fingerprint, (workload, nudged, workload))
    assert first == again
    assert first[0] != other[0]


@pytest.mark.slow
def test_one_rank_prints_a_line_a_workload():
    command = "-m benchmarks.fingerprints tiny resnet --scale 0.1 --batch-size 3"
    printed = jobs.run(command.split(), ranks=2).stdout
    assert re.fullmatch(r"tiny +[0-9a-f]{16} [\d.]+\nresnet +[0-9a-f]{16} [\d.]+\n", printed)


def test_an_unknown_workload_is_refused(capsys):
    with pytest.raises(SystemExit):
        fingerprints.main(["resnet50"])
    assert "there is no workload 'resnet50'" in capsys.readouterr().err
