"""Reduces large gradients through a machine's shared memory, without copying them into a message.

Each rank writes its partials into its own rows of a shared matrix. On one machine the plan adds the
rows just before the update, and ``sharded_update`` gives each rank a slice of that work, which
makes it a reduce-scatter. Between machines the runtime adds them, as the first stage of a
hierarchical all-reduce. Gathered rows need no more than to lie in shared memory.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from kelpdist.compiler.plan import (
    Buffer,
    Formula,
    Instruction,
    Map,
    Phase,
    Plan,
    View,
    simple,
)
from kelpdist.compiler.scheduling.read_write_sets import any_touches, with_views
from kelpdist.compiler.target import Target
from kelpdist.graph.primitive import PRIMITIVES
from kelpdist.graph.sum_tree import Holders, combine, holder_list

# More streams than this at once are too many for a processor to fetch ahead.
_ROWS_A_LOOP = 8


def reduce_in_shared_memory(plan: Plan, target: Target) -> Plan:
    """Move the last collectives' buckets into shared memory."""
    if len(plan.phases) == 1:
        return plan
    plan = _gather_in_shared_memory(plan)
    *earlier, before, last = plan.phases
    collectives, readers = list(before.collectives), simple(last.steps)
    # For each message that moves, the row that takes the place of each of its own.
    written: dict[Buffer, Sequence[View]] = {}
    read: dict[Buffer, Sequence[View]] = {}
    for at, collective in enumerate(collectives):
        if not collective.is_bucket or collective.kind != "all_reduce":
            continue
        message, part = collective.message, collective.parts[0]
        ranks = [x for x in holder_list(collective.holders) if target.is_neighbour(x)]
        count = max(len(ranks), 1)
        buffer = Buffer(count * message.strides[0] * message.dtype.itemsize, shared=True)
        rows = [
            View.dense(buffer, part.dtype, (part.size,), row * message.strides[0], part.name)
            for row in range(count)
        ]
        matrix = replace(message, buffer=buffer, shape=(count, message.shape[1]))
        collectives[at] = replace(collective, message=matrix)
        written[message.buffer] = [
            x for x, rank in zip(rows, ranks, strict=False) if rank == target.rank
        ]
        read[message.buffer] = rows[:1]
        if len(ranks) > 1 and not target.spans_machines:
            needing = [n for n, step in enumerate(readers) if any_touches(step.inputs, part)]
            if len(needing) == 1 and not any_touches(plan.results, part):
                # So that it can pass from the addition to the update without being stored.
                read[message.buffer] = [View.fresh(part.dtype, (part.size,), part.name)]
            start = min(needing, default=0)
            readers[start:start] = _adding(collective.holders, rows, read[message.buffer][0])
    pitches = {each.message.buffer: each.message.strides[0] for each in before.collectives}
    to_written, to_read = _mover(written, pitches), _mover(read, pitches)
    writers = [with_views(step, to_written) for step in simple(before.steps)]
    readers = [with_views(step, to_read) for step in readers]
    phases = [*earlier, Phase(writers, collectives), Phase(readers, [])]
    return replace(plan, phases=phases, results=list(map(to_read, plan.results)))


def _gather_in_shared_memory(plan: Plan) -> Plan:
    gathers = (x for x in plan.phases[-2].collectives if x.kind == "all_gather_rows")
    twins = {x.message.buffer: replace(x.message.buffer, shared=True) for x in gathers}
    if not twins:
        return plan

    def move(view: View) -> View:
        return replace(view, buffer=twins[view.buffer]) if view.buffer in twins else view

    phases = [
        Phase(
            [with_views(step, move) for step in simple(phase.steps)],
            [replace(each, message=move(each.message)) for each in phase.collectives],
        )
        for phase in plan.phases
    ]
    feeds = [replace(feed, view=move(feed.view)) for feed in plan.feeds]
    return replace(plan, feeds=feeds, phases=phases, results=list(map(move, plan.results)))


def _mover(
    rows: dict[Buffer, Sequence[View]], pitches: dict[Buffer, int]
) -> Callable[[View], View]:
    def move(view: View) -> View:
        if view.buffer not in rows:
            return view
        number, offset = divmod(view.offset, pitches[view.buffer])
        row = rows[view.buffer][number]
        return replace(view, buffer=row.buffer, offset=row.offset + offset)

    return move


class _Sum(NamedTuple):
    """Some rows, and the order in which they are to be added, as a tree with a leaf for each."""

    rows: list[View]
    order: Holders


def _adding(holders: Holders, rows: Sequence[View], total: View) -> list[Map]:
    """Loops that finish the tree. A subtree too large for one goes to its first row beforehand."""
    steps = []

    def stored(value: _Sum) -> _Sum:
        if len(value.rows) > 1:
            steps.append(_loop(value, value.rows[0]))
        return _Sum(value.rows[:1], 0)

    def add(first: _Sum, second: _Sum) -> _Sum:
        if len(first.rows) + len(second.rows) > _ROWS_A_LOOP:
            first, second = stored(first), stored(second)
        return _Sum(first.rows + second.rows, (first.order, second.order))

    whole = combine(holders, (_Sum([row], 0) for row in rows), add)
    return [*steps, _loop(whole, total)]


def _loop(value: _Sum, total: View) -> Map:
    count, instructions = len(value.rows), list[Instruction]()

    def add(*operands: int) -> int:
        instructions.append(Instruction(PRIMITIVES["add"], operands, total.dtype))
        return count + len(instructions) - 1

    result = combine(value.order, iter(range(count)), add)
    return Map(Formula((total.dtype,) * count, tuple(instructions), (result,)), value.rows, [total])
