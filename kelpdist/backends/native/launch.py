"""A kernel with its arguments, and the pieces from which kernels' sources are put together."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from kelpdist.backends.codegen import with_macros
from kelpdist.compiler.plan import Move
from kelpdist.graph.dtypes import Array

_KERNELS = Path(__file__).with_name("kernels")
# A kernel with headers has names of its own and takes long to build, so it is a library by itself.
STANDALONE = "/* Built as a library of its own. */\n"


class Launch(NamedTuple):
    """``source`` defines ``word KERNEL(const word *args)``. Sizes are always arguments."""

    source: str
    arguments: Sequence[int]


class Moving(int):
    """An argument's value for a block loop's first block, and how it changes for the others."""

    move: Move

    def __new__(cls, start: int, move: Move) -> "Moving":
        self = super().__new__(cls, start)
        self.move = move
        return self


class ThreadPool(NamedTuple):
    """A kernel's two arguments for ``parallel_for``: a function's address, and a thread count."""

    run_tasks: int
    threads: int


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
