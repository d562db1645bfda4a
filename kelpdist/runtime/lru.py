"""A bounded cache, so that a program that keeps making ops or shapes holds steady in memory."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class RecentlyUsed(Generic[T]):
    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: OrderedDict[Hashable, T] = OrderedDict()
        self._latest: T | None = None

    def get(self, key: Hashable) -> T | None:
        entry = self._entries.get(key)
        if entry is not None and entry is not self._latest:
            self._entries.move_to_end(key)
            self._latest = entry
        return entry

    def put(self, key: Hashable, entry: T) -> T:
        self._entries[key] = self._latest = entry
        if len(self._entries) > self._capacity:
            self._entries.popitem(last=False)
        return entry

    def values(self) -> list[T]:
        return list(self._entries.values())

    def clear(self) -> None:
        self._entries.clear()
        self._latest = None

    def __len__(self) -> int:
        return len(self._entries)
