"""Symbolic sizes with guards, as in PyTorch's dynamic shapes, so that a plan serves many shapes.

The compiler is written for plain integers. To make a template, it runs once on stand-ins that
record each sum and each branch in a trace. For other sizes that take the same branches, a replay
of the trace gives what the compiler would have given, and costs far less.

Code that knows nothing of this is still right: it may only pin a size, so that the template serves
fewer shapes. Hashing a size does that, and so do ``range``, ``len``, ``int``, ``math.gcd``, numpy
and formatting. These functions do the same without pinning, and take plain numbers too.
"""

import functools
import math
import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, ParamSpec, TypeVar, cast

import numpy as np

from kelpdist.graph.dtypes import Array, DType
from kelpdist.graph.symbolic.template import Lifter, Slot
from kelpdist.graph.symbolic.trace import Trace, current_trace
from kelpdist.graph.symbolic.values import SymArray, SymNumber, SymRange
from kelpdist.graph.symbolic.values import span as span

P = ParamSpec("P")
T = TypeVar("T")

# By what factor a size may differ from the one that a heuristic saw.
_DRIFT = 16
_MOST_ITEMS = 64


def opaque(function: Callable[P, T]) -> Callable[P, T]:
    """Mark a pure function of positional arguments, which a replay then simply calls again.

    Its own branches and loops leave no guards. It may return numbers, ranges and arrays, and
    tuples and lists of those.
    """

    @functools.wraps(function)
    def recorded(*arguments: Any) -> Any:
        if (trace := current_trace.get()) is None:
            return function(*arguments)  # type: ignore[call-arg]
        lifter = Lifter(trace)
        lifted = [lifter.lifted(each) for each in arguments]
        if Slot not in map(type, lifted):
            return function(*lifted)  # type: ignore[call-arg]
        return _result(trace, function, *lifter.slots(lifted))

    return cast(Callable[P, T], recorded)


def _result(trace: Trace, function: Callable[..., Any], *operands: int) -> Any:
    key = "call", function, operands
    if key not in trace.symbols:
        token = current_trace.set(None)
        try:
            slot = trace.compute(function, *operands)
        finally:
            current_trace.reset(token)
        trace.symbols[key] = symbol_for(trace, slot)
    return trace.symbols[key]


def symbol_for(trace: Trace, slot: int) -> Any:
    """What stands for the value in a slot, whatever its type."""

    def part(get: Callable[..., Any], key: Any) -> Any:
        return symbol_for(trace, trace.compute(get, slot, trace.constant(key)))

    value, kind = trace.hints[slot], trace.guard(type, slot)
    if kind in (int, float):
        return SymNumber(trace, slot)
    if kind is np.ndarray:
        trace.guard(getattr, slot, trace.constant("dtype"))
        return SymArray(trace, slot, part(getattr, "shape"))
    if kind is range and part(getattr, "step") == 1:
        return SymRange(part(getattr, "start"), part(getattr, "stop"))
    if isinstance(value, (tuple, list)):
        items = [part(operator.getitem, at) for at in range(trace.guard(len, slot))]
        return kind(*items) if hasattr(kind, "_fields") else kind(items)
    trace.guard(operator.eq, slot, trace.constant(value))
    return value


def estimate(size: Any) -> int:
    """For a choice that changes only the speed: a plain number that is near the size."""
    if type(size) is SymNumber and (trace := size.trace):
        trace.guard(_is_near, size.slot, trace.constant(size.hint))
    return int(hint(size))


def _is_near(size: int, other: int) -> bool:
    return size <= _DRIFT * other and other <= _DRIFT * size


def surely_equal(first: int, second: int) -> bool:
    """For an optimization that needs equality: sizes that differ now count as always different."""
    return hint(first) == hint(second) and first == second


def all_surely_equal(first: Sequence[int], second: Sequence[int]) -> bool:
    if current_trace.get() is not None and list(map(hint, first)) != list(map(hint, second)):
        return False
    return first == second


def hint(size: Any) -> Any:
    """The present value, with no guard at all: for a message, or to pass over an optimization."""
    return size.hint if type(size) is SymNumber else size


def as_key(value: Hashable) -> Hashable:
    """For a part of a dict's key that may hold sizes. Those are then compared, and not hashed."""
    return value if current_trace.get() is None else _Unhashed(value)


@dataclass(frozen=True)
class _Unhashed:
    value: object = field(hash=False)


gcd = opaque(math.gcd)


def length(numbers: range) -> int:
    """``len(numbers)``"""
    return len(numbers) if type(numbers) is range else max(numbers.stop - numbers.start, 0)


def picked(size: int, cut: slice) -> tuple[int, int, int]:
    """The start, the step and the length of ``range(size)[cut]``."""
    if cut.step is not None and cut.step != 1:
        return _picked(size, cut)
    start = 0 if cut.start is None else _within(size, cut.start)
    stop = size if cut.stop is None else _within(size, cut.stop)
    return start, 1, max(stop - start, 0)


def _within(size: int, index: int) -> int:
    return max(index + size, 0) if index < 0 else min(index, size)


@opaque
def _picked(size: int, cut: slice) -> tuple[int, int, int]:
    numbers = range(size)[cut]
    return numbers.start, numbers.step, len(numbers)


def is_symbolic(value: object) -> bool:
    return type(value) in (SymNumber, SymArray) and cast(SymNumber, value).trace is not None


def with_shape(values: Any, shape: tuple[int, ...]) -> Array:
    """An opaque function's result, whose shape is known to be this."""
    if type(values) is SymArray:
        values.shape = shape
    return cast(Array, values)


def has_items(values: Any) -> bool:
    """Whether it is a few integers, each of which is known by itself, as in a shape."""
    if type(values) is SymArray:
        return values.items is not None
    return bool(values.dtype.kind == "i" and values.size <= _MOST_ITEMS)


def array(items: Sequence[int], dtype: DType, shape: tuple[int, ...] | None = None) -> Array:
    """``np.array(items, dtype).reshape(shape)``"""
    shape = (len(items),) if shape is None else shape
    found: Any = _array(tuple(items), shape, dtype)
    if type(found) is SymArray:
        found.shape, found.items = shape, _objects(items, shape) if dtype.kind == "i" else None
    return cast(Array, found)


@opaque
def _array(items: Sequence[Any], shape: tuple[int, ...], dtype: DType) -> Array:
    found = np.array(items, dtype).reshape(shape)
    if dtype.kind == "i" and found.ravel().tolist() != list(items):
        raise OverflowError(f"{dtype} cannot hold {items}.")
    return found


def items_of(values: Any) -> Array:
    """``values.astype(object)``"""
    if type(values) is not SymArray:
        return np.asarray(values).astype(object)
    if values.items is not None:
        return cast(Array, values.items)
    return _objects(_listed(cast(Array, values)), tuple(map(int, values.shape)))


def item(scalar: Any) -> Any:
    """``scalar.item()``"""
    return items_of(scalar).item() if type(scalar) is SymArray else scalar.item()


@opaque
def _listed(values: Array) -> list[Any]:
    return list(values.ravel().tolist())


def _objects(items: Sequence[Any], shape: tuple[int, ...]) -> Array:
    return np.fromiter(items, object, len(items)).reshape(shape)
