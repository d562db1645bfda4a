"""What TensorFlow 2 cannot be the oracle for: ``tf.contrib``, and whatever draws at random."""

import sys

import numpy as np
import pytest

import kelpdist as kd
import kelpdist.compat.v1 as tf
from kelpdist.compat.v1.contrib import layers, opt, rnn
from kelpdist.errors import ArgumentError, UnsupportedError
from tests.support.ranks import assert_close, assert_ranks_agree

X = np.random.default_rng(0).normal(size=(7, 3)).astype("float32")


@pytest.fixture(autouse=True)
def reference_device(monkeypatch):
    monkeypatch.setenv("KELPDIST_DEVICE", "numpy")


def test_fully_connected():
    y = layers.fully_connected(X, 2, weights_regularizer=layers.l2_regularizer(0.1))
    layers.fully_connected(
        y, 1, biases_initializer=None, weights_regularizer=layers.l1_regularizer(0)
    )
    weights, *_ = made = tf.trainable_variables()
    names = ["fully_connected/weights", "fully_connected/biases", "fully_connected_1/weights"]
    assert [each.name for each in made] == names
    w = weights.numpy()
    got = tf.Session().run([y, tf.losses.get_regularization_losses()])
    assert_close(got, [np.maximum(X @ w, 0), 0.05 * np.square(w).sum()])


def test_batch_norm_that_updates_in_place_and_is_shared():
    def normalized(x, **options):
        return layers.batch_norm(x, 0.5, updates_collections=None, scope="bn", **options)

    both = normalized(X), normalized(X + 4, reuse=True)
    averaged, session = normalized(X, reuse=True, is_training=False), tf.Session()
    assert_close(session.run(both), [(X - X.mean(0)) / np.sqrt(X.var(0) + 1e-3)] * 2)
    mean, variance = 0.75 * X.mean(0) + 2, 0.25 + 0.75 * X.var(0, ddof=1)
    assert_close(session.run(averaged), (X - mean) / np.sqrt(variance + 1e-3))
    assert [x.name for x in tf.global_variables()] == [
        "bn/beta",
        "bn/moving_mean",
        "bn/moving_variance",
    ]
    assert not tf.get_collection(tf.GraphKeys.UPDATE_OPS)


def test_contribs_dropout_and_initializer():
    w = tf.get_variable("w", [100, 300], initializer=layers.variance_scaling_initializer())
    assert w.numpy().var() == pytest.approx(2 / 100, rel=0.03)
    kept = tf.Session().run([layers.dropout(w, 0.8, is_training=flag) for flag in (True, False)])
    assert [np.mean(each != 0) for each in kept] == pytest.approx([0.8, 1], abs=0.01)


class Ones(rnn.RNNCell):
    output_size, state_size = 40, rnn.LSTMStateTuple(40, 40)

    def call(self, inputs, state):
        ones = tf.ones_like(state.c)
        return ones * inputs[:, :1], rnn.LSTMStateTuple(ones, ones)


@pytest.mark.parametrize("seed", [None, 1])
@pytest.mark.parametrize("variational", [False, True])
def test_dropout_in_a_loop_draws_at_each_step_unless_variational(variational, seed):
    def run():
        x = tf.placeholder(tf.float32, [None, 5, 1])
        cell = rnn.DropoutWrapper(Ones(), 1, 0.75, 0.5, variational, seed=seed)
        outputs, state = tf.nn.dynamic_rnn(cell, x, dtype=tf.float32)
        fetches = [outputs, state, tf.gradients(outputs, x)[0]]
        return tf.Session(strict=True).run(fetches, {x: np.ones((7, 5, 1))})

    outputs, state, gradient = assert_ranks_agree(run, [3])
    assert set(outputs.flat) == {0, np.float32(1 / 0.75)} and (state.c == 1).all()
    assert set(state.h.flat) == {0, 2}
    assert len(np.unique(outputs.reshape(35, 40), axis=0)) == (1 if variational else 35)
    assert np.mean(outputs) == pytest.approx(1, abs=0.3 if variational else 0.05)
    assert_close(gradient, outputs.sum(2, keepdims=True))


def test_dynamic_rnn_is_a_loop_and_takes_time_first():
    x, cell = tf.placeholder(tf.float32, [7, 1, 3]), rnn.GRUCell(2)
    looped, _ = tf.nn.dynamic_rnn(cell, x, dtype=tf.float32, time_major=True)
    unrolled, _ = rnn.static_rnn(cell, tf.unstack(x), dtype=tf.float32)
    session, feeds = tf.Session(), {x: X[:, None]}
    assert_close(*session.run([looped, tf.stack(unrolled)], feeds))
    assert "loop of 7 steps" in session.explain(looped, feeds)


def test_a_subclass_may_build_by_dimensions_and_redefine_sizes():
    class Gained(rnn.BasicRNNCell):
        output_size = property(lambda self: 2)

        def build(self, inputs_shape):
            super().build(inputs_shape)
            self.add_variable("gain", shape=[inputs_shape[1].value])

    rnn.static_rnn(cell := Gained(2), [X], dtype=tf.float32)
    assert [each.shape for each in cell.trainable_variables] == [(5, 2), (2,), (3,)]


def test_sampled_losses_draw_by_zipfs_law_on_any_ranks():
    def run():
        labels, inputs = tf.placeholder(tf.int64, [None, 1]), tf.placeholder(tf.float32, [None, 3])
        table, biases = tf.get_variable("table", [50, 3]), tf.get_variable("biases", [50])
        theirs = tf.nn.sampled_softmax_loss(table, biases, labels, inputs, 5, 50, seed=3)
        ours = kd.losses.sampled_softmax_cross_entropy(
            labels, inputs, table, biases, num_sampled=5, seed=3
        )
        fetches = [theirs, ours, tf.nn.nce_loss(table, biases, labels, inputs, 5, 50)]
        return tf.Session(strict=True).run(fetches, {labels: np.arange(7)[:, None], inputs: X})

    theirs, ours, nce = assert_ranks_agree(run, [3])
    assert_close(theirs, ours)
    assert nce.shape == (7,) and (nce > 0).all()


def test_multinomial():
    drawn = tf.Session().run(tf.multinomial(np.log([[0.2, 0.8]]), 2000, -1, output_dtype=tf.int32))
    assert drawn.dtype == "int32" and drawn.mean() == pytest.approx(0.8, abs=0.03)


def bowl():
    """Its lowest point is (1, 2). The second variable has no part in it."""
    point, idle = tf.Variable(np.zeros(2)), tf.Variable(np.ones(1))
    return tf.reduce_sum(tf.square(point - [1, 2]) * [1, 10]), point, idle


def test_lbfgs_needs_no_scipy(monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy.optimize", None)
    (loss, point, _), steps, losses = bowl(), [], []
    optimizer = opt.ScipyOptimizerInterface(loss, options={"maxiter": 2, "disp": False})
    with tf.Session():
        optimizer.minimize(fetches=[loss], step_callback=steps.append, loss_callback=losses.append)
        assert len(steps) == 2 and losses[0] == 41 and steps[1].tolist() == [*point.numpy(), 1]
        optimizer.optimizer_kwargs = {"tol": 1e-12}
        optimizer.minimize()
        assert point.numpy() == pytest.approx([1, 2], abs=1e-6)
        with pytest.raises(UnsupportedError, match="pip install scipy"):
            opt.ScipyOptimizerInterface(loss, method="CG").minimize()
        with pytest.raises(ArgumentError, match="Did you mean 'maxiter'"):
            opt.ScipyOptimizerInterface(loss, options={"max_iter": 1}).minimize()


def test_bounds_and_constraints_go_to_scipy():
    pytest.importorskip("scipy")
    (loss, point, idle), session = bowl(), tf.Session()
    opt.ScipyOptimizerInterface(loss, var_to_bounds={point: (-1, [3, 1.5])}).minimize(session)
    assert [*point.numpy(), *idle.numpy()] == pytest.approx([1, 1.5, 1], abs=1e-4)
    constraints = {"equalities": [point[0] - point[1]], "inequalities": [1.25 - point[1]]}
    opt.ScipyOptimizerInterface(loss, [point], **constraints, method="SLSQP").minimize(session)
    assert point.numpy() == pytest.approx([1.25, 1.25], abs=1e-4)
