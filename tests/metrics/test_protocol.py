"""Metrics on their own, in ``compile``, and in files."""

import copy

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import errors, layers, metrics
from kelpdist.comm.threads import run_on_threads
from tests.metrics.own import WorstError
from tests.support.ranks import assert_ranks_agree
from tests.training.test_resuming import Crash

RNG = np.random.default_rng(0)
X, WEIGHTS = RNG.normal(size=(30, 3)), RNG.random(30)
Y = (X[:, :2] + RNG.normal(size=(30, 2)) > 0).astype(float)


@pytest.fixture(autouse=True)
def on_numpy(monkeypatch):
    monkeypatch.setenv("KELPDIST_DEVICE", "numpy")


def compiled(*chosen, rate=0.05):
    kd.set_seed(0)
    model = kd.Sequential([kd.Input([3], "float64"), layers.Dense(2)])
    loss = kd.losses.BinaryCrossentropy(from_logits=True)
    model.compile(kd.optimizers.Adam(rate), loss, metrics=list(chosen))
    return model


def test_a_subclass_runs_its_assignments_in_order():
    metric = WorstError()
    assert metric([[1.0, 2.0]], [[1.5, 0.0]]) == {"worst": 2, "rows": 1}
    metric.update_state(np.zeros((2, 2)), np.ones((2, 2)), sample_weight=[3.0, 1.0])
    assert metric.result() == {"worst": 3, "rows": 3}
    metric.reset_state()
    assert metric.result() == {"worst": -1, "rows": 0}
    assert not kd.global_variables()


def test_before_any_data_the_result_is_zero():
    assert [each().result() for each in (metrics.AUC, metrics.F1Score, metrics.Mean)] == [0, 0, 0]


def test_r2_survives_a_large_offset_and_constant_targets():
    y, p = X[:, 0], X[:, 0] + 0.1 * X[:, 1]
    assert metrics.R2Score()(y + 1e8, p + 1e8) == pytest.approx(metrics.R2Score()(y, p), abs=1e-8)
    same = np.full((7, 2), 0.1)
    assert metrics.R2Score(None)(same, same + np.array([0, 1])).tolist() == [1, 0]


def test_logs_cover_all_the_data_on_any_ranks_and_batches():
    def logs():
        model = compiled("AUC", "accuracy", "f1_score", WorstError(), "precision", rate=0.0)
        found = model.evaluate(X, Y, 7, sample_weight=WEIGHTS, return_dict=True)
        history = model.fit(X, Y, 4, 2, 0, sample_weight=WEIGHTS, validation_data=(X[:9], Y[:9]))
        assert {name: history.history[name][1] for name in found} == pytest.approx(found, rel=1e-12)
        assert history.history["val_rows"] == [9, 9]
        return found, model.predict(X)

    found, p = assert_ranks_agree(logs, sizes=[3])
    order = "loss AUC accuracy f1_score_0 f1_score_1 worst rows precision"
    assert list(found) == order.split() and found["rows"] == 30
    assert found["AUC"] == pytest.approx(metrics.AUC(from_logits=True)(Y, p, WEIGHTS), rel=1e-12)
    assert found["precision"] == pytest.approx(
        WEIGHTS @ (Y * (p > 0)).sum(1) / (WEIGHTS @ (p > 0).sum(1))
    )
    assert found["worst"] == pytest.approx((abs(Y - p).max(1) * WEIGHTS).max())


def test_each_output_gets_a_state_of_its_own():
    x = kd.Input([3], "float64")
    model = kd.Model(x, {"a": x[:, :2] * 1, "b": x[:, 1:] * 2})
    model.compile(loss="mse", metrics=[metrics.RootMeanSquaredError("rmse")])
    logs = model.evaluate(X, {"a": Y, "b": Y}, 7, return_dict=True)
    assert [logs["a_rmse"] ** 2, logs["b_rmse"] ** 2] == pytest.approx(
        [logs["a_loss"], logs["b_loss"]]
    )


def test_one_rank_may_evaluate_and_use_a_metric_alone():
    def program():
        model = compiled("r2_score")
        model.fit(X, Y, verbose=0)
        if kd.rank() == 0:
            assert model.evaluate(X, Y)[1] == pytest.approx(metrics.R2Score()(Y, model.predict(X)))
        return model.fit(X, Y, verbose=0).history

    first, second = run_on_threads(program, 2)
    assert first == second


def test_an_epoch_s_state_survives_a_resume_and_an_evaluation(tmp_path):
    class Evaluating(kd.callbacks.Callback):
        def on_train_batch_end(self, batch, logs):
            self.model.evaluate(X[:5], Y[:5])

    def history(*callbacks):
        model = compiled("auc", "r2_score", WorstError())
        return model.fit(X, Y, 8, 2, 0, callbacks, validation_split=0.2).history

    expected = history()
    assert history(Evaluating()) == expected
    with pytest.raises(RuntimeError, match="crash"):
        history(kd.callbacks.Checkpoint(tmp_path, every=1), Crash(5))
    assert history(kd.callbacks.Checkpoint(tmp_path, every=1)) == expected


def test_a_metric_outlives_its_graph():
    def logs(*chosen):
        kd.reset_default_graph()
        return compiled(*chosen).fit(X, Y, 8, verbose=0).history

    kept = metrics.AUC(from_logits=True), WorstError()
    expected = logs("auc", WorstError())
    assert logs(*kept) == logs(*kept) == expected
    assert kd.sweep(lambda _: logs(*kept), [0, 1]) == [expected] * 2
    kd.reset_default_graph()
    assert kept[1](Y, Y)["rows"] == copy.deepcopy(kept[1]).result()["rows"] == 60


def test_watchers_know_that_higher_is_better():
    stop = kd.callbacks.EarlyStopping("auc", patience=9)
    history = compiled("auc").fit(X, Y, 8, 3, 0, stop).history
    assert stop.best == max(history["auc"]) > min(history["auc"])


def test_bad_input():
    with pytest.raises(errors.OutOfRangeError, match="from_logits=True"):
        compiled(metrics.AUC()).evaluate(X * 9, Y)
    assert np.isnan(metrics.AUC()([0, 1], [0.2, np.nan]))
    assert metrics.AUC()([0, 1, 1], [0.2, 0.7, np.nan], [1, 1, 0]) == 1
    with pytest.raises(errors.OutOfRangeError):
        metrics.F1Score()([0, 3], np.ones((2, 3)))
    with pytest.raises(errors.ShapeError):
        metrics.Precision()([0, 1], np.ones((2, 3)))
    with pytest.raises(errors.ShapeError):
        metrics.Recall()([0, 1, 1], [0.5, 0.5])
    with pytest.raises(errors.ArgumentError, match="Update it in train_step"):
        compiled(metrics.Mean()).evaluate(X, Y)
    with pytest.raises(errors.ArgumentError, match="Two logs are called 'auc'"):
        compiled(metrics.AUC(), metrics.AUC()).evaluate(X, Y)
    with pytest.raises(errors.ArgumentError, match="Run the op"):
        metrics.Mean()(kd.ones([3]))
    with pytest.raises(errors.ArgumentError, match="takes a function"):
        metrics.Metric("name")
    with pytest.raises(errors.ArgumentError, match="for only 3 classes"):
        metrics.Precision(class_id=3)(np.eye(3), np.eye(3))


@pytest.mark.parametrize("has_variable", [True, False])
def test_state_that_is_replaced_and_not_assigned_is_refused(has_variable):
    class Positives(metrics.Metric):
        def __init__(self):
            super().__init__()
            self.total = self.add_variable() if has_variable else 0

        def update_state(self, y_true, y_pred, sample_weight=None):
            self.total += kd.reduce_sum(y_true)

        def result(self):
            return self.total

    with pytest.raises(errors.GraphError, match=r"attribute 'total'.*assign_add"):
        compiled(Positives()).evaluate(X, Y, verbose=0)
    with pytest.raises(errors.GraphError, match="attribute 'total'"):
        Positives().update_state(Y, Y)


def test_plain_means_hold_their_result_after_a_pass():
    error = metrics.MeanAbsoluteError()
    model = compiled(error, metrics.AUC(from_logits=True))
    logs = model.evaluate(X, Y, batch_size=7, sample_weight=WEIGHTS, verbose=0, return_dict=True)
    assert {each.name: each.result() for each in model.metrics} == pytest.approx(logs, rel=1e-12)
    error.update_state([[0.0]], [[0.0]], [WEIGHTS.sum()])
    assert error.result() == pytest.approx(logs[error.name] / 2, rel=1e-12)
    history = model.fit(X, Y, epochs=2, verbose=0).history
    assert error.result() == pytest.approx(history[error.name][-1], rel=1e-12)
    model.evaluate(X, Y, verbose=0)
    error.reset_state()
    assert error.result() == 0
