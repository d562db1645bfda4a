"""What the table of layers cannot say: errors, penalties, masks and random behaviour."""

import re

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import layers, regularizers
from kelpdist.errors import ArgumentError, ShapeError
from tests.support.ranks import assert_close, assert_ranks_agree

MASK = np.tri(4, 3)


def run(fetches, feeds=None):
    return kd.Session(device="numpy").run(fetches, feeds)


def inputs(*shapes):
    return [kd.Input(shape) for shape in shapes]


def twice(layer):
    return [layer(x) for x in inputs([3], [4])]


MISFITS = {
    "add": lambda: layers.Add()(inputs([3], [1], [4])),
    "multiply": lambda: layers.Multiply()(inputs([3], [4])),
    "maximum": lambda: layers.Maximum()(inputs([3], [4])),
    "concatenate": lambda: layers.Concatenate(0)(inputs([3], [4])),
    "reshape": lambda: layers.Reshape([4])(kd.Input([3])),
    "stochastic_depth": lambda: layers.StochasticDepth()(inputs([3], [4])),
    "batch_normalization": lambda: twice(layers.BatchNormalization()),
    "layer_normalization": lambda: twice(layers.LayerNormalization()),
    "masked_dense": lambda: twice(layers.MaskedDense(3, np.eye(3))),
}


@pytest.mark.parametrize("name", MISFITS)
def test_a_shape_error_names_the_layer_the_line_and_both_shapes(name):
    with pytest.raises(ShapeError, match=rf"'{name}' \(test_simple_layers\.py:\d+\)") as caught:
        MISFITS[name]()
    assert "(None, 3)" in str(caught.value) and "(None, 4)" in str(caught.value)


def test_so_does_one_that_only_the_feeds_bring_out():
    a, b = inputs([None], [None])
    feeds = {a: np.ones((2, 3)), b: np.ones((2, 4))}
    for y in layers.Add(name="mine")([a, b]), layers.Reshape([4], name="mine")(a):
        with pytest.raises(ShapeError, match=r"'mine.*test_simple_layers.*\(2, 3\).*\(2, 4\)"):
            run(y, feeds)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: layers.Add()(kd.Input([3])), "takes a list of tensors"),
        (lambda: layers.Add()(*inputs([3], [3])), "takes a list of tensors"),
        (lambda: layers.Concatenate()(inputs([3], [2, 3])), "(None, 3) and (None, 2, 3)"),
        (lambda: layers.Concatenate(2)(inputs([3], [3])), "no axis 2"),
        (lambda: layers.Flatten()(inputs([3], [3])), "takes one tensor"),
        (lambda: layers.BatchNormalization()(inputs([3], [3])), "takes one tensor"),
        (lambda: layers.BatchNormalization()(kd.Input([None])), "size of axis -1"),
        (lambda: layers.Reshape([-1, 2])(kd.Input([3])), "has 3 elements"),
        (lambda: layers.MaskedDense(4, MASK)(kd.Input([3])), "needs a mask of shape (3, 4)"),
        (lambda: layers.StochasticDepth()(kd.Input([3])), "[shortcut, residual]"),
        (lambda: layers.Reshape([-1, -1]), "Only one size"),
        (lambda: layers.Reshape([None, 3]), "target_shape"),
        (lambda: layers.MaskedDense(3, MASK / 2), "only zeros and ones"),
        (lambda: layers.Dense(3, kernel_regularizer="l22"), "Did you mean 'l2'"),
        (lambda: regularizers.L2(-1), "at least 0"),
    ],
)
def test_other_mistakes(mistake, message):
    with pytest.raises((ShapeError, ArgumentError), match=re.escape(message)):
        mistake()


def test_reshaping_keeps_known_sizes_and_takes_an_empty_batch():
    y = layers.Flatten()(shaped := layers.Reshape([2, -1])(x := kd.Input([6])))
    assert (shaped.shape, y.shape) == ((None, 2, 3), (None, 6))
    assert run(y, {x: np.ones((0, 6))}).shape == (0, 6)


@pytest.mark.parametrize(
    ("regularizer", "l1", "l2"),
    [("l1", 0.01, 0), ("l2", 0, 0.01), ("l1_l2", 0.01, 0.01), (regularizers.L1L2(2, 3), 2, 3)],
)
def test_a_penalty_counts_once_on_any_number_of_ranks(regularizer, l1, l2):
    start = [np.array([[1.0], [-2], [0]]), np.array([3.0])]

    def program():
        layer = layers.Dense(1, kernel_regularizer=regularizer, bias_regularizer=regularizer)
        model = kd.Sequential([kd.Input([3], "float64"), layer])
        model.set_weights(start)
        model.compile(kd.optimizers.SGD(1.0), "mse", device="numpy")
        history = model.fit(np.zeros((5, 3)), np.full(5, 3.0), verbose=0).history
        return history["loss"][0], model.get_weights()

    stepped = [w - l1 * np.sign(w) - 2 * l2 * w for w in start]
    assert_close(assert_ranks_agree(program, [3]), [6.0 * l1 + 14 * l2, stepped])


def test_masked_connections_start_at_zero_and_stay_there():
    model = kd.Sequential([kd.Input([4]), layers.MaskedDense(3, MASK, kernel_regularizer="l2")])
    before = model.get_weights()[0]
    model.compile("adam", "mse", device="numpy")
    model.fit(np.ones((2, 4)), np.ones((2, 3)), epochs=3, verbose=0)
    for values in before, model.get_weights()[0], model.get_weights()[0] - before:
        assert np.array_equal(values != 0, MASK)


def test_stochastic_depth_drops_the_residual_for_whole_batches_at_its_rate():
    x, session = kd.Input([2]), kd.Session(device="numpy")
    y = layers.StochasticDepth(0.2)([x, 2 * x], training=True)
    steps = np.array([session.run(y, {x: np.ones((3, 2))}).ravel() for _ in range(400)])
    assert {tuple(step) for step in steps} == {(1,) * 6, (3,) * 6}
    assert np.mean(steps == 1) == pytest.approx(0.2, abs=0.06)
