"""Starts real processes, alone or under mpirun, and never waits for them forever."""

import contextlib
import functools
import os
import re
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@functools.cache
def launcher():
    """The mpirun beside this Python, or else the system's, with the flags that it needs."""
    beside = str(Path(sys.executable).parent)
    mpirun = shutil.which("mpirun", path=beside) or shutil.which("mpirun")
    if mpirun is None:
        return None
    version = subprocess.run([mpirun, "--version"], capture_output=True, text=True, timeout=30)
    is_open_mpi = "open-mpi" in version.stdout or "Open MPI" in version.stdout
    return [mpirun, *(["--allow-run-as-root", "--oversubscribe"] if is_open_mpi else [])]


def start(arguments, ranks=None, cwd=None, env=None):
    """Start ``python arguments`` in a process group of its own; under mpirun if given ``ranks``."""
    command = [sys.executable, *map(str, arguments)]
    if ranks is not None:
        if launcher() is None:
            pytest.skip("there is no mpirun")
        command = [*launcher(), "-n", str(ranks), *command]
    return subprocess.Popen(
        command,
        cwd=cwd,
        env={**os.environ, "PYTHONPATH": str(ROOT), **(env or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def finish(job, timeout=120):
    try:
        stdout, stderr = job.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        for how in (signal.SIGTERM, signal.SIGKILL):
            with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(job.pid, how)
                job.wait(5)
        pytest.fail(f"{job.args} still ran after {timeout} s:\n{job.communicate(timeout=10)[1]}")
    return subprocess.CompletedProcess(job.args, job.returncode, stdout, stderr)


def is_open_mpi():
    return "--oversubscribe" in (launcher() or ())


def processes_in(folder):
    """The live processes that were started in ``folder``: a test's own jobs, and no others."""
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (entry / "cwd").readlink() == folder.resolve() and int(entry.name) != os.getpid():
                found.append(int(entry.name))
    return found


def ranks_in(folder):
    """The process of each rank of the job in ``folder``, by rank."""
    ranks = {}
    for pid in processes_in(folder):
        with contextlib.suppress(OSError):
            environment = Path(f"/proc/{pid}/environ").read_bytes()
            if told := re.search(rb"(?:^|\0)(?:PMI|OMPI_COMM_WORLD)_RANK=(\d+)", environment):
                ranks.setdefault(int(told[1]), pid)
    return ranks


def wait_until(condition, job=None, timeout=90):
    deadline = time.monotonic() + timeout
    while not condition():
        if job is not None and (job.poll() is not None or time.monotonic() > deadline):
            pytest.fail(f"The job never got that far:\n{finish(job, 1).stderr}")
        assert time.monotonic() <= deadline
        time.sleep(0.002)


def run(arguments, ranks=None, cwd=None, env=None, timeout=120, check=True):
    done = finish(start(arguments, ranks, cwd, env), timeout)
    if check:
        assert done.returncode == 0, done.stdout + done.stderr
    return done


def script(source, folder):
    (folder / "job.py").write_text(textwrap.dedent(source).lstrip("\n"))
    return ["job.py"]


def run_script(source, folder, ranks=None, **options):
    """Write ``source`` to ``folder/job.py``, and run it there."""
    return run(script(source, folder), ranks, cwd=folder, **options)
