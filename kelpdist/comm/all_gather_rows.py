"""The all-gather of a large value's rows, in place. They reach each machine only once."""

from collections.abc import Iterator, Sequence

from kelpdist.comm.communicator import Communicator, Pending
from kelpdist.compiler.target import ranks_by_machine, receivers
from kelpdist.graph.dtypes import Array


class AllGatherRows:
    """A rank sends its rows to one rank of each other machine, which passes them on.

    If the ranks of a machine hold the ``matrix`` in shared memory, nothing needs passing on.
    """

    def __init__(
        self, comm: Communicator, matrix: Array, rows: Sequence[range], is_shared: bool
    ) -> None:
        self._comm = comm
        me, parts = comm.rank, [matrix[each.start : each.stop] for each in rows]
        machines = ranks_by_machine(comm.machines)
        neighbours = machines.pop(next(at for at, ranks in enumerate(machines) if me in ranks))
        holders = list(enumerate(receivers(comm.machines, neighbours)))
        held = [rank for rank, holder in holders if holder == me]
        sent = [(receivers(comm.machines, ranks)[me], parts[me]) for ranks in machines]
        self._rounds = [(sent, [(rank, parts[rank]) for rank in held if rank != me])]
        if not is_shared:
            sent = [(to, parts[rank]) for to in neighbours if to != me for rank in held]
            self._rounds.append((sent, [(x, parts[rank]) for rank, x in holders if x != me]))

    def rounds(self, number: int) -> Iterator[Pending]:
        for at, (outgoing, incoming) in enumerate(self._rounds):
            if outgoing or incoming:
                yield self._comm.post(outgoing, incoming, tag=2 * number + 1 + at)
