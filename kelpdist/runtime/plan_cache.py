"""Asks the compiler for plans, loads them on the device, and keeps the recent ones."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kelpdist import console
from kelpdist.backends.host import HostBackend
from kelpdist.backends.interface import Backend
from kelpdist.comm.communicator import Communicator
from kelpdist.compiler import pipeline
from kelpdist.compiler.computation import Computation
from kelpdist.compiler.target import Target
from kelpdist.errors import PlacementError
from kelpdist.graph.sites import Site
from kelpdist.graph.tensor import Tensor
from kelpdist.ops.linalg import IN_LAPACK
from kelpdist.runtime.distributed import partitions
from kelpdist.runtime.distributed.shared_state import SharedState
from kelpdist.runtime.executable import Executable
from kelpdist.runtime.faults import drift
from kelpdist.runtime.faults.common_errors import together
from kelpdist.runtime.feeds import Value
from kelpdist.runtime.lru import RecentlyUsed
from kelpdist.runtime.request import Request

MAX_PLANS = 64


class SetUp(NamedTuple):
    """Ranks can start a step at once if all are set up, and in the same shared arena."""

    is_done: bool
    arena: int = 0  # The token of that arena, or 0 if the plan shares no memory.


_NOT_SET_UP, _SHARES_NOTHING = SetUp(False), SetUp(True)


class Specialization:
    """A request with the shapes of its feeds, and the executables that it has needed so far."""

    def __init__(self, request: Request, step: Computation) -> None:
        self.request, self.step = request, step
        # Runs that update nothing draw from a stream of their own, so they leave training's alone.
        self.stream = ("training" if step.updates else "sampling") if step.is_random else None
        self.calls_lapack = any(node.primitive in IN_LAPACK for node in step.nodes)
        self.drift_period = drift.period_for(request.variables)
        self.alone: Executable | None = None  # For this rank by itself, on the whole batch.
        self.distributed: dict[bool, Executable] = {}  # By whether the ranks are alike.

    @property
    def set_up(self) -> SetUp:
        state = _SHARES_NOTHING if self.distributed else _NOT_SET_UP
        for executable in self.distributed.values():
            if shared := executable.shared:
                state = SetUp(True, shared.arena.token) if shared.is_mapped else _NOT_SET_UP
        return state


class PlanCache:
    def __init__(self, backend: Backend, comm: Communicator, strict: bool, compress: bool) -> None:
        self._backend, self._comm, self._strict = backend, comm, strict
        self._compress = compress
        self._shared_state = SharedState(comm)
        self.entries: RecentlyUsed[Specialization] = RecentlyUsed(MAX_PLANS)
        self._warned_of: set[Site] = set()

    def look_up(self, request: Request, values: Sequence[Value]) -> Specialization:
        key: list[Hashable] = [request]
        for value in values:  # On this hot path a loop is faster than a comprehension.
            key.append(value.shape)
        for at in request.static:
            key.append(np.asarray(values[at]).tobytes())
        signature = tuple(key)
        return self.entries.get(signature) or self.entries.put(
            signature, Specialization(request, request.step_for(values))
        )

    def target(self, rank: int, machines: Sequence[int]) -> Target:
        """What this session's device and options allow, for one rank of a job on ``machines``."""
        target = Target(rank, machines, tiling=self._backend.tiling, compresses=self._compress)
        has_neighbours = len(set(machines)) < len(machines)
        return replace(
            target,
            shares_memory=has_neighbours and self._shared_state.is_allowed,
            # Within one machine an all-reduce is work for the cores, so nothing could hide it.
            overlaps=target.spans_machines and isinstance(self._backend, HostBackend),
        )

    def alone(self, entry: Specialization) -> Executable:
        if entry.alone is None:
            entry.alone = self._load(entry, Communicator(), alike=True)
        return entry.alone

    def set_up_distributed(self, entry: Specialization, alike: bool) -> None:
        """A collective call: all ranks must make it if any of them is not set up."""
        executable = together(self._comm, lambda: self._distributed(entry, alike))
        if not self._shared_state.map_on_all_ranks(executable.shared):
            self._forget_other_arenas(entry)
            together(self._comm, lambda: self._distributed(entry, alike))

    def release(self) -> None:
        self.entries.clear()
        self._shared_state.arena = None

    def _distributed(self, entry: Specialization, alike: bool) -> Executable:
        if alike not in entry.distributed:
            partitions.refuse_other_ranks(entry.request.variables, self._comm)
            try:
                entry.distributed[alike] = self._load(entry, self._comm, alike)
            finally:
                self._forget_other_arenas(entry)
        return entry.distributed[alike]

    def _forget_other_arenas(self, current: Specialization) -> None:
        for entry in [current, *self.entries.values()]:
            shared = entry.distributed[True].shared if True in entry.distributed else None
            if shared and shared.arena is not self._shared_state.arena:
                del entry.distributed[True]

    def _load(self, entry: Specialization, comm: Communicator, alike: bool) -> Executable:
        target = replace(self.target(comm.rank, comm.machines), alike=alike)
        plan, placements = pipeline.compile_step(entry.step, target)
        for node in placements.unsplittable:
            self._report_unsplittable(node)
        shared = self._shared_state.memory_for(plan) if plan.shared_bytes else None
        program = self._backend.load(plan, shared.neighbours if shared else None)
        return Executable(plan, program, entry.request.slots, comm, self._backend.adder, shared)

    def _report_unsplittable(self, node: Tensor) -> None:
        problem = f"{node.label} needs rows that other ranks hold, so it cannot be split"
        if self._strict:
            raise PlacementError(
                f"{problem}. Rewrite it to treat each row by itself, or leave out strict=True to "
                "let every rank compute it whole."
            )
        if node.site not in self._warned_of:
            self._warned_of.add(node.site)
            console.warn(
                f"{problem}. Every rank computes it whole: the result is right, but more ranks "
                "will not make this part faster.",
                node.site,
            )
