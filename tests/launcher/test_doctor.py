"""``kelpdist doctor`` on sound and on broken set-ups."""

import re
import sys

from kelpdist.launcher import diagnostics, self_test
from kelpdist.launcher.diagnostics import Level
from kelpdist.optimizers import SGD
from tests.support import jobs

DOCTOR = ["python", "-m", "kelpdist", "doctor"]


def test_alone_it_tries_a_job_too(mpi, tmp_path):
    report = mpi.run(DOCTOR, tmp_path).stdout
    for topic in ("MPI library", "launcher", "binding", "threads", "BLAS", "C compiler", "OpenCL"):
        assert re.search(rf"^{topic} +\S", report, re.M)
    assert "passed in one process" in report and "passed on 2 ranks" in report
    assert "no faults" in report


def test_in_a_job_each_thing_is_said_once_and_differences_are_shown(mpi, tmp_path):
    source = """
        import os, sys, kelpdist as kd, kelpdist.cli
        if kd.rank() == 2:
            os.environ["CC"] = "no-such-compiler"
        os.environ["KELPDIST_DEVICE"] = "numpy"
        sys.exit(kelpdist.cli.main(["doctor"]))
    """
    report = mpi.run(mpi.launch(["-n", 3], *jobs.script(source, tmp_path)), tmp_path).stdout
    assert re.search(
        r"^C compiler +ranks 0-1: /.*\n +rank 2: none.*\n +warning: .*CC=no-such", report, re.M
    )
    assert report.count("MPI library") == report.count("passed on 3 ranks") == 1
    assert re.search(r"^device +`auto` means numpy$", report, re.M)


def test_no_mpi_is_only_a_warning(installed_mpi, tmp_path):
    done = installed_mpi.run(
        DOCTOR, tmp_path, MPI4PY_LIBMPI="/absent/libmpi.so", KELPDIST_DEVICE="numpy"
    )
    assert "`pip install mpich`" in done.stdout and "passed in one process" in done.stdout


def test_an_unknown_device_is_a_fault(installed_mpi, tmp_path):
    done = installed_mpi.run(DOCTOR, tmp_path, status=1, KELPDIST_DEVICE="abacus")
    assert re.search("FAULT: +Unknown device 'abacus'", done.stdout) and "1 fault," in done.stdout


def test_a_launcher_of_another_mpi_is_a_fault(tmp_path, monkeypatch):
    (mpirun := tmp_path / "mpirun").write_text("#!/bin/sh\necho 'mpirun (Open MPI) 4.1.4'")
    mpirun.chmod(0o700)
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    assert [each.level for each in diagnostics._launchers(is_open_mpi=False)] == [Level.FAULT]
    assert [each.level for each in diagnostics._launchers(is_open_mpi=True)] == [Level.FINE]


def test_the_self_test_notices_wrong_arithmetic(monkeypatch):
    monkeypatch.setenv("KELPDIST_DEVICE", "numpy")
    assert self_test.self_test().level == Level.FINE
    monkeypatch.setattr(self_test, "SGD", lambda rate: SGD(rate * 1.01))
    assert self_test.self_test().level == Level.FAULT


def test_spans():
    assert diagnostics.spans([0, 1, 2, 3, 8, 10, 11]) == "0-3,8,10-11"
