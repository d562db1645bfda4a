"""``train_step`` and its kin, as Keras's users write them; and L-BFGS and averages in ``fit``."""

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import callbacks, errors, layers, optimizers
from tests.support.ranks import assert_close, assert_identical
from tests.support.same_bits import Layout, assert_same_bits, table_jobs
from tests.training.test_resuming import Crash

RNG = np.random.default_rng(0)
X, Y, WEIGHTS = RNG.normal(size=(24, 3)), RNG.normal(size=(24, 2)), RNG.random(24)


@pytest.fixture(autouse=True)
def on_numpy(monkeypatch):
    monkeypatch.setenv("KELPDIST_DEVICE", "numpy")


def network(inputs, outputs, *middle, dtype="float64"):
    chain = [layers.Dense(4, "tanh"), *middle, layers.Dense(outputs)]
    return kd.Sequential([kd.Input([inputs], dtype), *chain])


def bce(label, logits):
    return kd.losses.BinaryCrossentropy(from_logits=True)(kd.zeros_like(logits) + label, logits)


class GAN(kd.Model):
    def __init__(self, noise, dtype="float64"):
        super().__init__()
        kd.set_seed(0)
        self.generator, self.noise = network(2, 3, dtype=dtype), noise
        self.critic = network(3, 1, layers.BatchNormalization(), dtype=dtype)
        self.d_loss = kd.metrics.Mean(name="d_loss")

    def compile(self, rate=0.05, **options):
        super().compile(**options)
        self.d_optimizer, self.g_optimizer = optimizers.RMSprop(rate), optimizers.SGD(0.3, 0.5)

    def critic_step(self, real):
        fake = self.generator(self.noise(real))
        loss = bce(1, self.critic(real, training=True)) + bce(0, self.critic(fake, training=True))
        weights = self.critic.trainable_weights
        pairs = zip(kd.gradients(loss, weights), weights, strict=True)
        return loss, self.d_optimizer.apply_gradients(pairs)

    def generator_step(self, real):
        loss = bce(1, self.critic(self.generator(self.noise(real)), training=True))
        return loss, self.g_optimizer.minimize(loss, self.generator.trainable_weights)

    def train_step(self, real):
        for _ in range(2):
            self.d_loss.update_state(self.critic_step(real)[0])
        return {"d_loss": self.d_loss.result(), "g_loss": self.generator_step(real)[0]}


def drawn(real):
    return kd.random_normal([kd.shape(real)[0], 2], dtype=real.dtype)


def test_a_step_equals_its_parts_run_one_after_another():
    model = GAN(lambda real: kd.sin(5 * real[:, :2]))
    model.compile()
    logs = model.fit(X, batch_size=10, shuffle=False, verbose=0).history

    twin, real, session = GAN(model.noise), kd.placeholder("float64", [None, 3]), kd.Session()
    twin.compile()
    runs = [twin.critic_step(real)] * 2 + [twin.generator_step(real)]
    losses = np.array([[session.run(r, {real: x})[0] for r in runs] for x in np.split(X, [10, 20])])
    assert_close(model.get_weights(), twin.get_weights())
    assert logs["d_loss"] == pytest.approx([losses[:, :2].mean()], rel=1e-12)
    assert logs["g_loss"] == pytest.approx([losses[:, 2] @ [10, 10, 4] / 24], rel=1e-12)
    assert model.d_loss.result() == logs["d_loss"][0] and model.metrics == [model.d_loss]


def test_a_gradient_reads_what_its_forward_pass_read():
    class Both(kd.Model):
        def train_step(self, x):
            loss = kd.reduce_sum(self.a * self.b * self.b)
            for weight in self.a, self.b:
                self.optimizer.apply(kd.gradients(loss, [weight]), [weight])
            return {"before": loss, "after": self.a * self.b}

    model = Both()
    model.a, model.b = kd.Variable(2.0), kd.Variable(3.0)
    model.compile(optimizers.SGD(1.0))
    assert model.fit(X[:1], verbose=0).history == {"before": [18], "after": [-7 * -9]}


@table_jobs(quick=[Layout("000")])
def test_ranks_have_the_bits_of_one_process(jobs):
    def program():
        model = GAN(drawn, "float32")
        model.compile(device="cpu", strict=True)
        logs = model.fit(X, batch_size=12, verbose=0).history
        return {"logs": logs, "weights": model.get_weights()}

    assert_same_bits(program, jobs)


def test_it_resumes_with_all_its_optimizers(tmp_path):
    def trained(*given, rate=0.05):
        model = GAN(drawn)
        model.compile(rate)
        return model.fit(X, None, 10, 2, 0, given).history, model.get_weights()

    expected = trained()
    with pytest.raises(RuntimeError, match="crash"):
        trained(callbacks.Checkpoint(tmp_path, every=1), Crash(4))
    with pytest.raises(errors.CheckpointError, match=r"learning_rate of d_optimizer was 0\.05"):
        trained(callbacks.Checkpoint(tmp_path), rate=0.1)
    assert_identical(trained(callbacks.Checkpoint(tmp_path)), expected)


class Regression(kd.Model):
    def __init__(self):
        super().__init__(dtype="float64")
        kd.set_seed(0)
        self.body = network(3, 2, layers.Dense(4, kernel_regularizer="l2"))

    def call(self, x):
        self.add_loss(0.1 * kd.reduce_mean(kd.square(y := self.body(x))))
        return y


class Inherited(Regression):
    def train_step(self, data):
        return super().train_step(data)

    def test_step(self, data):
        return super().test_step(data)


class AsInTheGuide(Regression):
    def train_step(self, data):
        x, y, weights = data
        y_pred = self(x, training=True)
        loss = self.compute_loss(y=y, y_pred=y_pred, sample_weight=weights)
        self.optimizer.minimize(loss, self.trainable_weights)
        for metric in self.metrics:
            if metric.name == "loss":
                metric.update_state(loss)
            else:
                metric.update_state(y, y_pred, sample_weight=weights)
        return {metric.name: metric.result() for metric in self.metrics}


@pytest.mark.parametrize("optimizer", ["adam", "lbfgs"])
@pytest.mark.parametrize("kind", [Inherited, AsInTheGuide])
def test_it_can_do_what_the_built_in_step_does(kind, optimizer, tmp_path):
    def trained(model):
        chosen = optimizers.LBFGS(iterations_per_step=2) if optimizer == "lbfgs" else optimizer
        model.compile(chosen, "mse", metrics=["mae", "r2_score"])
        weights = np.tile(WEIGHTS[:12], 2)
        history = model.fit(X, Y, 12, 2, 0, None, 0, (X[:7], Y[:7]), False, None, weights).history
        model.save(tmp_path / "model")
        return list(history), history, kd.load_model(tmp_path / "model").predict(X)

    got, expected = trained(kind()), trained(Regression())
    assert got[0] == expected[0]
    assert_close(got[1:], expected[1:])


def test_compute_loss_alone_may_be_overridden():
    class Doubled(kd.Model):
        def compute_loss(self, x, y, y_pred, sample_weight=None, training=True):
            return (3 if training else 2) * super().compute_loss(x, y, y_pred, sample_weight)

    x = kd.Input([3], "float64")
    outputs = {"a": layers.Dense(2)(x), "b": layers.Dense(3, "softmax")(x)}
    found = []
    for model in Doubled(x, outputs), kd.Model(x, outputs):
        model.compile(loss=["mse", "sparse_categorical_crossentropy"], metrics={"b": "accuracy"})
        found.append(model.evaluate(X, {"a": Y, "b": np.arange(24.0) % 3}, 5, return_dict=True))
    assert found[0] == pytest.approx(found[1] | {"loss": 2 * found[1]["loss"]})


def test_weights_of_another_graph_are_refused():
    model = Inherited()
    with kd.Graph().as_default():
        model.body = network(3, 2)
    model.compile(loss="mse")
    with pytest.raises(errors.GraphError, match="in one graph"):
        model.fit(X, Y)


def test_sizes_that_vary_are_opened_once():
    class Sequences(kd.Model):
        shapes = ()

        def train_step(self, data):
            self.shapes += (data["x"].shape,)
            self.optimizer.minimize(loss := kd.reduce_mean(kd.square(self.rnn(data["x"]))))
            self.optimizer.minimize(kd.reduce_mean(kd.square(self.rnn(data["x"]))))
            return {"loss": loss}

    model = Sequences()
    model.rnn = layers.GRU(2)
    model.compile("sgd")
    model.fit(({"x": np.ones((2, steps, 3))} for steps in (4, 5, 6, 4)), verbose=0)
    assert model.shapes == ((None, 4, 3), (None, None, 3))
    assert model.optimizer.iterations.numpy() == 8


def test_a_step_that_is_not_finite_changes_nothing():
    model, x = GAN(drawn), X.copy()
    model.compile()
    x[3, 0] = np.nan
    before = model.get_weights()
    with pytest.raises(errors.NonFiniteError, match=r"the loss is not finite.* data for 'x.*row 3"):
        model.fit(x, shuffle=False, verbose=0)
    assert_identical(model.get_weights(), before)
    logs = model.fit(x, batch_size=8, shuffle=False, verbose=0, on_nonfinite="skip").history
    assert logs["skipped_steps"] == [1] and np.isfinite(logs["d_loss"]).all()


def test_a_model_that_is_never_called_saves_its_weights(tmp_path):
    model, other = GAN(drawn), GAN(drawn)
    model.compile()
    model.fit(X, verbose=1)
    model.save_weights(tmp_path / "weights")
    with pytest.raises(errors.GraphError, match="Use save_weights"):
        model.save(tmp_path / "model")
    with pytest.raises(errors.GraphError, match="write test_step"):
        model.evaluate(X)
    other.load_weights(tmp_path / "weights")
    assert_identical(other.get_weights(), model.get_weights())


@pytest.mark.parametrize(
    ("step", "message"),
    [(lambda self, x: None, "must return a dict"), (lambda self, x: {}, "changes no variable")],
)
def test_a_step_that_would_do_nothing_is_refused(step, message):
    model = type("Own", (kd.Model,), {"train_step": step})()
    model.compile()
    with pytest.raises(errors.KelpError, match=message):
        model.fit(X)


def test_lbfgs_fits_all_rows_at_once_until_it_has_converged():
    x, y = RNG.normal(size=(99, 3)), RNG.normal(size=(99, 1))
    model = kd.Sequential([layers.Dense(1, use_bias=False)], dtype="float64")
    model.compile("lbfgs", "mse")
    assert len(model.fit(x, y, epochs=50, verbose=0).epoch) == 1
    assert_close(model.get_weights()[0], np.linalg.lstsq(x, y, rcond=None)[0], 1e-6)


@pytest.mark.parametrize(
    "make", [lambda: optimizers.LBFGS(iterations_per_step=3), lambda: optimizers.Adam(use_ema=True)]
)
def test_curvature_and_averages_resume(make, tmp_path):
    def trained(epochs, *given):
        model = Regression()
        model.compile(make(), "mse")
        return model.fit(
            X, Y, epochs=epochs, verbose=0, callbacks=given
        ).history, model.get_weights()

    trained(2, callbacks.Checkpoint(tmp_path))
    assert_identical(trained(4, callbacks.Checkpoint(tmp_path)), trained(4))


def test_fit_ends_with_the_averages_and_can_validate_with_them():
    class Averaging(callbacks.Callback):
        average = None

        def on_train_batch_end(self, batch, logs):
            now = self.model.get_weights()[0]
            self.average = now if self.average is None else 0.8 * self.average + 0.2 * now

    model, own = Regression(), Averaging()
    model.compile(optimizers.Adam(0.1, use_ema=True, ema_momentum=0.8), "mse")
    logs = model.fit(X, Y, 8, 2, 0, [own, callbacks.SwapEMAWeights()], 0, (X, Y)).history
    assert_close(model.get_weights()[0], own.average)
    assert logs["val_loss"][-1] == model.evaluate(X, Y, 8)


def test_python_cannot_count_or_branch_in_place_of_the_step():
    class Counting(GAN):
        def train_step(self, real):
            self.count += 1
            return super().train_step(real)

    class Branching(GAN):
        def train_step(self, real):
            assert -1 not in [kd.shape(self.critic(real))[0]]
            if self.d_optimizer.iterations % 5 == 0:
                self.generator_step(real)
            return {"d_loss": self.critic_step(real)[0]}

    for kind, message in (Counting, "attribute 'count'"), (Branching, "branch on a variable"):
        model = kind(drawn)
        model.count = kd.Variable(0, trainable=False)
        model.compile()
        with pytest.raises(errors.GraphError, match=message):
            model.fit(X, verbose=0)
