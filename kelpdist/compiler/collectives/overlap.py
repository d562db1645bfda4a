"""Overlaps the all-reduce with the backward pass, as the gradient buckets of PyTorch's DDP do.

A large gradient leaves as soon as it is complete. MPI moves a message only while it is called, so
the rest of the phase is cut into short pieces, between which the runtime polls.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from kelpdist.compiler.plan import BlockLoop, Call, Collective, Phase, Plan, View
from kelpdist.compiler.scheduling import messages
from kelpdist.compiler.scheduling.read_write_sets import any_touches


def overlap_all_reduce(plan: Plan) -> Plan:
    return replace(plan, phases=[piece for phase in plan.phases for piece in _pieces(phase)])


def _pieces(phase: Phase) -> Iterator[Phase]:
    # All ranks must start in one order, whatever their schedules. The last layer's is ready first.
    buckets = [each for each in reversed(phase.collectives) if is_bucket(each)]
    if not buckets:
        yield phase
        return
    ready = list(itertools.accumulate((_steps_needed(phase, x.message) for x in buckets), max))
    polls = (at + 1 for at, step in enumerate(phase.steps) if isinstance(step, Call | BlockLoop))
    cuts = sorted({*ready, *(at for at in polls if at > ready[0])})
    for start, stop in itertools.pairwise([0, *cuts]):
        due = [replace(x, early=True) for x, at in zip(buckets, ready, strict=True) if at == stop]
        yield Phase(phase.steps[start:stop], due)
    rest = [each for each in phase.collectives if not is_bucket(each)]
    yield Phase(phase.steps[cuts[-1] :], rest)


def is_bucket(collective: Collective) -> bool:
    """Whether it is the all-reduce of one large value, and carries no flag."""
    parts = collective.parts if collective.kind == "all_reduce" and not collective.has_flag else ()
    return len(parts) == 1 and parts[0].nbytes >= messages.SMALLEST_BUCKET_BYTES


def _steps_needed(phase: Phase, message: View) -> int:
    """A rank that holds no partial starts at once, as it only receives."""
    used = ([*step.inputs, *step.outputs] for step in phase.steps)
    return max((at + 1 for at, views in enumerate(used) if any_touches(views, message)), default=0)
