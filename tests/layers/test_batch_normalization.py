"""BatchNormalization's statistics: global, accurate, and cheap to exchange."""

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import layers
from tests.support.plans import Classifier, calls_of, collectives_of, plan_of
from tests.support.ranks import assert_close, assert_ranks_agree


def normalized(x, epsilon=1e-3):
    x, axes = x.astype("float64"), tuple(range(x.ndim - 1))
    return (x - x.mean(axes)) / np.sqrt(x.var(axes) + epsilon)


def test_statistics_are_global_where_per_rank_ones_would_differ():
    rows = np.sort(np.random.default_rng(0).normal(size=(11, 3)), axis=0)

    def program():
        x, layer = kd.placeholder("float64", [None, 3]), layers.BatchNormalization(momentum=0.0)
        y = kd.Session(device="numpy", strict=True).run(layer(x, training=True), {x: rows})
        return y, layer.get_weights()[2:]

    assert_close(assert_ranks_agree(program), [normalized(rows), rows.mean(0), rows.var(0)])
    for ranks in 2, 3, 4:
        shares = np.array_split(rows, ranks)
        assert np.abs(np.concatenate([normalized(x) for x in shares]) - normalized(rows)).max() > 1
        assert (np.mean([x.var(0) for x in shares], 0) < 0.6 * rows.var(0)).all()


@pytest.mark.parametrize("count", [0, 1, 2])
@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize("shape", [(30,), (3, 2, 5)])
def test_each_layer_costs_one_collective_each_way(count, fed, shape):
    flag = kd.placeholder("bool", [])

    def between(x):
        x = layers.Reshape(shape)(x)
        for _ in range(count):
            x = kd.tanh(layers.BatchNormalization()(x, training=flag if fed else True))
        return layers.Flatten()(x)

    model = Classifier(between)
    feeds = model.feeds(64) | {flag: True}  # Enough rows that no leaf lies on two ranks.
    assert collectives_of(plan_of(model.step, feeds, size=3)) == ["all_reduce"] * (1 + 2 * count)
    assert collectives_of(plan_of([model.loss], feeds, size=3)) == ["all_reduce"] * (1 + count)


@pytest.mark.parametrize("frozen", [False, True])
def test_inference_computes_no_statistics_even_under_a_gradient(frozen):
    flag, layer = kd.placeholder("bool", []), layers.BatchNormalization(trainable=not frozen)
    model = Classifier(lambda x: layer(x, training=flag))
    plan = plan_of(model.step, model.feeds(16) | {flag: frozen}, size=2)
    assert collectives_of(plan) == ["all_reduce"]
    sums = [*calls_of(plan, "reduce_sum"), *calls_of(plan, "batch_sum")]
    assert {call.inputs[0].dtype.name for call in sums} == {"float32"}  # Statistics are wider.


def test_a_large_mean_does_not_cancel_a_small_spread(device):
    rng = np.random.default_rng(0)
    rows = (rng.normal(size=(64, 5, 3)) * [1, 0.1, 0] + [1e4, -3e3, 1e3]).astype("float32")
    slopes = rng.normal(size=rows.shape).astype("float32")
    naive = (rows * rows).mean((0, 1)) - rows.mean((0, 1)) ** 2
    variance = rows.astype("float64").var((0, 1))
    assert (np.abs(naive - variance) > variance / 2)[:2].all()

    def program():
        x, g = (kd.placeholder("float32", [None, 5, 3]) for _ in range(2))
        layer = layers.BatchNormalization(momentum=0.0)
        y = layer(x, training=True)
        fetches = [y, *kd.gradients(y, [x, layer.gamma], g)]
        return kd.Session(device=device).run(fetches, {x: rows, g: slopes}), layer.get_weights()[3]

    y = normalized(rows)
    along_y = (slopes * y).mean((0, 1))
    x_slope = (slopes - slopes.mean((0, 1), "float64") - y * along_y) / np.sqrt(variance + 1e-3)
    expected = [each.astype("float32") for each in (y, x_slope, along_y * 64 * 5, variance)]
    assert_close(assert_ranks_agree(program, [3] if device == "numpy" else []), expected)
