"""Scatters a partitioned variable's rows to the ranks, and gathers them again."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np

from kelpdist.comm.communicator import Communicator
from kelpdist.errors import RankError
from kelpdist.graph.dtypes import Array, as_array
from kelpdist.memory.streaming import Source, Streamed, spans, streamed
from kelpdist.ops import Variable
from kelpdist.ops.partitioned import GivenRows, PartitionedVariable
from kelpdist.runtime.distributed import rendezvous, replication
from kelpdist.runtime.faults.common_errors import together


class RowShards:
    """A value that is set waits on rank 0 until the ranks' next call together scatters it."""

    def __init__(self, variable: PartitionedVariable, comm: Communicator) -> None:
        self.comm, self._variable = comm, variable
        self._part = variable.part(comm.rank, comm.size)
        self._is_written = False
        self._written: Array | None = None
        self._row = math.prod(variable.dims[1:])
        # While the other ranks serve rank 0, this asks them for a range of rows.
        self.fetch: Callable[[int, int], Array] | None = None
        if comm.rank and isinstance(variable.recipe, GivenRows):
            variable.recipe.array = np.empty(0)

    def write(self, value: Array | None) -> None:
        if value is None and isinstance(recipe := self._variable.recipe, GivenRows):
            value = recipe.array
        self._is_written = True
        self._written = None if value is None or self.comm.rank else value.copy()

    def scatter(self) -> None:
        comm, recipe = self.comm, self._variable.recipe
        mine = [self._is_written, self._written is None, recipe.seed]
        is_written, is_initial, seed = comm.all_gather_object(mine)[0]
        if is_written and is_initial:
            rows = range(comm.rank, recipe.shape[0], comm.size)
            self._part.set_value(together(comm, lambda: recipe.make_rows(seed, rows)))
        elif is_written:
            part = np.empty(self._part.dims, self._part.dtype)
            outgoing, incoming = [part[:0]] * comm.size, [part, *[part[:0]] * (comm.size - 1)]
            if self._written is not None:
                outgoing = [self._written[r :: comm.size].copy() for r in range(comm.size)]
            comm.all_to_all(outgoing, incoming)
            self._part.set_value(part)
        self._is_written, self._written = False, None

    def load(self, value: Source) -> None:
        """A collective call: each rank takes its rows of rank 0's value."""
        comm, part = self.comm, together(self.comm, self._part._blank_storage).to_change()
        self._is_written, self._written = False, None
        for start, piece in replication.from_rank_zero(comm, streamed(value), self._row):
            first, rows = start // self._row, piece.reshape(-1, *part.shape[1:])
            mine = rows[(comm.rank - first) % comm.size :: comm.size]
            part[self._own_rows(first, first + len(rows))] = as_array(mine, part.dtype)

    def read(self) -> Array:
        if self.fetch is not None:
            return np.asarray(self.streamed())
        with _all_ranks(self._variable, self.comm, "read it"):
            self.scatter()
            whole, row = np.empty(self._variable.dims, self._part.dtype), self._row
            for start, stop in spans(whole.size, whole.dtype, row):
                rows = start // row, stop // row
                whole[slice(*rows)] = self.gather(*rows, range(self.comm.size))
            return whole

    def streamed(self) -> Streamed:
        if (fetch := self.fetch) is None:
            return streamed(self.read())

        def read(start: int, stop: int) -> Array:
            first, skipped = divmod(start, self._row)
            rows = fetch(first, -(-stop // self._row))
            return rows.reshape(-1)[skipped : skipped + stop - start]

        return Streamed(self._variable.dims, self._part.dtype, read)

    def gather(self, first: int, stop: int, receivers: Sequence[int]) -> Array:
        """A collective call, which gives these rows of the table to the ``receivers``."""
        comm, ranks = self.comm, range(self.comm.size)
        mine = self._part.storage.peek()[self._own_rows(first, stop)]
        rows = np.empty(((stop - first) * (comm.rank in receivers), *mine.shape[1:]), mine.dtype)
        places = [rows[(owner - first) % comm.size :: comm.size] for owner in ranks]
        incoming = [np.empty_like(place, order="C") for place in places]
        comm.all_to_all([mine if rank in receivers else mine[:0] for rank in ranks], incoming)
        for place, received in zip(places, incoming, strict=True):
            place[...] = received
        return rows

    def _own_rows(self, first: int, stop: int) -> slice:
        """Where this rank's part holds its share of these rows of the table."""
        return slice(*(len(range(self.comm.rank, row, self.comm.size)) for row in (first, stop)))


def align(variable: PartitionedVariable, comm: Communicator) -> None:
    """Give each rank its rows of the value that rank 0 holds for the variable."""
    _shards_of(variable, comm).scatter()


def assign(variable: PartitionedVariable, value: Source, comm: Communicator) -> None:
    """Give each rank its rows of rank 0's ``value``."""
    _shards_of(variable, comm).load(value)


def _shards_of(variable: PartitionedVariable, comm: Communicator) -> RowShards:
    if variable.shards is None:
        variable.hand_over(RowShards(variable, comm))
    assert isinstance(variable.shards, RowShards)
    return variable.shards


def refuse_other_ranks(variables: Iterable[Variable], comm: Communicator) -> None:
    for variable, shards in _scattered(variables):
        if shards.comm is not comm:
            raise RankError(
                f"{variable.label} is partitioned over the ranks of another communicator. Use "
                "that one, or carry the weights over to a new model with get_weights."
            )


def refuse_alone(variables: Iterable[Variable]) -> None:
    for variable in variables:
        if isinstance(variable, PartitionedVariable):
            raise variable.out_of_reach("compute with it")


def any_scattered(variables: Iterable[Variable]) -> bool:
    return bool(_scattered(variables))


@contextmanager
def gathered(variables: Iterable[Variable]) -> Iterator[None]:
    """Within this, rank 0 can read the variables alone. If any is scattered, all must enter it."""
    tables = _scattered(variables)
    with ExitStack() as stack:
        for variable, shards in tables:
            stack.enter_context(shards.comm.one_thread)
            with _all_ranks(variable, shards.comm, "save it"):
                shards.scatter()
        groups: dict[Communicator, list[RowShards]] = {}
        for _, shards in tables:
            groups.setdefault(shards.comm, []).append(shards)
        for comm, own in list(groups.items())[1:]:
            # The ranks can serve only one communicator at a time, so the others' tables come whole.
            with _serving(comm, own):
                wholes = [shards.read() for shards in own if comm.rank == 0]
            for shards, whole in zip(own, wholes, strict=False):
                shards.fetch = functools.partial(_rows_of, whole)
                stack.callback(setattr, shards, "fetch", None)
        if groups:
            stack.enter_context(_serving(*next(iter(groups.items()))))
        yield


def _rows_of(whole: Array, first: int, stop: int) -> Array:
    return whole[first:stop]


@contextmanager
def _serving(comm: Communicator, tables: Sequence[RowShards]) -> Iterator[None]:
    """The other ranks send rank 0 the rows that it asks for, so that it never holds a table."""

    def exchange(table: int = -1, first: int = 0, stop: int = 0) -> Array | None:
        comm.broadcast(request := np.array([table, first, stop]))
        table, first, stop = request.tolist()
        return tables[table].gather(first, stop, [0]) if table >= 0 else None

    while comm.rank and exchange() is not None:
        pass
    for at, shards in enumerate(tables if comm.rank == 0 else ()):
        shards.fetch = functools.partial(exchange, at)  # type: ignore[assignment]
    try:
        yield
    finally:
        for shards in tables:
            shards.fetch = None
        if comm.rank == 0 and not comm.interrupted:
            exchange()


def _scattered(variables: Iterable[Variable]) -> list[tuple[PartitionedVariable, RowShards]]:
    partitioned = (v for v in dict.fromkeys(variables) if isinstance(v, PartitionedVariable))
    return [(v, v.shards) for v in partitioned if isinstance(v.shards, RowShards)]


@contextmanager
def _all_ranks(variable: PartitionedVariable, comm: Communicator, action: str) -> Iterator[None]:
    purpose = f"collecting a partitioned table of the shape {variable.dims}"
    # As a read, a call that some ranks leave out comes back at once, while those wait.
    with rendezvous.call(comm, purpose, rendezvous.Kind.READ) as ranks:
        if ranks is not comm:
            raise variable.out_of_reach(action)
        yield
