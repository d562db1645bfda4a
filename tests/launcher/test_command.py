"""``kelpdist launch`` with real jobs: arguments, signals, restarts and the scripts around it."""

import json
import os
import signal

import pytest

from tests.launcher.mpis import TRAIN, losses, saved_steps, train, wait_until_gone
from tests.support import jobs

SHOW = """
import json, os, sys
rank = os.environ.get("PMI_RANK") or os.environ["OMPI_COMM_WORLD_RANK"]
with open(f"rank{rank}", "w") as file:
    json.dump([sys.argv[1:], os.environ.get("NOTE"), os.environ.get("KELPDIST_DEVICE")], file)
"""


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize("odd", [[], [":", "two"]], ids=["plain", "colon"])
def test_arguments_and_devices_arrive_as_given(mpi, tmp_path, odd):
    words = ["a b", "", "$HOME;'\"*", "--mca", "x", "y", "-n", "--", *odd]
    (tmp_path / "devices").write_text("localhost:2,0\n")
    flags = ["--resource-info", "devices", "--env", "NOTE=it's $5; a=b"]
    mpi.run(mpi.launch(flags, "-c", SHOW, *words), tmp_path)
    assert [json.loads(path.read_text()) for path in sorted(tmp_path.glob("rank*"))] == [
        [words, "it's $5; a=b", "opencl:2"],
        [words, "it's $5; a=b", "opencl:0"],
    ]


def test_the_example_hostfile_suits_plain_mpirun(mpi, tmp_path):
    hosts = ["-n", 2, "--hostfile", jobs.ROOT / "hostfile.example"]
    as_root = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    command = ["mpirun", *hosts, "python", "-c", "import kelpdist as kd; kd.print(kd.size())"]
    assert mpi.run(command, tmp_path, **as_root).stdout == "2\n"


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGTERM, 75), slow(signal.SIGUSR1, 75), slow(signal.SIGINT, 130)]
)
def test_a_signal_saves_and_is_no_reason_to_restart(mpi, tmp_path, number, status):
    command = train("--epochs", 1000, "--out", "run")
    job = mpi.start(mpi.launch(["-n", 2, "--max-restarts", 2], *command), tmp_path)
    jobs.wait_until(lambda: saved_steps(tmp_path / "run"), job)
    os.killpg(job.pid, number)  # As a terminal does.
    done = jobs.finish(job)
    assert f"saved after step {saved_steps(tmp_path / 'run')[-1]}." in done.stderr
    assert done.returncode == status and "Restart" not in done.stderr
    wait_until_gone(tmp_path)


@pytest.mark.parametrize("numbers", [[signal.SIGINT] * 2, [signal.SIGKILL]], ids=["twice", "kill"])
def test_ranks_that_ignore_signals_are_ended(mpi, tmp_path, numbers):
    deaf = """
        import pathlib, signal, time, kelpdist as kd
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
            signal.signal(number, lambda *_: pathlib.Path("heard").touch())
        kd.rank(), pathlib.Path("ready").touch(), time.sleep(100)
    """
    job = mpi.start(mpi.launch(["-n", 2], *jobs.script(deaf, tmp_path)), tmp_path)
    for number, cue in zip(numbers, ["ready", "heard"], strict=False):
        jobs.wait_until((tmp_path / cue).exists, job)
        job.send_signal(number)
    assert jobs.finish(job, 30).returncode in (130, -signal.SIGKILL)
    wait_until_gone(tmp_path)


@pytest.mark.slow
def test_a_restart_goes_on_to_the_same_result(mpi, tmp_path):
    mpi.run(["python", *train("--epochs", 10, "--out", "whole")], tmp_path)
    command = train("--epochs", 10, "--out", "run")
    job = mpi.start(mpi.launch(["-n", 2, "--max-restarts", 1], *command), tmp_path)
    jobs.wait_until(lambda: saved_steps(tmp_path / "run"), job)
    os.kill(jobs.ranks_in(tmp_path)[1], signal.SIGKILL)
    done = jobs.finish(job)
    assert done.returncode == 0 and "Restart 1 of 1" in done.stderr and "Resuming" in done.stderr
    assert losses(tmp_path / "run") == losses(tmp_path / "whole")


@pytest.mark.parametrize(("status", "starts"), [(3, 2), slow(2, 1), (75, 1), slow(130, 1)])
def test_only_failures_are_restarted(mpi, tmp_path, status, starts):
    source = f"open('starts', 'a').write('x'); raise SystemExit({status})"
    mpi.run(mpi.launch(["-n", 1, "--max-restarts", 1], "-c", source), tmp_path, status)
    assert (tmp_path / "starts").read_text() == "x" * starts


@pytest.mark.slow
def test_the_scripts_for_one_machine_and_for_ssh(mpi, tmp_path):
    scripts, flags = jobs.ROOT / "launch", [*TRAIN, "--epochs", 1]
    done = mpi.run([scripts / "local.sh", *flags, "--out", "a b"], tmp_path, RANKS="3")
    assert "3 ranks" in done.stdout
    mpi.run([scripts / "ssh.sh", jobs.ROOT / "hostfile.example", "c d", *flags], tmp_path)
    assert losses(tmp_path / "a b") == losses(tmp_path / "c d")


@pytest.mark.slow
def test_the_pbs_script_submits_itself_again_when_paused(mpi, tmp_path):
    """With a stand-in for qsub, and a time limit that ends at once."""
    script = (jobs.ROOT / "launch/pbs.sh").read_text().replace("03:50:00", "0.01")
    for name, text in {"job.sh": script, "qsub": '#!/bin/sh\necho "$@" > submitted'}.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o700)
    pbs = {"PBS_O_WORKDIR": str(tmp_path), "PBS_NODEFILE": str(jobs.ROOT / "hostfile.example")}
    mpi.run([tmp_path / "job.sh"], "/", PATH=f"{tmp_path}:{mpi.environment()['PATH']}", **pbs)
    assert saved_steps(tmp_path / "runs/pbs")
    assert (tmp_path / "submitted").read_text() == f"{tmp_path / 'job.sh'}\n"
