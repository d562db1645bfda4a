"""Starts real processes, alone or under mpirun, and never waits for them forever."""

import contextlib
import functools
import os
import shutil
import signal
import subprocess
import sys
import textwrap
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


def run(arguments, ranks=None, cwd=None, env=None, timeout=120, check=True):
    done = finish(start(arguments, ranks, cwd, env), timeout)
    if check:
        assert done.returncode == 0, done.stdout + done.stderr
    return done


def run_script(source, folder, ranks=None, **options):
    """Write ``source`` to ``folder/job.py``, and run it there."""
    (folder / "job.py").write_text(textwrap.dedent(source).lstrip("\n"))
    return run(["job.py"], ranks, cwd=folder, **options)
