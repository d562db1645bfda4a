"""Overlaps the all-reduce with the backward pass, as the gradient buckets of PyTorch's DDP do.

A large gradient leaves as soon as it is complete. MPI moves a message only while it is called, so
the rest of the phase is cut into short pieces, between which the runtime polls.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from kelpdist.compiler.plan import BlockLoop, Call, Collective, Phase, Plan, View
from kelpdist.compiler.scheduling.read_write_sets import any_touches

# Below this, a message's latency costs more than its early start saves.
SMALLEST_BUCKET_BYTES = 2**20


def overlap_all_reduce(plan: Plan) -> Plan:
    return replace(plan, phases=[piece for phase in plan.phases for piece in _pieces(phase)])


def _pieces(phase: Phase) -> Iterator[Phase]:
    # Only the first collective, so that all buckets have arrived before another can fail the step.
    first = next(iter(phase.collectives), None)
    parts = first.parts if first is not None and first.kind == "all_reduce" else ()
    # All ranks must start in one order, whatever their schedules. The last layer's is ready first.
    buckets = [p for p in reversed(parts) if p.nbytes >= SMALLEST_BUCKET_BYTES]
    shared = list(reversed(first.shared_parts)) if first is not None else []
    starts = [Collective("start_hierarchical", each) for each in shared]
    starts += [Collective("start_all_reduce", each) for each in buckets]
    if first is None or not starts:
        yield phase
        return
    ready = list(itertools.accumulate((_steps_needed(phase, x.message) for x in starts), max))
    polls = (at + 1 for at, step in enumerate(phase.steps) if isinstance(step, Call | BlockLoop))
    cuts = sorted({*ready, *(at for at in polls if at > ready[0])})
    for start, stop in itertools.pairwise([0, *cuts]):
        due = [each for each, at in zip(starts, ready, strict=True) if at == stop]
        yield Phase(phase.steps[start:stop], due)
    yield Phase(phase.steps[cuts[-1] :], [replace(first, started=buckets), *phase.collectives[1:]])


def _steps_needed(phase: Phase, part: View) -> int:
    used = ([*step.inputs, *step.outputs] for step in phase.steps)
    touching = (at + 1 for at, views in enumerate(used) if any_touches(views, part))
    return max(touching, default=len(phase.steps))
