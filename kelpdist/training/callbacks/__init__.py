"""Callbacks for ``Model.fit``, with Keras's names. They run on every rank, on global metrics."""

from kelpdist.training.callbacks.averaging import SwapEMAWeights
from kelpdist.training.callbacks.base import Callback, History
from kelpdist.training.callbacks.logging import JSONLogger, TensorBoard
from kelpdist.training.callbacks.resuming import Checkpoint
from kelpdist.training.callbacks.scheduling import LearningRateScheduler
from kelpdist.training.callbacks.timing import Timing
from kelpdist.training.callbacks.watching import EarlyStopping, ModelCheckpoint, ReduceLROnPlateau

__all__ = [
    "Callback",
    "Checkpoint",
    "EarlyStopping",
    "History",
    "JSONLogger",
    "LearningRateScheduler",
    "ModelCheckpoint",
    "ReduceLROnPlateau",
    "SwapEMAWeights",
    "TensorBoard",
    "Timing",
]
