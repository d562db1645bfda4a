"""Memory whose address stays, while the pages behind it are this process's own or a file's.

So the ranks of a machine can begin and cease to share a variable without any plan's noticing.
"""

import ctypes
import functools
import mmap
import os
import sys
from contextlib import suppress
from typing import Any, Protocol

import numpy as np

from kelpdist.graph.dtypes import Array
from kelpdist.memory.limits import amount

_MAP_FIXED = 0x10  # The same on Linux, macOS and the BSDs; Python has no name for it.
_MADV_COLLAPSE = 25  # Linux 6.1
# Such pages spare the processor a walk through its page tables for each row of a table.
_HUGE_PAGE = 2**21
# Pages are moved this many bytes at a time, so that a variable is never held twice.
_PIECE = 2 * _HUGE_PAGE


class Sharers(Protocol):
    # One word, which a kernel sets while this rank waits in vain for another to end an update.
    stuck_in_update: Array


class Pages:
    def __init__(self, nbytes: int) -> None:
        self.nbytes = -(-nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
        alignment = _HUGE_PAGE if nbytes >= _HUGE_PAGE else mmap.PAGESIZE
        try:
            self._mapping = mmap.mmap(-1, self.nbytes + alignment, access=mmap.ACCESS_COPY)
        except OSError:
            raise MemoryError(f"cannot allocate {amount(nbytes)}") from None
        everything = np.frombuffer(self._mapping, np.uint8)
        self._start = -everything.ctypes.data % alignment
        self.array = everything[self._start : self._start + nbytes]
        # Who shares them now, and the number by which all ranks knew them when they last did.
        self.sharers: Sharers | None = None
        self.token = 0
        # The sharers, as long as they may change the pages together.
        self.writers: Sharers | None = None
        self._ask_for_huge_pages(0, self.nbytes, shared=False)

    def move_to(self, descriptor: int) -> None:
        """Fill an empty file with the contents, and give up the pages as they are written."""
        self.writers = None
        os.ftruncate(descriptor, self.nbytes)
        for start, length in self._pieces():
            _reserve(descriptor, start, length)
            # Unlike a store into mapped memory, a write tells when there is no room.
            with open(descriptor, "wb", closefd=False) as file:
                file.seek(start)
                file.write(self.array[start : start + length].data)
            self._replace(start, length, descriptor, start)

    def share(self, descriptor: int, sharers: Sharers, token: int) -> None:
        """Map this file over the pages."""
        self.sharers, self.writers, self.token = sharers, sharers, token
        self._replace(0, self.nbytes, descriptor)
        self._ask_for_huge_pages(0, self.nbytes, shared=True)

    def make_private(self) -> None:
        """Take a copy of the contents."""
        self.writers = None
        for start, length in self._pieces():
            self._fill_private(start, length, self.array[start : start + length].copy())
        self.sharers = None

    def overwrite_privately(self, contents: Array) -> None:
        """Take private pages, and fill them from a dense array that lies elsewhere."""
        self.writers = None
        self._fill_private(0, self.nbytes, contents.reshape(-1).view(np.uint8))
        self.sharers = None

    def _pieces(self) -> list[tuple[int, int]]:
        return [(at, min(_PIECE, self.nbytes - at)) for at in range(0, self.nbytes, _PIECE)]

    def _fill_private(self, start: int, length: int, source: Array) -> None:
        try:
            self._replace(start, length)
            self._ask_for_huge_pages(start, length, shared=False)
            self.array[start : start + length] = source
        except BaseException:  # Not even Ctrl-C may leave them empty, or write to the others'.
            self._replace(start, length)
            self.array[start : start + length] = source
            raise

    def _replace(self, start: int, length: int, descriptor: int = -1, offset: int = 0) -> None:
        """Map a part of a file over these bytes, or else private pages."""
        address, rights = self.array.ctypes.data + start, mmap.PROT_READ | mmap.PROT_WRITE
        flags = mmap.MAP_SHARED if descriptor >= 0 else mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
        if _mmap()(address, length, rights, flags | _MAP_FIXED, descriptor, offset) != address:
            raise MemoryError(f"cannot map {amount(length)}: {os.strerror(ctypes.get_errno())}")

    def _ask_for_huge_pages(self, start: int, length: int, shared: bool) -> None:
        if sys.platform == "linux" and length >= _HUGE_PAGE:
            with suppress(OSError):
                advice = _MADV_COLLAPSE if shared else mmap.MADV_HUGEPAGE
                self._mapping.madvise(advice, self._start + start, length)


def prefer_huge_pages(array: Array) -> None:
    """For a dense array that another library has allocated. Its contents and address stay."""
    start = array.ctypes.data + -array.ctypes.data % _HUGE_PAGE
    length = (array.ctypes.data + array.nbytes - start) // _HUGE_PAGE * _HUGE_PAGE
    if sys.platform == "linux" and length > 0:  # If the kernel declines, nothing is lost.
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), _MADV_COLLAPSE)


def _reserve(descriptor: int, start: int, length: int) -> None:
    """Give a part of a file huge pages, while there is nothing to move into them."""
    for at in [*range(start, start + length, _HUGE_PAGE), start + length - 1]:
        os.pwrite(descriptor, b"\0", at)
    window = Pages(length)
    window._replace(0, length, descriptor, start)
    window._ask_for_huge_pages(0, length, shared=True)


@functools.cache
def _mmap() -> Any:
    function = ctypes.CDLL(None, use_errno=True).mmap
    function.restype = ctypes.c_void_p
    function.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
    return function
