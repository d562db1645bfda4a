"""Decides which plans keep one copy a machine, and has the ranks share the memory for it."""

from collections.abc import Sequence
from typing import NamedTuple

from kelpdist import console
from kelpdist.backends.interface import Blocking, Neighbours, residency_of
from kelpdist.comm import shared_memory
from kelpdist.comm.communicator import Communicator
from kelpdist.compiler.collectives import overlap
from kelpdist.compiler.collectives.sharded_update import outline, shared_out
from kelpdist.compiler.collectives.shared_reduction import pooled
from kelpdist.compiler.plan import Plan
from kelpdist.compiler.tiling import tile_groups
from kelpdist.compiler.tiling.row_blocks import in_blocks
from kelpdist.graph.dtypes import FLOAT32
from kelpdist.graph.randomness import derive_key
from kelpdist.memory.pages import Pages
from kelpdist.memory.storage import HOST
from kelpdist.ops import Variable
from kelpdist.ops.partitioned import PartitionedVariable

# Sharing a variable anew costs what sharing saves in so many steps. A few times in a row will pass.
_STEPS_THAT_PAY = 50
_MOST_VAIN_TRIES = 4


class Commons:
    """The memory that one plan shares: an arena, and the variables that it changes in slices."""

    def __init__(self, comm: Communicator, plan: Plan, arena: Pages) -> None:
        self._comm, self.arena = comm, arena
        self.outline = derive_key(outline(plan), arena.nbytes)
        self.storages = list(residency_of(plan, HOST).shared)
        self.pages = [arena, *(each.pages for each in self.storages if each.pages)]
        self.neighbours = Neighbours(arena.array, comm.stuck_in_update, comm.wait_until)

    @property
    def is_settled(self) -> bool:
        """A rank that changes a variable by itself takes a copy of its own."""
        return all([each.sharers is self._comm for each in self.pages])  # noqa: C419 (faster)


class _Report(NamedTuple):
    """What a rank tells the others of its plan. Pages that it does not share have the token 0."""

    outline: int
    tokens: Sequence[int]
    is_in_vain: bool


class Sharing:
    def __init__(self, comm: Communicator) -> None:
        self._comm = comm
        self._has_neighbours = len(set(comm.machines)) < comm.size
        self._is_wanted = self._has_neighbours
        # Nothing outlives a step in it, so one serves all plans. Those of an outgrown one are void.
        self.arena: Pages | None = None
        self._vain_tries, self._shared_at_step = 0, 0

    def plan(
        self, plan: Plan, blocking: Blocking, variables: Sequence[Variable]
    ) -> tuple[Plan, Commons] | None:
        """``None`` if each rank is to keep its own copy."""
        comm = self._comm
        # With a partitioned variable, the ranks do different work after the last exchange too.
        if not self._is_wanted or any(isinstance(x, PartitionedVariable) for x in variables):
            return None
        position = comm.local_rank, comm.machines.count(comm.machines[comm.rank])
        smallest = tile_groups.SMALLEST_CUT
        if comm.spans_machines:  # There, each pool is a message of its own.
            smallest = overlap.SMALLEST_BUCKET_BYTES // FLOAT32.itemsize
        cut = in_blocks(pooled(plan, *position, smallest, comm.spans_machines), *blocking)
        if (shared := shared_out(cut, *position)) is None:
            return None
        if self.arena is None:
            self.arena = Pages(shared.shared_bytes)
        elif self.arena.array.size < shared.shared_bytes:
            self.arena = Pages(shared.shared_bytes * 5 // 4)
        return shared, Commons(comm, shared, self.arena)

    def settle(self, commons: Commons | None) -> bool:
        """A collective. False if the ranks must make new plans, which will then share nothing."""
        comm = self._comm
        if not self._has_neighbours:
            return True
        told = comm.all_gather_object(commons and self._report(commons))
        if not any(told):
            return True
        reports = [_Report(*each) for each in told if each]
        if commons is None or not all(told) or not _agree(reports, comm.machines):
            return self._give_up("their plans differ")
        if any(report.is_in_vain for report in reports):
            return self._give_up("they are so often changed by other means than such steps")

        tokens = zip(*(report.tokens for report in reports), strict=True)
        pairs = zip(commons.pages, map(set, tokens), strict=True)
        apart = [pages for pages, known_as in pairs if 0 in known_as or len(known_as) > 1]
        for storage in commons.storages:
            storage.bring_to(HOST, alone=True, shared=True)
            storage.invalidate_residencies()  # Whoever changes it alone must take a copy first.
        if problem := shared_memory.share(comm, apart):
            fix = "In Docker, --shm-size makes more room."
            return self._give_up(f"they cannot use {problem}", fix)
        return True

    def _report(self, commons: Commons) -> _Report:
        comm = self._comm
        tokens = [pages.token if pages.sharers is comm else 0 for pages in commons.pages]
        if any(pages.token and pages.sharers is not comm for pages in commons.pages):
            is_soon = comm.steps - self._shared_at_step < _STEPS_THAT_PAY
            self._vain_tries = self._vain_tries + 1 if is_soon else 0
            self._shared_at_step = comm.steps
        return _Report(commons.outline, tokens, self._vain_tries > _MOST_VAIN_TRIES)

    def _give_up(self, reason: str, fix: str = "") -> bool:
        self._is_wanted, self.arena = False, None
        console.notice_once(
            f"The ranks of a machine each keep a copy of the variables, since {reason}. The result "
            f"is the same, but steps are slower. {fix}".rstrip()
        )
        return False


def _agree(reports: Sequence[_Report], machines: Sequence[int]) -> bool:
    pairs = zip(reports, (reports[leader] for leader in machines), strict=True)
    same_variables = len({len(report.tokens) for report in reports}) == 1
    return same_variables and all(mine.outline == leaders.outline for mine, leaders in pairs)
