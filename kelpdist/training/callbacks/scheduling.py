"""A learning rate that follows the epoch."""

from collections.abc import Callable
from typing import Any

from kelpdist.nn.unsupported import refuse_arguments
from kelpdist.training import unsupported as keras_only
from kelpdist.training.callbacks.base import Callback, Logs


class LearningRateScheduler(Callback):
    """Sets the learning rate as each epoch begins, and logs it as ``learning_rate``.

    The optimizer's own rate must be a number, not a schedule.

    Args:
        schedule: Takes the epoch, counted from 0, and the current rate, and returns the new rate.
        **unsupported: Keras's other arguments, which raise an ``UnsupportedError``.
    """

    def __init__(self, schedule: Callable[[int, float], float], **unsupported: Any) -> None:
        refuse_arguments(type(self), unsupported, keras_only.SCHEDULER)
        self.schedule = schedule

    def on_epoch_begin(self, epoch: int, logs: Logs) -> None:
        optimizer = self.model.optimizer
        assert optimizer is not None
        optimizer.learning_rate = self.schedule(epoch, optimizer.learning_rate)

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        assert self.model.optimizer is not None
        logs["learning_rate"] = self.model.optimizer.learning_rate
