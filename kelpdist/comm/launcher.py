"""What a launcher such as mpirun or srun tells a process through its environment."""

import atexit
import math
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple, NoReturn

from kelpdist import forks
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
_LOCAL_SIZES = ("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS")
_LOCAL_RANKS = ("OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID")


# A process that a rank starts inherits the launcher's variables. These say whose they are.
_IMPORTER, _STARTER = "KELPDIST_IMPORTED_BY", "KELPDIST_MPI_STARTED_BY"

_has_started_mpi = False


def _is_someone_elses(variable: str) -> bool:
    return os.environ.get(variable, str(os.getpid())) != str(os.getpid())


def claim_rank() -> bool:
    """Whether this is the first process at its place in the job to import kelpdist."""
    os.environ.setdefault(_IMPORTER, str(os.getpid()))
    return not _is_someone_elses(_IMPORTER)


def _is_no_rank() -> bool:
    """Whether the launcher's variables, if there are any, are merely inherited."""
    if forks.is_child or _is_someone_elses(_STARTER):
        return True
    pools = sys.modules.get("multiprocessing")
    is_worker = pools is not None and pools.parent_process() is not None
    return (is_worker and _is_someone_elses(_IMPORTER)) or _is_in_sruns_terminal()


def is_started_by_srun() -> bool:
    return "SLURM_PROCID" in os.environ and not ranks_on_this_machine()


def _is_in_sruns_terminal() -> bool:
    """``srun -n 8 --pty bash`` gives its shell the variables of rank 0, but there are no others.

    What is started from there inherits ``SLURM_PTY_PORT``, even the ranks of another ``srun``.
    """
    if "SLURM_PTY_PORT" not in os.environ or os.environ.get("SLURM_PROCID") != "0":
        return False
    task = os.environ.get("SLURM_TASK_PID")
    if task == str(os.getpid()) or not is_started_by_srun():
        return False
    try:
        return os.readlink(f"/proc/{task}/fd/0").startswith("/dev/pts/")
    except OSError:  # In a container, the task is out of sight.
        return task is None or os.isatty(0)


def position() -> Position | None:
    if _is_no_rank():
        return None
    for rank, size in _VARIABLES:
        if os.environ.get(rank, "").isdigit() and os.environ.get(size, "").isdigit():
            return Position(int(os.environ[rank]), int(os.environ[size]))
    return None


def ranks_on_this_machine() -> int:
    """0 if the launcher does not say."""
    return _first_number(_LOCAL_SIZES) or 0


def is_first_on_this_machine() -> bool:
    return _first_number(_LOCAL_RANKS) == 0


def _first_number(variables: tuple[str, ...]) -> int | None:
    told = (os.environ.get(name, "") for name in variables)
    return next(map(int, filter(str.isdecimal, told)), None)


def user_started_mpi() -> bool:
    mpi = sys.modules.get("mpi4py.MPI")
    return mpi is not None and bool(mpi.Is_initialized())


def finalize_at_exit() -> None:
    global _has_started_mpi
    _has_started_mpi = True


def is_finalized_by_mpi4py() -> bool:
    """Whether it will do that as the process ends, as it does if the user started MPI."""
    return user_started_mpi() and not _has_started_mpi


@atexit.register  # At import, so that it comes after the ranks have taken leave of each other.
def _finalize() -> None:
    if _has_started_mpi and not forks.is_child:
        mpi = sys.modules["mpi4py.MPI"]
        if not mpi.Is_finalized():
            mpi.Finalize()


def is_parallel() -> bool:
    """Whether there may be other ranks. If not, MPI is never loaded."""
    if _is_no_rank():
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
