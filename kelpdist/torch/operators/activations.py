"""Activation functions. At a kink, each has the gradient that PyTorch gives it."""

import math
from collections.abc import Callable
from typing import Any

from kelpdist import ops
from kelpdist.graph.dtypes import FLOAT32
from kelpdist.graph.tensor import Tensor
from kelpdist.nn import activations
from kelpdist.torch import layout
from kelpdist.torch.rules import Call, elementwise, translates

elementwise("relu")(ops.relu)
elementwise("sigmoid")(ops.sigmoid)
elementwise("tanh")(ops.tanh)
elementwise("silu")(activations.silu)
elementwise("mish")(activations.mish)
elementwise("relu6")(activations.relu6)
elementwise("log_sigmoid")(lambda x: -ops.softplus(-x))
elementwise("hardsigmoid")(lambda x: activations.relu6(x + 3) / 6)
elementwise("hardswish")(lambda x: x * activations.relu6(x + 3) / 6)
elementwise("gelu")(lambda x, approximate="none": activations.gelu(x, approximate == "tanh"))


@elementwise("leaky_relu _prelu_kernel", 2)
def leaky_relu(x: Tensor, slope: Any = 0.01) -> Tensor:
    return ops.where(x > 0, x, x * slope)


@elementwise("hardtanh", 3)
def hardtanh(x: Tensor, low: Any = -1, high: Any = 1) -> Tensor:
    return ops.where(x <= low, low, ops.where(x >= high, high, x))


@elementwise("elu", fixed_options=True)
def elu(x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Tensor:
    return scale * ops.where(x > 0, x, alpha * ops.expm1(ops.minimum(x, 0) * input_scale))


elementwise("celu", fixed_options=True)(lambda x, alpha=1: elu(x, alpha, 1, 1 / alpha))


@elementwise("softplus", fixed_options=True)
def softplus(x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    smooth = ops.softplus(x * beta) / beta
    if threshold >= 20 and x.dtype == FLOAT32:  # From there on, the two round alike.
        return smooth
    return ops.where(x * beta > threshold, x, smooth)


def _safe_softmax(x: Tensor, axis: int) -> Tensor:
    """A row that is all minus infinity gives zeros."""
    is_blind = ops.equal(ops.reduce_max(x, axis, keepdims=True), -math.inf)
    return ops.where(is_blind, 0, activations.softmax(ops.where(is_blind, 0, x), axis))


def _along_axis(names: str, function: Callable[[Tensor, int], Tensor]) -> None:
    @translates(names, needs_axis=True)
    def rule(call: Call, x: Tensor, dim: int, *precision: Any) -> Tensor:
        # Spelled-out attention is recognized by the axis -1.
        return layout.along_axis(lambda x, axis: function(x, axis - x.ndim), call.cast(x), dim)


_along_axis("softmax.int _softmax", activations.softmax)
_along_axis("log_softmax.int _log_softmax", activations.log_softmax)
_along_axis("_safe_softmax", _safe_softmax)
