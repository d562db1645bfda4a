"""Measures of a model's predictions. Whatever is taken over the batch covers all ranks.

The functions work on tensors. ``Model.compile`` takes the metrics that ``get`` accepts: names such
as ``"accuracy"``, ``Metric`` objects, any loss, and any function of ``(y_true, y_pred)``.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

from kelpdist import checks, ops
from kelpdist.errors import DTypeError
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.nn import losses
from kelpdist.nn.losses import functions, weighting
from kelpdist.nn.losses.classes import BY_NAME, like_predictions

__all__ = ["Metric", "TopKAccuracy", "accuracy", "confusion_matrix", "get", "top_k_accuracy"]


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
        right = _binary_accuracy(labels, scores, threshold)
        return ops.squeeze(right, -1) if right.ndim > 1 else right
    wanted = _class_numbers(labels, scores)
    is_number = ~ops.is_nan(ops.pick(scores, wanted))  # It also refuses a label out of range.
    return ops.cast(ops.equal(ops.argmax(scores, -1), wanted) & is_number, scores.dtype)


def _binary_accuracy(labels: TensorLike, scores: Tensor, threshold: float) -> Tensor:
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


class Metric:
    """A metric for ``Model.compile``: the mean of a function's values over all examples.

    Args:
        function: A function of ``(y_true, y_pred)`` that gives a value for each example.
        name: The key in the logs; by default the function's name.
    """

    def __init__(self, function: Callable[[Any, Tensor], Tensor], name: str | None = None) -> None:
        self.function = function
        self.name = name or str(getattr(function, "__name__", "metric")).strip("<>")


# A name, a metric or a loss, the class of either, or a function of (y_true, y_pred).
MetricLike: TypeAlias = Metric | type[Metric] | losses.LossLike


class TopKAccuracy(Metric):
    """The mean of ``top_k_accuracy``.

    Args:
        k: How many of the best classes count as right.
        name: The key in the logs; by default ``top_<k>_accuracy``.
    """

    def __init__(self, k: int = 5, name: str | None = None) -> None:
        k = checks.whole_number("k", k)
        super().__init__(
            lambda y, scores: top_k_accuracy(y, scores, k), name or f"top_{k}_accuracy"
        )


_ACCURACIES = ("accuracy", "acc", "categorical_accuracy", "sparse_categorical_accuracy")
_TOP_FIVE = ("top_k_categorical_accuracy", "sparse_top_k_categorical_accuracy")


def get(identifier: MetricLike, loss: losses.Loss | None = None) -> Metric:
    """The metric that an entry of ``metrics`` in ``Model.compile`` stands for.

    The names are those of the losses, and:

    - ``"accuracy"``, ``"acc"``, ``"categorical_accuracy"`` and ``"sparse_categorical_accuracy"``
      for ``accuracy``. Under a binary cross-entropy, the first two mean ``"binary_accuracy"``.
    - ``"binary_accuracy"``, which takes each output as a yes or no.
    - ``"top_k_categorical_accuracy"`` and ``"sparse_top_k_categorical_accuracy"`` for
      ``top_k_accuracy`` with ``k=5``.

    Args:
        identifier: A name, a metric or a loss, the class of either, or a function of
            ``(y_true, y_pred)``.
        loss: The model's loss. It tells a named metric whether the outputs are yes-or-no answers,
            and whether they are logits.
    """
    if isinstance(identifier, type):
        identifier = identifier()
    if isinstance(identifier, Metric):
        return identifier
    if isinstance(identifier, losses.Loss):
        return Metric(identifier.call, identifier.name)
    if callable(identifier):
        return Metric(identifier)
    checks.among("metric", identifier, (*_ACCURACIES, "binary_accuracy", *_TOP_FIVE, *BY_NAME))
    is_binary = isinstance(loss, losses.BinaryCrossentropy) and identifier in _ACCURACIES[:2]
    if is_binary or identifier == "binary_accuracy":
        threshold = 0.0 if getattr(loss, "from_logits", False) else 0.5
        return Metric(lambda y, scores: _binary_accuracy(y, scores, threshold), identifier)
    if identifier in _ACCURACIES or identifier in _TOP_FIVE:
        return Metric(accuracy if identifier in _ACCURACIES else top_k_accuracy, identifier)
    as_loss = losses.get(identifier)
    if hasattr(as_loss, "from_logits"):
        as_loss.from_logits = getattr(loss, "from_logits", False)
    return Metric(as_loss.call, identifier)
