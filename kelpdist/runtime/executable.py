"""Replays one plan: feeds in, the phases with their exchanges, and results out."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kelpdist.backends.interface import Program
from kelpdist.comm.communicator import Communicator
from kelpdist.comm.compression import SMALLEST_COMPRESSED, CompressedAllReduce
from kelpdist.compiler.plan import Collective, Plan, View
from kelpdist.graph.dtypes import FLOAT32, Array
from kelpdist.runtime.distributed.all_to_all import Trade
from kelpdist.runtime.distributed.shared_state import Commons
from kelpdist.runtime.faults.common_errors import common_error
from kelpdist.runtime.feeds import OwnRows, Value
from kelpdist.runtime.request import Slot


class Executable:
    def __init__(
        self,
        plan: Plan,
        program: Program,
        slots: Sequence[Slot],
        comm: Communicator,
        halved: bool = False,
        commons: Commons | None = None,
    ) -> None:
        self.plan, self.commons = plan, commons
        self._comm = comm
        self._results = program.results
        self._key: Array | None = None
        self._feeds: list[tuple[Array, int, tuple[slice, ...] | None]] = []
        position = {slot.target: at for at, slot in enumerate(slots)}
        for feed, buffer in zip(plan.feeds, program.feeds, strict=True):
            if feed.source is None:
                self._key = buffer
            elif feed.rows is None or feed.axis is None:
                self._feeds.append((buffer, position[feed.source], None))
            else:
                rows = (*[slice(None)] * feed.axis, slice(feed.rows.start, feed.rows.stop))
                self._feeds.append((buffer, position[feed.source], rows))

        *self._shared_phases, (self._last_phase, _) = (
            (
                run,
                [
                    _sender(each, message, comm, halved)
                    for each, message in zip(phase.collectives, messages, strict=True)
                ]
                or [functools.partial(_start, comm, lambda: None)],
            )
            for run, phase, messages in zip(
                program.phases, plan.phases, program.messages, strict=True
            )
        )

    def run(self, values: Sequence[Value], key: int) -> list[Any]:
        for buffer, position, rows in self._feeds:
            value = values[position]
            if rows is None:
                buffer[...] = value
            else:
                buffer[...] = value.rows if isinstance(value, OwnRows) else value[rows]
        if self._key is not None:
            self._key[...] = key
        if self._shared_phases:
            self._run_and_exchange()
        self._last_phase()
        return [result.copy() if result.ndim else result[()] for result in self._results]

    def _run_and_exchange(self) -> None:
        """A bad label sits in one rank's rows, yet all must raise, and before anything changes.

        So a rank that fails still sends its messages, with the spare last element set.
        """
        failure = None
        for phase, senders in self._shared_phases:
            try:
                if failure is None:
                    phase()
            except Exception as error:
                failure = error
            for send in senders:
                if send(failure is not None):
                    raise common_error(self._comm, failure)


def _sender(
    exchange: Collective, message: Array, comm: Communicator, halved: bool
) -> Callable[[bool], bool]:
    """It is told whether this rank has failed, and tells whether any has."""
    if exchange.kind == "trade":
        trade = Trade(exchange, message, comm)
        return lambda failed: trade(failed) or failed
    if exchange.kind == "start":
        return functools.partial(_start, comm, lambda: comm.start_all_reduce(message.reshape(-1)))
    if exchange.kind == "pool":
        return functools.partial(_start, comm, lambda: comm.start_hierarchical_all_reduce(message))
    add_up = _summer(exchange, comm, halved)

    def send_sum(failed: bool) -> bool:
        message[-1] = failed
        add_up(message)
        return bool(message[-1])

    def send_gather(failed: bool) -> bool:
        message[comm.rank, -1] = failed
        comm.all_gather(message)
        return bool(message[:, -1].any())

    return send_sum if exchange.kind == "sum" else send_gather


def _start(comm: Communicator, start: Callable[[], None], failed: bool) -> bool:
    """A failure is told later, with the rest of the sum."""
    start()
    comm.progress_all_reduces()
    return False


def _sum_the_rest(comm: Communicator, started: Sequence[View], message: Array) -> None:
    edges = sorted(edge for part in started for edge in (part.offset, part.offset + part.size))
    for stretch in np.split(message, edges)[::2]:
        comm.start_all_reduce(stretch)
    comm.finish_all_reduces()


def _summer(exchange: Collective, comm: Communicator, halved: bool) -> Callable[[Array], None]:
    if exchange.started or (exchange.pooled and comm.spans_machines):
        return functools.partial(_sum_the_rest, comm, exchange.started)
    large = [part for part in exchange.parts if part.size >= SMALLEST_COMPRESSED]
    if not halved or not large or exchange.message.dtype != FLOAT32:
        return comm.all_reduce
    parts = [slice(part.offset, part.offset + part.size) for part in large]
    return CompressedAllReduce(comm, exchange.message.size, parts)
