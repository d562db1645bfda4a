"""Asks the compiler for plans, loads them on the device, and keeps the recent ones."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kelpdist import console
from kelpdist.backends import open_device
from kelpdist.backends.host import HostBackend
from kelpdist.backends.interface import Backend, Unsupported
from kelpdist.comm.communicator import Communicator
from kelpdist.comm.group import Group
from kelpdist.compiler.division import Division, group_of
from kelpdist.compiler.plan import Plan
from kelpdist.compiler.target import Target
from kelpdist.errors import DeviceError, PlacementError
from kelpdist.graph.primitive import is_constant
from kelpdist.graph.sites import Site
from kelpdist.graph.tensor import Tensor
from kelpdist.ops.caching import CacheVariable
from kelpdist.ops.solving import IN_LAPACK
from kelpdist.runtime.distributed import partitions, splitting
from kelpdist.runtime.distributed.shared_state import SharedState
from kelpdist.runtime.executable import Executable
from kelpdist.runtime.faults import drift
from kelpdist.runtime.faults.common_errors import by_rank_zero, together
from kelpdist.runtime.feeds import Value
from kelpdist.runtime.lru import RecentlyUsed
from kelpdist.runtime.planner import Planner, Sizes, form_and_sizes
from kelpdist.runtime.remarks import PlanningClock, tell_of_emulating_ranks, tell_of_shared_gpus
from kelpdist.runtime.request import Request

MOST_REQUESTS = 64
# For the plans themselves. All of a session's plans share one arena for their values.
CACHE_BYTES = 2**28
FEWEST_PLANS = 16
# About what a loaded plan takes in Python's objects, and each of its kernels' launches.
_BYTES_A_PLAN, _BYTES_A_LAUNCH = 2**17, 2**11


class FallBack(Exception):
    """The session must move to ``cpu``, and try again. All its ranks raise this together."""


class SetUp(NamedTuple):
    """Ranks can start a step at once if all are set up, and in the same shared arena."""

    is_done: bool
    arena: int = 0  # The token of that arena, or 0 if the plan shares no memory.


_NOT_SET_UP, _SHARES_NOTHING = SetUp(False), SetUp(True)


class Specialization:
    """A request with the shapes of its feeds, and the executables that it has needed so far."""

    def __init__(self, request: Request, key: Hashable, planner: Planner, sizes: Sizes) -> None:
        self.request, self.key, self.planner, self.sizes = request, key, planner, sizes
        step = planner.step(sizes)
        self.updates = list(step.updates)
        self.trains = not all(isinstance(each, CacheVariable) for each in self.updates)
        # Runs that train nothing draw from a stream of their own, so they leave training's alone.
        self.stream = ("training" if self.trains else "sampling") if step.is_random else None
        self.calls_lapack = not step.primitives.isdisjoint(IN_LAPACK)
        self.drift_period = drift.period_for(request.variables)
        self.alone: Executable | None = None  # For this rank by itself, on the whole batch.
        self.distributed: dict[bool, Executable] = {}  # By whether the ranks are alike.
        self.loading = splitting.Loading()

    @property
    def set_up(self) -> SetUp:
        if not self.distributed or self.loading.was_misjudged:
            return _NOT_SET_UP
        state = _SHARES_NOTHING
        for executable in self.distributed.values():
            # Rows are loaded before their shapes tell the plan, so as for the request's last one.
            if executable.comm is not (self.request.last_group or executable.comm):
                return _NOT_SET_UP
            if shared := executable.shared:
                state = SetUp(True, shared.arena.token) if shared.is_mapped else _NOT_SET_UP
        return state


class PlanCache:
    def __init__(self, backend: Backend, comm: Communicator, strict: bool, compress: bool) -> None:
        self._backend, self._comm, self._strict = backend, comm, strict
        self._compress = compress
        self._spare: Backend | None = None
        self._shared_state = SharedState(comm)
        self.entries: RecentlyUsed[Specialization] = RecentlyUsed(CACHE_BYTES, FEWEST_PLANS)
        self._planners: RecentlyUsed[Planner] = RecentlyUsed(MOST_REQUESTS)
        self._clock = PlanningClock()
        self._groups: dict[int, Group] = {}  # By how many there are.
        self._warned_of: set[Site] = set()

    def emptied_for(self, comm: Communicator, backend: Backend | None = None) -> "PlanCache":
        return PlanCache(backend or self._backend, comm, self._strict, self._compress)

    def look_up(self, request: Request, values: Sequence[Value]) -> Specialization:
        key: list[Hashable] = [request]
        for value in values:  # On this hot path a loop is faster than a comprehension.
            key.append(value.shape)
        for at in request.static:
            key.append(np.asarray(values[at]).tobytes())
        signature = tuple(key)
        return self.entries.get(signature) or self._specialize(request, values, signature)

    def _specialize(
        self, request: Request, values: Sequence[Value], key: Hashable
    ) -> Specialization:
        form, sizes = form_and_sizes(request, values)
        planner = self._planners.get((request, form)) or self._planners.put(
            (request, form), Planner(request, form, sizes)
        )
        with self._clock.planning():
            entry = self.entries.put(key, Specialization(request, key, planner, sizes))
        self.entries.charge(key, _BYTES_A_PLAN)
        self._clock.count(request, planner.varying_feeds)
        return entry

    def target(self, rank: int, machines: Sequence[int]) -> Target:
        """What this session's device and options allow, for one rank of a job on ``machines``."""
        target = Target(rank, machines, tiling=self._backend.tiling, compresses=self._compress)
        has_neighbours = len(set(machines)) < len(machines)
        return replace(
            target,
            fuses=self._backend.fuses,
            shares_memory=has_neighbours and self._shared_state.is_allowed,
            overlaps=isinstance(self._backend, HostBackend),
        )

    def alone(self, entry: Specialization) -> Executable:
        if entry.alone is None:
            with self._clock.planning():
                plan, _ = self._compile(entry, self.target(0, (0,)))
                try:
                    entry.alone = self._load(entry, plan, Communicator())
                except Unsupported as error:
                    if not self._backend.yields_to_cpu:
                        raise
                    entry.alone = self._alone_on_cpu(entry, error.problem)
        return entry.alone

    def _alone_on_cpu(self, entry: Specialization, problem: str) -> Executable:
        if self._comm.size == 1:
            raise FallBack(problem)
        # The other ranks know nothing of this call, so the session must stay where they are.
        console.notice_once(f"{problem}, so this call runs on cpu.")
        self._spare = self._spare or open_device("cpu", self._backend.precision)
        return self.emptied_for(Communicator(), self._spare).alone(entry)

    def set_up_distributed(self, entry: Specialization, alike: bool) -> None:
        """A collective call: all ranks must make it if any of them is not set up."""
        with self._clock.planning():
            self._plan_on_all_ranks(entry, alike, may_share=True)
            if not self._shared_state.map_on_all_ranks(entry.distributed[alike].shared):
                self._forget_other_arenas(entry)
                self._plan_on_all_ranks(entry, alike, may_share=False)

    def forget(self) -> None:
        self.entries.clear()
        self._planners.clear()

    def release(self) -> None:
        self.forget()
        self._shared_state.arena = None

    def _plan_on_all_ranks(self, entry: Specialization, alike: bool, may_share: bool) -> None:
        comm = self._comm
        is_planned = alike in entry.distributed and not entry.loading.was_misjudged
        planned, gpus = zip(*comm.all_gather_object([is_planned, self._backend.gpu]), strict=True)
        if all(planned):
            return
        tell_of_shared_gpus(comm.machines, gpus)
        if self._backend.precision == "bfloat16":
            tell_of_emulating_ranks(comm, self._backend.is_faster_in_bfloat16())
        target = self.target(comm.rank, comm.machines)
        target = replace(target, alike=alike, shares_memory=target.shares_memory and may_share)
        link = comm.link if comm.spans_machines else None
        told = by_rank_zero(
            comm,
            lambda: splitting.policy(target, self._backend.name, self._backend.precision, link),
        )
        target = (policy := splitting.Policy.from_lists(*told)).applied_to(target)

        plan, division = self._compile_together(entry, target), Division(1, 0.0)
        if comm.spans_machines:
            division = Division(*by_rank_zero(comm, lambda: _division(entry, policy, target, plan)))
            entry.loading.assume(entry.loading.lately, division.seconds)
        # A later batch, such as an epoch's short last one, says nothing of what the job needs.
        entry.request.first_sizes = entry.request.first_sizes or entry.sizes
        if entry.trains and entry.sizes is entry.request.first_sizes:
            policy.tell_of(entry.planner.plain_step(entry.sizes), division, target)
        if division.groups > 1:
            ranks = group_of(target, division.groups)
            plan = self._compile_together(entry, target.among(ranks), reports=False)
            comm = self._groups.setdefault(division.groups, Group(comm, ranks))
        try:
            entry.distributed[alike] = together(self._comm, lambda: self._load(entry, plan, comm))
        except DeviceError as error:
            self._fall_back_if_all_may(error)
            raise
        finally:
            self._forget_other_arenas(entry)

    def _fall_back_if_all_may(self, error: DeviceError) -> None:
        mine = error.problem if isinstance(error, Unsupported) else None
        reports = self._comm.all_gather_object([mine, self._backend.yields_to_cpu])
        problems, may = zip(*reports, strict=True)
        if any(problems) and all(may):
            raise FallBack(next(filter(None, problems))) from None

    def _compile_together(
        self, entry: Specialization, target: Target, reports: bool = True
    ) -> Plan:
        """Ranks that share memory must tile alike, so their templates must have one origin."""

        def compiled(afresh: bool) -> tuple[Plan, Sequence[int]]:
            partitions.refuse_other_ranks(entry.request.variables, self._comm)
            return self._compile(entry, target, reports, afresh)

        plan, origin = together(self._comm, lambda: compiled(afresh=False))
        if target.shares_memory and len(set(map(tuple, self._comm.all_gather_object(origin)))) > 1:
            plan, _ = together(self._comm, lambda: compiled(afresh=True))
        return plan

    def _forget_other_arenas(self, current: Specialization) -> None:
        for entry in [current, *self.entries.values()]:
            shared = entry.distributed[True].shared if True in entry.distributed else None
            if shared and shared.arena is not self._shared_state.arena:
                del entry.distributed[True]

    def _compile(
        self, entry: Specialization, target: Target, reports: bool = True, afresh: bool = False
    ) -> tuple[Plan, Sequence[int]]:
        (plan, placements), origin = entry.planner.compiled(entry.sizes, target, afresh)
        if reports:
            for node in placements.unsplittable:
                self._report_unsplittable(node)
            for node, reason in placements.whole_work.items():
                self._warn_once(node, f"{node.label} cannot be split: {reason}")
        return plan, origin

    def _load(self, entry: Specialization, plan: Plan, comm: Communicator) -> Executable:
        shared = self._shared_state.memory_for(plan) if plan.shared_bytes else None
        program = self._backend.load(plan, shared.neighbours if shared else None)
        self.entries.charge(entry.key, _bytes_of(plan, entry.request))
        return Executable(plan, program, entry.request.slots, comm, self._backend.adder, shared)

    def _report_unsplittable(self, node: Tensor) -> None:
        problem = f"{node.label} needs rows that other ranks hold, so it cannot be split"
        if self._strict:
            raise PlacementError(
                f"{problem}. Rewrite it to treat each row by itself, or leave out strict=True to "
                "let every rank compute it whole."
            )
        self._warn_once(node, problem)

    def _warn_once(self, node: Tensor, problem: str) -> None:
        if node.site not in self._warned_of:
            self._warned_of.add(node.site)
            console.warn(
                f"{problem}. Every rank computes it whole: the result is right, but more ranks "
                "will not make this part faster.",
                node.site,
            )


def _division(
    entry: Specialization, policy: splitting.Policy, target: Target, plan: Plan
) -> Division:
    """It takes several plans to find, so sizes that keep changing share it with similar ones."""
    planner, few = entry.planner, target.size
    key = target.alike, tuple(n if n <= few else few + n.bit_length() for n in entry.sizes)
    if key not in planner.divisions or not planner.has_templates or entry.loading.was_misjudged:
        step = planner.plain_step(entry.sizes)
        planner.divisions[key] = policy.division(step, target, plan, entry.loading.lately)
    return planner.divisions[key]


def _bytes_of(plan: Plan, request: Request) -> int:
    """What a loaded plan keeps for itself, roughly."""
    summary, given = plan.summary, {constant.name for constant in request.constants}
    owners = ((buffer.owner, buffer.nbytes) for buffer in summary.owned)
    folded = sum(n for x, n in owners if x is not None and is_constant(x) and x.name not in given)
    staging = sum(2 * x.message.nbytes for x in summary.edges.collectives if x.compressed)
    return summary.launches * _BYTES_A_LAUNCH + folded + staging
