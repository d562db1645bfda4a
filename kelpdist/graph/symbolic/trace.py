"""A trace: all that some Python code computed from a few numbers, and all that it asked of them."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from operator import itemgetter
from typing import Any, NamedTuple

current_trace: ContextVar["Trace | None"] = ContextVar("trace", default=None)


class Untraceable(Exception):
    """The code must run on plain numbers."""


class Entry(NamedTuple):
    """Sets a slot to ``function(*operands(slots))``. A guard checks that the slot holds that."""

    slot: int
    function: Callable[..., Any]
    operands: Callable[[list[Any]], Sequence[Any]]
    is_guard: bool = False


def entry(slot: int, function: Callable[..., Any], operands: Sequence[int], guard: bool) -> Entry:
    only_one = slice(operands[0], operands[0] + 1)
    pick = itemgetter(*operands) if len(operands) > 1 else itemgetter(only_one)
    return Entry(slot, function, pick, guard)


class Trace:
    """Values live in numbered slots, of which the first are the inputs.

    ``hints`` has each slot's value for the inputs that the trace is recorded with.
    """

    def __init__(self, inputs: Sequence[Any]) -> None:
        self.hints = list(inputs)
        self.entries: list[Entry] = []
        self.is_recording = False
        self.symbols: dict[Hashable, Any] = {}  # So that nothing is recorded twice.
        self._latest: tuple[object, int, list[Any]] = None, 0, []
        self._integers: dict[int, int] = {}
        self._objects: dict[int, int] = {}

    @contextmanager
    def recording(self) -> Iterator[None]:
        token, self.is_recording = current_trace.set(self), True
        try:
            yield
        finally:
            self.is_recording = False
            current_trace.reset(token)

    def finish(self) -> None:
        """Nothing more will be recorded. The symbols refer to the trace, so let go of them."""
        self.symbols.clear()

    def new_slot(self, hint: Any) -> int:
        self.hints.append(hint)
        return len(self.hints) - 1

    def constant(self, value: Any) -> int:
        slots, key = (self._integers, value) if type(value) is int else (self._objects, id(value))
        if key not in slots:
            slots[key] = self.new_slot(value)
        return slots[key]

    def compute(self, function: Callable[..., Any], *operands: int) -> int:
        """The slot of the result. ``function`` must be pure."""
        return self._record(function, operands, is_guard=False)

    def guard(self, function: Callable[..., Any], *operands: int) -> Any:
        """The result itself, which every replay must then get too."""
        key = "guard", function, operands
        if key not in self.symbols or not self.is_recording:
            self.symbols[key] = self.hints[self._record(function, operands, is_guard=True)]
        return self.symbols[key]

    def _record(self, function: Callable[..., Any], operands: Sequence[int], is_guard: bool) -> int:
        if not self.is_recording:
            raise Untraceable("A symbolic size was used after its trace had ended.")
        slot = self.new_slot(function(*[self.hints[at] for at in operands]))
        self.entries.append(entry(slot, function, operands, is_guard))
        return slot

    def replay(self, inputs: Sequence[Any], length: int) -> list[Any] | None:
        """The slots after so many entries. ``None`` if the code would have taken another way."""
        latest, done, slots = self._latest  # A plan's replay goes on where its step's ended.
        if latest is not inputs or done > length:
            done, slots = 0, list(inputs)
        slots += self.hints[len(slots) :]
        self._latest = None, 0, []
        try:
            for slot, function, operands, is_guard in self.entries[done:length]:
                if not is_guard:
                    slots[slot] = function(*operands(slots))
                elif function(*operands(slots)) != slots[slot]:
                    return None
        except Exception:  # The code itself will raise it, in its own words.
            return None
        self._latest = inputs, length, slots
        return slots
