"""The session's side of ``explain``: from its arguments to the compiler's."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from kelpdist import checks
from kelpdist.backends.precision import Precision
from kelpdist.comm.communicator import Communicator
from kelpdist.comm.cores import container_quota, fair_threads
from kelpdist.compiler import pipeline
from kelpdist.compiler.computation import Computation
from kelpdist.compiler.costs import Costs, Link
from kelpdist.compiler.explain import report
from kelpdist.compiler.outlook import Outlook
from kelpdist.compiler.plan import Plan
from kelpdist.compiler.printing import as_text
from kelpdist.compiler.target import Target
from kelpdist.errors import ArgumentError
from kelpdist.graph.placement import chunk_of
from kelpdist.runtime import feeds
from kelpdist.runtime.distributed import splitting
from kelpdist.runtime.distributed.rendezvous import HEADER_BYTES
from kelpdist.runtime.request import Request
from kelpdist.runtime.speed import measured_speed


def machines_for(ranks: int | None, hosts: int | None, comm: Communicator) -> Sequence[int]:
    """For each rank, the lowest rank on its machine."""
    if ranks is None and hosts is None:
        return comm.machines
    hosts = 1 if hosts is None else checks.whole_number("hosts", hosts)
    ranks = max(comm.size, hosts) if ranks is None else checks.whole_number("ranks", ranks)
    if hosts > ranks:
        raise ArgumentError(f"{hosts} hosts need at least as many ranks, and there are {ranks}.")
    chunks = (chunk_of(ranks, host, hosts) for host in range(hosts))
    return [chunk.start for chunk in chunks for _ in chunk]


def checked_rank(rank: int, machines: Sequence[int]) -> int:
    if checks.whole_number("rank", rank, minimum=0) >= len(machines):
        raise ArgumentError(f"There is no rank {rank}: they go from 0 to {len(machines) - 1}.")
    return rank


def _link_for(megabits: float | None, comm: Communicator, hosts: int) -> Link | None:
    """``None`` if no link is given, and none is needed."""
    if megabits is not None:
        return Link(rate=checks.positive("link", megabits) * 1e6 / 8)
    return comm.link if hosts > 1 else None


def _share_of_threads(target: Target, comm: Communicator) -> float:
    """How much of this rank's speed each would have, with as many on its machine as planned."""
    ranks = target.machine_sizes[0]
    if target.tiling is None or ranks <= comm.machines.count(0):
        return 1
    cores = set[int]().union(*comm.neighbours_cores)
    return min(fair_threads(cores, [cores] * ranks, container_quota()) / target.tiling.threads, 1)


def explain(
    request: Request,
    feed_dict: Mapping[Any, Any],
    target: Target,
    device: str,
    precision: Precision,
    comm: Communicator,
    megabits: float | None,
    passes: bool,
) -> str:
    link = _link_for(megabits, comm, len(target.machine_sizes))
    values = feeds.convert_all(request.slots, feed_dict, Communicator())
    share = _share_of_threads(target, comm)
    policy = splitting.policy(target, device, precision, link, share)
    target = policy.applied_to(target)
    if not passes:
        outlook = link and Outlook(
            Costs(link, measured_speed(device, precision).times(share)), policy.division
        )
        where = device if precision == "float32" else f"{device}, with products in {precision}"
        return report(request.step_for(values), target, where, HEADER_BYTES, outlook)
    stages = []

    def observe(name: str, stage: Computation | Plan) -> None:
        stages.append(f"After {name}:\n{textwrap.indent(as_text(stage), '  ')}")

    pipeline.compile_step(request.step_for(values, observe), target, observe)
    return "\n\n".join(stages)
