"""The ranks of a job and the messages between them. MPI starts only when first needed."""

from contextvars import ContextVar
from typing import Any

from kelpdist.comm import launcher
from kelpdist.comm.communicator import Communicator
from kelpdist.comm.cores import limit_threads
from kelpdist.comm.launcher import Position

# Set while ranks are played by threads, and within a session that has the user's communicator.
chosen_world: ContextVar[Communicator | None] = ContextVar("world", default=None)
_process_world: Communicator | None = None
_adopted: list[tuple[Any, Communicator]] = []


def world() -> Communicator:
    """All ranks of the job. Under a launcher, the first call waits for the others' first call."""
    global _process_world
    if (chosen := chosen_world.get()) is not None:
        return chosen
    if _process_world is None:
        if launcher.is_parallel():
            from kelpdist.comm.mpi import MPICommunicator

            _process_world = MPICommunicator()
        else:
            _process_world = Communicator()
        limit_threads(_process_world.neighbours_cores)
    return _process_world


def adopt(given: Any) -> Communicator:
    """Ranks for an mpi4py communicator. If used first, it becomes this process's world."""
    global _process_world
    from kelpdist.comm.mpi import MPICommunicator

    for theirs, ours in _adopted:
        if theirs is given:
            return ours
    _adopted.append((given, ours := MPICommunicator(given)))
    _process_world = _process_world or ours
    limit_threads(ours.neighbours_cores)
    return ours


def all_started() -> list[Communicator]:
    """Each group that this process belongs to, the one that it joined last first."""
    groups = [*(ours for _, ours in reversed(_adopted)), _process_world]
    return [group for group in dict.fromkeys(groups) if group is not None]


def started() -> Communicator | None:
    return chosen_world.get() or _process_world


def position() -> Position:
    """This rank and the number of ranks, without starting MPI if the launcher tells them."""
    if started() is None and (told := launcher.position()) is not None:
        return told
    return Position(world().rank, world().size)


def rank() -> int:
    """This process's number in the job, from 0. Under a launcher, the first call starts MPI."""
    return world().rank


def size() -> int:
    """How many ranks the job has: 1 without a launcher."""
    return world().size
