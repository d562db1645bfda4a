"""Runs commands in a Python environment, and so with the MPI that is installed there."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import jobs

TRAIN = ["--model", "denoising", "--batch-size", 300, "--device", "cpu"]


class MPI:
    def __init__(self, python):
        self.python = str(python)

    @classmethod
    def find(cls, which):
        if which == "installed":
            return cls(sys.executable) if jobs.launcher() else pytest.skip("there is no mpirun")
        other = os.environ.get("KELPDIST_OTHER_MPI_PYTHON")
        return cls(other) if other else pytest.skip("KELPDIST_OTHER_MPI_PYTHON is not set")

    def environment(self, **more):
        path = f"{Path(self.python).parent}{os.pathsep}{os.environ['PATH']}"
        return {**os.environ, "PYTHONPATH": str(jobs.ROOT), "PATH": path, **more}

    def start(self, command, cwd, **env):
        return subprocess.Popen(
            list(map(str, command)),
            cwd=cwd,
            env=self.environment(**env),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def run(self, command, cwd, status=0, timeout=120, **env):
        done = jobs.finish(self.start(command, cwd, **env), timeout)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def launch(self, flags, *arguments):
        return [self.python, "-m", "kelpdist", "launch", *flags, "--", "python", *arguments]


def train(*flags):
    return ["-m", "kelpdist.train", *TRAIN, *flags]


def losses(run):
    return [json.loads(line)["loss"] for line in (run / "metrics.jsonl").read_text().splitlines()]


def fingerprint(done):
    (found,) = re.findall(r"^fingerprint: (\w+)$", done.stdout, re.MULTILINE)
    return found


def saved_steps(run):
    return sorted(int(path.stem[5:]) for path in run.glob("checkpoints/step-*"))


def wait_until_gone(folder):
    jobs.wait_until(lambda: not jobs.processes_in(folder), timeout=30)
