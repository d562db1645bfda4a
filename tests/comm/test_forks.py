"""A forked child is a job of its own, and threads may start MPI together."""

import pytest

from tests.support import jobs

pytest.importorskip("fcntl")

PRELUDE = """
import multiprocessing, os, sys, threading
import numpy as np
import kelpdist as kd

x = np.random.default_rng(0).random((8, 150), np.float32)
def build(device="cpu"):
    model = kd.Sequential([kd.Input([150]), kd.layers.Dense(150)])
    model.compile("sgd", "mse", device=device)
    return model, lambda: model.fit(x, x, epochs=2, verbose=0, shuffle=False)

def fork(work):
    if not (pid := os.fork()):
        sys.exit(work())
    return lambda: os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

def refused(work, words):
    try:
        work()
    except kd.errors.KelpError as error:
        return 7 if words in str(error) else str(error)
"""


def run(program, folder, ranks):
    done = jobs.run_script(PRELUDE + program, folder, ranks, env={"KELPDIST_TIMEOUT": "40"})
    assert not done.stderr


def test_children_and_threads(tmp_path):
    program = """
assert fork(kd.size)() == 1  # Before MPI has started.
told, gate = [], threading.Barrier(4)
ask = lambda: (gate.wait(), told.append(kd.size()))
threads = [threading.Thread(target=ask) for _ in range(4)]
[thread.start() for thread in threads], [thread.join() for thread in threads]
assert told == [2] * 4

model, fit = build()
fit()
before, weights = model.predict(x), kd.fingerprint(model.weights)
assert model.weights[0].storage.pages.sharers
(go, went), (result, answer) = os.pipe(), os.pipe()

def child():
    os.read(go, 1)  # By now the parent has trained on.
    assert (kd.rank(), kd.size()) == (0, 1) and np.array_equal(model.predict(x), before)
    fit()
    os.write(answer, kd.fingerprint(model.weights).encode())
    fit()

wait = fork(child) if kd.rank() == 0 else lambda: 0
fit()
trained = kd.fingerprint(model.weights)
os.write(went, b".")
assert wait() == 0 and weights != trained == kd.fingerprint(model.weights)
assert kd.rank() or os.read(result, 16).decode() == trained
fit()
assert model.weights[0].storage.pages.writers  # The ranks share it again.

table = kd.Sequential([kd.Input([], "int64"), kd.layers.Embedding(9, 2, partitioned=True)])
table.predict(np.arange(4))
assert fork(lambda: refused(table.get_weights, "forked process"))() == 7
assert fork(lambda: refused(lambda: table.predict(np.arange(4)), "partitioned"))() == 7
"""
    run(program, tmp_path, 2)


@pytest.mark.slow
def test_a_child_leaves_alone_the_mpi_that_the_user_started(tmp_path):
    program = """
from mpi4py import MPI
kd.rank()
def child():
    global file
    (file := open(f"{os.getppid()}.txt", "w")).write("kept")
    return refused(lambda: kd.Session(comm=MPI.COMM_WORLD), "forked process")
assert fork(child)() == 7 and fork(lambda: 0)() == 0
assert open(f"{os.getpid()}.txt").read() == "kept" and MPI.COMM_WORLD.allreduce(1) == 2
"""
    run(program, tmp_path, 2)


@pytest.mark.slow
def test_a_spawned_worker_is_no_rank_even_before_mpi_has_started(tmp_path):
    program = """
if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert (pool.apply(kd.size), kd.size()) == (1, 2)
"""
    run(program, tmp_path, 2)


@pytest.mark.slow
def test_opencl_is_refused_in_a_child(opencl, tmp_path):
    program = """
model, fit = build("opencl")
fit()
for work in fit, model.get_weights, lambda: kd.Session(device="opencl"):
    assert fork(lambda: refused(work, "'spawn'"))() == 7
fit()
"""
    run(program, tmp_path, None)
