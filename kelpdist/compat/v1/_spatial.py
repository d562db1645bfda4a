"""The convolutions and pools of ``tf.nn``. Channels come last."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kelpdist import checks, ops
from kelpdist.compat.v1._arguments import either, known, unsupported
from kelpdist.errors import ArgumentError
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor, TensorLike


def conv2d(
    input: TensorLike,
    filter: TensorLike | None = None,
    strides: Any = None,
    padding: Any = None,
    use_cudnn_on_gpu: bool = True,
    data_format: str = "NHWC",
    dilations: Any = [1, 1, 1, 1],  # noqa: B006
    name: str | None = None,
    filters: TensorLike | None = None,
) -> Tensor:
    _channels_last(data_format)
    kernel = _required(filters=filters, filter=filter)
    return ops.conv2d(
        input, kernel, _step(strides), padding, dilations=_step(dilations), name=name or "Conv2D"
    )


def conv2d_transpose(
    value: Any = None,
    filter: TensorLike | None = None,
    output_shape: Any = None,
    strides: Any = None,
    padding: Any = "SAME",
    data_format: str = "NHWC",
    name: str | None = None,
    input: TensorLike | None = None,
    filters: TensorLike | None = None,
    dilations: Any = None,
) -> Tensor:
    _channels_last(data_format)
    x, kernel = _required(input=input, value=value), _required(filters=filters, filter=filter)
    shape = _required(output_shape=output_shape)
    return ops.conv2d_transpose(
        x, kernel, shape, _step(strides), padding, dilations=_step(dilations), name=name
    )


def conv1d(
    value: Any = None,
    filters: TensorLike | None = None,
    stride: Any = None,
    padding: Any = None,
    use_cudnn_on_gpu: bool | None = None,
    data_format: str | None = None,
    name: str | None = None,
    input: TensorLike | None = None,
    dilations: Any = None,
) -> Tensor:
    _channels_last(data_format)
    x, kernel = ops.convert_together(
        _required(input=input, value=value), _required(filters=filters)
    )
    x, kernel = (ops.ensure_shape(each, [None] * 3) for each in (x, kernel))
    images, kernel = ops.expand_dims(x, 1), ops.expand_dims(kernel, 0)
    strides, dilations = _along_width("stride", stride), _along_width("dilations", dilations)
    return ops.squeeze(ops.conv2d(images, kernel, strides, padding, dilations=dilations), 1, name)


def conv3d(
    input: TensorLike,
    filter: TensorLike | None = None,
    strides: Any = None,
    padding: Any = None,
    data_format: str = "NDHWC",
    dilations: Any = [1, 1, 1, 1, 1],  # noqa: B006
    name: str | None = None,
    filters: TensorLike | None = None,
) -> Tensor:
    _channels_last(data_format)
    kernel = _required(filters=filters, filter=filter)
    return ops.conv3d(input, kernel, _step(strides), padding, dilations=_step(dilations), name=name)


def conv3d_transpose(
    value: Any,
    filter: TensorLike | None = None,
    output_shape: Any = None,
    strides: Any = None,
    padding: Any = "SAME",
    data_format: str = "NDHWC",
    name: str | None = None,
    input: TensorLike | None = None,
    filters: TensorLike | None = None,
    dilations: Any = None,
) -> Tensor:
    _channels_last(data_format)
    x, kernel = _required(input=input, value=value), _required(filters=filters, filter=filter)
    shape = _required(output_shape=output_shape)
    return ops.conv3d_transpose(
        x, kernel, shape, _step(strides), padding, dilations=_step(dilations), name=name
    )


def atrous_conv2d(
    value: TensorLike, filters: TensorLike, rate: int, padding: Any, name: str | None = None
) -> Tensor:
    return ops.conv2d(value, filters, 1, padding, dilations=rate, name=name)


def depthwise_conv2d(
    input: TensorLike,
    filter: TensorLike,
    strides: Any,
    padding: Any,
    rate: Any = None,
    name: str | None = None,
    data_format: str | None = None,
    dilations: Any = None,
) -> Tensor:
    """The filter has the shape (height, width, channels, filters for each)."""
    _channels_last(data_format)
    x, kernel = ops.convert_together(input, filter)
    x = ops.ensure_shape(x, [None, None, None, ops.ensure_shape(kernel, [None] * 4).sizes[2]])
    grouped = ops.expand_dims(ops.merge_axes(kernel, 2), 2)
    dilations = _step(either(dilations=dilations, rate=rate))
    return ops.conv2d(x, grouped, _step(strides), padding, dilations=dilations, name=name)


def separable_conv2d(
    input: TensorLike,
    depthwise_filter: TensorLike,
    pointwise_filter: TensorLike,
    strides: Any,
    padding: Any,
    rate: Any = None,
    name: str | None = None,
    data_format: str | None = None,
    dilations: Any = None,
) -> Tensor:
    y = depthwise_conv2d(
        input, depthwise_filter, strides, padding, rate, None, data_format, dilations
    )
    return ops.conv2d(y, pointwise_filter, 1, "VALID", name=name)


def max_pool(
    value: Any,
    ksize: Any,
    strides: Any,
    padding: Any,
    data_format: str = "NHWC",
    name: str | None = None,
    input: TensorLike | None = None,
) -> Tensor:
    _channels_last(data_format)
    x = _required(input=input, value=value)
    return ops.max_pool(x, ksize, _step(strides), padding, name=name or "MaxPool")


def avg_pool(
    value: Any,
    ksize: Any,
    strides: Any,
    padding: Any,
    data_format: str = "NHWC",
    name: str | None = None,
    input: TensorLike | None = None,
) -> Tensor:
    _channels_last(data_format)
    x = _required(input=input, value=value)
    return ops.avg_pool(x, ksize, _step(strides), padding, name=name or "AvgPool")


def _pooling(op: Callable[..., Tensor], layout: str) -> Callable[..., Tensor]:
    def pool(
        input: TensorLike,
        ksize: Any,
        strides: Any,
        padding: Any,
        data_format: str = layout,
        name: str | None = None,
    ) -> Tensor:
        _channels_last(data_format)
        return op(input, ksize, _step(strides), padding, name=name)

    pool.__name__ = pool.__qualname__ = op.__name__
    return pool


max_pool2d = _pooling(ops.max_pool, "NHWC")
max_pool3d, avg_pool3d = _pooling(ops.max_pool3d, "NDHWC"), _pooling(ops.avg_pool3d, "NDHWC")


def _channels_last(data_format: str | None) -> None:
    if data_format in ("NCDHW", "NCHW", "NCW"):
        raise unsupported(f"data_format={data_format!r}", "Move the channels last with transpose.")
    checks.among("data_format", data_format or "NHWC", ("NDHWC", "NHWC", "NWC"))


def _required(**spellings: Any) -> Any:
    if (value := either(**spellings)) is None:
        raise ArgumentError(f"At {user_site()}: the argument {next(iter(spellings))} is missing.")
    return value


def _step(given: Any) -> Any:
    return 1 if given is None else known("a stride or dilation", given)


def _along_width(name: str, given: Any) -> tuple[int, Any]:
    match np.ravel(_step(given)).tolist():
        case [step] | [1, step, 1]:
            return 1, step
    raise ArgumentError(f"At {user_site()}: {name} must be n or [1, n, 1], got {given!r}.")
