"""When BatchNormalization's moving averages change, and when they must not."""

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import layers
from kelpdist.errors import FeedError, GraphError, OutOfRangeError
from kelpdist.runtime.request import Request
from tests.support.ranks import assert_close, assert_identical, assert_ranks_agree

A, B = np.random.default_rng(0).normal([[[1]], [[-5]]], [[[2]], [[0.5]]], (2, 6, 3))


def after(*batches):
    mean, variance = np.zeros(3), np.ones(3)
    for rows in batches:
        mean, variance = 0.75 * mean + rows.mean(0) / 4, 0.75 * variance + rows.var(0) / 4
    return [mean, variance]


def averages(layer):
    return [weight.numpy() for weight in layer.weights if "moving" in weight.name]


def make(**options):
    return kd.Input([3], "float64"), layers.BatchNormalization(momentum=0.75, **options)


def run(fetches, feeds):
    return kd.Session(device="numpy").run(fetches, feeds)


def updates_of(fetch, feeds):
    request = Request(kd.get_default_graph(), [fetch], list(feeds))
    return request.step_for([np.asarray(feeds[slot.key]) for slot in request.slots]).updates


def fit(model, rows=A):
    model.compile(kd.optimizers.SGD(0.1), "mse", device="numpy")
    model.fit(rows, rows, batch_size=6, shuffle=False, verbose=0)


def test_a_fed_flag_switches_between_an_update_and_a_pure_read(device):
    (x, layer), flag = make(), kd.placeholder_with_default(False, [])
    y, session = layer(x, training=flag), kd.Session(device=device)
    seen, _ = session.run([layer.moving_mean, y], {x: A, flag: True})
    assert not seen.any()
    session.run(y, {x: B, flag: True})
    mean, variance = after(A, B)
    assert_close(session.run(y, {x: A, flag: False}), (A - mean) / np.sqrt(variance + 1e-3))
    assert_close(averages(layer), [mean, variance])
    assert len(updates_of(y, {x: A, flag: True})) == 2
    assert not updates_of(y, {x: A, flag: False}) and not updates_of(y, {x: A})


def test_only_what_a_run_computes_counts():
    (x, layer), flag = make(), kd.placeholder("bool", [])
    trained = layer(x, training=True)
    either = kd.where(flag, trained, layer(x, training=False))
    assert not updates_of(either, {x: A, flag: False})
    assert not updates_of(kd.shape(trained), {x: A})
    assert not updates_of(2 * trained, {trained: A})
    run(trained, {x: A[:0]})
    run(kd.gradients(either, x), {x: A, flag: True})
    assert_close(averages(layer), after(A))


def test_a_flag_that_the_step_computes():
    (x, layer), step = make(), kd.Variable(0)
    fetches = [layer(x, training=step < 2), step.assign_add(1)]
    for rows in A, B, A:
        run(fetches, {x: rows})
    assert_close(averages(layer), after(A, B))


@pytest.mark.parametrize("as_model", [False, True])
def test_each_call_updates_once_in_the_order_of_the_calls(as_model):
    def program():
        x, layer = make()
        apply = kd.Model(x, layer(x)) if as_model else layer
        a, b = kd.Input([3], "float64"), kd.Input([3], "float64")
        results = [apply(rows, training=True) for rows in (a, a, b)]
        kd.Session(device="numpy", strict=True).run(results[::-1], {a: A, b: B})
        return averages(layer)

    assert_close(assert_ranks_agree(program, [2]), after(A, A, B))


def test_they_go_on_in_a_loaded_model_and_in_one_built_on_that(tmp_path):
    x, layer = make()
    model = kd.Model(x, layer(x) + layer(2 * x))
    fit(model)
    model.save(tmp_path / "model")
    loaded = kd.load_model(tmp_path / "model")
    assert_identical(loaded.predict(B), model.predict(B))
    fit(loaded, B)
    fit(kd.Sequential([kd.Input([3], "float64"), loaded]), A)
    assert_close(averages(loaded), after(A, 2 * A, B, 2 * B, A, 2 * A))
    assert_close(averages(model), after(A, 2 * A))


@pytest.mark.parametrize("bare", [False, True])
@pytest.mark.parametrize("loaded", [False, True])
def test_a_model_can_be_frozen_and_thawed_after_it_is_built(bare, loaded, tmp_path):
    x, layer = make(center=not bare, scale=not bare)
    base = kd.Model(x, layer(x))
    if loaded:
        base.save(tmp_path / "base")
        base = kd.load_model(tmp_path / "base")
    model = kd.Sequential([kd.Input([3], "float64"), base, layers.Dense(3)])
    before, base.trainable = base.get_weights(), False
    fit(model)
    assert_identical(base.get_weights(), before)
    assert_close(run(base(x, training=True), {x: A}), A / np.sqrt(1 + 1e-3))
    base.trainable = True
    fit(model)
    assert_close(averages(base), after(A))
    assert len(base.non_trainable_weights) == 2


def test_a_frozen_layer_stays_frozen_in_a_saved_model(tmp_path):
    x, layer = make(trainable=False)
    kd.Sequential([x, layer, layers.Dense(3)]).save(tmp_path / "model")
    fit(loaded := kd.load_model(tmp_path / "model"))
    assert_close(averages(loaded), after())


def test_a_step_that_fails_leaves_them_as_they_were(device):
    def program():
        (x, layer), labels = make(), kd.placeholder("int64", [None])
        loss = kd.reduce_mean(kd.losses.softmax_cross_entropy(labels, layer(x, training=True)))
        session = kd.Session(device=device)
        with pytest.raises(OutOfRangeError):
            session.run(loss, {x: A, labels: [0, 1, 2, 0, 1, 3]})
        session.run(loss, {x: B, labels: [0, 1, 2, 0, 1, 2]})
        return averages(layer)

    assert_close(assert_ranks_agree(program, [2] if device == "numpy" else []), after(B))


def test_an_average_cannot_be_fed_or_assigned_while_it_is_updated():
    (x, layer), flag = make(), kd.placeholder("bool", [])
    y, reset = layer(x, training=flag), layer.moving_mean.assign(A[0])
    with pytest.raises(FeedError, match=r"moving_mean.*trains its layer"):
        run(y, {x: A, flag: True, layer.moving_mean: A[0]})
    with pytest.raises(GraphError, match=r"moving_mean.*one after the other"):
        run([y, reset], {x: A, flag: True})
    assert not run(y, {x: A, flag: False, layer.moving_mean: A[0]})[0].any()
    run([y, reset], {x: A, flag: False})
    assert_close(averages(layer), [A[0], np.ones(3)])


def test_the_order_of_calls_outlasts_applying_and_saving_a_model(tmp_path):
    x, layer = make()
    first, second = layer(x), layer(2 * x)
    kd.Model(x, second + first).save(tmp_path / "model")
    loaded = kd.load_model(tmp_path / "model")
    for model in kd.Model(x, second + first), loaded:
        run(model(rows := kd.Input([3], "float64"), training=True), {rows: A})
        assert_close(averages(model), after(A, 2 * A))


def test_a_frozen_layer_without_gamma_and_beta_stays_frozen_when_saved(tmp_path):
    x, layer = make(trainable=False, center=False, scale=False)
    kd.Sequential([x, layer, layers.Dense(3)]).save(tmp_path / "model")
    fit(loaded := kd.load_model(tmp_path / "model"))
    assert_close(averages(loaded), after())
