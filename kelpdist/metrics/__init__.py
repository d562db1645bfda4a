"""Measures of a model's predictions. Whatever is taken over the batch covers all ranks.

The functions work on tensors. The classes have Keras's names and methods, and cover all the data
that they have seen since they were reset. ``Model.compile`` takes whatever ``get`` accepts: names
such as ``"accuracy"``, ``Metric`` objects, any loss, and any function of ``(y_true, y_pred)``.
"""

from kelpdist.metrics.auc import AUC
from kelpdist.metrics.base import Metric
from kelpdist.metrics.confusion import F1Score, Precision, Recall
from kelpdist.metrics.lookup import MetricLike as MetricLike
from kelpdist.metrics.lookup import get
from kelpdist.metrics.means import (
    BinaryAccuracy,
    CategoricalAccuracy,
    Mean,
    MeanAbsoluteError,
    MeanSquaredError,
    SparseCategoricalAccuracy,
    TopKAccuracy,
)
from kelpdist.metrics.regression import R2Score, RootMeanSquaredError
from kelpdist.nn.metrics import accuracy, confusion_matrix, top_k_accuracy

# fmt: off
__all__ = [
    "AUC", "BinaryAccuracy", "CategoricalAccuracy", "F1Score", "Mean", "MeanAbsoluteError",
    "MeanSquaredError", "Metric", "Precision", "R2Score", "Recall", "RootMeanSquaredError",
    "SparseCategoricalAccuracy", "TopKAccuracy", "accuracy", "confusion_matrix", "get",
    "top_k_accuracy",
]
# fmt: on
