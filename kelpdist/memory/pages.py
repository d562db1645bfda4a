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

_MAP_FIXED = 0x10  # The same on Linux, macOS and the BSDs; Python has no name for it.
_MADV_COLLAPSE = 25  # Linux 6.1
# Such pages spare the processor a walk through its page tables for each row of a table.
_HUGE_PAGE = 2**21


class Sharers(Protocol):
    # One word, which a kernel sets while this rank waits in vain for another to end an update.
    stuck_in_update: Array


class Pages:
    def __init__(self, nbytes: int) -> None:
        self.nbytes = -(-nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
        alignment = _HUGE_PAGE if nbytes >= _HUGE_PAGE else mmap.PAGESIZE
        try:
            self._mapping = mmap.mmap(-1, self.nbytes + alignment, access=mmap.ACCESS_COPY)
        except OSError as error:
            raise MemoryError(f"Cannot allocate {nbytes / 2**30:.1f} GiB: {error}") from None
        everything = np.frombuffer(self._mapping, np.uint8)
        self._start = -everything.ctypes.data % alignment
        self.array = everything[self._start : self._start + nbytes]
        # Who shares them now, and the number by which all ranks knew them when they last did.
        self.sharers: Sharers | None = None
        self.token = 0
        self._ask_for_huge_pages(shared=False)

    def share(self, descriptor: int, sharers: Sharers | None, token: int) -> None:
        """Map this file over the pages."""
        self.sharers, self.token = sharers, token
        self._replace(mmap.MAP_SHARED, descriptor)
        self._ask_for_huge_pages(shared=True)

    def make_private(self, contents: Array) -> None:
        """Map private pages, and fill them from a dense array that lies elsewhere."""
        source = contents.reshape(-1).view(np.uint8)
        try:
            self._replace(mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1)
            self._ask_for_huge_pages(shared=False)
        except BaseException:  # Not even Ctrl-C may leave them empty, or write to the others'.
            self._replace(mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1)
            self.array[...], self.sharers = source, None
            raise
        self.array[...], self.sharers = source, None

    def _replace(self, flags: int, descriptor: int) -> None:
        start, rights = self.array.ctypes.data, mmap.PROT_READ | mmap.PROT_WRITE
        if _mmap()(start, self.nbytes, rights, flags | _MAP_FIXED, descriptor, 0) != start:
            raise MemoryError(f"Cannot map {self.nbytes} bytes: {os.strerror(ctypes.get_errno())}")

    def _ask_for_huge_pages(self, shared: bool) -> None:
        if sys.platform == "linux" and self.nbytes >= _HUGE_PAGE:
            with suppress(OSError):
                advice = _MADV_COLLAPSE if shared else mmap.MADV_HUGEPAGE
                self._mapping.madvise(advice, self._start, self.nbytes)


def reserve(descriptor: int, nbytes: int) -> None:
    """Give an empty file its length, and huge pages while there is nothing to move into them."""
    for at in [*range(0, nbytes, _HUGE_PAGE), nbytes - 1]:
        os.pwrite(descriptor, b"\0", at)
    Pages(nbytes).share(descriptor, None, 0)


@functools.cache
def _mmap() -> Any:
    function = ctypes.CDLL(None, use_errno=True).mmap
    function.restype = ctypes.c_void_p
    function.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
    return function
