"""The all-reduce that finishes a sum's tree. MPI's own cannot, as it chooses the order itself.

It is a reduce-scatter and an all-gather, from point-to-point messages: each rank gets one slice of
every partial, adds them in the tree's order, and sends the result to all. A small sum saves the
second round: every rank gets all partials whole, and adds them itself.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from kelpdist.comm.communicator import Communicator, Messages, Pending
from kelpdist.compiler.target import ranks_by_machine
from kelpdist.graph.dtypes import Array
from kelpdist.graph.placement import chunk_of
from kelpdist.graph.sum_tree import Holders, by_machine, combine, holder_list
from kelpdist.memory.storage import aligned_bytes

# Sets its third argument, which may be one of the first two, to their sum.
Adder: TypeAlias = Callable[[Array, Array, Array], None]


def add_with_numpy(first: Array, second: Array, total: Array) -> None:
    with np.errstate(all="ignore"):
        np.add(first, second, out=total)


class AllReduce:
    """``partials`` are this rank's, and are overwritten. ``total`` may be one of them.

    Only ``peers`` take part: the ranks that hold a partial, and any others that want the sum.
    """

    def __init__(
        self,
        comm: Communicator,
        holders: Holders,
        partials: Sequence[Array],
        total: Array,
        add: Adder,
        peers: Sequence[int],
        direct: bool = False,
    ) -> None:
        self._comm, self._holders, self._add = comm, holders, add
        self._ranks = holder_list(holders)
        slices = {}
        for position, peer in enumerate(peers):
            chunk = range(total.size) if direct else chunk_of(total.size, position, len(peers))
            slices[peer] = slice(chunk.start, chunk.stop)
        mine = slices.pop(comm.rank)
        self._own, self._total = [x[mine] for x in partials], total[mine]
        self._scattered = [(peer, x[theirs]) for peer, theirs in slices.items() for x in partials]
        self._shared = [] if direct else [(peer, self._total) for peer in slices]
        self._gathered = [] if direct else [(peer, total[x]) for peer, x in slices.items()]
        self._arriving_bytes = (len(self._ranks) - len(partials)) * self._total.nbytes
        # A small sum's time goes into Python, so it has its own memory, which is laid out once.
        self._layout = self._lay_out(aligned_bytes(self._arriving_bytes)) if direct else None

    def _lay_out(self, memory: Array) -> tuple[list[Array], Messages]:
        """This rank's slice of every partial, and the messages that bring those of the others."""
        me, total = self._comm.rank, self._total
        rows = memory.view(total.dtype).reshape(len(self._ranks) - len(self._own), total.size)
        own, arriving = iter(self._own), iter(rows)
        terms = [next(own if rank == me else arriving) for rank in self._ranks]
        return terms, [pair for pair in zip(self._ranks, terms, strict=True) if pair[0] != me]

    def rounds(self, number: int) -> Iterator[Pending]:
        """For ``Communicator.start``. It goes on when the messages that it yields have arrived."""
        comm, total = self._comm, self._total
        terms, incoming = self._layout or self._lay_out(comm.scratch(number, self._arriving_bytes))
        yield comm.post(self._scattered, incoming, tag=2 * number + 1)
        if isinstance(self._holders, int):
            total[...] = terms[0]
        else:
            remaining = iter(terms)
            first, second = [combine(x, remaining, self._add_in_place) for x in self._holders]
            self._add(first, second, total)
        if self._shared:
            yield comm.post(self._shared, self._gathered, tag=2 * number + 2)

    def _add_in_place(self, first: Array, second: Array) -> Array:
        self._add(first, second, first)
        return first


class HierarchicalAllReduce:
    """For a matrix in shared memory, with a row for each partial of this machine.

    Each local rank adds up one slice of the rows as far as the tree allows, and all-reduces it
    with its lane: the ranks of the same local rank on the other machines. So a sum crosses the
    network once a machine. The smallest machine decides how many lanes there are. Once all ranks
    have finished, the first row is the sum over the whole job.
    """

    def __init__(self, comm: Communicator, holders: Holders, rows: Array, add: Adder) -> None:
        self._comm, self._add = comm, add
        self._additions: list[tuple[Array, Array]] = []
        self._in_lane: AllReduce | None = None
        ranks = {each[0]: each for each in ranks_by_machine(comm.machines)}
        if comm.local_rank >= (lanes := min(map(len, ranks.values()))):
            return
        chunk = chunk_of(rows.shape[1], comm.local_rank, lanes)
        rows = rows[:, chunk.start : chunk.stop]
        peer_of = [ranks[machine][comm.local_rank] for machine in comm.machines]
        partials: list[Array] = []
        self._add_locally(holders, iter(rows), partials)
        peers = [each[comm.local_rank] for each in ranks.values()]
        self._in_lane = AllReduce(comm, by_machine(holders, peer_of), partials, rows[0], add, peers)

    def _add_locally(self, holders: Holders, rows: Iterator[Array], partials: list[Array]) -> None:
        machines = self._comm.machines
        found = {machines[rank] for rank in holder_list(holders)}
        if found == {machines[self._comm.rank]}:
            partials.append(combine(holders, rows, self._note_addition))
        elif len(found) > 1 and not isinstance(holders, int):
            for half in holders:
                self._add_locally(half, rows, partials)

    def _note_addition(self, first: Array, second: Array) -> Array:
        self._additions.append((first, second))
        return first

    def rounds(self, number: int) -> Iterator[Pending]:
        self._comm.machine_barrier()
        for first, second in self._additions:
            self._add(first, second, first)
        if self._in_lane is not None:
            yield from self._in_lane.rounds(number)
