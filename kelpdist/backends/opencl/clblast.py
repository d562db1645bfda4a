"""Matrix products through CLBlast, if the user allows that and the tuning run found it faster."""

import ctypes
import ctypes.util
import functools
import os
from collections.abc import Callable, Sequence
from ctypes import byref, c_float, c_size_t, c_void_p
from typing import Any

from kelpdist import checks
from kelpdist.backends.opencl.memory import PlanMemory
from kelpdist.backends.precision import Precision
from kelpdist.compiler.plan import Call, View
from kelpdist.errors import DeviceError
from kelpdist.graph.dtypes import FLOAT32

_ROW_MAJOR, _AS_STORED = 101, 111
# The tuning run says nothing of products with a side shorter than this.
_SMALLEST_SIDE = 64


@functools.cache
def library() -> ctypes.CDLL | None:
    name = ctypes.util.find_library("clblast")
    try:
        found = ctypes.CDLL(name) if name else None
    except OSError:
        return None
    return found if hasattr(found, "CLBlastSgemmWithTempBuffer") else None


def is_wanted() -> bool:
    """It adds in an order of its own, so with it the number of ranks changes the rounding."""
    wish = os.environ.get("KELPDIST_CLBLAST") or "0"
    if checks.among("KELPDIST_CLBLAST", wish, ("0", "1")) == "0":
        return False
    if library() is None:
        raise DeviceError(
            "KELPDIST_CLBLAST is 1, but CLBlast is not installed. On Debian it is libclblast1."
        )
    return True


def suits(step: Call, precision: Precision) -> bool:
    if step.node.primitive.name != "matmul" or step.node.dtype != FLOAT32 or precision != "float32":
        return False
    return all(len(view.shape) == 2 and min(view.shape) >= _SMALLEST_SIDE for view in step.inputs)


class LibraryProduct:
    """One float32 product of two matrices. Its temporary buffer comes from the workspace."""

    def __init__(self, step: Call) -> None:
        self._views = [*step.inputs, *step.outputs]
        a, _, c = self._views
        (a_transposed, a_pitch), (b_transposed, b_pitch), (_, c_pitch) = map(
            _as_matrix, self._views
        )
        self._pitches = a_pitch, b_pitch, c_pitch
        self._form = [_ROW_MAJOR, _AS_STORED + a_transposed, _AS_STORED + b_transposed]
        self._sides = [c_size_t(side) for side in (*c.shape, a.shape[1])]

    def bind(self, memory: PlanMemory) -> Callable[[], None]:
        """A function that queues the product."""
        queue = c_void_p(memory.workspace.device.queue.int_ptr)
        # An offset other than 0 asks for the most that it can need.
        places = (c_size_t(word) for pitch in self._pitches for word in (1, pitch))
        nbytes = c_size_t()
        self._call("CLBlastSGemmTempBufferSize", [*places, byref(queue), byref(nbytes)], memory)
        memory.workspace.library_scratch(nbytes.value)
        return functools.partial(self.enqueue, memory)

    def enqueue(self, memory: PlanMemory) -> None:
        a, b, c = (
            (
                c_void_p(memory.block(view).buffer.int_ptr),
                c_size_t(memory.offset(view) // FLOAT32.itemsize),
                c_size_t(pitch),
            )
            for view, pitch in zip(self._views, self._pitches, strict=True)
        )
        queue = c_void_p(memory.workspace.device.queue.int_ptr)
        scratch = c_void_p(memory.workspace.library_scratch().buffer.int_ptr)
        arguments = [c_float(1), *a, *b, c_float(0), *c, byref(queue), None, scratch]
        self._call("CLBlastSgemmWithTempBuffer", arguments, memory)

    def _call(self, name: str, arguments: Sequence[Any], memory: PlanMemory) -> None:
        if status := getattr(library(), name)(*self._form, *self._sides, *arguments):
            raise DeviceError(
                f"{name} failed with status {status} on {memory.workspace.device.info}."
            )


def _as_matrix(view: View) -> tuple[bool, int]:
    matrix = view.as_matrix()
    assert matrix is not None
    return matrix
