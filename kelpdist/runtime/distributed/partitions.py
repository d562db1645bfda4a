"""Scatters a partitioned variable's rows to the ranks, and gathers them again."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np

from kelpdist.comm.communicator import Communicator
from kelpdist.errors import RankError
from kelpdist.graph.dtypes import Array
from kelpdist.ops import Variable
from kelpdist.ops.partitioned import GivenRows, PartitionedVariable
from kelpdist.runtime.distributed import rendezvous
from kelpdist.runtime.faults.common_errors import together


class RowShards:
    """A value that is set waits on rank 0 until the ranks' next call together scatters it."""

    def __init__(self, variable: PartitionedVariable, comm: Communicator) -> None:
        self.comm, self._variable = comm, variable
        self._part = variable.part(comm.rank, comm.size)
        self._is_written = False
        self._written: Array | None = None
        self._gathered: Array | None = None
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

    def read(self) -> Array:
        if self._gathered is not None:
            return self._gathered
        with _all_ranks(self._variable, self.comm, "read it"):
            return self._gather(range(self.comm.size))

    @contextmanager
    def on_rank_zero(self) -> Iterator[None]:
        whole = self._gather([0])
        self._gathered = None if self.comm.rank else whole
        try:
            yield
        finally:
            self._gathered = None

    def _gather(self, receivers: Sequence[int]) -> Array:
        self.scatter()
        comm, part = self.comm, self._part.numpy()
        length = self._variable.dims[0] if comm.rank in receivers else 0
        whole = np.empty((length, *part.shape[1:]), part.dtype)
        # One owner at a time, so that no more than a part is held beside the whole.
        for owner in range(comm.size):
            outgoing, incoming = [part[:0]] * comm.size, [part[:0]] * comm.size
            for receiver in receivers if owner == comm.rank else ():
                outgoing[receiver] = part
            incoming[owner] = np.empty_like(whole[owner :: comm.size], order="C")
            comm.all_to_all(outgoing, incoming)
            whole[owner :: comm.size] = incoming[owner]
        return whole


def align(variable: PartitionedVariable, comm: Communicator) -> None:
    """Give each rank its rows of the value that rank 0 holds for the variable."""
    if variable.shards is None:
        variable.hand_over(RowShards(variable, comm))
    assert isinstance(variable.shards, RowShards)
    variable.shards.scatter()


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
    with ExitStack() as stack:
        for variable, shards in _scattered(variables):
            with _all_ranks(variable, shards.comm, "save it"):
                stack.enter_context(shards.on_rank_zero())
        yield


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
