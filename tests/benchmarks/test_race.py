import json
import os
import re
from dataclasses import replace

import pytest

from benchmarks import report
from benchmarks.contenders import CONTENDERS
from benchmarks.errors import RaceError
from benchmarks.heat import TOLERANCE, Record, check_losses
from benchmarks.race import race
from benchmarks.team import Settings
from benchmarks.workloads import WORKLOADS
from tests.support import jobs

LOCAL = replace(CONTENDERS["kelpdist-local"], layout="one thread")
QUICK = Settings(ranks=2, rounds=1, burst=0.01, timeout=100)
SMALL = replace(QUICK, scale=0.125, batch_size=3)


def faulty(fault, **changes):
    return replace(LOCAL, name="faulty", module="tests.benchmarks.faulty", variant=fault, **changes)


@pytest.fixture(autouse=True)
def no_compilation(monkeypatch):
    monkeypatch.setenv("KELPDIST_DEVICE", "numpy")


@pytest.fixture
def bfloat16_without_torch(monkeypatch):
    monkeypatch.setattr("benchmarks.contenders._DEVICE_PROBES", {})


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


def test_a_wrong_model_is_caught():
    with pytest.raises(RaceError, match=r"(?s)losses on gpt differ by more than 0.0001 .*faulty"):
        race(["gpt"], [LOCAL, faulty("no causal mask")], SMALL)


def test_bfloat16_has_a_wider_check_that_can_fail(bfloat16_without_torch, monkeypatch, capsys):
    rounded = faulty("bfloat16", role="peer")
    monkeypatch.setenv("FAULTY_RATE", "1.05")
    race(["gpt"], [LOCAL, rounded], SMALL)
    printed = capsys.readouterr().out
    assert "× fastest peer (faulty)" in printed
    assert float(re.search(r"agree to (\S+) of their size in bfloat16", printed)[1]) > TOLERANCE

    monkeypatch.setenv("FAULTY_RATE", "2")
    with pytest.raises(RaceError, match=r"losses on gpt differ by more than 0\.0039 "):
        race(["gpt"], [LOCAL, rounded], SMALL)


def test_bfloat16_does_not_widen_the_others_check(bfloat16_without_torch, monkeypatch):
    monkeypatch.setenv("FAULTY_RATE", "1")
    contenders = [LOCAL, faulty("wrong loss"), replace(faulty("bfloat16"), name="rounded")]
    with pytest.raises(RaceError, match=r"losses on gpt differ by more than 0\.0001 "):
        race(["gpt"], contenders, SMALL)


def test_ddp_is_checked_with_the_statistics_of_the_global_batch(tmp_path):
    pytest.importorskip("torch")
    file = tmp_path / "race.json"
    race(["resnet"], [LOCAL, CONTENDERS["ddp"]], SMALL, file)
    ours, ddp = json.loads(file.read_text())["workloads"]["resnet"]["contenders"].values()
    assert ddp["processes"] == 2
    assert ddp["losses"] == pytest.approx(ours["losses"], rel=1e-5)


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
            "kelpdist-local": [1, 1.8, 8],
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
    raced = [title for title in report.HEADLINES if "float32" not in title and "kd." not in title]
    assert lines[2] == f"| workload | {' | '.join(raced)} |"
    assert lines[4] == "| mlp | 3.00 | 2.00 (jax) | 5.00 | 1.90 | 0.90 | 1.70 |  | 0.80 | 0.72 |"
    assert lines[5] == "| tiny |  | 6.00 (jax) |  |  |  |  | 20.00 |  |  |"
    assert lines[-2] == "- twice the ranks × kelpdist: kelpdist-crowded against kelpdist"
    assert CONTENDERS["kelpdist-crowded"].shape(2)[0] == 4


def test_where_bfloat16_wins_the_fastest_peer_in_float32_is_named_too():
    def record(role, seconds, bfloat16=False):
        return Record(role, 1, 1, {}, 1.0, [1.0], [seconds] * 3, bfloat16)

    records = {"kelpdist": record("ours", 2), "torch": record("peer", 4), "jax": record("peer", 3)}
    records["torch-bfloat16"] = record("peer", 1, bfloat16=True)
    headlines = report.summarize(WORKLOADS["mlp"](1, None), records)["headlines"]
    assert headlines["× the fastest peer"]["median"] == 0.5
    assert headlines["× the fastest float32 peer"]["median"] == 1.5
