"""Targets, predictions and weights in one shape, whose last axis holds the classes or outputs."""

from typing import NamedTuple

from kelpdist import ops
from kelpdist.graph.dtypes import DType
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.nn.losses import functions, weighting
from kelpdist.nn.losses.classes import like_predictions
from kelpdist.ops.static import size_of


class Columns(NamedTuple):
    """The predictions keep their type, in which they are compared with thresholds."""

    targets: Tensor
    predictions: Tensor
    weights: Tensor

    def total(self, values: Tensor) -> Tensor:
        """The weighted sum of each column."""
        terms = weighting.weighted(ops.cast(values, self.weights.dtype), self.weights)
        return ops.reduce_sum(terms, range(terms.ndim - 1))


def columns(
    y_true: TensorLike,
    y_pred: TensorLike,
    sample_weight: TensorLike | None,
    dtype: DType,
    takes_class_numbers: bool = False,
) -> Columns:
    y_pred = ops.convert_to_tensor(y_pred)
    y_pred = y_pred if y_pred.dtype.kind == "f" else ops.cast(y_pred, dtype)
    y_pred = y_pred if y_pred.ndim > 1 else ops.reshape(y_pred, [-1, 1])
    y_true = y_true if isinstance(y_true, Tensor) else ops.constant(y_true, dtype)
    y_true, _ = like_predictions(y_true if y_true.ndim else ops.reshape(y_true, [1]), y_pred)
    if takes_class_numbers and functions.are_class_numbers(y_true, y_pred):
        labels, count = (
            ops.cast(functions.class_numbers(y_true, y_pred), "int64"),
            size_of(y_pred, -1),
        )
        y_true = ops.one_hot(ops.gather(ops.range(count), labels), count)  # The gather checks them.
    targets, _ = functions.matched(y_true, ops.cast(y_pred, dtype))
    weights = weighting.spread(1.0 if sample_weight is None else sample_weight, targets)
    return Columns(targets, y_pred, weights)
