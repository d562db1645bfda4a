"""Losses: functions that give a value for each example, and Keras's classes that reduce them."""

from kelpdist.nn.losses.classes import (
    BinaryCrossentropy,
    CategoricalCrossentropy,
    Huber,
    Loss,
    LossLike,
    MeanAbsoluteError,
    MeanSquaredError,
    SparseCategoricalCrossentropy,
    get,
)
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
    "LossLike",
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
