"""The sharded update: a machine holds large variables once, and each rank updates a slice.

After the last collective, all ranks would do the very same work. So those of one machine divide
its loops and products among them, as threads would, with a barrier wherever one needs what another
has written. This is the first stage of ZeRO (Rajbhandari et al., 2020), with shared memory in place
of the all-gather.
"""

from dataclasses import replace

from kelpdist.compiler.arena import pack
from kelpdist.compiler.collectives import shared_products
from kelpdist.compiler.collectives.shared_reduction import join_phases
from kelpdist.compiler.collectives.shared_tables import divide_by_id
from kelpdist.compiler.plan import (
    Barrier,
    BlockLoop,
    Buffer,
    Call,
    Map,
    Phase,
    Plan,
    RowMap,
    Step,
    View,
    on_views,
)
from kelpdist.compiler.read_write_sets import (
    ReadWriteSet,
    accesses,
    first_commit,
    may_fail,
    outside_steps,
)
from kelpdist.compiler.target import Target
from kelpdist.compiler.transposition import transposition_in
from kelpdist.graph.dtypes import INT64
from kelpdist.graph.placement import chunk_of
from kelpdist.memory.storage import has_pages, padded
from kelpdist.ops import Variable


def shard_update(plan: Plan, target: Target) -> Plan | None:
    """Divide the last phase's work among the ranks. ``None`` if sharing is no gain."""
    rank, ranks = target.local_rank, target.local_size
    *earlier, last = plan.phases
    divided = _divisible(plan, ranks)
    written = dict.fromkeys(view.buffer for step in divided.values() for view in step.outputs)
    others = (step for at, step in enumerate(last.steps) if at not in divided)
    shares_variables = any(buffer.owner is not None for buffer in written)
    spares_messages = not target.spans_machines and any(
        each.message.buffer.shared for each in plan.collectives
    )
    if not (shares_variables or spares_messages) or any(
        view.buffer.shared for step in others for view in step.outputs
    ):
        return None

    counter = View.dense(Buffer(padded(1)), INT64, (1,))
    for buffer in (counter.buffer, *written):
        buffer.shared = True

    steps: list[Step] = []
    replicated, sharded, commits = ReadWriteSet(), ReadWriteSet(), first_commit(last.steps)
    for at, step in enumerate(last.steps):
        conflicts = sharded.conflicts_with(step) or (
            at in divided and replicated.conflicts_with(step)
        )
        # The barrier before the commits ensures that all ranks make them, or none.
        if conflicts or at == 0 or (at == commits and divided):
            steps.append(Barrier(ranks, [counter], amid_commits=at > commits))
            replicated, sharded = ReadWriteSet(), ReadWriteSet()
        (sharded if at in divided else replicated).add(step)
        steps.append(step)
    if divided:
        steps.append(Barrier(ranks, [counter], amid_commits=True))
    size = _allocate_shared(plan, steps, counter.buffer)
    parts = {id(step): _own_part(step, rank, ranks) for step in divided.values()}
    parts |= divide_by_id(steps, parts, rank, ranks)
    own = [part for step in steps if (part := parts.get(id(step), step))]
    plan = replace(plan, phases=[*earlier, Phase(own, [])], shared_bytes=size)
    return join_phases(plan, target, counter)


def _allocate_shared(plan: Plan, steps: list[Step], counter: Buffer) -> int:
    """Memory is free again after the barrier that follows its last use. All plans of a session
    have their counter first, as they share one arena.
    """
    first = dict.fromkeys([counter, *(each.message.buffer for each in plan.collectives)], 0)
    last, barriers = dict(first), 0
    for step in steps:
        barriers += isinstance(step, Barrier)
        for view, _ in accesses(step):
            first.setdefault(view.buffer, barriers)
            last[view.buffer] = barriers
    last.update(dict.fromkeys((view.buffer for view in plan.results), barriers))
    return pack({x: range(first[x], last[x] + 1) for x in first if x.shared and x.owner is None})


def _transposes_a_gradient(step: Map, ranks: int) -> bool:
    target = step.outputs[0]
    return bool(transposition_in(step)) and has_pages(target.shape) and target.shape[0] >= ranks


def _own_part(step: BlockLoop | Call | Map, rank: int, ranks: int) -> Step | None:
    if isinstance(step, Map):
        rows = chunk_of(step.outputs[0].shape[0], rank, ranks)
        return on_views(step, [x[rows.start : rows.stop,] for x in (*step.inputs, *step.outputs)])
    if isinstance(step, Call):
        return shared_products.own_part(step, rank, ranks)
    # Consecutive tasks stream best. But a list of ids ends in padding, so it goes cyclically.
    if any(isinstance(each.step, RowMap) for each in step.body):
        return replace(step, own_tasks=range(rank, step.tasks, ranks))
    return replace(step, own_tasks=chunk_of(step.tasks, rank, ranks))


def _divisible(plan: Plan, ranks: int) -> dict[int, BlockLoop | Call | Map]:
    """By position, the steps that cannot fail and write only where no rank writes by itself."""
    *earlier, last = plan.phases
    divided: dict[int, BlockLoop | Call | Map] = {
        at: step
        for at, step in enumerate(last.steps)
        if (isinstance(step, BlockLoop) and not any(may_fail(each.step) for each in step.body))
        or (isinstance(step, Call) and shared_products.is_divisible(step))
        or (isinstance(step, Map) and _transposes_a_gradient(step, ranks))
    }
    filled = {view.buffer for view in outside_steps(replace(plan, results=[]))}
    filled.update(x.buffer for phase in earlier for step in phase.steps for x in step.outputs)
    filled.update(x.buffer for step in last.steps for x in step.outputs if _is_private_variable(x))
    while True:
        others = (step for at, step in enumerate(last.steps) if at not in divided)
        filled.update(view.buffer for step in others for view in step.outputs)
        own = {buffer for buffer in filled if not buffer.shared}
        kept = {at: s for at, s in divided.items() if own.isdisjoint(x.buffer for x in s.outputs)}
        if len(kept) == len(divided):
            return divided
        divided = kept


def _is_private_variable(view: View) -> bool:
    owner = view.buffer.owner
    return isinstance(owner, Variable) and not (owner.is_shareable and has_pages(owner.dims))
