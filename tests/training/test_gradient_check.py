import re

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import layers
from kelpdist.errors import ArgumentError, GraphError
from tests.support.ranks import assert_identical

X = np.random.default_rng(0).normal(size=(4, 3))


def square_with(mistake):
    """The gradient is too large by the factor ``1 + mistake``."""
    return kd.custom_gradient(lambda x: (x * x, lambda g: 2 * g * x * (1 + mistake)))


class Squared(layers.Layer):
    def __init__(self, mistake):
        super().__init__()
        self.square = square_with(mistake)

    def build(self, shape):
        self.gain = self.add_weight(shape[-1:], "ones", name="gain")

    def call(self, x):
        return x * self.square(self.gain)


def test_right_gradients_pass():
    kd.check_gradients(Squared(0), X)
    kd.check_gradients(square_with(0), X.astype("float32"))
    kd.check_gradients(lambda x, ids: [kd.gather(x, ids), kd.argmax(x, 1)], X, [2, 0, 2])
    kd.check_gradients(layers.Add(), [X, X])
    kd.check_gradients(layers.GRU(2), X.reshape(2, 2, 3), max_elements=4)


def test_state_and_random_draws_stay_as_they_were():
    net = kd.Sequential(
        [kd.Input([3]), layers.Dense(3), layers.BatchNormalization(), layers.Dropout(0.5)]
    )
    before, draws = net.get_weights(), dict(kd.get_default_graph().random.counters)
    kd.check_gradients(net, X, training=True)
    assert_identical(net.get_weights(), before)
    assert kd.get_default_graph().random.counters == draws


def test_the_error_names_the_input_the_worst_element_and_both_values():
    mistake = np.zeros_like(X)
    mistake[0, 0], mistake[2, 1] = 1e-3, 1
    pattern = r"input 1 is wrong in 2 of 12 .* \(2, 1\), it is (\S+), but .* give (\S+)\. If"
    with pytest.raises(GraphError, match=pattern) as caught:
        kd.check_gradients(lambda a, b: a + square_with(mistake)(b), X, X)
    claimed, measured = map(float, re.search(pattern, str(caught.value)).groups())
    assert claimed == pytest.approx(2 * measured)


def test_a_slight_mistake_for_a_float32_weight_is_found():
    layer = Squared(np.float32([0, 1e-4, 0]))
    with pytest.raises(GraphError, match=r"the weight 'squared/gain' .* 1 of 3 .* \(1,\)"):
        kd.check_gradients(layer, X)
    assert_identical(layer.get_weights(), [np.ones(3, "float32")])


@pytest.mark.parametrize("function", [kd.stop_gradient, square_with(np.nan)])
def test_missing_and_nan_gradients_are_found(function):
    with pytest.raises(GraphError, match="wrong in 12 of 12"):
        kd.check_gradients(function, X)


def test_a_check_of_nothing_is_refused():
    with pytest.raises(ArgumentError, match="no tensor of floats"):
        kd.check_gradients(lambda x: kd.argmax(x, 1), X)
    with pytest.raises(ArgumentError, match="no input or weight holds floats"):
        kd.check_gradients(lambda x: kd.cast(x, "float32"), [1, 2])
