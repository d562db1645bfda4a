"""A kernel with its arguments, and the pieces from which kernels' sources are put together."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from kelpdist.backends.codegen import with_macros
from kelpdist.graph.dtypes import Array

_KERNELS = Path(__file__).with_name("kernels")


class Launch(NamedTuple):
    """``source`` defines ``word KERNEL(const word *args)``. Sizes are always arguments."""

    source: str
    arguments: Sequence[int]


def address(array: Array) -> int:
    return int(array.ctypes.data)


@functools.cache
def kernel_file(name: str) -> str:
    return (_KERNELS / name).read_text(encoding="utf-8")


def template(name: str, **macros: str) -> str:
    """The text of ``kernels/<name>.c`` with these macros defined around it."""
    return with_macros(kernel_file(f"{name}.c"), macros)
