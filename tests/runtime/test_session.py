"""The session's contract in one process."""

import collections

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import errors


@pytest.fixture
def sess(device):
    with kd.Session(device=device) as session:
        yield session


def test_nesting_of_fetches_is_kept(sess):
    Pair = collections.namedtuple("Pair", "left right")
    one, two = kd.constant(1), kd.constant(2.0, name="two")
    fetches = {"b": [one, (two, kd.no_op())], "a": Pair(one, "two:0"), "empty": []}
    for _ in range(2):
        got = sess.run(fetches)
        assert got == {"b": [1, (2.0, None)], "a": Pair(1, 2.0), "empty": []}
        assert list(got) == ["b", "a", "empty"] and isinstance(got["a"], Pair)
    assert [sess.run(each) for each in (one, [one], (one,), [[one]])] == [1, [1], (1,), [[1]]]


def test_a_repeated_run_notices_any_change_in_its_feeds(sess):
    x, sized = kd.placeholder("float32", [None]), kd.placeholder("float32", [None])
    total = kd.Variable(0.0)
    step = [kd.assign_add(total, kd.reduce_sum(x)), x * kd.ops.size(sized, out_type="float32")]
    ones, wanted = np.ones(3, np.float32), 0.0
    for values, other in (ones[:1], ones), (ones, ones[:2]), ([1, 2, 3], ones), (ones * 0.5, ones):
        for fed, like in [*((ones * n, ones) for n in range(4)), (values, other)]:
            wanted += np.sum(fed)
            got = sess.run(step, {x: fed, sized: like})
            assert got[0] == wanted and got[1].tolist() == np.multiply(fed, len(like)).tolist()
    with pytest.raises(errors.FeedError):
        sess.run(step, {x: np.ones((1, 3), np.float32), sized: ones})
    sess.close()
    with pytest.raises(errors.GraphError, match="closed"):
        sess.run(step, {x: ones, sized: ones})


def test_fetches_belong_to_the_caller(sess):
    x, v = kd.placeholder("float32", [None]), kd.Variable([1.0, 2.0])
    doubled, fed = x * 2, np.ones(2, "float32")
    first = sess.run([doubled, v, x, doubled], {x: fed})
    sess.run([doubled, v, x, doubled], {x: [5, 5]})
    np.testing.assert_array_equal(first, [[2, 2], [1, 2], [1, 1], [2, 2]])
    for array in first[:3]:
        array[...] = -1
    np.testing.assert_array_equal([v.numpy(), fed, first[3]], [[1, 2], [1, 1], [2, 2]])


@pytest.mark.parametrize(
    "value",
    [
        [[1, 0]],
        ((1.0, 0.0),),
        np.array([[True, False]]),
        np.array([[1], [0]], ">f8").T,
        np.eye(1, 2),
    ],
)
def test_a_feed_is_anything_that_asarray_takes(sess, value):
    x = kd.placeholder("float32", [None, 2])
    got = sess.run(x + 1, {x: value})
    assert got.dtype == "float32" and got.tolist() == [[2, 1]]


def test_an_intermediate_tensor_can_be_fed(sess):
    x = kd.placeholder("float32", [None, 2])
    hidden = x * 100
    assert sess.run(hidden + 1, {hidden: [[1, 2]]}).tolist() == [[2, 3]]


def test_reads_see_old_values_and_assignments_commit_together(sess):
    a, b = kd.Variable([1.0]), kd.Variable([2.0])
    assert sess.run([a.assign(b), b.assign(a), a, b + 0.5]) == [2, 1, 1, 2.5]
    assert (a.numpy(), b.numpy()) == (2, 1)


def test_a_failed_run_changes_nothing(sess):
    table, count = kd.Variable([1.0, 2.0]), kd.Variable(0)
    index = kd.placeholder("int64", [None])
    step = [count.assign_add(1), table.assign_add(kd.gather(table, index))]
    with pytest.raises(errors.OutOfRangeError, match="index 2 is out of range"):
        sess.run(step, {index: [0, 2]})
    assert count.numpy() == 0 and table.numpy().tolist() == [1, 2]


@pytest.mark.on_opencl
def test_a_variable_owns_its_value(device):
    v = kd.Variable(kd.random_normal([3]))
    initial = v.numpy()
    with kd.Session(device=device) as sess:
        sess.run(v.assign_add([1, 1, 1]))
    with kd.Session(device=device) as sess:
        np.testing.assert_array_equal(sess.run(v), initial + 1)
        v.set_value([7, 8, 9])
        assert v.eval().tolist() == [7, 8, 9]
        kd.global_variables_initializer().run()
        np.testing.assert_array_equal(v.eval(), initial)


def test_the_graph_stays_open(sess):
    v = kd.Variable(3.0)
    sess.run(kd.global_variables_initializer())
    sess.run(kd.optimizers.Adam(0.5).minimize(v * v))
    assert sess.run(v) == pytest.approx(2.5)


def test_sampling_differs_each_run_and_leaves_training_alone(device):
    def trained(sample_between):
        with kd.Graph().as_default(), kd.Session(device=device) as sess:
            v, noise = kd.Variable(np.zeros(4, "float32")), kd.random_uniform([4])
            step, samples = v.assign_add(noise), []
            for _ in range(3):
                sess.run(step)
                samples += [sess.run(noise).tobytes()] if sample_between else []
            return v.numpy(), samples

    plain, (disturbed, samples) = trained(False)[0], trained(True)
    np.testing.assert_array_equal(plain, disturbed)
    assert len(set(samples)) == 3


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.zeros(4), r"shape \(4,\) to 'x' \(test_session.py:\d+\).*\(None, 4\).*value\[None\]"),
        (np.zeros((3, 2, 2)), r"value.reshape\(-1, 4\)"),
        ([np.zeros((3, 4))] * 2, "one for each worker.*whole batch"),
        ([[1, 2, 3, 4], [1]], "not a rectangular array"),
        ("text", "Expected numbers"),
        (None, "Expected numbers"),
    ],
)
def test_a_bad_feed_is_explained(value, message):
    x = kd.placeholder("float32", [None, 4], name="x")
    with pytest.raises(errors.FeedError, match=message):
        kd.Session(device="numpy").run(x, {x: value})


def test_other_mistakes_are_explained(monkeypatch):
    x, y = kd.placeholder("float32", [None]), kd.placeholder("int64", [None])
    sess = kd.Session(device="numpy")
    with pytest.raises(errors.FeedError, match=r"int64 cannot hold 0\.5"):
        sess.run(y, {y: [0.5]})
    with pytest.raises(errors.ShapeError, match=r"\(2,\) and \(3,\).*The feeds were"):
        sess.run(x + kd.cast(y, "float32"), {x: [1, 2], y: [1, 2, 3]})
    with pytest.raises(errors.GraphError, match="name reused for a value"):
        sess.run(np.float32(1))
    with pytest.raises(errors.DeviceError, match="Did you mean 'numpy'"):
        kd.Session(device="nunpy")
    monkeypatch.setenv("KELPDIST_DEVICE", "numpy")
    assert kd.Session().device == "numpy"
    sess.close()
    with pytest.raises(errors.GraphError, match="closed"):
        sess.run(y, {y: [1]})
