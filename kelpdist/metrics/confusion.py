"""Metrics of the counts of true and false positives."""

import numbers
from collections.abc import Sequence
from typing import Any, Literal

from kelpdist import checks, ops
from kelpdist.errors import ArgumentError
from kelpdist.graph.dtypes import DTypeLike
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.metrics.base import Metric, ratio
from kelpdist.metrics.columns import Columns, columns
from kelpdist.ops.static import size_of


def checked_thresholds(given: Any) -> list[float]:
    listed = list(given) if hasattr(given, "__iter__") else [given]
    if not listed or not all(isinstance(each, numbers.Real) for each in listed):
        raise ArgumentError(f"Thresholds are a number or a list of numbers, got {given!r}.")
    return [float(each) for each in listed]


def _among_best(scores: Tensor, k: int) -> Tensor:
    """Of equal scores, the first wins."""
    count = size_of(scores, -1)
    if k == 1:
        return ops.one_hot(ops.argmax(scores, -1), count) > 0
    return ops.reduce_sum(ops.one_hot(ops.top_k(scores, k).indices, count), -2) > 0


class _ShareOfHits(Metric):
    def __init__(
        self,
        thresholds: float | Sequence[float] | None = None,
        top_k: int | None = None,
        class_id: int | None = None,
        name: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(name=name, dtype=dtype)
        default = 0.5 if top_k is None else -float("inf")
        self.thresholds = checked_thresholds(default if thresholds is None else thresholds)
        self.top_k = None if top_k is None else checks.whole_number("top_k", top_k)
        self.class_id = None if class_id is None else checks.whole_number("class_id", class_id, 0)
        self._hits, self._all = (self._state(x, len(self.thresholds)) for x in ("hits", "all"))

    def _counted(self, is_true: Tensor, is_predicted: Tensor) -> Tensor:
        """The entries among which the hits are a share."""
        raise NotImplementedError

    def update_state(
        self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike | None = None
    ) -> Any:
        has_classes = self.top_k is not None or self.class_id is not None
        given = columns(y_true, y_pred, sample_weight, self.dtype, has_classes)
        is_true, scores = ops.not_equal(given.targets, 0), given.predictions
        classes = scores.sizes[-1]
        if classes is not None and max(self.top_k or 0, (self.class_id or 0) + 1) > classes:
            raise ArgumentError(
                f"'{self.name}' has top_k={self.top_k} and class_id={self.class_id}, but the "
                f"predictions have scores for only {classes} classes."
            )
        predicted = [scores > threshold for threshold in self.thresholds]
        if self.top_k is not None:
            best = _among_best(scores, self.top_k)
            predicted = [each & best for each in predicted]
        counted = [self._counted(is_true, each) for each in predicted]
        self._hits.assign_add(ops.stack([self._total(given, is_true & x) for x in predicted]))
        self._all.assign_add(ops.stack([self._total(given, x) for x in counted]))

    def _total(self, given: Columns, entries: Tensor) -> Tensor:
        by_class = given.total(entries)
        return ops.reduce_sum(by_class) if self.class_id is None else by_class[self.class_id]

    def result(self) -> Any:
        shares = ratio(self._hits, self._all)
        return shares if len(self.thresholds) > 1 else shares[0]


class Precision(_ShareOfHits):
    """The share of the positive predictions that are right, or 0 if there are none.

    Labels have the shape of the predictions, and any but 0 is positive. With ``top_k`` or
    ``class_id``, they may be class numbers.

    Args:
        thresholds: A prediction is positive if it is above this: 0.5 by default, and for logits
            pass 0. With a list, there is a result for each.
        top_k: Only the ``top_k`` highest scores of a row can be positive. They then are, unless
            ``thresholds`` is given too.
        class_id: Look at this entry of the last axis only.
        name: The key in the logs.
        dtype: As for ``Metric``.
    """

    def _counted(self, is_true: Tensor, is_predicted: Tensor) -> Tensor:
        return is_predicted


class Recall(_ShareOfHits):
    """The share of the positive labels that are predicted, or 0 if there are none.

    Args:
        thresholds, top_k, class_id, name, dtype: As for ``Precision``.
    """

    def _counted(self, is_true: Tensor, is_predicted: Tensor) -> Tensor:
        return is_true


class F1Score(Metric):
    """The harmonic mean of precision and recall. Labels are one-hot, many-hot or class numbers.

    Args:
        average: ``None`` gives a score for each class. ``"macro"`` gives their mean, ``"weighted"``
            their mean by the classes' frequencies, and ``"micro"`` the score of the pooled counts.
        threshold: A class is predicted if its score is above this. By default a row predicts its
            best class; a single score a row is compared with 0.5.
        name: The key in the logs.
        dtype: As for ``Metric``.
    """

    _COUNTS = ("hits", "true", "predicted")

    def __init__(
        self,
        average: Literal["micro", "macro", "weighted"] | None = None,
        threshold: float | None = None,
        name: str | None = "f1_score",
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(name=name, dtype=dtype)
        choices = ("micro", "macro", "weighted")
        self.average = None if average is None else checks.among("average", average, choices)
        self.threshold = None if threshold is None else checked_thresholds([threshold])[0]

    def update_state(
        self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike | None = None
    ) -> Any:
        given = columns(y_true, y_pred, sample_weight, self.dtype, takes_class_numbers=True)
        is_true, scores = ops.not_equal(given.targets, 0), given.predictions
        if self.threshold is None and scores.sizes[-1] != 1:
            is_predicted = _among_best(scores, 1)
        else:
            is_predicted = scores > (0.5 if self.threshold is None else self.threshold)
        entries = is_true & is_predicted, is_true, is_predicted
        for name, each in zip(self._COUNTS, entries, strict=True):
            self._state(name, scores.sizes[-1]).assign_add(given.total(each))

    def result(self) -> Any:
        if not self._by_name:
            return 0.0
        hits, true, predicted = (self._by_name[name] for name in self._COUNTS)
        if self.average == "micro":
            return ratio(2 * ops.reduce_sum(hits), ops.reduce_sum(true + predicted))
        scores = ratio(2 * hits, true + predicted)
        if self.average == "weighted":
            return ratio(ops.reduce_sum(scores * true), ops.reduce_sum(true))
        if self.average == "macro" or hits.shape == (1,):
            return ops.reduce_mean(scores)
        return scores
