"""``tf.layers``. Each keeps its variables in a variable scope of its own."""

from typing import Any

from kelpdist import checks, ops
from kelpdist.compat.v1._arguments import as_seed, known, missing_names, refuse
from kelpdist.compat.v1._batch_norm import as_flag, batch_norm
from kelpdist.compat.v1._scopes import layer_scope, layer_variable
from kelpdist.compat.v1._state import GraphKeys
from kelpdist.compat.v1.layers._classes import as_class
from kelpdist.compat.v1.layers._shared import (
    ONES,
    ZEROS,
    channels_last,
    finished,
    known_channels,
    refuse_extras,
)
from kelpdist.compat.v1.layers._sliding import (
    average_pooling1d,
    average_pooling2d,
    average_pooling3d,
    conv1d,
    conv2d,
    conv2d_transpose,
    conv3d,
    conv3d_transpose,
    max_pooling1d,
    max_pooling2d,
    max_pooling3d,
    separable_conv2d,
)
from kelpdist.graph import shapes
from kelpdist.graph.dtypes import FLOAT32
from kelpdist.graph.graph import name_scope
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.layers import phase
from kelpdist.nn import noise

# fmt: off
__all__ = [
    "AveragePooling1D", "AveragePooling2D", "AveragePooling3D", "BatchNormalization", "Conv1D",
    "Conv2D", "Conv2DTranspose", "Conv3D", "Conv3DTranspose", "Dense", "Dropout", "Flatten",
    "MaxPooling1D", "MaxPooling2D", "MaxPooling3D", "SeparableConv2D", "average_pooling1d",
    "average_pooling2d", "average_pooling3d", "batch_normalization", "conv1d", "conv2d",
    "conv2d_transpose", "conv3d", "conv3d_transpose", "dense", "dropout", "flatten",
    "max_pooling1d", "max_pooling2d", "max_pooling3d", "separable_conv2d",
]
# fmt: on
__getattr__ = missing_names(__name__)


def dense(
    inputs: TensorLike,
    units: int,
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
    refuse_extras("dense", activity_regularizer, kernel_constraint, bias_constraint)
    x = ops.convert_to_tensor(inputs)
    shape = [known_channels(x.shape, "dense"), checks.whole_number("units", units)]
    with layer_scope(name, "dense", reuse):
        kernel = layer_variable(
            "kernel", shape, x.dtype, kernel_initializer, kernel_regularizer, trainable
        )
        bias = (bias_initializer, bias_regularizer, trainable) if use_bias else None
        return finished(ops.matmul(x, kernel), bias, activation)


def flatten(
    inputs: TensorLike, name: str | None = None, data_format: str = "channels_last"
) -> Tensor:
    channels_last(data_format)
    return ops.named(ops.merge_axes(ops.convert_to_tensor(inputs), 1), name)


def dropout(
    inputs: TensorLike,
    rate: Any = 0.5,
    noise_shape: Any = None,
    seed: int | None = None,
    training: Any = False,
    name: str | None = None,
) -> Tensor:
    x = ops.convert_to_tensor(inputs)
    with name_scope(name or "dropout"):
        return phase.choose(
            as_flag(training), lambda: noise.dropout(x, rate, noise_shape, as_seed(seed)), x
        )


def batch_normalization(
    inputs: TensorLike,
    axis: Any = -1,
    momentum: Any = 0.99,
    epsilon: float = 1e-3,
    center: bool = True,
    scale: bool = True,
    beta_initializer: Any = ZEROS,
    gamma_initializer: Any = ONES,
    moving_mean_initializer: Any = ZEROS,
    moving_variance_initializer: Any = ONES,
    beta_regularizer: Any = None,
    gamma_regularizer: Any = None,
    beta_constraint: Any = None,
    gamma_constraint: Any = None,
    training: Any = False,
    trainable: bool = True,
    name: str | None = None,
    reuse: Any = None,
    renorm: bool = False,
    renorm_clipping: Any = None,
    renorm_momentum: float = 0.99,
    fused: bool | None = None,
    virtual_batch_size: int | None = None,
    adjustment: Any = None,
) -> Tensor:
    """The moving averages change only in runs of the ops in ``GraphKeys.UPDATE_OPS``."""
    refuse(
        "batch_normalization",
        beta_constraint=beta_constraint,
        gamma_constraint=gamma_constraint,
        renorm=renorm,
        virtual_batch_size=virtual_batch_size,
        adjustment=adjustment,
    )
    x = ops.convert_to_tensor(inputs)
    makers = {"gamma": (gamma_initializer, gamma_regularizer)} if scale else {}
    makers |= {"beta": (beta_initializer, beta_regularizer)} if center else {}
    makers["moving_mean"] = moving_mean_initializer, None
    makers["moving_variance"] = moving_variance_initializer, None
    axes = shapes.normalize_axes(shapes.as_axes(axis), x.ndim)
    can_fuse = x.dtype == FLOAT32 and x.ndim in (4, 5) and axes in ((1,), (x.ndim - 1,))
    with layer_scope(name, "batch_normalization", reuse):
        return batch_norm(
            x,
            axes,
            makers,
            momentum=checks.non_negative("momentum", known("momentum", momentum)),
            epsilon=checks.non_negative("epsilon", epsilon),
            training=as_flag(training),
            trainable=trainable,
            is_fused=can_fuse and fused is not False,
            updates_collections=GraphKeys.UPDATE_OPS,
            updates=trainable,
        )


AveragePooling1D = as_class("AveragePooling1D", average_pooling1d)
AveragePooling2D = as_class("AveragePooling2D", average_pooling2d)
AveragePooling3D = as_class("AveragePooling3D", average_pooling3d)
BatchNormalization = as_class(
    "BatchNormalization",
    batch_normalization,
    last=("trainable", "virtual_batch_size", "adjustment", "name"),
)
Conv1D = as_class("Conv1D", conv1d)
Conv2D = as_class("Conv2D", conv2d)
Conv2DTranspose = as_class("Conv2DTranspose", conv2d_transpose)
Conv3D = as_class("Conv3D", conv3d)
Conv3DTranspose = as_class("Conv3DTranspose", conv3d_transpose)
Dense = as_class("Dense", dense)
Dropout = as_class("Dropout", dropout)
Flatten = as_class(
    "Flatten",
    lambda inputs, data_format=None, *, name=None: flatten(
        inputs, name, data_format or "channels_last"
    ),
)
MaxPooling1D = as_class("MaxPooling1D", max_pooling1d)
MaxPooling2D = as_class("MaxPooling2D", max_pooling2d)
MaxPooling3D = as_class("MaxPooling3D", max_pooling3d)
SeparableConv2D = as_class("SeparableConv2D", separable_conv2d)
