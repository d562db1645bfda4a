"""The plans of recurrent layers: few large products, one message, and no work done twice."""

from collections import Counter

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import layers
from kelpdist.compiler.plan import Map
from tests.support.plans import calls_of, collectives_of, plan_of
from tests.support.ranks import assert_close


def training_plan(kind, length, size=1, masked=False):
    x = kd.placeholder("float32", [None, None, 3])
    y = kind(5, return_sequences=True)(x, mask=x[..., 0] > 0 if masked else None)
    loss = kd.reduce_mean(kd.square(y))
    step = [kd.optimizers.Adam().minimize(loss), loss]
    return plan_of(step, {x: np.ones((4, length, 3))}, size=size)


def formulas_of(plan):
    return [step.formula for step in plan.steps if isinstance(step, Map)]


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("kind", [layers.SimpleRNN, layers.LSTM, layers.GRU])
def test_a_step_has_one_message_and_one_product_each_way_for_a_time_step(kind, masked):
    plan = training_plan(kind, 9, size=2, masked=masked)
    assert collectives_of(plan) == ["all_reduce"]
    # Besides: the inputs' projection and the two kernels' gradients, less the first state's.
    assert len(calls_of(plan, "matmul")) == 2 * 9 + 3 - 1


def test_the_backward_pass_computes_no_gate_again():
    formulas = formulas_of(training_plan(layers.LSTM, 9))
    uses = Counter(each.primitive.name for formula in formulas for each in formula.instructions)
    assert (uses["sigmoid"], uses["tanh"]) == (3 * 9, 2 * 9)


def test_time_steps_share_their_loops_and_copy_little():
    short, long = (training_plan(layers.LSTM, length) for length in (6, 200))
    assert set(formulas_of(long)) == set(formulas_of(short))
    # A product and a loop each way, and a copy of the state for the recurrent kernel's gradient.
    assert len(long.steps) - len(short.steps) == 5 * (200 - 6)


def test_the_graph_holds_one_node_for_each_loop():
    x = kd.placeholder("float32", [None, 500, 3])
    kd.gradients(layers.LSTM(5, return_state=True)(x), x)
    names = Counter(node.primitive.name for node in x.graph.tensors.values())
    assert (names["scan"], names["sigmoid"], names["scan_argument"]) == (2, 0, 0)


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
