"""The few collectives that kelpdist needs. The base class is a job of one rank."""

import functools
import itertools
import json
import os
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from kelpdist.comm.cores import allowed_cores
from kelpdist.comm.meter import Meter
from kelpdist.errors import RankError
from kelpdist.graph.dtypes import Array
from kelpdist.graph.placement import chunk_of


class OneThread:
    """Refuses a second thread. With a lock, threads would take turns differently on each rank."""

    def __init__(self) -> None:
        self._lock = threading.RLock()

    def __enter__(self) -> None:
        if not self._lock.acquire(blocking=False):
            raise RankError(
                "Two threads use kelpdist at once. On several ranks, calls must come in the same "
                "order everywhere, so make them all from one thread."
            )

    def __exit__(self, *exception: object) -> None:
        self._lock.release()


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

    def __init__(self) -> None:
        # The cores that each rank on this machine may use, this rank's own among them.
        self.neighbours_cores = [allowed_cores()]
        self.meter = Meter()
        self.one_thread = OneThread()
        # Describes this rank's call, for the watchdog. With `None`, it waits without a time-out.
        self.describe_call: Callable[[], str] | None = None
        self.stuck_in_update = np.zeros(1, np.int64)  # See `memory.pages.Sharers`.

    def all_reduce(self, message: Array) -> None:
        """Leave the same bits on every rank: the sum of all ranks' vectors."""

    def start_all_reduce(self, message: Array) -> None:
        """Like ``all_reduce``, but the result is there only after ``finish_all_reduces``."""
        self.all_reduce(message)

    def start_hierarchical_all_reduce(self, rows: Array) -> None:
        """For a matrix in memory that a machine's ranks share, in which each wrote its own row.

        Each local rank adds up one slice of the rows (a reduce-scatter), and all-reduces it with
        its lane: the ranks of the same local rank on the other machines. So the value crosses the
        network once a machine. The smallest machine decides how many lanes there are. Once all
        ranks are through ``finish_all_reduces``, the first row is the sum over the whole job.
        """
        self._machine_barrier()
        is_in_lane = self.local_rank < self._lanes
        mine = chunk_of(rows.shape[1], self.local_rank, self._lanes) if is_in_lane else range(0)
        total, *others = rows[:, mine.start : mine.stop]
        with np.errstate(all="ignore"):
            for row in others:
                total += row
        self.meter.count_all_reduce(total.nbytes, len(set(self.machines)))
        self._start_all_reduce_in_lane(total)

    @functools.cached_property
    def _lanes(self) -> int:
        return min(Counter(self.machines).values())

    def _machine_barrier(self) -> None:
        pass

    def _start_all_reduce_in_lane(self, message: Array) -> None:
        """The message is empty on a rank that belongs to no lane."""

    def progress_all_reduces(self) -> None:
        """Move the all-reduces that were started along, without waiting."""

    def finish_all_reduces(self) -> None:
        pass

    def all_gather(self, message: Array) -> None:
        """Fill in the other ranks' rows of a matrix in which each rank wrote its own."""

    def broadcast(self, array: Array) -> None:
        """Overwrite the array with rank 0's."""

    def all_to_all_single(
        self, sent: Array, sent_counts: Sequence[int], received: Array, counts: Sequence[int]
    ) -> None:
        """Both vectors hold a piece for each rank, end to end, of these numbers of elements."""
        self.all_to_all(pieces(sent, sent_counts), pieces(received, counts))

    def all_to_all(self, outgoing: Sequence[Array], incoming: Sequence[Array]) -> None:
        """Send ``outgoing[r]`` to rank r, and fill ``incoming[r]`` with what that sends here."""
        incoming[0][...] = outgoing[0]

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
