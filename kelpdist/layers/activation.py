"""Activation functions as layers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kelpdist import checks, ops
from kelpdist.graph import shapes
from kelpdist.graph.shapes import Shape
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.layers.layer import Layer
from kelpdist.nn import activations, initializers, regularizers
from kelpdist.nn.activations import ActivationLike
from kelpdist.nn.initializers import InitializerLike
from kelpdist.nn.regularizers import RegularizerLike


class Activation(Layer):
    """Applies an activation function.

    Args:
        activation: A name from ``kd.activations``, or any function of one tensor.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    def __init__(self, activation: ActivationLike, **options: Any) -> None:
        super().__init__(**options)
        self.activation = activations.get(activation)

    def call(self, x: Tensor) -> Tensor:
        return self.activation(x)


class ReLU(Layer):
    """The rectifier ``max(x, 0)``, optionally clipped or leaky.

    It gives ``x`` above ``threshold`` and ``negative_slope * (x - threshold)`` elsewhere.

    Args:
        max_value: The largest output, or ``None`` for no limit.
        negative_slope: The slope below the threshold, at least 0.
        threshold: The value above which ``x`` passes unchanged, at least 0.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    def __init__(
        self,
        max_value: float | None = None,
        negative_slope: float = 0.0,
        threshold: float = 0.0,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.max_value = None if max_value is None else checks.non_negative("max_value", max_value)
        self.negative_slope = checks.non_negative("negative_slope", negative_slope)
        self.threshold = checks.non_negative("threshold", threshold)

    def call(self, x: Tensor) -> Tensor:
        self.check_tensor(x)
        return activations.relu(x, self.negative_slope, self.max_value, self.threshold)


class LeakyReLU(Layer):
    """``x`` above 0, and ``negative_slope * x`` below.

    Args:
        negative_slope: The slope below 0. It must not be negative.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    def __init__(self, negative_slope: float = 0.3, **options: Any) -> None:
        super().__init__(**options)
        self.negative_slope = checks.non_negative("negative_slope", negative_slope)

    def call(self, x: Tensor) -> Tensor:
        self.check_tensor(x)
        return activations.leaky_relu(x, self.negative_slope)


class ELU(Layer):
    """The exponential linear unit: ``x`` above 0, and ``alpha * (exp(x) - 1)`` below.

    Args:
        alpha: At least 0. The output tends to ``-alpha`` for very negative inputs.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    def __init__(self, alpha: float = 1.0, **options: Any) -> None:
        super().__init__(**options)
        self.alpha = checks.non_negative("alpha", alpha)

    def call(self, x: Tensor) -> Tensor:
        self.check_tensor(x)
        return activations.elu(x, self.alpha)


class Softmax(Layer):
    """Turns logits into probabilities: ``exp(x) / sum(exp(x))`` along ``axis``.

    A call may pass a ``mask`` that broadcasts against ``x``. Where it is false the probability is
    0, even if that holds for a whole row.

    Args:
        axis: The axis or axes over which the probabilities sum to 1.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    def __init__(self, axis: int | Sequence[int] = -1, **options: Any) -> None:
        super().__init__(**options)
        self.axis = axis

    def call(self, x: Tensor, mask: TensorLike | None = None) -> Tensor:
        self.check_axes(x, at_least=1)
        axes = self.axes_of(x.shape, shapes.as_axes(self.axis))
        axis = axes[0] if len(axes) == 1 else axes
        if mask is None:
            return activations.softmax(x, axis)
        mask = ops.cast(mask, "bool")
        logits = ops.where(mask, x, float(np.finfo(x.dtype).min))
        return ops.where(mask, activations.softmax(logits, axis), 0)


class Swish(Layer):
    """``x * sigmoid(beta * x)``, with a trainable scalar ``beta`` (Ramachandran et al. 2017).

    Args:
        beta_initializer: Makes the first value of ``beta``.
        beta_regularizer: A penalty on ``beta``.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    def __init__(
        self,
        beta_initializer: InitializerLike = "ones",
        beta_regularizer: RegularizerLike = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.beta_initializer = initializers.get(beta_initializer)
        self.beta_regularizer = regularizers.get(beta_regularizer)

    def build(self, input_shape: Shape) -> None:
        self.beta = self.add_weight(
            (), self.beta_initializer, regularizer=self.beta_regularizer, name="beta"
        )

    def call(self, x: Tensor) -> Tensor:
        self.check_tensor(x)
        return activations.swish(self.floats(x), self.beta)
