"""Activation functions as layers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kelpdist import checks, ops
from kelpdist.graph import shapes
from kelpdist.graph.shapes import Shape
from kelpdist.graph.tensor import Tensor
from kelpdist.layers.layer import Layer
from kelpdist.nn import activations, initializers, regularizers


class Activation(Layer):
    """An activation by name, or any function of one tensor."""

    def __init__(self, activation: Any, **options: Any) -> None:
        super().__init__(**options)
        self.activation = activations.get(activation)

    def call(self, x: Tensor) -> Tensor:
        return self.activation(x)


class ReLU(Layer):
    """``x`` above ``threshold``, a slope below it, and never more than ``max_value``."""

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
    """``x`` above 0, and ``negative_slope * x`` below."""

    def __init__(self, negative_slope: float = 0.3, **options: Any) -> None:
        super().__init__(**options)
        self.negative_slope = checks.non_negative("negative_slope", negative_slope)

    def call(self, x: Tensor) -> Tensor:
        self.check_tensor(x)
        return activations.leaky_relu(x, self.negative_slope)


class ELU(Layer):
    """``x`` above 0, and ``alpha * (exp(x) - 1)`` below."""

    def __init__(self, alpha: float = 1.0, **options: Any) -> None:
        super().__init__(**options)
        self.alpha = checks.non_negative("alpha", alpha)

    def call(self, x: Tensor) -> Tensor:
        self.check_tensor(x)
        return activations.elu(x, self.alpha)


class Softmax(Layer):
    """Probabilities along ``axis``. Where a ``mask`` is false they are 0, even in a whole row."""

    def __init__(self, axis: int | Sequence[int] = -1, **options: Any) -> None:
        super().__init__(**options)
        self.axis = axis

    def call(self, x: Tensor, mask: Any = None) -> Tensor:
        self.check_axes(x, at_least=1)
        axes = self.axes_of(x.shape, shapes.as_axes(self.axis))
        axis = axes[0] if len(axes) == 1 else axes
        if mask is None:
            return activations.softmax(x, axis)
        mask = ops.cast(mask, "bool")
        logits = ops.where(mask, x, float(np.finfo(x.dtype).min))
        return ops.where(mask, activations.softmax(logits, axis), 0)


class Swish(Layer):
    """``x * sigmoid(beta * x)``, with one trainable ``beta`` (Ramachandran et al. 2017)."""

    def __init__(
        self, beta_initializer: Any = "ones", beta_regularizer: Any = None, **options: Any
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
