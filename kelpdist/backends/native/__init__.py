"""The ``cpu`` back end: generated C and BLAS, with a whole phase replayed in one native call."""

import ctypes
import itertools
import platform
from collections.abc import Callable, Sequence

import numpy as np

from kelpdist import console
from kelpdist.backends.host import HostBackend, HostMemory, in_turn
from kelpdist.backends.interface import Backend
from kelpdist.backends.native.calls import launch_call
from kelpdist.backends.native.launch import Launch, Team, template
from kelpdist.backends.native.maps import launch_map, launch_row_map
from kelpdist.backends.native.toolchain import Toolchain, find_toolchain
from kelpdist.backends.native.workshop import Workshop
from kelpdist.backends.numpy import NumpyBackend, with_numpy
from kelpdist.comm.cores import blas_threads
from kelpdist.compiler.plan import Call, RowMap, Step
from kelpdist.errors import DeviceError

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
        self._replay, team = map(
            _Kernel, toolchain.addresses([template("replay"), template("team")])
        )
        self._workshop = Workshop(Team(team(None), blas_threads()))

    def arithmetic(self) -> str:
        # Which compiler does not matter: the flags leave it no freedom in rounding.
        return f"{super().arithmetic()}, {platform.libc_ver()}"

    def prepare(
        self, phases: Sequence[Sequence[Step]], memory: HostMemory
    ) -> list[Callable[[], None]]:
        launches = [
            [(step, _launch(step, memory, self._workshop)) for step in steps] for steps in phases
        ]
        # One run of the compiler for the whole plan costs far less than one for each kernel.
        self._toolchain.addresses([each.source for phase in launches for _, each in phase if each])
        return [self._chain(phase, memory) for phase in launches]

    def _chain(
        self, launches: list[tuple[Step, Launch | None]], memory: HostMemory
    ) -> Callable[[], None]:
        actions = []
        for is_native, run in itertools.groupby(launches, lambda pair: pair[1] is not None):
            if is_native:
                actions.append(self._in_c([(step, each) for step, each in run if each], memory))
            else:
                actions += [with_numpy(step, memory) for step, _ in run]
        return in_turn(actions)

    def _in_c(self, launches: list[tuple[Step, Launch]], memory: HostMemory) -> Callable[[], None]:
        words = [len(launches)]
        addresses = self._toolchain.addresses([launch.source for _, launch in launches])
        for address, (_, launch) in zip(addresses, launches, strict=True):
            words += [address, len(launch.arguments), *launch.arguments]
        # The pointer keeps its array alive, and `memory` below all that the array points to.
        script = np.array(words, np.int64).ctypes.data_as(ctypes.c_void_p)
        replay, claim = self._replay, memory.claim

        def run() -> None:
            if claim.lapsed:
                claim.renew()
            if failed := replay(script):
                # A kernel only says that it met bad input. Its numpy twin says what was wrong.
                with_numpy(launches[failed - 1][0], memory)()
                raise DeviceError("A kernel refused input that numpy accepts. Please report this.")

        return run


def _launch(step: Step, memory: HostMemory, workshop: Workshop) -> Launch | None:
    if isinstance(step, RowMap):
        return launch_row_map(step, memory)
    return (
        launch_call(step, memory, workshop) if isinstance(step, Call) else launch_map(step, memory)
    )
