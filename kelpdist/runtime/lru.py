"""A bounded cache, so that a program that keeps making ops or shapes holds steady in memory."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class RecentlyUsed(Generic[T]):
    """An entry costs 1 of the ``capacity``, plus its charges. The ``fewest`` stay anyway."""

    def __init__(self, capacity: int, fewest: int = 1) -> None:
        self._capacity, self._fewest = capacity, fewest
        self._costs: dict[Hashable, int] = {}
        self._spent = 0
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
        self.charge(key, 0 if key in self._costs else 1)
        return entry

    def charge(self, key: Hashable, cost: int) -> None:
        if key in self._entries:
            self._costs[key] = self._costs.get(key, 0) + cost
            self._spent += cost
        while self._spent > self._capacity and len(self._entries) > self._fewest:
            self._spent -= self._costs.pop(self._entries.popitem(last=False)[0])

    def values(self) -> list[T]:
        return list(self._entries.values())

    def clear(self) -> None:
        self._entries.clear()
        self._costs.clear()
        self._latest, self._spent = None, 0

    def __len__(self) -> int:
        return len(self._entries)
