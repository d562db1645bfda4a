"""``tf.losses``. Each is weighted in float32, and filed in a collection."""

from typing import Any

from kelpdist import checks, ops
from kelpdist.compat.v1._arguments import either, missing_names
from kelpdist.compat.v1._state import GraphKeys, add_to_collection, get_collection
from kelpdist.compat.v1._weighting import ratio, spread_weights, squeezed
from kelpdist.compat.v1.nn import sparse_softmax_cross_entropy_with_logits
from kelpdist.errors import ArgumentError, GraphError
from kelpdist.graph.dtypes import FLOAT32
from kelpdist.graph.graph import name_scope
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.nn.losses import functions
from kelpdist.ops.gathering import as_positions

# fmt: off
__all__ = [
    "Reduction", "absolute_difference", "add_loss", "compute_weighted_loss", "cosine_distance",
    "get_losses", "get_regularization_loss", "get_regularization_losses", "get_total_loss",
    "hinge_loss", "huber_loss", "log_loss", "mean_squared_error", "sigmoid_cross_entropy",
    "softmax_cross_entropy", "sparse_softmax_cross_entropy",
]
# fmt: on
__getattr__ = missing_names(__name__)


class Reduction:
    """What the sum of the weighted losses is divided by."""

    NONE = "none"
    SUM = "weighted_sum"
    MEAN = "weighted_mean"
    SUM_OVER_BATCH_SIZE = "weighted_sum_over_batch_size"
    SUM_BY_NONZERO_WEIGHTS = SUM_OVER_NONZERO_WEIGHTS = "weighted_sum_by_nonzero_weights"


_REDUCTIONS = [value for name, value in vars(Reduction).items() if name.isupper()]


def compute_weighted_loss(
    losses: TensorLike,
    weights: TensorLike = 1.0,
    scope: str | None = None,
    loss_collection: str | None = GraphKeys.LOSSES,
    reduction: str = Reduction.SUM_BY_NONZERO_WEIGHTS,
) -> Tensor:
    checks.among("reduction", reduction, _REDUCTIONS)
    losses = ops.convert_to_tensor(losses)
    with name_scope(scope or "weighted_loss"):
        weights = spread_weights(weights, losses)
        loss = ops.cast(losses, FLOAT32) * weights
        if reduction != Reduction.NONE:
            loss = ops.reduce_sum(loss)
        if reduction not in (Reduction.NONE, Reduction.SUM):
            counted = {
                Reduction.MEAN: weights,
                Reduction.SUM_OVER_BATCH_SIZE: ops.ones_like(weights),
                Reduction.SUM_BY_NONZERO_WEIGHTS: ops.cast(ops.not_equal(weights, 0), FLOAT32),
            }
            loss = ratio(loss, ops.reduce_sum(counted[reduction]))
        loss = ops.cast(loss, losses.dtype, "value")
    add_loss(loss, loss_collection)
    return loss


def _floats(labels: TensorLike, predictions: TensorLike) -> tuple[Tensor, Tensor]:
    return functions.matched(labels, ops.cast(predictions, FLOAT32))


def absolute_difference(
    labels: TensorLike,
    predictions: TensorLike,
    weights: TensorLike = 1.0,
    scope: str | None = None,
    loss_collection: str | None = GraphKeys.LOSSES,
    reduction: str = Reduction.SUM_BY_NONZERO_WEIGHTS,
) -> Tensor:
    errors = functions.absolute_error(*_floats(labels, predictions))
    return compute_weighted_loss(
        errors, weights, scope or "absolute_difference", loss_collection, reduction
    )


def mean_squared_error(
    labels: TensorLike,
    predictions: TensorLike,
    weights: TensorLike = 1.0,
    scope: str | None = None,
    loss_collection: str | None = GraphKeys.LOSSES,
    reduction: str = Reduction.SUM_BY_NONZERO_WEIGHTS,
) -> Tensor:
    errors = functions.squared_error(*_floats(labels, predictions))
    return compute_weighted_loss(
        errors, weights, scope or "mean_squared_error", loss_collection, reduction
    )


def huber_loss(
    labels: TensorLike,
    predictions: TensorLike,
    weights: TensorLike = 1.0,
    delta: float = 1.0,
    scope: str | None = None,
    loss_collection: str | None = GraphKeys.LOSSES,
    reduction: str = Reduction.SUM_BY_NONZERO_WEIGHTS,
) -> Tensor:
    errors = functions.huber_error(*_floats(labels, predictions), delta)
    return compute_weighted_loss(errors, weights, scope or "huber_loss", loss_collection, reduction)


def log_loss(
    labels: TensorLike,
    predictions: TensorLike,
    weights: TensorLike = 1.0,
    epsilon: float = 1e-7,
    scope: str | None = None,
    loss_collection: str | None = GraphKeys.LOSSES,
    reduction: str = Reduction.SUM_BY_NONZERO_WEIGHTS,
) -> Tensor:
    labels, p = _floats(labels, predictions)
    errors = -labels * ops.log(p + epsilon) - (1 - labels) * ops.log(1 - p + epsilon)
    return compute_weighted_loss(errors, weights, scope or "log_loss", loss_collection, reduction)


def hinge_loss(
    labels: TensorLike,
    logits: TensorLike,
    weights: TensorLike = 1.0,
    scope: str | None = None,
    loss_collection: str | None = GraphKeys.LOSSES,
    reduction: str = Reduction.SUM_BY_NONZERO_WEIGHTS,
) -> Tensor:
    labels, logits = _floats(labels, logits)
    errors = ops.relu(1 - (2 * labels - 1) * logits)
    return compute_weighted_loss(errors, weights, scope or "hinge_loss", loss_collection, reduction)


def cosine_distance(
    labels: TensorLike,
    predictions: TensorLike,
    axis: Any = None,
    weights: TensorLike = 1.0,
    scope: str | None = None,
    loss_collection: str | None = GraphKeys.LOSSES,
    reduction: str = Reduction.SUM_BY_NONZERO_WEIGHTS,
    dim: Any = None,
) -> Tensor:
    """The vectors must have length 1 already."""
    if (axis := either(axis=axis, dim=dim)) is None:
        raise ArgumentError(f"At {user_site()}: cosine_distance needs an axis.")
    errors = 1 - ops.reduce_sum(ops.multiply(*_floats(labels, predictions)), axis, keepdims=True)
    return compute_weighted_loss(
        errors, weights, scope or "cosine_distance", loss_collection, reduction
    )


def sigmoid_cross_entropy(
    multi_class_labels: TensorLike,
    logits: TensorLike,
    weights: TensorLike = 1.0,
    label_smoothing: Any = 0,
    scope: str | None = None,
    loss_collection: str | None = GraphKeys.LOSSES,
    reduction: str = Reduction.SUM_BY_NONZERO_WEIGHTS,
) -> Tensor:
    labels, logits = functions.matched(multi_class_labels, logits)
    labels = labels * (1 - label_smoothing) + 0.5 * label_smoothing
    errors = functions.sigmoid_cross_entropy(labels, logits)
    return compute_weighted_loss(
        errors, weights, scope or "sigmoid_cross_entropy", loss_collection, reduction
    )


def softmax_cross_entropy(
    onehot_labels: TensorLike,
    logits: TensorLike,
    weights: TensorLike = 1.0,
    label_smoothing: Any = 0,
    scope: str | None = None,
    loss_collection: str | None = GraphKeys.LOSSES,
    reduction: str = Reduction.SUM_BY_NONZERO_WEIGHTS,
) -> Tensor:
    labels, logits = functions.matched(onehot_labels, logits)
    classes = ops.cast(ops.shape(logits)[-1], logits.dtype)
    labels = ops.stop_gradient(labels * (1 - label_smoothing) + label_smoothing / classes)
    errors = functions.softmax_cross_entropy(labels, logits)
    return compute_weighted_loss(
        errors, weights, scope or "softmax_cross_entropy", loss_collection, reduction
    )


def sparse_softmax_cross_entropy(
    labels: TensorLike,
    logits: TensorLike,
    weights: TensorLike = 1.0,
    scope: str | None = None,
    loss_collection: str | None = GraphKeys.LOSSES,
    reduction: str = Reduction.SUM_BY_NONZERO_WEIGHTS,
) -> Tensor:
    logits, labels = ops.convert_to_tensor(logits), as_positions(labels, "labels")
    errors = sparse_softmax_cross_entropy_with_logits(squeezed(labels, logits[..., 0]), logits)
    weights = squeezed(ops.cast(weights, FLOAT32), errors)
    return compute_weighted_loss(
        errors, weights, scope or "sparse_softmax_cross_entropy", loss_collection, reduction
    )


def add_loss(loss: Tensor, loss_collection: str | None = GraphKeys.LOSSES) -> None:
    if loss_collection:
        add_to_collection(loss_collection, loss)


def get_losses(scope: str | None = None, loss_collection: str = GraphKeys.LOSSES) -> list[Tensor]:
    return get_collection(loss_collection, scope)


def get_regularization_losses(scope: str | None = None) -> list[Tensor]:
    return get_collection(GraphKeys.REGULARIZATION_LOSSES, scope)


def get_regularization_loss(
    scope: str | None = None, name: str = "total_regularization_loss"
) -> Tensor:
    return ops.add_n(get_regularization_losses(scope) or [ops.constant(0.0)], name=name)


def get_total_loss(
    add_regularization_losses: bool = True, name: str = "total_loss", scope: str | None = None
) -> Tensor:
    penalties = get_regularization_losses(scope) if add_regularization_losses else []
    if not (terms := get_losses(scope) + penalties):
        raise GraphError(f"At {user_site()}: there are no losses yet. Make one, or call add_loss.")
    return ops.add_n(terms, name=name)
