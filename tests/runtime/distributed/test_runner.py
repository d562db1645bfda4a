"""The session's contract on several ranks, played by threads."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import comm, errors
from kelpdist.backends.host import HostBackend
from kelpdist.comm.threads import run_on_threads
from tests.cases.programs import PROGRAMS
from tests.support.ranks import assert_close, assert_identical, assert_ranks_agree
from tests.support.same_bits import Layout, assert_same_bits, table_jobs

ROWS = np.arange(14.0).reshape(7, 2)


def session(**options):
    return kd.Session(device="numpy", **options)


@pytest.mark.filterwarnings("ignore:The ranks were fed different values")
@table_jobs(quick=[Layout("01201")])
@pytest.mark.parametrize("name", PROGRAMS)
def test_programs_have_the_bits_of_one_process(name, jobs):
    losses, *_ = assert_same_bits(lambda: {name: PROGRAMS[name]("float32", "cpu")}, jobs)[name]
    assert np.isfinite(losses).all() and len(set(losses)) == len(losses)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The ranks were fed different values")
@pytest.mark.parametrize("name", PROGRAMS)
def test_programs_agree_on_numpy(name):
    assert_ranks_agree(lambda: PROGRAMS[name]("float64", "numpy"), sizes=(2, 5))


def test_averaging_the_ranks_gradients_would_differ():
    x, w = kd.placeholder("float64", [None, 2]), kd.Variable(np.ones(2))
    (gradient,) = kd.gradients(kd.reduce_mean(kd.square(x * w)), w)
    parts = [session().run(gradient, {x: part}) for part in np.array_split(ROWS, 3)]
    assert not np.allclose(np.mean(parts, 0), session().run(gradient, {x: ROWS}), rtol=0.05)


def test_unlike_ranks_keep_identical_replicas():
    def program():
        return PROGRAMS["dropout_and_noise"]("float32", "numpy" if kd.rank() % 2 else "cpu")

    assert_ranks_agree(program, sizes=(3,))


@pytest.mark.parametrize(
    ("shape", "batch_axis", "shares"),
    [([None, 2], None, [2, 2, 3]), ([7, 2], None, [7, 7, 7]), ([7, 2], 0, [2, 2, 3])],
)
def test_only_a_declared_batch_axis_is_split(shape, batch_axis, shares):
    def program():
        x = kd.placeholder("float64", shape, batch_axis=batch_axis)
        sess = session()
        np.testing.assert_array_equal(sess.run(x * 2, {x: ROWS}), ROWS * 2)
        (entry,) = sess._plans.entries._entries.values()
        return entry.distributed[True].plan.feeds[0].view.shape[0]

    assert run_on_threads(program, 3) == shares


def test_rank_zero_is_the_truth():
    def program():
        mine = 1.0 + kd.rank()
        v, w, x = kd.Variable(mine), kd.Variable(0.0), kd.placeholder("float32", [None])
        result, sess = v * 1000 + kd.constant(mine) * 100 + w * 10 + kd.reduce_mean(x), session()
        seen = [sess.run(result, {x: [mine] * (4 + kd.rank())})]
        w.set_value(mine)
        return [*seen, sess.run(result, {x: [mine] * 4}), v.numpy(), w.numpy()]

    with pytest.warns(errors.KelpWarning, match="fed different values|the constant") as caught:
        assert run_on_threads(program, 3) == [[1101, 1111, 1, 1]] * 3
    assert ["the constant" in str(each.message) for each in caught] == [True, False]


def test_what_cannot_be_split_runs_whole_with_one_warning():
    def program(**options):
        x = kd.placeholder("float64", [None, 2])
        rest, sess = x[1:], session(**options)
        return [sess.run(rest, {x: ROWS[:rows]}) for rows in (7, 6)]

    with pytest.warns(errors.KelpWarning, match=r"'\w+' \(test_runner.py:\d+\)") as caught:
        results = run_on_threads(program, 3)
    assert len(caught) == 1
    assert_close(results[2], [ROWS[1:], ROWS[1:6]])
    with pytest.raises(errors.PlacementError, match="cannot be split"):
        run_on_threads(lambda: program(strict=True), 2)


@pytest.mark.parametrize("rows", [0, 1, 3])
def test_a_short_batch_gives_no_warning(rows):
    def program():
        x = kd.placeholder("float64", [None, 2])
        return session(strict=True).run([x + 1, kd.reduce_sum(x)], {x: ROWS[:rows]})

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert_ranks_agree(program, sizes=(4,))


def test_ops_that_one_rank_built_disturb_nothing():
    def program():
        if kd.rank() == 1:
            kd.random_normal([3]) + kd.Variable(kd.random_uniform([3]))
        v = kd.Variable(kd.random_normal([3]))
        sess = session()
        sess.run(kd.global_variables_initializer())
        sess.run(v.assign_add(kd.random_uniform([3])))
        return v.numpy()

    assert_ranks_agree(program, sizes=(2,))


def test_every_rank_raises_for_a_bad_row_and_can_go_on():
    def program():
        labels, v = kd.placeholder("int64", [None]), kd.Variable(np.zeros(3))
        loss = kd.losses.softmax_cross_entropy(
            labels, v + kd.zeros([kd.shape(labels)[0], 3], v.dtype)
        )
        train, sess = kd.optimizers.SGD(1.0).minimize(loss), session()
        with pytest.raises(errors.OutOfRangeError, match="label -1"):
            sess.run(train, {labels: [0, 1, 2, -1]})
        assert_identical(v.numpy(), np.zeros(3))
        sess.run(train, {labels: [0, 1, 2, 2]})
        return v.numpy()

    assert_close(assert_ranks_agree(program), np.array([-1, -1, 2]) / 3)


@pytest.mark.parametrize("shuffled_apart", [False, True])
@pytest.mark.filterwarnings("ignore:The ranks were fed different values")
def test_an_unreadable_row_raises_its_own_error_on_every_rank(shuffled_apart):
    class Files:
        def __len__(self):
            return 12

        def __getitem__(self, index):
            if index == 7:
                raise FileNotFoundError("row 7")
            return np.float64(index)

    def program():
        x, sess, totals = kd.placeholder("float64", [None]), session(), []
        batches = np.arange(12).reshape(3, 4)
        batches[1] *= not (shuffled_apart and kd.rank())
        for rows in kd.data.DataLoader(Files(), batch_sampler=batches):
            try:
                totals.append(sess.run(kd.reduce_sum(x), {x: rows}))
            except FileNotFoundError:
                totals.append(None)
        return totals

    assert run_on_threads(program, 2) == [[6, None, 38]] * 2


def test_two_threads_at_once_are_refused():
    def program():
        sess, one = session(), kd.constant(1)
        with comm.world().one_thread, ThreadPoolExecutor(1) as pool:
            return pool.submit(sess.run, one).exception()

    assert all("Two threads" in str(error) for error in run_on_threads(program, 2))


def test_a_plan_that_fails_to_load_on_one_rank_raises_on_all(monkeypatch):
    load = HostBackend.load

    def scarce(backend, plan, neighbours):
        if kd.rank() == 1 and plan.feeds[0].view.size > 4:
            raise errors.DeviceError("too little memory")
        return load(backend, plan, neighbours)

    def program():
        x, sess = kd.placeholder("float64", [None, 2]), session()
        total = kd.reduce_sum(x)
        for _ in range(2):
            with pytest.raises(errors.DeviceError, match="too little memory"):
                sess.run(total, {x: ROWS})
        return sess.run(total, {x: ROWS[:4]})

    monkeypatch.setattr(HostBackend, "load", scarce)
    assert run_on_threads(program, 2, timeout=20) == [28, 28]
