"""Metrics of regression that are no means over the examples."""

from typing import Any, Literal

from kelpdist import checks, ops
from kelpdist.graph.dtypes import DTypeLike
from kelpdist.graph.tensor import TensorLike
from kelpdist.metrics.base import Metric, ratio
from kelpdist.metrics.columns import columns

_AGGREGATIONS = ("uniform_average", "variance_weighted_average")


class RootMeanSquaredError(Metric):
    """The root of the mean of ``(y_pred - y_true)²`` over all the data.

    Args:
        name: The key in the logs.
        dtype: As for ``Metric``.
    """

    def __init__(
        self, name: str | None = "root_mean_squared_error", dtype: DTypeLike | None = None
    ) -> None:
        super().__init__(name=name, dtype=dtype)

    def update_state(
        self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike | None = None
    ) -> Any:
        targets, predictions, weights = columns(y_true, y_pred, sample_weight, self.dtype)
        self._add_to_mean(ops.square(ops.cast(predictions, self.dtype) - targets), weights)

    def result(self) -> Any:
        return ops.sqrt(super().result())


class R2Score(Metric):
    """The coefficient of determination: the share of the targets' variance that is explained.

    An output whose targets are all the same scores 1 if it is predicted exactly, and else 0.

    Args:
        class_aggregation: How the scores of the entries of the last axis are averaged:
            ``"uniform_average"``, ``"variance_weighted_average"``, or with ``None`` not at all.
        num_regressors: With a number above 0, and below that of the rows less one, the score is
            adjusted for so many regressors.
        name: The key in the logs.
        dtype: As for ``Metric``.
    """

    def __init__(
        self,
        class_aggregation: Literal["uniform_average", "variance_weighted_average"]
        | None = "uniform_average",
        num_regressors: int = 0,
        name: str | None = "r2_score",
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(name=name, dtype=dtype)
        if class_aggregation is not None:
            checks.among("class_aggregation", class_aggregation, _AGGREGATIONS)
        self.class_aggregation = class_aggregation
        self.num_regressors = checks.whole_number("num_regressors", num_regressors, minimum=0)

    def update_state(
        self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike | None = None
    ) -> Any:
        given = columns(y_true, y_pred, sample_weight, self.dtype)
        y, width = given.targets, given.predictions.sizes[-1]
        weight, origin, first, second, residual = (
            self._state(name, width) for name in ("weight", "origin", "first", "second", "residual")
        )
        # The moments are taken about one of the targets, so a large offset cancels no digits.
        counts = ops.not_equal(given.weights, 0)
        highest = ops.reduce_max(ops.where(counts, y, -float("inf")), range(y.ndim - 1))
        origin.assign(ops.where(ops.equal(weight, 0) & ops.is_finite(highest), highest, origin))
        weight.assign_add(given.total(ops.ones_like(y)))
        first.assign_add(given.total(y - origin))
        second.assign_add(given.total(ops.square(y - origin)))
        residual.assign_add(given.total(ops.square(ops.cast(given.predictions, self.dtype) - y)))
        if self.num_regressors:
            rows = ops.cast(ops.reduce_any(counts, -1), self.dtype)
            self._state("rows").assign_add(ops.reduce_sum(rows))

    def result(self) -> Any:
        if not (state := self._by_name):
            return 0.0
        residual = state["residual"]
        spread = state["second"] - ratio(ops.square(state["first"]), state["weight"])
        is_exact = ops.cast(ops.equal(residual, 0), self.dtype)
        score = ops.where(ops.equal(spread, 0), is_exact, 1 - ratio(residual, spread))
        if self.class_aggregation == "variance_weighted_average":
            total = ops.reduce_sum(spread)
            weighted = ratio(ops.reduce_sum(score * spread), total)
            score = ops.where(ops.equal(total, 0), ops.reduce_mean(score), weighted)
        elif self.class_aggregation is not None:
            score = ops.reduce_mean(score)
        if not self.num_regressors:
            return score
        freedom = state["rows"] - 1 - self.num_regressors
        return ops.where(freedom > 0, 1 - (1 - score) * ratio(state["rows"] - 1, freedom), score)
