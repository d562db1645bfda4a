"""What a callback is."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from kelpdist.errors import UnsupportedError

if TYPE_CHECKING:
    from kelpdist.training.loop import Loop
    from kelpdist.training.model import Model

Logs: TypeAlias = dict[str, float]

_EVENTS = ("train", "test", "predict", "epoch", "batch")


class Callback:
    """The base class of callbacks: override the events that you need.

    Setting ``self.model.stop_training`` ends the training. Epochs and batches count from 0.
    Logs are means over the epoch so far, and are the same on every rank. Decide by them, and
    never by a rank's own clock, so that all ranks decide alike.

    Attributes:
        model: The model that is being trained.
        params: The number of ``epochs``, and of ``steps`` in each where that is known.
    """

    model: Model
    params: dict[str, Any]
    _loop: Loop
    _state: tuple[str, ...] = ()
    # Whether `_at_rest` answers a stop request by saving. Only then does `fit` catch SIGTERM.
    _saves_on_stop = False

    def __init_subclass__(cls) -> None:
        for name in vars(cls):
            if (
                name.startswith("on_")
                and not hasattr(Callback, name)
                and name[3:].startswith(_EVENTS)
            ):
                events = ", ".join(each for each in vars(Callback) if each.startswith("on_"))
                raise UnsupportedError(
                    f"{cls.__name__}.{name} would never be called. Use: {events}."
                )

    def _attach(self, loop: Loop) -> None:
        self._loop, self.model = loop, loop.model
        self.params = {"epochs": loop.epochs, "steps": loop.batches.count()}

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint keeps of this callback: numbers, strings, arrays, lists and dicts."""
        return {name: getattr(self, name) for name in self._state}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Called after ``on_train_begin``, when training resumes.

        Args:
            state: What ``state_dict`` returned.
        """
        for name in self._state:
            setattr(self, name, state[name])

    def _resume(self) -> None:
        """Every callback has begun, and no step was made yet."""

    def _at_rest(self) -> None:
        """Every callback has seen the latest step or epoch, so this is a place to resume from."""

    def on_train_begin(self, logs: Logs) -> None:
        """Before the first epoch."""

    def on_epoch_begin(self, epoch: int, logs: Logs) -> None:
        """Before each epoch."""

    def on_train_batch_begin(self, batch: int, logs: Logs) -> None:
        """Before each step."""
        self.on_batch_begin(batch, logs)

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        """After each step, with the means of the epoch so far."""
        self.on_batch_end(batch, logs)

    def on_batch_begin(self, batch: int, logs: Logs) -> None:
        """Another name for ``on_train_batch_begin``."""

    def on_batch_end(self, batch: int, logs: Logs) -> None:
        """Another name for ``on_train_batch_end``."""

    def on_test_begin(self, logs: Logs) -> None:
        """Before each epoch's validation."""

    def on_test_end(self, logs: Logs) -> None:
        """After each epoch's validation, with its logs."""

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        """After each epoch and its validation, whose logs start with ``val_``."""

    def on_train_end(self, logs: Logs) -> None:
        """After the last epoch, with its logs."""


class History(Callback):
    """What ``fit`` returns: ``history[name]`` has a value for each entry of ``epoch``."""

    _state = ("epoch", "history")

    def __init__(self) -> None:
        self.epoch: list[int] = []
        self.history: dict[str, list[float]] = {}

    def __getstate__(self) -> dict[str, Any]:
        """A copy leaves the model behind."""
        return {name: x for name, x in vars(self).items() if name not in ("model", "_loop")}

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        self.epoch.append(epoch)
        for name, value in logs.items():
            self.history.setdefault(name, []).append(value)
