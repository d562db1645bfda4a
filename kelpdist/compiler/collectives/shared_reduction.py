"""Gradients meet in a machine's shared memory, and are never copied into a message."""

import bisect
from collections.abc import Callable, Sequence
from dataclasses import replace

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
from kelpdist.compiler.scheduling.arena import padded
from kelpdist.compiler.scheduling.read_write_sets import any_touches, with_views
from kelpdist.graph.primitive import PRIMITIVES

# More streams than this at once are too many for a processor to fetch ahead.
_ROWS_A_LOOP = 8


def pooled(plan: Plan, rank: int, ranks: int, smallest: int, spans_machines: bool) -> Plan:
    """Take the large values out of the last sums: each rank writes its own where all can read it.

    On one machine, the plan then adds them up just before they are needed. Among several machines
    the runtime does, since each rank's slice of the sum has to cross the network.
    """
    if len(plan.phases) == 1:
        return plan
    *earlier, before, last = plan.phases
    collectives, results = list(before.collectives), plan.results
    writers, readers = simple(before.steps), simple(last.steps)
    for at, exchange in enumerate(collectives[:1] if spans_machines else collectives):
        if exchange.kind != "sum":
            continue
        collectives[at], places = _without_large_parts(exchange, ranks, smallest)
        written = [_row(x, rank) if x.buffer.shared else x for x in places]
        read = [_row(x, 0) if x.buffer.shared else x for x in places]
        for number, (part, place) in enumerate(zip(exchange.parts, places, strict=True)):
            if spans_machines or not place.buffer.shared:
                continue
            needing = [n for n, step in enumerate(readers) if any_touches(step.inputs, part)]
            if len(needing) == 1 and not any_touches(results, part):
                # So that it can pass from the addition to the update without being stored.
                read[number] = replace(read[number], buffer=Buffer(part.size * part.dtype.itemsize))
            start = min(needing, default=0)
            readers[start:start] = _adding(place, read[number])
        to_written, to_read = _mover(exchange.parts, written), _mover(exchange.parts, read)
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
        nbytes = padded(part.size * dtype.itemsize)
        if part.size >= smallest:
            strides = nbytes // dtype.itemsize, 1
            matrix = Buffer(ranks * nbytes, shared=True)
            places.append(View(matrix, dtype, (ranks, part.size), strides))
        else:
            places.append(View.dense(rest, dtype, part.shape, rest.nbytes // dtype.itemsize))
            rest.nbytes += nbytes
    rest.nbytes += dtype.itemsize
    message = View.dense(rest, dtype, (rest.nbytes // dtype.itemsize,))
    parts, matrices = ([x for x in places if x.buffer.shared == flag] for flag in (False, True))
    return Collective("sum", message, parts, pooled=matrices), places


def _row(matrix: View, row: int) -> View:
    return View.dense(matrix.buffer, matrix.dtype, matrix.shape[1:], row * matrix.strides[0])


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
