"""Runs one plan: the feeds go in, each phase and its collectives run, the results come out."""

from collections.abc import Callable, Sequence
from typing import Any

from kelpdist.backends.interface import FailedTogether, Program
from kelpdist.comm.all_reduce import Adder
from kelpdist.comm.communicator import Communicator
from kelpdist.compiler.plan import Plan
from kelpdist.graph.dtypes import Array, DType
from kelpdist.runtime.distributed.collectives import senders_for
from kelpdist.runtime.distributed.shared_state import SharedMemory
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
        adder: Callable[[DType], Adder],
        shared: SharedMemory | None = None,
    ) -> None:
        self.plan, self.shared = plan, shared
        self.comm = comm  # The ranks that divide the batch among them.
        self._results = program.results
        self._key: Array | None = None
        self._feeds: list[tuple[Array, int, tuple[slice, ...] | None]] = []
        edges = plan.summary.edges
        position = {slot.target: at for at, slot in enumerate(slots)}
        for feed, buffer in zip(edges.feeds, program.feeds, strict=True):
            if feed.source is None:
                self._key = buffer
            elif feed.rows is None or feed.axis is None:
                self._feeds.append((buffer, position[feed.source], None))
            else:
                rows = (*[slice(None)] * feed.axis, slice(feed.rows.start, feed.rows.stop))
                self._feeds.append((buffer, position[feed.source], rows))

        *self._earlier_phases, (self._last_phase, _) = (
            (run, senders_for(phase.collectives, messages, comm, adder))
            for run, phase, messages in zip(
                program.phases, edges.phases, program.messages, strict=True
            )
        )

    def run(self, values: Sequence[Value], key: int) -> list[Any]:
        for buffer, position, rows in self._feeds:
            value = values[position]
            if isinstance(value, OwnRows):
                buffer[...] = value.rows
            else:
                buffer[...] = value if rows is None else value[rows]
        if self._key is not None:
            self._key[...] = key
        return self.run_as_fed()

    def buffers_of(self, position: int) -> list[Array]:
        """Where a feed goes. There is none if only its shape matters."""
        return [buffer for buffer, at, _ in self._feeds if at == position]

    def run_as_fed(self) -> list[Any]:
        try:
            if self._earlier_phases:
                self._run_earlier_phases()
            self._last_phase()
        except FailedTogether as failed:
            failure = failed.mine
        else:
            arrays = []
            for result in self._results:  # On this hot path a loop is faster than a comprehension.
                arrays.append(result.copy() if result.ndim else result[()])
            return arrays
        raise common_error(self.comm, failure)

    def _run_earlier_phases(self) -> None:
        """A bad label sits in one rank's rows, yet all must raise, and before anything changes.

        So a rank that fails still sends its messages, with the spare last element set.
        """
        failure = None
        for phase, senders in self._earlier_phases:
            try:
                if failure is None:
                    phase()
            except FailedTogether:
                raise
            except Exception as error:
                failure = error
            for send in senders:
                if send(failure is not None):
                    raise common_error(self.comm, failure)
