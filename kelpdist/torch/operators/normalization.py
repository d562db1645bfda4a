"""Normalization, by PyTorch's formulas. A batch's statistics are those of all ranks' rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kelpdist import ops
from kelpdist.graph.dtypes import FLOAT64
from kelpdist.graph.tensor import Tensor
from kelpdist.importing import channels
from kelpdist.importing.normalization import channel_moments, standardized_groups
from kelpdist.ops.standardizing import standardize
from kelpdist.torch import layout
from kelpdist.torch.rules import Call, translates


def _affine(x: Tensor, scale: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if scale is None else layout.pointwise(ops.multiply, x, ops.cast(scale, x.dtype))
    return x if bias is None else layout.pointwise(ops.add, x, ops.cast(bias, x.dtype))


def _normalized(
    images: Tensor, scale: Any, bias: Any, mean: Tensor, variance: Tensor, epsilon: float
) -> Tensor:
    mean, variance = ops.cast(mean, FLOAT64), ops.cast(variance, FLOAT64)
    # The mean is taken off in two parts: as much as the images' type can hold, and the rest.
    coarse = ops.stop_gradient(ops.cast(mean, images.dtype))
    rest = ops.cast(mean - ops.cast(coarse, FLOAT64), images.dtype)
    factor = _affine(ops.cast(ops.rsqrt(variance + epsilon), images.dtype), scale, None)
    return channels.first((images - coarse) * factor + _affine(-rest * factor, None, bias))


@translates("batch_norm", fixed_options=True)
def batch_norm(
    call: Call,
    x: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    mean: Any,
    variance: Any,
    training: bool,
    momentum: float,
    epsilon: float,
    cudnn: bool = False,
) -> Tensor:
    images = channels.last(x)
    if training:
        mean, variance = channel_moments(images)
    return _normalized(images, scale, bias, mean, variance, epsilon)


@translates("_native_batch_norm_legit_functional")
def batch_norm_and_averages(
    call: Call,
    x: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    old_mean: Tensor,
    old_variance: Tensor,
    training: bool,
    momentum: Any,
    epsilon: float,
) -> Any:
    """The running variance follows the unbiased one."""
    if not training:
        return NotImplemented
    images = channels.last(x)
    mean, variance = channel_moments(images)
    count = ops.count(images, range(x.ndim - 1), FLOAT64)
    pairs = (old_mean, mean), (old_variance, variance * (count / (count - 1)))
    averages = ((1 - momentum) * ops.cast(old, FLOAT64) + momentum * new for old, new in pairs)
    y = _normalized(images, scale, bias, mean, variance, epsilon)
    return y, mean, ops.rsqrt(variance + epsilon), *map(ops.stop_gradient, averages)


@translates("instance_norm", fixed_options=True)
def instance_norm(
    call: Call,
    x: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    mean: Any,
    variance: Any,
    by_input: bool,
    momentum: float,
    epsilon: float,
    cudnn: bool = False,
) -> Tensor:
    images = channels.last(x)
    if not by_input:
        return _normalized(images, scale, bias, mean, variance, epsilon)
    y = standardize(images, range(1, x.ndim - 1), epsilon).values
    return channels.first(_affine(y, scale, bias))


@translates("group_norm", fixed_options=True)
def group_norm(
    call: Call,
    x: Tensor,
    groups: int,
    scale: Any = None,
    bias: Any = None,
    epsilon: float = 1e-5,
    cudnn: bool = True,
) -> Tensor:
    return channels.first(
        _affine(standardized_groups(channels.last(x), groups, epsilon), scale, bias)
    )


@translates("layer_norm")
def layer_norm(
    call: Call,
    x: Tensor,
    shape: Sequence[Any],
    scale: Any = None,
    bias: Any = None,
    epsilon: float = 1e-5,
    cudnn: bool = True,
) -> Tensor:
    inner, order = channels.beneath(x)
    y = standardize(inner, sorted(order[x.ndim - len(shape) :]), epsilon).values
    return _affine(channels.transposed(y, order), scale, bias)


@translates("rms_norm")
def rms_norm(
    call: Call, x: Tensor, shape: Sequence[Any], scale: Any = None, epsilon: float | None = None
) -> Tensor:
    inner, order = channels.beneath(x)
    squares = ops.reduce_mean(
        ops.square(inner), sorted(order[x.ndim - len(shape) :]), keepdims=True
    )
    y = inner * ops.rsqrt(squares + (float(np.finfo(x.dtype).eps) if epsilon is None else epsilon))
    return _affine(channels.transposed(y, order), scale, None)
