"""The one training loop."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from kelpdist.errors import ArgumentError, DataError
from kelpdist.training.batches import Batches
from kelpdist.training.callbacks import Callback
from kelpdist.training.runner import Runner
from kelpdist.training.steps import Tally

if TYPE_CHECKING:
    from kelpdist.training.model import Model


class Loop:
    """Every rank runs it whole. All see the same logs, so all decide alike when to stop."""

    def __init__(
        self,
        model: Model,
        runner: Runner,
        batches: Batches,
        validation: Batches | None,
        epochs: range,
        callbacks: Sequence[Callback],
    ) -> None:
        for callback in callbacks:
            if not isinstance(callback, Callback):
                raise ArgumentError(f"{callback!r} is not an instance of kd.callbacks.Callback.")
        self.model, self.runner, self.callbacks = model, runner, callbacks
        self.batches, self.validation = batches, validation
        self.epoch, self.epochs = epochs.start, epochs.stop
        self.batch = 0  # How many of this epoch's batches are done.
        self.batch_count: int | None = None
        self.step = 0
        self.tally = Tally()

    def run(self) -> None:
        self.model.stop_training = False
        for callback in self.callbacks:
            callback.attach(self)
        logs: dict[str, float] = {}
        self._tell("on_train_begin", logs)
        if self.epoch:
            self.batches.go_to_epoch(self.epoch)
        while self.epoch < self.epochs and not self.model.stop_training:
            logs = self._run_epoch()
        self._tell("on_train_end", logs)

    def _run_epoch(self) -> dict[str, float]:
        self.batch_count = self.batches.count()
        self._tell("on_epoch_begin", self.epoch, {})
        for batch in self.batches.skipping(self.batch):
            self._tell("on_train_batch_begin", self.batch, {})
            self.runner.train(batch, self.tally)
            self.batch, self.step = self.batch + 1, self.step + 1
            self._tell("on_train_batch_end", self.batch - 1, self.tally.logs())
            if self.model.stop_training:
                break
        if not self.batch:
            raise DataError(
                f"Epoch {self.epoch + 1} has no batches: the data has no rows, or is an iterator "
                "that was used up. Pass arrays, a list or a DataLoader."
            )
        logs = self.tally.logs()
        if self.validation is not None:
            logs |= self.runner.evaluate(self.validation).logs("val_")
        self._tell("on_epoch_end", self.epoch, logs)
        self.epoch, self.batch, self.tally = self.epoch + 1, 0, Tally()
        return logs

    def _tell(self, event: str, *arguments: Any) -> None:
        for callback in self.callbacks:
            getattr(callback, event)(*arguments)
