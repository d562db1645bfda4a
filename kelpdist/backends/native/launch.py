"""A kernel with its arguments, and the pieces from which kernels' sources are put together."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, cast

from kelpdist.backends.codegen import with_macros
from kelpdist.compiler.plan import Move, Plan, Step
from kelpdist.graph import symbolic
from kelpdist.graph.dtypes import Array

_KERNELS = Path(__file__).with_name("kernels")
# A kernel with headers has names of its own and takes long to build, so it is a library by itself.
STANDALONE = "/* Built as a library of its own. */\n"
# Fewer terms than this are not worth a thread's while.
_SMALLEST_TASK = 2**15


class Launch(NamedTuple):
    """``source`` defines ``word KERNEL(const word *args)``. Sizes are always arguments."""

    source: str
    arguments: Sequence[int]


class Moving(NamedTuple):
    """An argument's value for a block loop's first block, and how it changes for the others."""

    start: int
    move: Move


def moving(start: int, move: Move) -> int:
    """Launchers only pass it on, so to them it is an argument like any other."""
    return cast(int, Moving(start, move))


class Addresses:
    """Where a plan's views lie. The arguments are those of ``HostMemory.starts``."""

    def __init__(self, plan: Plan, arena: int, shared_arena: int, *owned: int) -> None:
        self._arenas = arena, shared_arena
        self._starts = dict(zip(plan.summary.owned, owned, strict=True))

    def of(self, step: Step) -> list[int]:
        """Of the first element of each input and output."""
        found = []
        for view in (*step.inputs, *step.outputs):
            buffer = view.buffer
            start = self._arenas[buffer.shared] if buffer.owner is None else self._starts[buffer]
            found.append(start + buffer.arena_offset + view.offset * view.dtype.itemsize)
        return found


class ThreadPool(NamedTuple):
    """A kernel's two arguments for ``parallel_for``: a function's address, and a thread count."""

    run_tasks: int
    threads: int

    def threads_for(self, terms: int) -> int:
        return _threads_for(terms, self.threads)


@symbolic.opaque
def _threads_for(terms: int, most: int) -> int:
    return max(min(most, terms // _SMALLEST_TASK), 1)


def address(array: Array) -> int:
    return int(array.ctypes.data)


@functools.cache
def kernel_file(name: str) -> str:
    """The text with its quoted includes expanded. All paths are relative to ``kernels/``."""
    text = (_KERNELS / name).read_text(encoding="utf-8")
    return re.sub(r'#include "(.+)"', lambda found: STANDALONE + kernel_file(found[1]), text)


@functools.cache
def template(name: str, **macros: str) -> str:
    """The text of ``kernels/<name>.c`` with these macros defined around it."""
    return with_macros(kernel_file(f"{name}.c"), macros)
