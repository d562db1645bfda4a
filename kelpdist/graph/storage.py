"""Where a variable's value lives."""

from typing import Protocol

import numpy as np

from kelpdist.graph.dtypes import Array

ALIGNMENT = 64  # A cache line, and the widest vector.


class Storage(Protocol):
    """A variable's memory. Back ends update it in place; everyone else copies in and out."""

    def read(self) -> Array:
        """A copy of the value, which belongs to the caller."""

    def write(self, value: Array) -> None:
        """Replace the value. The memory stays where it is, as plans hold its address."""


class HostStorage:
    """The process's own memory."""

    def __init__(self, value: Array) -> None:
        self.array = aligned_bytes(value.nbytes).view(value.dtype).reshape(value.shape)
        self.write(value)

    def read(self) -> Array:
        return self.array.copy()

    def write(self, value: Array) -> None:
        self.array[...] = value


def aligned_bytes(count: int) -> Array:
    memory = np.zeros(count + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + count]
