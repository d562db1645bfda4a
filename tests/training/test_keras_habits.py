"""What Keras's users write either does what they mean, or is refused."""

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import errors, layers

X = np.random.default_rng(0).normal(5, 1, size=(16, 2)).astype("float32")


def test_weights_set_after_an_explicit_build_are_the_ones_used():
    class Outer(layers.Layer):
        def build(self, input_shape):
            self.inner = layers.Dense(1, use_bias=False, kernel_initializer="ones")
            self.inner.build(input_shape)
            super().build(input_shape)

        def call(self, x):
            return self.inner(x)

    table = layers.Embedding(3, 2)
    table.build((None,))
    table.set_weights([np.ones((3, 2))])
    model = kd.Sequential([table, Outer()])
    model.build([None])
    assert len(model.weights) == 2
    assert model.predict(np.array([0, 2])).tolist() == [[2], [2]]


@pytest.mark.filterwarnings("ignore:trainable has changed")
def test_a_model_trains_as_it_was_compiled_whatever_was_frozen_later():
    def trained(freeze_later):
        kd.set_seed(0)
        chain = [layers.Dense(3, kernel_regularizer="l2"), layers.BatchNormalization()]
        model = kd.Sequential([kd.Input([2]), *chain])
        model.compile(loss="mse", device="numpy")
        model.trainable = not freeze_later
        loss = model.fit(X, np.ones((16, 3)), verbose=0).history["loss"]
        assert bool(model.trainable_weights) != freeze_later
        return loss, [weight.tolist() for weight in model.get_weights()]

    assert trained(freeze_later=True) == trained(freeze_later=False)


def test_a_loaded_model_can_be_thawed(tmp_path):
    frozen = layers.BatchNormalization(trainable=False)
    kd.Sequential([kd.Input([2]), frozen]).save(tmp_path / "model")
    loaded = kd.load_model(tmp_path / "model")
    assert not loaded.trainable_weights
    loaded.trainable = True
    assert loaded.trainable_weights == loaded.weights[:2]


def test_a_dict_of_inputs_goes_by_name():
    top, bottom = kd.Input([1], name="top"), kd.Input([1], name="bottom")
    difference = kd.Model([top, bottom], top - bottom)({"top": [[3.0]], "bottom": [[1.0]]})
    assert kd.Session(device="numpy").run(difference) == 2


def test_the_short_names_work():
    class Seen(kd.callbacks.Callback):
        events = ()

        def on_batch_end(self, batch, logs):
            self.events += (batch,)

        def on_test_end(self, logs):
            self.events += tuple(logs)

    model, seen = kd.Sequential([layers.Dense(1)]), Seen()
    model.compile(loss="mse", device="numpy")
    model.optimizer.lr = 0.5
    model.fit(X, X[:, 0], 8, verbose=0, callbacks=[seen], validation_data=(X, X[:, 0]))
    assert seen.events == (0, 1, "loss") and model.optimizer.learning_rate == 0.5


def test_what_would_never_run_is_refused():
    class Counting(layers.Layer):
        def call(self, x):
            self.add_weight(initializer="zeros", trainable=False).assign_add(1)
            return x

    with pytest.raises(errors.GraphError, match="would never run"):
        Counting()(kd.Input([1]))
    with pytest.raises(errors.UnsupportedError, match="predict_step would never be called"):
        type("Own", (kd.Model,), {"predict_step": None})
    with pytest.raises(errors.UnsupportedError, match="on_predict_end would never be called"):
        type("Own", (kd.callbacks.Callback,), {"on_predict_end": None})


@pytest.mark.parametrize(
    ("call", "name", "harmless", "refused"),
    [
        (lambda model, **x: model.compile(loss="mse", **x), "run_eagerly", False, True),
        (lambda model, **x: model.compile(loss="mse", **x), "steps_per_execution", 1, 8),
        (lambda model, **x: model.compile(loss="mse", **x), "weighted_metrics", None, ["mae"]),
        (lambda model, **x: model.fit(X, X, verbose=0, **x), "validation_freq", 1, [1, 2]),
        (lambda model, **x: model.evaluate(X, X, **x), "workers", 1, 4),
        (lambda model, **x: model.predict(X, **x), "steps", None, 3),
        (lambda model, **x: model.summary(**x), "expand_nested", False, True),
        (lambda _, **x: kd.optimizers.AdamW(**x), "loss_scale_factor", None, 128.0),
        (lambda _, **x: kd.optimizers.SGD(**x), "decay", 0.0, 1e-6),
        (lambda _, **x: kd.losses.CategoricalCrossentropy(**x), "axis", -1, 1),
        (lambda _, **x: kd.losses.SparseCategoricalCrossentropy(**x), "ignore_class", None, 0),
        (lambda _, **x: kd.callbacks.EarlyStopping(**x), "baseline", None, 0.0),
        (lambda _, **x: kd.callbacks.ModelCheckpoint("m", **x), "save_freq", "epoch", 100),
        (lambda _, **x: kd.callbacks.TensorBoard(**x), "histogram_freq", 0, 1),
        (lambda _, **x: kd.callbacks.LearningRateScheduler(max, **x), "verbose", 0, 1),
    ],
)
def test_an_argument_that_we_lack_gets_advice(call, name, harmless, refused):
    model = kd.Sequential([kd.Input([2]), layers.Dense(2)])
    model.compile(loss="mse", device="numpy")
    call(model, **{name: harmless})
    with pytest.raises(errors.UnsupportedError, match=f"{name} is not supported. [A-Z]"):
        call(model, **{name: refused})
    with pytest.raises(errors.ArgumentError, match="has no argument 'colour'"):
        call(model, colour=None)
