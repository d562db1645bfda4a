"""Where a variable's value lives: in the process's memory, on devices, or in several at once."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Hashable, Iterable
from typing import Any, Protocol

import numpy as np

from kelpdist import forks
from kelpdist.errors import RankError
from kelpdist.graph.dtypes import Array, DType
from kelpdist.graph.shapes import Dims
from kelpdist.memory.pages import Pages

ALIGNMENT = 64  # A cache line, and the widest vector.
HOST = "host"
# From this size on a value has pages of its own, which the ranks of a machine can share.
SMALLEST_PAGED = 2**14


class Mirror(Protocol):
    """A variable's memory on a device. Both transfers have ended when they return."""

    def upload(self, value: Array) -> None: ...

    def download(self, into: Array) -> None: ...


class Storage:
    """A variable's memory. Back ends update it in place; everyone else copies in and out.

    A place is ``HOST`` or a device. The memory at each stays where it is, as plans hold its
    address, but holds the value only while the place is among the current ones.
    """

    def __init__(self, shape: Dims, dtype: DType, borrowed: Array | None = None) -> None:
        """Unless it is a ``borrowed`` array, it holds zeros, which take no memory until written."""
        nbytes = math.prod(shape) * dtype.itemsize
        self.pages = Pages(nbytes) if has_pages(shape) and borrowed is None else None
        if borrowed is None:
            memory = self.pages.array if self.pages else aligned_bytes(nbytes)
            borrowed = memory.view(dtype).reshape(shape)
        self.array = borrowed
        self.mirrors: dict[Hashable, Mirror] = {}
        self.residencies: weakref.WeakSet[Residency] = weakref.WeakSet()
        self._current: set[Hashable] = {HOST}
        if self.pages:
            _all_pages.add(self.pages)

    @classmethod
    def holding(cls, value: Array) -> Storage:
        storage = cls(value.shape, value.dtype)
        storage.write(value)
        return storage

    def __reduce__(self) -> tuple[Callable[..., Storage], tuple[Any, ...]]:
        return Storage.holding, (self.read(),)

    def read(self) -> Array:
        """A copy of the value, which belongs to the caller."""
        if HOST in self._current:
            return self.peek().copy()
        value = np.empty_like(self.array)
        self._download(value)
        return value

    def peek(self) -> Array:
        """The value itself, on the host. Do not change it, and do not keep it."""
        self.bring_to(HOST, alone=False)
        return self.array

    def write(self, value: Array) -> None:
        if self.pages and self.pages.sharers:
            self.pages.overwrite_privately(np.asarray(value, self.array.dtype, order="C"))
        else:
            self.array[...] = value
        self._set_current({HOST})

    def changed_on_host(self) -> None:
        """Whoever lent the memory may have written to it."""
        self._set_current({HOST})

    def to_change(self) -> Array:
        """The value itself, to be changed in place by this rank alone."""
        self.bring_to(HOST, alone=True)
        return self.array

    def bring_to(self, place: Hashable, alone: bool, shared: bool = False) -> None:
        """Make the value current at ``place``; and nowhere else, if it is to change there.

        Unless the change is ``shared`` with the machine's other ranks, they must not see it.
        """
        self._refuse_if_torn()
        if alone and not shared and self.pages and self.pages.sharers:
            self.pages.make_private()
        current = {place, *self._current}
        if place not in self._current:
            if HOST not in self._current:
                self._download(self.array)
                current.add(HOST)
            if place != HOST:
                self.mirrors[place].upload(self.array)
        self._set_current({place} if alone else current)

    def _refuse_if_torn(self) -> None:
        if self.pages and self.pages.sharers and self.pages.sharers.stuck_in_update[0]:
            raise RankError(
                "A rank of this machine got stuck in the middle of an update, so a variable is "
                "only partly changed. Resume from the last checkpoint."
            )

    def _download(self, into: Array) -> None:
        self.mirrors[next(iter(self._current))].download(into)

    def _set_current(self, places: set[Hashable]) -> None:
        if places != self._current:
            self._current = places
            self.invalidate_residencies()

    def invalidate_residencies(self) -> None:
        for residency in self.residencies:
            residency.is_stale = True


class Residency:
    """Keeps a program's variables current at one place. It goes stale when one of them moves.

    So a step looks at one flag, however many variables it has, and calls ``renew`` if that is set.
    """

    def __init__(
        self,
        place: Hashable,
        read: Iterable[Storage],
        changed: Iterable[Storage],
        shared: Iterable[Storage] = (),
    ) -> None:
        """Those that are ``shared`` are changed by all ranks of the machine together."""
        self._place, self.shared = place, dict.fromkeys(shared)
        self._changes = dict.fromkeys(read, False) | dict.fromkeys(changed, True)
        self.is_stale = True
        for storage in self._changes:
            storage.residencies.add(self)

    def renew(self) -> None:
        for storage, changes in self._changes.items():
            storage.bring_to(self._place, alone=changes, shared=storage in self.shared)
        self.is_stale = False


_all_pages: weakref.WeakSet[Pages] = weakref.WeakSet()


def _leave_shared_pages_to_the_child() -> None:
    """Copy on write, by hand: the ranks move a variable to new pages before they next change it."""
    for pages in list(_all_pages):
        pages.writers = None


forks.before(_leave_shared_pages_to_the_child)


def has_pages(shape: Dims) -> bool:
    return math.prod(shape) >= SMALLEST_PAGED


def padded(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


def aligned_bytes(count: int) -> Array:
    memory = np.zeros(count + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + count]
