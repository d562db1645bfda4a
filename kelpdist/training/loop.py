"""The one training loop."""

from __future__ import annotations

import math
import signal
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from kelpdist import checks, comm, console
from kelpdist.errors import ArgumentError, CheckpointError, DataError, GraphError, NonFiniteError
from kelpdist.memory import limits
from kelpdist.runtime.distributed.job_state import job_state
from kelpdist.training import stopping
from kelpdist.training.batches import Batch, Batches
from kelpdist.training.callbacks import Callback
from kelpdist.training.runner import NOT_COMPILED, Runner
from kelpdist.training.tally import Tally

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
        # Where the data stood when this epoch began; `None` between epochs.
        self._order: dict[str, int] | None = None
        self.cleanups = ExitStack()

    @property
    def is_finished(self) -> bool:
        return self.epoch >= self.epochs or (self.model.stop_training and not self.batch)

    @limits.explaining()
    def run(self) -> None:
        if self.model.optimizer is None:
            raise GraphError(NOT_COMPILED)
        self.model.stop_training = False
        self.runner.warn_of_changes_since_compile()
        logs: dict[str, float] = {}
        world, can_save = comm.world(), any(each._saves_on_stop for each in self.callbacks)
        counting = job_state(world).steps_counted_by(lambda: self.step)
        with self.cleanups, counting, stopping.on_signals(world, can_save):
            self.cleanups.callback(self.batches.close)
            for callback in self.callbacks:
                callback._attach(self)
            self._tell("on_train_begin", logs)
            if self.epoch:
                self.batches.go_to({"epoch": self.epoch})
            self._tell("_resume")
            while not self.is_finished:
                logs = self._run_epoch()
            self._mention_unfinished_step()
            self.model.optimizer.finalize_variable_values(self.model.weights)
            self._tell("on_train_end", logs)
            if reason := stopping.unanswered_signal(world):
                raise stopping.paused(reason, self.step) if can_save else KeyboardInterrupt

    def _mention_unfinished_step(self) -> None:
        optimizer = self.model.optimizer
        if optimizer is not None and (waiting := optimizer._waiting_micro_batches()):
            console.notice_once(
                f"The last {waiting} of the batches did not change the weights, as a step takes "
                f"{optimizer.gradient_accumulation_steps} (gradient_accumulation_steps). Their "
                "gradients are kept, and count if this optimizer trains on."
            )

    def _begin_epoch(self) -> None:
        self._order = self.batches.begin_pass(self.epoch)
        self.batch_count = self.batches.count()
        self._tell("on_epoch_begin", self.epoch, {})

    def _rest(self) -> None:
        self._tell("_at_rest")
        if stopping.agreed(comm.world()) == signal.SIGINT and not self.is_finished:
            raise KeyboardInterrupt

    def _run_epoch(self) -> dict[str, float]:
        if self._order is None:
            self._begin_epoch()
        for batch in (
            () if self.model.stop_training else self._timed(self.batches.skipping(self.batch))
        ):
            self._tell("on_train_batch_begin", self.batch, {})
            self._train(batch)
            self.batch, self.step = self.batch + 1, self.step + 1
            self._tell(
                "on_train_batch_end", self.batch - 1, self.tally.logs() or {"loss": math.nan}
            )
            if self.model.stop_training:
                break
            self._rest()
        logs = self._epoch_logs()
        self._tell("on_epoch_end", self.epoch, logs)
        self.epoch, self.batch, self.tally = self.epoch + 1, 0, Tally()
        self._order = None
        self._rest()
        return logs

    def _timed(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        meter, start = comm.world().meter, time.monotonic()
        for batch in batches:
            meter.add("next batch", start, now := time.monotonic())
            self.fetching = now - start
            yield batch
            start = time.monotonic()

    def _train(self, batch: Batch) -> None:
        try:
            if self.runner.train(batch, self.tally) and self.batches.is_one_batch_of_arrays:
                self.model.stop_training = True
        except NonFiniteError as error:
            # The run's own error leads with a node's name, which would mean nothing here.
            problem = str(error).rpartition(": ")[2]
            found = f"In step {self.step + 1} (epoch {self.epoch + 1}), {problem}."
            if not (self._skips_nonfinite and self.skipped):  # A replay is slow.
                found += f" {self.runner.origin_of_nonfinite(batch)}"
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
        if self.batch and self.tally.is_empty:
            raise NonFiniteError(
                f"Every step of epoch {self.epoch + 1} was skipped as not finite. Lower the "
                "learning rate, and look for NaN in the data."
            )
        logs = self.tally.logs() | (
            {"skipped_steps": self.skipped} if self._skips_nonfinite else {}
        )
        if self.validation is not None:
            self._tell("on_test_begin", {})
            found = self.runner.evaluate(self.validation)
            self._tell("on_test_end", found.logs())
            logs |= found.logs("val_")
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
        others: dict[str, Any] = {"batch_count": self.batch_count}
        others["stopped"] = bool(self.model.stop_training)
        if self.validation is not None:  # Its examples may be random too.
            others["validation order"] = self.validation.order()
        return (
            counts
            | others
            | {"tally": dict(vars(self.tally)), "order": self._order or self.batches.order()}
        )

    def go_to(self, place: Mapping[str, Any]) -> None:
        """Restore all other state after this, as it undoes what ``on_epoch_begin`` does again."""
        if self.validation is not None and (order := place.get("validation order")):
            self.validation.go_to(order)
        self.batches.go_to({"epoch": place["epoch"], **place.get("order", {})})
        if place["batch"] and (count := self.batches.count()) != place["batch_count"]:
            raise CheckpointError(
                f"The checkpoint stands in an epoch of {place['batch_count']} batches, but there "
                f"are now {count}. Resume with the same data and batch_size. Nothing was changed."
            )
        self.epoch, self.batch = place["epoch"], place["batch"]
        self.step, self.skipped = place["step"], place["skipped"]
        self.model.stop_training = place["stopped"]
        vars(self.tally).update(place["tally"])
        if self.batch:
            self._begin_epoch()
