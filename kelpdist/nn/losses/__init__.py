"""Losses, as functions of tensors and as classes for ``Model.compile``.

The functions take labels and predictions, and give a value for each element or row. The classes
have Keras's names: they give one value for the last axis, and then reduce over the whole batch.

- The cross-entropy functions take logits. The classes take probabilities unless ``from_logits``.
  After a final sigmoid or softmax they use its logits; other probabilities are kept 1e-7 away from
  0 and 1.
- Labels never broadcast. ``(N,)`` against ``(N, 1)`` is an error in a function, and a class pairs
  the rows. A class number out of range is an error.
- A sample weight of 0 masks its value. In ``fit``, a masked place may hold NaN or a label such as
  -1. In a loss that you build yourself it needs a valid label, such as 0: a masked NaN stays out of
  the loss, but reaches the gradient.
"""

from kelpdist.nn.losses.classes import (
    BinaryCrossentropy,
    CategoricalCrossentropy,
    Huber,
    Loss,
    MeanAbsoluteError,
    MeanSquaredError,
    SparseCategoricalCrossentropy,
    get,
)
from kelpdist.nn.losses.classes import LossLike as LossLike
from kelpdist.nn.losses.functions import (
    absolute_error,
    huber_error,
    sigmoid_cross_entropy,
    softmax_cross_entropy,
    squared_error,
)
from kelpdist.nn.losses.sampled import sampled_softmax_cross_entropy
from kelpdist.nn.losses.weighting import weighted_mean

__all__ = [
    "BinaryCrossentropy",
    "CategoricalCrossentropy",
    "Huber",
    "Loss",
    "MeanAbsoluteError",
    "MeanSquaredError",
    "SparseCategoricalCrossentropy",
    "absolute_error",
    "get",
    "huber_error",
    "sampled_softmax_cross_entropy",
    "sigmoid_cross_entropy",
    "softmax_cross_entropy",
    "squared_error",
    "weighted_mean",
]
