"""The sharded update: a machine holds large variables once, and each rank updates a slice.

After the last collective, all ranks would do the very same work. So those of one machine divide
its tasks among them, as threads would, with a barrier wherever one needs what another has written.
This is the first stage of ZeRO (Rajbhandari et al., 2020), with shared memory in place of the
all-gather.
"""

from dataclasses import replace

from kelpdist.compiler.plan import Barrier, BlockLoop, Buffer, Phase, Plan, RowMap, Step, View
from kelpdist.compiler.scheduling.read_write_sets import (
    ReadWriteSet,
    first_commit,
    may_fail,
    outside_steps,
)
from kelpdist.compiler.target import Target
from kelpdist.graph.dtypes import INT64
from kelpdist.graph.placement import chunk_of
from kelpdist.memory.storage import has_pages, padded


def shard_update(plan: Plan, target: Target) -> Plan | None:
    """Divide the last phase's loops among the ranks. ``None`` if these change no variable."""
    rank, ranks = target.local_rank, target.local_size
    *earlier, last = plan.phases
    divided = _divisible_loops(plan)
    written = dict.fromkeys(view.buffer for step in divided.values() for view in step.outputs)
    others = (step for at, step in enumerate(last.steps) if at not in divided)
    if not any(buffer.owner is not None for buffer in written) or any(
        view.buffer.shared for step in others for view in step.outputs
    ):
        return None

    counter = View.dense(Buffer(padded(1)), INT64, (1,))
    gradients = [each.message.buffer for each in plan.collectives if each.message.buffer.shared]
    size = 0
    for buffer in dict.fromkeys([counter.buffer, *gradients, *written]):
        buffer.shared = True
        if buffer.owner is None:
            buffer.arena_offset, size = size, size + padded(buffer.nbytes)

    steps: list[Step] = []
    replicated, sharded, commits = ReadWriteSet(), ReadWriteSet(), first_commit(last.steps)
    for at, step in enumerate(last.steps):
        conflicts = sharded.conflicts_with(step) or (
            at in divided and replicated.conflicts_with(step)
        )
        # The barrier before the commits ensures that all ranks make them, or none.
        if conflicts or at in (0, commits):
            steps.append(Barrier(ranks, [counter], amid_commits=at > commits))
            replicated, sharded = ReadWriteSet(), ReadWriteSet()
        (sharded if at in divided else replicated).add(step)
        steps.append(_own_part(divided[at], rank, ranks) if at in divided else step)
    phases = [*earlier, Phase([*steps, Barrier(ranks, [counter], amid_commits=True)], [])]
    return replace(plan, phases=phases, shared_bytes=size)


def _own_part(step: BlockLoop, rank: int, ranks: int) -> BlockLoop:
    """Consecutive tasks stream best. But a list of ids ends in padding, so it goes cyclically."""
    if any(isinstance(each.step, RowMap) for each in step.body):
        return replace(step, own_tasks=range(rank, step.tasks, ranks))
    return replace(step, own_tasks=chunk_of(step.tasks, rank, ranks))


def _divisible_loops(plan: Plan) -> dict[int, BlockLoop]:
    """By position, the loops that cannot fail and write only where no rank writes by itself."""
    *earlier, last = plan.phases
    divided = {
        at: step
        for at, step in enumerate(last.steps)
        if isinstance(step, BlockLoop) and not any(may_fail(each.step) for each in step.body)
    }
    filled = {view.buffer for view in outside_steps(replace(plan, results=[]))}
    filled.update(x.buffer for phase in earlier for step in phase.steps for x in step.outputs)
    filled.update(x.buffer for step in last.steps for x in step.outputs if _is_small_variable(x))
    while True:
        others = (step for at, step in enumerate(last.steps) if at not in divided)
        filled.update(view.buffer for step in others for view in step.outputs)
        own = {buffer for buffer in filled if not buffer.shared}
        kept = {at: s for at, s in divided.items() if own.isdisjoint(x.buffer for x in s.outputs)}
        if len(kept) == len(divided):
            return divided
        divided = kept


def _is_small_variable(view: View) -> bool:
    return view.buffer.owner is not None and not has_pages(view.buffer.owner.dims)
