"""The area under a curve, from histograms of the positive and the negative examples' scores."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from kelpdist import checks, ops
from kelpdist.errors import ArgumentError, OutOfRangeError
from kelpdist.graph.dtypes import DTypeLike
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.metrics.base import Metric, ratio
from kelpdist.metrics.columns import columns
from kelpdist.metrics.confusion import checked_thresholds

_ROUNDING = 1e-5  # By so much a probability may lie outside [0, 1].
_METHODS = ("interpolation", "minoring", "majoring")


class AUC(Metric):
    """The area under the ROC curve or the precision-recall curve.

    As in Keras, the curve has a point for each threshold, and scores between two neighbouring
    thresholds count as ties. More thresholds cost little, and come closer to the exact area.

    Args:
        num_thresholds: How many thresholds are spread evenly from 0 to 1.
        curve: ``"ROC"`` or ``"PR"``.
        summation_method: How to join the points: ``"interpolation"``, which for ``"PR"`` is that of
            Davis and Goadrich (2006), or by the lower (``"minoring"``) or higher (``"majoring"``).
        name: The key in the logs.
        dtype: As for ``Metric``.
        thresholds: The thresholds between 0 and 1, in place of evenly spread ones.
        multi_label: Average the areas of the entries of the last axis, instead of pooling them.
        num_labels: The size of that axis. It need not be given.
        label_weights: A weight for each entry of the last axis.
        from_logits: Whether the predictions are logits. Otherwise, one outside ``[0, 1]`` is an
            error.
    """

    def __init__(
        self,
        num_thresholds: int = 200,
        curve: Literal["ROC", "PR"] = "ROC",
        summation_method: Literal["interpolation", "minoring", "majoring"] = "interpolation",
        name: str | None = "auc",
        dtype: DTypeLike | None = None,
        thresholds: Sequence[float] | None = None,
        multi_label: bool = False,
        num_labels: int | None = None,
        label_weights: Sequence[float] | None = None,
        from_logits: bool = False,
    ) -> None:
        super().__init__(name=name, dtype=dtype)
        self.curve = checks.among("curve", str(curve).upper(), ("ROC", "PR"))
        self.summation_method = checks.among("summation_method", summation_method, _METHODS)
        self._edges = None if thresholds is None else sorted(checked_thresholds(thresholds))
        self.num_thresholds = checks.whole_number("num_thresholds", num_thresholds, minimum=2)
        if self._edges is not None:
            self.num_thresholds = len(self._edges) + 2
        self.multi_label, self.from_logits = multi_label, from_logits
        self.num_labels = num_labels if label_weights is None else len(label_weights)
        self._label_weights = None if label_weights is None else np.array(label_weights, self.dtype)
        self._outside = self._state("outside")  # How far the scores lay outside [0, 1], in all.

    def update_state(
        self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike | None = None
    ) -> Any:
        given = columns(y_true, y_pred, sample_weight, self.dtype)
        scores = ops.sigmoid(given.predictions) if self.from_logits else given.predictions
        width, bins, weights = scores.sizes[-1], self.num_thresholds - 1, given.weights
        if self.num_labels not in (None, width):
            raise ArgumentError(f"'{self.name}' expects {self.num_labels} labels, but got {width}.")
        curves = width if self.multi_label else 1
        counts = self._state("counts", curves, 2, bins)
        places = self._bin_of(scores) + bins * ops.cast(ops.not_equal(given.targets, 0), "int64")
        if self.multi_label:
            places += 2 * bins * np.arange(counts.dims[0])
        elif self._label_weights is not None:
            weights *= self._label_weights
        new = ops.unsorted_segment_sum(weights, places, counts.dims[0] * 2 * bins)
        counts.assign_add(ops.reshape(new, counts.dims))
        excess = ops.maximum(ops.abs(scores - 0.5) - (0.5 + _ROUNDING), 0)
        self._outside.assign_add(ops.reduce_sum(given.total(excess)))

    def _bin_of(self, scores: Tensor) -> Tensor:
        """How many of the inner thresholds lie below each score."""
        if self._edges is not None:
            return ops.reduce_sum(ops.cast(scores[..., None] > self._edges, "int64"), -1)
        bins = self.num_thresholds - 1
        place = ops.clip_by_value(ops.ceil(scores * bins) - 1, 0, bins - 1)
        return ops.cast(ops.where(ops.is_nan(scores), 0, place), "int64")

    def _check(self) -> None:
        if self._outside.numpy() > 0:
            raise OutOfRangeError(
                f"'{self.name}' takes probabilities, but got predictions outside [0, 1]. For "
                "logits, pass AUC(from_logits=True)."
            )

    def result(self) -> Any:
        if (counts := self._by_name.get("counts")) is None:
            return 0.0
        areas = ops.reduce_sum(self._areas(counts[:, 0], counts[:, 1]), -1)
        if self.multi_label and self._label_weights is not None:
            weights = ops.constant(self._label_weights)
            area = ratio(ops.reduce_sum(areas * weights), ops.reduce_sum(weights))
        else:
            area = ops.reduce_mean(areas)
        return ops.where(ops.is_nan(self._outside), np.nan, area)

    def _areas(self, negatives: Tensor, positives: Tensor) -> Tensor:
        """Of each bin. Going through it, the true and the false positives grow by its counts."""
        true, false = (ops.cumsum(x, -1, True, reverse=True) for x in (positives, negatives))
        all_true, all_false = (ops.reduce_sum(x, -1, keepdims=True) for x in (positives, negatives))
        if self.curve == "ROC":
            width = ratio(negatives, all_false)
            first, last = ratio(true, all_true), ratio(true + positives, all_true)
        else:
            before, after = true + false, true + false + positives + negatives
            if self.summation_method == "interpolation":
                # The true positives are linear in the predicted ones, and precision is their ratio.
                slope = ratio(positives, positives + negatives)
                growth = ops.log(ops.where(before > 0, ratio(after, before), 1))
                return ratio(slope * (positives + (true - slope * before) * growth), all_true)
            width = ratio(positives, all_true)
            first, last = ratio(true, before), ratio(true + positives, after)
        if self.summation_method == "interpolation":
            return width * (first + last) / 2
        choose = ops.minimum if self.summation_method == "minoring" else ops.maximum
        return width * choose(first, last)
