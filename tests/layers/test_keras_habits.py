"""What Keras programs expect beside the layers' arithmetic: terminals, helpers and refusals."""

import numpy as np
import pytest

import kelpdist as kd
from kelpdist import errors, layers
from tests.support.ranks import assert_close

X = np.random.default_rng(0).normal(size=(6, 3)).astype("float32")


@pytest.fixture(autouse=True)
def reference_device(monkeypatch):
    monkeypatch.setenv("KELPDIST_DEVICE", "numpy")


def functional(chain):
    x = y = kd.Input([3])
    for layer in chain:
        y = layer(y)
    return kd.Model(x, y)


def layer_by_layer(chain):
    model = kd.Sequential([kd.Input([3])])
    for layer in chain:
        model.add(layer)
    return model


@pytest.mark.parametrize("make", [functional, layer_by_layer, kd.Sequential])
def test_a_trained_model_can_be_cut_at_any_layer(make):
    hidden = layers.Dense(4, "relu", kernel_regularizer="l2")
    chain = [hidden, layers.Dropout(0.5), layers.Dense(1)]
    model = make(chain)
    model.compile("sgd", "mse")
    model.fit(X, X[:, :1], verbose=0)
    model(kd.Input([3]))  # A later call changes nothing.
    assert hidden.input is model.input is model.inputs[0]
    assert chain[2].output is model.output is model.outputs[0]

    front, back = kd.Model(model.input, chain[1].output), kd.Model(chain[2].input, model.output)
    assert (front.layers, back.layers, len(front.losses)) == (chain[:2], chain[2:], 1)
    kernel, bias = hidden.get_weights()
    assert_close(front.predict(X), np.maximum(X @ kernel + bias, 0))
    assert_close(back.predict(front.predict(X)), model.predict(X))


def test_a_model_within_another_keeps_its_own_terminals():
    base = kd.Sequential([kd.Input([3]), layers.Dense(2), layers.Dense(2)])
    before = base.input, base.layers[0].output
    outer = layer_by_layer([base, layers.Dense(1)])
    assert (base.input, base.layers[0].output) == before
    assert outer.get_layer(index=1).output is outer.output


def test_a_subclass_may_use_the_names_input_and_output():
    class Own(layers.Layer):
        def build(self, input_shape):
            assert not hasattr(self, "output")
            self.input, self.output = layers.Dense(2), layers.Dense(1)

        def call(self, x):
            return self.output(self.input(x))

    assert (layer := Own())(X).shape == (6, 1) and len(layer.weights) == 4
    with pytest.raises(AttributeError, match="never been called"):
        _ = layers.Dense(1).output


def test_a_subclass_may_use_the_earlier_names_of_helpers():
    class Smoothing(layers.Conv1D):
        def call(self, x):
            return self.from_2d(kd.avg_pool(self.to_2d(x), (1, 3), 1, "VALID"))

    assert_close(kd.Session().run(Smoothing(1, 1)(X[..., None]))[:, 0, 0], X.mean(1))


def test_variables_are_another_name_for_weights():
    (layer := layers.BatchNormalization())(X)
    assert layer.trainable_variables == [layer.gamma, layer.beta]
    assert layer.variables == layer.trainable_variables + layer.non_trainable_variables


def test_merging_functions():
    names = ["add", "subtract", "multiply", "average", "maximum", "minimum"]
    got = [getattr(layers, name)([X, X**2], name=name) for name in names]
    expected = [X + X**2, X - X**2, X**3, (X + X**2) / 2, np.maximum(X, X**2), np.minimum(X, X**2)]
    got, expected = [*got, layers.concatenate([X, -X], 0)], [*expected, np.vstack([X, -X])]
    assert_close(kd.Session().run(got), expected)


def test_time_distributed_takes_several_sequences_of_any_length():
    a, b = kd.Input([None, 3]), kd.Input([None, 1])
    y = layers.TimeDistributed(layers.Concatenate())([a, b])
    assert y.shape == (None, None, 4)
    steps = X.reshape(2, 3, 3)
    got = kd.Session().run(y, {a: steps, b: steps[..., :1]})
    assert_close(got, steps[..., [0, 1, 2, 0]])


def test_arguments_that_ask_for_nothing_new_are_accepted():
    x = kd.Input([3], batch_size=None, sparse=False)
    x = layers.BatchNormalization(synchronized=True, renorm=False, renorm_momentum=0.99)(x)
    assert layers.Flatten(data_format="channels_last")(x, mask=None).shape == (None, 3)


def attend(**options):
    x = kd.Input([4, 2])
    return layers.MultiHeadAttention(1, 2, rotary=options.pop("rotary", False))(x, x, **options)


MISTAKES = {
    "batch_size is not supported": lambda: kd.Input([3], batch_size=8),
    "Input has no argument 'dtpye'": lambda: kd.Input([3], dtpye="int64"),
    r"Write input_shape=\[n\]": lambda: layers.Dense(1, input_dim=3),
    "write negative_slope=": lambda: layers.LeakyReLU(alpha=0.2),
    "constraint is not supported": lambda: layers.Layer().add_weight([1], constraint=kd.abs),
    "read a piece at a time": lambda: layers.Normalization().adapt(X, batch_size=2),
    "one of the 1 layers": lambda: kd.Sequential([layers.Dense(1)]).get_layer(index=1),
    r"axis 1 of \(None, None, 1\) by 4 in the mode CIRCULAR": lambda: kd.Sequential(
        [kd.Input([None, 1]), layers.Conv1D(1, 9, padding="circular")]
    ).predict(X[..., None]),
    "renorm is not supported": lambda: layers.BatchNormalization(renorm=True),
    "a call of Dense takes no argument 'mask'": lambda: layers.Dense(1)(X, mask=X > 0),
    "Did you mean 'use_causal_mask'": lambda: attend(causal_mask=True),
    "made with rotary=True": lambda: attend(positions=range(4)),
    "needs positions of shape": lambda: attend(rotary=True, positions=[0]),
    "rotary is True, False or": lambda: attend(rotary=10000),
    "odd number": lambda: layers.RotaryEmbedding()(kd.Input([2, 3])),
    "start_index or positions": lambda: layers.RotaryEmbedding()(kd.Input([1, 2]), 1, [0]),
    "must divide the 4 heads": lambda: layers.GroupQueryAttention(2, 4, 3),
    "3 channels into 32 groups": lambda: layers.GroupNormalization()(X),
    "returns tensors": lambda: layers.Lambda(lambda x: None)(X),
    "told of the output shape": lambda: layers.Lambda(kd.sin, lambda shape: (shape[0], 2))(X),
    "takes a layer": lambda: layers.TimeDistributed(kd.sin),
    "takes two tensors": lambda: layers.subtract([X, X, X]),
    "cannot multiply": lambda: layers.dot([X, X[:, :1]]),
    "over the batch axis": lambda: layers.dot([X, X], 0),
    "each of the axes": lambda: layers.Permute([0, 1]),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(message):
    with pytest.raises(errors.KelpError, match=message):
        MISTAKES[message]()
