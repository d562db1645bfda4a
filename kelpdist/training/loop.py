"""The one training loop."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from kelpdist import checks, comm, console
from kelpdist.errors import ArgumentError, CheckpointError, DataError, NonFiniteError
from kelpdist.training.batches import Batch, Batches
from kelpdist.training.callbacks import Callback
from kelpdist.training.runner import Runner
from kelpdist.training.steps import Tally

if TYPE_CHECKING:
    from kelpdist.training.model import Model

ON_NONFINITE = ("stop", "skip")
_SKIPS_TO_ANNOUNCE = 5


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
        on_nonfinite: str,
    ) -> None:
        for callback in callbacks:
            if not isinstance(callback, Callback):
                raise ArgumentError(f"{callback!r} is not an instance of kd.callbacks.Callback.")
        self.model, self.runner, self.callbacks = model, runner, callbacks
        self.batches, self.validation = batches, validation
        self._skips_nonfinite = checks.among("on_nonfinite", on_nonfinite, ON_NONFINITE) == "skip"
        self.epoch, self.epochs = epochs.start, epochs.stop
        self.batch = 0  # How many of this epoch's batches are done.
        self.batch_count: int | None = None
        self.step = self.skipped = 0
        self.tally = Tally()
        self.fetching = 0.0  # The seconds that the latest batch took to come.
        # A loader that an earlier fit has used goes on to new orders.
        self._earlier_passes = 0 if self.epoch else batches.passes_made()
        self.cleanups = ExitStack()

    @property
    def is_finished(self) -> bool:
        return self.epoch >= self.epochs or (self.model.stop_training and not self.batch)

    def run(self) -> None:
        self.model.stop_training = False
        logs: dict[str, float] = {}
        with self.cleanups:
            for callback in self.callbacks:
                callback._attach(self)
            self._tell("on_train_begin", logs)
            if self.epoch:
                self.batches.go_to_pass(self.epoch)
            self._tell("_resume")
            while not self.is_finished:
                logs = self._run_epoch()
            self._tell("on_train_end", logs)

    def _run_epoch(self) -> dict[str, float]:
        self.batch_count = self.batches.count()
        self._tell("on_epoch_begin", self.epoch, {})
        for batch in (
            () if self.model.stop_training else self._timed(self.batches.skipping(self.batch))
        ):
            self._tell("on_train_batch_begin", self.batch, {})
            self._train(batch)
            self.batch, self.step = self.batch + 1, self.step + 1
            self._tell("on_train_batch_end", self.batch - 1, self.tally.logs())
            if self.model.stop_training:
                break
            self._tell("_at_rest")
        logs = self._epoch_logs()
        self._tell("on_epoch_end", self.epoch, logs)
        self.epoch, self.batch, self.tally = self.epoch + 1, 0, Tally()
        self._tell("_at_rest")
        return logs

    def _timed(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        meter, start = comm.world().meter, time.monotonic()
        for batch in batches:
            meter.add("next batch", start, now := time.monotonic())
            self.fetching = now - start
            yield batch
            start = time.monotonic()

    def _train(self, batch: Batch) -> None:
        comm.world().steps = self.step
        try:
            self.runner.train(batch, self.tally)
        except NonFiniteError as error:
            # The run's own error leads with a node's name, which would mean nothing here.
            problem = str(error).rpartition(": ")[2]
            found = f"In step {self.step + 1} (epoch {self.epoch + 1}), {problem}."
            if not self._skips_nonfinite:
                raise NonFiniteError(
                    f"{found} The weights are as they were before it. Lower the learning rate or "
                    "clip the gradients, and look for NaN in the data; or skip such steps, with "
                    "on_nonfinite='skip' or --on-nonfinite skip."
                ) from None
            self.skipped += 1
            if self.skipped <= _SKIPS_TO_ANNOUNCE:
                last = " Further skips are only counted." * (self.skipped == _SKIPS_TO_ANNOUNCE)
                console.notice(f"{found} Skipping it.{last}")

    def _epoch_logs(self) -> dict[str, float]:
        if not self.batch and not self.model.stop_training:
            raise DataError(
                f"Epoch {self.epoch + 1} has no batches: the data has no rows, or is an iterator "
                "that was used up. Pass arrays, a list or a DataLoader."
            )
        if self.batch and not self.tally.sums:
            raise NonFiniteError(
                f"Every step of epoch {self.epoch + 1} was skipped as not finite. Lower the "
                "learning rate, and look for NaN in the data."
            )
        logs = self.tally.logs() | (
            {"skipped_steps": self.skipped} if self._skips_nonfinite else {}
        )
        if self.validation is not None:
            logs |= self.runner.evaluate(self.validation).logs("val_")
        return logs

    def _tell(self, event: str, *arguments: Any) -> None:
        for callback in self.callbacks:
            getattr(callback, event)(*arguments)

    def build(self) -> None:
        """Make all the variables that training will use, without taking a step."""
        self.runner.prepare(self.batches.peek(), training=True)

    def place(self) -> dict[str, Any]:
        """Where the training stands, for a checkpoint."""
        counts = {name: getattr(self, name) for name in ("epoch", "batch", "step", "skipped")}
        others = {"batch_count": self.batch_count, "stopped": bool(self.model.stop_training)}
        return counts | others | {"tally": dict(vars(self.tally))}

    def go_to(self, place: Mapping[str, Any]) -> None:
        self.batches.go_to_pass(self._earlier_passes + place["epoch"])
        if place["batch"] and (count := self.batches.count()) != place["batch_count"]:
            raise CheckpointError(
                f"The checkpoint stands in an epoch of {place['batch_count']} batches, but there "
                f"are now {count}. Resume with the same data and batch_size. Nothing was changed."
            )
        self.epoch, self.batch = place["epoch"], place["batch"]
        self.step, self.skipped = place["step"], place["skipped"]
        self.model.stop_training = place["stopped"]
        vars(self.tally).update(place["tally"])
