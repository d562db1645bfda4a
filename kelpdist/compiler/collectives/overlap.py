"""Overlaps the all-reduce with the backward pass, as the gradient buckets of PyTorch's DDP do.

A bucket leaves as soon as it is complete. MPI moves a message only while it is called, so
the rest of the phase is cut into short pieces, between which the runtime polls.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from kelpdist.compiler.plan import BlockLoop, Call, Collective, Loop, Phase, Plan
from kelpdist.compiler.read_write_sets import any_touches


def overlap_all_reduce(plan: Plan) -> Plan:
    return replace(plan, phases=[piece for phase in plan.phases for piece in _pieces(phase)])


def _pieces(phase: Phase) -> Iterator[Phase]:
    # All ranks must start in one order, whatever their schedules.
    buckets = [each for each in phase.collectives if each.is_bucket]
    if not buckets:
        yield phase
        return
    ready = list(itertools.accumulate((_steps_needed(phase, x) for x in buckets), max))
    slow = Call | BlockLoop | Loop
    polls = (at + 1 for at, step in enumerate(phase.steps) if isinstance(step, slow))
    cuts = sorted({*ready, *(at for at in polls if at > ready[0])})
    for start, stop in itertools.pairwise([0, *cuts]):
        due = [replace(x, early=True) for x, at in zip(buckets, ready, strict=True) if at == stop]
        yield Phase(phase.steps[start:stop], due)
    rest = [each for each in phase.collectives if not each.is_bucket]
    yield Phase(phase.steps[cuts[-1] :], rest)


def _steps_needed(phase: Phase, bucket: Collective) -> int:
    """A rank that holds no partial starts at once, as it only receives."""
    message, only_writes = bucket.message, bucket.kind == "all_gather_rows"
    used = ([*step.outputs, *(() if only_writes else step.inputs)] for step in phase.steps)
    return max((at + 1 for at, views in enumerate(used) if any_touches(views, message)), default=0)
