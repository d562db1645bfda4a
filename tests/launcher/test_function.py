"""``kd.launch``, from a script and from a notebook."""

import os
import signal
import sys
import tempfile
import threading

import numpy as np
import pytest

import kelpdist as kd
from kelpdist.errors import ArgumentError, RankError
from tests.launcher.mpis import wait_until_gone
from tests.support import jobs


@pytest.fixture(autouse=True)
def leaves_nothing(tmp_path, monkeypatch):
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setattr(tempfile, "tempdir", None)
    monkeypatch.chdir(tmp_path)
    yield
    wait_until_gone(tmp_path)
    assert not list(temporary.glob("kelpdist-*"))


def test_a_script_launches_twice_and_then_fails(mpi, tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/beside.py").write_text("FACTOR = 7\nclass Odd(Exception): pass")
    source = """
        import sys, kelpdist as kd

        def scaled(by):
            import beside
            print("größe", kd.size(), sys.argv[1])
            return beside.FACTOR * by + kd.rank()

        def fail():
            import beside
            total = kd.Variable(0.0)
            if kd.rank() == 1:
                raise beside.Odd("on one rank")
            kd.Session(device="numpy").run(kd.assign_add(total, 1.0))

        print(kd.launch(lambda: scaled(2), n=2), kd.launch(lambda: scaled(3), n=1))
        kd.launch(fail, n=2)
    """
    jobs.script(source, tmp_path / "project")
    done = mpi.run(["python", "project/job.py", "flag"], tmp_path, status=1)
    assert done.stdout.splitlines() == ["größe 2 flag", "größe 2 flag", "größe 1 flag", "14 21"]
    assert "rank 1 of 2" in done.stderr and 'job.py", line 12, in fail' in done.stderr
    assert done.stderr.endswith("\nbeside.Odd: on one rank\n")


def test_a_closure_gives_the_one_process_result(installed_mpi):
    x = np.random.default_rng(0).normal(size=(10, 3))

    def train():
        model = kd.Sequential([kd.layers.Dropout(0.3), kd.layers.Dense(1)])
        model.compile("sgd", "mse", device="numpy")
        model.fit(x, x[:, :1], batch_size=5, epochs=2, verbose=0)
        return model.get_weights()[0]

    kd.set_seed(5)
    np.testing.assert_allclose(kd.launch(train, n=3), train(), rtol=1e-5)


def test_output_comes_while_the_job_runs(installed_mpi, tmp_path, monkeypatch):
    class Reader:
        def write(self, text):
            if "waiting" in text:
                modes = [path.stat().st_mode & 0o777 for path in tmp_path.glob("*/kelpdist-*")]
                (tmp_path / ("seen" if modes == [0o700] else "not private")).touch()

        def flush(self):
            pass

    def talk():
        print("waiting")
        jobs.wait_until(lambda: os.path.exists("seen"), timeout=20)
        return "answered"

    monkeypatch.setattr(sys, "stdout", Reader())
    assert kd.launch(talk, n=2) == "answered"


def raise_what_cannot_be_copied():
    raise ValueError("held", threading.Lock())


@pytest.mark.parametrize(
    ("fn", "error", "message"),
    [
        (threading.Lock, ArgumentError, "result cannot be copied back"),
        (raise_what_cannot_be_copied, RankError, r"Rank 0 failed: ValueError: \('held'"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), RankError, "no rank raised an exception"),
        (lambda: kd.launch(print, n=2), RankError, "a rank of one already"),
        (lambda: sys.exit(3), SystemExit, "3"),
        (threading.Lock().locked, ArgumentError, "Cannot send the function"),
        (0.25, ArgumentError, r"Pass train, not train\(\)"),
    ],
)
def test_failures(installed_mpi, fn, error, message):
    with pytest.raises(error, match=message):
        kd.launch(fn, n=2)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_ranks_and_then_the_caller(mpi, tmp_path, number):
    source = """
        import pathlib, time, kelpdist as kd
        kd.launch(lambda: (pathlib.Path(f"ready{kd.rank()}").touch(), time.sleep(100)), n=2)
    """
    job = mpi.start(["python", *jobs.script(source, tmp_path)], tmp_path)
    jobs.wait_until(lambda: len(list(tmp_path.glob("ready*"))) == 2, job)
    os.killpg(job.pid, number)
    done = jobs.finish(job, 30)
    assert done.returncode == -number
    assert ("KeyboardInterrupt" in done.stderr) == (number == signal.SIGINT)


@pytest.mark.slow
def test_in_a_jupyter_kernel(installed_mpi, tmp_path):
    pytest.importorskip("ipykernel")
    from jupyter_client.manager import start_new_kernel

    environment = installed_mpi.environment(IPYTHONDIR=str(tmp_path / "ipython"))
    kernel, client = start_new_kernel(cwd=tmp_path, env=environment)

    def cell(code, on_print=lambda: None):
        printed = []

        def hear(message):
            if message["msg_type"] == "stream":
                printed.append(message["content"]["text"])
                on_print()

        reply = client.execute_interactive(code, output_hook=hear, timeout=60, stop_on_error=False)
        return reply["content"], "".join(printed)

    try:
        cell("import time, kelpdist as kd")
        cell("def f(k):\n    print('rank', kd.rank())\n    return 6 // k")
        for k in (2, 3):
            _, printed = cell(f"print(kd.launch(lambda: f({k}), n=2))")
            assert sorted(printed.splitlines()) == [str(6 // k), "rank 0", "rank 1"]
        reply, _ = cell("kd.launch(lambda: f(0), n=2)")
        assert reply["ename"] == "ZeroDivisionError"
        assert "return 6 // k" in "".join(reply["traceback"])
        sleeper = "kd.launch(lambda: (kd.print('asleep'), time.sleep(100)), n=2)"
        once = iter([kernel.interrupt_kernel])
        reply, _ = cell(sleeper, on_print=lambda: next(once, lambda: None)())
        assert reply["ename"] == "KeyboardInterrupt" and not jobs.ranks_in(tmp_path)
        assert cell("print(kd.launch(kd.size, n=3))")[1] == "3\n"
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)
