"""Layers that disturb their input in training, and pass it on unchanged otherwise."""

from collections.abc import Sequence
from typing import Any

from kelpdist import checks, ops
from kelpdist.graph.tensor import Tensor
from kelpdist.layers import phase
from kelpdist.layers.layer import Layer
from kelpdist.nn.noise import dropout


class Dropout(Layer):
    """Zeroes each element with probability ``rate``, and divides the rest by ``1 - rate``."""

    def __init__(
        self,
        rate: float,
        noise_shape: Sequence[int | None] | None = None,
        seed: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.rate = checks.fraction("rate", rate)
        self.noise_shape, self.seed = noise_shape, seed

    def call(self, x: Tensor, training: phase.Flag) -> Tensor:
        return phase.choose(training, lambda: dropout(x, self.rate, self.noise_shape, self.seed), x)


class GaussianNoise(Layer):
    """Adds normally distributed noise of mean 0."""

    def __init__(self, stddev: float, seed: int | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.stddev, self.seed = checks.non_negative("stddev", stddev), seed

    def call(self, x: Tensor, training: phase.Flag) -> Tensor:
        def noisy() -> Tensor:
            return ops.random_normal(ops.shape(x), x, self.stddev, x.dtype, self.seed)

        return phase.choose(training, noisy, x)
