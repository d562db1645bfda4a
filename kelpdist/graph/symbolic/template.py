"""Turns an object that holds symbols into entries of a trace, which build its plain copy."""

import dataclasses
import enum
import functools
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np

from kelpdist.graph.symbolic.trace import Entry, Trace, Untraceable, entry
from kelpdist.graph.symbolic.values import SymArray, SymNumber, SymRange, span

T = TypeVar("T")
# A function that builds an object, and what to call it with.
Parts: TypeAlias = tuple[Callable[..., Any], Sequence[Any]]

_ATOMS: set[type] = {type(None), type(...), bool, int, float, str, bytes, range, type}


def holds_no_sizes(kind: type[T]) -> type[T]:
    """Mark a class whose objects are made before any trace, and so are never copied."""
    _ATOMS.add(kind)
    return kind


class Slot(NamedTuple):
    number: int


class Lifter:
    """Parts without symbols are shared by all copies. A part that occurs twice is built once."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self.holes: dict[int, None] = {}  # The slots of the symbols that it has met.
        self._done: dict[int, tuple[Any, Any]] = {}  # It holds each object, so its id stays.

    def lifted(self, thing: Any) -> Any:
        """The ``Slot`` that will hold its copy, or else its plain form, which never changes."""
        kind = type(thing)
        if kind in _ATOMS:
            return thing
        if kind is SymNumber or kind is SymArray:
            if thing.trace not in (None, self._trace):
                raise Untraceable("It holds a symbolic size of another trace.")
            if not thing.trace:
                return thing.hint
            self.holes[thing.slot] = None
            return Slot(thing.slot)
        if (done := self._done.get(id(thing))) is None:
            done = self._done[id(thing)] = thing, self._rebuilt(thing)
        return done[1]

    def share(self, thing: Any) -> None:
        """Vouch that it holds no symbol."""
        self._done[id(thing)] = thing, thing

    def slots(self, lifted: Sequence[Any]) -> tuple[int, ...]:
        return tuple([x.number if type(x) is Slot else self._trace.constant(x) for x in lifted])

    def _rebuilt(self, thing: Any) -> Any:
        if (found := self.parts_of(thing)) is None:
            return thing
        build, parts = found
        lifted = [self.lifted(part) for part in parts]
        if Slot in map(type, lifted):
            return Slot(self._record(build, self.slots(lifted)))
        is_same = all(map(lambda x, y: x is y, parts, lifted)) and type(thing) is not SymRange
        return thing if is_same else build(*lifted)

    def _record(self, build: Callable[..., Any], operands: tuple[int, ...]) -> int:
        key = "build", build, operands
        if key not in self._trace.symbols:
            self._trace.symbols[key] = self._trace.compute(build, *operands)
        return int(self._trace.symbols[key])

    def parts_of(self, thing: Any) -> Parts | None:
        """``None`` for what cannot hold a symbol. An unknown type might hide one."""
        kind = type(thing)
        if kind in _BUILT_IN:
            return _BUILT_IN[kind](thing)
        if isinstance(thing, tuple):
            return kind if hasattr(kind, "_fields") else _tuple, thing
        if isinstance(thing, (np.dtype, np.generic, enum.Enum)):
            return None
        if kind is np.ndarray and not thing.dtype.hasobject:
            return None
        if dataclasses.is_dataclass(kind):
            return kind, [getattr(thing, name) for name in _fields(kind)]
        raise Untraceable(f"It holds a {kind.__name__}, which cannot be copied for other sizes.")


def _tuple(*items: Any) -> tuple[Any, ...]:
    return items


def _list(*items: Any) -> list[Any]:
    return list(items)


def _dict(*items: Any) -> dict[Any, Any]:
    return dict(zip(items[: len(items) // 2], items[len(items) // 2 :], strict=True))


_BUILT_IN: dict[type, Callable[[Any], Parts]] = {
    tuple: lambda x: (_tuple, x),
    list: lambda x: (_list, x),
    dict: lambda x: (_dict, [*x, *x.values()]),
    slice: lambda x: (slice, (x.start, x.stop, x.step)),
    SymRange: lambda x: (span, (x.start, x.stop)),
}


@functools.cache
def _fields(kind: type) -> list[str]:
    return [field.name for field in dataclasses.fields(kind) if field.init]


class Template(Lifter, Generic[T]):
    """An object that was made under a trace, from which one can be had for other inputs."""

    def __init__(self, trace: Trace, thing: T) -> None:
        super().__init__(trace)
        self._length = len(trace.entries)
        self._entries: list[Entry] = []
        self._tuples: dict[tuple[int, ...], int] = {}
        (self._result,) = self.slots([self.lifted(thing)])
        self._done.clear()
        self._tuples.clear()

    def _record(self, build: Callable[..., Any], operands: tuple[int, ...]) -> int:
        if build is _tuple and operands in self._tuples:  # Most shapes come many times.
            return self._tuples[operands]
        slot = self._trace.new_slot(None)
        self._entries.append(entry(slot, build, operands, guard=False))
        if build is _tuple:
            self._tuples[operands] = slot
        return slot

    def values_for(self, inputs: Sequence[Any]) -> list[Any] | None:
        """What belongs in the holes. ``None`` if a guard fails."""
        slots = self._trace.replay(inputs, self._length)
        return None if slots is None else [slots[at] for at in self.holes]

    def filled(self, values: Sequence[Any]) -> T:
        """What the traced code would have made. The values may be another trace's symbols."""
        slots = self._trace.hints.copy()
        for at, value in zip(self.holes, values, strict=True):
            slots[at] = value
        for slot, build, operands, _ in self._entries:
            slots[slot] = build(*operands(slots))
        result: T = slots[self._result]
        return result
