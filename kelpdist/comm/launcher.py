"""What a launcher such as mpirun or srun tells a process through its environment."""

import math
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple, NoReturn

from kelpdist.comm import watchdog


class Position(NamedTuple):
    rank: int
    size: int


# The most specific first: mpirun inside a SLURM job inherits SLURM's variables.
_VARIABLES = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
_RANK_ONLY = ("PMIX_RANK", "PALS_RANKID", "PMI_ID")


# A process that a rank starts inherits the launcher's variables. These say whose they are.
_IMPORTER, _STARTER = "KELPDIST_IMPORTED_BY", "KELPDIST_MPI_STARTED_BY"


def _is_someone_elses(variable: str) -> bool:
    return os.environ.get(variable, str(os.getpid())) != str(os.getpid())


def claim_rank() -> bool:
    """Whether this is the first process at its place in the job to import kelpdist."""
    os.environ.setdefault(_IMPORTER, str(os.getpid()))
    return not _is_someone_elses(_IMPORTER)


def position() -> Position | None:
    if _is_someone_elses(_STARTER):
        return None
    for rank, size in _VARIABLES:
        if os.environ.get(rank, "").isdigit() and os.environ.get(size, "").isdigit():
            return Position(int(os.environ[rank]), int(os.environ[size]))
    return None


def ranks_on_this_machine() -> int:
    """0 if the launcher does not say."""
    told = (os.environ.get(name, "") for name in ("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"))
    return int(next(filter(str.isdigit, told), 0))


def user_started_mpi() -> bool:
    mpi = sys.modules.get("mpi4py.MPI")
    return mpi is not None and bool(mpi.Is_initialized())


def is_parallel() -> bool:
    """Whether there may be other ranks. If not, MPI is never loaded."""
    if _is_someone_elses(_STARTER):
        return False
    if (told := position()) is not None:
        return told.size > 1
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is not None and mpi.Is_initialized() and not mpi.Is_finalized():
        return bool(mpi.COMM_WORLD.size > 1)
    return any(name in os.environ for name in _RANK_ONLY)


def after(seconds: float, action: Callable[[], None]) -> threading.Timer:
    timer = threading.Timer(seconds, action)
    timer.daemon = True
    with suppress(RuntimeError):  # Some Pythons start no thread once the program has ended.
        timer.start()
    return timer


def kill_job() -> NoReturn:
    """Without MPI there is no abort, but every launcher ends a job in which a rank is killed."""
    sys.stdout.flush()
    sys.stderr.flush()
    os.kill(os.getpid(), signal.SIGKILL)
    raise AssertionError


@contextmanager
def watching_the_start() -> Iterator[None]:
    """Apply the time-out while MPI starts, when no rank can yet tell which others are missing."""
    rank, started = (position() or Position(0, 0)).rank, threading.Event()
    late, timeout = watchdog.late_after(), watchdog.timeout()

    def say(seconds: float, rest: str) -> None:
        waited = f"Rank {rank} has waited {seconds:g} s for the other ranks to start MPI"
        print(f"kelpdist: {waited}{rest}", file=sys.stderr, flush=True)

    def watch() -> None:
        if not started.wait(late) and rank == 0:
            say(late, ", which they do at their first Session or kd.rank().")
        # Higher ranks wait longer, so that the first to give up ends them before they speak.
        if timeout < math.inf and not started.wait(timeout - late + math.log2(1 + rank)):
            say(timeout, ". That is past the time-out (KELPDIST_TIMEOUT), so the job ends.")
            kill_job()

    after(0, watch)
    try:
        yield
    finally:
        started.set()
    os.environ[_STARTER] = str(os.getpid())
