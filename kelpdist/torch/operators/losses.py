"""The losses that are faster or safer than their decompositions."""

from typing import Any

from kelpdist import ops
from kelpdist.graph.tensor import Tensor
from kelpdist.importing import channels
from kelpdist.importing.known import Size
from kelpdist.importing.losses import Reduction, class_loss
from kelpdist.nn import activations
from kelpdist.nn.losses import functions
from kelpdist.torch import layout
from kelpdist.torch.operators.reductions import reduced
from kelpdist.torch.rules import Call, translates

# By PyTorch's numbers for them.
_REDUCTIONS: tuple[Reduction, ...] = "none", "mean", "sum"


def _reduced(losses: Tensor, reduction: int) -> Tensor:
    reducer = ops.reduce_mean if _REDUCTIONS[reduction] == "mean" else ops.reduce_sum
    return reduced(reducer, losses, None, False) if reduction else losses


def _classes_last(x: Tensor) -> Tensor:
    return channels.last(x) if x.ndim > 1 else x


@translates("nll_loss_forward nll_loss2d_forward")
def likelihood_and_weight(
    call: Call,
    scores: Tensor,
    labels: Tensor,
    weights: Tensor | None,
    reduction: int,
    ignored: Size,
) -> tuple[Tensor, Tensor]:
    scores = _classes_last(scores)
    labels = labels if scores.ndim > 1 else ops.reshape(labels, ())
    options = weights, ignored, _REDUCTIONS[reduction]
    return class_loss(lambda labels: -ops.pick(scores, labels), labels, scores.dtype, *options)


@translates("nll_loss nll_loss2d nll_loss_nd")
def negative_log_likelihood(
    call: Call,
    scores: Tensor,
    labels: Tensor,
    weights: Any = None,
    reduction: int = 1,
    ignored: Size = -100,
) -> Tensor:
    return likelihood_and_weight(call, scores, labels, weights, reduction, ignored)[0]


@translates("cross_entropy_loss")
def cross_entropy(
    call: Call,
    logits: Tensor,
    labels: Tensor,
    weights: Tensor | None = None,
    reduction: int = 1,
    ignored: Size = -100,
    smoothing: float = 0.0,
) -> Tensor:
    logits = _classes_last(logits)
    classes = ops.count(logits, -1, logits.dtype)
    weighted = activations.log_softmax(logits) * (1 if weights is None else weights)
    if labels.dtype.kind == "f":
        shares = call.cast(_classes_last(labels)) * (1 - smoothing) + smoothing / classes
        return _reduced(-ops.reduce_sum(shares * call.cast(weighted), -1), reduction)
    labels = labels if logits.ndim > 1 else ops.reshape(labels, ())
    loss, total = class_loss(
        lambda labels: functions.softmax_cross_entropy(labels, logits),
        *(labels, logits.dtype, weights, ignored, _REDUCTIONS[reduction]),
    )
    if not smoothing:
        return loss
    uniform = ops.where(
        ops.equal(ops.cast(labels, "int64"), ignored), 0, -ops.reduce_sum(weighted, -1)
    )
    if reduction:
        uniform = ops.reduce_sum(uniform) / (total if _REDUCTIONS[reduction] == "mean" else 1)
    return (1 - smoothing) * loss + uniform * (smoothing / classes)


@translates("mse_loss")
def squared_error(call: Call, x: Tensor, target: Tensor, reduction: int = 1) -> Tensor:
    return _reduced(
        layout.pointwise(ops.squared_difference, call.cast(x), call.cast(target)), reduction
    )


def _bounded_log(x: Tensor) -> Tensor:
    """At least -100, and with a finite gradient at 0, which a saturated sigmoid reaches."""
    is_zero = ops.equal(x, 0)
    return ops.where(is_zero, -100, ops.maximum(ops.log(ops.where(is_zero, 1, x)), -100))


@translates("binary_cross_entropy")
def binary_cross_entropy(
    call: Call, x: Tensor, target: Tensor, weights: Tensor | None = None, reduction: int = 1
) -> Tensor:
    def loss(x: Tensor, target: Tensor, weights: Any) -> Tensor:
        return ((target - 1) * _bounded_log(1 - x) - target * _bounded_log(x)) * weights

    weights = call.cast(1 if weights is None else weights)
    return _reduced(layout.pointwise(loss, x, target, weights), reduction)


@translates("binary_cross_entropy_with_logits")
def binary_cross_entropy_of_logits(
    call: Call,
    x: Tensor,
    target: Tensor,
    weights: Any = None,
    positive: Any = None,
    reduction: int = 1,
) -> Tensor:
    def loss(x: Tensor, target: Tensor, weights: Tensor, positive: Tensor) -> Tensor:
        return (positive * target * ops.softplus(-x) + (1 - target) * ops.softplus(x)) * weights

    operands = (call.cast(1 if each is None else each) for each in (x, target, weights, positive))
    return _reduced(layout.pointwise(loss, *operands), reduction)
