"""Callbacks that act when a logged figure stops improving, or reaches its best so far."""

import math
import os
from typing import Any, Literal, TypeAlias

from kelpdist import checks, console
from kelpdist.checkpoint.archive import PathLike
from kelpdist.errors import ArgumentError
from kelpdist.graph.dtypes import Array
from kelpdist.nn.unsupported import refuse_arguments
from kelpdist.training import unsupported as keras_only
from kelpdist.training.callbacks.base import Callback, Logs

Mode: TypeAlias = Literal["auto", "min", "max"]


class _Watcher(Callback):
    """Keeps the best value of a log, and counts the epochs since it was reached."""

    _state: tuple[str, ...] = ("best", "wait")

    def __init__(self, monitor: str, mode: Mode, min_delta: float = 0.0) -> None:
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


def _natural_mode(monitor: str) -> Mode:
    if monitor.lower().endswith(
        ("acc", "accuracy", "auc", "precision", "recall", "f1_score", "r2_score")
    ):
        return "max"
    if monitor.endswith(("loss", "error", "mse", "mae", "huber", "crossentropy")):
        return "min"
    raise ArgumentError(f"Is a higher or a lower {monitor!r} better? Pass mode='max' or 'min'.")


class EarlyStopping(_Watcher):
    """Stops training when a logged figure has stopped improving.

    Args:
        monitor: The log to watch.
        min_delta: An epoch improves only if it beats the best value by more than this.
        patience: Stop after this many epochs in a row without improvement; 0 acts as 1.
        verbose: If not 0, say why training stops.
        mode: Whether a lower (``"min"``) or a higher (``"max"``) value is better. ``"auto"``
            knows losses, errors and our metrics by their names, and refuses any other log.
        restore_best_weights: When ``fit`` ends, early or not, go back to the best epoch's weights.
        start_from_epoch: Ignore this many epochs at the start.
        **unsupported: Keras's other arguments, which raise an ``UnsupportedError``.

    Attributes:
        best: The best value so far.
        best_epoch: The epoch that reached it, counted from 0.
        stopped_epoch: The epoch after which training was stopped, or 0 if it was not.
    """

    _state = ("best", "wait", "best_weights", "best_epoch", "stopped_epoch")

    def __init__(
        self,
        monitor: str = "val_loss",
        min_delta: float = 0.0,
        patience: int = 0,
        verbose: int = 0,
        mode: Mode = "auto",
        *,
        restore_best_weights: bool = False,
        start_from_epoch: int = 0,
        **unsupported: Any,
    ) -> None:
        refuse_arguments(type(self), unsupported, keras_only.EARLY_STOPPING)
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
    """Lowers the learning rate when a logged figure has stopped improving.

    The optimizer's rate must be a number, not a schedule. It is logged as ``learning_rate``.

    Args:
        monitor: The log to watch.
        factor: What the rate is multiplied by; below 1.
        patience: Lower the rate after this many epochs in a row without improvement.
        verbose: If not 0, print each new rate.
        mode: Whether a lower or a higher value is better, as in ``EarlyStopping``.
        min_delta: An epoch improves only if it beats the best value by more than this.
        cooldown: The epochs to wait after a change before ``patience`` counts again.
        min_lr: The rate is never lowered below this.
    """

    _state = ("best", "wait", "cooldown_counter")

    def __init__(
        self,
        monitor: str = "val_loss",
        factor: float = 0.1,
        patience: int = 10,
        verbose: int = 0,
        mode: Mode = "auto",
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

    To resume an interrupted training, use ``Checkpoint``, which also saves the optimizer's state.

    Args:
        filepath: The file to write. It may hold fields for the logs and for the epoch, counted
            from 1, as in ``"model-{epoch:02d}-{val_loss:.2f}.safetensors"``.
        monitor: The log that decides which model is the best.
        verbose: If not 0, print the name of each saved file.
        save_best_only: Save only when ``monitor`` improves. The best value carries over to a later
            ``fit`` with the same callback.
        save_weights_only: Save with ``Model.save_weights`` instead of ``Model.save``.
        mode: Whether a lower or a higher value is better, as in ``EarlyStopping``.
        **unsupported: Keras's other arguments, which raise an ``UnsupportedError``.
    """

    def __init__(
        self,
        filepath: PathLike,
        monitor: str = "val_loss",
        verbose: int = 0,
        save_best_only: bool = False,
        save_weights_only: bool = False,
        mode: Mode = "auto",
        **unsupported: Any,
    ) -> None:
        refuse_arguments(type(self), unsupported, keras_only.MODEL_CHECKPOINT)
        super().__init__(monitor, mode)
        self.filepath, self.verbose = os.fspath(filepath), verbose
        self.save_best_only, self.save_weights_only = save_best_only, save_weights_only

    def on_train_begin(self, logs: Logs) -> None:
        pass  # The best value is kept, so that a later fit does not overwrite a better model.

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
