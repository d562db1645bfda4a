"""Watches the Python values that a traced function can reach, since a trace freezes them.

A snapshot walks from the model and the loss function through attributes, containers, closures and
the user's globals. It tells cheaply whether a value has changed since, as by ``model.eval()`` or a
new temperature, and what the function itself has written.
"""

import functools
import operator
import sys
import types
from argparse import Namespace
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import is_dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from kelpdist.torch.code import global_names, is_library
from kelpdist.torch.nests import PLAIN

# Anything longer or further from a module or a function is data, and counts by its identity alone.
_MOST_ITEMS, _MOST_ELEMENTS, _MOST_DEPTH = 4096, 2**16, 6
ABSENT = object()
WHOLE = slice(None)


class _Cell:
    """A closure's variable, in the form of a dict with one key."""

    def __init__(self, name: str, cell: types.CellType) -> None:
        self._name, self._cell = name, cell

    def __getitem__(self, name: str) -> Any:
        try:
            return self._cell.cell_contents
        except ValueError:
            return ABSENT

    def __setitem__(self, name: str, value: Any) -> None:
        self._cell.cell_contents = value

    def __delitem__(self, name: str) -> None:
        del self._cell.cell_contents

    def keys(self) -> list[str]:
        return [self._name]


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
    elif key in container.keys():  # noqa: SIM118 (a cell has no `in`)
        del container[key]


class Snapshot:
    """With ``names``, it watches only such attributes. Without, it serves to find writes."""

    def __init__(self, roots: Sequence[Any], names: Collection[str] | None = None) -> None:
        self._roots, self._names = roots, names
        # Equal for two snapshots if the function acts alike, on the tensors that each has found.
        self.signature: list[Any] = []
        self.tensors: list[torch.Tensor] = []
        self.modules: list[torch.nn.Module] = []
        self._containers: list[Any] = []
        self._keys: list[Any] = []
        self._values: list[Any] = []
        self._sized: list[Any] = []
        self._arrays: list[tuple[Any, bytes]] = []
        self._copies: dict[int, tuple[Any, Any]] = {}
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
        return is_same and all(array.tobytes() == old for array, old in self._arrays)

    def taken_again(self) -> "Snapshot":
        return Snapshot(self._roots, self._names)

    def undo(self) -> list[Write]:
        """Takes back what has been written since, and returns it."""
        writes = [*self._writes()]
        for write in writes:
            store(write.container, write.key, write.old)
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
            elif depth > _MOST_DEPTH or not self._enter(value, depth + 1):
                note(id(value))

    def _enter(self, value: Any, depth: int) -> bool:
        """Visits the parts. False if they do not say all about the value."""
        if isinstance(value, (tuple, list, deque, dict)) and len(value) <= _MOST_ITEMS:
            keys = list(value) if isinstance(value, dict) else range(len(value))
            self._watch(value, keys, depth, has_length=True)
        elif isinstance(value, (set, frozenset)) and len(value) <= _MOST_ITEMS:
            self._sized.append(value)
            self.signature.append(frozenset(value))
        elif isinstance(value, np.ndarray) and value.size <= _MOST_ELEMENTS:
            self._arrays.append((value, value.tobytes()))
            self.signature.append((value.shape, self._arrays[-1][1]))
        elif isinstance(value, types.MethodType):
            self._visit(value.__self__, 0)
            self._visit(value.__func__, 0)
        elif isinstance(value, functools.partial):
            for part in (value.func, value.args, value.keywords):
                self._visit(part, 0)
        elif isinstance(value, (property, staticmethod, classmethod)):
            self._visit(value.fget if isinstance(value, property) else value.__func__, 0)
        elif isinstance(value, types.FunctionType):
            self._enter_function(value)
        elif isinstance(value, (type, types.ModuleType)):
            if _is_users(value):
                self._watch(vars(value), self._named(vars(value)), depth)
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
            self._watch(_Cell(name, cell), [name], 1)
        if not is_library(code.co_filename):
            self._visit(function.__defaults__, 1)
            self._visit(function.__kwdefaults__, 1)
            used = [name for name in global_names(code) if name in function.__globals__]
            self._watch(function.__globals__, used, 1)

    def _enter_object(self, value: Any, depth: int) -> bool:
        kind, attributes = type(value), getattr(value, "__dict__", None)
        if not isinstance(attributes, dict) or kind.__module__.startswith("kelpdist."):
            return False
        if isinstance(value, torch.nn.Module):
            self.modules.append(value)
            depth = 1
        elif self._names is None and not (
            _is_users(kind)
            or is_dataclass(value)
            or isinstance(value, (Namespace, types.SimpleNamespace))
        ):
            return False  # What a logger, say, writes is none of the step's results.
        self._watch(attributes, self._named(attributes), depth, has_length=True)
        self._visit(kind, depth)
        return True

    def _named(self, attributes: Iterable[str]) -> list[str]:
        names = self._names
        return [
            name
            for name in attributes
            if (not name.startswith("__") or name == "__call__")
            and (names is None or name in names)
        ]

    def _watch(
        self, container: Any, keys: Iterable[Any], depth: int, has_length: bool = False
    ) -> None:
        is_mutable = not isinstance(container, (tuple, types.MappingProxyType))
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


def _is_users(owner: type | types.ModuleType) -> bool:
    name = owner.__module__ if isinstance(owner, type) else owner.__name__
    if name == "__main__" or name not in sys.modules:
        return True
    file = getattr(sys.modules[name], "__file__", None)
    return file is not None and not is_library(file)
