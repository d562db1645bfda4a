"""Layers that disturb their input in training, and pass it on unchanged otherwise."""

from collections.abc import Sequence
from typing import Any

from kelpdist import checks, ops
from kelpdist.graph.tensor import Tensor
from kelpdist.layers import phase
from kelpdist.layers.layer import Layer
from kelpdist.nn.noise import dropout


class Dropout(Layer):
    """In training, zeroes elements at random and divides the rest by ``1 - rate``.

    Outside training it passes its input on.

    Args:
        rate: The probability that an element is zeroed, from 0 to below 1.
        noise_shape: The shape of the draws, which broadcasts against the input. ``None`` in it
            stands for the input's size, so ``(None, 1, None)`` drops the same features at every
            step of a sequence.
        seed: Selects a random stream. The draws also depend on ``kd.set_seed`` and on the step.
        **options: The arguments of ``Layer``, such as ``name``.
    """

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
    """In training, adds normally distributed noise of mean 0.

    Args:
        stddev: The standard deviation of the noise.
        seed: Selects a random stream. The draws also depend on ``kd.set_seed`` and on the step.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    def __init__(self, stddev: float, seed: int | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.stddev, self.seed = checks.non_negative("stddev", stddev), seed

    def call(self, x: Tensor, training: phase.Flag) -> Tensor:
        def noisy() -> Tensor:
            return ops.random_normal(ops.shape(x), x, self.stddev, x.dtype, self.seed)

        return phase.choose(training, noisy, x)


class StochasticDepth(Layer):
    """Adds ``[shortcut, residual]``, and at random skips the residual (Huang et al. 2016).

    Both have the same shape. A training step gives either ``shortcut + residual`` or ``shortcut``,
    with one draw for the whole batch. Outside training the result is
    ``shortcut + (1 - rate) * residual``.

    Args:
        rate: The probability that a step skips the residual, from 0 to below 1.
        seed: Selects a random stream. The draws also depend on ``kd.set_seed`` and on the step.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    def __init__(self, rate: float = 0.5, seed: int | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.rate, self.seed = checks.fraction("rate", rate), seed

    def call(self, inputs: Sequence[Tensor], training: phase.Flag) -> Tensor:
        if not isinstance(inputs, (list, tuple)) or len(inputs) != 2:
            raise self.error(f"takes the list [shortcut, residual], but got {inputs!r}.")
        shortcut, residual = inputs
        self.check_tensor(shortcut)
        self.check_input(residual, shortcut.sizes)
        residual = ops.ensure_same_shape(residual, shortcut)

        def all_or_nothing() -> Tensor:
            return ops.where(ops.random_uniform([], seed=self.seed) >= self.rate, residual, 0)

        return shortcut + phase.choose(training, all_or_nothing, residual * (1 - self.rate))
