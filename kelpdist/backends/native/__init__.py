"""The ``cpu`` back end: generated C, with a whole phase replayed in one native call."""

import ctypes
import itertools
import platform
from collections.abc import Callable, Sequence
from typing import NoReturn

from kelpdist import console
from kelpdist.backends.codegen import c_type
from kelpdist.backends.host import HostBackend, HostMemory, in_turn
from kelpdist.backends.interface import Backend
from kelpdist.backends.native.command_buffer import (
    CommandBuffer,
    LoopLaunch,
    launch_of,
    runs_in_blocks,
    sources_of,
)
from kelpdist.backends.native.conv.dispatch import chosen_convolution
from kelpdist.backends.native.launch import Launch, ThreadPool, address, template
from kelpdist.backends.native.toolchain import Toolchain, find_toolchain
from kelpdist.backends.native.workspace import Workspace
from kelpdist.backends.numpy import NumpyBackend, with_numpy
from kelpdist.comm.all_reduce import Adder
from kelpdist.comm.cores import thread_count
from kelpdist.compiler.plan import Barrier, BlockLoop, SplitReduction, Step
from kelpdist.compiler.target import Tiling
from kelpdist.errors import DeviceError
from kelpdist.graph.dtypes import Array, DType

_Kernel = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)


def open_cpu() -> Backend:
    try:
        return NativeBackend(find_toolchain())
    except DeviceError as error:
        console.notice_once(f"{error} Running on the slower device 'numpy'.")
        return NumpyBackend()


class NativeBackend(HostBackend):
    name = "cpu"

    def __init__(self, toolchain: Toolchain) -> None:
        super().__init__()
        self._toolchain = toolchain
        self._has_fma = toolchain.check_arithmetic()
        # The block loop and the barrier are built up front, so a larger batch compiles nothing.
        names = "replay", "thread_pool", "block_loop", "barrier"
        self._replay, pool, *_ = map(_Kernel, toolchain.addresses([*map(template, names)]))
        self._pool = ThreadPool(pool(None), thread_count())
        self._workspace = Workspace(self._pool, direct_only=chosen_convolution() == "direct")
        self.tiling = Tiling(self._pool.threads, runs_in_blocks)

    def arithmetic(self) -> str:
        # Threads, vector widths, compilers and C libraries have no say in how a kernel rounds.
        rounding = "FMA" if self._has_fma else f"{platform.machine()} without FMA"
        convolution = ", direct convolution" if self._workspace.direct_only else ""
        return f"{self.name}, {rounding}{convolution}"

    def release(self) -> None:
        super().release()
        self._workspace = Workspace(self._pool, self._workspace.direct_only)

    def adder(self, dtype: DType) -> Adder:
        """numpy would keep the subnormal sums that kernels flush to zero."""
        (kernel,) = self._toolchain.addresses([template("add", T=c_type(dtype))])
        words, replay = (ctypes.c_int64 * 7)(1, kernel, 4), self._replay

        def add(first: Array, second: Array, total: Array) -> None:
            words[3:] = [address(first), address(second), address(total), total.size]
            replay(words)

        return add

    def prepare(
        self, phases: Sequence[Sequence[Step]], memory: HostMemory
    ) -> list[Callable[[], None]]:
        launches = [[(s, launch_of(s, memory, self._workspace)) for s in steps] for steps in phases]
        # One run of the compiler for the whole plan costs far less than one for each kernel.
        native = (each for phase in launches for _, each in phase if each)
        self._toolchain.addresses([source for each in native for source in sources_of(each)])
        return [self._phase(phase, memory) for phase in launches]

    def _phase(
        self, launches: list[tuple[Step, Launch | LoopLaunch | None]], memory: HostMemory
    ) -> Callable[[], None]:
        actions = []
        for is_native, run in itertools.groupby(launches, lambda pair: pair[1] is not None):
            if is_native:
                actions.append(self._in_c([(step, each) for step, each in run if each], memory))
            else:
                actions += [with_numpy(step, memory) for step, _ in run]
        return in_turn(actions)

    def _in_c(
        self, launches: list[tuple[Step, Launch | LoopLaunch]], memory: HostMemory
    ) -> Callable[[], None]:
        steps = [step for step, _ in launches]
        commands = CommandBuffer([launch for _, launch in launches], self._toolchain)
        # With `memory` and the workspace, this closure keeps alive all that the commands point to.
        words, replay, residency = (
            ctypes.c_void_p(address(commands.words)),
            self._replay,
            memory.residency,
        )

        def run() -> None:
            if residency.is_stale:
                residency.renew()
            if stopped := replay(words):
                self._after_a_stop(commands, steps, stopped - 1, memory)

        return run

    def _after_a_stop(
        self, commands: CommandBuffer, steps: list[Step], at: int, memory: HostMemory
    ) -> None:
        """Re-enter a barrier that timed out. Any other step that stopped raises its error."""

        def has_moved_on() -> bool:
            nonlocal at
            rest, waiting_at = commands.from_launch(at), at
            stopped = self._replay(address(rest))
            at = at + stopped - 1 if stopped else len(steps)
            return at > waiting_at

        while at < len(steps):
            if not isinstance(steps[at], Barrier):
                _explain_failure(steps[at], memory)
            assert memory.neighbours is not None
            memory.neighbours.wait_until(has_moved_on)


def _explain_failure(step: Step, memory: HostMemory) -> NoReturn:
    """A kernel only reports that its input was bad. Rerun by numpy, the step says why."""
    for each in step.in_order() if isinstance(step, BlockLoop) else [step]:
        if not isinstance(each, SplitReduction):
            with_numpy(each, memory)()
    raise DeviceError("A kernel refused input that numpy accepts. Please report this.")
