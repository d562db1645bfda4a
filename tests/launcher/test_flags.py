"""What ``kelpdist launch`` would run, and what it refuses before it starts anything."""

import shlex
import sys

import pytest

from kelpdist.cli import main
from kelpdist.launcher.supervisor import Supervisor

MPICH, OPEN_MPI = "HYDRA build details: Version: 4.3", "mpirun (Open MPI) 5.0.1"


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "hosts").write_text("a:2\nb slots=1\n")
    for name in ("SLURM_JOB_ID", "SLURM_NTASKS"):
        monkeypatch.delenv(name, raising=False)


def program(folder, name, body):
    (folder / name).write_text(f"#!/bin/sh\n{body}\n")
    (folder / name).chmod(0o700)
    return str(folder / name)


def launch(tmp_path, version, *arguments):
    mpirun = program(tmp_path, "mpirun", f"[ $1 = --version ] && echo '{version}' || touch started")
    return main(["launch", "--mpirun", mpirun, *arguments])


def test_each_mpi_gets_its_own_flags(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("KELPDIST_TIMEOUT", "5")
    arguments = ["--hostfile", "hosts", "--dry-run", "--", sys.executable, "my job.py", "-n", "9"]
    command = [sys.executable, "my job.py", "-n", "9"]
    assert launch(tmp_path, MPICH, *arguments) == 0
    assert shlex.split(capsys.readouterr().out)[3:] == ["-hosts", "a:2,b:1", "-n", "3", *command]
    assert launch(tmp_path, OPEN_MPI, *arguments) == 0
    line = capsys.readouterr().out
    assert shlex.split(line)[-6:] == ["--host", "a:2,b:1", *command]
    assert "--oversubscribe --bind-to none -n 3" in line and "-x KELPDIST_TIMEOUT" in line
    assert not (tmp_path / "started").exists()


def test_a_slurm_job_gets_a_rank_for_each_task(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "48")
    launch(tmp_path, MPICH, "--dry-run", "true")
    assert " -n 48 " in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-n 2", "Say what to run"),
        ("-n 0 -- true", "at least 1"),
        ("-- train.py", "Put python before it"),
        ("-- no-such-program", "no program 'no-such-program' on PATH"),
        ("--hostfile hosts --resource-info hosts -- true", "not allowed with"),
        ("--env NOT_SET_ANYWHERE -- true", "NOT_SET_ANYWHERE=VALUE"),
        ("--max-restarts 1 -- env python -m kelpdist.train", "--out DIR"),
        ("--max-restarts 1 -- env bin/kelpdist train --epochs 2", "--out DIR"),
        ("-n 2 --min-ranks 1 -- true", "Give one with --hostfile"),
        ("--hostfile hosts --min-ranks 4 -- true", "the job has only 3"),
        ("--hostfile hosts --min-ranks 0 -- true", "at least 1"),
    ],
)
def test_bad_usage(tmp_path, capsys, arguments, message):
    assert launch(tmp_path, MPICH, *arguments.split()) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "started").exists()


@pytest.mark.parametrize(("config", "status"), [('out = "run"', 0), ("epochs = 2", 2)])
def test_the_run_folder_for_restarts_may_come_from_a_config_file(tmp_path, config, status):
    (tmp_path / "job.toml").write_text(config)
    command = [sys.executable, "-m", "kelpdist.train", "--config=job.toml"]
    assert launch(tmp_path, MPICH, "--max-restarts", "1", "--dry-run", *command) == status


def test_open_mpi_losing_a_host_is_a_failure_though_it_exits_with_0(tmp_path, capsys):
    lost = "printf 'PRTE has lost comm' >&2; sleep 0.1; echo 'unication with a remote daemon.' >&2"
    mpirun = program(tmp_path, "mpirun", f"[ $1 = --version ] && echo '{OPEN_MPI}' && exit; {lost}")
    assert main(["launch", "--mpirun", mpirun, "true"]) == 1
    assert "lost communication" in capsys.readouterr().err


def test_an_unknown_launcher(tmp_path, capsys):
    assert launch(tmp_path, "Acme MPI 1.0", "true") == 1
    assert "neither MPICH nor Open MPI" in capsys.readouterr().err


def test_every_bad_host_is_named(tmp_path, capsys, monkeypatch):
    (folder := tmp_path / "it's a $folder; really").mkdir()
    monkeypatch.chdir(folder)
    (tmp_path / "hosts").write_text("good\ndown1\nbare\ndown2\n")
    body = f"""case $3 in
        down*) echo 'No route to host' >&2; exit 255;;
        bare) exec sh -c "$(echo "$4" | sed 's|{sys.executable}|/absent|')";;
    esac; exec sh -c "$4" """
    flags = ["--hostfile", "../hosts", "--ssh", program(tmp_path, "ssh", body)]
    assert launch(tmp_path, MPICH, *flags, sys.executable) == 1
    assert capsys.readouterr().err.splitlines()[1:-1] == [
        "  down1, down2: unreachable (No route to host)",
        f"  bare: has no {sys.executable}",
    ]
    assert not (folder / "started").exists()


def test_min_ranks_in_a_schedulers_job_needs_leave_to_use_ssh(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    flags = ["--hostfile", "hosts", "--min-ranks", "1", "--dry-run"]
    assert launch(tmp_path, MPICH, *flags, "true") == 2
    assert "add --ssh ssh" in capsys.readouterr().err
    assert launch(tmp_path, MPICH, *flags, "--ssh", program(tmp_path, "ssh", ""), "true") == 0


@pytest.mark.parametrize(
    ("flags", "dead", "starts", "said"),
    [
        ("", ["", "b", ""], ["a:2,b:1"] * 2, "or pass --min-ranks"),
        ("--min-ranks 2", ["", "b"], ["a:2,b:1", "a:2"], "2 of 3 ranks, without:\n  b: unreach"),
        ("--min-ranks 2", ["b", ""], ["a:2", "a:2,b:1"], "all hosts are back"),
        ("--min-ranks 2", ["", "a", "b"], ["a:2,b:1", "a:2"], "Only 1 of 3 ranks can start"),
        ("--min-ranks 1", ["", "a", ""], ["a:2,b:1", "b:1", "b:1,a:2"], "moves from a to b"),
        ("--min-ranks 1 -n 1", ["", "a"], ["a:1", "b:1"], "1 of 1 ranks, without:\n  a: "),
    ],
    ids=["by default", "a death", "a return", "too few", "the first host", "a spare host"],
)
def test_the_hosts_of_each_start(tmp_path, capsys, monkeypatch, flags, dead, starts, said):
    """The job always fails. ``dead`` names the host that is down at each try."""
    first, *later = dead
    (tmp_path / "dead").write_text(first)
    monkeypatch.setattr(
        Supervisor, "pause", lambda *_: (tmp_path / "dead").write_text(later.pop(0))
    )
    ssh = program(tmp_path, "ssh", '[ "$3" != "$(cat dead)" ] || exit 255')
    body = f"""[ $1 = --version ] && echo '{MPICH}' && exit; echo "$6 $8" >> starts; exit 1"""
    flags = [*flags.split(), "--hostfile", "hosts", "--ssh", ssh, "--max-restarts", str(len(later))]
    assert main(["launch", "--mpirun", program(tmp_path, "mpirun", body), *flags, "true"]) == 1
    ranks = [sum(int(host[2:]) for host in start.split(",")) for start in starts]
    lines = (tmp_path / "starts").read_text().splitlines()
    assert lines == [f"{start} {count}" for start, count in zip(starts, ranks, strict=True)]
    assert said in capsys.readouterr().err
