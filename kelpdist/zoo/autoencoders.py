"""Autoencoders. The last of the hidden widths is the code's, and the decoder mirrors the rest."""

from collections.abc import Callable

from kelpdist import layers, ops
from kelpdist.graph.shapes import Dims
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.layers import Input, phase
from kelpdist.nn import losses
from kelpdist.training.model import Model
from kelpdist.training.sequential import Sequential
from kelpdist.zoo.blueprint import Blueprint, Chain, Widths, named

HIDDEN, LATENT = 200, 20
NOISE_STDDEV, MASKED_FRACTION = 0.3, 0.3


class HalfSquaredError(losses.Loss):
    """½ Σ error² over the whole batch."""

    def __init__(self) -> None:
        super().__init__(reduction="sum")

    def call(self, y_true: TensorLike, y_pred: Tensor) -> Tensor:
        return 0.5 * ops.reduce_sum(losses.squared_error(y_true, y_pred), -1)


def _stack(name: str, widths: Widths, activation: str) -> list[layers.Layer]:
    return [layers.Dense(size, activation, name=own) for own, size in named(name, widths)]


def _plain(
    name: str, description: str, corruption: Callable[[], list[layers.Layer]] = list
) -> Blueprint:
    def make(shape: Dims, outputs: int, hidden: Widths) -> Model:
        chain: Chain = [
            Input(shape),
            *corruption(),
            *_stack("encoder", hidden, "softplus"),
            *_stack("expander", hidden[-2::-1], "softplus"),
            layers.Dense(shape[-1], name="decoder"),
        ]
        return Sequential(chain, name=name)

    return Blueprint(description, make, (HIDDEN,), HalfSquaredError, "encoder", reconstructs=True)


class BernoulliLoss(losses.BinaryCrossentropy):
    """The cross-entropy summed over an example's values: its negative log-likelihood."""

    def call(self, y_true: TensorLike, y_pred: Tensor) -> Tensor:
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


def _variational(shape: Dims, outputs: int, hidden: Widths) -> Model:
    *outer, latent = hidden
    chain: Chain = [
        Input(shape),
        *_stack("encoder", tuple(outer), "relu"),
        layers.Dense(2 * latent, name="moments"),
        LatentSample(name="latent"),
        *_stack("expander", tuple(outer[::-1]), "relu"),
        layers.Dense(shape[-1], "sigmoid", name="decoder"),
    ]
    return Sequential(chain, name="vae")


MODELS = {
    "autoencoder": _plain("autoencoder", f"{HIDDEN} softplus units, then a linear output"),
    "denoising": _plain(
        "denoising",
        f"the autoencoder, with Gaussian noise of {NOISE_STDDEV} on its inputs",
        lambda: [layers.GaussianNoise(NOISE_STDDEV)],
    ),
    "masking": _plain(
        "masking",
        f"the autoencoder, with {MASKED_FRACTION:.0%} of its inputs dropped",
        lambda: [layers.Dropout(MASKED_FRACTION)],
    ),
    "vae": Blueprint(
        f"a variational autoencoder with {LATENT} latent values",
        _variational,
        (HIDDEN, LATENT),
        BernoulliLoss,
        "latent",
        reconstructs=True,
        needs_values_from_0_to_1=True,
    ),
}
