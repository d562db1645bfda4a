"""Fully connected layers."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kelpdist import checks, ops
from kelpdist.errors import ArgumentError
from kelpdist.graph import dtypes
from kelpdist.graph.shapes import Shape
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor
from kelpdist.layers.layer import Layer
from kelpdist.nn import activations, initializers, regularizers
from kelpdist.nn.activations import ActivationLike
from kelpdist.nn.initializers import InitializerLike
from kelpdist.nn.regularizers import RegularizerLike


class Dense(Layer):
    """A fully connected layer: ``activation(x @ kernel + bias)``.

    It maps ``(..., inputs)`` to ``(..., units)``. The weights are ``kernel``, of shape
    ``(inputs, units)``, and ``bias``, of shape ``(units,)``.

    Args:
        units: The size of the output's last axis.
        activation: The name of an activation, or a function of a tensor. ``None`` applies none.
        use_bias: Whether to add ``bias``.
        kernel_initializer: Makes the first value of ``kernel``.
        bias_initializer: Makes the first value of ``bias``.
        kernel_regularizer: A penalty on ``kernel``.
        bias_regularizer: A penalty on ``bias``.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    def __init__(
        self,
        units: int,
        activation: ActivationLike = None,
        use_bias: bool = True,
        kernel_initializer: InitializerLike = "glorot_uniform",
        bias_initializer: InitializerLike = "zeros",
        kernel_regularizer: RegularizerLike = None,
        bias_regularizer: RegularizerLike = None,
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
    """``Dense`` with only some connections: ``activation(x @ (kernel * mask) + bias)``.

    The kernel's other entries start at 0 and get no gradient.

    Args:
        units: The size of the output's last axis.
        mask: Zeros and ones of shape ``(inputs, units)``, with 1 for a connection. It is fixed, and
            is not among the weights.
        *args: The arguments of ``Dense`` after ``units``.
        **options: The same by name, and those of ``Layer``.
    """

    def __init__(self, units: int, mask: ArrayLike, *args: Any, **options: Any) -> None:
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
