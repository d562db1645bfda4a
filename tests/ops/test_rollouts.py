"""``kd.scan`` and the Jacobians that are built on loops."""

import numpy as np
import pytest

import kelpdist as kd
from tests.support.same_bits import Layout, assert_same_bits, table_jobs


def run(fetches, feeds=None, device="numpy"):
    return kd.Session(device=device).run(fetches, feeds)


def test_states_and_elements_may_be_structures():
    def fibonacci(state, element):
        return {"now": state["now"] + state["before"] * element[1], "before": state["now"]}

    got = run(kd.scan(fibonacci, (np.zeros(5), [1, 1, 1, 1, 2]), {"now": 1, "before": 0}))
    assert got["now"].tolist() == [1, 2, 3, 5, 11] and got["before"].tolist() == [1, 1, 2, 3, 5]


@pytest.mark.parametrize("values", [[4], [4, 5, 6]])
def test_the_first_element_is_the_default_state(values):
    assert run(kd.scan(kd.add, values)).tolist() == np.cumsum(values).tolist()


@pytest.mark.parametrize("step", [1, -1])
def test_a_feed_may_have_only_that_first_element(step):
    x = kd.placeholder("float32", [None])
    products = kd.scan(kd.multiply, x, reverse=step < 0)
    fetches = [products, *kd.gradients(products, x)]
    assert [y.tolist() for y in run(fetches, {x: [4]})] == [[4], [1]]
    assert [y[::step].tolist() for y in run(fetches, {x: [4, 5][::step]})] == [[4, 20], [6, 4]]


# Each has a gradient that takes a size from the state's shape.
STEPS = {
    "fft": lambda u: kd.fft.irfftn(*kd.fft.rfftn(u, 1, modes=2), 1, kd.shape(u)[1], modes=2),
    "roll": lambda u: kd.roll(u, 1, 1),
    "circular": lambda u: kd.pad(u, [[0, 0], [1, 1]], "circular")[:, 2:],
    "einsum": lambda u: kd.einsum("bi,ci,cj->bj", u, u, u),
    "segments": lambda u: kd.unsorted_segment_max(u, [2, 0, 1], kd.shape(u)[0]),
}


@pytest.mark.parametrize("name", STEPS)
def test_gradients_pass_through_steps_that_use_open_sizes(name):
    x = kd.placeholder("float64", [None, None])

    def step(u, _=None):
        return kd.tanh(STEPS[name](u))

    def two_derivatives(y):
        (slope,) = kd.gradients(y * y, x)
        fetches = [slope, *kd.gradients(slope * slope, x)]
        return run(fetches, {x: np.random.default_rng(0).normal(size=(3, 5)) / 2})

    looped, written_out = kd.scan(step, kd.range(2), x)[-1], step(step(x))
    np.testing.assert_allclose(two_derivatives(looped), two_derivatives(written_out), 1e-10)


def test_the_number_of_steps_may_be_fed():
    steps = kd.placeholder("int32", [])
    powers = kd.scan(lambda x, _: 2 * x, kd.range(steps), 1.0)
    assert [run(powers, {steps: n})[-1] for n in (1, 10)] == [2, 1024]


def random_walk():
    with kd.Graph().as_default():
        start, scale = kd.placeholder("float32", [None, 50]), kd.Variable(1.0)
        walk = kd.scan(lambda x, _: x + scale * kd.random_normal(kd.shape(x)), kd.range(16), start)
        fetches = {"walk": walk, "slope": kd.gradients(walk[-1], scale)[0]}
        return run(fetches, {start: np.zeros((40, 50))}, "cpu")


def test_each_step_draws_anew_and_the_gradient_sees_the_same_draws():
    walk, slope = random_walk().values()
    np.testing.assert_allclose(walk.var((1, 2)), np.arange(1, 17), rtol=0.15)
    assert slope == pytest.approx(walk[-1].sum(), abs=1e-2)


@table_jobs(quick=[Layout("010")])
def test_a_random_walk_has_the_same_bits_on_any_ranks(jobs):
    assert_same_bits(random_walk, jobs)


def test_nested_loops_repeat_no_draw():
    def inner(state, _):
        return kd.scan(lambda *_: kd.random_uniform([], dtype="float64"), kd.range(6), state[0])

    assert len(np.unique(run(kd.scan(inner, kd.range(6), np.zeros(6))))) == 36


def test_a_layer_may_be_built_within_the_loop():
    dense, start = kd.layers.Dense(2, use_bias=False), np.ones((1, 2), "float32")
    got = run(kd.scan(lambda x, _: dense(x), kd.range(2), start))
    np.testing.assert_allclose(got[1], start @ dense.kernel.numpy() @ dense.kernel.numpy(), 1e-5)


def test_a_hessian_is_a_jacobian_of_a_jacobian():
    x = kd.placeholder("float64", [None, 2])
    hessian = kd.batch_jacobian(kd.batch_jacobian(x[:, 0] ** 2 * kd.sin(x[:, 1]), x), x)
    a, b = (points := np.random.default_rng(0).normal(size=(5, 2))).T
    expected = [[2 * np.sin(b), 2 * a * np.cos(b)], [2 * a * np.cos(b), -a * a * np.sin(b)]]
    assert hessian.shape == (None, 2, 2)
    np.testing.assert_allclose(run(hessian, {x: points}), np.moveaxis(expected, -1, 0))


def test_a_jacobian_passes_through_a_loop_and_a_recomputed_function():
    x = kd.constant([1.0, 2.0])
    powers = kd.scan(lambda power, _: power * x, kd.range(2), kd.recompute(kd.square)(x))
    np.testing.assert_allclose(run(kd.jacobian(powers[-1], x)), np.diag([4, 32]))


def test_there_is_no_jacobian_where_there_is_no_gradient():
    assert kd.jacobian(kd.ones([2]), kd.ones([3])) is None
