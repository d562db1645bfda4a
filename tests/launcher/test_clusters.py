"""What schedulers, containers and each MPI do to a job."""

import os
import shutil
import signal
import subprocess

import pytest

from kelpdist import cli
from kelpdist.comm import launcher
from kelpdist.launcher import mpirun
from tests.support import jobs

TASK = {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "8", "SLURM_PTY_PORT": "4711"}


@pytest.mark.parametrize(
    ("task", "more", "size"),
    [
        ("shell", {}, None),
        ("shell", {"PMI_RANK": "0", "PMI_SIZE": "8"}, None),
        ("shell", {"PMI_RANK": "0", "PMI_SIZE": "2", "MPI_LOCALNRANKS": "2"}, 2),
        ("script of another srun", {}, 8),
        ("this process", {}, 8),
    ],
)
def test_a_shell_from_srun_is_no_job(task, more, size, monkeypatch):
    _, terminal = ends = os.openpty()
    stdin = terminal if task == "shell" else subprocess.DEVNULL
    with subprocess.Popen(["sleep", "60"], stdin=stdin) as other:
        pid = os.getpid() if task == "this process" else other.pid
        monkeypatch.setattr(os, "environ", TASK | more | {"SLURM_TASK_PID": str(pid)})
        found = launcher.position(), launcher.is_parallel()
        other.kill()
    list(map(os.close, ends))
    assert found == (size and (0, size), bool(size))


def fake_launcher(path, says):
    path.write_text(f"#!/bin/sh\necho '{says}'\n")
    path.chmod(0o755)
    return str(path)


def test_intels_shell_script_is_passed_over(tmp_path):
    script, hydra = (
        fake_launcher(tmp_path / name, "Intel(R) MPI Library, Version 2021.19")
        for name in ("mpirun", "mpiexec.hydra")
    )
    assert mpirun.find_mpirun(script).program == hydra


@pytest.mark.parametrize(("launchers", "uses_ssh"), [("ssh slurm", True), ("ssh pbs", False)])
def test_in_a_pbs_job(launchers, uses_ssh, tmp_path, monkeypatch, capsys):
    (tmp_path / "nodes").write_text("a\na\nb\n")
    monkeypatch.setenv("PBS_JOBID", "1")
    monkeypatch.setenv("PBS_NODEFILE", str(tmp_path / "nodes"))
    program = fake_launcher(tmp_path / "mpirun", f"HYDRA\nLaunchers available: {launchers}")
    assert cli.main(["launch", "--mpirun", program, "--dry-run", "--", "true"]) == 0
    line = capsys.readouterr().out
    assert "-hosts a:2,b:1 -n 3" in line and ("ServerAliveInterval" in line) == uses_ssh


@pytest.mark.slow
def test_ctrl_c_to_the_launcher_can_be_caught_by_the_ranks(mpi, tmp_path):
    program = """
        import pathlib
        import kelpdist as kd
        step, sess = kd.Variable(0).assign_add(1), kd.Session(device="numpy")
        try:
            while True:
                if sess.run(step) == 5:
                    pathlib.Path("training").touch()
        except KeyboardInterrupt:
            kd.Saver().save(sess, "model")
    """
    job = mpi.start(mpi.launch(["-n", 2], *jobs.script(program, tmp_path)), tmp_path)
    jobs.wait_until((tmp_path / "training").exists, job)
    job.send_signal(signal.SIGINT)
    done = jobs.finish(job, 60)
    assert (tmp_path / "model.safetensors").exists() and "Traceback" not in done.stderr


@pytest.mark.slow
def test_a_killed_rank_is_put_down_to_memory(mpi, tmp_path):
    job = mpi.start(mpi.launch(["-n", 2], "-c", "import os; os.kill(os.getpid(), 9)"), tmp_path)
    assert jobs.finish(job).stderr.count("when memory runs out") == 1


@pytest.mark.slow
def test_too_little_shared_memory_for_mpi_is_no_bus_error(mpi, tmp_path):
    if not shutil.which("unshare") or subprocess.run(["unshare", "-mn", "true"]).returncode:
        pytest.skip("making network namespaces takes root")
    small = [
        "unshare",
        "-m",
        "sh",
        "-c",
        'mount -t tmpfs -o size=4m tmpfs /dev/shm && exec "$@"',
        "-",
    ]
    line = mpi.launch(["-n", 2], "-c", "import kelpdist as kd; kd.print(kd.size())")
    done = jobs.finish(mpi.start([*small, *line], tmp_path))
    # Open MPI needs less.
    assert done.stdout == "2\n" or done.stderr.count("4 MiB is free. Make room") == 1
    assert "Bus error" not in done.stdout + done.stderr
