"""Sends large gradients as soon as they are complete, while the backward pass goes on.

MPI moves a message only while it is called, so the rest of the phase is cut into short pieces,
between which the runtime polls.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from kelpdist.compiler.plan import Call, Exchange, Phase, Plan, Step, View

# Below this, a message's latency costs more than its early start saves.
SMALLEST_BUCKET_BYTES = 2**20


def overlapped(plan: Plan) -> Plan:
    return replace(plan, phases=[piece for phase in plan.phases for piece in _pieces(phase)])


def _pieces(phase: Phase) -> Iterator[Phase]:
    # Only the first exchange, so that every bucket has arrived before any other can fail the step.
    first = next(iter(phase.exchanges), None)
    parts = first.parts if first is not None and first.kind == "sum" else ()
    # All ranks must start in one order, whatever their schedules. The last layer's is ready first.
    buckets = [p for p in reversed(parts) if p.size * p.dtype.itemsize >= SMALLEST_BUCKET_BYTES]
    if first is None or not buckets:
        yield phase
        return
    ready = list(itertools.accumulate((_steps_needed(phase, each) for each in buckets), max))
    polls = (at + 1 for at, step in enumerate(phase.steps) if isinstance(step, Call))
    cuts = sorted({*ready, *(at for at in polls if at > ready[0])})
    for start, stop in itertools.pairwise([0, *cuts]):
        due = (bucket for bucket, at in zip(buckets, ready, strict=True) if at == stop)
        yield Phase(phase.steps[start:stop], [Exchange("start", each) for each in due])
    yield Phase(phase.steps[cuts[-1] :], [replace(first, started=buckets), *phase.exchanges[1:]])


def _steps_needed(phase: Phase, part: View) -> int:
    def touches(step: Step) -> bool:
        views = (view for view in (*step.inputs, *step.outputs) if view.buffer is part.buffer)
        return any(0 <= view.offset - part.offset < part.size for view in views)

    touching = (at + 1 for at, step in enumerate(phase.steps) if touches(step))
    return max(touching, default=len(phase.steps))
