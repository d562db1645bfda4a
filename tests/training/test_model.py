"""``Model``: its three forms, its logs, and the ways of handing it data."""

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import errors, layers
from kelpdist.comm.threads import run_on_threads
from tests.support.ranks import assert_close, assert_identical, assert_ranks_agree

X = np.random.default_rng(0).normal(size=(37, 4))
Y = (X[:, 0] > 0).astype(int) + (X[:, 1] > 0)


class Subclassed(kd.Model):
    def __init__(self):
        super().__init__(dtype="float64")
        self.parts = [layers.Dense(6, "tanh"), layers.Dropout(0.2), layers.Dense(3, "softmax")]

    def call(self, x):
        for part in self.parts:
            x = part(x)
        return x


def sequential():
    return kd.Sequential(Subclassed().parts, dtype="float64")


def functional():
    x, flag = kd.Input([4], "float64"), kd.placeholder("bool", [])
    return kd.Model(x, sequential()(x, training=flag))


def compiled(build=sequential, device="numpy", optimizer="adam"):
    kd.set_seed(0)
    model = build()
    model.compile(
        optimizer,
        "sparse_categorical_crossentropy",
        metrics=["accuracy"],
        device=device,
        strict=True,
    )
    return model


def fit(model, *data, **options):
    return model.fit(*data, **{"verbose": 0, "epochs": 2, **options}).history


def test_the_three_forms_train_as_a_plain_session_does(device):
    x, y, net = kd.Input([4], "float64"), kd.placeholder("int64", [None]), sequential()
    loss = -kd.reduce_mean(
        kd.log(kd.reduce_sum(net(x, training=True) * kd.one_hot(y, 3, dtype="float64"), 1))
    )
    train, sess = kd.optimizers.Adam().minimize(loss), kd.Session(device="numpy")
    parts = [slice(0, 16), slice(16, 32), slice(32, 37)]
    losses = [sess.run([train, loss], {x: X[part], y: Y[part]})[1] for part in parts]
    for build in (sequential, functional, Subclassed):
        model = compiled(build, device)
        logs = fit(model, X, Y, 16, epochs=1, shuffle=False)
        assert logs["loss"] == pytest.approx([np.average(losses, weights=[16, 16, 5])])
        assert_close(model.get_weights(), net.get_weights())


def test_fit_evaluate_and_predict_agree_on_any_rank_count():
    def program():
        model = compiled()
        logs = fit(model, X, Y, 8, validation_split=0.3, class_weight={0: 3.0})
        return [logs, model.evaluate(X, Y, 10), model.predict(X, 9), model.get_weights()]

    assert_ranks_agree(program)


@pytest.mark.parametrize("batch_size", [1, 10, 100])
def test_evaluation_does_not_depend_on_the_batch_size(batch_size):
    model, weights = compiled(), np.arange(37.0) % 4
    probabilities = model.predict(X)
    losses, right = -np.log(probabilities[np.arange(37), Y]), probabilities.argmax(1) == Y
    expected = [np.average(values, weights=weights) for values in (losses, right)]
    assert model.evaluate(X, Y, batch_size, sample_weight=weights) == pytest.approx(expected)


def test_a_loader_or_a_list_of_batches_trains_as_arrays_do():
    loader = kd.data.DataLoader(kd.data.ArrayDataset(X, Y), 16)
    listed = [(X[at : at + 16], Y[at : at + 16]) for at in (0, 16, 32)]
    expected = fit(compiled(), X.tolist(), Y.tolist(), 16, shuffle=False, validation_data=(X, Y))
    for batches in (loader, listed):
        logs = fit(compiled(), batches, validation_data=batches)
        assert logs["loss"] == expected["loss"] and logs["val_loss"] == expected["val_loss"]


def test_several_inputs_and_outputs_with_a_shared_layer(tmp_path):
    a, b, shared = kd.Input([2], name="a"), kd.Input([2], name="b"), layers.Dense(5, "relu")
    hidden = shared(a) * shared(b)
    size, kind = (
        layers.Dense(1, name="size")(hidden),
        layers.Dense(3, "softmax", name="kind")(hidden),
    )
    model = kd.Model([a, b], [size, kind])
    model.compile(
        loss={"size": "mse", "kind": "sparse_categorical_crossentropy"},
        loss_weights=[0.5, 2],
        metrics={"kind": "accuracy"},
        device="numpy",
    )
    inputs = {"b": X[:, 2:], "a": X[:, :2]}
    fit(model, inputs, {"kind": Y, "size": X[:, 0]})
    logs = model.evaluate([X[:, :2], X[:, 2:]], [X[:, 0], Y], return_dict=True)
    sizes, kinds = model.predict(inputs)
    assert list(logs) == ["loss", "size_loss", "kind_loss", "kind_accuracy"]
    assert logs["size_loss"] == pytest.approx(np.mean((sizes[:, 0] - X[:, 0]) ** 2), rel=1e-5)
    assert logs["loss"] == pytest.approx(0.5 * logs["size_loss"] + 2 * logs["kind_loss"])
    assert [layer.name for layer in model.layers] == ["dense", "size", "kind"]

    model.save(tmp_path / "model")
    assert_close(kd.load_model(tmp_path / "model").predict(inputs), [sizes, kinds])


def test_a_model_is_a_layer_of_another():
    inner, x = functional(), kd.Input([4], "float64")
    outer = kd.Model(x, inner(x) - inner(x))
    assert outer.weights == inner.weights
    assert not outer.predict(X).any()
    assert kd.Session(device="numpy").run(outer(X, training=True)).any()  # Two dropout masks.


def test_added_losses_and_penalties_are_minimized():
    class Shrinking(layers.Layer):
        def build(self, input_shape):
            self.w = self.add_weight([], "ones", regularizer=lambda w: 3 * w * w)

        def call(self, x):
            self.add_loss(kd.reduce_mean(x * self.w))
            return x

    model = kd.Sequential([Shrinking()])
    model.compile(kd.optimizers.SGD(0.1), device="numpy")
    assert fit(model, np.full((4, 1), 2.0), epochs=1)["loss"] == [5]
    assert model.get_weights() == pytest.approx([1 - 0.1 * (6 + 2)])


def test_sequences_may_change_their_length():
    model = kd.Sequential([layers.Dense(1)])
    model.compile(loss="mse", device="numpy")
    batches = [(np.ones((2, steps, 3)), np.zeros((2, steps, 1))) for steps in (4, 5, 6, 7)]
    fit(model, batches)
    assert model.inputs[0].shape == (None, None, 3) and model.optimizer.iterations.numpy() == 8


def test_summary(capsys):
    kd.Sequential([kd.Input([4]), layers.Dense(6, trainable=False), layers.Dense(3)]).summary()
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["dense_1", "Dense", "(None,", "3)", "21"] in lines
    assert " ".join(lines[-1]) == "sequential: 51 weights, 21 of them trainable"


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: sequential().fit(X, Y), "Call compile"),
        (lambda: compiled().fit(X), "needs targets"),
        (lambda: compiled().fit(X, Y[:5]), r"same number of rows.*\(37, 4\), \(5,\)"),
        (lambda: compiled().fit(X, np.eye(3)[Y]), "For one-hot labels use categorical"),
        (lambda: compiled().fit(X, Y + 1), "label 3 is out of range"),
        (lambda: compiled().fit(X, Y.astype(str)), "Expected numbers"),
        (lambda: compiled().fit(X[:0], Y[:0]), "has no batches"),
        (lambda: compiled().fit(iter([(X, Y)]), epochs=2, verbose=0), "used up"),
        (lambda: compiled(functional).predict(X[:, :3]), r"Cannot feed shape \(32, 3\)"),
        (lambda: kd.Model(kd.Input([1]), kd.Input([1], name="z") + 1), "placeholder 'z'"),
        (lambda: kd.losses.get("categorical_crossentropy")(kd.constant(Y), X), "use sparse_cat"),
        (lambda: kd.losses.get("categorical_crossentropy")([[1]], [[1.0]]), "always 0"),
        (lambda: layers.Dense(1, kernel_constraint="non_neg"), "not supported. In a train_step"),
        (lambda: layers.Dense(1, activaton="relu"), "Dense has no argument 'activaton'"),
        (lambda: compiled(optimizer="adamm"), "Did you mean 'adam'"),
    ],
)
def test_mistakes_are_explained(mistake, message):
    with pytest.raises(errors.KelpError, match=message):
        mistake()


def test_class_weights_leave_the_validation_alone():
    by_split = fit(compiled(), X, Y, class_weight={0: 50.0}, validation_split=0.25)
    by_hand = fit(
        compiled(), X[:27], Y[:27], class_weight={0: 50}, validation_data=[X[27:], Y[27:]]
    )
    assert by_split == by_hand != fit(compiled(), X, Y, validation_split=0.25)


def test_what_was_frozen_at_compile_stays_frozen():
    critic, maker = layers.Dense(1, trainable=False), layers.Dense(4)
    model = kd.Sequential([kd.Input([4]), maker, critic])
    model.compile(loss="mse", device="numpy")
    critic.trainable, before = True, critic.get_weights()
    with pytest.warns(errors.KelpWarning, match="call compile again"):
        fit(model, X, Y)
    assert_identical(critic.get_weights(), before)


def test_integers_may_be_followed_by_floats_and_a_vector_by_a_column():
    model = kd.Sequential([layers.Dense(1)])
    model.compile(loss="mse", device="numpy")
    fit(model, np.arange(6)[:, None], np.arange(6), validation_data=([[0.5]], [[0.5]]))
    kernel, bias = model.get_weights()
    assert model.predict([[2.5]]) == pytest.approx(2.5 * kernel + bias)


def test_ranks_with_different_amounts_of_data_use_rank_zeros():
    def program():
        rows, model = 17 - 9 * kd.rank(), compiled()
        return [fit(model, X[:rows], Y[:rows], 8), model.predict(X[:rows], 8)]

    with pytest.warns(errors.KelpWarning, match="given data of 8 to 17 rows"):
        assert_ranks_agree(program, sizes=[2])
    with pytest.raises(errors.DataError, match="loaders have 1 and 2 batches"):
        run_on_threads(lambda: compiled().evaluate([(X, Y)] * (1 + kd.rank())), 2)


def test_every_rank_loads_what_rank_zero_has_just_saved(tmp_path):
    def program():
        model = compiled()
        for _ in range(3):
            fit(model, X, Y)
            model.save(tmp_path / "model")
            assert_identical(kd.load_model(tmp_path / "model").get_weights(), model.get_weights())

    run_on_threads(program, 3)


def test_masked_entries_are_refused():
    with pytest.raises(errors.DTypeError, match="masked entries"):
        compiled().predict(np.ma.masked_less(X, 0))


def test_a_loss_of_ones_own_gets_targets_shaped_like_the_predictions():
    model = kd.Sequential([layers.Dense(1)])
    model.compile(loss=lambda y, guess: kd.square(y - guess), device="numpy")
    assert model.evaluate(X, X[:, 0]) == pytest.approx(np.mean((model.predict(X) - X[:, :1]) ** 2))


@pytest.mark.parametrize(
    ("loss", "units", "hole"), [("mse", 1, np.nan), ("sparse_categorical_crossentropy", 3, -1)]
)
def test_a_weight_of_zero_hides_a_missing_target(loss, units, hole):
    def weights_after(*data, **options):
        kd.set_seed(0)
        model = kd.Sequential([layers.Dense(units, "sigmoid")], dtype="float64")
        model.compile(loss=loss, device="numpy")
        fit(model, *data, batch_size=64, **options)
        return model.get_weights()

    known = np.arange(37) != 5
    masked = weights_after(X, np.where(known, Y, hole), sample_weight=known)
    assert_close(masked, weights_after(X[known], Y[known]))


def test_inputs_without_a_batch_axis_stay_whole_also_after_loading(tmp_path):
    x, w = kd.Input([4], "float64"), kd.placeholder("float64", [4, 2])
    model = kd.Model([x, w], x @ w)
    model.save(tmp_path / "model")
    for each in (model, kd.load_model(tmp_path / "model")):
        assert_close(each.predict([X, X[:4, :2]], 10), X @ X[:4, :2])


def test_batches_of_one_form_each_bring_their_own_targets_and_weights():
    model = kd.Sequential([kd.Input((4,), dtype="float64"), layers.Activation("linear")])
    model.compile("sgd", "mse")
    a, b, weights = X[:8], X[8:16], np.linspace(1, 2, 8)
    batches = [(a, a), (a, b), (b, a, weights), (b, b, weights), (a, b.astype(int)), (b, a)]
    by_row = [((x - y) ** 2).mean(1) for x, y, *_ in batches]
    expected = np.average(by_row, weights=[w[0] if w else np.ones(8) for _, _, *w in batches])
    assert model.evaluate(batches, verbose=0) == pytest.approx(expected)
