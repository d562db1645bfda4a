import json
import os
from dataclasses import replace

import pytest

from benchmarks import report
from benchmarks.contenders import CONTENDERS
from benchmarks.errors import RaceError
from benchmarks.heat import Record, check_losses
from benchmarks.race import race
from benchmarks.team import Settings
from benchmarks.workloads import WORKLOADS
from tests.support import jobs

LOCAL = CONTENDERS["kelpdist-local"]
QUICK = Settings(ranks=2, rounds=1, burst=0.01, timeout=100)


def faulty(fault, **changes):
    return replace(LOCAL, name="faulty", module="tests.benchmarks.faulty", variant=fault, **changes)


@pytest.fixture(autouse=True)
def no_compilation(monkeypatch):
    monkeypatch.setenv("KELPDIST_DEVICE", "numpy")


def test_a_race_checks_the_losses_and_reports(tmp_path):
    pytest.importorskip("torch")
    if jobs.launcher() is None:
        pytest.skip("there is no mpirun")
    flags = "--contenders kelpdist,ddp,floor --ranks 2 --scale 0.05 --batch-size 7 --rounds 2"
    file = tmp_path / "race.json"
    done = jobs.run(
        ["-m", "benchmarks.race", "mlp", *flags.split(), "--burst", 0.01, "--json", file]
    )
    result = json.loads(file.read_text())["workloads"]["mlp"]
    ours, ddp, floor = result["contenders"].values()
    assert len(set(ours["losses"])) == 5
    assert ours["losses"] == pytest.approx(ddp["losses"], rel=1e-4)
    assert floor["losses"] is None
    assert (result["batch_size"], ours["processes"], ddp["processes"]) == (7, 2, 2)
    assert {"kelpdist", "torch", "numpy"} <= set(result["versions"])
    assert "| step, ms | × ddp | × fastest peer (ddp) |" in done.stdout
    for name, entry in result["contenders"].items():
        assert len(entry["step_seconds_by_round"]) == 2
        assert f"\n| {name} | " in done.stdout


def test_a_wrong_loss_is_caught_and_an_absent_contender_left_out(capsys):
    absent = replace(LOCAL, name="absent", package="no_such_package")
    with pytest.raises(RaceError, match=r"(?s)losses on tiny differ.*faulty"):
        race(["tiny"], [LOCAL, absent, faulty("wrong loss")], QUICK)
    printed = capsys.readouterr()
    assert printed.out == ""
    assert "Leaving out absent: no_such_package is not installed" in printed.err


@pytest.mark.parametrize("loss", [float("nan"), float("inf")])
def test_a_loss_that_is_not_finite_agrees_with_nothing(loss):
    with pytest.raises(RaceError):
        check_losses("tiny", {"one": [1.0, loss], "other": [1.0, loss]})


@pytest.mark.parametrize(
    ("fault", "timeout", "message"), [("dies", 100, "planted failure"), ("hangs", 2, "no answer")]
)
def test_a_failure_ends_the_race_and_its_processes(fault, timeout, message, tmp_path, monkeypatch):
    monkeypatch.setenv("FAULTY_PIDS", str(tmp_path))
    with pytest.raises(RaceError, match=message):
        race(["mlp"], [faulty(fault, layout="ranks")], replace(QUICK, timeout=timeout))
    for started in tmp_path.iterdir():
        with pytest.raises(ProcessLookupError):
            os.kill(int(started.name), 0)


def test_ratios_are_taken_within_a_round():
    times = {"kelpdist": [1, 2, 10], "ddp": [3, 8, 5], "jax": [2, 4, 30], "floor": [1, 1, 1]}
    records = {n: Record(CONTENDERS[n].role, 2, 1, {}, 1, None, t) for n, t in times.items()}
    result = report.summarize(WORKLOADS["mlp"](1, None), records)
    assert result["baselines"] == {"ddp": "ddp", "fastest peer": "jax"}
    speed = result["contenders"]["kelpdist"]["speed"]
    assert speed["ddp"] == {"median": 3, "low": 1.75, "high": 3.5}
    assert speed["fastest peer"]["median"] == 2


def test_the_overview_gives_each_headline_whose_contenders_ran():
    times = {
        "mlp": {
            "kelpdist": [1, 2, 10],
            "kelpdist-crowded": [2, 2.5, 10],
            "kelpdist-thread": [1.9, 3, 20],
            "ddp": [3, 8, 5],
            "jax": [2, 4, 30],
            "floor": [1, 1, 1],
            "floor-thread": [2, 1.7, 1],
        },
        "tiny": {"kelpdist-local": [1, 1, 2], "torch": [20, 30, 20], "jax": [7, 6, 4]},
    }
    results = report.new_report(QUICK)
    for name, raced in times.items():
        records = {n: Record(CONTENDERS[n].role, 2, 1, {}, 1, None, t) for n, t in raced.items()}
        results["workloads"][name] = report.summarize(WORKLOADS[name](1, None), records)
    lines = report.overview(results).splitlines()
    assert lines[2] == f"| workload | {' | '.join(report.HEADLINES)} |"
    assert lines[4] == "| mlp | 3.00 | 2.00 (jax) | 5.00 | 1.90 | 1.70 |  | 0.80 |"
    assert lines[5] == "| tiny |  | 6.00 (jax) |  |  |  | 20.00 |  |"
    assert CONTENDERS["kelpdist-crowded"].shape(2)[0] == 4
