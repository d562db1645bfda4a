"""Activation functions, with Keras's names.

A layer's ``activation`` is the name of one of these functions, or any function of one tensor.
Values and gradients stay finite for inputs as large as ±10,000, and a NaN stays a NaN.
"""

import math
from collections.abc import Callable
from typing import TypeAlias

from kelpdist import checks, ops
from kelpdist.graph.primitive import Primitive
from kelpdist.graph.shapes import Axes
from kelpdist.graph.tensor import Tensor, TensorLike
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


def linear(x: TensorLike) -> Tensor:
    """``x`` unchanged, as a tensor.

    Args:
        x: A tensor of any shape.
    """
    return ops.convert_to_tensor(x)


def relu(
    x: TensorLike,
    negative_slope: float = 0.0,
    max_value: float | None = None,
    threshold: float = 0.0,
) -> Tensor:
    """The rectified linear unit, ``max(x, 0)`` by default.

    In general it is ``x`` above ``threshold`` and ``negative_slope * (x - threshold)`` elsewhere.

    Args:
        x: A float tensor of any shape.
        negative_slope: The slope below ``threshold``.
        max_value: An upper limit on the result, or ``None`` for no limit.
        threshold: The value above which ``x`` passes unchanged.
    """
    x = ops.convert_to_tensor(x)
    if negative_slope or threshold:
        below = negative_slope * (x - threshold) if negative_slope else 0
        y = ops.where(x <= threshold, below, x)  # This way round, a NaN comes through.
    else:
        y = ops.relu(x)
    return y if max_value is None else ops.where(y >= max_value, max_value, y)


def relu6(x: TensorLike) -> Tensor:
    """``min(max(x, 0), 6)``.

    Args:
        x: A float tensor of any shape.
    """
    return relu(x, max_value=6)


def leaky_relu(x: TensorLike, negative_slope: float = 0.2) -> Tensor:
    """``x`` above 0 and ``negative_slope * x`` elsewhere.

    Args:
        x: A float tensor of any shape.
        negative_slope: The slope below 0.
    """
    return relu(x, negative_slope)


def elu(x: TensorLike, alpha: float = 1.0) -> Tensor:
    """The exponential linear unit: ``x`` above 0 and ``alpha * (exp(x) - 1)`` elsewhere.

    Args:
        x: A float tensor of any shape.
        alpha: The result tends to ``-alpha`` for very negative ``x``.
    """
    x = ops.convert_to_tensor(x)
    # The branch that is not taken must stay finite too, or its gradient would be 0 * inf.
    return ops.where(x > 0, x, alpha * ops.expm1(ops.minimum(x, 0)))


def selu(x: TensorLike) -> Tensor:
    """The self-normalizing ELU (Klambauer et al. 2017), about ``1.0507 * elu(x, 1.6733)``.

    Args:
        x: A float tensor of any shape.
    """
    return 1.0507009873554805 * elu(x, 1.6732632423543772)


def gelu(x: TensorLike, approximate: bool = False) -> Tensor:
    """The Gaussian error linear unit, ``0.5 * x * (1 + erf(x / sqrt(2)))``.

    Args:
        x: A float tensor of any shape.
        approximate: Use ``tanh(sqrt(2 / π) * (x + 0.044715 * x³))`` in place of the ``erf``.
    """
    x = ops.convert_to_tensor(x)
    if approximate:
        return 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + ops.erf(x * math.sqrt(0.5)))


def swish(x: TensorLike, beta: TensorLike = 1.0) -> Tensor:
    """``x * sigmoid(beta * x)``.

    Args:
        x: A float tensor of any shape.
        beta: A number, or a tensor that broadcasts against ``x``.
    """
    x = ops.convert_to_tensor(x)
    return x * sigmoid(x * beta)


def silu(x: TensorLike) -> Tensor:
    """The sigmoid linear unit, ``x * sigmoid(x)``.

    Args:
        x: A float tensor of any shape.
    """
    return swish(x)


def mish(x: TensorLike) -> Tensor:
    """``x * tanh(softplus(x))``.

    Args:
        x: A float tensor of any shape.
    """
    x = ops.convert_to_tensor(x)
    return x * tanh(softplus(x))


def softsign(x: TensorLike) -> Tensor:
    """``x / (1 + abs(x))``.

    Args:
        x: A float tensor of any shape.
    """
    x = ops.convert_to_tensor(x)
    return x / (1 + abs(x))


def below_maximum(logits: TensorLike, axis: Axes = -1) -> Tensor:
    """Logits shifted so that the largest is 0: the same softmax, with no overflow."""
    logits = ops.convert_to_tensor(logits)
    return logits - ops.stop_gradient(ops.reduce_max(logits, axis, keepdims=True))


def _softmax_gradient(g: Tensor, y: Tensor, position: int) -> Tensor | None:
    """Straight to the logits, which needs only the probabilities and no division."""
    return y * (g - ops.reduce_sum(g * y, y.attrs["axis"], keepdims=True)) if position else None


# Passes on its first operand. The second is the logits, for a cross-entropy to start from.
softmax_p = Primitive(
    "softmax",
    shape=lambda probabilities, logits, axis: probabilities.shape,
    gradient=_softmax_gradient,
    lower=lambda node: node.inputs[0],
)


def softmax(x: TensorLike, axis: Axes = -1) -> Tensor:
    """Probabilities from logits: ``exp(x) / sum(exp(x), axis)``, computed without overflow.

    Args:
        x: The logits.
        axis: The axis or axes along which the result adds up to 1.
    """
    x = ops.convert_to_tensor(x)
    weights = ops.exp(below_maximum(x, axis))
    scale = ops.reciprocal(ops.reduce_sum(weights, axis, keepdims=True))
    return softmax_p(weights * scale, x, axis=axis)


def log_softmax(x: TensorLike, axis: Axes = -1) -> Tensor:
    """``log(softmax(x))``, computed so that it stays finite where the softmax rounds to 0.

    Args:
        x: The logits.
        axis: The axis or axes of the softmax.
    """
    shifted = below_maximum(x, axis)
    return shifted - ops.log(ops.reduce_sum(ops.exp(shifted), axis, keepdims=True))


_BY_NAME: dict[str, Callable[..., Tensor]] = {
    name: globals()[name] for name in __all__ if name != "get"
}


def get(identifier: ActivationLike) -> Callable[..., Tensor]:
    """The function that a layer's ``activation`` argument stands for.

    Args:
        identifier: The name of a function of this module, such as ``"relu"``; any function of one
            tensor, which is returned as it is; or ``None`` for ``linear``.
    """
    if callable(identifier):
        return identifier
    return checks.one_of("activation", "linear" if identifier is None else identifier, _BY_NAME)
