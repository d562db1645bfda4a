"""The two losses that ONNX defines."""

from typing import Literal, TypeAlias

from kelpdist import ops
from kelpdist.graph.dtypes import INT64
from kelpdist.graph.tensor import Tensor
from kelpdist.onnx.importing import channels
from kelpdist.onnx.importing.converters import converts
from kelpdist.onnx.importing.operators.activations import log_softmax

Reduction: TypeAlias = Literal["none", "sum", "mean"]


@converts("NegativeLogLikelihoodLoss", settings=(2,))
def negative_log_likelihood(
    scores: Tensor,
    labels: Tensor,
    class_weights: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: Reduction = "mean",
) -> Tensor:
    labels = ops.cast(labels, INT64)
    if ignore_index is None:
        counts = ops.ones_like(labels, "bool")
    else:
        counts = ops.not_equal(labels, ignore_index)
    labels = ops.where(counts, labels, 0)
    weights = ops.cast(counts, scores.dtype)
    weights = weights if class_weights is None else weights * ops.gather(class_weights, labels)
    losses = ops.where(counts, -ops.pick(channels.last(scores), labels) * weights, 0)
    if reduction == "none":
        return losses
    return ops.reduce_sum(losses) / (ops.reduce_sum(weights) if reduction == "mean" else 1)


@converts("SoftmaxCrossEntropyLoss", settings=(2,))
def softmax_cross_entropy(
    logits: Tensor,
    labels: Tensor,
    class_weights: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: Reduction = "mean",
    opset: int,
) -> tuple[Tensor, Tensor]:
    scores = channels.first(log_softmax(channels.last(logits), axis=-1, opset=opset))
    loss = negative_log_likelihood(
        scores, labels, class_weights, ignore_index=ignore_index, reduction=reduction
    )
    return loss, scores
