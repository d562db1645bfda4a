"""The convolutions and pools of ``tf.layers``."""

import math
from collections.abc import Callable
from typing import Any

from kelpdist import checks, ops
from kelpdist.compat.v1 import _spatial
from kelpdist.compat.v1._arguments import refuse
from kelpdist.compat.v1._scopes import layer_scope, layer_variable
from kelpdist.compat.v1.layers._shared import (
    ZEROS,
    channels_last,
    finished,
    known_channels,
    refuse_extras,
)
from kelpdist.errors import ArgumentError
from kelpdist.graph.graph import name_scope
from kelpdist.graph.shapes import Dims
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.ops import sliding, static


def _convolution(rank: int) -> Callable[..., Tensor]:
    kind, ones = f"conv{rank}d", 1 if rank == 1 else (1,) * rank

    def convolve(
        inputs: TensorLike,
        filters: int,
        kernel_size: Any,
        strides: Any = ones,
        padding: str = "valid",
        data_format: str = "channels_last",
        dilation_rate: Any = ones,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = None,
        bias_initializer: Any = ZEROS,
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        trainable: bool = True,
        name: str | None = None,
        reuse: Any = None,
    ) -> Tensor:
        refuse_extras(kind, activity_regularizer, kernel_constraint, bias_constraint)
        x, window = _images(inputs, rank, data_format), _per_axis("kernel_size", kernel_size, rank)
        shape = [*window, known_channels(x.shape, kind), checks.whole_number("filters", filters)]
        steps = _per_axis("strides", strides, rank)
        dilations = _per_axis("dilation_rate", dilation_rate, rank)
        with layer_scope(name, kind, reuse):
            kernel = layer_variable(
                "kernel", shape, x.dtype, kernel_initializer, kernel_regularizer, trainable
            )
            if rank == 1 and padding == "causal":
                x = ops.pad(x, [(0, 0), (dilations[0] * (window[0] - 1), 0), (0, 0)])
                padding = "valid"
            op: Any = (_spatial.conv1d, _spatial.conv2d, _spatial.conv3d)[rank - 1]
            y = op(x, kernel, steps, _padding(padding), dilations=dilations)
            bias = (bias_initializer, bias_regularizer, trainable) if use_bias else None
            return finished(y, bias, activation)

    return _called(kind, convolve)


def _transposed_convolution(rank: int) -> Callable[..., Tensor]:
    kind, ones = f"conv{rank}d_transpose", (1,) * rank

    def convolve(
        inputs: TensorLike,
        filters: int,
        kernel_size: Any,
        strides: Any = ones,
        padding: str = "valid",
        data_format: str = "channels_last",
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = None,
        bias_initializer: Any = ZEROS,
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        trainable: bool = True,
        name: str | None = None,
        reuse: Any = None,
    ) -> Tensor:
        refuse_extras(kind, activity_regularizer, kernel_constraint, bias_constraint)
        x, window = _images(inputs, rank, data_format), _per_axis("kernel_size", kernel_size, rank)
        shape = [*window, checks.whole_number("filters", filters), known_channels(x.shape, kind)]
        steps, padding = _per_axis("strides", strides, rank), _padding(padding)
        with layer_scope(name, kind, reuse):
            kernel = layer_variable(
                "kernel", shape, x.dtype, kernel_initializer, kernel_regularizer, trainable
            )
            sizes = [
                static.size_of(x, axis) * step + (max(size - step, 0) if padding == "VALID" else 0)
                for axis, (size, step) in enumerate(zip(window, steps, strict=True), 1)
            ]
            op: Any = ops.conv2d_transpose if rank == 2 else ops.conv3d_transpose
            y = op(x, kernel, [static.size_of(x, 0), *sizes, filters], steps, padding)
            bias = (bias_initializer, bias_regularizer, trainable) if use_bias else None
            return finished(y, bias, activation)

    return _called(kind, convolve)


def separable_conv2d(
    inputs: TensorLike,
    filters: int,
    kernel_size: Any,
    strides: Any = (1, 1),
    padding: str = "valid",
    data_format: str = "channels_last",
    dilation_rate: Any = (1, 1),
    depth_multiplier: int = 1,
    activation: Any = None,
    use_bias: bool = True,
    depthwise_initializer: Any = None,
    pointwise_initializer: Any = None,
    bias_initializer: Any = ZEROS,
    depthwise_regularizer: Any = None,
    pointwise_regularizer: Any = None,
    bias_regularizer: Any = None,
    activity_regularizer: Any = None,
    depthwise_constraint: Any = None,
    pointwise_constraint: Any = None,
    bias_constraint: Any = None,
    trainable: bool = True,
    name: str | None = None,
    reuse: Any = None,
) -> Tensor:
    kind = "separable_conv2d"
    refuse(
        kind, depthwise_constraint=depthwise_constraint, pointwise_constraint=pointwise_constraint
    )
    refuse_extras(kind, activity_regularizer, None, bias_constraint)
    x = _images(inputs, 2, data_format)
    depth = known_channels(x.shape, kind), checks.whole_number("depth_multiplier", depth_multiplier)
    with layer_scope(name, kind, reuse):
        shape = [*_per_axis("kernel_size", kernel_size, 2), *depth]
        depthwise = layer_variable(
            "depthwise_kernel",
            shape,
            x.dtype,
            depthwise_initializer,
            depthwise_regularizer,
            trainable,
        )
        shape = [1, 1, math.prod(depth), checks.whole_number("filters", filters)]
        pointwise = layer_variable(
            "pointwise_kernel",
            shape,
            x.dtype,
            pointwise_initializer,
            pointwise_regularizer,
            trainable,
        )
        y = _spatial.separable_conv2d(
            x, depthwise, pointwise, strides, _padding(padding), dilation_rate
        )
        bias = (bias_initializer, bias_regularizer, trainable) if use_bias else None
        return finished(y, bias, activation)


def _pooling(how: str, rank: int, op: Callable[..., Tensor]) -> Callable[..., Tensor]:
    kind = f"{how}_pooling{rank}d"

    def pool(
        inputs: TensorLike,
        pool_size: Any,
        strides: Any,
        padding: str = "valid",
        data_format: str = "channels_last",
        name: str | None = None,
    ) -> Tensor:
        x, window = _images(inputs, rank, data_format), _per_axis("pool_size", pool_size, rank)
        steps = _per_axis("strides", strides, rank)
        with name_scope(name or kind):
            if rank > 1:
                return op(x, window, steps, _padding(padding))
            return op(x[:, None], (1, *window), (1, *steps), _padding(padding))[:, 0]

    return _called(kind, pool)


def _called(name: str, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    function.__name__ = function.__qualname__ = name
    return function


conv1d, conv2d, conv3d = map(_convolution, (1, 2, 3))
conv2d_transpose, conv3d_transpose = map(_transposed_convolution, (2, 3))
max_pooling1d = _pooling("max", 1, ops.max_pool)
max_pooling2d = _pooling("max", 2, ops.max_pool)
max_pooling3d = _pooling("max", 3, ops.max_pool3d)
average_pooling1d = _pooling("average", 1, ops.avg_pool)
average_pooling2d = _pooling("average", 2, ops.avg_pool)
average_pooling3d = _pooling("average", 3, ops.avg_pool3d)


def _images(inputs: TensorLike, rank: int, data_format: str) -> Tensor:
    channels_last(data_format)
    return ops.ensure_shape(inputs, [None] * (rank + 2))


def _padding(padding: str) -> str:
    return checks.among("padding", str(padding).lower(), ("valid", "same")).upper()


def _per_axis(name: str, value: Any, rank: int) -> Dims:
    sizes = list(value) if isinstance(value, (list, tuple)) else [value] * rank
    if len(sizes) != rank or not all(sliding.is_count(size, 1) for size in sizes):
        raise ArgumentError(
            f"At {user_site()}: {name} must be a whole number of at least 1, or {rank} of them; "
            f"got {value!r}."
        )
    return tuple(map(int, sizes))
