"""Decides which plans keep one copy a machine, and has the ranks share the memory for it."""

import weakref
from collections.abc import Sequence

from kelpdist import console
from kelpdist.backends.interface import Blocking, claim_variables
from kelpdist.comm import shared_memory
from kelpdist.comm.communicator import Communicator
from kelpdist.compiler import buckets, chains
from kelpdist.compiler.blocks import in_blocks
from kelpdist.compiler.plan import Plan
from kelpdist.compiler.pools import pooled
from kelpdist.compiler.sharing import outline, shared_out
from kelpdist.graph.dtypes import FLOAT32
from kelpdist.graph.pages import Pages
from kelpdist.graph.randomness import derive_key
from kelpdist.graph.storage import HOST, Storage
from kelpdist.ops import Variable
from kelpdist.ops.partitioned import PartitionedVariable


class Commons:
    """The memory that one plan shares: an arena, and the variables that it changes in slices."""

    def __init__(self, comm: Communicator, plan: Plan, arena: Pages) -> None:
        self._comm, self.arena, self.outline = comm, arena, derive_key(outline(plan))
        self.storages: list[Storage] = list(claim_variables(plan, HOST).shared)
        self.pages = [arena, *(each.pages for each in self.storages if each.pages)]

    @property
    def is_settled(self) -> bool:
        """A rank that changes a variable by itself takes a copy of its own."""
        return all([each.sharers is self._comm for each in self.pages])  # noqa: C419 (faster)


class Sharing:
    def __init__(self, comm: Communicator) -> None:
        self._comm = comm
        self._has_neighbours = len(set(comm.machines)) < comm.size
        self._is_wanted = self._has_neighbours
        # Plans for other batch sizes mostly need arenas of the same size, and never at once.
        self._arenas = weakref.WeakValueDictionary[int, Pages]()

    def plan(
        self, plan: Plan, blocking: Blocking, variables: Sequence[Variable]
    ) -> tuple[Plan, Commons] | None:
        """``None`` if each rank is to keep its own copy."""
        comm = self._comm
        # With a partitioned variable, the ranks do different work after the last exchange too.
        if not self._is_wanted or any(isinstance(x, PartitionedVariable) for x in variables):
            return None
        position = comm.local_rank, comm.machines.count(comm.machines[comm.rank])
        smallest = chains.SMALLEST_CUT
        if comm.spans_machines:  # There, each pool is a message of its own.
            smallest = buckets.SMALLEST_BUCKET_BYTES // FLOAT32.itemsize
        cut = in_blocks(pooled(plan, *position, smallest, comm.spans_machines), *blocking)
        if (shared := shared_out(cut, *position)) is None:
            return None
        size = _rounded_up(shared.shared_bytes)
        arena = self._arenas.get(size) or self._arenas.setdefault(size, Pages(size))
        return shared, Commons(comm, shared, arena)

    def settle(self, commons: Commons | None) -> bool:
        """A collective. False if the ranks must make new plans, which will then share nothing."""
        comm = self._comm
        if not self._has_neighbours:
            return True
        mine = commons and [commons.outline, [x.name * (x.sharers is comm) for x in commons.pages]]
        everyones = comm.share(mine)
        if not any(everyones):
            return True
        pairs = [(everyones[rank], everyones[leader]) for rank, leader in enumerate(comm.machines)]
        if commons is None or not all(everyones) or any(a[0] != b[0] for a, b in pairs):
            return self._give_up("their plans differ")

        apart = {at for a, b in pairs for at, x in enumerate(a[1]) if not x or x != b[1][at]}
        if not apart:
            return True
        for storage in commons.storages:
            storage.bring_to(HOST, alone=True, shared=True)
            storage.lapse_claims()  # A program that changes it alone must take a copy first.
        if problem := shared_memory.share(comm, [commons.pages[at] for at in sorted(apart)]):
            fix = "In Docker, --shm-size makes more room."
            return self._give_up(f"they cannot use {problem}", fix)
        return True

    def _give_up(self, reason: str, fix: str = "") -> bool:
        self._is_wanted = False
        console.notice_once(
            f"The ranks of a machine each keep a copy of the variables, since {reason}. The result "
            f"is the same, but steps are slower. {fix}".rstrip()
        )
        return False


def _rounded_up(nbytes: int) -> int:
    """To one of sixteen sizes between two powers of two."""
    unit = 1 << max(12, nbytes.bit_length() - 5)
    return -(-nbytes // unit) * unit
