"""Whatever ends one rank ends the job, says why once, and leaves no process behind."""

import os
import signal
import sys

import pytest

from tests.support import jobs

SCRIPT = """
import ctypes, os, pathlib, signal, sys, threading, time
import kelpdist as kd
rank = int(os.environ.get("PMI_RANK") or os.environ["OMPI_COMM_WORLD_RANK"])

def main():
    if rank == 1:
        {before}
    else:
        {others}
    step = kd.Variable(0).assign_add(1)
    sess = kd.Session(device="numpy")
    while True:
        if sess.run(step) == 5 and rank == 1:
            pathlib.Path("training").touch()
            {during}

main()
"""


def source(before="pass", during="pass", others="pass"):
    return SCRIPT.format(before=before, during=during, others=others)


def ended(job, folder):
    done = jobs.finish(job, timeout=40)
    assert done.returncode != 0
    jobs.wait_until(lambda: not jobs.processes_in(folder), timeout=10)
    return done


PLANTED, THREAD = 'raise ValueError("planted")', "threading.Thread(target=time.sleep, args=[999])"
# What happens, and what must be said exactly once.
ENDINGS = {
    "exception": ({"during": PLANTED}, ["rank 1 failed", "line 15", "ValueError: planted"]),
    "exit 3": ({"during": "sys.exit(3)"}, ["rank 1 left", "line 15", "SystemExit: 3"]),
    "exit with a message": ({"during": "exit('bad ' + 'input')"}, ["rank 1 left", "bad input"]),
    "exit 0": ({"during": "sys.exit(0)"}, ["rank 1: has exited", "line 15,", "ranks 0, 2: run("]),
    "raise SystemExit": ({"during": "raise SystemExit(2)"}, ["rank 1: has exited"]),
    "return": ({"during": "return"}, ["rank 1: has reached the end of the program"]),
    "kill": ({"during": "os.kill(os.getpid(), signal.SIGKILL)"}, []),
    "crash": ({"during": "ctypes.string_at(0)"}, ["line 15 in main"]),
    "exception beside a thread": ({"during": f"{THREAD}.start(); {PLANTED}"}, ["rank 1 failed"]),
    "exit 3 beside a thread": ({"during": f"{THREAD}.start(); sys.exit(3)"}, ["rank 1 left"]),
    "exception before MPI": ({"before": PLANTED}, ["rank 1 failed", "ValueError: planted"]),
    "exit 1 before MPI": ({"before": "sys.exit(1)"}, ["rank 1 left", "line 7, in main"]),
    "exit 0 before MPI": ({"before": "sys.exit(0)"}, ["rank 1: has exited", "line 7, in main"]),
    "return before MPI": ({"before": "return"}, ["rank 1: has reached the end of the program"]),
    "exception while the others are busy": (
        {"before": f"kd.rank(); {PLANTED}", "others": "kd.rank(); time.sleep(999)"},
        ["rank 1 failed", "ValueError: planted"],
    ),
    "exception while the others have not started MPI": (
        {"before": PLANTED, "others": "time.sleep(999)"},
        ["rank 1 failed", "ValueError: planted"],
    ),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_one_rank_ends_the_job(ending, tmp_path):
    actions, said = ENDINGS[ending]
    job = jobs.start(jobs.script(source(**actions), tmp_path), 3, tmp_path)
    stderr = ended(job, tmp_path).stderr
    assert [stderr.count(words) for words in said] == [1] * len(said), stderr


def test_ctrl_c_ends_the_job(tmp_path):
    job = jobs.start(jobs.script(source(), tmp_path), 3, tmp_path)
    jobs.wait_until((tmp_path / "training").exists, job)
    job.send_signal(signal.SIGINT)
    assert ended(job, tmp_path).stderr.count("Traceback") <= 1


def test_ctrl_c_in_fit_can_be_caught_on_every_rank(tmp_path):
    program = """
        import pathlib
        import numpy as np
        import kelpdist as kd

        class Touch(kd.callbacks.Callback):
            def on_epoch_end(self, epoch, logs):
                pathlib.Path("training").touch()

        x, model = np.ones((64, 50)), kd.Sequential([kd.layers.Dense(50)])
        model.compile(loss="mse", device="numpy")
        try:
            model.fit(x, x, 8, 10**6, verbose=0, callbacks=[Touch()])
        except KeyboardInterrupt:
            model.evaluate(x, x)
            model.save("model")
    """
    job = jobs.start(jobs.script(program, tmp_path), 3, tmp_path)
    jobs.wait_until((tmp_path / "training").exists, job)
    os.kill(jobs.ranks_in(tmp_path)[1], signal.SIGINT)
    assert jobs.finish(job, 40).returncode == 0 and (tmp_path / "model").exists()


def test_exits_that_leave_no_rank_waiting_are_quiet(tmp_path):
    program = """
        import sys
        import kelpdist as kd
        try:
            sys.exit(9)
        except SystemExit:
            pass
        sess, one = kd.Session(device="numpy"), kd.constant(1)
        if kd.rank() == 0:
            sess.run(one)
            sys.exit(7)
    """
    done = jobs.run_script(program, tmp_path, ranks=2, check=False)
    assert done.returncode == 7 and "kelpdist" not in done.stderr


def test_a_call_on_one_of_two_hosts_leaves_no_message_unread(tmp_path):
    program = """
        import kelpdist as kd
        sess, count = kd.Session(device="numpy"), kd.Variable(0)
        sess.run(step := count.assign_add(1))
        if kd.rank() == 0:
            print(sess.run(count))
        sess.run(step)
    """
    done = jobs.run_script(program, tmp_path, ranks=2, env={"MPIR_CVAR_NUM_CLIQUES": "2"})
    assert (done.stdout, done.stderr) == ("1\n", "")


def test_a_late_rank_is_reported_and_then_times_out(tmp_path):
    job = jobs.start(
        jobs.script(source(during="time.sleep(999)"), tmp_path),
        3,
        tmp_path,
        env={"KELPDIST_TIMEOUT": "4"},
    )
    stderr = ended(job, tmp_path).stderr
    assert stderr.count("s for rank 1 at step 6, in run([assign]) at job.py:13.") == 2, stderr
    assert stderr.count("The job ends after 4 s") == stderr.count("past the time-out") == 1


@pytest.mark.slow
def test_a_frozen_rank_times_out(tmp_path):
    job = jobs.start(jobs.script(source(), tmp_path), 2, tmp_path, {"KELPDIST_TIMEOUT": "4"})
    jobs.wait_until((tmp_path / "training").exists, job)
    os.kill(jobs.ranks_in(tmp_path)[0], signal.SIGSTOP)
    assert "for rank 0 at step" in ended(job, tmp_path).stderr


def test_a_rank_that_never_starts_mpi_times_out(tmp_path):
    script = jobs.script(source(before="time.sleep(999)"), tmp_path)
    job = jobs.start(script, 2, tmp_path, {"KELPDIST_TIMEOUT": "2"})
    assert "past the time-out" in ended(job, tmp_path).stderr


@pytest.mark.slow
def test_a_rank_in_a_call_of_its_own_or_after_the_end_is_not_late(tmp_path):
    program = """
        import time
        import kelpdist as kd
        from kelpdist.graph.primitive import Primitive

        slow = Primitive("slow", lambda x: x.shape, compute=lambda x: time.sleep(3.5) or x)
        count = kd.Variable(0)
        step, sess = count.assign_add(1), kd.Session(device="numpy")
        sess.run(step)
        kd.set_timeout(2)
        if kd.rank() == 0:
            sess.run(slow(count))
        sess.run(step)
        if kd.rank() == 0:
            time.sleep(3.5)
            print(sess.run(count * 10))
    """
    done = jobs.run_script(program, tmp_path, ranks=2)
    assert (done.stdout, done.stderr) == ("20\n", "")


def test_a_library_from_another_mpi_is_refused(tmp_path):
    """A launcher that the library does not understand leaves each process a job of its own."""
    pytest.importorskip("mpi4py")
    foreign = (
        ("PMI_RANK", "PMI_SIZE")
        if jobs.is_open_mpi()
        else ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE")
    )
    env = dict(zip(foreign, ("0", "2"), strict=True))
    done = jobs.run(["-m", "kelpdist.train"], cwd=tmp_path, env=env, check=False)
    assert done.returncode != 0 and not list(tmp_path.iterdir())
    assert done.stderr.count("come from different MPIs") == 1 and "own mpirun" in done.stderr


def test_mpich_under_open_mpis_launcher_is_refused(tmp_path):
    if jobs.is_open_mpi():
        pytest.skip("the library is Open MPI's own")
    env = {"OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_SIZE": "2", "PMIX_RANK": "0"}
    done = jobs.run(["-m", "kelpdist.train"], cwd=tmp_path, env=env, check=False)
    assert done.returncode == 1 and "the launcher is Open MPI's" in done.stderr


def test_a_process_that_a_rank_starts_is_no_rank(tmp_path):
    program = f"""
        import subprocess
        import kelpdist as kd
        if kd.rank() == 1:
            child = "import kelpdist as kd; kd.print(kd.size(), kd.Session().run(kd.constant(5)))"
            subprocess.run([{sys.executable!r}, "-c", child], check=True)
    """
    done = jobs.run_script(program, tmp_path, ranks=2, env={"KELPDIST_DEVICE": "numpy"})
    assert done.stdout.split() == ["1", "5"]
