"""Chooses among how many hosts a step's batch is divided.

Where the link costs more than further hosts save, the hosts form groups. Each group takes the whole
batch, and sends nothing to the others. They all get the same bits, so their variables stay equal.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from kelpdist.compiler import pipeline
from kelpdist.compiler.computation import Computation, input_p
from kelpdist.compiler.estimate import estimate
from kelpdist.compiler.plan import Plan
from kelpdist.compiler.target import Target, ranks_by_machine
from kelpdist.graph.placement import chunk_of

# An estimate must promise this much for a step to be split further, and so to depend on the link.
_WORTHWHILE_GAIN = 1.05
# A rank with more rows needs more memory. It may take this much more, or as much as the variables.
_SPARE_BYTES = 2**30


class Division(NamedTuple):
    groups: int
    seconds: float  # The estimate of a step.


def groups_of(machines: Sequence[int], count: int) -> list[list[int]]:
    """The ranks of each of so many groups, which have whole machines."""
    hosts = ranks_by_machine(machines)
    chunks = (chunk_of(len(hosts), group, count) for group in range(count))
    return [sorted(itertools.chain(*hosts[chunk.start : chunk.stop])) for chunk in chunks]


def group_of(target: Target, count: int) -> list[int]:
    return next(ranks for ranks in groups_of(target.machines, count) if target.rank in ranks)


def fastest_division(step: Computation, target: Target, plan: Plan, loading: float = 0) -> Division:
    """``plan`` splits the step among all ranks.

    ``loading`` is the time in which one rank would load the whole batch, if it is not there yet.
    """
    split, hosts = estimate(plan, target), len(target.machine_sizes)
    best = Division(1, split.total + loading / target.size)
    # A batch with fewer rows than ranks runs whole on each, but a group may still split it.
    is_short = any(1 < rows < target.size for rows in batch_lengths(step))
    if split.total < _WORTHWHILE_GAIN * split.computing and not is_short:
        return best
    variables = {
        x.buffer for each in plan.steps for x in each.outputs if x.buffer.owner is not None
    }
    most_bytes = plan.arena_bytes + max(_SPARE_BYTES, sum(each.nbytes for each in variables))
    for groups in sorted({hosts >> bits for bits in range(hosts.bit_length())} - {1}):
        slowest = 0.0
        for among in distinct_groups(target, groups):
            smaller = pipeline.compile_step(step, among).plan
            if smaller.arena_bytes + smaller.shared_bytes - plan.shared_bytes > most_bytes:
                return best
            slowest = max(slowest, estimate(smaller, among).total + loading / among.size)
        if slowest < _WORTHWHILE_GAIN * best.seconds:
            best = Division(groups, slowest)
    return best


def batch_lengths(step: Computation) -> list[int]:
    """The rows of each batch, fed or drawn."""
    fed = (x for x in step.nodes if x.primitive is input_p and x.attrs["axis"] is not None)
    drawn = (x.attrs["batch"].rows for x in step.nodes if "batch" in x.attrs)
    return [*(x.dims[x.attrs["axis"]] for x in fed), *drawn]


def distinct_groups(target: Target, count: int) -> list[Target]:
    """The first rank of one group of each shape."""
    firsts = (replace(target, rank=x[0]).among(x) for x in groups_of(target.machines, count))
    return list({tuple(each.machine_sizes): each for each in firsts}.values())
