"""The places where Python keeps named values other than in a dict, each in the form of one."""

import functools
import types
from collections.abc import Iterator, MutableMapping
from typing import Any


class Slots(MutableMapping[str, Any]):
    """The values of descriptors, such as an object's ``__slots__``."""

    def __init__(self, owner: Any, descriptors: dict[str, Any]) -> None:
        self._owner, self._descriptors = owner, descriptors

    def __getitem__(self, name: str) -> Any:
        try:
            return self._descriptors[name].__get__(self._owner)
        except (AttributeError, ValueError):  # The second is that of an empty cell.
            raise KeyError(name) from None

    def __setitem__(self, name: str, value: Any) -> None:
        self._descriptors[name].__set__(self._owner, value)

    def __delitem__(self, name: str) -> None:
        self._descriptors[name].__delete__(self._owner)

    def __iter__(self) -> Iterator[str]:
        return filter(self.__contains__, self._descriptors)

    def __len__(self) -> int:
        return sum(1 for _ in self)


class ClassAttributes(MutableMapping[str, Any]):
    """Unlike ``vars`` of a class, they can be set."""

    def __init__(self, owner: type) -> None:
        self._owner, self._values = owner, vars(owner)

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __setitem__(self, name: str, value: Any) -> None:
        setattr(self._owner, name, value)

    def __delitem__(self, name: str) -> None:
        delattr(self._owner, name)

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._values if not name.startswith("__") or name == "__call__")

    def __len__(self) -> int:
        return sum(1 for _ in self)


def of_cell(name: str, cell: types.CellType) -> Slots:
    """A closure's variable."""
    return Slots(cell, {name: vars(types.CellType)["cell_contents"]})


def of_object(value: Any) -> list[MutableMapping[str, Any]]:
    """Its ``__dict__`` and its slots, as far as it has them."""
    kind: Any = type(value)
    own, descriptors = getattr(value, "__dict__", None), _slots_of(kind)
    found: list[MutableMapping[str, Any]] = [own] if isinstance(own, dict) else []
    return [*found, Slots(value, descriptors)] if descriptors else found


@functools.lru_cache(maxsize=1024)
def _slots_of(kind: type) -> dict[str, Any]:
    return {
        name: each
        for base in kind.__mro__
        if "__slots__" in vars(base)
        for name, each in vars(base).items()
        if isinstance(each, types.MemberDescriptorType)
    }
