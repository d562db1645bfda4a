"""The ranks of a job and the messages between them. MPI starts only when first needed."""

import threading
from contextvars import ContextVar
from typing import Any

from kelpdist import forks
from kelpdist.comm import launcher
from kelpdist.comm.communicator import Communicator
from kelpdist.comm.cores import limit_threads
from kelpdist.comm.launcher import Position
from kelpdist.errors import RankError

# Set while ranks are played by threads, and within a session that has the user's communicator.
chosen_world: ContextVar[Communicator | None] = ContextVar("world", default=None)
_process_world: Communicator | None = None
_adopted: list[tuple[Any, Communicator]] = []
_starting = threading.RLock()


def world() -> Communicator:
    """All ranks of the job. Under a launcher, the first call waits for the others' first call."""
    global _process_world
    if (chosen := chosen_world.get()) is not None:
        return chosen
    if _process_world is None:
        with _starting:
            _process_world = _process_world or _start()
    return _process_world


def _start(given: Any = None) -> Communicator:
    if given is None and not launcher.is_parallel():
        group = Communicator()
    else:
        from kelpdist.comm.mpi import MPICommunicator

        group = MPICommunicator(given)
    limit_threads(group.neighbours_cores)
    return group


def adopt(given: Any) -> Communicator:
    """Ranks for an mpi4py communicator. If used first, it becomes this process's world."""
    global _process_world
    if forks.is_child and launcher.user_started_mpi():
        raise RankError("A forked process cannot use MPI. Leave out comm=, and it works alone.")
    with _starting:
        for theirs, ours in _adopted:
            if theirs is given:
                return ours
        _adopted.append((given, ours := _start(given)))
        _process_world = _process_world or ours
    return ours


def _become_a_job_of_its_own() -> None:
    global _process_world, _starting
    _starting = threading.RLock()
    _adopted.clear()
    chosen_world.set(None)
    if _process_world is not None and _process_world.size > 1:
        _process_world = Communicator()


forks.in_child(_become_a_job_of_its_own)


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
