"""Metrics that are means over the examples."""

from typing import Any

from kelpdist import checks
from kelpdist.graph.dtypes import DTypeLike
from kelpdist.graph.tensor import TensorLike
from kelpdist.metrics.base import Metric
from kelpdist.nn import losses
from kelpdist.nn.metrics import accuracy, binary_accuracy, top_k_accuracy


class Mean(Metric):
    """The weighted mean of all values that it is given, such as the losses in a ``train_step``.

    Args:
        name: The key in the logs.
        dtype: The type of its sums; float64 by default.
    """

    def __init__(self, name: str | None = "mean", dtype: DTypeLike | None = None) -> None:
        super().__init__(name=name, dtype=dtype)

    def update_state(self, values: TensorLike, sample_weight: TensorLike | None = None) -> Any:
        """Take in values. Each element counts once, so a scalar counts less than a batch of them.

        Args:
            values: Of any shape.
            sample_weight: Numbers or a boolean mask for the leading axes of ``values``.
        """
        self._add_to_mean(values, sample_weight)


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


class BinaryAccuracy(Metric):
    """The share of outputs that are on their label's side of a threshold.

    Args:
        name: The key in the logs.
        dtype: As for ``Metric``.
        threshold: An output says yes if it is above this. For logits, pass 0.
    """

    def __init__(
        self, name: str = "binary_accuracy", dtype: DTypeLike | None = None, threshold: float = 0.5
    ) -> None:
        super().__init__(lambda y, scores: binary_accuracy(y, scores, threshold), name, dtype)


class CategoricalAccuracy(Metric):
    """The mean of ``accuracy``. It takes the ``name`` and ``dtype`` of ``Metric``."""

    def __init__(self, name: str = "categorical_accuracy", dtype: DTypeLike | None = None) -> None:
        super().__init__(accuracy, name, dtype)


class SparseCategoricalAccuracy(Metric):
    """``CategoricalAccuracy`` under Keras's name for labels that are class numbers."""

    def __init__(
        self, name: str = "sparse_categorical_accuracy", dtype: DTypeLike | None = None
    ) -> None:
        super().__init__(accuracy, name, dtype)


class MeanAbsoluteError(Metric):
    """The mean of ``abs(y_pred - y_true)``. It takes the ``name`` and ``dtype`` of ``Metric``."""

    def __init__(self, name: str = "mean_absolute_error", dtype: DTypeLike | None = None) -> None:
        super().__init__(losses.MeanAbsoluteError().call, name, dtype)


class MeanSquaredError(Metric):
    """The mean of ``(y_pred - y_true)²``. It takes the ``name`` and ``dtype`` of ``Metric``."""

    def __init__(self, name: str = "mean_squared_error", dtype: DTypeLike | None = None) -> None:
        super().__init__(losses.MeanSquaredError().call, name, dtype)
