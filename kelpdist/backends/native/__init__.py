"""The ``cpu`` back end: generated C, with a whole phase replayed in one native call."""

import ctypes
import functools
import platform
from collections.abc import Callable, Sequence

from kelpdist import console
from kelpdist.backends.codegen import c_type
from kelpdist.backends.host import HostBackend, HostMemory
from kelpdist.backends.interface import Backend
from kelpdist.backends.native.command_buffer import CommandBuffer, Encoded, encode
from kelpdist.backends.native.conv.dispatch import chosen_convolution
from kelpdist.backends.native.launch import Addresses, ThreadPool, address, template
from kelpdist.backends.native.phases import NativePhase
from kelpdist.backends.native.products import streamed_weights
from kelpdist.backends.native.rounding import (
    AMX_INSTRUCTIONS,
    Rounding,
    chosen_amx,
    pairs_are_faster,
)
from kelpdist.backends.native.steps import (
    AnyLaunch,
    BarrierWords,
    launch_of,
    runs_in_blocks,
    sources_of,
)
from kelpdist.backends.native.toolchain import Toolchain, find_toolchain
from kelpdist.backends.native.workspace import Workspace
from kelpdist.backends.numpy import NumpyBackend
from kelpdist.backends.precision import Precision
from kelpdist.comm.all_reduce import Adder
from kelpdist.comm.cores import thread_count
from kelpdist.compiler.iterations import written_out
from kelpdist.compiler.plan import Loop, Plan, Step
from kelpdist.compiler.target import Tiling
from kelpdist.errors import DeviceError
from kelpdist.graph.dtypes import Array, DType

_Kernel = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)


def open_cpu(precision: Precision = "float32") -> Backend:
    try:
        return NativeBackend(find_toolchain(), precision)
    except DeviceError as error:
        console.notice_once(f"{error} Running on the slower device 'numpy'.")
        return NumpyBackend(precision)


class NativeBackend(HostBackend):
    name = "cpu"

    def __init__(self, toolchain: Toolchain, precision: Precision) -> None:
        super().__init__(precision)
        self._toolchain = toolchain
        self._has_fma = toolchain.check_arithmetic()
        # The block loop and the barrier are built up front, so a larger batch compiles nothing.
        names = "replay", "thread_pool", "barrier", "block_loop"
        replay, pool, self._barrier, _ = toolchain.addresses([*map(template, names)])
        self._replay, self._pool = _Kernel(replay), ThreadPool(_Kernel(pool)(None), thread_count())
        rounding = Rounding()
        if precision == "bfloat16":
            rounding = Rounding(True, pairs_are_faster(toolchain), chosen_amx(toolchain))
        self._workspace = Workspace(self._pool, chosen_convolution() == "direct", rounding)
        # Otherwise a convolution may take the direct method where the compiler expects another.
        unfolds = not self._workspace.direct_only and not rounding.bfloat16
        self.tiling = Tiling(self._pool.threads, runs_in_blocks, unfolds)
        self.fuses = True

    def arithmetic(self) -> str:
        # Threads, vector widths, compilers and C libraries have no say in how a kernel rounds.
        rounding = "FMA" if self._has_fma else f"{platform.machine()} without FMA"
        convolution = ", direct convolution" if self._workspace.direct_only else ""
        products = ", AMX" if self._workspace.rounding.amx else ""
        return f"{self.name}, {rounding}{convolution}{products}"

    def is_faster_in_bfloat16(self) -> bool:
        return self._workspace.rounding.amx == AMX_INSTRUCTIONS or pairs_are_faster(self._toolchain)

    def release(self) -> None:
        super().release()
        self._workspace = Workspace(
            self._pool, self._workspace.direct_only, self._workspace.rounding
        )

    def adder(self, dtype: DType) -> Adder:
        """numpy would keep the subnormal sums that kernels flush to zero."""
        (kernel,) = self._toolchain.addresses([template("add", T=c_type(dtype))])
        words, replay = (ctypes.c_int64 * 7)(1, kernel, 4), self._replay

        def add(first: Array, second: Array, total: Array) -> None:
            words[3:] = [address(first), address(second), address(total), total.size]
            replay(words)

        return add

    def prepare(self, plan: Plan, memory: HostMemory) -> list[Callable[[], None]]:
        words = BarrierWords()
        if near := memory.neighbours:
            words = BarrierWords(*map(address, (near.stuck_in_update, near.failures, near.waited)))
        phases, encodings = [], plan.derive(self._encode, *words, *memory.starts(plan))
        for at, (encoded, unrolled) in enumerate(encodings):
            steps = functools.partial(_steps_as_run, plan, at, unrolled)
            phase = NativePhase(CommandBuffer(encoded), steps, memory, self._replay, self._barrier)
            phases.append(phase.function())
        return phases

    def _encode(self, plan: Plan, *starts: int) -> list[tuple[Encoded, list[int]]]:
        """For each phase, its commands, and the positions of the loops that are written out."""
        count = len(BarrierWords._fields)
        words, addresses = BarrierWords(*starts[:count]), Addresses(plan, *starts[count:])
        self._workspace.streamed = streamed_weights(plan.steps)
        phases = [self._launches(phase.steps, addresses, words) for phase in plan.phases]
        # Asked for all at once, kernels share libraries and are built in parallel.
        native = (each for launches, _ in phases for each in launches if each)
        sources = list({source: None for each in native for source in sources_of(each)})
        kernels = dict(zip(sources, self._toolchain.addresses(sources), strict=True))
        return [(encode(launches, kernels), unrolled) for launches, unrolled in phases]

    def _launches(
        self, steps: Sequence[Step], addresses: Addresses, words: BarrierWords
    ) -> tuple[list[AnyLaunch | None], list[int]]:
        launches, unrolled = list[AnyLaunch | None](), list[int]()
        for at, step in enumerate(steps):
            launch = launch_of(step, addresses, words, self._workspace)
            if launch is None and isinstance(step, Loop):
                launches += self._launches(written_out(step), addresses, words)[0]
                unrolled.append(at)
            else:
                launches.append(launch)
        return launches, unrolled


def _steps_as_run(plan: Plan, phase: int, unrolled: Sequence[int]) -> list[Step]:
    steps: list[Step] = []
    for at, step in enumerate(plan.phases[phase].steps):
        steps += written_out(step) if isinstance(step, Loop) and at in unrolled else [step]
    return steps
