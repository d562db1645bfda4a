import time

import pytest

from benchmarks import gpu_check
from benchmarks.contenders import Contender
from benchmarks.errors import RaceError
from benchmarks.heat import Record
from tests.support.opencl import pretend

SOME_TESTS = """
import pytest

def test_good(): pass
def test_bad(): assert False
def test_absent(): pytest.skip()
"""


@pytest.mark.slow
def test_the_tests_that_fail_are_named(tmp_path):
    (tmp_path / "test_some.py").write_text(SOME_TESTS)
    row = gpu_check.tests_row([str(tmp_path), "-n", "0"], 100)
    assert row == ("1 passed, 1 skipped, 1 failed: test_bad", False)


@pytest.mark.usefixtures("opencl")
def test_one_table_even_if_pytorch_has_no_gpu_and_a_race_fails(monkeypatch, capsys):
    def run_heat(name, contenders, settings):
        if name == "lstm":
            raise RaceError("The losses differ:\n1 2")
        seconds = zip(contenders, (0.002, 0.005), strict=True)
        return {x.name: Record(x.role, 1, 1, {"torch": "2"}, 1, None, [t]) for x, t in seconds}

    pretend(monkeypatch, {"kind": "GPU"})
    monkeypatch.setattr(gpu_check, "run_heat", run_heat)
    monkeypatch.setattr(gpu_check, "tests_row", lambda *_: ("9 passed", True))
    monkeypatch.setattr(Contender, "missing", lambda self: "a GPU" * (self.variant == "gpu"))
    assert gpu_check.main([]) == 1
    table = capsys.readouterr().out
    assert "| PyTorch on the processor, ms |" in table and "| 9 passed |" in table
    assert "| gpt, batch × 16 | 2 | 5 | 2.50 |  |  |" in table
    assert "| lstm |  |  |  |  | The losses differ: |" in table


def test_a_race_ends_at_the_deadline(monkeypatch):
    monkeypatch.setattr(gpu_check, "run_heat", lambda *_: time.sleep(100))
    for seconds in (0, 0.01):
        cells = gpu_check.heat_cells("mlp", 1, "torch", time.monotonic() + seconds)
        assert cells == ([], "The time ran out.")
