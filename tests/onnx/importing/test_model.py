"""The imported model: its weights, its batches, and what ``fit`` does with it."""

import subprocess
import sys

import numpy as np
import pytest

import kelpdist as kd
from tests.onnx.importing.graphs import model_of, normal, reference
from tests.support.ranks import assert_close, assert_ranks_agree


def names(weights):
    return {weight.name for weight in weights}


def test_importing_kelpdist_does_not_import_onnx():
    code = "import sys, kelpdist as kd; kd.onnx.load; assert 'onnx' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)


def test_only_weights_are_trained():
    proto = model_of(
        """(float[batch, 3, 3] x) => (float[batch, 3, 1] y) {
            token = Reshape(token_table, sizes)
            shifted = Add(x, token)
            normal = BatchNormalization(shifted, scale, offset, mean, variance)
            scaled = Mul(normal, factor)
            halved = Mul(scaled, half)
            kept = Mul(halved, triangle)
            scores = MatMul(kept, square)
            masked = Add(scores, additive)
            attended = Softmax(masked)
            product = MatMul(attended, column)
            y = Add(product, bias)
        }""",
        **dict.fromkeys(["token_table", "offset", "mean"], np.zeros(3)),
        **dict.fromkeys(["scale", "variance"], np.ones(3)),
        sizes=[1, 3],
        factor=2.0,
        half=[0.5],
        triangle=np.tri(3),
        square=np.eye(3),
        additive=(np.tri(3) - 1) * 1e4,
        column=normal(3, 1),
        bias=[0.5],
    )
    model = kd.onnx.load(proto)
    weights = {"token_table", "scale", "offset", "square", "column", "bias"}
    assert names(model.trainable_weights) == weights
    assert names(model.non_trainable_weights) == {"mean", "variance"}
    assert_close(model.predict(normal(2, 3, 3)), reference(proto, {"x": normal(2, 3, 3)}))


def test_trainable_names_exactly_what_is_trained():
    proto = model_of(
        """(float[batch, 3] x) => (float[batch, 3] y) {
            centered = Sub(x, mean)
            raised = Pow(centered, power)
            y = Div(raised, temperature)
        }""",
        mean=[-1.0, -2.0, -3.0],
        power=[1.0, 2.0, 1.0],
        temperature=2.0,
        count=[1],
    )
    model, x = kd.onnx.load(proto, trainable=["temperature", "power"]), abs(normal(4, 3))
    assert names(model.weights) == names(model.trainable_weights) == {"temperature", "power"}
    assert_close(model.predict(x), reference(proto, {"x": x}))
    before = model.get_weights()
    model.compile("adam", "mse")
    model.fit(x, x, verbose=0)
    assert all((old != new).all() for old, new in zip(before, model.get_weights(), strict=True))
    with pytest.raises(kd.errors.ArgumentError, match=r"\['count', 'powr'\], but the file has no"):
        kd.onnx.load(proto, trainable=["powr", "count"])
    with pytest.raises(kd.errors.ArgumentError, match="a list of"):
        kd.onnx.load(proto, trainable="power")


def normalizer(training_mode):
    results = "y, a, b" if training_mode else "y"
    return model_of(
        f"""(float[batch, 2, 3] x) => (float[batch, 2, 3] y) {{
            {results} = BatchNormalization <momentum = 0.75, training_mode = {training_mode}> (
                x, scale, bias, mean, variance)
        }}""",
        scale=[1.0, 2.0],
        bias=[0.5, 0.0],
        mean=[1.0, -1.0],
        variance=[4.0, 9.0],
    )


@pytest.mark.parametrize(("training_mode", "trainable"), [(0, True), (1, True), (1, False)])
def test_statistics_move_only_in_training_mode(training_mode, trainable):
    x, learns = normal(6, 2, 3), training_mode and trainable

    def fit():
        with kd.Graph().as_default():
            imported = kd.onnx.load(normalizer(training_mode))
            imported.trainable = trainable
            before = imported.predict(x)
            model = kd.Sequential([kd.Input([2, 3]), imported, kd.layers.Dense(1)])
            model.compile("sgd", "mse", strict=True)
            model.fit(x, x[..., :1], verbose=0)
            return before, {w.name: w.numpy() for w in imported.weights}

    before, weights = assert_ranks_agree(fit, sizes=(2,))
    assert_close(before, reference(normalizer(0), {"x": x}))
    for name, old, new in (("mean", [1, -1], x.mean((0, 2))), ("variance", [4, 9], x.var((0, 2)))):
        old = np.array(old, "float32")
        assert_close(weights[name], 0.75 * old + 0.25 * new if learns else old)
    assert (weights["scale"] != [1, 2]).all() == trainable


@pytest.mark.parametrize("training_mode", [False, True])
def test_dropout_drops_only_in_fit_and_in_training_mode(training_mode):
    proto = model_of(
        """(float[batch, 50] x) => (float[batch, 50] y) {
            scaled = Mul(x, w)
            y = Dropout(scaled, rate, mode)
        }""",
        w=np.ones(50),
        rate=0.2,
        mode=training_mode,
    )
    model, x = kd.onnx.load(proto), np.ones((200, 50), "float32")
    assert_close(model.predict(x), x)
    model.compile("sgd", "mse")
    (loss,) = model.fit(x, x, batch_size=200, verbose=0).history["loss"]
    assert loss == pytest.approx(0.2 / 0.8 * training_mode, rel=0.1)


def test_inputs_without_a_batch_axis_go_whole_into_each_batch():
    model = kd.onnx.load(
        model_of(
            """(float[batch, 3] x, float[3, 2] w, float a) => (float[batch, 2] y, float[batch, 2] z)
            {
                y = MatMul(x, w)
                z = Mul(y, a)
            }"""
        )
    )
    x, w = normal(70, 3), normal(3, 2)
    for given in ({"a": 2, "w": w, "x": x}, [x, w, np.float32(2)]):
        for batch_size in (None, 8):
            assert_close(model.predict(given, batch_size), {"y": x @ w, "z": x @ w * 2})
    called = model({"a": kd.constant(2.0), "w": w, "x": x})
    assert_close(kd.Session().run(called["z"]), x @ w * 2)


def test_an_open_axis_that_is_not_the_batch_is_not_cut():
    text = "(float[time, batch] x) => (float[time, batch] y) { y = CumSum(x, axis) }"
    x = normal(70, 4)

    def predict():
        with kd.Graph().as_default():
            model = kd.onnx.load(model_of(text, axis=0))
            model.compile(strict=True)
            return model.predict({"x": x})

    assert_close(assert_ranks_agree(predict, sizes=(2,)), x.cumsum(0))
    with pytest.raises(kd.errors.ArgumentError, match="Leave out batch_size"):
        kd.onnx.load(model_of(text, axis=0)).predict(x, batch_size=8)
