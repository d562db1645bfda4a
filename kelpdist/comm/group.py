"""Some whole machines of a job, which run a step among themselves."""

import functools
from collections.abc import Callable, Iterator, Sequence

from kelpdist.comm.communicator import Communicator, Messages, Pending
from kelpdist.graph.dtypes import Array


class Group(Communicator):
    """It renumbers the ranks, and leaves all sending and waiting to the job's communicator."""

    def __init__(self, job: Communicator, ranks: Sequence[int]) -> None:
        super().__init__()
        self._job, self._ranks, self.meter = job, ranks, job.meter
        self.rank, self.size, self.local_rank = ranks.index(job.rank), len(ranks), job.local_rank
        self.machines = [ranks.index(job.machines[rank]) for rank in ranks]
        self.spans_machines = len(set(self.machines)) > 1

    @property
    def job(self) -> Communicator:
        return self._job

    def post(self, outgoing: Messages, incoming: Messages, tag: int = 0) -> Pending:
        sent, received = ([(self._ranks[to], x) for to, x in each] for each in (outgoing, incoming))
        return self._job.post(sent, received, tag)

    def has_arrived(self, pending: Pending) -> bool:
        return self._job.has_arrived(pending)

    def poll_until(self, done: Callable[[], bool]) -> None:
        self._job.poll_until(done)

    def machine_barrier(self) -> None:
        self._job.machine_barrier()

    def start(self, rounds: Callable[[int], Iterator[Pending]]) -> None:
        self._job.start(rounds)

    def progress(self) -> bool:
        return self._job.progress()

    def finish(self) -> None:
        self._job.finish()

    def scratch(self, number: int, nbytes: int) -> Array:
        return self._job.scratch(number, nbytes)

    def all_gather(self, message: Array) -> None:
        others = [rank for rank in range(self.size) if rank != self.rank]
        sent = [(rank, message[self.rank]) for rank in others]
        pending = self.post(sent, [(rank, message[rank]) for rank in others])
        self.poll_until(functools.partial(self.has_arrived, pending))
