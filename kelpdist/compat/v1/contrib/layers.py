"""``tf.contrib.layers``."""

from collections.abc import Callable, Mapping
from typing import Any

from kelpdist import checks, ops
from kelpdist.compat.v1 import _batch_norm, initializers, layers, nn
from kelpdist.compat.v1._arguments import known, missing_names, refuse
from kelpdist.compat.v1._scopes import layer_variable, variable_scope
from kelpdist.compat.v1._state import GraphKeys
from kelpdist.compat.v1.layers._shared import ONES, ZEROS, known_channels
from kelpdist.graph.dtypes import FLOAT32, DTypeLike
from kelpdist.graph.tensor import Tensor, TensorLike

# fmt: off
__all__ = [
    "batch_norm", "dropout", "flatten", "fully_connected", "l1_regularizer", "l2_regularizer",
    "variance_scaling_initializer", "xavier_initializer", "xavier_initializer_conv2d",
]
# fmt: on
__getattr__ = missing_names(__name__)


def xavier_initializer(
    uniform: bool = True, seed: int | None = None, dtype: DTypeLike = FLOAT32
) -> initializers.Initializer:
    return (initializers.glorot_uniform if uniform else initializers.glorot_normal)(seed, dtype)


xavier_initializer_conv2d = xavier_initializer


def variance_scaling_initializer(
    factor: float = 2.0,
    mode: str = "FAN_IN",
    uniform: bool = False,
    seed: int | None = None,
    dtype: DTypeLike = FLOAT32,
) -> initializers.Initializer:
    distribution = "uniform" if uniform else "truncated_normal"
    return initializers.variance_scaling(factor, mode.lower(), distribution, seed, dtype)


def _regularizer(scale: Any, size: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor | None]:
    if not isinstance(scale, Tensor) and not checks.non_negative("scale", scale):
        return lambda weights: None
    return lambda weights: size(weights) * scale


def l1_regularizer(scale: Any, scope: str | None = None) -> Callable[[Tensor], Tensor | None]:
    return _regularizer(scale, lambda weights: ops.reduce_sum(ops.abs(weights)))


def l2_regularizer(scale: Any, scope: str | None = None) -> Callable[[Tensor], Tensor | None]:
    """``scale`` times half the sum of the squares."""
    return _regularizer(scale, nn.l2_loss)


def flatten(inputs: TensorLike, outputs_collections: Any = None, scope: Any = None) -> Tensor:
    refuse("flatten", outputs_collections=outputs_collections)
    return layers.flatten(inputs, scope)


def dropout(
    inputs: TensorLike,
    keep_prob: Any = 0.5,
    noise_shape: Any = None,
    is_training: Any = True,
    outputs_collections: Any = None,
    scope: Any = None,
    seed: int | None = None,
) -> Tensor:
    refuse("dropout", outputs_collections=outputs_collections)
    return layers.dropout(inputs, 1 - keep_prob, noise_shape, seed, is_training, scope)


def fully_connected(
    inputs: TensorLike,
    num_outputs: int,
    activation_fn: Callable[[Tensor], Tensor] | None = nn.relu,
    normalizer_fn: Callable[..., Tensor] | None = None,
    normalizer_params: Mapping[str, Any] | None = None,
    weights_initializer: Any = initializers.glorot_uniform,
    weights_regularizer: Any = None,
    biases_initializer: Any = ZEROS,
    biases_regularizer: Any = None,
    reuse: Any = None,
    variables_collections: Any = None,
    outputs_collections: Any = None,
    trainable: bool = True,
    scope: Any = None,
) -> Tensor:
    """With a ``normalizer_fn``, or without a ``biases_initializer``, there are no biases."""
    refuse(
        "fully_connected",
        variables_collections=variables_collections,
        outputs_collections=outputs_collections,
    )
    x, units = ops.convert_to_tensor(inputs), checks.whole_number("num_outputs", num_outputs)
    shape = [known_channels(x.shape, "fully_connected"), units]
    with variable_scope(scope, "fully_connected", reuse=reuse):
        y = x @ layer_variable(
            "weights", shape, x.dtype, weights_initializer, weights_regularizer, trainable
        )
        if normalizer_fn is not None:
            y = normalizer_fn(y, **(normalizer_params or {}))
        elif biases_initializer is not None:
            y += layer_variable(
                "biases", [units], x.dtype, biases_initializer, biases_regularizer, trainable
            )
        return y if activation_fn is None else activation_fn(y)


def batch_norm(
    inputs: TensorLike,
    decay: Any = 0.999,
    center: bool = True,
    scale: bool = False,
    epsilon: float = 0.001,
    activation_fn: Callable[[Tensor], Tensor] | None = None,
    param_initializers: Mapping[str, Any] | None = None,
    param_regularizers: Mapping[str, Any] | None = None,
    updates_collections: Any = GraphKeys.UPDATE_OPS,
    is_training: Any = True,
    reuse: Any = None,
    variables_collections: Any = None,
    outputs_collections: Any = None,
    trainable: bool = True,
    batch_weights: Any = None,
    fused: bool | None = None,
    data_format: str = "NHWC",
    zero_debias_moving_mean: bool = False,
    scope: Any = None,
    renorm: bool = False,
    renorm_clipping: Any = None,
    renorm_decay: float = 0.99,
    adjustment: Any = None,
) -> Tensor:
    """With ``updates_collections=None``, each run in training updates the moving averages."""
    refuse(
        "batch_norm",
        variables_collections=variables_collections,
        outputs_collections=outputs_collections,
        batch_weights=batch_weights,
        zero_debias_moving_mean=zero_debias_moving_mean,
        renorm=renorm,
        adjustment=adjustment,
    )
    x, given, penalties = ops.convert_to_tensor(inputs), param_initializers, param_regularizers
    first = ({"beta": ZEROS} if center else {}) | ({"gamma": ONES} if scale else {})
    first |= {"moving_mean": ZEROS, "moving_variance": ONES}
    makers = {
        name: ((given or {}).get(name, default), (penalties or {}).get(name))
        for name, default in first.items()
    }
    with variable_scope(scope, "BatchNorm", reuse=reuse):
        y = _batch_norm.batch_norm(
            x,
            checks.one_of("data_format", data_format, {"NHWC": -1, "NCHW": 1}),
            makers,
            momentum=checks.non_negative("decay", known("decay", decay)),
            epsilon=checks.non_negative("epsilon", epsilon),
            training=_batch_norm.as_flag(is_training),
            trainable=trainable,
            is_fused=fused is not False and x.ndim in (2, 4),
            updates_collections=updates_collections,
        )
        return y if activation_fn is None else activation_fn(y)
