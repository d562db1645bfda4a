"""The loss of a classifier, with PyTorch's options, which ONNX has taken over."""

from collections.abc import Callable
from typing import Literal, TypeAlias

from kelpdist import ops
from kelpdist.graph.dtypes import INT64, DType
from kelpdist.graph.tensor import Tensor

Reduction: TypeAlias = Literal["none", "sum", "mean"]


def class_loss(
    loss_of: Callable[[Tensor], Tensor],
    labels: Tensor,
    dtype: DType,
    class_weights: Tensor | None,
    ignore_index: int | Tensor | None,
    reduction: Reduction,
) -> tuple[Tensor, Tensor]:
    """The weighted and reduced loss, and the sum of the weights.

    ``loss_of`` gives a loss for each label. It gets 0 in place of those that are ignored.
    """
    labels = ops.cast(labels, INT64)
    if ignore_index is None:
        counts = ops.ones_like(labels, "bool")
    else:
        counts = ops.not_equal(labels, ignore_index)
    labels = ops.where(counts, labels, 0)
    weights, losses = ops.cast(counts, dtype), loss_of(labels)
    if class_weights is not None:
        weights = weights * ops.gather(class_weights, labels)
        losses = losses * weights
    losses, total = ops.where(counts, losses, 0), ops.reduce_sum(weights)
    if reduction == "none":
        return losses, total
    return ops.reduce_sum(losses) / (total if reduction == "mean" else 1), total
