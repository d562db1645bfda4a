"""Measures of a batch of predictions, as functions of tensors."""

from kelpdist import checks, ops
from kelpdist.errors import DTypeError
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.nn.losses import functions, weighting
from kelpdist.nn.losses.classes import like_predictions


def _class_numbers(labels: TensorLike, scores: Tensor) -> Tensor:
    labels = ops.convert_to_tensor(labels)
    if functions.are_class_numbers(labels, scores):
        return ops.cast(functions.class_numbers(labels, scores), "int64")
    return ops.argmax(functions.matched(labels, scores)[0], -1)


def _scores(given: TensorLike) -> Tensor:
    scores = ops.convert_to_tensor(given)
    if scores.dtype.kind != "f":
        raise DTypeError(
            f"At {user_site()}: scores are floats, such as logits, but these are {scores.dtype}. "
            "To compare predicted class numbers with labels, use kd.equal."
        )
    return scores


def accuracy(labels: TensorLike, scores: TensorLike, threshold: float = 0.5) -> Tensor:
    """1 for each row whose highest score is its label's, and else 0.

    On a tie the first class wins. A single score a row, of shape ``(N,)`` or ``(..., 1)``, is a yes
    or no, to be compared with a label of 1 or 0.

    Args:
        labels: Class numbers of shape ``(...)`` or ``(..., 1)``, or one-hot rows.
        scores: Float logits or probabilities, of shape ``(..., classes)``.
        threshold: A single score says yes if it is above this.
    """
    scores = _scores(scores)
    if scores.ndim == 1 or scores.sizes[-1] == 1:
        right = binary_accuracy(labels, scores, threshold)
        return ops.squeeze(right, -1) if right.ndim > 1 else right
    wanted = _class_numbers(labels, scores)
    is_number = ~ops.is_nan(ops.pick(scores, wanted))  # It also refuses a label out of range.
    return ops.cast(ops.equal(ops.argmax(scores, -1), wanted) & is_number, scores.dtype)


def binary_accuracy(labels: TensorLike, scores: Tensor, threshold: float) -> Tensor:
    labels, _ = functions.matched(*like_predictions(labels, scores))
    return ops.cast(ops.equal(scores > threshold, labels > 0.5) & ~ops.is_nan(scores), scores.dtype)


def top_k_accuracy(labels: TensorLike, scores: TensorLike, k: int = 5) -> Tensor:
    """1 for each row in which fewer than ``k`` classes score higher than its label's, and else 0.

    So ties count as right, as in Keras.

    Args:
        labels: Class numbers of shape ``(...)`` or ``(..., 1)``, or one-hot rows.
        scores: Float logits or probabilities, of shape ``(..., classes)``.
        k: How many of the best classes count as right.
    """
    scores = _scores(scores)
    own = ops.pick(scores, _class_numbers(labels, scores))
    better = ops.reduce_sum(ops.cast(~(scores <= ops.expand_dims(own, -1)), "int32"), -1)
    return ops.cast((better < checks.whole_number("k", k)) & ~ops.is_nan(own), scores.dtype)


def confusion_matrix(
    labels: TensorLike, predictions: TensorLike, num_classes: int, weights: TensorLike | None = None
) -> Tensor:
    """How often each label met each predicted class, over the whole batch.

    Args:
        labels: The true class numbers. One out of range is an error.
        predictions: The predicted class numbers, in the shape of ``labels``.
        num_classes: The number of classes.
        weights: What each example counts for, in place of 1.

    Returns:
        A ``(num_classes, num_classes)`` matrix with a row for each label and a column for each
        predicted class. It is int64, unless the weights are floats.
    """
    count = checks.whole_number("num_classes", num_classes)
    labels, predictions = ops.convert_to_tensor(labels), ops.convert_to_tensor(predictions)
    labels = ops.ensure_same_shape(labels, predictions)
    weights = None if weights is None else ops.convert_to_tensor(weights)
    dtype = weights.dtype if weights is not None and weights.dtype.kind == "f" else "float64"
    rows, columns = (ops.gather(ops.eye(count, dtype=dtype), x) for x in (labels, predictions))
    if weights is not None:
        rows *= weighting.spread(weights, rows)
    rows, columns = (ops.reshape(x, [-1, count]) for x in (rows, columns))
    matrix = ops.matmul(rows, columns, transpose_a=True)
    return (
        matrix if weights is not None and weights.dtype.kind == "f" else ops.cast(matrix, "int64")
    )
