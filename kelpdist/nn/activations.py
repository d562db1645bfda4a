"""Activation functions, with Keras's names. All stay finite for large inputs, as do gradients."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

from kelpdist import checks, ops
from kelpdist.graph.primitive import Primitive
from kelpdist.graph.shapes import Axes
from kelpdist.graph.tensor import Tensor
from kelpdist.ops import sigmoid, softplus, tanh

__all__ = [
    "elu",
    "gelu",
    "get",
    "leaky_relu",
    "linear",
    "log_softmax",
    "mish",
    "relu",
    "relu6",
    "selu",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "softsign",
    "swish",
    "tanh",
]

# A name, a function of one tensor, or None for no activation.
ActivationLike: TypeAlias = str | Callable[[Tensor], Tensor] | None


def linear(x: Any) -> Tensor:
    return ops.convert_to_tensor(x)


def relu(
    x: Any, negative_slope: float = 0.0, max_value: float | None = None, threshold: float = 0.0
) -> Tensor:
    """``x`` above ``threshold``, a slope below it, and never more than ``max_value``."""
    x = ops.convert_to_tensor(x)
    if negative_slope or threshold:
        below = negative_slope * (x - threshold) if negative_slope else 0
        y = ops.where(x <= threshold, below, x)  # This way round, a NaN comes through.
    else:
        y = ops.relu(x)
    return y if max_value is None else ops.where(y >= max_value, max_value, y)


def relu6(x: Any) -> Tensor:
    return relu(x, max_value=6)


def leaky_relu(x: Any, negative_slope: float = 0.2) -> Tensor:
    return relu(x, negative_slope)


def elu(x: Any, alpha: float = 1.0) -> Tensor:
    """``x`` above 0 and ``alpha * (exp(x) - 1)`` below."""
    x = ops.convert_to_tensor(x)
    # The branch that is not taken must stay finite too, or its gradient would be 0 * inf.
    return ops.where(x > 0, x, alpha * ops.expm1(ops.minimum(x, 0)))


def selu(x: Any) -> Tensor:
    """The self-normalizing ELU of Klambauer et al. (2017)."""
    return 1.0507009873554805 * elu(x, 1.6732632423543772)


def gelu(x: Any, approximate: bool = False) -> Tensor:
    """``x`` times the normal distribution function of ``x``, or its approximation by tanh."""
    x = ops.convert_to_tensor(x)
    if approximate:
        return 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + ops.erf(x * math.sqrt(0.5)))


def swish(x: Any, beta: Any = 1.0) -> Tensor:
    """``x * sigmoid(beta * x)``."""
    x = ops.convert_to_tensor(x)
    return x * sigmoid(x * beta)


def silu(x: Any) -> Tensor:
    return swish(x)


def mish(x: Any) -> Tensor:
    """``x * tanh(softplus(x))``."""
    x = ops.convert_to_tensor(x)
    return x * tanh(softplus(x))


def softsign(x: Any) -> Tensor:
    x = ops.convert_to_tensor(x)
    return x / (1 + abs(x))


def below_maximum(logits: Any, axis: Axes = -1) -> Tensor:
    """Logits shifted so that the largest is 0: the same softmax, with no overflow."""
    logits = ops.convert_to_tensor(logits)
    return logits - ops.stop_gradient(ops.reduce_max(logits, axis, keepdims=True))


# Passes on its first operand. The second is the logits, for a cross-entropy to start from.
softmax_p = Primitive(
    "softmax",
    shape=lambda probabilities, logits, axis: probabilities.shape,
    gradient=lambda g, node, position: None if position else g,
    lower=lambda node: node.inputs[0],
)


def softmax(x: Any, axis: Axes = -1) -> Tensor:
    x = ops.convert_to_tensor(x)
    weights = ops.exp(below_maximum(x, axis))
    return softmax_p(weights / ops.reduce_sum(weights, axis, keepdims=True), x, axis=axis)


def log_softmax(x: Any, axis: Axes = -1) -> Tensor:
    shifted = below_maximum(x, axis)
    return shifted - ops.log(ops.reduce_sum(ops.exp(shifted), axis, keepdims=True))


_BY_NAME: dict[str, Callable[..., Tensor]] = {
    name: globals()[name] for name in __all__ if name != "get"
}


def get(identifier: ActivationLike) -> Callable[..., Tensor]:
    """An activation from its name, or any function of one tensor as it is. ``None`` is linear."""
    if callable(identifier):
        return identifier
    return checks.one_of("activation", "linear" if identifier is None else identifier, _BY_NAME)
