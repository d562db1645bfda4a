"""Operators that bring their input to a standard scale."""

from collections.abc import Sequence
from typing import Literal

from kelpdist import ops
from kelpdist.errors import UnsupportedError
from kelpdist.graph.dtypes import FLOAT32, FLOAT64, DType
from kelpdist.graph.tensor import Tensor
from kelpdist.importing import channels, known
from kelpdist.importing.normalization import channel_moments, standardized_groups
from kelpdist.layers import phase
from kelpdist.onnx.importing.converters import converts
from kelpdist.ops.averages import is_learning, track_average
from kelpdist.ops.standardizing import standardize


@converts("BatchNormalization", weights=(1, 2), statistics=(3, 4))
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    opset: int,
    outputs: int,
) -> tuple[Tensor, ...]:
    """In training mode, stored statistics follow kelpdist's flag and are kept up to date."""
    if x.ndim < 2:
        raise UnsupportedError("an input without an axis of channels")
    x = channels.last(x)
    used, running = [ops.cast(each, FLOAT64) for each in (mean, variance)], []
    # Before opset 14, a node that has more than one output is in training mode.
    if training_mode or (opset < 14 and outputs > 1):
        stored = [each for each in (mean, variance) if isinstance(each, ops.Variable)]
        learning = is_learning(stored[0]) & phase.current() if stored else ops.constant(True)
        measured = channel_moments(ops.where(learning, x, ops.stop_gradient(x)))
        for at, (old, new) in enumerate(zip((mean, variance), measured, strict=True)):
            if isinstance(old, ops.Variable):
                new = track_average(new, old, momentum, learning)
            used[at] = ops.where(learning, new, used[at])
            running.append(old * momentum + ops.cast(used[at], old.dtype) * (1 - momentum))
    factor = ops.cast(scale, x.dtype) * ops.cast(ops.rsqrt(used[1] + epsilon), x.dtype)
    y = (x - ops.cast(used[0], x.dtype)) * factor + ops.cast(bias, x.dtype)
    return channels.first(y), *running


def _stashed(x: Tensor, stash_type: DType) -> Tensor:
    """``x`` in at least the precision that the node asks for."""
    return ops.cast(x, FLOAT64) if stash_type == FLOAT64 else x


@converts("LayerNormalization", weights=(1, 2))
def layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: DType = FLOAT32,
) -> tuple[Tensor, ...]:
    axes = range(known.axis_of(x, axis), x.ndim)
    y, *statistics = standardize(_stashed(x, stash_type), axes, epsilon)
    y = ops.cast(y, x.dtype) * scale
    return y if bias is None else y + bias, *(ops.cast(each, stash_type) for each in statistics)


@converts("RMSNormalization", weights=(1,))
def rms_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: DType = FLOAT32
) -> Tensor:
    wide, axes = _stashed(x, stash_type), range(known.axis_of(x, axis), x.ndim)
    y = wide * ops.rsqrt(ops.reduce_mean(ops.square(wide), axes, keepdims=True) + epsilon)
    return ops.cast(y, scale.dtype) * scale


@converts("InstanceNormalization", weights=(1, 2))
def instance_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5
) -> Tensor:
    y, _, _ = standardize(channels.last(x), range(1, x.ndim - 1), epsilon)
    return channels.first(y * scale + bias)


@converts("GroupNormalization", weights=(1, 2))
def group_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: DType = FLOAT32,
    opset: int,
) -> Tensor:
    if opset < 21:
        raise UnsupportedError("its deprecated form from before opset 21")
    y = standardized_groups(_stashed(channels.last(x), stash_type), num_groups, epsilon)
    return channels.first(ops.cast(y, x.dtype) * scale + bias)


@converts("MeanVarianceNormalization")
def mean_variance_normalization(
    x: Tensor, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9
) -> Tensor:
    centered = x - ops.reduce_mean(x, axes or None, keepdims=True)
    variance = ops.reduce_mean(ops.square(centered), axes or None, keepdims=True)
    return centered / (ops.sqrt(variance) + epsilon)


@converts("LpNormalization")
def norm_normalization(x: Tensor, *, axis: int = -1, p: Literal[1, 2] = 2) -> Tensor:
    norm = ops.norm(x, p, axis, keepdims=True)
    return x / ops.where(ops.equal(norm, 0), 1, norm)


@converts("LRN")
def local_response_normalization(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    x = channels.last(x)
    squares = ops.pad(ops.square(x), [(0, 0)] * (x.ndim - 1) + [((size - 1) // 2, size // 2)])
    total = ops.add_n([squares[..., at : at + 1 - size or None] for at in range(size)])
    return channels.first(x * (bias + alpha / size * total) ** -beta)
