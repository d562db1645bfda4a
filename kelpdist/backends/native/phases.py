"""Runs a phase in as few native calls as can be, and deals with the steps that stop one."""

import ctypes
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeAlias

from kelpdist.backends.host import HostMemory, in_turn
from kelpdist.backends.interface import FailedTogether
from kelpdist.backends.native.command_buffer import AnyLaunch, CommandBuffer, RepeatedLaunch
from kelpdist.backends.native.launch import address
from kelpdist.backends.native.toolchain import Toolchain
from kelpdist.backends.numpy import with_numpy
from kelpdist.compiler.iterations import iteration
from kelpdist.compiler.plan import Barrier, BlockLoop, Loop, SplitReduction, Step
from kelpdist.errors import DeviceError

# Each step with its launch, or with `None` if numpy runs it.
Launches: TypeAlias = Sequence[tuple[Step, AnyLaunch | None]]
Replay: TypeAlias = Callable[[Any], int]


def phase_of(
    launches: Launches, memory: HostMemory, toolchain: Toolchain, replay: Replay
) -> Callable[[], None]:
    return _Phase(launches, memory, toolchain, replay).function()


class _Phase:
    def __init__(
        self, launches: Launches, memory: HostMemory, toolchain: Toolchain, replay: Replay
    ) -> None:
        self._steps = [step for step, _ in launches]
        self._launches = [launch for _, launch in launches]
        self._memory, self._toolchain, self._replay = memory, toolchain, replay

    def function(self) -> Callable[[], None]:
        actions: list[Callable[[], None]] = []
        positions = range(len(self._steps))
        for is_native, run in itertools.groupby(positions, lambda at: bool(self._launches[at])):
            if is_native:
                actions.append(self._in_c(list(run)))
                continue
            for at in run:
                action = with_numpy(self._steps[at], self._memory)
                actions.append(functools.partial(self._guarded, at, action))
        return in_turn(actions)

    def _commands(self, positions: Sequence[int]) -> CommandBuffer:
        return CommandBuffer([x for at in positions if (x := self._launches[at])], self._toolchain)

    def _in_c(self, positions: Sequence[int]) -> Callable[[], None]:
        commands = self._commands(positions)
        # With the memory and the workspace, this keeps alive all that the commands point to.
        words = ctypes.c_void_p(address(commands.words))
        replay, residency = self._replay, self._memory.residency

        def run() -> None:
            if residency.is_stale:
                residency.renew()
            if stopped := replay(words):
                self._after_a_stop(commands, positions, stopped - 1)

        return run

    def _after_a_stop(self, commands: CommandBuffer, positions: Sequence[int], done: int) -> None:
        """Re-enter a barrier that timed out. Any other step that stopped raises its error."""
        neighbours = self._memory.neighbours

        def has_moved_on() -> bool:
            nonlocal done
            rest, before = commands.from_launch(done), done
            stopped = self._replay(address(rest))
            done = done + stopped - 1 if stopped else len(positions)
            return done > before or bool(neighbours and neighbours.failures[1])

        while done < len(positions):
            if not isinstance(self._steps[at := positions[done]], Barrier):
                self._guarded(at, functools.partial(self._explain_failure, at))
            assert neighbours is not None
            if neighbours.failures[1]:
                neighbours.failures[:] = 0
                raise FailedTogether(None)
            neighbours.wait_until(has_moved_on)

    def _guarded(self, position: int, action: Callable[[], None]) -> None:
        """The neighbours would wait for a rank that has failed, so it meets them to say so."""
        try:
            action()
        except Exception as error:
            later = enumerate(self._steps[position:], position)
            meeting = next((at for at, x in later if isinstance(x, Barrier) and x.completes), None)
            if meeting is None or (neighbours := self._memory.neighbours) is None:
                raise
            barrier, neighbours.failures[0] = self._commands([meeting]), True
            try:
                neighbours.wait_until(
                    lambda: bool(self._replay(address(barrier.words)) and neighbours.failures[1])
                )
            finally:
                neighbours.failures[:] = 0
            raise FailedTogether(error) from None

    def _explain_failure(self, position: int) -> NoReturn:
        """A kernel only reports that its input was bad. Rerun by numpy, the step says why."""
        step, launch = self._steps[position], self._launches[position]
        if isinstance(step, Loop) and isinstance(launch, RepeatedLaunch):
            number, in_body = launch.stopped_at.tolist()
            step = iteration(step, number)[in_body]
        for each in step.in_order() if isinstance(step, BlockLoop) else [step]:
            if not isinstance(each, SplitReduction):
                with_numpy(each, self._memory)()
        raise DeviceError("A kernel refused input that numpy accepts. Please report this.")
