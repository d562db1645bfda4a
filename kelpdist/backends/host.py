"""What the back ends that compute in host memory have in common."""

import functools
import itertools
import platform
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from kelpdist.backends.interface import Neighbours, Program, residency_of
from kelpdist.backends.precision import Precision
from kelpdist.comm.all_reduce import Adder, add_with_numpy
from kelpdist.comm.cores import thread_count
from kelpdist.compiler.plan import Buffer, Plan, View
from kelpdist.compiler.target import Tiling
from kelpdist.graph.dtypes import Array, DType
from kelpdist.memory.limits import allocating
from kelpdist.memory.storage import HOST, Residency, aligned_bytes
from kelpdist.ops import Variable


class HostMemory:
    """Turns one plan's views into numpy arrays, and keeps their memory alive.

    Whatever uses them first renews a stale ``residency``, as a device may have had the variables.
    """

    def __init__(
        self, arena: Array, residency: Residency, neighbours: Neighbours | None = None
    ) -> None:
        self._arena, self.residency, self.neighbours = arena, residency, neighbours
        self._owned: dict[Buffer, Array] = {}

    def array(self, view: View) -> Array:
        if not view.size:
            return np.empty(view.shape, view.dtype)
        width = view.dtype.itemsize
        offset = view.buffer.arena_offset + view.offset * width
        strides = [stride * width for stride in view.strides]
        return np.ndarray(view.shape, view.dtype, self._memory(view.buffer), offset, strides)

    def starts(self, plan: Plan) -> list[int]:
        """The addresses of the arena, of the shared one, and of the plan's owned buffers."""
        shared = self.neighbours.arena if self.neighbours else self._arena
        arrays = self._arena, shared, *map(self._memory, plan.summary.owned)
        return [array.ctypes.data for array in arrays]

    def _memory(self, buffer: Buffer) -> Array:
        if buffer.owner is None:
            return self.neighbours.arena if buffer.shared and self.neighbours else self._arena
        if buffer not in self._owned:
            if isinstance(buffer.owner, Variable):
                self._owned[buffer] = buffer.owner.storage.array
            else:
                self._owned[buffer] = np.ascontiguousarray(buffer.owner.attrs["value"])
        return self._owned[buffer]


class HostBackend:
    """Nothing outlives a step in the arena, so all programs share one, however many there are."""

    name: str
    yields_to_cpu = True
    gpu: str | None = None
    tiling: Tiling | None = None
    fuses = False

    def __init__(self, precision: Precision) -> None:
        self.precision, self._arena = precision, aligned_bytes(0)

    def arithmetic(self) -> str:
        return f"{self.name}, {numpy_arithmetic()}"

    def is_faster_in_bfloat16(self) -> bool:
        return False

    def load(self, plan: Plan, neighbours: Neighbours | None = None) -> Program:
        if plan.arena_bytes > self._arena.size:
            need = plan.arena_bytes, "The working memory of this step"
            with allocating(*need, "Feed fewer rows at a time, or ask for more memory."):
                # Doubling bounds what older programs keep; untouched pages cost nothing.
                self._arena = aligned_bytes(max(plan.arena_bytes, 2 * self._arena.size))
        memory = HostMemory(self._arena, residency_of(plan, HOST), neighbours)
        phases, edges = self.prepare(plan, memory), plan.summary.edges
        if not plan.summary.ends_with_steps:  # Yet a result may be a variable itself.
            phases[-1] = lambda: memory.residency.renew() if memory.residency.is_stale else None
        return Program(
            feeds=[memory.array(feed.view) for feed in edges.feeds],
            phases=phases,
            messages=[
                [memory.array(e.message) for e in phase.collectives] for phase in edges.phases
            ],
            results=[memory.array(view) for view in edges.results],
        )

    def adder(self, dtype: DType) -> Adder:
        return add_with_numpy

    def release(self) -> None:
        self._arena = aligned_bytes(0)

    def prepare(self, plan: Plan, memory: HostMemory) -> list[Callable[[], None]]:
        """For each phase, a function that carries out its steps."""
        raise NotImplementedError


def in_turn(actions: Sequence[Callable[[], None]]) -> Callable[[], None]:
    def run() -> None:
        for action in actions:
            action()

    return actions[0] if len(actions) == 1 else run


def numpy_arithmetic() -> str:
    """What decides how numpy's functions, its BLAS and its LAPACK round."""
    return f"numpy {np.__version__}, {platform.libc_ver()}, {processor()}, {thread_count()} threads"


@functools.cache
def processor() -> str:
    """The processor's model and features, which decide what code is generated and chosen."""
    telling = ("model name", "flags", "Features", "CPU implementer", "CPU part")
    try:
        with Path("/proc/cpuinfo").open() as info:
            first = iter(info.readline, "\n")
            lines = [line.strip() for line in itertools.takewhile(bool, first)]
    except OSError:
        lines = []
    found = [line for line in lines if line.startswith(telling)]
    return " ".join([platform.machine(), *(found or [platform.processor()])])
