"""Maps the shared memory that a plan with a sharded update needs, or finds that it cannot.

The ranks of a machine then hold one arena and one copy of each large variable between them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kelpdist import console
from kelpdist.backends.interface import Neighbours, residency_of
from kelpdist.comm import shared_memory
from kelpdist.comm.communicator import Communicator
from kelpdist.compiler.plan import Barrier, BlockLoop, Call, Plan, Step
from kelpdist.graph.randomness import derive_key
from kelpdist.memory.limits import allocating
from kelpdist.memory.pages import Pages
from kelpdist.memory.storage import HOST
from kelpdist.runtime.distributed.job_state import job_state

# A rank that sets a variable takes a private copy, and sharing that again costs about as much as
# sharing saves in this many steps. If that keeps happening sooner, the ranks stop sharing.
_STEPS_THAT_PAY = 50
_MOST_EARLY_REMAPS = 4


class SharedMemory:
    """What one plan shares: an arena, and the variables that it changes in slices."""

    def __init__(self, comm: Communicator, plan: Plan, arena: Pages) -> None:
        self._comm, self.arena = comm, arena
        self.outline = derive_key(repr(plan.derive(_outline)), arena.nbytes)
        self.storages = list(residency_of(plan, HOST).shared)
        self.pages = [arena, *(each.pages for each in self.storages if each.pages)]
        self.neighbours = Neighbours(
            arena.array,
            comm.stuck_in_update,
            np.zeros(2, np.int64),
            comm.meter.in_barriers,
            comm.wait_until,
        )

    @property
    def is_mapped(self) -> bool:
        """A rank that changes a variable by itself takes a copy of its own; a fork, too."""
        return all([each.writers is self._comm for each in self.pages])  # noqa: C419 (faster)


class _Report(NamedTuple):
    """What a rank tells the others of its plan. Pages that it does not share have the token 0."""

    outline: int
    tokens: Sequence[int]
    remaps_too_often: bool


class SharedState:
    """One session's shared arena, and whether its plans may share memory at all."""

    def __init__(self, comm: Communicator) -> None:
        self._comm = comm
        self._has_neighbours = len(set(comm.machines)) < comm.size
        self.is_allowed = True
        # No value outlives a step in it, so one serves all plans. When it has to grow, the plans
        # that use the old one are dropped.
        self.arena: Pages | None = None
        self._early_remaps, self._mapped_at_update = 0, 0

    def memory_for(self, plan: Plan) -> SharedMemory:
        """It is still this rank's own until ``map_on_all_ranks``."""
        if self.arena is None or self.arena.array.size < plan.shared_bytes:
            nbytes = plan.shared_bytes * (4 if self.arena is None else 5) // 4
            with allocating(nbytes, "The shared working memory of this step"):
                self.arena = Pages(nbytes)
        return SharedMemory(self._comm, plan, self.arena)

    def map_on_all_ranks(self, shared: SharedMemory | None) -> bool:
        """A collective call. If it is false, the ranks must make new plans, which share nothing."""
        comm = self._comm
        if not self._has_neighbours:
            return True
        told = comm.all_gather_object(shared and self._report(shared))
        if not any(told):
            return True
        reports = [_Report(*each) for each in told if each]
        if shared is None or not all(told) or not _agree(reports, comm.machines):
            if any(len(report.tokens) > 1 for report in reports):
                return self._give_up("their plans differ")
            self.arena = None  # Only this small step does without, so others may still share.
            return False
        if any(report.remaps_too_often for report in reports):
            return self._give_up("they are so often changed by other means than such steps")

        tokens = zip(*(report.tokens for report in reports), strict=True)
        pairs = zip(shared.pages, map(set, tokens), strict=True)
        apart = [pages for pages, known_as in pairs if 0 in known_as or len(known_as) > 1]
        for storage in shared.storages:
            storage.bring_to(HOST, alone=True, shared=True)
            storage.invalidate_residencies()  # Whoever changes it alone must take a copy first.
        if problem := shared_memory.share(comm, apart):
            fix = "In Docker, --shm-size makes more room."
            return self._give_up(f"they cannot use {problem}" if shared.storages else None, fix)
        return True

    def _report(self, shared: SharedMemory) -> _Report:
        comm, updates = self._comm, job_state(self._comm).updates
        tokens = [pages.token if pages.writers is comm else 0 for pages in shared.pages]
        if any(pages.token and pages.sharers is not comm for pages in shared.pages):
            is_soon = updates - self._mapped_at_update < _STEPS_THAT_PAY
            self._early_remaps = self._early_remaps + 1 if is_soon else 0
            self._mapped_at_update = updates
        return _Report(shared.outline, tokens, self._early_remaps > _MOST_EARLY_REMAPS)

    def _give_up(self, reason: str | None, fix: str = "") -> bool:
        """Without a ``reason``, it costs too little to be worth a notice."""
        self.is_allowed, self.arena = False, None
        if reason is None:
            return False
        console.notice_once(
            f"The ranks of a machine each keep a copy of the variables, since {reason}. The result "
            f"is the same, but steps are slower. {fix}".rstrip()
        )
        return False


def _agree(reports: Sequence[_Report], machines: Sequence[int]) -> bool:
    pairs = zip(reports, (reports[leader] for leader in machines), strict=True)
    same_variables = len({len(report.tokens) for report in reports}) == 1
    return same_variables and all(mine.outline == leaders.outline for mine, leaders in pairs)


def _outline(plan: Plan) -> list[object]:
    """What ranks that share memory must agree on: who writes what in it, and the barriers."""

    def described(step: Step) -> object:
        if not isinstance(step, BlockLoop):
            return None
        views = [x for x in (*step.inputs, *step.outputs) if x.buffer.shared]
        places = [(x.buffer.arena_offset, x.offset, x.shape, x.strides) for x in views]
        return step.count, step.tasks, places

    steps = plan.phases[-1].steps
    barriers = [at for at, step in enumerate(steps) if isinstance(step, Barrier) and step.completes]
    steps = steps[max(barriers, default=0) :]  # Before that, each rank writes rows of its own.
    # A rank may have no block of a product.
    shared = (
        s for s in steps if not isinstance(s, Call) and any(x.buffer.shared for x in s.outputs)
    )
    return [plan.shared_bytes, *map(described, shared)]
