"""Fully connected layers."""

from typing import Any

import numpy as np

from kelpdist import checks, ops
from kelpdist.errors import ArgumentError
from kelpdist.graph import dtypes
from kelpdist.graph.shapes import Shape
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor
from kelpdist.layers.layer import Layer
from kelpdist.nn import activations, initializers, regularizers


class Dense(Layer):
    """``activation(x @ kernel + bias)``, from (..., inputs) to (..., units).

    The kernel has the shape (inputs, units).
    """

    def __init__(
        self,
        units: int,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.units = checks.whole_number("units", units)
        self.activation = activations.get(activation)
        self.use_bias = use_bias
        self.kernel_initializer = initializers.get(kernel_initializer)
        self.bias_initializer = initializers.get(bias_initializer)
        self.kernel_regularizer = regularizers.get(kernel_regularizer)
        self.bias_regularizer = regularizers.get(bias_regularizer)

    def build(self, input_shape: Shape) -> None:
        shape = self.input_channels(input_shape), self.units
        self.kernel = self.add_weight(
            shape, self.kernel_initializer, regularizer=self.kernel_regularizer, name="kernel"
        )
        if self.use_bias:
            self.bias = self.add_weight(
                [self.units], self.bias_initializer, regularizer=self.bias_regularizer, name="bias"
            )

    def call(self, x: Tensor) -> Tensor:
        self.check_axes(x, at_least=1)
        self.check_input(x, (*x.sizes[:-1], self.kernel.dims[0]))
        y = ops.matmul(self.floats(x), self._connections())
        return self.activation(y + self.bias if self.use_bias else y)

    def _connections(self) -> Tensor:
        return self.kernel


class MaskedDense(Dense):
    """``Dense`` with only the connections at which ``mask``, of shape (inputs, units), is 1.

    The mask is fixed, and no weight. The kernel's other entries start at 0 and get no gradient.
    """

    def __init__(self, units: int, mask: Any, *args: Any, **options: Any) -> None:
        super().__init__(units, *args, **options)
        given = dtypes.as_array(mask, dtypes.FLOAT64)
        if not np.isin(given, (0, 1)).all():
            raise ArgumentError(f"At {user_site()}: a mask may hold only zeros and ones.")
        self.mask = connected = given == 1
        initial = self.kernel_initializer
        self.kernel_initializer = lambda shape, dtype: ops.where(
            connected, ops.convert_to_tensor(initial(shape, dtype=dtype), dtype), 0
        )

    def build(self, input_shape: Shape) -> None:
        if self.mask.shape != (wanted := (self.input_channels(input_shape), self.units)):
            raise self.error(
                f"needs a mask of shape {wanted} for inputs of shape {input_shape}, but its mask "
                f"has the shape {self.mask.shape}."
            )
        super().build(input_shape)

    def _connections(self) -> Tensor:
        return ops.where(self.mask, self.kernel, 0)
