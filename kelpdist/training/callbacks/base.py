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
    """Override the events you need. Setting ``self.model.stop_training`` ends the training.

    Logs are means over the epoch so far, and are the same on every rank. Decide by them, and
    never by a rank's own clock, so that all ranks decide alike.
    """

    model: Model
    params: dict[str, Any]
    _loop: Loop
    _state: tuple[str, ...] = ()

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
        """Called after ``on_train_begin``, when training resumes."""
        for name in self._state:
            setattr(self, name, state[name])

    def _resume(self) -> None:
        """Every callback has begun, and no step was made yet."""

    def _at_rest(self) -> None:
        """Every callback has seen the latest step or epoch, so this is a place to resume from."""

    def on_train_begin(self, logs: Logs) -> None: ...

    def on_epoch_begin(self, epoch: int, logs: Logs) -> None: ...

    def on_train_batch_begin(self, batch: int, logs: Logs) -> None:
        self.on_batch_begin(batch, logs)

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        self.on_batch_end(batch, logs)

    def on_batch_begin(self, batch: int, logs: Logs) -> None: ...

    def on_batch_end(self, batch: int, logs: Logs) -> None: ...

    def on_test_begin(self, logs: Logs) -> None: ...

    def on_test_end(self, logs: Logs) -> None: ...

    def on_epoch_end(self, epoch: int, logs: Logs) -> None: ...

    def on_train_end(self, logs: Logs) -> None: ...


class History(Callback):
    """What ``fit`` returns: ``history[name]`` has a value for each entry of ``epoch``."""

    _state = ("epoch", "history")

    def __init__(self) -> None:
        self.epoch: list[int] = []
        self.history: dict[str, list[float]] = {}

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        self.epoch.append(epoch)
        for name, value in logs.items():
            self.history.setdefault(name, []).append(value)
