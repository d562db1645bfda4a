"""One copy a machine: its ranks keep large variables in shared memory, and each updates a slice.

After the last exchange all ranks would do the very same work. So they share out its blocks, as
threads would, and meet wherever one needs what another has written.
"""

from dataclasses import replace

from kelpdist.compiler.plan import Barrier, BlockLoop, Buffer, Phase, Plan, RowMap, Step, View
from kelpdist.compiler.scheduling.arena import lay_out_arena, padded
from kelpdist.compiler.scheduling.read_write_sets import (
    ReadWriteSet,
    first_commit,
    may_fail,
    outside_steps,
)
from kelpdist.graph.dtypes import INT64
from kelpdist.graph.placement import chunk_of
from kelpdist.memory.storage import has_pages


def shared_out(plan: Plan, rank: int, ranks: int) -> Plan | None:
    """Deal the last phase's blocks to the machine's ranks. ``None`` if they change no variable."""
    *earlier, last = plan.phases
    dealt = _dealt(plan)
    written = dict.fromkeys(view.buffer for step in dealt.values() for view in step.outputs)
    others = (step for at, step in enumerate(last.steps) if at not in dealt)
    if not any(buffer.owner is not None for buffer in written) or any(
        view.buffer.shared for step in others for view in step.outputs
    ):
        return None

    counter = View.dense(Buffer(padded(1)), INT64, (1,))
    pools = [x.buffer for phase in earlier for each in phase.collectives for x in each.pooled]
    size = 0
    for buffer in dict.fromkeys([counter.buffer, *pools, *written]):
        buffer.shared = True
        if buffer.owner is None:
            buffer.arena_offset, size = size, size + padded(buffer.nbytes)

    steps: list[Step] = []
    by_each, by_one, commits = ReadWriteSet(), ReadWriteSet(), first_commit(last.steps)
    for at, step in enumerate(last.steps):
        clashes = by_one.clashes_with(step) or (at in dealt and by_each.clashes_with(step))
        # The meeting before the commits lets all ranks go on to make them, or none.
        if clashes or at in (0, commits):
            steps.append(Barrier(ranks, [counter], amid_commits=at > commits))
            by_each, by_one = ReadWriteSet(), ReadWriteSet()
        (by_one if at in dealt else by_each).add(step)
        steps.append(_own_part(dealt[at], rank, ranks) if at in dealt else step)
    phases = [*earlier, Phase([*steps, Barrier(ranks, [counter], amid_commits=True)], [])]
    arena_bytes = lay_out_arena(plan.feeds, phases, plan.results)
    return replace(plan, phases=phases, arena_bytes=arena_bytes, shared_bytes=size)


def _own_part(step: BlockLoop, rank: int, ranks: int) -> BlockLoop:
    """One run of tasks, which streams best; but a list of ids has all its padding at the end."""
    if any(isinstance(link.step, RowMap) for link in step.links):
        return replace(step, mine=range(rank, step.tasks, ranks))
    return replace(step, mine=chunk_of(step.tasks, rank, ranks))


def _dealt(plan: Plan) -> dict[int, BlockLoop]:
    """The blocks that cannot fail, and write only where no rank writes by itself; by position."""
    *earlier, last = plan.phases
    dealt = {
        at: step
        for at, step in enumerate(last.steps)
        if isinstance(step, BlockLoop) and not any(may_fail(link.step) for link in step.links)
    }
    filled = {view.buffer for view in outside_steps(replace(plan, results=[]))}
    filled.update(x.buffer for phase in earlier for step in phase.steps for x in step.outputs)
    filled.update(x.buffer for step in last.steps for x in step.outputs if _is_small_variable(x))
    while True:
        others = (step for at, step in enumerate(last.steps) if at not in dealt)
        filled.update(view.buffer for step in others for view in step.outputs)
        own = {buffer for buffer in filled if not buffer.shared}
        kept = {at: s for at, s in dealt.items() if own.isdisjoint(x.buffer for x in s.outputs)}
        if len(kept) == len(dealt):
            return dealt
        dealt = kept


def _is_small_variable(view: View) -> bool:
    return view.buffer.owner is not None and not has_pages(view.buffer.owner.dims)


def outline(plan: Plan) -> str:
    """What ranks that share memory must agree on: who writes what in it, and when they meet."""

    def described(step: Step) -> object:
        if not isinstance(step, BlockLoop):
            return None
        views = [x for x in (*step.inputs, *step.outputs) if x.buffer.shared]
        places = [(x.buffer.arena_offset, x.offset, x.shape, x.strides) for x in views]
        return step.count, step.tasks, places

    steps = plan.phases[-1].steps
    shared = (s for s in steps if any(view.buffer.shared for view in s.outputs))
    return repr([plan.shared_bytes, *map(described, shared)])
