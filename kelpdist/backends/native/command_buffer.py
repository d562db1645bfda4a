"""Encodes a phase's steps as a command buffer, which replay.c and block_loop.c execute."""

import typing
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from kelpdist.backends.host import HostMemory
from kelpdist.backends.native import reductions
from kelpdist.backends.native.calls import has_plain_kernel, launch_call
from kelpdist.backends.native.launch import Launch, Moving, address, template
from kelpdist.backends.native.maps import has_plain_rows, launch_map, launch_row_map
from kelpdist.backends.native.toolchain import Toolchain
from kelpdist.backends.native.workspace import Workspace
from kelpdist.compiler.plan import (
    Barrier,
    BlockLoop,
    Call,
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
    return not isinstance(step, Call) or has_plain_kernel(step)


@dataclass(frozen=True)
class LoopLaunch:
    """A block loop: ``outer`` runs the launches for each full block, and for the last."""

    outer: Launch
    full: Sequence[Launch]
    last: Sequence[Launch]


def launch_of(step: Step, memory: HostMemory, workspace: Workspace) -> Launch | LoopLaunch | None:
    """``None`` leaves the step to numpy."""

    def addresses(step: Step) -> list[int]:
        return [address(memory.array(view)) for view in (*step.inputs, *step.outputs)]

    def on_a_block(step: SimpleStep, moves: Sequence[Move]) -> Launch:
        launch = _simple(step, list(map(Moving, addresses(step), moves)), workspace)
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
        last = [on_a_block(link.short, link.moves) for link in step.body]
        return LoopLaunch(Launch(template("block_loop"), arguments), full, last)
    return _simple(step, addresses(step), workspace)


def _simple(step: SimpleStep, addresses: list[int], workspace: Workspace) -> Launch | None:
    if isinstance(step, Call):
        return launch_call(step, addresses, workspace)
    if isinstance(step, SplitReduction):
        return reductions.launch_stage(step, addresses, workspace)
    if isinstance(step, RowMap):
        return launch_row_map(step, addresses) if has_plain_rows(step) else None
    return launch_map(step, addresses)


def sources_of(launch: Launch | LoopLaunch) -> Iterator[str]:
    parts = (
        [launch.outer, *launch.full, *launch.last] if isinstance(launch, LoopLaunch) else [launch]
    )
    return (part.source for part in parts)


class CommandBuffer:
    """Launches as an array of words. It keeps alive the nested buffers that those point to."""

    def __init__(self, launches: Sequence[Launch | LoopLaunch], toolchain: Toolchain) -> None:
        self._inner: list[CommandBuffer] = []
        flat = [self._flat(x, toolchain) if isinstance(x, LoopLaunch) else x for x in launches]
        words, self._starts = [len(flat)], []
        for kernel, launch in zip(toolchain.addresses([x.source for x in flat]), flat, strict=True):
            self._starts.append(len(words))
            words += [kernel, len(launch.arguments), *launch.arguments]
        self.words = np.array(words, np.int64)
        moving = ((at, word.move) for at, word in enumerate(words) if isinstance(word, Moving))
        moves = [(at, _MOVES_BY.index(by), nbytes) for at, (by, nbytes) in moving if nbytes]
        self._moves = np.array(moves, np.int64)

    def _flat(self, launch: LoopLaunch, toolchain: Toolchain) -> Launch:
        arguments = list(launch.outer.arguments)
        for launches in launch.full, launch.last:
            self._inner.append(inner := CommandBuffer(launches, toolchain))
            arguments += [address(inner.words), len(inner.words)]
            arguments += [address(inner._moves), len(inner._moves)]
        return Launch(launch.outer.source, arguments)

    def from_launch(self, number: int) -> Array:
        """The words of a buffer that leaves out the launches before this one."""
        return np.concatenate([[len(self._starts) - number], self.words[self._starts[number] :]])
