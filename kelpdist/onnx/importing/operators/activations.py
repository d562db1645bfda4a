"""Activation functions and dropout."""

from typing import Literal

from kelpdist import ops
from kelpdist.graph.dtypes import BOOL
from kelpdist.graph.tensor import Tensor
from kelpdist.importing import channels, known
from kelpdist.layers import phase
from kelpdist.nn import activations
from kelpdist.onnx.importing.converters import converts
from kelpdist.onnx.importing.operators.arithmetic import log_of_sum, unary

unary("Relu", ops.relu)
unary("Sigmoid", ops.sigmoid)
unary("Softplus", ops.softplus)
unary("Softsign", activations.softsign)
unary("Mish", activations.mish)


@converts("LeakyRelu", elementwise=True)
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return activations.leaky_relu(x, alpha)


@converts("PRelu", elementwise=True, weights=(1,))
def parametric_relu(x: Tensor, slope: Tensor) -> Tensor:
    return ops.where(x > 0, x, x * slope)


@converts("ThresholdedRelu", elementwise=True)
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return ops.where(x > alpha, x, 0)


@converts("Elu", elementwise=True)
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return activations.elu(x, alpha)


@converts("Celu", elementwise=True)
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return ops.where(x > 0, x, alpha * ops.expm1(ops.minimum(x, 0) / alpha))


@converts("Selu", elementwise=True)
def selu(
    x: Tensor, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Tensor:
    return gamma * activations.elu(x, alpha)


@converts("Gelu", elementwise=True)
def gelu(x: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    return activations.gelu(x, approximate == "tanh")


@converts("Swish", elementwise=True)
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return activations.swish(x, alpha)


@converts("HardSigmoid", elementwise=True)
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return ops.clip_by_value(alpha * x + beta, 0, 1)


@converts("HardSwish", elementwise=True)
def hard_swish(x: Tensor) -> Tensor:
    return x * hard_sigmoid(x, alpha=1 / 6)


@converts("Shrink", elementwise=True)
def shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    return ops.where(x < -lambd, x + bias, ops.where(x > lambd, x - bias, 0))


def _softmax_axes(x: Tensor, axis: int | None, opset: int) -> int | tuple[int, ...]:
    """Before opset 13, all axes from ``axis`` on count as one."""
    if opset >= 13:
        first = last = known.axis_of(x, -1 if axis is None else axis)
    else:
        first, last = known.axis_of(x, 1 if axis is None else axis), x.ndim - 1
    return -1 if first == x.ndim - 1 else tuple(range(first, last + 1))


@converts("Softmax")
def softmax(x: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
    return activations.softmax(x, _softmax_axes(x, axis, opset))


@converts("LogSoftmax")
def log_softmax(x: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
    axes = _softmax_axes(x, axis, opset)
    shifted = activations.below_maximum(x, axes)
    return shifted - log_of_sum(ops.exp(shifted), axes, keepdims=True)


@converts("Hardmax")
def hardmax(x: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
    axis = known.axis_of(x, (-1 if opset >= 13 else 1) if axis is None else axis)
    scores = x if opset >= 13 else ops.merge_axes(x, axis)
    chosen = ops.one_hot(
        ops.argmax(scores, axis), known.size(scores, axis), axis=axis, dtype=x.dtype
    )
    return ops.reshape_like(chosen, x)


@converts("Dropout", settings=(1, 2))
def dropout(
    x: Tensor,
    rate: Tensor | None = None,
    training_mode: Tensor | None = None,
    *,
    ratio: float = 0.5,
    seed: int | None = None,
) -> tuple[Tensor, Tensor]:
    """A stored ``training_mode`` of true follows kelpdist's flag. A fed one is obeyed."""
    stored = None if training_mode is None else known.value_of(training_mode)
    if training_mode is None or (stored is not None and not stored):
        return x, ops.ones_like(x, BOOL)
    training = ops.convert_to_tensor(training_mode if stored is None else phase.current())
    share = ops.cast(ratio if rate is None else rate, "float32")
    inner, order = channels.along_memory(x)
    draws = ops.random_uniform(ops.shape(inner), seed=None if seed is None else abs(seed))
    kept = ops.where(training, draws >= share, True)
    dropped = ops.where(kept, inner / ops.cast(1 - share, x.dtype), 0)
    y = ops.where(training, dropped, inner)
    return channels.transposed(y, order), channels.transposed(kept, order)
