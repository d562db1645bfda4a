"""Memory whose address stays, while the pages behind it are this process's own or a file's.

So the ranks of a machine can begin and cease to share a variable without any plan's noticing.
"""

import ctypes
import functools
import mmap
import os
from contextlib import suppress
from typing import Any

import numpy as np

_MAP_FIXED = 0x10  # The same on Linux, macOS and the BSDs; Python has no name for it.


class Pages:
    def __init__(self, nbytes: int) -> None:
        self.nbytes = -(-nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
        try:
            self._mapping = mmap.mmap(-1, self.nbytes, access=mmap.ACCESS_COPY)
        except OSError as error:
            raise MemoryError(f"Cannot allocate {nbytes / 2**30:.1f} GiB: {error}") from None
        self.array = np.frombuffer(self._mapping, np.uint8, nbytes)
        # While they are shared: among which ranks, and the name by which all of them know it.
        self.sharers: object = None
        self.name = ""
        self._prefer_huge_pages()

    def share(self, descriptor: int, offset: int, sharers: object, name: str) -> None:
        """Show this part of a file from now on."""
        self.sharers, self.name = sharers, name
        self._replace(mmap.MAP_SHARED, descriptor, offset)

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
        with suppress(AttributeError, OSError):  # Only Linux has them.
            self._mapping.madvise(mmap.MADV_HUGEPAGE)


@functools.cache
def _mmap() -> Any:
    function = ctypes.CDLL(None, use_errno=True).mmap
    function.restype = ctypes.c_void_p
    function.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
    return function
