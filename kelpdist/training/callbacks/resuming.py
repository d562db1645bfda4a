"""The callback that lets ``fit`` go on where an earlier job stopped."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from kelpdist import checks, comm, console, locks
from kelpdist.checkpoint import archive, folder, snapshot
from kelpdist.checkpoint.archive import Archive, PathLike
from kelpdist.errors import CheckpointError, NonFiniteError
from kelpdist.memory.streaming import streamed
from kelpdist.ops import Variable
from kelpdist.optimizers import LBFGS, Optimizer
from kelpdist.runtime.distributed import partitions, rendezvous
from kelpdist.runtime.distributed.job_state import job_state
from kelpdist.training import stopping
from kelpdist.training.callbacks.base import Callback, Logs
from kelpdist.training.data_identity import checksum

_SERIES = "step"
_OWNERS = {"weights": "model", "optimizer": "optimizer", "others": "model's train_step"}
# After epochs so short that saving each would cost more than this, some saves are left out.
_SHARE_OF_TIME = 0.002


class Checkpoint(Callback):
    """Saves all of the training's state in ``directory``, and resumes from there if it can.

    It saves after each epoch, and at the intervals below. On SIGTERM, SIGUSR1 or Ctrl-C, or at the
    time limit, all ranks finish one and the same step, save, and exit.

    A checkpoint holds the weights, the optimizers' state, the random counters, the place in the
    epoch, the logs and metrics so far and the callbacks' state. Weights that are not finite are
    never saved. Resuming is refused with another model, optimizer, first learning rate, batch
    size, precision or data.

    Args:
        directory: The folder for the checkpoints. Only one job at a time can train in it.
        every: Also save every so many steps. Without it, very short epochs are passed over, so
            that saving stays cheap.
        every_seconds: Also save when this much time has passed since the last save.
        max_to_keep: How many checkpoints to keep. ``None`` or 0 keeps all.
        time_limit: Stop this many seconds after the callback was made, with exit status 75.
        settings: Values of your own that decide the result. Resuming with others is refused.
        check_data: Whether to refuse other data, for training or validation. Arrays are compared
            whole, a loader's data set by a few examples, and a generator not at all.
    """

    _saves_on_stop = True

    def __init__(
        self,
        directory: PathLike,
        *,
        every: int | None = None,
        every_seconds: float | None = 60,
        max_to_keep: int | None = 3,
        time_limit: float | None = None,
        settings: Mapping[str, Any] | None = None,
        check_data: bool = True,
    ) -> None:
        self.directory, self.settings = Path(directory), dict(settings or {})
        self._checks_data = check_data
        self._every = None if every is None else checks.whole_number("every", every)
        self._seconds = _seconds("every_seconds", every_seconds)
        self._keep = checks.whole_number("max_to_keep", max_to_keep or 0, minimum=0)
        self._deadline = time.monotonic() + _seconds("time_limit", time_limit)

    def on_train_begin(self, logs: Logs) -> None:
        self._world, self._saved_at = comm.world(), time.monotonic()
        self._affordable_at = self._saved_at
        self._own_settings = {
            name if held == "optimizer" else f"{name} of {held}": value
            for held, optimizer in self._optimizers().items()
            for name, value in optimizer._settings().items()
        } | self._loop.batches.settings()
        self._own_settings["precision"] = self._loop.runner.precision
        data = {"training": self._loop.batches, "validation": self._loop.validation}
        self._data = {use: checksum(data[use]) for use in data if self._checks_data}
        with rendezvous.call(self._world, "fit with a Checkpoint") as ranks:
            found = snapshot.on_rank_zero(ranks, lambda: self._open(self._loop.cleanups))
            self._found = snapshot.outline(ranks, found)

    def _open(self, cleanups: ExitStack) -> Archive | None:
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
            risk = "see to it yourself that only one job trains there"
            cleanups.enter_context(locks.holding(self.directory / ".lock", risk, timeout=2))
        except TimeoutError:
            raise CheckpointError(
                f"Another job is training in {self.directory}. Wait for it to end, or choose "
                "another folder."
            ) from None
        except OSError as error:
            raise archive.cannot_write(self.directory, error) from None
        if (found := folder.newest(self.directory, _SERIES)) is None:
            return None
        path, stored = found
        if "optimizer" not in stored.details:
            raise CheckpointError(f"{path} was not saved by fit. Choose another folder.")
        self._refuse_conflicts(snapshot.state_of(stored))
        return stored

    def _refuse_conflicts(self, state: Mapping[str, Any]) -> None:
        own = {"precision": "float32", **state.get("own settings", {})}  # Older ones name none.
        # The user's names for a setting, such as a flag's, say it best.
        changed = _changes(state["settings"], self.settings) or _changes(own, self._own_settings)
        changed = changed or [
            f"the {use} data has changed (to allow that, pass check_data=False)"
            for use, before in state.get("data", {}).items()
            if before and self._data.get(use) not in (None, before)
        ]
        place = state["place"]
        if (begun := place["epoch"] + bool(place["batch"])) > self._loop.epochs:
            changed.append(f"it is past epoch {begun - 1}, and epochs is now {self._loop.epochs}")
        if changed:
            raise CheckpointError(
                f"Cannot resume the run in {self.directory}: {'; '.join(changed)}. Go on with the "
                "settings as they were, or choose another folder: each training needs its own. "
                "Nothing was changed."
            )

    def _resume(self) -> None:
        stored, self._found, loop = self._found, None, self._loop
        if stored is None:
            return
        state = snapshot.state_of(stored)
        loop.build()
        pairs: list[tuple[str, Variable]] = []
        for kind, variables in self._variables().items():
            if len(names := stored.details.get(kind, [])) != len(variables):
                raise CheckpointError(
                    f"The checkpoint in {self.directory} holds {len(names)} variables of the "
                    f"{_OWNERS[kind]}, which now has {len(variables)}. "
                    "Build it as it was, or choose another folder. Nothing was changed."
                )
            pairs += zip(names, variables, strict=True)
        snapshot.check_fit(f"the checkpoint in {self.directory}", stored, pairs)
        loop.go_to(state["place"])
        with rendezvous.call(self._world, "resuming from a Checkpoint") as ranks:
            snapshot.assign(ranks, stored, pairs)
        snapshot.restore_random_counters(loop.runner.graph, stored)
        for name, callback in self._with_state().items():
            if name in state["callbacks"]:
                callback.load_state_dict(state["callbacks"][name])
        if loop.is_finished:
            console.notice(f"The training in {self.directory} has ended, at step {loop.step}.")
        else:
            console.notice(f"Resuming after step {loop.step}, in epoch {loop.epoch + 1}.")

    def _at_rest(self) -> None:
        loop, job, now = self._loop, job_state(self._world), time.monotonic()
        reason = stopping.agreed(self._world, time_is_up=now >= self._deadline)
        is_late = now - self._saved_at >= self._seconds
        # Rank 0 saves alone and by its own clock; but if it needs the others, a step later.
        if is_late and partitions.any_scattered(self.model.weights):
            job.save_request, is_late = True, False
        if reason or self._is_due(now) or is_late or job.agreed_save:
            with partitions.gathered(v for each in self._variables().values() for v in each):
                self._save()
            self._saved_at = time.monotonic()
            self._affordable_at = self._saved_at + (self._saved_at - now) / _SHARE_OF_TIME
            job.save_request = job.agreed_save = False
        if reason and not loop.is_finished:
            raise stopping.paused(reason, loop.step)

    def _is_due(self, now: float) -> bool:
        loop = self._loop
        if loop.batch:
            return self._every is not None and loop.step % self._every == 0
        if self._every or loop.is_finished or now >= self._affordable_at:
            return True
        # A save that needs all ranks cannot go by one's clock, so it is made after each epoch.
        return partitions.any_scattered(self.model.weights)

    def _save(self) -> None:
        if self._world.rank != 0:
            return
        loop, groups = self._loop, self._variables()
        state = {
            "settings": self.settings,
            "own settings": self._own_settings,
            "data": self._data,
            "place": loop.place(),
            "callbacks": {name: each.state_dict() for name, each in self._with_state().items()},
        }
        named = {f"{kind}/{at}/{v.name}": v for kind in groups for at, v in enumerate(groups[kind])}
        names = {kind: [name for name in named if name.startswith(kind)] for kind in groups}
        taken = snapshot.take(loop.runner.graph, named, state, **names)
        for name, variable in named.items():
            pieces = streamed(taken.arrays[name]).pieces()
            if not all(
                (np.isfinite(x) if variable.trainable else ~np.isnan(x)).all() for x in pieces
            ):
                raise NonFiniteError(
                    f"After step {loop.step}, {variable.label} is not finite, so it is not saved "
                    "over the earlier checkpoints. Lower the learning rate."
                )
        path = folder.file_of(self.directory / f"{_SERIES}-{loop.step}")
        folder.add(path, taken, _SERIES, self._keep)

    def _variables(self) -> dict[str, list[Variable]]:
        assert self.model.optimizer is not None
        own = {"weights": self.model.weights, "optimizer": self.model.optimizer.variables}
        return own | {"others": self._loop.runner.other_variables()}

    def _optimizers(self) -> dict[str, Optimizer]:
        """The compiled one, and any others that the model holds, by attribute."""
        return {name: x for name, x in vars(self.model).items() if isinstance(x, Optimizer)}

    def _with_state(self) -> dict[str, Callback | LBFGS]:
        optimizers = {name: x for name, x in self._optimizers().items() if isinstance(x, LBFGS)}
        return {**self._callbacks(), **optimizers}

    def _callbacks(self) -> dict[str, Callback]:
        """By class and number among their class, so that others may come and go."""
        seen: Counter[str] = Counter()
        named = {}
        for callback in self._loop.callbacks:
            seen[kind := type(callback).__name__] += 1
            named[f"{kind} {seen[kind]}"] = callback
        return named


def _changes(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    differing = (name for name in now if name in before and before[name] != now[name])
    return [f"{name} was {before[name]}, and is now {now[name]}" for name in differing]


def _seconds(name: str, value: float | None) -> float:
    return math.inf if value is None else checks.positive(name, value)
