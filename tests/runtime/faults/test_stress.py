"""Forks, threads, interrupts and memory caps at random moments: no hang, and no stray error."""

import os
import random
import signal
import time

import pytest

from tests.runtime.faults.test_interrupts import assert_saved_a_whole_step
from tests.support import jobs

pytestmark = pytest.mark.very_slow

BUSY = """
import os, pathlib, random, signal, sys, threading
import numpy as np
import kelpdist as kd

def chatter():
    while True:
        kd.rank(), threading.Event().wait(0.001)
threading.Thread(target=chatter, daemon=True).start()

x, count = kd.placeholder("float32", [None, 200]), kd.Variable(0, name="count")
dense = kd.Variable(np.zeros((200, 200), "float32"), name="dense")
train = [kd.optimizers.SGD(1.0).minimize(-kd.reduce_sum(x @ dense)), count.assign_add(1)]
rows = np.full((8, 200), 1 / 8, "float32")
sess, saver, own, alike = kd.Session(), kd.Saver(), random.Random(os.getpid()), random.Random(0)

def child():
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for _ in range(3):
        sess.run(train, {x: rows})
        if not np.all(dense.numpy() == count.numpy()):
            print("A child's variables are torn.", file=sys.stderr)
    sys.exit(0)

sess.run(train, {x: rows})
saver.save(sess, "earlier/model")
try:
    while True:
        if sess.run(train, {x: rows})[1] == 20:
            pathlib.Path("training").touch()
        if own.random() < 0.004:
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            if not os.fork():
                child()
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
        if alike.random() < 0.02:
            saver.restore(sess, saver.save(sess, "earlier/model"))
except KeyboardInterrupt:
    saver.save(sess, "model", count + 0)
"""


@pytest.mark.parametrize("seed", range(6))
def test_ctrl_c_amid_forks_threads_saves_and_restores(seed, tmp_path):
    choose, ranks = random.Random(seed), 2 + seed % 2
    job = jobs.start(jobs.script(BUSY, tmp_path), ranks, tmp_path, {"KELPDIST_TIMEOUT": "60"})
    jobs.wait_until((tmp_path / "training").exists, job)
    pids = list(jobs.ranks_in(tmp_path).values())
    time.sleep(choose.uniform(0, 2))
    for pid in choose.sample(pids, choose.randint(1, ranks)):
        os.kill(pid, signal.SIGINT)
    done = jobs.finish(job, 80)
    assert (done.returncode, done.stderr) == (0, "")
    assert_saved_a_whole_step(tmp_path)


CAPPED = """
import resource, sys
import numpy as np
import kelpdist as kd

def train(width):
    model, x = kd.Sequential([kd.layers.Dense(width)]), np.ones((64, width), "float32")
    model.compile("adam", "mse")
    for epochs in 1, 2:
        model.fit(x, x, epochs=epochs, verbose=0, callbacks=[kd.callbacks.Checkpoint(str(width))])
    model.save("model")
    kd.load_model("model").predict(x)

train(200)
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
if kd.rank() == kd.size() - 1:
    resource.setrlimit(resource.RLIMIT_AS, (used + int(sys.argv[1]) * 2**20, -1))
try:
    train(3000)
except kd.errors.OutOfMemoryError as error:
    kd.print(error)
"""


@pytest.mark.parametrize("ranks", [None, 2])
@pytest.mark.parametrize("mebibytes", [25, 90, 150, 220])
def test_under_a_cap_on_memory(mebibytes, ranks, tmp_path):
    line = [*jobs.script(CAPPED, tmp_path), mebibytes]
    done = jobs.run(line, ranks, tmp_path, {"KELPDIST_TIMEOUT": "60"}, timeout=100)
    assert "Traceback" not in done.stderr
    assert done.stdout.startswith("Out of memory") or (mebibytes > 100 and not done.stdout)
