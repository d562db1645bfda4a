"""Turns each kind of step into the launches of its kernels."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from kelpdist.backends.native import reductions
from kelpdist.backends.native.calls import has_plain_kernel, launch_call
from kelpdist.backends.native.launch import Addresses, Launch, moving, template
from kelpdist.backends.native.maps import (
    has_plain_rows,
    launch_map,
    launch_row_map,
    launch_transposition,
)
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
from kelpdist.compiler.transposition import transposition_in
from kelpdist.graph import symbolic

# How long a barrier waits in C before it lets Python check signals and time-outs. During the
# update an interruption would leave the variables half changed, so the wait is far longer there.
_BARRIER_TIMEOUT_MICROSECONDS = {False: 50_000, True: 5_000_000}


def runs_in_blocks(step: SimpleStep) -> bool:
    if isinstance(step, RowMap):
        return has_plain_rows(step)
    if isinstance(step, Call):
        return has_plain_kernel(step)
    return not isinstance(step, Loop) and transposition_in(step) is None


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


AnyLaunch: TypeAlias = Launch | LoopLaunch | RepeatedLaunch


class BarrierWords(NamedTuple):
    """The addresses of the words in ``Neighbours``."""

    stuck_in_update: int = 0
    failures: int = 0
    waited: int = 0


def launch_of(
    step: Step, addresses: Addresses, words: BarrierWords, workspace: Workspace
) -> AnyLaunch | None:
    """``None`` leaves the step to numpy."""

    def on_a_block(step: SimpleStep, moves: Sequence[Move]) -> Launch:
        launch = _simple(step, list(map(moving, addresses.of(step), moves)), workspace)
        assert launch is not None
        return launch

    if isinstance(step, Barrier):
        timeout = _BARRIER_TIMEOUT_MICROSECONDS[step.amid_commits]
        words = words if step.amid_commits else words._replace(stuck_in_update=0)
        return Launch(template("barrier"), [*addresses.of(step), step.ranks, timeout, *words])
    if isinstance(step, BlockLoop):
        arguments = [*workspace.pool, step.count, step.tasks]
        arguments += [symbolic.length(step.own_tasks), step.own_tasks.start, step.own_tasks.step]
        full = [on_a_block(link.step, link.moves) for link in step.body]
        last = [on_a_block(link.short, link.moves) for link in step.body]
        return LoopLaunch(Launch(template("block_loop"), arguments), full, last)
    if isinstance(step, Loop):
        return _repeated(step, addresses, workspace)
    return _simple(step, addresses.of(step), workspace)


def _repeated(loop: Loop, addresses: Addresses, workspace: Workspace) -> RepeatedLaunch | None:
    def launches(steps: Sequence[Step]) -> list[Launch | LoopLaunch]:
        found = (launch_of(step, addresses, BarrierWords(), workspace) for step in steps)
        return [each for each in found if isinstance(each, Launch | LoopLaunch)]

    first, second = first_two(loop)
    # This also grows the workspace, so that the two iterations differ only in their views.
    if len(launches(first)) < len(first):
        return None
    return RepeatedLaunch(loop.count, launches(first), launches(second))


def _simple(step: SimpleStep, addresses: list[int], workspace: Workspace) -> Launch | None:
    if isinstance(step, Call):
        return launch_call(step, addresses, workspace)
    if isinstance(step, SplitReduction):
        return reductions.launch_stage(step, addresses, workspace)
    if isinstance(step, RowMap):
        return launch_row_map(step, addresses) if has_plain_rows(step) else None
    assert not isinstance(step, Loop)
    if found := transposition_in(step):
        return launch_transposition(step, found, addresses, workspace.pool)
    return launch_map(step, addresses)


def sources_of(launch: AnyLaunch) -> Iterator[str]:
    if isinstance(launch, RepeatedLaunch):
        return itertools.chain([template("loop")], *map(sources_of, launch.first))
    parts = (
        [launch.outer, *launch.full, *launch.last] if isinstance(launch, LoopLaunch) else [launch]
    )
    return (part.source for part in parts)
