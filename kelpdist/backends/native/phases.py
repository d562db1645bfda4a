"""Runs a phase in as few native calls as can be, and deals with the steps that stop one."""

import ctypes
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeAlias

from kelpdist.backends.host import HostMemory, in_turn
from kelpdist.backends.interface import FailedTogether
from kelpdist.backends.native.command_buffer import CommandBuffer
from kelpdist.backends.native.launch import address
from kelpdist.backends.numpy import with_numpy
from kelpdist.compiler.iterations import iteration
from kelpdist.compiler.plan import Barrier, BlockLoop, Loop, SplitReduction, Step
from kelpdist.errors import DeviceError

Replay: TypeAlias = Callable[[Any], int]


class NativePhase:
    """The ``steps`` may take long to make, so they are asked for only if numpy must run one.

    ``barrier`` is the address of that kernel.
    """

    def __init__(
        self,
        commands: CommandBuffer,
        steps: Callable[[], Sequence[Step]],
        memory: HostMemory,
        replay: Replay,
        barrier: int,
    ) -> None:
        self._barrier = barrier
        self._buffer, self._find_steps, self._memory, self._replay = commands, steps, memory, replay

    @functools.cached_property
    def _steps(self) -> Sequence[Step]:
        return self._find_steps()

    def function(self) -> Callable[[], None]:
        actions: list[Callable[[], None]] = []
        for is_native, run in itertools.groupby(range(len(self._buffer)), self._buffer.has_kernel):
            positions = list(run)
            if is_native:
                actions.append(self._in_c(range(positions[0], positions[-1] + 1)))
                continue
            for at in positions:
                action = with_numpy(self._steps[at], self._memory)
                actions.append(functools.partial(self._guarded, at, action))
        return in_turn(actions)

    def _in_c(self, positions: range) -> Callable[[], None]:
        # With the memory and the workspace, this keeps alive all that the commands point to.
        words = self._buffer.commands(positions).ctypes.data_as(ctypes.c_void_p)
        replay, residency = self._replay, self._memory.residency

        def run() -> None:
            if residency.is_stale:
                residency.renew()
            if stopped := replay(words):
                self._after_a_stop(positions, stopped - 1)

        return run

    def _after_a_stop(self, positions: range, done: int) -> None:
        """Re-enter a barrier that timed out. Any other step that stopped raises its error."""
        neighbours = self._memory.neighbours

        def has_moved_on() -> bool:
            nonlocal done
            rest, before = self._buffer.commands(positions[done:]), done
            stopped = self._replay(address(rest))
            done = done + stopped - 1 if stopped else len(positions)
            return done > before or bool(neighbours and neighbours.failures[1])

        while done < len(positions):
            if self._buffer.kernel_of(at := positions[done]) != self._barrier:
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
            barrier = self._buffer.commands(range(meeting, meeting + 1))
            neighbours.failures[0] = True
            try:
                neighbours.wait_until(
                    lambda: bool(self._replay(address(barrier)) and neighbours.failures[1])
                )
            finally:
                neighbours.failures[:] = 0
            raise FailedTogether(error) from None

    def _explain_failure(self, position: int) -> NoReturn:
        """A kernel only reports that its input was bad. Rerun by numpy, the step says why."""
        if isinstance(step := self._steps[position], Loop):
            number, in_body = self._buffer.stopped_at(position)
            step = iteration(step, number)[in_body]
        for each in step.in_order() if isinstance(step, BlockLoop) else [step]:
            if not isinstance(each, SplitReduction):
                with_numpy(each, self._memory)()
        raise DeviceError("A kernel refused input that numpy accepts. Please report this.")
