"""What every layer inherits: finding its weights, freezing, and the training flag."""

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import errors, layers


class Forgetful(layers.Layer):
    """Makes weights in every way there is, and registers none."""

    def __init__(self):
        super().__init__()
        self.held = {"scales": [kd.Variable(2.0, name="held")]}
        self.inner = layers.Dense(3, name="inner")

    def build(self, input_shape):
        loose = kd.Variable(np.ones(3, "float32"), name="loose")
        hidden_away = layers.Dense(3, use_bias=False, name="unheld")
        self.finish = lambda x: hidden_away(x) + loose

    def call(self, x):
        return self.finish(self.inner(x * self.held["scales"][0]))


def names(weights):
    return [weight.name.removeprefix("forgetful/") for weight in weights]


def run(fetches, feeds=None):
    return kd.Session(device="numpy").run(fetches, feeds)


def test_no_weight_can_be_forgotten():
    layer = Forgetful()
    layer(kd.Input([2]))
    layer(kd.Input([2]))
    assert set(layer.weights) == set(kd.global_variables())
    assert names(layer.weights) == ["held", "loose", "inner/kernel", "inner/bias", "unheld/kernel"]
    assert layer.count_params() == 1 + 3 + 6 + 3 + 9


def test_freezing_and_thawing():
    layer = Forgetful()
    counter = layer.counter = kd.Variable(0.0, trainable=False)
    layer.trainable = False
    layer(kd.Input([2]))
    assert layer.trainable_weights == []
    layer.inner.trainable = True
    assert names(layer.trainable_weights) == ["inner/kernel", "inner/bias"]
    layer.trainable = True
    assert layer.non_trainable_weights == [counter]


def test_a_frozen_layer_is_not_trained():
    frozen, free = layers.Dense(2, trainable=False), layers.Dense(1)
    loss = kd.reduce_sum(free(frozen(np.ones((3, 2), "float32"))))
    before = frozen.get_weights()[0], free.get_weights()[0]
    run(kd.optimizers.SGD(0.1).minimize(loss))
    np.testing.assert_array_equal(frozen.get_weights()[0], before[0])
    assert (free.get_weights()[0] != before[1]).all()


def test_set_weights_takes_all_or_none():
    dense = layers.Dense(2)
    y = dense([[1.0, 2.0, 3.0]])
    dense.set_weights([np.ones((3, 2)), [10, 20]])
    with pytest.raises(errors.ShapeError, match=r"bias.*\(2,\).*\(3,\)"):
        dense.set_weights([np.zeros((3, 2)), [1, 2, 3]])
    with pytest.raises(errors.ArgumentError, match="has 2 weights, but got 1"):
        dense.set_weights([np.zeros((3, 2))])
    assert run(y).tolist() == [[16, 26]]


def test_the_training_flag_reaches_inner_layers():
    flag, x = kd.placeholder_with_default(False, shape=[]), kd.ones([50, 40])
    net = kd.Sequential([kd.Sequential([layers.Dropout(0.25)])])
    by_flag = net(x, training=flag)
    for dropped in (run(by_flag, {flag: True}), run(net(x, training=True))):
        assert np.unique(dropped) == pytest.approx([0, 1 / 0.75])
        assert np.mean(dropped == 0) == pytest.approx(0.25, abs=0.03)
    assert np.all(np.array(run([by_flag, net(x), net(x, training=False)])) == 1)


def test_a_shape_error_names_the_layer_the_line_and_both_shapes():
    head = layers.Dense(2, name="head")
    head(kd.Input([3]))
    expected = r"'head' \(test_layer.py:\d+\) expects the shape \(None, 3\), but got \(None, 5\)"
    with pytest.raises(errors.ShapeError, match=expected):
        head(kd.Input([5]))


def test_a_missing_super_call_is_explained():
    class Careless(layers.Layer):
        def __init__(self):
            pass

    with pytest.raises(errors.GraphError, match=r"super\(\).__init__"):
        Careless()(kd.Input([1]))


def test_weights_that_are_made_anew_in_each_call_are_refused():
    class Wasteful(layers.Layer):
        def call(self, x):
            return layers.Dense(1)(x)

    class Late(layers.Layer):
        def call(self, x, deep=False):
            if deep:
                self.inner = getattr(self, "inner", None) or layers.Dense(1)
            return self.inner(x) if deep else x

    x, wasteful, late = kd.Input([2]), Wasteful(), Late()
    wasteful(x)
    with pytest.raises(errors.GraphError, match="makes new weights each time"):
        wasteful(x)
    for deep in (False, True, True):
        late(x, deep=deep)
    assert len(late.weights) == 2


def test_input_shape_in_the_first_layer_builds_a_sequential():
    assert kd.Sequential([layers.Dense(2, input_shape=[3])]).count_params() == 8
