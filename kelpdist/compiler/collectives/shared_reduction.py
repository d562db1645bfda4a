"""Carries out collectives in a machine's shared memory, without copying anything into a message.

Each rank writes its partials into its own rows of a shared matrix. On one machine the plan adds the
rows after a barrier, and ``sharded_update`` gives each rank a slice of that work, which makes it a
reduce-scatter. A whole step then needs neither MPI nor Python. Between machines the runtime adds
the rows, as the first stage of a hierarchical all-reduce. An all-gather needs no more than to lie
in shared memory.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from kelpdist.compiler.plan import (
    Barrier,
    Buffer,
    Collective,
    Formula,
    Instruction,
    Map,
    Phase,
    Plan,
    SimpleStep,
    View,
    simple,
)
from kelpdist.compiler.read_write_sets import with_views
from kelpdist.compiler.target import Target
from kelpdist.graph.primitive import PRIMITIVES
from kelpdist.graph.sum_tree import Holders, combine, holder_list

# More streams than this at once are too many for a processor to fetch ahead.
_ROWS_A_LOOP = 8
# Before the last phase, each rank adds all rows by itself. Beyond this, messages are quicker.
_MOST_BYTES_ADDED_TWICE = 2**20


def reduce_in_shared_memory(plan: Plan, target: Target) -> Plan:
    """Move the last collectives' buckets there, and on one machine all else that can be moved."""
    moving = [_movable(x, target, is_last=x is plan.phases[-2]) for x in plan.phases[:-1]]
    moving.append([])
    # For each message, what takes the place of each of its rows, before the collective and after.
    rows: dict[Buffer, Sequence[View]] = {}
    shared: dict[Buffer, View] = {}
    for collective in itertools.chain(*moving):
        message = collective.message
        shared[message.buffer], rows[message.buffer] = _in_shared_memory(collective, target)
    pitches = {each.message.buffer: each.message.strides[0] for each in plan.collectives}

    def move(view: View) -> View:
        if view.buffer not in rows:
            return view
        number, offset = (0, view.offset)
        if len(rows[view.buffer]) > 1:
            number, offset = divmod(view.offset, pitches[view.buffer])
        row = rows[view.buffer][number]
        return replace(view, buffer=row.buffer, offset=row.offset + offset)

    feeds = [replace(feed, view=move(feed.view)) for feed in plan.feeds]
    phases: list[Phase] = []
    for phase, arrived, leaving in zip(plan.phases, [[], *moving], moving, strict=False):
        steps = simple(phase.steps)
        for collective in (each for each in arrived if each.kind == "all_reduce"):
            buffer, matrix = collective.message.buffer, shared[collective.message.buffer]
            steps, total = _with_adding(steps, collective, matrix, target)
            rows[buffer] = [total]
        collectives = [
            replace(x, message=shared.get(x.message.buffer, x.message))
            for x in phase.collectives
            # Where a barrier takes the place of all messages, it also carries the failure flag.
            if x.parts or len(leaving) < len(phase.collectives)
        ]
        phases.append(Phase([with_views(step, move) for step in steps], collectives))
    return replace(plan, feeds=feeds, phases=phases, results=list(map(move, plan.results)))


def join_phases(plan: Plan, target: Target, counter: View) -> Plan:
    """On one machine, a barrier is all that is left of collectives in shared memory."""
    phases = list(plan.phases[:1])
    for phase in plan.phases[1:]:
        before, steps = phases[-1], phase.steps
        if target.spans_machines or not all(x.message.buffer.shared for x in before.collectives):
            phases.append(phase)
            continue
        steps = steps[1:] if steps and isinstance(steps[0], Barrier) else steps
        barrier = Barrier(target.size, [counter], completes=before.collectives)
        phases[-1] = Phase([*before.steps, barrier, *steps], phase.collectives)
    return replace(plan, phases=phases)


def _movable(phase: Phase, target: Target, is_last: bool) -> list[Collective]:
    everything = list(phase.collectives)
    if not target.spans_machines and not any(each.transfers for each in everything):
        sums = (x for x in everything if x.kind == "all_reduce")
        added = sum(x.message[:1,].nbytes * len(holder_list(x.holders)) for x in sums)
        if any(each.parts for each in everything) and (is_last or added <= _MOST_BYTES_ADDED_TWICE):
            return everything
    return [each for each in everything if each.is_bucket and is_last]


def _in_shared_memory(collective: Collective, target: Target) -> tuple[View, list[View]]:
    """The machine's message, and the rows of it that this rank's own message has."""
    message = collective.message
    if collective.kind != "all_reduce":
        twin = replace(message, buffer=replace(message.buffer, shared=True))
        return twin, [twin]
    ranks = [x for x in holder_list(collective.holders) if target.is_neighbour(x)]
    count = max(len(ranks), 1)
    buffer = Buffer(count * message.strides[0] * message.dtype.itemsize, shared=True)
    matrix = replace(message, buffer=buffer, shape=(count, message.shape[1]))
    return matrix, [matrix[at : at + 1,] for at, rank in enumerate(ranks) if rank == target.rank]


def _with_adding(
    steps: list[SimpleStep],
    collective: Collective,
    matrix: View,
    target: Target,
) -> tuple[list[SimpleStep], View]:
    """The steps that follow an all-reduce, with those that add its rows; and where the sum is."""
    if target.spans_machines or matrix.shape[0] == 1 or not collective.parts:
        return steps, matrix
    first, last = collective.parts[0], collective.parts[-1]
    length, name = last.offset + last.size, ", ".join(part.name for part in collective.parts)
    starts = (row * matrix.strides[0] for row in range(matrix.shape[0]))
    rows = [View.dense(matrix.buffer, matrix.dtype, (length,), start, name) for start in starts]
    total = View.fresh(matrix.dtype, (length,), name)
    readers = [n for n, x in enumerate(steps) if any(v.buffer is first.buffer for v in x.inputs)]
    at = min(readers, default=0)
    return [*steps[:at], *_adding(collective.holders, rows, total), *steps[at:]], total


class _Sum(NamedTuple):
    """Some rows, and the order in which they are to be added, as a tree with a leaf for each."""

    rows: list[View]
    order: Holders


def _adding(holders: Holders, rows: Sequence[View], total: View) -> list[Map]:
    """Loops that finish the tree. A subtree too large for one is added beforehand."""
    steps = []

    def stored(value: _Sum) -> _Sum:
        if len(value.rows) == 1:
            return value
        steps.append(_loop(value, subtotal := View.fresh(total.dtype, total.shape, total.name)))
        return _Sum([subtotal], 0)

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
