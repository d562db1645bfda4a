"""The last part of ``explain``: a step's estimated time on more and more hosts."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from kelpdist.compiler import pipeline
from kelpdist.compiler.computation import Computation
from kelpdist.compiler.costs import Costs
from kelpdist.compiler.division import Division, distinct_groups
from kelpdist.compiler.estimate import estimate
from kelpdist.compiler.plan import Plan
from kelpdist.compiler.printing import Row, aligned
from kelpdist.compiler.target import Target

# Twice the hosts are worth asking for if they are this much faster.
_WORTH_DOUBLING = 1.25
_MOST_HOSTS = 64


class Outlook(NamedTuple):
    costs: Costs  # As measured, even where they may not steer the plan.
    divide: Callable[[Computation, Target, Plan, float], Division]


def outlook_lines(step: Computation, job: Target, outlook: Outlook) -> list[str]:
    """For 1, 2, 4 and more hosts like the job's first, while they help; and for the job itself."""
    rows: dict[int, Row] = {}
    worthwhile, best, hosts, size = 1, float("inf"), 1, job.machine_sizes[0]
    while hosts <= min(2 * worthwhile, _MOST_HOSTS) or hosts < len(job.machine_sizes):
        machines = [rank - rank % size for rank in range(hosts * size)]
        seconds, rows[hosts] = _row(step, replace(job, rank=0, machines=machines), outlook)
        if seconds * _WORTH_DOUBLING < best:
            worthwhile, best = hosts, seconds
        hosts *= 2
    if len(job.machine_sizes) not in rows or len(set(job.machine_sizes)) > 1:
        _, rows[len(job.machine_sizes)] = _row(step, replace(job, rank=0), outlook)
    verdict = (
        "One host is enough." if worthwhile == 1 else f"{worthwhile} hosts are worth asking for."
    )
    return [*aligned([rows[hosts] for hosts in sorted(rows)]), verdict]


def _row(step: Computation, target: Target, outlook: Outlook) -> tuple[float, Row]:
    plan, hosts = pipeline.compile_step(step, target).plan, len(target.machine_sizes)
    split = estimate(plan, replace(target, costs=outlook.costs))
    groups = outlook.divide(step, target, plan, 0).groups if hosts > 1 else 1
    seconds, remark = split.total, f"of which {_time(split.exchanging)} in exchanges" * (hosts > 1)
    if groups > 1:
        seconds = max(
            estimate(pipeline.compile_step(step, each).plan, each).total
            for each in distinct_groups(target, groups)
        )
        how = "not split" if groups == hosts else f"in {groups} groups"
        remark = f"{how}; split among all, {_time(split.total)}"
    return seconds, [f"{hosts} host{'s' * (hosts > 1)}", _time(seconds), remark]


def _time(seconds: float) -> str:
    return f"{seconds * 1e3:,.0f} ms" if seconds >= 0.1 else f"{seconds * 1e3:.3g} ms"
