"""Carries out a plan's collectives on a communicator. Each also tells whether a rank has failed."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from kelpdist.comm.all_gather_rows import AllGatherRows
from kelpdist.comm.all_reduce import Adder, AllReduce, HierarchicalAllReduce
from kelpdist.comm.communicator import Communicator
from kelpdist.comm.compression import CompressedAllReduce
from kelpdist.compiler.plan import Collective
from kelpdist.graph.dtypes import Array, DType
from kelpdist.graph.sum_tree import holder_list
from kelpdist.runtime.distributed.all_to_all import AllToAll

# Is told whether this rank has failed, and returns whether any rank has.
Sender: TypeAlias = Callable[[bool], bool]

# One poll moves a message by one stage of MPI's protocol at most.
_POLLS_BETWEEN_KERNELS = 16


def senders_for(
    collectives: Sequence[Collective],
    messages: Sequence[Array],
    comm: Communicator,
    adder: Callable[[DType], Adder],
) -> list[Sender]:
    """A phase without collectives ends only so that the early all-reduces can be polled."""
    pairs = list(zip(collectives, messages, strict=True))
    started = [pair for pair in pairs if pair[0].kind in ("all_reduce", "all_gather_rows")]
    senders: list[Sender] = [_Together(started, comm, adder)] if started or not pairs else []
    for collective, message in pairs:
        if collective.kind == "all_to_all":
            senders.append(AllToAll(collective, message, comm))
        elif collective.kind == "all_gather":
            senders.append(_all_gather(message, comm))
    return senders


def _all_gather(message: Array, comm: Communicator) -> Sender:
    def send(failed: bool) -> bool:
        message[comm.rank, -1] = failed
        comm.all_gather(message)
        return bool(message[:, -1].any())

    return send


class _Together:
    """A phase's all-reduces and gathers of rows. Without a flag, they are only started."""

    def __init__(
        self,
        pairs: Sequence[tuple[Collective, Array]],
        comm: Communicator,
        adder: Callable[[DType], Adder],
    ) -> None:
        self._comm = comm
        self._flags = next((rows[:, -1] for each, rows in pairs if each.has_flag), None)
        self._exact: list[AllReduce | HierarchicalAllReduce | AllGatherRows] = []
        self._compressed: list[CompressedAllReduce] = []
        for collective, rows in pairs:
            holders = collective.holders
            own = rows[: holder_list(holders).count(comm.rank)]
            is_shared = collective.message.buffer.shared
            if collective.kind == "all_gather_rows":
                if comm.spans_machines or not is_shared:
                    self._exact.append(AllGatherRows(comm, rows, collective.rows, is_shared))
            elif collective.compressed:
                self._compressed.append(CompressedAllReduce(comm, own, rows[0]))
            elif not is_shared:
                add, peers = adder(rows.dtype), range(comm.size)
                exact = AllReduce(comm, holders, list(own), rows[0], add, peers, collective.direct)
                self._exact.append(exact)
            elif comm.spans_machines:  # On one machine, the plan's own steps add the rows.
                self._exact.append(HierarchicalAllReduce(comm, holders, rows, adder(rows.dtype)))

    def __call__(self, failed: bool) -> bool:
        comm, flags = self._comm, self._flags
        if flags is not None:
            flags[:] = failed
        for each in self._exact:
            comm.start(each.rounds)
        if flags is None:
            for _ in range(_POLLS_BETWEEN_KERNELS):
                if comm.progress():
                    break
            return False
        comm.finish()
        for compressed in self._compressed:
            compressed()
        return bool(flags[0])
