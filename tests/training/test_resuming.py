"""``fit`` with a ``Checkpoint``, and with steps that are not finite."""

import signal

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import callbacks, comm, errors, layers
from kelpdist.comm.threads import run_on_threads
from kelpdist.runtime.distributed.job_state import job_state
from tests.support.ranks import assert_identical, assert_ranks_agree

X = np.random.default_rng(0).normal(size=(30, 3))


class Crash(callbacks.Callback):
    def __init__(self, after_steps):
        self.left = after_steps

    def on_train_batch_begin(self, batch, logs):
        if (left := self.left) == 0:
            raise RuntimeError("crash")
        self.left = left - 1


def new_model(units=4, device="numpy"):
    kd.set_seed(0)
    chain = [layers.Dense(units), layers.BatchNormalization(), layers.Dropout(0.2), layers.Dense(1)]
    model = kd.Sequential(chain, dtype="float64")
    model.compile(kd.optimizers.Adam(0.05), "mse", device=device)
    return model


def state(model):
    return [variable.numpy() for variable in (*model.weights, *model.optimizer.variables)]


def trained(folder, steps=-1, batch_size=8, **options):
    model = new_model(**options)
    watchers = [
        callbacks.ReduceLROnPlateau(factor=0.5, patience=2),
        callbacks.EarlyStopping(patience=4, restore_best_weights=True),
        callbacks.Checkpoint(folder, every=1),
        Crash(steps),
    ]
    held_out = X[:9], -X[:9, 0]
    history = model.fit(X, X[:, 0], batch_size, 30, 0, watchers, validation_data=held_out)
    return history.history, state(model)


def test_callbacks_and_logs_resume_after_any_step(tmp_path):
    logs, weights = trained(tmp_path / "whole")
    assert len(logs["loss"]) < 30 and logs["learning_rate"][-1] < 0.05
    for _ in range(4 * len(logs["loss"]) - 1):
        with pytest.raises(RuntimeError, match="crash"):
            trained(tmp_path / "broken", steps=1)
    for _ in range(2):  # The second time there is nothing left to do.
        again = trained(tmp_path / "broken")
        assert again[0] == logs
        assert_identical(again[1], weights)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"units": 5}, r"kernel.*\(3, 5\).*\(3, 4\)"),
        ({"batch_size": 5}, "batch_size was 8, and is now 5"),
    ],
)
def test_another_model_or_batch_size_is_refused(change, message, tmp_path):
    with pytest.raises(RuntimeError):
        trained(tmp_path, steps=2)
    with pytest.raises(errors.CheckpointError, match=message):
        trained(tmp_path, **change)


def test_the_clock_saves_too(tmp_path):
    saving = callbacks.Checkpoint(tmp_path, every_seconds=1e-9, max_to_keep=None)
    new_model().fit(X, X[:, 0], 8, verbose=0, callbacks=[saving])
    assert len(list(tmp_path.glob("step-*"))) == 4


def batches(bad=None):
    listed = [(X[at : at + 10].copy(), X[at : at + 10, 0]) for at in (0, 10, 20)]
    if bad is not None:
        listed.insert(2, (np.vstack([X[:9], [0, bad, 0]]), X[:10, 0]))  # In the last rank's rows.
    return listed


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.on_opencl
def test_a_step_that_is_not_finite_stops_all_ranks_before_the_update(bad, device):
    def program():
        clean = new_model(device=device)
        clean.fit(batches()[:2], verbose=0)
        model = new_model(device=device)
        with pytest.raises(errors.NonFiniteError, match=r"step 3 \(epoch 1\), the loss is not"):
            model.fit(batches(bad), verbose=0)
        assert_identical(state(model), state(clean))

    for size in (1, 3):
        run_on_threads(program, size)


def test_skipping_is_as_if_the_batch_were_not_there(capsys):
    def program():
        clean = new_model()
        expected = clean.fit(batches(), epochs=2, verbose=0).history["loss"]
        model = new_model()
        logs = model.fit(batches(np.nan), epochs=2, verbose=0, on_nonfinite="skip").history
        assert logs == {"loss": expected, "skipped_steps": [1, 2]}
        assert_identical(state(model), state(clean))
        return expected

    assert_ranks_agree(program, sizes=[2])
    assert capsys.readouterr().err.count("In step 7 (epoch 2)") == 2  # Once for each rank count.


def test_a_finite_loss_with_an_infinite_gradient_stops_too():
    model = kd.Sequential([layers.Dense(1, kernel_initializer="zeros"), kd.sqrt])
    model.compile(loss="mse", device="numpy")
    with pytest.raises(errors.NonFiniteError, match="the gradient is not finite"):
        model.fit(X, X[:, 0], verbose=0)
    with pytest.raises(errors.NonFiniteError, match="Every step of epoch 1 was skipped"):
        model.fit(X, X[:, 0], verbose=0, on_nonfinite="skip")


class Shuffled:
    def __len__(self):
        return 3

    def set_epoch(self, epoch):
        self.order = np.random.default_rng(epoch).permutation(30).reshape(3, 10)

    def __iter__(self):
        return iter(self.order)


class OwnBatches(Shuffled):
    def __iter__(self):
        return ((X[rows], X[rows, 0]) for rows in getattr(self, "order", [[0]]))


SOURCES = {
    "arrays": lambda: (X, X[:, 0], 10),
    "loader": lambda: [kd.data.DataLoader(kd.data.ArrayDataset(X, X[:, 0]), 10, shuffle=True)],
    "sampler": lambda: [
        kd.data.DataLoader(kd.data.ArrayDataset(X, X[:, 0]), batch_sampler=Shuffled())
    ],
    "iterable": lambda: [OwnBatches()],
}


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("crash_after", [3, 4])
def test_the_same_model_resumes_with_its_order_and_its_rate(source, crash_after, tmp_path):
    def fit(model, data, folder, steps=-1):
        halve = callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2)
        watchers = [halve, callbacks.Checkpoint(tmp_path / folder, every=1), Crash(steps)]
        return model.fit(*data, epochs=3, verbose=0, callbacks=watchers).history

    whole = new_model()
    expected = fit(whole, SOURCES[source](), "whole")
    model, data = new_model(), SOURCES[source]()
    with pytest.raises(RuntimeError):
        fit(model, data, "broken", crash_after)
    assert fit(model, data, "broken") == expected
    assert_identical(state(model), state(whole))


def test_another_optimizer_or_rate_is_refused(tmp_path):
    def fit(optimizer):
        (model := new_model()).compile(optimizer, "mse", device="numpy")
        model.fit(X, X[:, 0], verbose=0, callbacks=[callbacks.Checkpoint(tmp_path)])

    fit(kd.optimizers.SGD(0.01, 0.9))
    with pytest.raises(errors.CheckpointError, match="optimizer was SGD, and is now RMSprop"):
        fit(kd.optimizers.RMSprop(0.01))
    with pytest.raises(errors.CheckpointError, match=r"learning_rate was 0\.01, and is now 0\.5"):
        fit(kd.optimizers.SGD(0.5, 0.9))


def test_weights_that_overflow_are_not_saved(tmp_path):
    (model := new_model()).compile(kd.optimizers.SGD(1e308), "mse", device="numpy")
    with pytest.raises(errors.NonFiniteError, match="so it is not saved"):
        model.fit(X, 1e9 * X[:, 0], verbose=0, callbacks=[callbacks.Checkpoint(tmp_path)])
    assert kd.latest_checkpoint(tmp_path) is None


def test_a_signal_at_the_very_end_still_stops_the_program(tmp_path):
    class Late(callbacks.Callback):
        def on_train_end(self, logs):
            job_state(comm.world()).stop_request = signal.SIGTERM

    with pytest.raises(SystemExit) as stop:
        new_model().fit(X, X[:, 0], verbose=0, callbacks=[callbacks.Checkpoint(tmp_path), Late()])
    assert stop.value.code == 75
