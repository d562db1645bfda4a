"""Bad input in a user's script gives one message, not one a rank."""

import pytest

from tests.support import jobs

SCRIPT = """
import numpy as np
import kelpdist as kd
x = kd.placeholder("float32", [None, 784], name="x")
y = kd.placeholder("int64", [None], name="y")
loss = kd.reduce_mean(kd.losses.softmax_cross_entropy(y, kd.layers.Dense(10)(x)))
train = kd.optimizers.Adam().minimize(loss)
xs = np.zeros((6, 784))
kd.Session(device="numpy").run(train, {feeds})
print("went on")
"""

MISTAKES = {
    "wrong shape": ("{x: xs[0], y: [1]}", "Cannot feed shape (784,) to 'x' (job.py:3)"),
    "missing feed": ("{x: xs}", "needs a value for the placeholder 'y' (job.py:4)"),
    "label in the last rank's rows": ("{x: xs, y: [0] * 5 + [10]}", "label 10 is out of range"),
    "a batch for each worker": ("{x: [xs, xs, xs], y: [0] * 18}", "one for each worker"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_one_clear_error(mistake, tmp_path):
    feeds, message = MISTAKES[mistake]
    done = jobs.run_script(SCRIPT.format(feeds=feeds), tmp_path, ranks=3, check=False)
    assert done.returncode != 0
    assert done.stderr.count(message) == done.stderr.count("Traceback") == 1, done.stderr
    assert "went on" not in done.stdout
