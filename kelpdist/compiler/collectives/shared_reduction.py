"""Reduces large gradients through a machine's shared memory, without copying them into a message.

Each rank writes its gradient into its own row of a shared matrix. On one machine the plan adds the
rows just before the update, and ``sharded_update`` gives each rank a slice of that work, which
makes it a reduce-scatter. Between machines the runtime adds them, as the first stage of a
hierarchical all-reduce.
"""

import bisect
from collections.abc import Callable, Sequence
from dataclasses import replace

from kelpdist.compiler.collectives import overlap
from kelpdist.compiler.plan import (
    Buffer,
    Collective,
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
from kelpdist.compiler.tiling import tile_groups
from kelpdist.graph.dtypes import FLOAT32
from kelpdist.graph.primitive import PRIMITIVES
from kelpdist.memory.storage import padded

# More streams than this at once are too many for a processor to fetch ahead.
_ROWS_A_LOOP = 8


def reduce_in_shared_memory(plan: Plan, target: Target) -> Plan:
    """Take the large values out of the last all-reduces."""
    if len(plan.phases) == 1:
        return plan
    rank, ranks, spans_machines = target.local_rank, target.local_size, target.spans_machines
    smallest = tile_groups.SMALLEST_CUT
    if spans_machines:  # There, each such value is a message of its own.
        smallest = overlap.SMALLEST_BUCKET_BYTES // FLOAT32.itemsize
    *earlier, before, last = plan.phases
    collectives, results = list(before.collectives), plan.results
    writers, readers = simple(before.steps), simple(last.steps)
    for at, collective in enumerate(collectives[:1] if spans_machines else collectives):
        if collective.kind != "all_reduce":
            continue
        collectives[at], places = _without_large_parts(collective, ranks, smallest)
        written = [_row(x, rank) if x.buffer.shared else x for x in places]
        read = [_row(x, 0) if x.buffer.shared else x for x in places]
        for number, (part, place) in enumerate(zip(collective.parts, places, strict=True)):
            if spans_machines or not place.buffer.shared:
                continue
            needing = [n for n, step in enumerate(readers) if any_touches(step.inputs, part)]
            if len(needing) == 1 and not any_touches(results, part):
                # So that it can pass from the addition to the update without being stored.
                read[number] = replace(read[number], buffer=Buffer(part.nbytes))
            start = min(needing, default=0)
            readers[start:start] = _adding(place, read[number])
        to_written, to_read = _mover(collective.parts, written), _mover(collective.parts, read)
        writers = [with_views(x, to_written) for x in writers]
        readers = [with_views(x, to_read) for x in readers]
        results = list(map(to_read, results))
    phases = [*earlier, Phase(writers, collectives), Phase(readers, [])]
    return replace(plan, phases=phases, results=results)


def _without_large_parts(
    whole: Collective, ranks: int, smallest: int
) -> tuple[Collective, list[View]]:
    """The shorter message; and for each part its place in that, or its matrix in shared memory."""
    dtype, rest, places = whole.message.dtype, Buffer(0), []
    for part in whole.parts:
        nbytes = padded(part.nbytes)
        if part.size >= smallest:
            strides = nbytes // dtype.itemsize, 1
            matrix = Buffer(ranks * nbytes, shared=True)
            places.append(View(matrix, dtype, (ranks, part.size), strides, name=part.name))
        else:
            places.append(replace(part, buffer=rest, offset=rest.nbytes // dtype.itemsize))
            rest.nbytes += nbytes
    rest.nbytes += dtype.itemsize
    message = View.dense(rest, dtype, (rest.nbytes // dtype.itemsize,))
    parts, matrices = ([x for x in places if x.buffer.shared == flag] for flag in (False, True))
    return Collective("all_reduce", message, parts, shared_parts=matrices), places


def _row(matrix: View, row: int) -> View:
    offset = row * matrix.strides[0]
    return View.dense(matrix.buffer, matrix.dtype, matrix.shape[1:], offset, matrix.name)


def _mover(parts: Sequence[View], places: Sequence[View]) -> Callable[[View], View]:
    starts = [part.offset for part in parts]

    def move(view: View) -> View:
        if not parts or view.buffer is not parts[0].buffer:
            return view
        at = bisect.bisect(starts, view.offset) - 1
        offset = view.offset - starts[at] + places[at].offset
        return replace(view, buffer=places[at].buffer, offset=offset)

    return move


def _adding(matrix: View, total: View) -> list[Map]:
    """Loops that add the rows in order."""
    first, *rest = (_row(matrix, row) for row in range(matrix.shape[0]))
    steps = []
    for start in range(0, len(rest), _ROWS_A_LOOP):
        terms = [total if start else first, *rest[start : start + _ROWS_A_LOOP]]
        count, add = len(terms), PRIMITIVES["add"]
        sums = [0, *range(count, 2 * count - 1)]
        instructions = (Instruction(add, (sums[n - 1], n), total.dtype) for n in range(1, count))
        formula = Formula((total.dtype,) * count, tuple(instructions), (sums[-1],))
        steps.append(Map(formula, terms, [total]))
    return steps
