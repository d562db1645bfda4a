"""A step that is not finite says where that began; ``debug_print`` shows values inside ``fit``."""

import inspect
import re

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import errors, layers
from kelpdist.comm.threads import run_on_threads
from tests.support.ranks import assert_identical

X = np.random.default_rng(0).uniform(1, 2, size=(12, 3)).astype("float32")


class Apply(layers.Layer):
    def __init__(self, function):
        super().__init__(name="mine")
        self.function = function

    def call(self, x):
        return self.function(x)


def compiled(function, device="numpy", optimizer="sgd", **options):
    same = layers.Dense(3, kernel_initializer=kd.initializers.Constant(np.eye(3)))
    inner = kd.Sequential([kd.Input([3]), same, Apply(function)])
    model = kd.Sequential([kd.Input([3], name="features"), inner, layers.Dense(3)])
    model.compile(optimizer, **{"loss": "mse"} | options, device=device)
    return model


def failure(model, *data, **options):
    before = model.get_weights()
    with pytest.raises(errors.NonFiniteError) as caught:
        model.fit(*data, verbose=0, **options)
    assert_identical(model.get_weights(), before)
    return str(caught.value)


def with_value(value):
    x = X.copy()
    x[7, 1] = value
    return x


@pytest.mark.on_opencl
def test_a_variance_that_overflows_its_moving_average_is_refused_unless_frozen(device):
    norm = layers.BatchNormalization(name="norm")
    model = kd.Sequential([kd.Input([3]), norm, layers.Activation("tanh")])
    model.compile("sgd", "mse", device=device)
    said = failure(model, X * 1e30, X)
    assert "a batch statistic is not finite" in said and "of the layer 'norm'" in said
    norm.trainable = False
    model = kd.Sequential([kd.Input([3]), model, layers.Dense(3)])
    model.compile("sgd", "mse", device=device)
    assert np.isfinite(model.fit(X * 1e30, X, verbose=0).history["loss"]).all()


CASES = {
    "log": (lambda x: kd.log(x), -0.5, r"op log of .*: log\(-0.5\) gives NaN"),
    "gradient": (lambda x: kd.sqrt(x), 0, "the gradient of the op sqrt of .* gives infinity"),
    "overflow": (
        lambda x: kd.sin(kd.exp(x)),
        100,
        r"op exp of .*: exp\(100\) gives infinity. That became NaN in the op sin",
    ),
    "rows moved": (
        lambda x: kd.transpose(kd.reshape(kd.log(kd.reshape(kd.transpose(x), [-1])), [3, -1])),
        -1,
        "op log of",
    ),
    "a NaN that is left out": (
        lambda x: kd.where(x < 0, kd.log(kd.stop_gradient(x * (x + 0.5) * (-2 - x))), x),
        -0.25 - 1,
        r"op log of .*: log\(-0.7",
    ),
    "a mask of infinities": (
        lambda x: kd.activations.softmax(x + np.array([0, 0, -np.inf], "f")) + kd.sqrt(x),
        -4,
        r"op sqrt of .*: sqrt\(-4\)",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_op_its_layer_line_and_row_are_named(case):
    function, value, event = CASES[case]
    (text,) = set(run_on_threads(lambda: failure(compiled(function), with_value(value), X), 2))
    assert re.search(event, text), text
    assert f"test_nonfinite.py:{inspect.getsourcelines(function)[1]}), in row" in text
    assert "of the layer 'mine'" in text
    assert "which is row 7 of the data" in text


def test_an_underflow_is_found_on_every_device(device):
    model = compiled(lambda x: kd.log(kd.exp(-x)), device)
    text = failure(model, with_value(95 if device == "cpu" else 200), X, shuffle=False)
    assert "in row 7 of the batch, which is row 7 of the data: log(0) gives infinity" in text


def test_data_and_weights_are_named():
    model = compiled(kd.tanh)
    assert "the data for 'features', in row 7 " in failure(model, [(with_value(np.nan), X)])
    assert "the data for 'y', in row 7 " in failure(model, [(X, with_value(np.inf))])
    model.weights[-1].set_value([0, np.nan, 0])
    assert f"the weight '{model.weights[-1].name}'" in failure(model, X, X)


def test_the_replay_draws_the_random_numbers_of_the_step():
    def noisy(x):
        return kd.log(kd.debug_print(kd.random_uniform(kd.shape(x)), "noise") - floor) * x

    floor, noise = kd.Variable(-1.0, trainable=False), []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("kelpdist.runtime.remarks.Prints.show", lambda _, x: noise.extend(x))
        model = compiled(noisy)
        model.fit([(X, X)] * 2, verbose=0)
        floor.set_value(0.1)
        text = failure(model, [(X, X)])
        floor.set_value(-1)
        model.fit([(X, X)], verbose=0)
    assert_identical(noise[2], noise[3])
    assert f"in row {np.argwhere(noise[3] < 0.1)[0, 0]} of the batch" in text


def test_local_rows_and_partitioned_tables_are_replayed():
    def program():
        table = layers.Embedding(12, 3, partitioned=True)
        model = kd.Sequential([kd.Input([], "int64"), table, Apply(kd.log)])
        table.set_weights([with_value(-2)])
        model.compile("sgd", "mse", device="numpy")
        ids = np.array_split(np.arange(2, 12), kd.size())[kd.rank()]
        return failure(model, [(kd.local(ids), kd.local(X[ids]))])

    (text,) = set(run_on_threads(program, 3))
    assert "in row 5 of the batch: log(-2) gives NaN" in text


def test_a_replay_that_fails_does_not_hide_the_error(monkeypatch):
    monkeypatch.setattr("kelpdist.training.replay.compute", lambda *_: np.empty(2**60, "u1"))
    (text,) = set(run_on_threads(lambda: failure(compiled(kd.log), with_value(-1), X), 2))
    assert "the loss is not finite. It could not be replayed" in text


def test_only_the_first_skipped_step_is_replayed(capsys):
    batches = [(with_value(-1), X)] * 2 + [(X, X)]
    compiled(kd.log).fit(batches, verbose=0, on_nonfinite="skip")
    said = capsys.readouterr().err
    assert (said.count("Skipping it"), said.count("It began in the op log")) == (2, 1)


def test_debug_print_shows_the_whole_batch_once_and_changes_no_bit(device, capsys):
    def loss(y, p, show):
        show(kd.shape(y)[0], "rows")
        return kd.square(y - p)

    def trained(show):
        def function(x):
            show(kd.reduce_max(x, 1) > 0, "unused")
            return kd.dropout(show(x, "used"), rate=0.5)

        optimizer = kd.optimizers.SGD(gradient_accumulation_steps=2)
        model = compiled(function, device, optimizer, loss=lambda y, p: loss(y, p, show))
        model.fit(X, X, batch_size=6, shuffle=False, verbose=0)
        return model.get_weights()

    plain = run_on_threads(lambda: trained(lambda x, _: x), 2)
    assert_identical(run_on_threads(lambda: trained(kd.debug_print), 2), plain)
    steps = [f"used:\n{rows}\nunused: {np.ones(6, bool)}\nrows: 6\n" for rows in (X[:6], X[6:])]
    assert capsys.readouterr().out == "".join(steps)


def test_debug_print_in_a_custom_gradient(capsys):
    @kd.custom_gradient
    def watched(x):
        def gradient(g):
            kd.debug_print(g, "arrives")
            return g

        return x, gradient

    model = kd.Sequential([layers.Dense(1), watched])
    model.compile("sgd", lambda y, p: y * p, device="numpy")
    model.fit(X[:2], [4.0, 6.0], shuffle=False, verbose=0)
    model.predict(X)
    assert capsys.readouterr().out == "arrives:\n[[2.]\n [3.]]\n"


def test_debug_print_in_a_session(capsys):
    x, session = kd.placeholder("float32", [None], "x"), kd.Session(device="numpy")
    y = kd.debug_print(x) * 2
    kd.debug_print(x + 1, "lost")
    with pytest.warns(errors.KelpWarning, match="Nothing uses the result") as seen:
        assert session.run([kd.no_op(), y], {x: [1]}) == [None, [2]]
    assert (len(seen), session.run(x + 3, {x: [1]}), capsys.readouterr().out) == (1, 4, "x: [1.]\n")
    with pytest.raises(errors.ArgumentError, match="and then a string"):
        kd.debug_print("x", x)


def test_a_saved_model_does_not_print(tmp_path, capsys):
    model = compiled(lambda x: [kd.debug_print(x + 1), kd.debug_print(x)][1])
    model.save(tmp_path / "model")
    loaded = kd.load_model(tmp_path / "model")
    loaded.compile(device="numpy")
    predicted = loaded.predict(X)
    assert not capsys.readouterr().out
    assert_identical(predicted, model.predict(X))
