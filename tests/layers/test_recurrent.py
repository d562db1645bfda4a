"""What the table of layers leaves out: masks, dropout, unknown lengths, models and errors."""

from pathlib import Path

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import layers
from kelpdist.errors import ArgumentError, OutOfRangeError, ShapeError, UnsupportedError
from tests.support.ranks import assert_close, assert_identical, assert_ranks_agree

X = np.random.default_rng(0).normal(size=(5, 4, 3))
GAPS = np.array([[1, 1, 1, 1], [1, 1, 0, 0], [0, 0, 1, 1], [1, 0, 1, 0], [0, 0, 0, 0]], bool)


def run(fetches, feeds=None):
    return kd.Session(device="numpy").run(fetches, feeds)


@pytest.mark.parametrize("kind", [layers.SimpleRNN, layers.LSTM, layers.GRU])
def test_a_masked_step_is_skipped_and_repeats_the_output_before_it(kind):
    layer = kind(2, return_sequences=True, return_state=True)
    start = [np.full((5, 2), 0.3)] * layer.state_count
    padded = np.where(GAPS[..., None], X, np.nan)
    y, *states = layer(padded, start, GAPS)
    assert all(np.isfinite(g).all() for g in run(kd.gradients([y, *states], layer.weights)))
    y, *states = run([y, *states])
    for row, valid in enumerate(GAPS[:-1]):
        alone, *final = run(layer(X[None, row, valid], [each[:1] for each in start]))
        assert_close(y[row], np.vstack([[0, 0], alone[0]])[valid.cumsum()])
        assert_close([state[None, row] for state in states], final)
    assert not y[-1].any() and all((state[-1] == 0.3).all() for state in states)


def test_state_that_is_fed_back_continues_the_sequence():
    x = kd.placeholder("float64", [None, None, 3])
    h, c = (kd.placeholder("float64", [None, 2]) for _ in range(2))
    outputs = layers.LSTM(2, return_sequences=True, return_state=True)(x, initial_state=[h, c])
    whole = run(outputs, {x: X, h: X[:, 0, :2], c: X[:, 1, :2]})
    first = run(outputs, {x: X[:, :1], h: X[:, 0, :2], c: X[:, 1, :2]})
    rest = run(outputs, {x: X[:, 1:], h: first[1], c: first[2]})
    assert_close([np.hstack([first[0], rest[0]]), *rest[1:]], whole)


def test_dropout_is_drawn_once_a_sequence_and_only_in_training():
    def kept(training, weights, **rates):
        layer = layers.SimpleRNN(8, None, use_bias=False, return_sequences=True, **rates)
        y = layer(np.ones((20, 3, 8)), np.ones((20, 8)), training=training)
        layer.set_weights([weight * np.eye(8) for weight in weights])
        return run(y)

    inputs, state = kept(True, [1, 0], dropout=0.5), kept(True, [0, 1], recurrent_dropout=0.5)
    assert set(inputs.flat) == set(state[:, 0].flat) == {0, 2}
    assert (inputs == inputs[:, :1]).all() and (state[:, 2] == state[:, 0] ** 3).all()
    assert (kept(False, [0.5, 0.5], dropout=0.5, recurrent_dropout=0.5) == 1).all()


def test_the_forget_gate_starts_open():
    for opens, expected in (True, [0, 0, 1, 1, 0, 0, 0, 0]), (False, [0] * 8):
        (layer := layers.LSTM(2, unit_forget_bias=opens))(X)
        assert layer.get_weights()[2].tolist() == expected


def test_an_activation_may_have_weights_or_a_custom_gradient():
    @kd.custom_gradient
    def deaf(x):
        return x, lambda g: 0 * g

    def gradients(activation):
        layer = layers.SimpleRNN(2, activation)
        return run(kd.gradients(layer(X), layer.weights))

    assert [g.any() for g in gradients(layers.Dense(2, "tanh"))] == [True] * 5
    assert [g.any() for g in gradients(deaf)] == [False] * 3


def test_a_model_is_saved_applied_and_trained_on(tmp_path):
    def text_model():
        ids = kd.Input([None])
        both_ways = layers.Bidirectional(layers.GRU(2))
        y = both_ways(layers.Embedding(5, 3)(ids), mask=kd.not_equal(ids, 0))
        return kd.Model(ids, layers.Dense(1)(y))

    def trained(model, ids):
        model.compile(kd.optimizers.SGD(0.1), "mse")
        model.fit(ids, np.ones((len(ids), 1)), epochs=2, shuffle=False, verbose=0)
        return model.get_weights()

    ids = np.arange(12).reshape(4, 3) % 5
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KELPDIST_DEVICE", "numpy")
        (model := text_model()).save(tmp_path / "model")
        before, expected = model.get_weights(), trained(model, ids)
        assert all((a != b).any() for a, b in zip(before, expected, strict=True))
        with kd.Graph().as_default():
            loaded = kd.load_model(tmp_path / "model")
            assert_identical(trained(loaded, ids), expected)
            longer = np.pad(ids, [(0, 0), (0, 2)])
            assert_close(run(loaded(longer.astype("float32"))), model.predict(ids, verbose=0))


def test_a_stored_cell_still_loads():
    loaded = kd.load_model(Path(__file__).with_name("saved_lstm.safetensors"))
    x = X.astype("float32")
    layer = layers.LSTM(2, go_backwards=True, return_sequences=True)
    expected = layer(x, mask=x[..., 0] > 0)
    layer.set_weights(loaded.get_weights())
    assert_close(run(loaded(x)), run(expected))


def test_ranks_agree_though_one_has_built_other_layers():
    def program():
        if kd.rank() == 1:
            layers.LSTM(2, kernel_initializer="ones", recurrent_initializer="ones")(X)
        x, layer = kd.placeholder("float64", [None, None, 3]), layers.LSTM(2, "elu")
        gradients = kd.gradients(layer(x), layer.weights)
        return kd.Session(device="numpy", strict=True).run(gradients, {x: X})

    assert_ranks_agree(program, sizes=[2])


@pytest.mark.on_opencl
def test_an_id_out_of_range_names_the_layer_and_the_line(device):
    ids = kd.placeholder("int64", [None])
    vectors = layers.Embedding(5, 2, name="words")(ids)
    for bad in 5, -1:
        with pytest.raises(
            OutOfRangeError, match=rf"words.*test_recurrent.py:\d+.* {bad} .*0 to 4"
        ):
            kd.Session(device=device).run(vectors, {ids: [0, bad]})


@pytest.mark.parametrize(
    "call, shapes",
    [
        (lambda layer: layer(X[0]), r"\(batch, time, inputs\).*\(4, 3\)"),
        (lambda layer: (layer(X), layer(X[..., :2])), r"\(None, None, 3\).*\(5, 4, 2\)"),
        (lambda layer: layer(X, [X[:, 0]] * 2), r"\(5, 2\) for initial_state.*\(5, 3\)"),
        (lambda layer: layer(X, X[:, 0, :2]), r"2 tensor.*\(5, 2\).*got 1"),
        (lambda layer: layer(X, mask=GAPS.T), r"\(5, 4\) for mask.*\(4, 5\)"),
    ],
)
def test_a_shape_error_names_the_layer_the_line_and_both_shapes(call, shapes):
    with pytest.raises(ShapeError, match=rf"'memory' \(test_recurrent.py:\d+\).*{shapes}"):
        call(layers.LSTM(2, name="memory"))


def test_feeds_that_do_not_fit_are_never_broadcast():
    x, h = kd.placeholder("float64", [None, None, 3]), kd.placeholder("float64", [None, 2])
    mask = kd.placeholder("bool", [None, None])
    y = layers.GRU(2, name="memory")(x, h, mask)
    for wrong, problem in [
        ({h: X[:1, 0, :2]}, r"\(1, 2\) and \(5, 2\)"),
        ({mask: GAPS[:, :1]}, r"\(5, 1\) and \(5, 4\)"),
        ({x: X[:, :0], mask: GAPS[:, :0]}, "at least one step"),
    ]:
        with pytest.raises(ShapeError, match=rf"memory.*test_recurrent.py:\d+.*{problem}"):
            run(y, {x: X, h: X[:, 0, :2], mask: GAPS} | wrong)


@pytest.mark.parametrize(
    "make, error, advice",
    [
        (lambda: layers.LSTM(2, stateful=True), UnsupportedError, "initial_state="),
        (lambda: layers.Embedding(5, 2, mask_zero=True), UnsupportedError, "mask=ids != 0"),
        (lambda: layers.GRU(2, kernel_constraint="unit_norm"), UnsupportedError, "constraint"),
        (lambda: layers.Bidirectional(layers.Dense(2)), ArgumentError, "LSTM or GRU"),
        (lambda: layers.Bidirectional(layers.GRU(2), "summ"), ArgumentError, "mean 'sum'"),
        (lambda: kd.sequence_mask([1, 2]), ArgumentError, "needs maxlen"),
    ],
)
def test_what_is_refused_comes_with_advice(make, error, advice):
    with pytest.raises(error, match=advice):
        make()
