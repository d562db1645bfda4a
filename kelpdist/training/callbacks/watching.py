"""Callbacks that act when a logged figure stops improving, or reaches its best so far."""

import math
import os

from kelpdist import checks, console
from kelpdist.checkpoint.archive import PathLike
from kelpdist.errors import ArgumentError
from kelpdist.graph.dtypes import Array
from kelpdist.training.callbacks.base import Callback, Logs


class _Watcher(Callback):
    """In the mode ``"auto"``, higher is better for accuracies, and lower for losses and errors."""

    _state: tuple[str, ...] = ("best", "wait")

    def __init__(self, monitor: str, mode: str, min_delta: float = 0.0) -> None:
        self.monitor, self.min_delta = monitor, checks.non_negative("min_delta", min_delta)
        if checks.among("mode", mode, ("auto", "min", "max")) == "auto":
            mode = _natural_mode(monitor)
        self._sign = 1 if mode == "min" else -1
        self.best = self._sign * math.inf
        self.wait = 0

    def on_train_begin(self, logs: Logs) -> None:
        self.best, self.wait = self._sign * math.inf, 0

    def _improved(self, logs: Logs) -> bool:
        if self.monitor not in logs:
            needs = " Pass validation_data to fit." if self.monitor.startswith("val_") else ""
            raise ArgumentError(
                f"{type(self).__name__} watches {self.monitor!r}, but the logs hold only "
                f"{', '.join(logs)}.{checks.suggestion(self.monitor, logs) or needs}"
            )
        improved = self._sign * (logs[self.monitor] - self.best) < -self.min_delta
        self.best, self.wait = (logs[self.monitor], 0) if improved else (self.best, self.wait + 1)
        return improved


def _natural_mode(monitor: str) -> str:
    if monitor.endswith(("acc", "accuracy")):
        return "max"
    if monitor.endswith(("loss", "error", "mse", "mae", "huber", "crossentropy")):
        return "min"
    raise ArgumentError(f"Is a higher or a lower {monitor!r} better? Pass mode='max' or 'min'.")


class EarlyStopping(_Watcher):
    """Stops after ``patience`` epochs in a row that improve by no more than ``min_delta``."""

    _state = ("best", "wait", "best_weights", "best_epoch", "stopped_epoch")

    def __init__(
        self,
        monitor: str = "val_loss",
        min_delta: float = 0.0,
        patience: int = 0,
        verbose: int = 0,
        mode: str = "auto",
        *,
        restore_best_weights: bool = False,
        start_from_epoch: int = 0,
    ) -> None:
        super().__init__(monitor, mode, min_delta)
        self.patience = checks.whole_number("patience", patience, minimum=0)
        self.verbose, self.restore_best_weights = verbose, restore_best_weights
        self.start_from_epoch = start_from_epoch
        self.best_weights: list[Array] = []
        self.best_epoch = self.stopped_epoch = 0

    def on_train_begin(self, logs: Logs) -> None:
        super().on_train_begin(logs)
        self.best_weights, self.best_epoch, self.stopped_epoch = [], 0, 0

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        if epoch < self.start_from_epoch:
            return
        if self._improved(logs):
            self.best_epoch = epoch
            self.best_weights = self.model.get_weights() if self.restore_best_weights else []
        elif self.wait >= self.patience:
            self.stopped_epoch, self.model.stop_training = epoch, True
            if self.verbose:
                console.notice(f"Stopping: {self.monitor} was best in epoch {self.best_epoch + 1}.")

    def on_train_end(self, logs: Logs) -> None:
        if self.best_weights:
            self.model.set_weights(self.best_weights)


class ReduceLROnPlateau(_Watcher):
    """Multiplies the learning rate by ``factor`` after ``patience`` epochs without improvement."""

    _state = ("best", "wait", "cooldown_counter")

    def __init__(
        self,
        monitor: str = "val_loss",
        factor: float = 0.1,
        patience: int = 10,
        verbose: int = 0,
        mode: str = "auto",
        min_delta: float = 1e-4,
        cooldown: int = 0,
        min_lr: float = 0.0,
    ) -> None:
        super().__init__(monitor, mode, min_delta)
        self.factor, self.verbose = checks.fraction("factor", factor), verbose
        self.patience = checks.whole_number("patience", patience, minimum=0)
        self.cooldown = checks.whole_number("cooldown", cooldown, minimum=0)
        self.min_lr = checks.non_negative("min_lr", min_lr)
        self.cooldown_counter = 0

    def on_train_begin(self, logs: Logs) -> None:
        super().on_train_begin(logs)
        self.cooldown_counter = 0
        optimizer = self.model.optimizer
        if optimizer is not None and not isinstance(optimizer.learning_rate, float):
            raise ArgumentError("ReduceLROnPlateau needs a learning rate that is a plain number.")

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        optimizer = self.model.optimizer
        assert optimizer is not None
        rate = logs["learning_rate"] = optimizer.learning_rate
        if self.cooldown_counter:
            self.cooldown_counter, self.wait = self.cooldown_counter - 1, 0
        if self._improved(logs):
            return
        if self.cooldown_counter:
            self.wait = 0
        elif self.wait >= self.patience and rate > self.min_lr:
            optimizer.learning_rate = max(rate * self.factor, self.min_lr)
            self.cooldown_counter, self.wait = self.cooldown, 0
            if self.verbose:
                console.notice(f"The learning rate is now {optimizer.learning_rate:g}.")


class ModelCheckpoint(_Watcher):
    """Saves the model after each epoch, or only when it is the best so far.

    ``filepath`` may hold fields for the logs and the epoch, such as ``{epoch:02d}``.
    """

    def __init__(
        self,
        filepath: PathLike,
        monitor: str = "val_loss",
        verbose: int = 0,
        save_best_only: bool = False,
        save_weights_only: bool = False,
        mode: str = "auto",
    ) -> None:
        super().__init__(monitor, mode)
        self.filepath, self.verbose = os.fspath(filepath), verbose
        self.save_best_only, self.save_weights_only = save_best_only, save_weights_only

    def on_train_begin(self, logs: Logs) -> None:
        """The best so far carries over to a later ``fit``, which must not overwrite it."""

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        if self.save_best_only and not self._improved(logs):
            return
        try:
            path = self.filepath.format(epoch=epoch + 1, **logs)
        except (KeyError, IndexError, ValueError) as error:
            raise ArgumentError(
                f"Cannot fill in the path {self.filepath!r} ({error!r}). Its fields may be "
                f"epoch, {', '.join(logs)}; write a brace itself twice."
            ) from None
        (self.model.save_weights if self.save_weights_only else self.model.save)(path)
        if self.verbose:
            console.notice(f"Saved {path}.")
