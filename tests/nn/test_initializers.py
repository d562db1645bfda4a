import tracemalloc

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import errors

SHAPE, FAN_IN, FAN_OUT = (3, 3, 40, 80), 360, 720


@pytest.mark.parametrize(
    ("name", "variance"),
    [
        ("glorot_uniform", 2 / (FAN_IN + FAN_OUT)),
        ("glorot_normal", 2 / (FAN_IN + FAN_OUT)),
        ("he_uniform", 2 / FAN_IN),
        ("he_normal", 2 / FAN_IN),
        ("lecun_uniform", 1 / FAN_IN),
        ("lecun_normal", 1 / FAN_IN),
        ("random_normal", 0.05**2),
        ("random_uniform", 0.1**2 / 12),
        ("truncated_normal", (0.05 * 0.87962566) ** 2),
    ],
)
def test_mean_and_variance(name, variance):
    values = kd.initializers.get(name)(SHAPE)
    assert values.shape == SHAPE and values.dtype == "float32"
    assert values.var() == pytest.approx(variance, rel=0.03)
    assert abs(values.mean()) < 0.02 * values.std()


@pytest.mark.parametrize("shape", [(7, 3), (3, 7)])
def test_orthogonal(shape):
    values = kd.initializers.Orthogonal(2.0)(shape, "float64")
    np.testing.assert_allclose(np.linalg.svd(values, compute_uv=False), 2)


def test_draws_follow_the_seed():
    def two_draws(seed):
        kd.set_seed(seed)
        return [kd.initializers.GlorotUniform()((4, 4)).tolist() for _ in range(2)]

    first = two_draws(1)
    assert first == two_draws(1) != two_draws(2) and first[0] != first[1]


def test_a_misspelt_name_gets_a_suggestion():
    with pytest.raises(errors.ArgumentError, match="Did you mean 'he_normal'"):
        kd.layers.Dense(1, kernel_initializer="he_norml")


@pytest.mark.parametrize(
    ("initializer", "draw"),
    [
        (kd.initializers.RandomUniform(-1, 2, seed=3), lambda g: g.uniform(-1, 2, (300, 250))),
        (kd.initializers.RandomNormal(1, 2, seed=3), lambda g: g.normal(1, 2, (300, 250))),
        (
            kd.initializers.RandomNormal(np.arange(250), 2, seed=3),
            lambda g: g.normal(np.arange(250), 2, (300, 250)),
        ),
        (
            kd.initializers.VarianceScaling(300, "fan_in", "untruncated_normal", seed=3),
            lambda g: g.normal(0, 1, (300, 250)),
        ),
    ],
)
def test_many_values_are_those_of_one_draw(initializer, draw):
    expected = draw(np.random.default_rng(3)).astype("float32")
    np.testing.assert_array_equal(initializer((300, 250)), expected, strict=True)


@pytest.mark.parametrize("name", ["glorot_uniform", "random_normal", "zeros"])
def test_values_are_not_held_in_float64_on_the_way(name):
    tracemalloc.start()
    try:
        values = kd.initializers.get(name)((1000, 1000))
        assert tracemalloc.get_traced_memory()[1] < 1.2 * values.nbytes
    finally:
        tracemalloc.stop()


def test_a_subclass_draws_for_itself():
    class Identity(kd.initializers.GlorotUniform):
        def draw(self, generator, shape):
            return np.eye(*shape)

    np.testing.assert_array_equal(Identity()((200, 200)), np.eye(200))
