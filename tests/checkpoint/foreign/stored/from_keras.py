"""Writes keras.npz: weights under their paths in Keras 3.16, with inputs and its outputs."""

from pathlib import Path

import numpy as np


def build(layers, model):
    """The same lines build it in Keras and in kelpdist."""
    x = inputs = layers.Input([4, 5, 4])
    x = layers.Conv2D(4, 3, groups=2, name="conv")(x)
    x = layers.Conv2DTranspose(4, 2, 2, name="up")(layers.BatchNormalization(name="norm")(x))
    x = layers.Reshape([8, 3])(layers.Dense(24, "tanh", name="fc")(layers.Flatten()(x)))
    x = layers.Bidirectional(layers.LSTM(3, return_sequences=True, name="lstm"), name="both")(x)
    x = layers.MultiHeadAttention(2, 3, name="attention")(x, x) + x
    x = layers.GRU(3, return_sequences=True, name="gru")(layers.LayerNormalization(name="scale")(x))
    return model(inputs, layers.SimpleRNN(3, name="plain")(x))


if __name__ == "__main__":
    import keras

    rng, net = np.random.default_rng(0), build(keras.layers, keras.Model)
    for weight in net.weights:
        weight.assign(rng.uniform(-0.5, 0.5, weight.shape) + ("variance" in weight.path))
    x = rng.random((2, 4, 5, 4), "float32")
    arrays = {weight.path: weight.numpy() for weight in net.weights}
    arrays |= {"check/x": x, "check/y": net.predict(x, verbose=0)}
    np.savez_compressed(Path(__file__).with_name("keras.npz"), **arrays)
