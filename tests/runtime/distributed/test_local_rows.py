"""``kd.local``: the batch is the ranks' own rows, in order."""

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import comm, errors
from kelpdist.comm.threads import run_on_threads
from tests.support.ranks import assert_close, assert_identical

ROWS = np.random.default_rng(0).normal(size=(11, 3))


def mine(array, counts, axis=0):
    return kd.local(np.split(array, np.cumsum(counts), axis)[kd.rank()])


def trained(x_value, y_value, device):
    x, y = kd.placeholder("float64", [None, 3]), kd.placeholder("float64", [2, None], batch_axis=1)
    guess = kd.layers.Dense(2)(kd.dropout(x, 0.3))
    loss = kd.reduce_sum(kd.square(guess - y.T))
    train, sess = kd.optimizers.SGD(0.1).minimize(loss), kd.Session(device=device, strict=True)
    return [sess.run([train, loss, guess], {x: x_value, y: y_value})[1:] for _ in range(2)]


@pytest.mark.parametrize(
    "counts",
    [[11], [4, 4, 3], [0, 11, 0], [1, 0, 2, 8], [9, 2], [0, 1, 0], [1, 0, 1], [0, 0]],
    ids=str,
)
@pytest.mark.parametrize("both_local", [False, True])
def test_any_parts_give_the_one_process_result(counts, both_local):
    x = ROWS[: sum(counts)]
    y = np.sin(x.T[:2])
    (expected,) = run_on_threads(lambda: trained(x, y, "numpy"), 1)

    def program():
        return trained(mine(x, counts), mine(y, counts[::-1], 1) if both_local else y, "numpy")

    first, *others = run_on_threads(program, len(counts))
    assert_close(first, expected)
    assert_identical(others, [first] * len(others))


def test_rows_that_lie_evenly_are_not_sent(device):
    def program():
        x, sess = kd.placeholder("float32", [None, 1000]), kd.Session(device=device)
        total = sess.run(kd.reduce_sum(x), {x: kd.local(np.full((5, 1000), kd.rank()))})
        return total, comm.world().meter.bytes_sent < 1000

    assert run_on_threads(program, 3) == [(15000, True)] * 3


def test_fit_takes_local_batches_and_an_empty_list():
    def program(batch):
        model = kd.Sequential([kd.Input([3], "float64"), kd.layers.Dense(1)])
        model.compile(loss="mse", device="numpy")
        logs = model.fit([batch], epochs=2, verbose=0).history
        return logs, model.predict([(batch[0] if kd.size() == 1 or kd.rank() else kd.local([]),)])

    (expected,) = run_on_threads(lambda: program((ROWS, ROWS[:, 0])), 1)
    got = run_on_threads(lambda: program((mine(ROWS, [0, 9, 2]), mine(ROWS[:, 0], [0, 9, 2]))), 3)
    assert_close(got[0], expected)


@pytest.mark.parametrize(
    ("shape", "value", "message"),
    [
        ([None, None], lambda: np.ones((2, 2 + kd.rank())), r"shapes \(2,\) and \(3,\)"),
        ([None, 2], lambda: np.ones((2, 2)) if kd.rank() else np.ones(2), "Cannot feed shape"),
        ([None, 2], lambda: np.ones((2, 3)), r"Cannot feed shape \(4, 3\)"),
        ([2, 2], lambda: np.ones((2, 2)), "no batch axis"),
    ],
)
def test_bad_parts_raise_on_every_rank(shape, value, message):
    def program():
        x = kd.placeholder("float32", shape)
        with pytest.raises(errors.FeedError, match=message):
            kd.Session(device="numpy").run(x, {x: kd.local(value())})

    run_on_threads(program, 2)


def test_local_rows_on_some_ranks_only_are_an_error():
    def program():
        x, v = kd.placeholder("float64", [None, 3]), kd.Variable(np.float64(0))
        fed = kd.local(ROWS) if kd.rank() else ROWS
        kd.Session(device="numpy").run(v.assign(kd.reduce_sum(x)), {x: fed})

    with pytest.raises(errors.RankError, match=r"rank 1: a run with kd\.local rows"):
        run_on_threads(program, 2)
