"""Layers that bring their input to a standard scale."""

from collections.abc import Sequence
from typing import Any

from kelpdist import checks, ops
from kelpdist.graph import shapes
from kelpdist.graph.shapes import Dims, Shape
from kelpdist.graph.tensor import Tensor
from kelpdist.layers.layer import Layer
from kelpdist.nn import initializers, regularizers


class _Normalization(Layer):
    """Holds a scale ``gamma`` and an offset ``beta``, shaped like the input along ``axis``."""

    def __init__(
        self,
        axis: int | Sequence[int] = -1,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        beta_regularizer: Any = None,
        gamma_regularizer: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.axis, self.epsilon = axis, checks.non_negative("epsilon", epsilon)
        self.center, self.scale = center, scale
        self.beta_initializer = initializers.get(beta_initializer)
        self.gamma_initializer = initializers.get(gamma_initializer)
        self.beta_regularizer = regularizers.get(beta_regularizer)
        self.gamma_regularizer = regularizers.get(gamma_regularizer)

    def build(self, input_shape: Shape) -> None:
        axes = self.axes_of(input_shape, shapes.as_axes(self.axis))
        self._dims: Dims = tuple(input_shape[axis] or 0 for axis in axes)
        if 0 in self._dims:
            raise self.error(f"needs to know the size of axis {self.axis}, but got {input_shape}.")
        if self.scale:
            self.gamma = self.add_weight(
                self._dims, self.gamma_initializer, regularizer=self.gamma_regularizer, name="gamma"
            )
        if self.center:
            self.beta = self.add_weight(
                self._dims, self.beta_initializer, regularizer=self.beta_regularizer, name="beta"
            )

    def _own_and_other_axes(self, x: Tensor) -> tuple[Dims, Dims]:
        self.check_axes(x, at_least=1)
        own = self.axes_of(x.shape, shapes.as_axes(self.axis))
        sizes = dict(zip(own, self._dims, strict=True))
        self.check_input(x, tuple(sizes.get(axis, size) for axis, size in enumerate(x.sizes)))
        return own, tuple(axis for axis in range(x.ndim) if axis not in own)


class LayerNormalization(_Normalization):
    """``gamma * (x - mean) / sqrt(variance + epsilon) + beta``, over ``axis`` of each example."""

    def call(self, x: Tensor) -> Tensor:
        own, others = self._own_and_other_axes(x)
        x = self.floats(x)
        centered = x - ops.reduce_mean(x, own, keepdims=True)
        variance = ops.reduce_mean(ops.square(centered), own, keepdims=True)
        y = centered * ops.rsqrt(variance + self.epsilon)
        y = y * ops.expand_dims(self.gamma, others) if self.scale else y
        return y + ops.expand_dims(self.beta, others) if self.center else y
