"""Attention with several heads (Vaswani et al. 2017)."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kelpdist import checks, ops
from kelpdist.errors import UnsupportedError
from kelpdist.graph import dtypes, shapes
from kelpdist.graph.dtypes import Array, DType
from kelpdist.graph.shapes import Dims, Shape
from kelpdist.graph.tensor import Tensor
from kelpdist.layers import phase
from kelpdist.layers.layer import Layer
from kelpdist.nn import activations, initializers
from kelpdist.nn.noise import dropout


class _Projection(Layer):
    """A dense layer from the axes ``inputs`` to the axes ``outputs``, which it takes flattened."""

    def __init__(self, inputs: Dims, outputs: Dims, owner: "MultiHeadAttention", name: str):
        super().__init__(name=name, dtype=owner.dtype)
        self._axes = inputs, outputs
        self._kernel_options = owner.kernel_initializer, owner.kernel_regularizer
        self._bias_options = owner.bias_initializer, owner.bias_regularizer
        self.use_bias = owner.use_bias

    def build(self, input_shape: Shape) -> None:
        (inputs, outputs), (initializer, regularizer) = self._axes, self._kernel_options

        def as_matrix(shape: Dims, dtype: DType) -> Array:
            return np.reshape(initializer((math.prod(inputs), math.prod(outputs)), dtype), shape)

        # These would take a kernel of three axes for that of a convolution, and scale it wrongly.
        by_fans = isinstance(initializer, initializers.VarianceScaling)
        self.kernel = self.add_weight(
            inputs + outputs,
            as_matrix if by_fans else initializer,
            regularizer=regularizer,
            name="kernel",
        )
        if self.use_bias:
            initializer, regularizer = self._bias_options
            self.bias = self.add_weight(outputs, initializer, regularizer=regularizer, name="bias")

    def call(self, x: Tensor) -> Tensor:
        inputs, outputs = self._axes
        y = self.floats(x) @ ops.reshape(self.kernel, [math.prod(inputs), math.prod(outputs)])
        y = ops.reshape(y, [ops.shape(x)[0], ops.shape(x)[1], *outputs])
        return y + self._offset() if self.use_bias else y

    def _offset(self) -> Tensor:
        return self.bias


class _KeyProjection(_Projection):
    def _offset(self) -> Tensor:
        # The keys' bias shifts all logits of a row alike, which softmax undoes. Its gradient would
        # be rounding noise, and Adam would blow that up into steps that depend on the rank count.
        return self.bias * 0


class MultiHeadAttention(Layer):
    """Each step of ``query`` (batch, T, ...) takes a weighted mean of ``value`` (batch, S, ...).

    The weights are a kernel and a bias each for query, key, value and output. The kernels have
    the shapes (inputs, num_heads, key_dim or value_dim) and (num_heads, value_dim, outputs).
    """

    def __init__(
        self,
        num_heads: int,
        key_dim: int,
        value_dim: int | None = None,
        dropout: float = 0.0,
        use_bias: bool = True,
        output_shape: int | Sequence[int] | None = None,
        attention_axes: Any = None,
        *,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        seed: int | None = None,
        **options: Any,
    ) -> None:
        if shapes.as_axes(attention_axes) not in (None, (1,)):
            raise UnsupportedError(
                "Attention runs over axis 1 only. Reshape the inputs to (batch, steps, features)."
            )
        super().__init__(**options)
        self.num_heads = checks.whole_number("num_heads", num_heads)
        self.key_dim = checks.whole_number("key_dim", key_dim)
        self.value_dim = checks.whole_number(
            "value_dim", key_dim if value_dim is None else value_dim
        )
        self.dropout, self.seed = checks.fraction("dropout", dropout), seed
        self.use_bias = use_bias
        sizes = () if output_shape is None else np.atleast_1d(output_shape).tolist()
        self._outputs = tuple(checks.whole_number("output_shape", size) for size in sizes)
        self.kernel_initializer = initializers.get(kernel_initializer)
        self.bias_initializer = initializers.get(bias_initializer)
        self.kernel_regularizer, self.bias_regularizer = kernel_regularizer, bias_regularizer

    def __call__(self, query: Any, value: Any, key: Any = None, **options: Any) -> Any:  # type: ignore[override]
        """Without a ``key``, the values are the keys too. The options are those of ``call``."""
        inputs = [self._as_tensor(x) for x in (query, value if key is None else key, value)]
        return super().__call__(inputs, **options)

    def build(self, input_shape: list[Shape]) -> None:
        self._widths = query, key, value = [self.input_channels(shape) for shape in input_shape]
        keys, values = (self.num_heads, self.key_dim), (self.num_heads, self.value_dim)
        self.query_dense = _Projection((query,), keys, self, "query")
        self.key_dense = _KeyProjection((key,), keys, self, "key")
        self.value_dense = _Projection((value,), values, self, "value")
        self.output_dense = _Projection(values, self._outputs or (query,), self, "attention_output")

    def call(
        self,
        inputs: list[Tensor],
        query_mask: Any = None,
        value_mask: Any = None,
        key_mask: Any = None,
        attention_mask: Any = None,
        return_attention_scores: bool = False,
        training: phase.Flag = False,
        use_causal_mask: bool = False,
    ) -> Any:
        """A step attends where all masks are true. One that may attend nowhere has scores of 0."""
        query, key, value = inputs
        self.check_input(query, (None, None, self._widths[0]))
        self.check_input(value, (query.sizes[0], None, self._widths[2]))
        self.check_input(key, (*value.sizes[:2], self._widths[1]))
        q = ops.transpose(self.query_dense(query) * self.key_dim**-0.5, (0, 2, 1, 3))
        k = ops.transpose(self.key_dense(key), (0, 2, 3, 1))
        v = ops.transpose(self.value_dense(value), (0, 2, 1, 3))
        logits = q @ k

        batch, _, steps, sources = logits.sizes
        masks = []
        if attention_mask is not None:
            mask = ops.cast(attention_mask, dtypes.BOOL)
            expected = logits.sizes if mask.ndim >= 4 else (batch, steps, sources)[-mask.ndim :]
            self._check_mask("attention_mask", mask, expected)
            masks.append(ops.expand_dims(mask, 1) if mask.ndim == 3 else mask)
        for name, given, length, axes in (
            ("query_mask", query_mask, steps, (1, 3)),
            ("value_mask", value_mask, sources, (1, 2)),
            ("key_mask", key_mask, sources, (1, 2)),
        ):
            if given is not None:
                mask = ops.cast(given, dtypes.BOOL)
                self._check_mask(name, mask, (batch, length))
                masks.append(ops.expand_dims(mask, axes))
        if use_causal_mask:
            sizes = ops.shape(logits)
            masks.append(ops.expand_dims(ops.range(sizes[2]), 1) >= ops.range(sizes[3]))

        scores = _masked_softmax(logits, masks)
        weights = phase.choose(
            training, lambda: dropout(scores, self.dropout, seed=self.seed), scores
        )
        output = self.output_dense(ops.merge_axes(ops.transpose(weights @ v, (0, 2, 1, 3)), 2))
        return (output, scores) if return_attention_scores else output

    def _check_mask(self, name: str, mask: Tensor, expected: Shape) -> None:
        stretched = tuple(None if size == 1 else size for size in mask.sizes)
        if not shapes.compatible(stretched, expected):
            raise self.error(f"expects the shape {expected} for {name}, but got {mask.shape}.")


def _masked_softmax(logits: Tensor, masks: list[Tensor]) -> Tensor:
    if not masks:
        return activations.softmax(logits)
    allowed = functools.reduce(ops.logical_and, masks)
    # Not minus infinity, which would turn a row that is masked throughout into NaN.
    lowest = np.finfo(logits.dtype).min / 2
    masked = ops.ensure_same_shape(ops.where(allowed, logits, lowest), logits)
    return ops.where(allowed, activations.softmax(masked), 0)
