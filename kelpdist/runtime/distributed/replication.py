"""Gives all ranks rank 0's values of variables, without a second copy of any.

A large variable that the other ranks have not used yet is shared from the start, so they never
make their own. One that they share already is overwritten where it is, by one rank a machine.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from kelpdist.comm import shared_memory
from kelpdist.comm.communicator import Communicator
from kelpdist.graph.dtypes import Array, as_array
from kelpdist.memory.storage import HOST, has_pages
from kelpdist.memory.streaming import Source, Streamed, spans, streamed
from kelpdist.ops import Variable
from kelpdist.runtime.faults.common_errors import together

_UNUSED, _PRIVATE = -1, 0  # Otherwise a variable's state is the token of its shared pages.


def replicate(comm: Communicator, variables: Sequence[Variable]) -> None:
    """A collective call, after which each variable has rank 0's value."""
    for variable, is_shared in _prepared(comm, variables, keeps_value=comm.rank == 0):
        if not is_shared:
            comm.broadcast(variable.storage.to_change())
        elif comm.spans_machines:
            is_writer = comm.rank > 0 and _leads_machine(comm)
            _send(comm, streamed(variable.storage.array), variable, is_writer, is_shared)
    comm.machine_barrier()


def assign(comm: Communicator, variables: Sequence[Variable], values: Sequence[Source]) -> None:
    """A collective call, after which each variable has rank 0's entry of ``values``."""
    prepared = _prepared(comm, variables, keeps_value=False)
    for (variable, is_shared), value in zip(prepared, values, strict=True):
        is_writer = _leads_machine(comm) or not is_shared
        variable.storage.bring_to(HOST, alone=True, shared=is_shared)
        _send(comm, streamed(value), variable, is_writer, is_shared)
    comm.machine_barrier()


def from_rank_zero(
    comm: Communicator, value: Streamed, row: int = 1, is_sent: bool = True
) -> Iterator[tuple[int, Array]]:
    """Each piece of rank 0's value, with its start. If reading it fails, all ranks raise."""
    failure, (_, longest) = None, next(spans(value.size, value.dtype, row), (0, 0))
    buffer = together(comm, lambda: np.zeros(longest, value.dtype))
    for start, stop in spans(value.size, value.dtype, row) if is_sent or not comm.rank else ():
        piece = buffer[: stop - start]
        try:
            if comm.rank == 0 and failure is None:
                piece[...] = value.read(start, stop)
        except Exception as error:
            failure = error
        if is_sent:
            comm.broadcast(piece)
        yield start, piece

    def check() -> None:
        if failure is not None:
            raise failure

    together(comm, check)


def _send(
    comm: Communicator, value: Streamed, to: Variable, is_writer: bool, is_shared: bool
) -> None:
    flat, is_sent = to.storage.array.reshape(-1), comm.spans_machines or not is_shared
    for start, piece in from_rank_zero(comm, value, is_sent=is_sent):
        if is_writer:
            flat[start : start + piece.size] = as_array(piece, to.dtype)


def _leads_machine(comm: Communicator) -> bool:
    return comm.machines[comm.rank] == comm.rank


def _prepared(
    comm: Communicator, variables: Sequence[Variable], keeps_value: bool
) -> list[tuple[Variable, bool]]:
    """Gives each variable its memory, and says whether each machine holds it once."""
    states = list(zip(*comm.all_gather_object([_state(v, comm) for v in variables]), strict=True))
    together(comm, lambda: [v.storage if keeps_value else v._blank_storage() for v in variables])
    shared = {v for v, of in zip(variables, states, strict=True) if min(of) == max(of) > _PRIVATE}
    if len(set(comm.machines)) < comm.size:
        unused = [
            variable
            for variable, of in zip(variables, states, strict=True)
            if has_pages(variable.dims) and set(of[1:]) == {_UNUSED}
        ]
        for variable in unused:
            variable.storage.bring_to(HOST, alone=True, shared=True)
            variable.storage.invalidate_residencies()
        # If there is no room, the first plan that wants to share will say so.
        if not shared_memory.share(comm, [v.storage.pages for v in unused if v.storage.pages]):
            shared.update(unused)
    return [(variable, variable in shared) for variable in variables]


def _state(variable: Variable, comm: Communicator) -> int:
    if not variable._is_allocated:
        return _UNUSED
    pages = variable.storage.pages
    return pages.token if pages and pages.writers is comm else _PRIVATE
