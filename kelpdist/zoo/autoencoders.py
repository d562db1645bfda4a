"""Autoencoders for rows of values from 0 to 1."""

from typing import Any

from kelpdist import layers, ops
from kelpdist.graph.shapes import Dims
from kelpdist.graph.tensor import Tensor
from kelpdist.layers import phase
from kelpdist.nn import losses
from kelpdist.training.model import Input, Model
from kelpdist.training.sequential import Sequential
from kelpdist.zoo.blueprint import Blueprint

HIDDEN, LATENT = 200, 20
NOISE_STDDEV, MASKED_FRACTION = 0.3, 0.3


class HalfSquaredError(losses.Loss):
    """½ Σ error² over the whole batch."""

    def __init__(self) -> None:
        super().__init__(reduction="sum")

    def call(self, y_true: Any, y_pred: Tensor) -> Tensor:
        return 0.5 * ops.reduce_sum(losses.squared_error(y_true, y_pred), -1)


def _one_hidden_layer(name: str, shape: Dims, *corruption: layers.Layer) -> Model:
    encoder = layers.Dense(HIDDEN, "softplus", name="encoder")
    decoder = layers.Dense(shape[-1], name="decoder")
    return Sequential([Input(shape), *corruption, encoder, decoder], name=name)


class BernoulliLoss(losses.BinaryCrossentropy):
    """The cross-entropy summed over an example's values: its negative log-likelihood."""

    def call(self, y_true: Any, y_pred: Tensor) -> Tensor:
        return super().call(y_true, y_pred) * ops.count(y_pred, -1, y_pred.dtype)


class LatentSample(layers.Layer):
    """A draw from N(mean, variance) in training, and else the mean (Kingma and Welling 2014).

    It adds the distribution's divergence from N(0, 1) to the loss.
    """

    def call(self, moments: Tensor, training: phase.Flag) -> Tensor:
        mean, log_variance = ops.split(moments, 2, axis=-1)
        divergence = 0.5 * (ops.square(mean) + ops.expm1(log_variance) - log_variance)
        self.add_loss(ops.reduce_mean(ops.reduce_sum(divergence, -1)))
        spread = ops.exp(0.5 * log_variance)
        return phase.choose(
            training, lambda: ops.random_normal(ops.shape(mean), mean, spread, mean.dtype), mean
        )


def _variational(shape: Dims, classes: int) -> Model:
    chain = [
        Input(shape),
        layers.Dense(HIDDEN, "relu", name="encoder"),
        layers.Dense(2 * LATENT, name="moments"),
        LatentSample(name="latent"),
        layers.Dense(HIDDEN, "relu", name="expander"),
        layers.Dense(shape[-1], "sigmoid", name="decoder"),
    ]
    return Sequential(chain, name="vae")


MODELS = {
    "autoencoder": Blueprint(
        f"{HIDDEN} softplus units, then a linear output",
        lambda shape, _: _one_hidden_layer("autoencoder", shape),
        HalfSquaredError,
        reconstructs=True,
    ),
    "denoising": Blueprint(
        f"the autoencoder, with Gaussian noise of {NOISE_STDDEV} on its inputs",
        lambda shape, _: _one_hidden_layer("denoising", shape, layers.GaussianNoise(NOISE_STDDEV)),
        HalfSquaredError,
        reconstructs=True,
    ),
    "masking": Blueprint(
        f"the autoencoder, with {MASKED_FRACTION:.0%} of its inputs dropped",
        lambda shape, _: _one_hidden_layer("masking", shape, layers.Dropout(MASKED_FRACTION)),
        HalfSquaredError,
        reconstructs=True,
    ),
    "vae": Blueprint(
        f"a variational autoencoder with {LATENT} latent values",
        _variational,
        BernoulliLoss,
        reconstructs=True,
    ),
}
