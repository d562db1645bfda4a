"""Watches the Python values that a traced function can reach, since a trace freezes them.

A snapshot walks from the model and the loss function through attributes, containers, closures and
the user's globals. It tells cheaply whether a value has changed since, as by ``model.eval()`` or a
new temperature, and what the function itself has written.
"""

import functools
import operator
import random
import sys
import types
import weakref
from argparse import Namespace
from collections import deque
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import is_dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from kelpdist.torch import attributes
from kelpdist.torch.code import ANY_NAME, is_library, names_in
from kelpdist.torch.nests import PLAIN

# Anything longer or further from a module or a function is data, and counts by its identity alone.
_MOST_ITEMS, _MOST_DEPTH = 4096, 10
_MOST_ELEMENTS = 2**16  # Of a larger array, only a sample is compared.
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)
ABSENT = object()
WHOLE = slice(None)


class Write(NamedTuple):
    """A list's key is ``WHOLE``."""

    container: Any
    key: Any
    old: Any
    new: Any


def store(container: Any, key: Any, value: Any) -> None:
    if key is WHOLE:
        container.clear()
        container.extend(value)
    elif value is not ABSENT:
        container[key] = value
    else:
        container.pop(key, None)


class Snapshot:
    """With ``names``, it watches only such attributes. Without, it serves to find writes."""

    def __init__(self, roots: Sequence[Any], names: Collection[str] | None = None) -> None:
        self._roots, self._names = roots, names
        # Equal for two snapshots if the function acts alike, on the tensors that each has found.
        self.signature: list[Any] = []
        self.tensors: list[torch.Tensor] = []
        self.modules: list[torch.nn.Module] = []
        self.generators: list[Any] = []  # Of random numbers.
        self._containers: list[Any] = []
        self._keys: list[Any] = []
        self._values: list[Any] = []
        self._sized: list[Any] = []
        self._contents: list[tuple[Callable[[Any], Hashable], Any, Hashable]] = []
        self._copies: dict[int, tuple[Any, Any]] = {}
        self._caches: list[tuple[Any, int]] = []
        self._seen: dict[int, int] = {}
        for root in roots:
            self._visit(root, 0)
        self._lengths = list(map(len, self._sized))

    def is_current(self) -> bool:
        """Whether every place still holds the very same object."""
        if list(map(len, self._sized)) != self._lengths:
            return False
        now = map(operator.getitem, self._containers, self._keys)
        try:
            is_same = all(map(operator.is_, now, self._values))
        except KeyError:
            return False
        return is_same and all(read(value) == old for read, value, old in self._contents)

    def has_changed_array(self) -> bool:
        return any(read is _elements and read(x) != old for read, x, old in self._contents)

    def taken_again(self) -> "Snapshot":
        return Snapshot(self._roots, self._names)

    def undo(self) -> list[Write]:
        """Takes back what has been written since, and returns it."""
        writes = [*self._writes()]
        for write in writes:
            store(write.container, write.key, write.old)
        for cache, misses in self._caches:
            if cache.cache_info().misses != misses:  # It may now hold a tensor without data.
                cache.cache_clear()
        return writes

    def _writes(self) -> Iterator[Write]:
        for container, old in self._copies.values():
            if isinstance(old, list):
                if len(old) != len(container) or not all(map(operator.is_, old, container)):
                    yield Write(container, WHOLE, old, list(container))
                continue
            new = dict(container)
            for key in {**old, **new}:
                before, after = old.get(key, ABSENT), new.get(key, ABSENT)
                is_equal = isinstance(after, PLAIN) and type(before) is type(after)
                is_equal = before is after or (is_equal and before == after)
                if not is_equal and key != "__warningregistry__":
                    yield Write(container, key, before, after)

    def _visit(self, value: Any, depth: int) -> None:
        note = self.signature.append
        if isinstance(value, PLAIN):
            note((type(value), value))
        elif id(value) in self._seen:
            note(("again", self._seen[id(value)]))
        else:
            self._seen[id(value)] = len(self._seen)
            note(type(value))
            if isinstance(value, torch.Tensor):
                self.tensors.append(value)
                # Any other tensor of the same form can take the place of one that is not trained.
                note(id(value) if value.requires_grad and value.is_leaf else None)
                if named := self._named(vars(value)):
                    self._watch(vars(value), named, depth + 1)
            elif depth > _MOST_DEPTH or not self._enter(value, depth + 1):
                note(id(value))

    def _enter(self, value: Any, depth: int) -> bool:
        """Visits the parts. False if they do not say all about the value."""
        if isinstance(value, (tuple, list, deque, dict)) and len(value) <= _MOST_ITEMS:
            keys = list(value) if isinstance(value, dict) else range(len(value))
            self._watch(value, keys, depth, has_length=True)
            if _is_users(type(value)):
                self._enter_object(value, depth)
        elif isinstance(value, (set, frozenset)) and len(value) <= _MOST_ITEMS:
            self._watch_contents(frozenset, value)
        elif isinstance(value, np.ndarray):
            self._watch_contents(_elements, value)
        elif isinstance(value, _GENERATORS):
            self.generators.append(value)
        elif isinstance(value, types.MethodType):
            self._visit(value.__self__, 0)
            self._visit(value.__func__, 0)
        elif isinstance(value, types.BuiltinMethodType):
            self._visit(value.__self__, depth)
            self.signature.append(value.__name__)
        elif isinstance(value, weakref.ref):
            self._visit(value(), depth)
        elif isinstance(value, functools._lru_cache_wrapper):
            if _is_users(value):
                self._caches.append((value, value.cache_info().misses))
                self._visit(value.__wrapped__, 0)
        elif isinstance(value, functools.partial):
            for part in (value.func, value.args, value.keywords):
                self._visit(part, 0)
        elif isinstance(value, (property, staticmethod, classmethod)):
            self._visit(value.fget if isinstance(value, property) else value.__func__, 0)
        elif isinstance(value, types.FunctionType):
            self._enter_function(value)
        elif isinstance(value, (type, types.ModuleType)):
            if _is_users(value):
                own = attributes.ClassAttributes(value) if isinstance(value, type) else vars(value)
                self._watch(own, self._named(own), depth)
                for base in getattr(value, "__bases__", ()):
                    self._visit(base, depth)
            return False
        else:
            return self._enter_object(value, depth)
        return True

    def _enter_function(self, function: types.FunctionType) -> None:
        code = function.__code__
        self.signature.append(code)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            variable = attributes.of_cell(name, cell)
            self._watch(variable, variable, 1)
        if is_library(code.co_filename):
            return
        self._visit(function.__defaults__, 1)
        self._visit(function.__kwdefaults__, 1)
        self._watch(vars(function), self._named(vars(function)), 1)
        used = [
            x for x in names_in(code, "LOAD_GLOBAL", "STORE_GLOBAL") if x in function.__globals__
        ]
        self._watch(function.__globals__, used, 1)
        for name in names_in(code, "IMPORT_NAME"):
            self._visit(sys.modules.get(name), 1)

    def _enter_object(self, value: Any, depth: int) -> bool:
        kind, places = type(value), attributes.of_object(value)
        if not places or kind.__module__.startswith("kelpdist."):
            return False
        is_record = is_dataclass(value) or isinstance(value, (Namespace, types.SimpleNamespace))
        if isinstance(value, torch.nn.Module):
            self.modules.append(value)
            depth = 1
        elif self._names is None and not (is_record or _is_users(kind)):
            return False  # What a logger, say, writes is none of the step's results.
        is_read_whole = ANY_NAME in (self._names or ()) and (is_record or _is_users(kind))
        for place in places:
            self._watch(
                place, place if is_read_whole else self._named(place), depth, has_length=True
            )
        self._visit(kind, depth)
        return True

    def _named(self, present: Iterable[str]) -> list[str]:
        names = self._names
        return [
            name
            for name in present
            if (not name.startswith("__") or name == "__call__")
            and (names is None or name in names)
        ]

    def _watch(
        self, container: Any, keys: Iterable[Any], depth: int, has_length: bool = False
    ) -> None:
        is_mutable = not isinstance(container, tuple)
        if is_mutable and has_length:
            self._sized.append(container)
        if is_mutable and self._names is None and id(container) not in self._copies:
            copy = list(container) if isinstance(container, (list, deque)) else dict(container)
            self._copies[id(container)] = container, copy
        for key in keys:
            value = container[key]
            self._containers.append(container)
            self._keys.append(key)
            self._values.append(value)
            self.signature.append(key if isinstance(key, PLAIN) else id(key))
            self._visit(value, depth)
        self.signature.append("end")

    def _watch_contents(self, read: Callable[[Any], Hashable], value: Any) -> None:
        self.signature.append(contents := read(value))
        self._contents.append((read, value, contents))


def _elements(array: np.ndarray[Any, Any]) -> Hashable:
    if array.size <= _MOST_ELEMENTS:
        return array.shape, array.tobytes()
    return id(array), array.flat[:: array.size // _MOST_ITEMS | 1].tobytes()


def _is_users(owner: Any) -> bool:
    """Of a Python module, or of what one defines."""
    name = owner.__name__ if isinstance(owner, types.ModuleType) else owner.__module__
    if name == "__main__" or name not in sys.modules:
        return True
    file = getattr(sys.modules[name], "__file__", None)
    return file is not None and not is_library(file)
