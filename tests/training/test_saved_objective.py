"""A loaded model evaluates and trains on at once."""

from pathlib import Path

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import errors, layers, metrics
from kelpdist.checkpoint import archive
from tests.metrics.own import WorstError
from tests.support.ranks import assert_identical

STORED = Path(__file__).with_name("stored") / "compiled-1.safetensors"
X = np.sin(np.arange(36.0)).reshape(12, 3)
Y, WEIGHTS = {"kind": np.arange(12) % 3, "size": np.cos(X[:, :2])}, np.arange(12.0)


@pytest.fixture(autouse=True)
def on_numpy(monkeypatch):
    monkeypatch.setenv("KELPDIST_DEVICE", "numpy")


def quartic(y_true, y_pred):
    return kd.reduce_mean((y_true - y_pred) ** 4, axis=-1)


def new_model():
    """With each kind of entry that the format has. The stored file was saved from it."""
    x = kd.Input([3], "float64")
    kind = layers.Dense(3, "softmax", kernel_regularizer="l2")
    model = kd.Model(x, {"kind": kind(x), "size": layers.Dense(2)(x)})
    model.set_weights([np.cos(np.arange(w.size)).reshape(w.shape) for w in model.get_weights()])
    model.compile(
        loss={"kind": "sparse_categorical_crossentropy", "size": quartic},
        loss_weights={"size": 0.25},
        metrics={
            "kind": ["accuracy", metrics.Recall(np.array([0.2, 0.4]), 2, dtype=np.float32)],
            "size": [quartic, WorstError(), kd.losses.Huber(0.1), metrics.R2Score, "mae"],
        },
    )
    return model


def logs(model):
    return [model.evaluate(X, Y, 5, sample_weight=w, return_dict=True) for w in (None, WEIGHTS)]


@pytest.mark.parametrize("has_run", [False, True])
def test_it_has_the_logs_of_the_saved_model(has_run, tmp_path):
    model = new_model()
    if has_run:
        model.fit(X, Y, verbose=0)
    model.save(tmp_path / "first")
    with kd.Graph().as_default():
        kd.load_model(tmp_path / "first").save(tmp_path / "second")
        assert len(kd.global_variables()) == len(model.weights)
    for name in "first", "second":
        assert logs(kd.load_model(tmp_path / name)) == logs(model)


def test_a_stored_file_still_evaluates():
    for got, expected in zip(logs(kd.load_model(STORED)), logs(new_model()), strict=True):
        assert got == pytest.approx(expected, rel=1e-12)


OPTIMIZERS = {
    "positional": lambda rate: kd.optimizers.SGD(rate, 0.5, True, clipnorm=np.float32(0.25)),
    "with a list": lambda rate: kd.optimizers.Muon(rate, exclude_layers=["dense_1"], use_ema=True),
    "without an op": lambda rate: kd.optimizers.LBFGS(rate, iterations_per_step=2),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_it_trains_on_with_a_new_optimizer_of_the_same_settings(name, tmp_path, capsys):
    model = new_model()
    model.optimizer = OPTIMIZERS[name](0.5)
    model.optimizer.learning_rate = 0.125
    model.save(tmp_path / "model")
    with kd.Graph().as_default():
        loaded = kd.load_model(tmp_path / "model")
    model.optimizer = OPTIMIZERS[name](0.125)
    for each in model, loaded, model, loaded:
        each.fit(X, Y, 6, verbose=0, shuffle=False)
    assert_identical(loaded.get_weights(), model.get_weights())
    assert capsys.readouterr().err.count("starts afresh") == 1


def test_an_optimizer_that_its_arguments_do_not_describe_is_left_out(tmp_path):
    class Own(kd.Sequential):
        def train_step(self, data):
            return super().train_step(data)

    sparing = kd.optimizers.AdamW()
    sparing.exclude_from_weight_decay(var_names=["bias"])
    for kind, optimizer in (
        (kd.Sequential, kd.optimizers.Adam(kd.optimizers.schedules.CosineDecay(0.1, 9))),
        (kd.Sequential, type("Adam", (kd.optimizers.Adam,), {})()),
        (kd.Sequential, sparing),
        (Own, "adam"),
    ):
        model = kind([kd.Input([3]), layers.Dense(3)])
        model.compile(optimizer, "mse")
        model.save(tmp_path / "model")
        loaded = kd.load_model(tmp_path / "model")
        assert loaded.optimizer is None and loaded.evaluate(X, X) == model.evaluate(X, X)


def test_what_the_file_lacks_takes_a_compile(tmp_path):
    with pytest.raises(errors.GraphError, match="Call compile"):
        kd.load_model(STORED).fit(X, Y, callbacks=kd.callbacks.Checkpoint(tmp_path))
    with pytest.raises(errors.GraphError, match="Call compile"):
        kd.load_model(STORED, compile=False).evaluate(X, Y)
    with pytest.raises(errors.DataError, match="was saved for a target of float64"):
        kd.load_model(STORED).evaluate(X, Y | {"size": X})


def test_a_newer_version_is_left_out(tmp_path):
    stored = archive.read(STORED)
    stored.details["model"]["compiled"] = {"version": 2}
    archive.write(tmp_path / "newer", stored)
    model = kd.load_model(tmp_path / "newer")
    assert model.predict(X)["size"].shape == (12, 2)
    with pytest.raises(errors.GraphError, match="Call compile"):
        model.evaluate(X, Y)


def test_a_loss_that_cannot_be_stored_does_not_stop_the_save(tmp_path):
    judge, model = layers.Dense(1), kd.Sequential([kd.Input([3]), layers.Dense(3)])
    for loss in lambda y, p: judge(y - p), lambda y, p: kd.gather(p, y, batch_dims=1):
        model.compile(loss=loss)
        model.save(tmp_path / "model")
        with pytest.raises(errors.GraphError, match="Call compile"):
            kd.load_model(tmp_path / "model").evaluate(X, X)
