"""Encodes a phase's steps as a command buffer, which replay.c, block_loop.c and loop.c execute."""

import itertools
import typing
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from kelpdist.backends.host import HostMemory
from kelpdist.backends.native import reductions
from kelpdist.backends.native.calls import has_plain_kernel, launch_call
from kelpdist.backends.native.launch import Launch, Moving, address, template
from kelpdist.backends.native.maps import has_plain_rows, launch_map, launch_row_map
from kelpdist.backends.native.toolchain import Toolchain
from kelpdist.backends.native.workspace import Workspace
from kelpdist.compiler.iterations import first_two
from kelpdist.compiler.plan import (
    Barrier,
    BlockLoop,
    Call,
    Loop,
    Move,
    RowMap,
    SimpleStep,
    SplitReduction,
    Step,
)
from kelpdist.graph.dtypes import Array

_MOVES_BY = typing.get_args(typing.get_type_hints(Move)["by"])
# How long a barrier waits in C before it lets Python check signals and time-outs. During the
# update an interruption would leave the variables half changed, so the wait is far longer there.
_BARRIER_TIMEOUT_MICROSECONDS = {False: 50_000, True: 5_000_000}


def runs_in_blocks(step: SimpleStep) -> bool:
    if isinstance(step, RowMap):
        return has_plain_rows(step)
    return has_plain_kernel(step) if isinstance(step, Call) else not isinstance(step, Loop)


@dataclass(frozen=True)
class LoopLaunch:
    """A block loop: ``outer`` runs the launches for each full block, and for the last."""

    outer: Launch
    full: Sequence[Launch]
    last: Sequence[Launch]


@dataclass(frozen=True)
class RepeatedLaunch:
    """A ``Loop``: the launches of its first iteration, and those of its second."""

    count: int
    first: Sequence[Launch | LoopLaunch]
    second: Sequence[Launch | LoopLaunch]
    stopped_at: Array  # After bad input, the numbers of the iteration and of its step.


AnyLaunch: TypeAlias = Launch | LoopLaunch | RepeatedLaunch


def launch_of(step: Step, memory: HostMemory, workspace: Workspace) -> AnyLaunch | None:
    """``None`` leaves the step to numpy."""

    def addresses(step: Step) -> list[int]:
        return memory.addresses((*step.inputs, *step.outputs))

    def on_a_block(step: SimpleStep, moves: Sequence[Move]) -> Launch:
        pairs = zip(addresses(step), moves, strict=True)
        starts = [Moving(start, move) if move.nbytes else start for start, move in pairs]
        launch = _simple(step, starts, workspace)
        assert launch is not None
        return launch

    if isinstance(step, Barrier):
        timeout = _BARRIER_TIMEOUT_MICROSECONDS[step.amid_commits]
        assert memory.neighbours is not None
        stuck = address(memory.neighbours.stuck_in_update) if step.amid_commits else 0
        words = map(address, (memory.neighbours.failures, memory.neighbours.waited))
        return Launch(template("barrier"), [*addresses(step), step.ranks, timeout, stuck, *words])
    if isinstance(step, BlockLoop):
        arguments = [*workspace.pool, step.count, step.tasks]
        arguments += [len(step.own_tasks), step.own_tasks.start, step.own_tasks.step]
        full = [on_a_block(link.step, link.moves) for link in step.body]
        last = [
            launch if link.short == link.step else on_a_block(link.short, link.moves)
            for link, launch in zip(step.body, full, strict=True)
        ]
        return LoopLaunch(Launch(template("block_loop"), arguments), full, last)
    if isinstance(step, Loop):
        return _repeated(step, memory, workspace)
    return _simple(step, addresses(step), workspace)


def _repeated(loop: Loop, memory: HostMemory, workspace: Workspace) -> RepeatedLaunch | None:
    def launches(steps: Sequence[Step]) -> list[Launch | LoopLaunch]:
        found = (launch_of(step, memory, workspace) for step in steps)
        return [each for each in found if isinstance(each, Launch | LoopLaunch)]

    first, second = first_two(loop)
    # This also grows the workspace, so that the two iterations differ only in their views.
    if len(launches(first)) < len(first):
        return None
    return RepeatedLaunch(loop.count, launches(first), launches(second), np.zeros(2, np.int64))


def _simple(step: SimpleStep, addresses: list[int], workspace: Workspace) -> Launch | None:
    if isinstance(step, Call):
        return launch_call(step, addresses, workspace)
    if isinstance(step, SplitReduction):
        return reductions.launch_stage(step, addresses, workspace)
    if isinstance(step, RowMap):
        return launch_row_map(step, addresses) if has_plain_rows(step) else None
    assert not isinstance(step, Loop)
    return launch_map(step, addresses)


def sources_of(launch: AnyLaunch) -> Iterator[str]:
    if isinstance(launch, RepeatedLaunch):
        return itertools.chain([template("loop")], *map(sources_of, launch.first))
    parts = (
        [launch.outer, *launch.full, *launch.last] if isinstance(launch, LoopLaunch) else [launch]
    )
    return (part.source for part in parts)


def _arguments(launches: Sequence[Launch | LoopLaunch]) -> Iterator[int]:
    for each in launches:
        parts = [each] if isinstance(each, Launch) else [*each.full, *each.last]
        yield from (word for part in parts for word in part.arguments)


class CommandBuffer:
    """Launches as an array of words. It keeps alive the nested buffers that those point to."""

    def __init__(self, launches: Sequence[AnyLaunch], toolchain: Toolchain) -> None:
        self._inner: list[CommandBuffer] = []
        self._tables: list[Array] = []
        flat = [x if isinstance(x, Launch) else self._flat(x, toolchain) for x in launches]
        words, self._starts = [len(flat)], []
        for kernel, launch in zip(toolchain.addresses([x.source for x in flat]), flat, strict=True):
            self._starts.append(len(words))
            words += [kernel, len(launch.arguments), *launch.arguments]
        self.words = np.array(words, np.int64)
        moving = [(at, word.move) for at, word in enumerate(words) if type(word) is Moving]
        moves = [(at, _MOVES_BY.index(by), nbytes) for at, (by, nbytes) in moving if nbytes]
        self._moves = np.array(moves, np.int64)

    def _flat(self, launch: LoopLaunch | RepeatedLaunch, toolchain: Toolchain) -> Launch:
        if isinstance(launch, RepeatedLaunch):
            return self._repeating(launch, toolchain)
        arguments = list(launch.outer.arguments)
        for launches in launch.full, launch.last:
            self._inner.append(inner := CommandBuffer(launches, toolchain))
            arguments += [address(inner.words), len(inner.words)]
            arguments += [address(inner._moves), len(inner._moves)]
        return Launch(launch.outer.source, arguments)

    def _repeating(self, launch: RepeatedLaunch, toolchain: Toolchain) -> Launch:
        self._inner.append(body := CommandBuffer(launch.first, toolchain))
        places = body._argument_addresses(launch.first)
        words = zip(places, _arguments(launch.first), _arguments(launch.second), strict=True)
        moves = [(place, second - first) for place, first, second in words if second != first]
        self._tables += [table := np.array(moves, np.int64), launch.stopped_at]
        arguments = [launch.count, address(body.words), address(table), len(table)]
        return Launch(template("loop"), [*arguments, address(launch.stopped_at)])

    def _argument_addresses(self, launches: Sequence[Launch | LoopLaunch]) -> Iterator[int]:
        """Where each of their ``_arguments`` lies, in this buffer or in a nested one."""
        inner, base, size = iter(self._inner), address(self.words), self.words.itemsize
        for start, launch in zip(self._starts, launches, strict=True):
            if isinstance(launch, Launch):
                yield from (base + size * (start + 2 + at) for at in range(len(launch.arguments)))
            else:
                yield from next(inner)._argument_addresses(launch.full)
                yield from next(inner)._argument_addresses(launch.last)

    def from_launch(self, number: int) -> Array:
        """The words of a buffer that leaves out the launches before this one."""
        return np.concatenate([[len(self._starts) - number], self.words[self._starts[number] :]])
