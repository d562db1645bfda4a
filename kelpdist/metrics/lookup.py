"""Turns what ``compile`` is given into metrics."""

from collections.abc import Callable
from typing import TypeAlias

from kelpdist import checks
from kelpdist.metrics.auc import AUC
from kelpdist.metrics.base import Metric
from kelpdist.metrics.confusion import F1Score, Precision, Recall
from kelpdist.metrics.regression import R2Score, RootMeanSquaredError
from kelpdist.nn import losses
from kelpdist.nn.losses.classes import BY_NAME
from kelpdist.nn.metrics import accuracy, binary_accuracy, top_k_accuracy

# A name, a metric or a loss, the class of either, or a function of (y_true, y_pred).
MetricLike: TypeAlias = Metric | type[Metric] | losses.LossLike

_ACCURACIES = ("accuracy", "acc", "categorical_accuracy", "sparse_categorical_accuracy")
_TOP_FIVE = ("top_k_categorical_accuracy", "sparse_top_k_categorical_accuracy")
# By name in lower case, without underscores. Each is told whether the outputs are logits.
_WITH_STATE: dict[str, Callable[[str, bool], Metric]] = {
    "auc": lambda name, logits: AUC(name=name, from_logits=logits),
    "precision": lambda name, logits: Precision(0.0 if logits else 0.5, name=name),
    "recall": lambda name, logits: Recall(0.0 if logits else 0.5, name=name),
    "f1score": lambda name, logits: F1Score(threshold=0.0 if logits else None, name=name),
    "rootmeansquarederror": lambda name, _: RootMeanSquaredError(name),
    "r2score": lambda name, _: R2Score(name=name),
}
_OTHERS = ("auc", "precision", "recall", "f1_score", "root_mean_squared_error", "r2_score")
_NAMES = (*_ACCURACIES, "binary_accuracy", *_TOP_FIVE, *BY_NAME, *_OTHERS)


def get(identifier: MetricLike, loss: losses.Loss | None = None) -> Metric:
    """The metric that an entry of ``metrics`` in ``Model.compile`` stands for.

    The names are those of the losses, and:

    - ``"accuracy"``, ``"acc"``, ``"categorical_accuracy"`` and ``"sparse_categorical_accuracy"``
      for ``accuracy``. Under a binary cross-entropy, the first two mean ``"binary_accuracy"``.
    - ``"binary_accuracy"``, which takes each output as a yes or no.
    - ``"top_k_categorical_accuracy"`` and ``"sparse_top_k_categorical_accuracy"`` for
      ``top_k_accuracy`` with ``k=5``.
    - ``"auc"``, ``"precision"``, ``"recall"``, ``"f1_score"``, ``"root_mean_squared_error"`` and
      ``"r2_score"``, or the names of their classes.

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
    if make := _WITH_STATE.get(str(identifier).lower().replace("_", "")):
        return make(identifier, isinstance(loss, losses.BinaryCrossentropy) and loss.from_logits)
    checks.among("metric", identifier, _NAMES)
    is_binary = isinstance(loss, losses.BinaryCrossentropy) and identifier in _ACCURACIES[:2]
    if is_binary or identifier == "binary_accuracy":
        threshold = 0.0 if getattr(loss, "from_logits", False) else 0.5
        return Metric(lambda y, scores: binary_accuracy(y, scores, threshold), identifier)
    if identifier in _ACCURACIES or identifier in _TOP_FIVE:
        return Metric(accuracy if identifier in _ACCURACIES else top_k_accuracy, identifier)
    as_loss = losses.get(identifier)
    if hasattr(as_loss, "from_logits"):
        as_loss.from_logits = getattr(loss, "from_logits", False)
    return Metric(as_loss.call, identifier)
