"""Slices' gradients become a concat, and values are computed straight into one."""

import numpy as np

import kelpdist as kd
from tests.support.plans import plan_of
from tests.support.ranks import assert_close


def test_the_gradients_of_slices_are_joined_and_not_added():
    x = kd.placeholder("float32", [None, 30, 3])
    (gradient,) = kd.gradients([kd.sin(x[:, step]) for step in range(30)], x)
    plan = plan_of([gradient], {x: np.ones((4, 30, 3))})
    assert sum(view.size for step in plan.steps for view in step.outputs) == 4 * 30 * 3


def test_values_that_are_computed_into_a_concat_serve_other_readers_too(device):
    def program(ops, concat, x, w):
        a, b = ops.exp(x), ops.sin(x)
        inner = concat([a, b, a], 1)
        outer = concat([inner[None], ops.cos(inner)[None]], 0)
        return [a, b @ w, inner, outer, concat([b, x], 0), w + concat([w[:1] * 2, -w[1:]], 0)]

    x, w = np.random.default_rng(0).normal(size=(2, 3, 3))
    fed, weight = kd.placeholder("float64", [None, 3]), kd.Variable(w)
    *results, new = program(kd, kd.concat, fed, weight)
    got = kd.Session(device=device).run([*results, kd.assign(weight, new)], {fed: x})
    assert_close(got, program(np, np.concatenate, x, w))
