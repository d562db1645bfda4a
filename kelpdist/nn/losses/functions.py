"""Losses as plain functions. Each gives one value an example or element: reduce it as you like."""

from kelpdist import checks, ops
from kelpdist.errors import ShapeError
from kelpdist.graph import shapes
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.nn import activations


def matched(labels: TensorLike, predictions: TensorLike) -> tuple[Tensor, Tensor]:
    """Labels in the type and shape of the predictions.

    They never broadcast: (N,) against (N, 1) would give N × N errors and train without complaint.
    """
    predictions = ops.convert_to_tensor(predictions)
    if not isinstance(labels, Tensor):
        labels = ops.convert_to_tensor(labels, predictions.dtype)
    if not shapes.compatible(labels.shape, predictions.shape):
        raise ShapeError(
            f"At {user_site()}: the labels have the shape {labels.shape} and the predictions "
            f"{predictions.shape}. Reshape one of them to match the other."
        )
    return ops.ensure_same_shape(ops.cast(labels, predictions.dtype), predictions), predictions


def are_class_numbers(labels: Tensor, scores: Tensor) -> bool:
    """Whether each label names a class, where it might also be a row as long as the scores'."""
    if labels.shape is None or scores.shape is None:
        return labels.dtype.kind != "f"
    is_column = labels.shape[-1:] == (1,) and scores.shape[-1:] != (1,)
    return labels.ndim != scores.ndim or is_column


def not_class_numbers(labels: Tensor, scores: Tensor) -> ShapeError:
    return ShapeError(
        f"At {user_site()}: scores of shape {scores.shape} need one class number a row, but the "
        f"labels have the shape {labels.shape}. For one-hot labels use categorical_crossentropy."
    )


def class_numbers(labels: Tensor, scores: Tensor) -> Tensor:
    """Labels with one axis fewer than the scores; a column of them is flattened."""
    known = labels.shape is not None and scores.shape is not None
    return ops.squeeze(labels, -1) if known and labels.ndim == scores.ndim else labels


def squared_error(labels: TensorLike, predictions: TensorLike) -> Tensor:
    """``(predictions - labels)²``, element by element.

    Args:
        labels: The targets, in the shape of ``predictions``.
        predictions: A float tensor.
    """
    labels, predictions = matched(labels, predictions)
    return ops.square(predictions - labels, "squared_error")


def absolute_error(labels: TensorLike, predictions: TensorLike) -> Tensor:
    """``abs(predictions - labels)``, element by element.

    Args:
        labels: The targets, in the shape of ``predictions``.
        predictions: A float tensor.
    """
    labels, predictions = matched(labels, predictions)
    return ops.abs(predictions - labels, "absolute_error")


def huber_error(labels: TensorLike, predictions: TensorLike, delta: float = 1.0) -> Tensor:
    """The Huber loss, element by element.

    With ``e = abs(predictions - labels)``, it is ``e² / 2`` up to ``delta``, and
    ``delta * (e - delta / 2)`` from there on.

    Args:
        labels: The targets, in the shape of ``predictions``.
        predictions: A float tensor.
        delta: The error at which the loss turns from quadratic to linear.
    """
    error = absolute_error(labels, predictions)
    within = ops.minimum(error, checks.positive("delta", delta))
    return ops.multiply(within, error - 0.5 * within, "huber_error")


def softmax_cross_entropy(labels: TensorLike, logits: TensorLike) -> Tensor:
    """``-sum(labels * log(softmax(logits)))`` over the last axis.

    For a class number, that is ``-log(softmax(logits)[label])``.

    Args:
        labels: Integer class numbers of shape ``(...)`` or ``(..., 1)``; or distributions, such as
            one-hot rows, in the shape of ``logits``. A class number out of range is an error.
        logits: Scores of shape ``(..., classes)``. A logit of ``-inf`` rules its class out.

    Returns:
        One loss a row, of shape ``(...)``.
    """
    logits = ops.convert_to_tensor(logits)
    given = ops.convert_to_tensor(labels)
    if not are_class_numbers(given, logits):
        wanted, _ = matched(labels, logits)
        log_probabilities = activations.log_softmax(logits)
        # A class that is ruled out by a logit of -inf costs nothing if its label is 0.
        ruled_out = ops.equal(wanted, 0) & ~ops.is_finite(log_probabilities)
        terms = wanted * ops.where(ruled_out, 0, log_probabilities)
        return ops.negative(ops.reduce_sum(terms, -1), "cross_entropy")
    shifted = activations.below_maximum(logits)
    chosen = ops.pick(shifted, class_numbers(given, logits), "labels")
    return ops.subtract(ops.log(ops.reduce_sum(ops.exp(shifted), -1)), chosen, "cross_entropy")


def sigmoid_cross_entropy(labels: TensorLike, logits: TensorLike) -> Tensor:
    """The binary cross-entropy, element by element.

    With ``p = sigmoid(logits)``, it is ``-labels * log(p) - (1 - labels) * log(1 - p)``, computed
    so that it stays finite for large logits.

    Args:
        labels: Targets from 0 to 1, in the shape of ``logits``.
        logits: A float tensor.
    """
    labels, logits = matched(labels, logits)
    terms = labels * ops.softplus(-logits), (1 - labels) * ops.softplus(logits)
    return ops.add(*terms, "cross_entropy")
