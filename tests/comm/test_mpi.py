"""What only real MPI can show: chunks, the user's communicators, and where the time goes."""

import json

import pytest

from kelpdist.training.callbacks.timing import Split, summarize
from tests.support import jobs

MODEL = """
import sys, time
import numpy as np
import kelpdist as kd

def train(rows, wrap=lambda rows: rows, **options):
    with kd.Graph().as_default(), kd.Session(device="numpy", **options) as sess:
        x = kd.placeholder("float32", [None, 70])
        y = kd.layers.Dense(70)(x)
        step = kd.optimizers.SGD(0.1).minimize(kd.reduce_mean(kd.square(y - x)))
        return [sess.run([step, y], {x: wrap(rows)})[1] for _ in range(3)][-1]

rows = np.random.default_rng(0).normal(size=(13, 70))
"""


def test_messages_above_the_limit_travel_in_chunks(tmp_path):
    program = """
from kelpdist.comm import mpi
own = lambda rows: kd.local(np.split(rows, [0, 11])[kd.rank()])
cases = [{}, {"wrap": own}, {"transport": "bfloat16"}]
whole = [train(rows, **case) for case in cases]
mpi.MAX_MESSAGE_BYTES = 100
for case, expected in zip(cases, whole):
    np.testing.assert_array_equal(train(rows, **case), expected)
np.testing.assert_array_equal(whole[0], whole[1])
np.testing.assert_allclose(whole[0], whole[2], atol=0.01)
"""
    jobs.run_script(MODEL + program, tmp_path, ranks=3)


@pytest.mark.parametrize("first", ["pass", "kd.rank()"])
def test_groups_train_apart_on_their_own_communicators(first, tmp_path):
    program = f"""
from mpi4py import MPI
{first}
colour = [0, 1, 0, MPI.UNDEFINED][MPI.COMM_WORLD.rank]
if group := MPI.COMM_WORLD.Split(colour):
    got = train(rows + colour, comm=group)
    np.testing.assert_allclose(got, train(rows + colour, comm=MPI.COMM_SELF), atol=1e-5)
    v = kd.Variable(colour)
    with kd.Session(comm=group, device="numpy") as sess:
        kd.Saver().save(sess, f"group{{colour}}/model")
        assert kd.latest_checkpoint(f"group{{colour}}")
        kd.print(f"group {{colour}} of {{kd.size()}}\\n", end="")
"""
    done = jobs.run_script(MODEL + program, tmp_path, ranks=4)
    assert sorted(done.stdout.splitlines()) == ["group 0 of 2", "group 1 of 1"]
    assert not done.stderr


def test_a_failure_in_a_group_ends_the_whole_job(tmp_path):
    program = """
from mpi4py import MPI
group = MPI.COMM_WORLD.Split(MPI.COMM_WORLD.rank // 2)
while True:
    train(rows, comm=group)
    assert MPI.COMM_WORLD.rank != 1, "plan" + "ted"
"""
    done = jobs.run_script(MODEL + program, tmp_path, ranks=3, check=False, timeout=40)
    assert done.returncode != 0 and done.stderr.count("planted") == 1


def test_the_summary_and_the_timeline(tmp_path):
    program = """
class Slow:
    def __len__(self):
        return 24
    def __getitem__(self, index):
        time.sleep(0.05 * (index % 4 == 3))  # In rank 1's rows.
        return rows[0], rows[1]

model = kd.Sequential([kd.layers.Dense(70)])
model.compile(loss="mse", device="numpy")
model.fit(kd.data.DataLoader(Slow(), 4), verbose=0, callbacks=[kd.callbacks.Timing("trace.json")])
"""
    stderr = jobs.run_script(MODEL + program, tmp_path, ranks=2).stderr
    assert stderr.count("A step took") == 1 and "Rank 0 sent 0.02" in stderr
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [e["args"]["name"] for e in events if e["ph"] == "M"] == ["rank 0", "rank 1"]
    for pid in (1, 2):
        names = [e["name"] for e in events if e["pid"] == pid and e["ph"] == "X"]
        assert names.count("step") == 6 and {"exchange", "waiting", "data"} <= set(names)
    assert sum(e["dur"] for e in events if (e["pid"], e["name"]) == (2, "data")) >= 6 * 50_000


@pytest.mark.parametrize(
    ("splits", "crowding", "shares", "advice"),
    [
        ([(8, 1, 0, 1)], False, "10 ms: compute 80%, exchange 10%, waiting 0%, data 10%", None),
        ([(8, 1, 0, 1), (8, 1, 0, 1)], False, "exchange 10%", None),
        ([(4, 5, 1, 0), (4, 5, 1, 0), (4, 1, 0, 5)], False, "exchange 10%, waiting 33%", "Rank 2"),
        ([(3, 7, 0, 0), (3, 7, 0, 0)], False, "exchange 70%", "fewer ranks or a larger batch"),
        ([(8, 2, 0, 0), (4, 6, 0, 0)], True, "compute 60%", "more ranks than cores"),
    ],
)
def test_what_the_summary_says(splits, crowding, shares, advice):
    first, *rest = summarize([Split(*each) for each in splits], 1000, 0, crowding)
    assert shares in first
    assert [advice in line for line in rest] == [True] if advice else not rest
