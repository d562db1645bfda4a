"""The few collectives that kelpdist needs. The base class is a job of one rank."""

import functools
import itertools
import json
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np

from kelpdist import forks
from kelpdist.comm import interrupts
from kelpdist.comm.cores import allowed_cores
from kelpdist.comm.meter import Meter
from kelpdist.compiler.costs import Link
from kelpdist.errors import RankError
from kelpdist.graph.dtypes import Array
from kelpdist.memory.storage import aligned_bytes

# Each array with the rank that it goes to or comes from.
Messages: TypeAlias = Sequence[tuple[int, Array]]
Pending: TypeAlias = list[Any]


class OneThread:
    """Around a call that all ranks make. It holds back Ctrl-C, and refuses a second thread.

    With a lock, threads would take turns differently on each rank.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._process = os.getpid()

    def __enter__(self) -> None:
        if forks.is_child and os.getpid() != self._process:
            raise RankError(
                "A forked process is a job of its own, and cannot reach its parent's ranks, nor "
                "a table that is partitioned over them. Make this call in the parent."
            )
        interrupts.held.__enter__()
        if not self._lock.acquire(blocking=False):
            interrupts.held.__exit__()
            raise RankError(
                "Two threads use kelpdist at once. On several ranks, calls must come in the same "
                "order everywhere, so make them all from one thread."
            )

    def __exit__(self, *exception: object) -> None:
        self._lock.release()
        interrupts.held.__exit__()


class Communicator:
    """All ranks must make the same calls in the same order. Arrays are dense, changed in place."""

    rank = 0
    local_rank = 0  # Among the ranks on this machine.
    size = 1
    # For each rank, the lowest rank on its machine.
    machines: Sequence[int] = (0,)
    # False for a communicator of the user's that leaves some of the job's processes out.
    is_whole_job = True
    spans_machines = False
    link = Link()  # Between its machines.

    def __init__(self) -> None:
        # The cores that each rank on this machine may use, this rank's own among them.
        self.neighbours_cores = [allowed_cores()]
        self.meter = Meter()
        self.one_thread = OneThread()
        # Describes this rank's call, for the watchdog. With `None`, it waits without a time-out.
        self.describe_call: Callable[[], str] | None = None
        self.stuck_in_update = np.zeros(1, np.int64)  # See `memory.pages.Sharers`.
        self._started = 0
        self._running: dict[Iterator[Pending], Pending] = {}
        self._scratch: dict[int, Array] = {}

    @property
    def job(self) -> "Communicator":
        """All ranks, of which a ``Group`` has only some."""
        return self

    def post(self, outgoing: Messages, incoming: Messages, tag: int = 0) -> Pending:
        """Start sending and receiving. Messages between two ranks with one tag keep their order."""
        raise NotImplementedError("A single rank has nobody to send to.")

    def has_arrived(self, pending: Pending) -> bool:
        return True

    def poll_until(self, done: Callable[[], bool]) -> None:
        """Wait for messages, under the watchdog."""
        while not done():
            pass

    def machine_barrier(self) -> None:
        pass

    def start(self, rounds: Callable[[int], Iterator[Pending]]) -> None:
        """Start a collective of several rounds, which gets a number of its own until ``finish``."""
        stages = rounds(self._started)
        self._started += 1
        if (pending := next(stages, None)) is not None:
            self._running[stages] = pending

    def progress(self) -> bool:
        """Move the started collectives along, without waiting. True if all have ended."""
        for stages, pending in list(self._running.items()):
            if self.has_arrived(pending):
                if (following := next(stages, None)) is None:
                    del self._running[stages]
                else:
                    self._running[stages] = following
        return not self._running

    def finish(self) -> None:
        self.poll_until(self.progress)
        self._started = 0

    def scratch(self, number: int, nbytes: int) -> Array:
        """Bytes for the started collective of this number. They are kept for the next step."""
        if number not in self._scratch or self._scratch[number].size < nbytes:
            self._scratch[number] = aligned_bytes(nbytes)
        return self._scratch[number][:nbytes]

    def all_gather(self, message: Array) -> None:
        """Fill in the other ranks' rows of a matrix in which each rank wrote its own."""

    def broadcast(self, array: Array) -> None:
        """Overwrite the array with rank 0's."""

    def all_to_all(self, outgoing: Sequence[Array], incoming: Sequence[Array]) -> None:
        """Send ``outgoing[r]`` to rank r, and fill ``incoming[r]`` with what that sends here."""
        self.all_to_alls([(outgoing, incoming)])

    def all_to_alls(self, pairs: Sequence[tuple[Sequence[Array], Sequence[Array]]]) -> None:
        """Several at once. As single messages, unlike MPI's collective, they may have any size."""
        for outgoing, incoming in pairs:
            incoming[self.rank][...] = outgoing[self.rank]
        if others := [(self.rank + distance) % self.size for distance in range(1, self.size)]:
            sent = [(rank, outgoing[rank]) for rank in others for outgoing, _ in pairs]
            received = [(rank, incoming[rank]) for rank in others for _, incoming in pairs]
            self.poll_until(functools.partial(self.has_arrived, self.post(sent, received)))

    def all_gather_headers(self, header: bytes, timeout: float | None = None) -> bytes:
        """Every rank's header, end to end, or ``TimeoutError``.

        Headers travel apart from all other messages, so a rank that fails in the middle of a
        step can send one without its being taken for data.
        """
        return header

    def wait_until(self, done: Callable[[], bool]) -> None:
        """Wait for other ranks as a collective does. ``done`` itself waits for a while."""
        while not done():
            pass

    def expect_call_alone(self, ranks: Sequence[int]) -> None:
        """Tell the watchdog that these ranks make a call alone, so that they are not late."""

    def end_call_alone(self, companions: Sequence[int]) -> None:
        """Tell the watchdogs that the call of this rank and its ``companions`` has ended."""

    def announce_save(self, is_under_way: bool) -> None:
        """Tell the other ranks that they must not abort the job for now, or that they may."""

    def wait_for_saves(self, patience: float = 0) -> None:
        """Wait, up to the time-out, for saves that are announced within ``patience`` seconds."""

    def read_last_notices(self) -> None:
        """Empty the watchdog's mailbox, once all ranks have left."""

    @property
    def interrupted(self) -> bool:
        """Whether a collective was left unfinished, after which only ``abort`` will do."""
        return False

    @property
    def closed(self) -> bool:
        """Whether the user's program has shut MPI down."""
        return False

    def abort(self, status: int = 1) -> NoReturn:
        """End all ranks at once."""
        os._exit(status)

    def all_gather_object(self, value: Any) -> list[Any]:
        """Every rank's ``value``, which is anything that JSON can hold."""
        text = np.frombuffer(json.dumps(value).encode(), np.uint8)
        lengths = np.full((self.size, 1), text.size, np.int64)
        self.all_gather(lengths)
        texts = np.zeros((self.size, lengths.max()), np.uint8)
        texts[self.rank, : text.size] = text
        self.all_gather(texts)
        return [json.loads(row[:n].tobytes()) for row, (n,) in zip(texts, lengths, strict=True)]

    def from_rank_zero(self, array: Array) -> Array:
        """A copy of rank 0's array, whatever the shape and type of the others'."""
        dtype, shape = self.all_gather_object([array.dtype.str, array.shape])[0]
        result = np.array(array, order="C") if self.rank == 0 else np.empty(shape, dtype)
        self.broadcast(result)
        return result


def pieces(vector: Array, counts: Sequence[int]) -> list[Array]:
    edges = itertools.pairwise(itertools.accumulate(counts, initial=0))
    return [vector[start:stop] for start, stop in edges]
