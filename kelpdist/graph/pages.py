"""Memory whose address stays, while the pages behind it are this process's own or a file's.

So the ranks of a machine can begin and cease to share a variable without any plan's noticing.
"""

import ctypes
import functools
import mmap
import os
import sys
from contextlib import suppress
from typing import Any

import numpy as np

_MAP_FIXED = 0x10  # The same on Linux, macOS and the BSDs; Python has no name for it.
_MADV_COLLAPSE = 25  # Linux 6.1
HUGE_PAGE = 2**21


class Pages:
    def __init__(self, nbytes: int) -> None:
        self.nbytes = -(-nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
        self.alignment = HUGE_PAGE if nbytes >= HUGE_PAGE else mmap.PAGESIZE
        try:
            self._mapping = mmap.mmap(-1, self.nbytes + self.alignment, access=mmap.ACCESS_COPY)
        except OSError as error:
            raise MemoryError(f"Cannot allocate {nbytes / 2**30:.1f} GiB: {error}") from None
        everything = np.frombuffer(self._mapping, np.uint8)
        self._start = -everything.ctypes.data % self.alignment
        self.array = everything[self._start : self._start + nbytes]
        # While they are shared: among which ranks, and the name by which all of them know it.
        self.sharers: object = None
        self.name = ""
        self._prefer_huge_pages()

    def share(self, descriptor: int, offset: int, sharers: object, name: str) -> None:
        """Show this part of a file from now on."""
        self.sharers, self.name = sharers, name
        self._replace(mmap.MAP_SHARED, descriptor, offset)
        if sys.platform == "linux" and self.nbytes >= HUGE_PAGE:
            self._advise(_MADV_COLLAPSE)  # Shared memory mostly gets huge pages only this way.

    def keep_to_itself(self, keeping_contents: bool) -> None:
        if self.sharers is not None:
            contents = self.array.copy() if keeping_contents else None
            try:
                self._replace(mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
                self.sharers, self.name = None, ""
            finally:  # Not even Ctrl-C may come between the empty pages and their contents.
                if contents is not None:
                    self.array[...] = contents

    def _replace(self, flags: int, descriptor: int, offset: int) -> None:
        start, rights = self.array.ctypes.data, mmap.PROT_READ | mmap.PROT_WRITE
        if _mmap()(start, self.nbytes, rights, flags | _MAP_FIXED, descriptor, offset) != start:
            raise MemoryError(f"Cannot map {self.nbytes} bytes: {os.strerror(ctypes.get_errno())}")
        self._prefer_huge_pages()

    def _prefer_huge_pages(self) -> None:
        """They spare the processor a walk through its page tables for each row of a table."""
        if sys.platform == "linux":
            self._advise(mmap.MADV_HUGEPAGE)

    def _advise(self, advice: int) -> None:
        with suppress(OSError):
            self._mapping.madvise(advice, self._start, self.nbytes)


@functools.cache
def _mmap() -> Any:
    function = ctypes.CDLL(None, use_errno=True).mmap
    function.restype = ctypes.c_void_p
    function.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
    return function
