"""What the functions of ``tf.layers`` have in common."""

from typing import Any

from kelpdist import checks, ops
from kelpdist.compat.v1 import initializers
from kelpdist.compat.v1._arguments import refuse, unsupported
from kelpdist.compat.v1._scopes import layer_variable
from kelpdist.errors import ShapeError
from kelpdist.graph.shapes import Shape
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor
from kelpdist.nn import activations

ZEROS, ONES = initializers.zeros(), initializers.ones()


def known_channels(shape: Shape | None, layer: str) -> int:
    if shape is None or len(shape) < 2 or (channels := shape[-1]) is None:
        raise ShapeError(
            f"At {user_site()}: {layer} needs rows with a last axis of known size, but got the "
            f"shape {shape}. State it with tf.reshape or tf.ensure_shape."
        )
    return channels


def finished(y: Tensor, bias: tuple[Any, Any, bool] | None, activation: Any) -> Tensor:
    """``bias`` is its initializer, its regularizer and whether it is trainable."""
    if bias is not None:
        y = ops.add(y, layer_variable("bias", y.sizes[-1:], y.dtype, *bias), "BiasAdd")
    return y if activation is None else activations.get(activation)(y)


def refuse_extras(layer: str, activity_regularizer: Any, kernel: Any, bias: Any) -> None:
    refuse(
        layer,
        activity_regularizer=activity_regularizer,
        kernel_constraint=kernel,
        bias_constraint=bias,
    )


def channels_last(data_format: str) -> None:
    if data_format == "channels_first":
        raise unsupported(f"data_format={data_format!r}", "Move the channels last with transpose.")
    checks.among("data_format", data_format, ["channels_last"])
