"""Ranks as threads of one process: no faster than one rank, but quick to start, for tests."""

import contextvars
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias, TypeVar

from kelpdist import comm
from kelpdist.comm.communicator import Communicator, Messages, Pending
from kelpdist.graph.dtypes import Array
from kelpdist.graph.graph import Graph

T = TypeVar("T")
# The messages on their way, by sender, receiver and tag.
Mail: TypeAlias = dict[tuple[int, int, int], deque[Array]]


class ThreadCommunicator(Communicator):
    def __init__(
        self,
        rank: int,
        machines: Sequence[int],
        barrier: threading.Barrier,
        table: list[Any],
        mail: Mail,
        timeout: float,
    ) -> None:
        super().__init__()
        self.rank, self.size = rank, barrier.parties
        self.machines = [machines.index(each) for each in machines]
        self.local_rank = machines[:rank].count(machines[rank])
        self.spans_machines = len(set(machines)) > 1
        self._barrier, self._table, self._mail, self._timeout = barrier, table, mail, timeout

    def _everyones(self, value: T) -> list[T]:
        self._table[self.rank] = value
        self._barrier.wait()
        values = list(self._table)
        self._barrier.wait()
        return values

    def post(self, outgoing: Messages, incoming: Messages, tag: int = 0) -> Pending:
        for rank, array in outgoing:
            self.meter.bytes_sent += array.nbytes
            self._mail.setdefault((self.rank, rank, tag), deque()).append(array.copy())
        queues = [self._mail.setdefault((rank, self.rank, tag), deque()) for rank, _ in incoming]
        return list(zip(queues, (array for _, array in incoming), strict=True))[::-1]

    def has_arrived(self, pending: Pending) -> bool:
        while pending and pending[-1][0]:
            queue, array = pending.pop()
            assert queue[0].shape == array.shape
            array[...] = queue.popleft()
        return not pending

    def poll_until(self, done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + self._timeout
        while not done():
            if self._barrier.broken or time.monotonic() > deadline:
                raise threading.BrokenBarrierError
            time.sleep(1e-4)

    def machine_barrier(self) -> None:
        self._barrier.wait()

    def all_gather(self, message: Array) -> None:
        self.meter.count_all_gather(message.nbytes, self.size)
        message[...] = self._everyones(message[self.rank].copy())

    def broadcast(self, array: Array) -> None:
        self.meter.bytes_sent += array.nbytes * (self.rank == 0)
        array[...] = self._everyones(array.copy())[0]

    def wait_until(self, done: Callable[[], bool]) -> None:
        self.poll_until(done)

    def all_gather_headers(self, header: bytes, timeout: float | None = None) -> bytes:
        return b"".join(self._everyones(header))


def run_on_threads(
    function: Callable[[], T], size: int, timeout: float = 60, machines: Sequence[int] = ()
) -> list[T]:
    """Call ``function`` on each of ``size`` ranks, each in a graph of its own.

    ``machines`` gives each rank the number of a pretended machine. By default there is one.
    """
    barrier, table = threading.Barrier(size, timeout=timeout), [None] * size
    mail: Mail = {}

    def play(rank: int) -> T:
        comm.chosen_world.set(
            ThreadCommunicator(rank, machines or [0] * size, barrier, table, mail, timeout)
        )
        try:
            with Graph().as_default():
                return function()
        except BaseException:
            barrier.abort()
            raise

    with ThreadPoolExecutor(size) as pool:
        futures = [pool.submit(contextvars.Context().run, play, rank) for rank in range(size)]
    # The ranks that only found the barrier broken are not the ones to blame.
    futures_by_blame = sorted(
        futures, key=lambda future: isinstance(future.exception(), threading.BrokenBarrierError)
    )
    for future in futures_by_blame:
        future.result()
    return [future.result() for future in futures]
