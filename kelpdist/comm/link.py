"""Measures the network between a job's hosts, with all of them sending at once."""

import functools
import statistics
import time

import numpy as np

from kelpdist.comm.communicator import Communicator
from kelpdist.compiler.costs import Link

_PINGS = 21
# Messages grow until they take long enough to tell the rate, whatever buffers lie on the way.
_SIZES = 2**18, 2**20, 2**22, 2**24
_LONG_ENOUGH_SECONDS = 0.02


def measure_link(comm: Communicator) -> Link:
    """A collective call. Each host's first rank sends to the next host's. The slowest counts."""
    latency = max(comm.all_gather_object(statistics.median(_exchanges(comm, 8, _PINGS))))
    for size in _SIZES:
        seconds = max(comm.all_gather_object(min(_exchanges(comm, size, 2))))
        if seconds > _LONG_ENOUGH_SECONDS:
            break
    return Link(latency, size / max(seconds - latency, seconds / 2))


def _exchanges(comm: Communicator, nbytes: int, count: int) -> list[float]:
    leaders = sorted(set(comm.machines))
    if comm.rank not in leaders:
        return [0.0]
    at, (outgoing, incoming) = leaders.index(comm.rank), np.ones((2, nbytes), np.uint8)
    seconds = []
    for _ in range(count):
        start = time.perf_counter()
        pending = comm.post(
            [(leaders[(at + 1) % len(leaders)], outgoing)], [(leaders[at - 1], incoming)]
        )
        comm.poll_until(functools.partial(comm.has_arrived, pending))
        seconds.append(time.perf_counter() - start)
    return seconds
