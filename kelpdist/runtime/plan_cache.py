"""Compiles requests into executables, and remembers the recent ones."""

from collections.abc import Hashable, Sequence

import numpy as np

from kelpdist import console
from kelpdist.backends.host import HostBackend
from kelpdist.backends.interface import Backend
from kelpdist.comm.communicator import Communicator
from kelpdist.compiler.collectives.overlap import overlapped
from kelpdist.compiler.scheduling.scheduler import schedule
from kelpdist.compiler.specialize import Computation, input_p
from kelpdist.compiler.spmd.partitioning import place
from kelpdist.compiler.tiling.row_blocks import in_blocks
from kelpdist.errors import PlacementError
from kelpdist.graph.sites import Site
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import topological
from kelpdist.runtime.distributed import partitions
from kelpdist.runtime.distributed.shared_state import Sharing
from kelpdist.runtime.executable import Executable
from kelpdist.runtime.faults import drift
from kelpdist.runtime.faults.common_errors import together
from kelpdist.runtime.feeds import Value
from kelpdist.runtime.lru import RecentlyUsed
from kelpdist.runtime.request import Request

MAX_PLANS = 64
UNREADY = 1


class Specialization:
    """A request bound to the shapes of its feeds, and compiled on demand."""

    def __init__(self, request: Request, computation: Computation) -> None:
        self.request, self.computation = request, computation
        inputs = (node for node in topological(computation.outputs) if node.primitive is input_p)
        draws = any(node.attrs["source"] is None for node in inputs)
        # Runs that update nothing draw from a stream of their own, so they leave training's alone.
        self.stream = ("training" if computation.updates else "sampling") if draws else None
        self.drift_period = drift.period_for(request.variables)
        self.alone: Executable | None = None
        self.together: dict[bool, Executable] = {}

    @property
    def readiness(self) -> int:
        """``UNREADY``, or else a number that is equal on ranks that can step together at once."""
        token = 0 if self.together else UNREADY
        for executable in self.together.values():
            if commons := executable.commons:
                token = commons.arena.token + 1 if commons.is_settled else UNREADY
        return token


class Planner:
    def __init__(
        self, backend: Backend, comm: Communicator, strict: bool, halved: bool = False
    ) -> None:
        self._backend, self._comm, self._strict = backend, comm, strict
        self._halved = halved
        self._sharing = Sharing(comm)
        self.plans: RecentlyUsed[Specialization] = RecentlyUsed(MAX_PLANS)
        self._warned_of: set[Site] = set()

    def specialize(self, request: Request, values: Sequence[Value]) -> Specialization:
        key: list[Hashable] = [request]
        for value in values:  # On this hot path a loop is faster than a comprehension.
            key.append(value.shape)
        for at in request.static:
            key.append(np.asarray(values[at]).tobytes())
        signature = tuple(key)
        return self.plans.get(signature) or self.plans.put(
            signature, Specialization(request, request.specialize(values))
        )

    def alone(self, bound: Specialization) -> Executable:
        if bound.alone is None:
            bound.alone = self._compile(bound, Communicator(), alike=True)
        return bound.alone

    def set_up_together(self, bound: Specialization, alike: bool) -> None:
        """All ranks must call this if any of them is not ready."""
        executable = together(self._comm, lambda: self._for_all_ranks(bound, alike))
        if not self._sharing.settle(executable.commons):
            self._forget_other_arenas(bound)
            together(self._comm, lambda: self._for_all_ranks(bound, alike))

    def _forget_other_arenas(self, current: Specialization) -> None:
        for bound in [current, *self.plans.values()]:
            commons = bound.together[True].commons if True in bound.together else None
            if commons and commons.arena is not self._sharing.arena:
                del bound.together[True]

    def release(self) -> None:
        self.plans.clear()
        self._sharing.arena = None

    def _for_all_ranks(self, bound: Specialization, alike: bool) -> Executable:
        if alike not in bound.together:
            partitions.refuse_other_ranks(bound.request.variables, self._comm)
            try:
                bound.together[alike] = self._compile(bound, self._comm, alike)
            finally:
                self._forget_other_arenas(bound)
        return bound.together[alike]

    def _compile(self, bound: Specialization, comm: Communicator, alike: bool) -> Executable:
        placed, unsplittable = place(bound.computation, comm.rank, comm.size, alike)
        for node in unsplittable:
            self._report_unsplittable(node)
        plan, commons = schedule(placed, comm.rank), None
        halved = self._halved and bool(bound.computation.updates)
        if blocking := self._backend.blocking:
            may_share = comm is self._comm and alike and not halved and bool(placed.updates)
            variables = bound.request.variables
            if may_share and (shared := self._sharing.plan(plan, blocking, variables)):
                plan, commons = shared
            else:
                plan = in_blocks(plan, *blocking)
        # Within one machine an exchange is work for the cores, so nothing could hide it.
        if comm.spans_machines and alike and not halved and isinstance(self._backend, HostBackend):
            plan = overlapped(plan)
        program = self._backend.load(plan, commons.neighbours if commons else None)
        return Executable(plan, program, bound.request.slots, comm, halved, commons)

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
