"""A kernel with its arguments, and the pieces from which kernels' sources are put together."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from kelpdist.backends.codegen import ceiling, with_macros
from kelpdist.backends.opencl.devices import DeviceInfo
from kelpdist.compiler.plan import Buffer, View
from kelpdist.graph.dtypes import DType

# Memory that any step may use for itself. It is as large as the largest view of it.
SCRATCH = Buffer(0)
# So many neighbouring columns make a whole transaction of a GPU's memory, and its smallest part.
COALESCED, SECTOR = 32, 8


class Launch(NamedTuple):
    """``source`` defines ``KERNEL``, as prelude.h describes. Sizes are always arguments.

    A launch of no ``items`` is built and never run, so that other sizes find it built.
    """

    source: str
    operands: Sequence[View]
    sizes: Sequence[int]
    items: int
    group: int | None = None
    shared_bytes: int = 0  # Of local memory, which is then the kernel's last argument.
    checks: bool = False
    # In a loop: the number of its step, how often it runs, and what it is the second time.
    in_body: int = 0
    iterations: int = 1
    second: "Launch | None" = None
    # Independent launches of this source, which run as one. Each takes whole work-groups.
    members: "Sequence[Launch]" = ()


class Style(NamedTuple):
    """How kernels are written for a device. prelude.h explains ``run`` and ``lanes``."""

    run: int
    lanes: int
    group: int
    float64: bool
    vector_floats: int
    # So many work-items keep the whole device busy.
    enough_items: int
    compute_units: int
    # Not in a loop that moves some operand by other than a multiple of four elements.
    keeps_alignment: bool = True

    @classmethod
    def of(cls, info: DeviceInfo) -> "Style":
        width, units = min(max(info.vector_floats, 4), 16), info.compute_units
        if info.kind == "CPU":
            return cls(2048, 64, 1, info.float64, width, 4 * units, units)
        group = min(256, 2 ** (info.largest_group.bit_length() - 1))
        return cls(1, 1, group, info.float64, width, 512 * units, units)

    @property
    def in_loops(self) -> bool:
        """Whether this is a processor, where loops take the place of work-groups."""
        return self.run > 1

    def items(self, lines: int, width: int) -> int:
        """How many work-items ``my_share`` needs to cover so many lines."""
        return ceiling(lines, max(self.run // max(width, 1), 1)) * ceiling(width, self.run)


def power_of_two(least: int) -> int:
    """The smallest that is no less than this."""
    return 1 << max(least - 1, 0).bit_length()


def scratch(dtype: DType, size: int) -> View:
    return View.dense(SCRATCH, dtype, (size,))


def bits_type(dtype: DType) -> str:
    """For kernels that only move elements, and so serve all types of one size."""
    return {1: "uchar", 2: "ushort", 4: "uint", 8: "ulong"}[dtype.itemsize]


@functools.cache
def kernel_file(name: str) -> str:
    return (Path(__file__).with_name("kernels") / name).read_text(encoding="utf-8")


@functools.cache
def template(*names: str, **macros: object) -> str:
    """The text of these files in ``kernels/``, with these macros defined around it."""
    return with_macros("".join(map(kernel_file, names)), macros)
