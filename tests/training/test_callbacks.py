import json

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import callbacks, errors
from tests.support.ranks import assert_ranks_agree


class Scripted(callbacks.Callback):
    """Logs a prepared figure each epoch, and notes the weights that went with it."""

    def __init__(self, figures):
        self.figures, self.weights = figures, []

    def on_epoch_end(self, epoch, logs):
        logs["val_loss"] = self.figures[epoch]
        self.weights.append(self.model.get_weights())


def trained(figures, *watchers):
    model, script = kd.Sequential([kd.Input([1]), kd.layers.Dense(1)]), Scripted(figures)
    model.compile(kd.optimizers.SGD(0.08), "mse", device="numpy")
    data = np.ones((4, 1)), np.full((4, 1), 9)
    history = model.fit(*data, 2, len(figures), verbose=0, callbacks=[script, *watchers])
    return model, history.history, script.weights


def test_early_stopping_waits_and_restores_the_best():
    stopper = callbacks.EarlyStopping(min_delta=0.1, patience=2, restore_best_weights=True)
    model, logs, weights = trained([5, 6, 4, 3.95, 4.5, 1, 1], stopper)
    assert len(logs["loss"]) == 5 and stopper.best_epoch == 2
    assert model.get_weights() == weights[2] != weights[4]


def test_plateau_decay():
    decay = callbacks.ReduceLROnPlateau(factor=0.5, patience=2, cooldown=2, min_lr=0.03)
    _, logs, _ = trained([5] * 10, decay)
    assert logs["learning_rate"] == [0.08] * 3 + [0.04] * 3 + [0.03] * 4


def test_the_best_model_is_kept(tmp_path):
    keeper = callbacks.ModelCheckpoint(tmp_path / "{epoch}.safetensors", save_best_only=True)
    _, _, weights = trained([5, 3, float("nan"), 4], keeper)
    assert sorted(path.stem for path in tmp_path.iterdir()) == ["1", "2"]
    assert kd.load_model(tmp_path / "2.safetensors").get_weights() == weights[1]


def test_the_json_log_is_valid_json(tmp_path):
    trained([2.5, float("inf")], callbacks.JSONLogger(tmp_path / "log"))
    lines = [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]
    assert [(x["epoch"], x["step"], x["val_loss"]) for x in lines] == [(1, 2, 2.5), (2, 4, None)]


def test_all_ranks_act_at_the_same_step():
    x = np.random.default_rng(0).normal(size=(30, 3))

    def program():
        model = kd.Sequential([kd.Input([3], "float64"), kd.layers.Dense(1)])
        model.compile(kd.optimizers.SGD(0.1), "mse", device="numpy")
        watchers = [
            callbacks.ReduceLROnPlateau(factor=0.5, patience=1),
            callbacks.EarlyStopping(patience=3, restore_best_weights=True),
        ]
        options = {"verbose": 0, "callbacks": watchers, "validation_data": (x[:7], -x[:7, 0])}
        return [model.fit(x, x[:, 0], 8, 50, **options).history, model.get_weights()]

    logs, _ = assert_ranks_agree(program)
    assert len(logs["loss"]) == 4 and logs["learning_rate"][-1] == 0.025


def test_a_misspelt_monitor_is_an_error():
    with pytest.raises(errors.ArgumentError, match="Did you mean 'val_loss'"):
        trained([1], callbacks.EarlyStopping("vall_loss"))
