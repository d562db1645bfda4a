"""``tf.nn``: activations, the parts of layers, and cross-entropies."""

from typing import Any

from kelpdist import checks, ops
from kelpdist.compat.v1._arguments import as_seed, either, known, missing_names
from kelpdist.compat.v1._gradients import clip_by_norm
from kelpdist.compat.v1._rnn import (
    bidirectional_dynamic_rnn,
    dynamic_rnn,
    static_bidirectional_rnn,
    static_rnn,
)
from kelpdist.compat.v1._sampling import (
    log_uniform_candidate_sampler,
    nce_loss,
    one_shard,
    sampled_softmax_loss,
)
from kelpdist.compat.v1._spatial import (
    atrous_conv2d,
    avg_pool,
    avg_pool3d,
    conv1d,
    conv2d,
    conv2d_transpose,
    conv3d,
    conv3d_transpose,
    depthwise_conv2d,
    max_pool,
    max_pool2d,
    max_pool3d,
    separable_conv2d,
)
from kelpdist.compat.v1.nn import rnn_cell
from kelpdist.errors import ArgumentError, ShapeError
from kelpdist.graph import shapes
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.layers import LocalResponseNormalization
from kelpdist.nn import activations, losses, noise
from kelpdist.nn.losses.functions import matched
from kelpdist.ops import sigmoid, tanh, top_k
from kelpdist.ops.gathering import as_positions

# fmt: off
__all__ = [
    "atrous_conv2d", "avg_pool", "avg_pool3d", "batch_normalization", "bias_add",
    "bidirectional_dynamic_rnn", "conv1d", "conv2d", "conv2d_transpose", "conv3d",
    "conv3d_transpose", "depthwise_conv2d", "dropout", "dynamic_rnn", "elu", "embedding_lookup",
    "in_top_k", "l2_loss", "l2_normalize", "leaky_relu", "local_response_normalization",
    "log_softmax", "log_uniform_candidate_sampler", "lrn", "max_pool", "max_pool2d", "max_pool3d",
    "moments", "nce_loss", "relu", "relu6", "rnn_cell", "sampled_softmax_loss", "selu",
    "separable_conv2d", "sigmoid", "sigmoid_cross_entropy_with_logits", "softmax",
    "softmax_cross_entropy_with_logits", "softmax_cross_entropy_with_logits_v2", "softplus",
    "softsign", "sparse_softmax_cross_entropy_with_logits", "static_bidirectional_rnn",
    "static_rnn", "swish", "tanh", "top_k", "weighted_cross_entropy_with_logits", "xw_plus_b",
    "zero_fraction",
]
# fmt: on
__getattr__ = missing_names(__name__)

# Activations


def relu(features: TensorLike, name: str | None = None) -> Tensor:
    return ops.relu(features, name)


def relu6(features: TensorLike, name: str | None = None) -> Tensor:
    return ops.named(activations.relu6(features), name)


def leaky_relu(features: TensorLike, alpha: Any = 0.2, name: str | None = None) -> Tensor:
    x = ops.convert_to_tensor(features)
    x = x if x.dtype.kind == "f" else ops.cast(x, "float32")
    return ops.where(x > 0, x, x * alpha, name)


def elu(features: TensorLike, name: str | None = None) -> Tensor:
    return ops.named(activations.elu(features), name)


def selu(features: TensorLike, name: str | None = None) -> Tensor:
    x = ops.convert_to_tensor(features)
    # At exactly 0, TensorFlow takes the slope of the positive side.
    return ops.where(ops.equal(x, 0), 1.0507009873554805 * x, activations.selu(x), name)


def softplus(features: TensorLike, name: str | None = None) -> Tensor:
    return ops.softplus(features, name)


def softsign(features: TensorLike, name: str | None = None) -> Tensor:
    return ops.named(activations.softsign(features), name)


def swish(features: TensorLike, beta: Any = 1.0) -> Tensor:
    return activations.swish(features, beta)


def softmax(
    logits: TensorLike, axis: Any = None, name: str | None = None, dim: Any = None
) -> Tensor:
    return ops.named(activations.softmax(logits, _class_axis(axis, dim)), name)


def log_softmax(
    logits: TensorLike, axis: Any = None, name: str | None = None, dim: Any = None
) -> Tensor:
    return ops.named(activations.log_softmax(logits, _class_axis(axis, dim)), name)


def _class_axis(axis: Any, dim: Any) -> int:
    chosen = known("axis", either(axis=axis, dim=dim))
    return -1 if chosen is None else chosen


# The parts of layers


def bias_add(
    value: Any, bias: TensorLike, data_format: str | None = None, name: str | None = None
) -> Tensor:
    """Add a vector along the last axis, or along the second if ``data_format`` starts with NC."""
    value, bias = ops.convert_together(value, bias)
    formats = ("NWC", "NHWC", "NDHWC", "N...C", "NCW", "NCHW", "NCDHW", "NC...")
    axis = 1 if checks.among("data_format", data_format or "NHWC", formats)[1] == "C" else -1
    channels = None if value.shape is None else value.shape[shapes.normalize_axis(axis, value.ndim)]
    bias = ops.ensure_shape(bias, [channels])
    if axis == 1:
        bias = ops.expand_dims(bias, range(1, value.ndim - 1))
    return ops.add(value, bias, name or "BiasAdd")


def xw_plus_b(
    x: TensorLike, weights: TensorLike, biases: TensorLike, name: str | None = None
) -> Tensor:
    return bias_add(ops.matmul(x, weights), biases, name=name)


def embedding_lookup(
    params: Any,
    ids: TensorLike,
    partition_strategy: str = "mod",
    name: str | None = None,
    validate_indices: bool = True,
    max_norm: Any = None,
) -> Tensor:
    """The rows of ``params`` at ``ids``, each scaled down to a length of ``max_norm`` at most."""
    table = ops.convert_to_tensor(one_shard(params))
    rows = ops.gather(table, ids)
    if max_norm is not None:
        rows = clip_by_norm(rows, max_norm, range(1 - table.ndim, 0))
    return ops.named(rows, name)


def dropout(
    x: TensorLike,
    keep_prob: Any = None,
    noise_shape: Any = None,
    seed: int | None = None,
    name: str | None = None,
    rate: Any = None,
) -> Tensor:
    """Keep each element with probability ``keep_prob``, or drop it with probability ``rate``."""
    if either(keep_prob=keep_prob, rate=rate) is None:
        raise ArgumentError(f"At {user_site()}: dropout needs keep_prob or rate.")
    if rate is None:
        if not isinstance(keep_prob, Tensor) and not 0 < keep_prob <= 1:
            raise ArgumentError(f"keep_prob must be above 0 and at most 1, got {keep_prob!r}.")
        rate = 1 - keep_prob
    return noise.dropout(x, rate, noise_shape, as_seed(seed), name)


def moments(
    x: TensorLike,
    axes: Any,
    shift: Any = None,
    name: str | None = None,
    keep_dims: bool | None = None,
    keepdims: bool | None = None,
) -> tuple[Tensor, Tensor]:
    """The mean and the variance over ``axes``. TensorFlow ignores ``shift`` too."""
    x, axes = ops.convert_to_tensor(x), known("axes", axes)
    mean = ops.reduce_mean(x, axes, keepdims=True)
    squares = ops.squared_difference(x, ops.stop_gradient(mean))
    if either(keepdims=keepdims, keep_dims=keep_dims):
        return mean, ops.reduce_mean(squares, axes, keepdims=True)
    return ops.squeeze(mean, axes), ops.reduce_mean(squares, axes)


def batch_normalization(
    x: TensorLike,
    mean: TensorLike,
    variance: TensorLike,
    offset: TensorLike,
    scale: TensorLike,
    variance_epsilon: TensorLike,
    name: str | None = None,
) -> Tensor:
    x, variance = ops.convert_together(x, variance)
    factor = ops.rsqrt(variance + variance_epsilon)
    scaled = (x - mean) * (factor if scale is None else factor * scale)
    return ops.named(scaled if offset is None else scaled + offset, name)


def l2_normalize(
    x: TensorLike,
    axis: Any = None,
    epsilon: float = 1e-12,
    name: str | None = None,
    dim: Any = None,
) -> Tensor:
    total = ops.reduce_sum(ops.square(x), known("axis", either(axis=axis, dim=dim)), keepdims=True)
    return ops.multiply(x, ops.rsqrt(ops.maximum(total, epsilon)), name)


def local_response_normalization(
    input: TensorLike,
    depth_radius: int = 5,
    bias: float = 1,
    alpha: float = 1,
    beta: float = 0.5,
    name: str | None = None,
) -> Tensor:
    return LocalResponseNormalization(depth_radius, bias, alpha, beta, name=name or "LRN")(input)


lrn = local_response_normalization

# Measures


def in_top_k(
    predictions: TensorLike, targets: TensorLike, k: Any, name: str | None = None
) -> Tensor:
    """Whether fewer than ``k`` classes score higher than the target, and all scores are finite."""
    scores = ops.convert_to_tensor(predictions)
    higher = ops.reduce_sum(ops.cast(scores > ops.pick(scores, targets)[..., None], "int32"), -1)
    is_finite = ops.reduce_all(ops.is_finite(scores), -1)
    return ops.logical_and(higher < ops.cast(k, "int32"), is_finite, name)


def zero_fraction(value: TensorLike, name: str | None = None) -> Tensor:
    return ops.reduce_mean(ops.cast(ops.equal(value, 0), "float32"), name=name)


# Losses


def l2_loss(t: TensorLike, name: str | None = None) -> Tensor:
    return ops.multiply(ops.reduce_sum(ops.square(t)), 0.5, name)


def softmax_cross_entropy_with_logits_v2(
    labels: TensorLike,
    logits: TensorLike,
    axis: Any = None,
    name: str | None = None,
    dim: Any = None,
) -> Tensor:
    """The labels are distributions over the classes, and get a gradient too."""
    labels, logits = matched(*_both(labels, logits))
    if (axis := _class_axis(axis, dim)) != -1:
        axis = shapes.normalize_axis(axis, logits.ndim)
        order = [*range(axis), *range(axis + 1, logits.ndim), axis]
        labels, logits = ops.transpose(labels, order), ops.transpose(logits, order)
    return ops.named(losses.softmax_cross_entropy(labels, logits), name)


def softmax_cross_entropy_with_logits(
    labels: TensorLike | None = None,
    logits: TensorLike | None = None,
    dim: Any = -1,
    name: str | None = None,
    axis: Any = None,
) -> Tensor:
    """The labels are distributions over the classes, and get no gradient."""
    labels, logits = matched(*_both(labels, logits))
    fixed = ops.stop_gradient(labels)
    return softmax_cross_entropy_with_logits_v2(
        fixed, logits, axis, name, None if dim == -1 else dim
    )


def sparse_softmax_cross_entropy_with_logits(
    labels: TensorLike | None = None, logits: TensorLike | None = None, name: str | None = None
) -> Tensor:
    """The labels are class numbers."""
    labels, logits = _both(labels, logits)
    labels, logits = as_positions(labels, "labels"), ops.convert_to_tensor(logits)
    if logits.shape is not None and not shapes.compatible(labels.shape, logits.shape[:-1]):
        raise ShapeError(
            f"At {user_site()}: logits of shape {logits.shape} need class numbers of shape "
            f"{logits.shape[:-1]}, got {labels.shape}. For one-hot labels, use "
            "softmax_cross_entropy_with_logits."
        )
    return ops.named(losses.softmax_cross_entropy(labels, logits), name)


def sigmoid_cross_entropy_with_logits(
    labels: TensorLike | None = None, logits: TensorLike | None = None, name: str | None = None
) -> Tensor:
    return ops.named(losses.sigmoid_cross_entropy(*_both(labels, logits)), name)


def weighted_cross_entropy_with_logits(
    labels: TensorLike | None = None,
    logits: TensorLike | None = None,
    pos_weight: TensorLike | None = None,
    name: str | None = None,
    targets: TensorLike | None = None,
) -> Tensor:
    """The binary cross-entropy, in which the errors on positives count ``pos_weight`` times."""
    labels, logits = matched(*_both(either(labels=labels, targets=targets), logits))
    if pos_weight is None:
        raise ArgumentError(f"At {user_site()}: the argument pos_weight is missing.")
    positives = labels * ops.softplus(-logits) * pos_weight
    return ops.add(positives, (1 - labels) * ops.softplus(logits), name)


def _both(labels: Any, logits: Any) -> tuple[Any, Any]:
    if labels is None or logits is None:
        raise ArgumentError(f"At {user_site()}: a cross-entropy needs labels= and logits=.")
    return labels, logits
