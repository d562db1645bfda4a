"""A save in an ``except`` or ``finally`` block comes to its end, however long it takes."""

import os
import signal

import numpy as np
import pytest

from kelpdist.checkpoint import archive
from tests.support import jobs

LOOP = """
import os, pathlib, signal, sys, time
import numpy as np
import kelpdist as kd
from kelpdist.runtime.faults import shutdown

shutdown._GRACE_SECONDS = 1.0
ids, count = kd.placeholder("int64", [None]), kd.Variable(0, name="count")
table = kd.layers.Embedding(40, 2, partitioned={partitioned})
dense = kd.Variable(np.zeros((200, 200), "float32"), name="dense")
loss = kd.reduce_sum(table(ids)) - kd.reduce_sum(dense)
train, sess = [kd.optimizers.SGD(1.0).minimize(loss), count.assign_add(1)], kd.Session()
def slow_disk(file):
    time.sleep(2.5 * ("safetensors" in os.readlink(f"/proc/self/fd/{{file}}")))
os.fsync = slow_disk
{before}
try:
    while True:
        if sess.run(train, {{ids: np.arange(8)}})[1] == 20:
            pathlib.Path("training").touch()
            {during}
except (KeyboardInterrupt, SystemExit, ValueError):
    kd.Saver().save(sess, "model", {step})
    {after}
"""


def start(folder, before="", during="pass", after="pass", partitioned=False, step="count + 0"):
    source = LOOP.format(**locals())
    job = jobs.start(jobs.script(source, folder), 2, folder, {"KELPDIST_TIMEOUT": "60"})
    jobs.wait_until((folder / "training").exists, job)
    return job


def assert_saved_a_whole_step(folder):
    (file,) = folder.glob("model*.safetensors")
    arrays = archive.read(file).arrays
    assert arrays["count"] >= 20 and np.all(arrays["dense"] == arrays["count"])


@pytest.mark.parametrize(
    ("ranks", "options", "status"),
    [
        ([0, 1], {"partitioned": True}, 0),
        pytest.param([1], {"after": "sys.exit(130)"}, 130, marks=pytest.mark.slow),
        pytest.param([0, 1], {"after": "raise"}, None, marks=pytest.mark.slow),
        pytest.param(
            [0], {"during": "time.sleep(99 * (kd.rank() == 0))"}, 0, marks=pytest.mark.very_slow
        ),
    ],
)
def test_ctrl_c_reaches_all_ranks_between_two_steps(ranks, options, status, tmp_path):
    job = start(tmp_path, **options)
    for pid in map(jobs.ranks_in(tmp_path).get, ranks):
        os.kill(pid, signal.SIGINT)
    done = jobs.finish(job, 50)
    assert_saved_a_whole_step(tmp_path)
    assert done.returncode == status if status is not None else done.returncode != 0
    assert done.stderr.count("Traceback") == (status is None), done.stderr


@pytest.mark.slow
def test_a_save_is_waited_for_after_an_error_on_all_ranks(tmp_path):
    job = start(tmp_path, during="raise ValueError('planted')", after="raise", step=None)
    assert "planted" in jobs.finish(job, 50).stderr
    assert_saved_a_whole_step(tmp_path)


@pytest.mark.slow
def test_a_save_is_waited_for_after_the_users_handler_has_broken_off_an_exchange(tmp_path):
    handler = "signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))"
    job = start(tmp_path, handler, during="time.sleep(99 * (kd.rank() == 0))", step=None)
    for pid in jobs.ranks_in(tmp_path).values():
        os.kill(pid, signal.SIGTERM)
    jobs.finish(job, 50)
    assert_saved_a_whole_step(tmp_path)
