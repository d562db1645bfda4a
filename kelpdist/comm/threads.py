"""Ranks as threads of one process: no faster than one rank, but quick to start, for tests."""

import contextvars
import functools
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from kelpdist import comm
from kelpdist.comm.communicator import Communicator
from kelpdist.graph.dtypes import Array
from kelpdist.graph.graph import Graph

T = TypeVar("T")


class ThreadCommunicator(Communicator):
    def __init__(
        self, rank: int, machines: Sequence[int], barrier: threading.Barrier, table: list[Any]
    ) -> None:
        super().__init__()
        self.rank, self.size = rank, barrier.parties
        self.machines = [machines.index(each) for each in machines]
        self.local_rank = machines[:rank].count(machines[rank])
        self.spans_machines = len(set(machines)) > 1
        self._barrier, self._table = barrier, table

    def _everyones(self, value: T) -> list[T]:
        self._table[self.rank] = value
        self._barrier.wait()
        values = list(self._table)
        self._barrier.wait()
        return values

    def all_reduce(self, message: Array) -> None:
        self.meter.count_all_reduce(message.nbytes, self.size)
        with np.errstate(all="ignore"):
            message[...] = functools.reduce(np.add, self._everyones(message.copy()))

    def _machine_barrier(self) -> None:
        self._barrier.wait()

    def _start_all_reduce_in_lane(self, message: Array) -> None:
        everyones = self._everyones((self.local_rank, message.copy()))
        with np.errstate(all="ignore"):
            message[...] = functools.reduce(
                np.add, (part for lane, part in everyones if lane == self.local_rank)
            )

    def all_gather(self, message: Array) -> None:
        self.meter.count_all_gather(message.nbytes, self.size)
        message[...] = self._everyones(message[self.rank].copy())

    def broadcast(self, array: Array) -> None:
        self.meter.bytes_sent += array.nbytes * (self.rank == 0)
        array[...] = self._everyones(array.copy())[0]

    def all_to_all(self, outgoing: Sequence[Array], incoming: Sequence[Array]) -> None:
        self.meter.bytes_sent += sum(x.nbytes for x in outgoing) - outgoing[self.rank].nbytes
        everyones = self._everyones([piece.copy() for piece in outgoing])
        for piece, theirs in zip(incoming, everyones, strict=True):
            assert piece.shape == theirs[self.rank].shape
            piece[...] = theirs[self.rank]

    def wait_until(self, done: Callable[[], bool]) -> None:
        while not done():
            if self._barrier.broken:
                raise threading.BrokenBarrierError

    def all_gather_headers(self, header: bytes, timeout: float | None = None) -> bytes:
        return b"".join(self._everyones(header))


def run_on_threads(
    function: Callable[[], T], size: int, timeout: float = 60, machines: Sequence[int] = ()
) -> list[T]:
    """Call ``function`` on each of ``size`` ranks, each in a graph of its own.

    ``machines`` gives each rank the number of a pretended machine. By default there is one.
    """
    barrier, table = threading.Barrier(size, timeout=timeout), [None] * size

    def play(rank: int) -> T:
        comm.chosen_world.set(ThreadCommunicator(rank, machines or [0] * size, barrier, table))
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
