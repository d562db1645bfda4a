"""The two losses that ONNX defines."""

from kelpdist import ops
from kelpdist.graph.tensor import Tensor
from kelpdist.importing import channels
from kelpdist.importing.losses import Reduction, class_loss
from kelpdist.onnx.importing.converters import converts
from kelpdist.onnx.importing.operators.activations import log_softmax


@converts("NegativeLogLikelihoodLoss", settings=(2,))
def negative_log_likelihood(
    scores: Tensor,
    labels: Tensor,
    class_weights: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: Reduction = "mean",
) -> Tensor:
    def loss_of(labels: Tensor) -> Tensor:
        return -ops.pick(channels.last(scores), labels)

    return class_loss(loss_of, labels, scores.dtype, class_weights, ignore_index, reduction)[0]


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
