"""Stand-ins for numbers, ranges and arrays, which record in a trace what is done with them.

None is a subclass of what it stands for, so not even C code can read one unnoticed. Arithmetic
gives another symbol. A comparison gives a plain truth value, and leaves a guard. Any other use
*pins* the symbol: it leaves a guard that holds for this one value only.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np

from kelpdist.graph.symbolic.trace import Trace, Untraceable


class Symbol:
    """Once it is pinned, it has no ``trace``, and is as good as its ``hint``."""

    __slots__ = ("hint", "slot", "trace")

    def __init__(self, trace: Trace, slot: int) -> None:
        self.trace: Trace | None = trace
        self.slot, self.hint = slot, trace.hints[slot]

    def pinned(self) -> Any:
        if trace := self.trace:
            same = _same_array if type(self) is SymArray else operator.eq
            trace.guard(same, self.slot, trace.constant(self.hint))
            self.trace = None
        return self.hint

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self.pinned(), dtype)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # numpy probes for such.
            raise AttributeError(name)
        return getattr(self.pinned(), name)

    def __index__(self) -> int:
        return operator.index(self.pinned())

    def __int__(self) -> int:
        return int(self.pinned())

    def __float__(self) -> float:
        return float(self.pinned())

    def __hash__(self) -> int:
        return hash(self.pinned())

    def __repr__(self) -> str:
        return repr(self.pinned())

    def __str__(self) -> str:
        return str(self.pinned())

    def __format__(self, spec: str) -> str:
        return format(self.pinned(), spec)


def _same_array(first: Any, second: Any) -> bool:
    return bool(first.shape == second.shape and first.tobytes() == second.tobytes())


def _derived(trace: Trace, function: Callable[..., Any], *slots: int) -> SymNumber:
    key = function, slots
    if (found := trace.symbols.get(key)) is None:
        found = trace.symbols[key] = SymNumber(trace, trace.compute(function, *slots))
    return found


def _apply(function: Callable[..., Any], first: Any, second: Any, is_guard: bool) -> Any:
    """At least one of the two is a ``SymNumber``."""
    left = right = None
    if type(first) is SymNumber and not (left := first.trace):
        first = first.hint
    if type(second) is SymNumber and not (right := second.trace):
        second = second.hint
    if not (trace := left or right):
        return function(first, second)
    if left and right and left is not right:
        raise Untraceable("Symbolic sizes of two traces have met.")
    a = first.slot if left else trace.constant(first)
    b = second.slot if right else trace.constant(second)
    return trace.guard(function, a, b) if is_guard else _derived(trace, function, a, b)


def _arithmetic(function: Callable[..., Any], neutral: int | None = None) -> tuple[Any, Any]:
    """The method and its reflection. ``neutral`` is the right operand that changes nothing."""

    def method(self: SymNumber, other: Any) -> Any:
        if type(other) not in _NUMBERS:
            return _with_another_type(function, self, other)
        if type(other) is int and other == neutral and type(self.hint) is int:
            return self
        return _apply(function, self, other, False)

    def reflected(self: SymNumber, other: Any) -> Any:
        if type(other) not in _NUMBERS:
            return _with_another_type(lambda x, y: function(y, x), self, other)
        if function is operator.add or function is operator.mul:
            return method(self, other)
        return _apply(function, other, self, False)

    return method, reflected


def _comparison(function: Callable[..., Any]) -> Any:
    def method(self: SymNumber, other: Any) -> Any:
        if type(other) not in _NUMBERS:
            return _with_another_type(function, self, other)
        return _apply(function, self, other, True)

    return method


def _with_another_type(function: Callable[..., Any], number: SymNumber, other: Any) -> Any:
    if isinstance(other, (np.ndarray, np.generic, int, float, Symbol)):
        return function(number.pinned(), other)
    return NotImplemented


def _unary(function: Callable[..., Any]) -> Any:
    def method(self: SymNumber, *others: Any) -> Any:
        if others or not self.trace:
            return function(self.pinned(), *others)
        return _derived(self.trace, function, self.slot)

    return method


class SymNumber(Symbol):
    """An ``int``, such as a size, or a ``float``."""

    __slots__ = ()
    __array_ufunc__ = None  # Makes `array * symbol` come to `__rmul__`.
    __hash__ = Symbol.__hash__

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # For `isinstance`.
        return type(self.hint)

    __add__, __radd__ = _arithmetic(operator.add, 0)
    __sub__, __rsub__ = _arithmetic(operator.sub, 0)
    __mul__, __rmul__ = _arithmetic(operator.mul, 1)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv, 1)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv)
    __mod__, __rmod__ = _arithmetic(operator.mod)
    __lshift__, __rlshift__ = _arithmetic(operator.lshift, 0)
    __rshift__, __rrshift__ = _arithmetic(operator.rshift, 0)
    __and__, __rand__ = _arithmetic(operator.and_)
    __or__, __ror__ = _arithmetic(operator.or_)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
    __neg__, __abs__ = _unary(operator.neg), _unary(abs)
    __ceil__, __floor__, __round__ = _unary(math.ceil), _unary(math.floor), _unary(round)
    bit_length = _unary(int.bit_length)

    def __pow__(self, other: Any) -> Any:  # The result's type depends on the values.
        return self.pinned() ** other

    def __rpow__(self, other: Any) -> Any:
        return other ** self.pinned()

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __eq__(self, other: Any) -> Any:
        if type(other) not in _NUMBERS:
            return _with_another_type(operator.eq, self, other)
        is_open = type(other) is SymNumber and other.trace
        if is_open and self.trace is other.trace and self.slot == other.slot:
            return self.hint == other.hint
        if not _apply(operator.eq, self, other, True):
            return False
        # From here on the two are one, which keeps the trace short.
        if type(self.hint) is int and type(other.hint if is_open else other) is int:
            if is_open and self.trace:
                self.slot = other.slot = min(self.slot, other.slot)
            else:
                (other if is_open else self).trace = None
        return True

    def __ne__(self, other: Any) -> Any:
        equal = self.__eq__(other)
        return equal if equal is NotImplemented else equal ^ True

    def __bool__(self) -> bool:
        return bool(self != 0)


_NUMBERS = {int, bool, float, SymNumber}


def _on_the_array(function: Callable[..., Any]) -> Any:
    return lambda self, *others: function(self.pinned(), *others)


class SymArray(Symbol):
    """The value of a constant that follows from sizes. ``items`` has its elements, if known."""

    __slots__ = ("dtype", "items", "ndim", "shape")
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, trace: Trace, slot: int, shape: tuple[int, ...], items: Any = None) -> None:
        super().__init__(trace, slot)
        self.shape, self.ndim, self.dtype, self.items = shape, len(shape), self.hint.dtype, items

    __eq__, __ne__ = _on_the_array(operator.eq), _on_the_array(operator.ne)
    __bool__, __len__, __iter__ = _on_the_array(bool), _on_the_array(len), _on_the_array(iter)
    __getitem__ = _on_the_array(operator.getitem)


class SymRange:
    """A ``range`` in steps of 1. Python's ``len`` must pin it, but ``length`` need not."""

    __slots__ = ("start", "stop")
    step = 1

    def __init__(self, start: int, stop: int) -> None:
        self.start, self.stop = start, stop

    def pinned(self) -> range:
        return range(self.start, self.stop)

    def __bool__(self) -> bool:
        return self.start < self.stop

    def __len__(self) -> int:
        return max(operator.index(self.stop - self.start), 0)

    def __iter__(self) -> Iterator[int]:
        return iter(self.pinned())

    def __contains__(self, number: int) -> bool:
        return self.start <= number < self.stop if isinstance(number, int) else number in iter(self)

    def __getitem__(self, key: Any) -> Any:
        return self.pinned()[key]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, (range, SymRange)):
            return NotImplemented
        if other.step != 1:
            return self.pinned() == other
        return (self.start, self.stop) == (other.start, other.stop) or not (self or other)

    def __hash__(self) -> int:
        return hash(self.pinned())

    def __repr__(self) -> str:
        return repr(self.pinned())


def span(start: Any, stop: Any) -> range:
    """``range(start, stop)``"""
    is_plain = type(start) is not SymNumber and type(stop) is not SymNumber
    return range(start, stop) if is_plain else cast(range, SymRange(start, stop))
