"""Custom gradients here are never the true ones, so that a fall-back to those would show."""

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import layers
from kelpdist.errors import ArgumentError, GraphError, ShapeError
from kelpdist.ops.scanning import scan
from tests.support.ranks import assert_close, assert_ranks_agree

X = np.random.default_rng(0).normal(size=(7, 3))


def run(fetches, feeds=None):
    return kd.Session(device="numpy", strict=True).run(fetches, feeds)


def rows():
    return kd.placeholder("float64", [None, 3])


@kd.custom_gradient
def rounded(x):
    slope = kd.tanh(x)
    return kd.round(x), lambda g: g * slope


def test_the_gradients_of_all_outputs_arrive_together_on_any_ranks():
    @kd.custom_gradient
    def fork(x, factor, ignored):
        def gradient(g, h, unused, of_integers):
            return factor * kd.maximum(g, h) + unused, None, None

        return (x, 2 * x, x + ignored, kd.argmax(x, 1)), gradient

    def program():
        if kd.rank():
            rounded(rows())  # Shifts the names on this rank.
        x, other = rows(), rows()
        a, b, _, _ = fork(x, 0.1, other)
        slope, none = kd.gradients(kd.reduce_sum(a * a + a) + kd.reduce_sum(b), [x, other])
        assert none is None
        return run(slope, {x: X, other: X})

    assert_close(assert_ranks_agree(program), 0.1 * np.maximum(2 * X + 1, 1))


def test_all_sources_share_the_gradients_random_draws():
    @kd.custom_gradient
    def noisy(x, y):
        return x + y, lambda g: [kd.random_normal(kd.shape(g), dtype=g.dtype)] * 2

    x = rows()
    y = x * 2
    to_x, to_y = run(kd.gradients(noisy(x, y), [x, y]), {x: X})
    assert to_y.std() > 0.5
    assert_close(to_x, 3 * to_y)


class Scaled(layers.Layer):
    def build(self, shape):
        self.scale = self.add_weight(shape[-1:], "ones")

    @kd.custom_gradient
    def call(self, x):
        def gradient(g, variables):
            assert variables == [self.scale]
            return -g * x, [kd.reduce_sum(g * x * x, 0)]

        return x * self.scale, gradient


def check_model(model):
    x = rows()
    to_x, to_scale = run(kd.gradients(model(2 * x), [x, *model.weights]), {x: X})
    inner = np.round(2 * X)
    assert_close([to_x, to_scale], [-inner * np.tanh(2 * X) * 2, (inner**2).sum(0)])


def test_it_survives_other_inputs_and_saving(tmp_path):
    x = kd.Input([3], "float64")
    inner = kd.Model(x, Scaled()(rounded(x)))
    check_model(inner)
    x = kd.Input([3], "float64")
    kd.Model(x, inner(x)).save(tmp_path / "model.safetensors")
    kd.reset_default_graph()
    check_model(kd.load_model(tmp_path / "model.safetensors"))


def test_within_another_custom_gradient():
    @kd.custom_gradient
    def doubled(x):
        y = rounded(x)
        return y, lambda g: 2 * kd.gradients(y, x, g)[0]

    x = rows()
    assert_close(run(kd.gradients(doubled(x), x)[0], {x: X}), 2 * np.tanh(X))


def test_within_a_recurrent_cell():
    x = kd.placeholder("float64", X.shape)
    _, (total,) = scan(lambda xs, hs: ([], [hs[0] + rounded(xs[0])]), [x], [kd.zeros_like(x[0])])
    assert_close(run(kd.gradients(total, x)[0], {x: X}), np.tanh(X))


def test_a_gradient_that_the_function_leaves_out_is_refused():
    x, other, frozen = rows(), rows(), kd.Variable(X[0], trainable=False)
    y = kd.custom_gradient(lambda x: (x * other * frozen, lambda g: g))(x)
    assert_close(run(kd.gradients(y, x)[0], {x: X, other: X}), np.ones_like(X))
    for source in other, frozen:
        with pytest.raises(GraphError, match=f"gives none for '{source.name}'"):
            kd.gradients(y, source)
    weight = kd.Variable(X[0])
    stopped = kd.custom_gradient(lambda x: (x * kd.stop_gradient(weight), lambda g: g))(x)
    assert kd.gradients(stopped, weight) == [None]


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: x, ArgumentError, "returns its outputs and their gradient function"),
        (lambda x: (x, lambda g: (g, g)), ArgumentError, "1 in all, not 2"),
        (lambda x: (x, lambda g: g[:, :2]), ShapeError, r"\(None, 3\).*\(None, 2\)"),
        (lambda x: (x * kd.Variable(X[0], name="w"), lambda g: g), GraphError, "w'.*variables="),
        (
            lambda x: (layers.GRU(2)(x[:, :, None]), lambda g: None),
            GraphError,
            "take variables=",
        ),
        (lambda x: (x * kd.Variable(X[0]), lambda g, variables: g), ArgumentError, "a list of the"),
    ],
)
def test_mistakes(function, error, message):
    with pytest.raises(error, match=rf"test_custom_gradient.py:\d+.*{message}"):
        kd.custom_gradient(function)(rows())


def test_a_gradient_with_other_rows_is_not_broadcast():
    x = rows()
    (slope,) = kd.gradients(kd.custom_gradient(lambda x: (x, lambda g: g[:1]))(x), x)
    with pytest.raises(ShapeError):
        run(slope, {x: X})
