"""What ``fit`` cannot honour, it says, and once."""

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import callbacks, console, errors, layers
from kelpdist.comm.threads import run_on_threads
from kelpdist.data import ArrayDataset, DataLoader
from kelpdist.nn.losses.classes import BY_NAME
from kelpdist.training.batches import Batch, Batches
from kelpdist.training.data_identity import checksum

X, Y = np.random.default_rng(0).uniform(0.1, 1, size=(2, 12, 3))


def compiled(*chain, optimizer="sgd", **options):
    model = kd.Sequential([*(chain or [kd.Input([3])]), layers.Dense(3, "sigmoid")])
    model.compile(optimizer, "mse", device="numpy", **options)
    return model


@pytest.mark.parametrize("is_built", [True, False])
@pytest.mark.parametrize("at_first", [True, False])
def test_a_change_of_trainable_takes_a_new_compile(is_built, at_first):
    layer = layers.Dense(2, trainable=at_first, name="first")
    model = compiled(*[kd.Input([3])] * is_built, layer)

    def moves():
        before = layer.get_weights()[0]
        model.fit(X, Y, verbose=0)
        return not np.array_equal(before, layer.get_weights()[0])

    model.fit(X, Y, verbose=0)
    layer.trainable = not at_first
    with pytest.warns(errors.KelpWarning, match="first/kernel' and 1 more.*compile again") as seen:
        assert [moves(), moves()] == [at_first] * 2
    assert [each.filename for each in seen] == [__file__]
    model.compile("sgd", "mse", device="numpy")
    assert moves() != at_first


def test_a_new_optimizer_takes_a_new_compile():
    model = compiled()
    model.optimizer = kd.optimizers.SGD(0.5)  # Before the first step, it is in time.
    model.fit(X, Y, verbose=0)
    model.optimizer = kd.optimizers.Adam()
    with pytest.warns(errors.KelpWarning, match="optimizer .* was replaced"):
        model.fit(X, Y, verbose=0)


def test_compute_mask_is_said_to_be_unused_once_for_all_ranks():
    class Masking(layers.Layer):
        def call(self, x):
            return x

        def compute_mask(self, x, mask=None):
            return x != 0

    with pytest.warns(errors.KelpWarning, match=r"Masking\.compute_mask is never called") as seen:
        run_on_threads(lambda: compiled(kd.Input([3]), Masking(), Masking()), 2)
    assert len(seen) == 1


mean, total = kd.reduce_mean, kd.reduce_sum
METRICS = {
    "rows": lambda y, p: kd.abs(y - p),
    "root of each row": lambda y, p: kd.sqrt(mean(kd.square(y - p), -1)),
    "ratio in each row": lambda y, p: total(y * p, 1) / kd.reduce_max(p, 1),
    "mean": lambda y, p: mean(kd.cast(kd.argmax(y, 1) == kd.argmax(p, 1), "float32")),
    "means, scaled and added": lambda y, p: 1 - 100 * mean(p) + mean(y) / 2,
    "mean of each column": lambda y, p: mean(y - p, 0),
    "sum by count": lambda y, p: total(y * p) / kd.cast(kd.shape(y)[0], "float32"),
    "sum of shares": lambda y, p: total(p / kd.cast(kd.shape(y)[0], "float32")),
    "flattened": lambda y, p: mean(kd.reshape(y, [-1]) * kd.reshape(p, [-1])),
    "constant": lambda y, p: 3.0,
    "ratio": lambda y, p: total(y * p) / (total(p) + 1e-7),
    "ratio of means": lambda y, p: mean(y) / mean(p),
    "root": lambda y, p: kd.sqrt(mean(kd.square(y - p))),
    "maximum": lambda y, p: kd.reduce_max(kd.abs(y - p)),
    "mean of maxima": lambda y, p: mean(kd.reduce_max(p, 0)),
    "sum": lambda y, p: total(p),
    "variance": lambda y, p: kd.square(p - mean(p, 0)),
    "product of means": lambda y, p: mean(y) * mean(p),
    "product over rows": lambda y, p: kd.matmul(y, p, transpose_a=True),
    "first row": lambda y, p: p[0],
    "number of rows": lambda y, p: kd.shape(y)[0],
}


@pytest.mark.parametrize("name", METRICS)
def test_a_metric_is_warned_of_just_if_the_batch_size_changes_it(name, recwarn):
    model = compiled(metrics=[kd.metrics.Metric(METRICS[name], name)])
    whole, parts = (model.evaluate(X, Y, size)[1] for size in (12, 5))
    changes = parts != pytest.approx(whole, rel=1e-5)
    said = [f"'{name}' is not a mean over rows" in str(each.message) for each in recwarn]
    assert said == [True] * changes


def test_the_built_in_metrics_are_means():
    names = ["accuracy", "binary_accuracy", "top_k_categorical_accuracy", *BY_NAME]
    sparse = [name for name in names if "sparse" in name]
    for chosen, y in [(set(names) - {*sparse}, Y), (["accuracy", *sparse], Y.argmax(1))]:
        model = kd.Sequential([layers.Dense(3, "softmax")])
        model.compile(loss=sparse[0] if y.ndim == 1 else "mse", metrics=list(chosen))
        model._runner.prepare(Batch(X, y), training=False)


def test_fit_says_when_it_ends_within_an_accumulated_step(capsys, monkeypatch):
    monkeypatch.setattr(console, "_noticed", set())
    model = compiled(optimizer=kd.optimizers.SGD(gradient_accumulation_steps=4))
    model.fit(X, Y, batch_size=2, verbose=0)
    assert "last 2 of the batches did not change the weights" in capsys.readouterr().err
    model.fit(X, Y, batch_size=2, verbose=0)
    assert (capsys.readouterr().err, model.optimizer.iterations.numpy()) == ("", 3)


class Jittered(ArrayDataset):
    def __getitem__(self, index):
        x, y = super().__getitem__(index)
        return x + np.random.normal(), y


FORMS = {
    "arrays": lambda x: {"x": x, "y": Y},
    "loader": lambda x: {"x": DataLoader(ArrayDataset(x, Y), 4, shuffle=True)},
    "data set": lambda x: {"x": DataLoader(Jittered(x, Y), 4)},
    "list": lambda x: {"x": [(x[:6], Y[:6]), (x[6:], Y[6:])]},
    "validation": lambda x: {"x": X, "y": Y, "validation_data": (x, Y)},
}


@pytest.mark.parametrize("form", FORMS)
def test_a_checkpoint_is_not_resumed_on_other_data(form, tmp_path):
    def epochs_run(x, epochs, **options):
        saving = callbacks.Checkpoint(tmp_path, **options)
        return compiled().fit(**FORMS[form](x), epochs=epochs, callbacks=saving, verbose=0).epoch

    other = X.copy()
    other[7, 1] += 1e-3
    epochs_run(X, 1)
    use = "validation" if form == "validation" else "training"
    with pytest.raises(errors.CheckpointError, match=f"the {use} data has changed"):
        epochs_run(other, 2)
    assert epochs_run(np.asfortranarray(X), 2) == [0, 1]
    assert epochs_run(other, 3, check_data=False) == [0, 1, 2]


def test_the_checksums_that_checkpoints_store_stay_as_they_are():
    x = np.arange(120.0).reshape(40, 3)
    given = [Batch(x, x), Batch(DataLoader(list(zip(x, x, strict=True)), 4)), Batch([(x, x)])]
    assert [checksum(Batches(each)) for each in given] == [
        "40:0fae61e13ed6b8d0:0fae61e13ed6b8d0",
        "40:b24f9b1fd12605c2:9a093e730425399e",
        "0fae61e13ed6b8d0",
    ]
