"""`kd.recompute` on functions, layers and models. All is compared with the same program without."""

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import layers
from tests.support.plans import calls_of, last_plan_of
from tests.support.ranks import assert_identical, assert_ranks_agree

X = np.random.default_rng(0).normal(size=(6, 3, 4)).astype("float32")


def unchanged(fn):
    return fn


def products(session):
    return len(calls_of(last_plan_of(session), "matmul"))


class Block(layers.Layer):
    """It has state, noise, a loss of its own, a keyword argument and several outputs."""

    def __init__(self, **options):
        super().__init__(**options)
        self.inner, self.outer = layers.Dense(8, "tanh"), layers.Dense(4)
        self.norm, self.dropout = layers.BatchNormalization(momentum=0.5), layers.Dropout(0.3)

    def call(self, inputs, mask=None):
        x, y = inputs
        hidden = self.dropout(self.norm(self.inner(x * y)))
        self.add_loss(0.1 * kd.reduce_mean(kd.square(hidden)))
        out = kd.where(mask, self.outer(hidden), 0.0)
        return {"out": out, "squashed": kd.sigmoid(out)}


def two_blocks(wrap):
    x = kd.Input([3, 4])
    first = wrap(Block(name="first"))([x, x], mask=x > -1)
    second = wrap(Block(name="second"))([first["out"], first["squashed"]], mask=x < 1)
    return kd.Model(x, second["out"] + second["squashed"])


def trained(model, device="numpy"):
    model.compile(kd.optimizers.SGD(0.1), "mse", device=device)
    history = model.fit(X, X, batch_size=6, epochs=2, verbose=0)
    return history.history["loss"], model.get_weights()


def each_way(program):
    """The results without and with, each from a graph of its own."""
    for wrap in unchanged, kd.recompute:
        with kd.Graph().as_default():
            yield program(wrap)


def test_a_model_trains_to_the_same_bits_and_names(device):
    def program(wrap):
        model = two_blocks(wrap)
        return trained(model, device), [w.name for w in model.weights], model._runner.session

    (expected, names, plain), (got, new_names, recomputing) = each_way(program)
    assert_identical(got, expected)
    assert new_names == names
    assert products(recomputing) > products(plain)


@pytest.mark.slow
def test_ranks_agree():
    def program():
        with kd.Graph().as_default():
            return trained(two_blocks(kd.recompute), "cpu")

    assert_identical(
        assert_ranks_agree(program, sizes=(2, 3)), trained(two_blocks(unchanged), "cpu")
    )


def cell(x, outside):
    return layers.Bidirectional(layers.GRU(2, return_sequences=True))(x) * outside


def attention(x, outside):
    layer = layers.MultiHeadAttention(2, 2, dropout=0.2)
    return layer(x, x * outside, use_causal_mask=True, training=True)


def own_variable(x, outside):
    return kd.tanh(kd.tanh(x @ kd.Variable(X[0].T @ X[0], name="made")) @ kd.transpose(outside[0]))


def with_a_gradient_inside(x, outside):
    return kd.gradients(kd.sin(own_variable(x, outside)), x)[0]


@pytest.mark.parametrize("fn", [cell, attention, own_variable, with_a_gradient_inside])
@pytest.mark.parametrize("order", [1, 2])
def test_derivatives_of_a_function(fn, order):
    def program(wrap):
        x, session = kd.placeholder("float32", [None, 3, 4]), kd.Session(device="numpy")
        outside = kd.cos(x) * kd.Variable(2.0)
        loss = kd.reduce_sum(kd.sin(wrap(lambda x: fn(x, outside))(x=x)))
        if order == 2:
            loss = kd.reduce_sum(kd.square(kd.gradients(loss, x)[0]))
        slopes = kd.gradients(loss, [x, *kd.trainable_variables()])
        return session.run([loss, *slopes], {x: X}), len(list(last_plan_of(session).steps))

    (expected, fewer), (got, more) = each_way(program)
    assert_identical(got, expected)
    assert more > fewer or order == 2


def test_each_new_length_recomputes_too():
    def program(wrap):
        x, session = kd.placeholder("float32", [None, None, 4]), kd.Session(device="numpy")
        y = kd.sin(wrap(attention)(x, kd.cos(x)))
        fetches = [y, *kd.gradients(y, x)]
        feeds = ({x: np.resize(X, (2, length, 4))} for length in (5, 7, 9, 11))
        return [session.run(fetches, each) for each in feeds], products(session)

    (expected, plain), (got, recomputing) = each_way(program)
    assert_identical(got, expected)
    assert recomputing > plain


def small_model():
    return kd.Sequential([kd.Input([3, 4]), *(layers.Dense(4, "gelu") for _ in range(3))])


def products_of_training(model):
    trained(model)
    return products(model._runner.session)


def test_the_layers_of_a_finished_model_can_be_marked_even_within_another():
    def program(wrap):
        x = kd.Input([3, 4])
        inner = kd.Model(x, small_model()(x))
        outer = kd.Sequential([kd.Input([3, 4]), inner, inner])
        for layer in inner.layers[0].layers:
            assert wrap(layer) is layer
        return products_of_training(outer)

    plain, recomputing = each_way(program)
    assert recomputing == plain + 6


def test_a_method_can_be_decorated_and_keeps_its_training_flag():
    class Noisy(layers.Layer):
        @kd.recompute
        def call(self, x, training):
            return kd.where(training, x + 1, x)

    session = kd.Session(device="numpy")
    assert [session.run(Noisy()(1.0, training=flag)) for flag in (False, True)] == [1, 2]


def test_bidirectional_hands_the_mark_to_its_copies():
    def program(wrap):
        both = layers.Bidirectional(wrap(layers.GRU(2, return_sequences=True)))
        return products_of_training(kd.Sequential([both]))

    plain, recomputing = each_way(program)
    assert recomputing > plain


def test_a_saved_model_still_recomputes(tmp_path):
    def program(wrap):
        two_blocks(wrap).save(tmp_path / "model.npz")
        kd.set_seed(0)
        with kd.Graph().as_default():
            loaded = kd.load_model(tmp_path / "model.npz")
            return trained(loaded), products(loaded._runner.session)

    (expected, plain), (got, recomputing) = each_way(program)
    assert_identical(got, expected)
    assert recomputing > plain


def test_the_onnx_file_is_the_same(tmp_path):
    pytest.importorskip("onnx")

    def program(wrap):
        kd.onnx.export(two_blocks(wrap), tmp_path / "model.onnx")
        return (tmp_path / "model.onnx").read_bytes()

    plain, recomputing = each_way(program)
    assert recomputing == plain


def test_marking_a_trained_layer_warns_until_the_model_is_compiled_again():
    model = small_model()
    before = products_of_training(model)
    with pytest.warns(kd.errors.KelpWarning, match="call compile again"):
        kd.recompute(model.layers[1])
    assert products_of_training(model) == before + 1


@pytest.mark.parametrize("make", [lambda: layers.Dense, lambda: kd.constant(1.0), lambda: [abs]])
def test_anything_else_is_refused(make):
    with pytest.raises(kd.errors.ArgumentError, match="takes a layer or a function"):
        kd.recompute(make())
