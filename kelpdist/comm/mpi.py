"""Ranks as MPI processes. This is the only module that imports mpi4py."""

import ctypes
import functools
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from kelpdist.comm import launcher, shared_memory
from kelpdist.comm.communicator import Communicator, Messages, Pending
from kelpdist.comm.cores import allowed_cores
from kelpdist.comm.header_board import HeaderBoard
from kelpdist.comm.link import measure_link
from kelpdist.comm.meter import Meter
from kelpdist.comm.pipes import wait_until_read
from kelpdist.comm.watchdog import Notice, Watchdog
from kelpdist.errors import ArgumentError, RankError
from kelpdist.graph.dtypes import Array
from kelpdist.memory.limits import amount

# A short wait only yields the core, as waking from sleep is slow. A long one gives it up.
_SPIN_SECONDS = 0.05
_LONGEST_NAP_SECONDS = 0.002
# MPI counts in 32-bit integers.
MAX_MESSAGE_BYTES = 2**30
_STDERR = 2
# What each rank takes of /dev/shm for a start, as measured. Open MPI does without if it must.
_SHARED_BYTES_A_RANK = {"Intel(R) MPI": 3 * 2**20, "MPICH Version": 5.2 * 2**20}
_WITHOUT_SHARED_MEMORY = ("MPIR_CVAR_NOLOCAL", "MPIR_CVAR_NO_LOCAL", "I_MPI_FABRICS")


def load_mpi() -> Any:
    try:
        import mpi4py

        if "mpi4py.MPI" not in sys.modules:
            # mpi4py would finalize it in a forked child too, which breaks the parent's.
            mpi4py.rc(initialize=False, finalize=False)
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        reason = str(error).splitlines()[0]
        raise RankError(
            f"This job was started on several ranks, but MPI cannot be loaded ({reason}). Load "
            "your cluster's MPI module, or run `pip install mpich` and use the mpirun it brings."
        ) from None
    return MPI


def _ask_for_long_tcp_segments() -> None:
    """With its default of 8 KiB, MPICH's UCX takes half as long again to send over a fast link."""
    neighbours, ranks = os.environ.get("MPI_LOCALNRANKS"), os.environ.get("PMI_SIZE")
    if neighbours and ranks != neighbours and "UCX_TLS" not in os.environ:
        for name in ("UCX_TCP_TX_SEG_SIZE", "UCX_TCP_RX_SEG_SIZE"):
            os.environ.setdefault(name, "256k")


def _initialize(mpi: Any) -> None:
    """This waits for all ranks. Through ctypes it lets other threads run, to end a vain wait."""
    _ask_for_long_tcp_segments()
    initialize = getattr(ctypes.CDLL(mpi.__file__), "MPI_Init_thread", None)
    provided = ctypes.c_int()
    if initialize is None or initialize(None, None, mpi.THREAD_SERIALIZED, ctypes.byref(provided)):
        mpi.Init_thread(mpi.THREAD_SERIALIZED)


def _mismatch(mpi: Any, problem: str) -> RankError:
    library = " ".join(mpi.Get_library_version().split()[:3]).rstrip(",").replace(" Version:", "")
    fix = "Start the job with that library's own mpirun"
    if launcher.is_started_by_srun():
        fix += ", give srun the --mpi that suits the library (`srun --mpi=list` shows them)"
    return RankError(
        f"The launcher and the MPI library ({library}) come from different MPIs: {problem}. "
        f"{fix}, or point MPI4PY_LIBMPI at the launcher's library."
    )


def _refuse_a_foreign_launcher(mpi: Any) -> None:
    """Catch the mismatch that MPICH would answer with an abort of its own, and no advice."""
    built = mpi.Get_library_version()
    if "OMPI_COMM_WORLD_SIZE" in os.environ and "MPICH" in built and "pmix" not in built.lower():
        raise _mismatch(mpi, "the launcher is Open MPI's")


def _refuse_too_little_shared_memory(mpi: Any) -> None:
    """MPI would die of a bare bus error."""
    folder, ranks = shared_memory.FOLDER, launcher.ranks_on_this_machine()
    if ranks < 2 or not folder.is_dir() or any(map(os.environ.get, _WITHOUT_SHARED_MEMORY)):
        return
    library, free = mpi.Get_library_version(), shutil.disk_usage(folder).free
    needed = ranks * sum(n for name, n in _SHARED_BYTES_A_RANK.items() if library.startswith(name))
    if free < needed:
        raise RankError(
            f"MPI needs {amount(needed)} of {folder} for the {ranks} ranks of this machine, and "
            f"{amount(free)} is free. Make room there, or start fewer ranks. In Docker, pass "
            "--shm-size=1g."
        )


class _Mailbox:
    def __init__(self, mpi: Any, comm: Any) -> None:
        self._comm, self._status = comm, mpi.Status()

    def send(self, notice: Notice, ranks: Iterable[int]) -> None:
        for rank in ranks:
            self._comm.Isend(b"", rank, tag=notice).Free()

    def received(self) -> Iterator[tuple[Notice, int]]:
        while message := self._comm.Improbe(status=self._status):
            message.Recv(bytearray())
            yield Notice(self._status.tag), self._status.source


class MPICommunicator(Communicator):
    """All processes of the job, or those of the user's own mpi4py communicator."""

    def __init__(self, given: Any = None) -> None:
        super().__init__()
        self._mpi = mpi = load_mpi()
        if given is not None and not (isinstance(given, mpi.Intracomm) and given):
            raise ArgumentError(
                f"comm must be an mpi4py communicator that this process belongs to, got {given!r}."
            )
        told, ranks = launcher.position(), given or mpi.COMM_WORLD
        with launcher.watching_the_start():
            if not mpi.Is_initialized():
                _refuse_a_foreign_launcher(mpi)
                _refuse_too_little_shared_memory(mpi)
                _initialize(mpi)
                launcher.finalize_at_exit()
            if told is not None and told.size != (seen := mpi.COMM_WORLD.size):
                raise _mismatch(mpi, f"one started {told.size} ranks, and the other sees {seen}")
            # Copies, so that our messages can never be taken for the user's.
            self._data, self._headers = ranks.Dup(), ranks.Dup()
            self.rank, self.size = ranks.rank, ranks.size
            self._watchdog = Watchdog(_Mailbox(mpi, ranks.Dup()), self.rank, self.size)
            self._machine = machine = self._data.Split_type(mpi.COMM_TYPE_SHARED)
            self.local_rank = machine.rank
            self.neighbours_cores = machine.allgather(allowed_cores())
            self.spans_machines = machine.size < self.size
            self.machines = self._data.allgather(machine.bcast(self.rank))
        self.is_whole_job = self.size == mpi.COMM_WORLD.size
        if (here := launcher.ranks_on_this_machine()) > len(self.neighbours_cores):
            # The processes outside this communicator need cores too.
            self.neighbours_cores += [allowed_cores()] * (here - len(self.neighbours_cores))
        self._unfinished: Any = None
        self._board = HeaderBoard.for_ranks(self) if self.size > 1 else None
        if self.spans_machines:
            self.link = measure_link(self)
        self.meter = Meter()

    def post(self, outgoing: Messages, incoming: Messages, tag: int = 0) -> Pending:
        self._unfinished, requests = outgoing, []
        for rank, array in incoming:
            requests += [self._data.Irecv(x, rank, tag) for x in _byte_chunks(array)]
        for rank, array in outgoing:
            self.meter.bytes_sent += array.nbytes
            requests += [self._data.Isend(x, rank, tag) for x in _byte_chunks(array)]
        return requests

    def has_arrived(self, pending: Pending) -> bool:
        return bool(self._mpi.Request.Testall(pending))

    def machine_barrier(self) -> None:
        self._wait([self._machine.Ibarrier()])

    def all_gather(self, message: Array) -> None:
        rows = message.view(np.uint8)
        if rows.nbytes <= MAX_MESSAGE_BYTES:
            self.meter.count_all_gather(rows.nbytes, self.size)
            self._wait([self._data.Iallgather(self._mpi.IN_PLACE, rows)])
            return
        for owner, row in enumerate(rows):
            self.broadcast(row, owner)

    def broadcast(self, array: Array, root: int = 0) -> None:
        self.meter.bytes_sent += array.nbytes * (self.rank == root)
        for part in _byte_chunks(array):
            self._wait([self._data.Ibcast(part, root)])

    def all_gather_headers(self, header: bytes, timeout: float | None = None) -> bytes:
        if (board := self._board) is not None:
            board.post(header)
            self.poll_until(board.is_complete, timeout, "waiting")
            return board.headers
        headers = bytearray(len(header) * self.size)
        self._wait([self._headers.Iallgather(header, headers)], timeout, "waiting")
        return bytes(headers)

    @property
    def interrupted(self) -> bool:
        return self._unfinished is not None or bool(self._running)

    @property
    def closed(self) -> bool:
        return bool(self._mpi.Is_finalized())

    def abort(self, status: int = 1) -> NoReturn:
        if not self.closed:
            wait_until_read(_STDERR)  # The launcher drops what it has not read when it aborts.
            self._mpi.COMM_WORLD.Abort(status)
        os._exit(status)

    def expect_call_alone(self, ranks: Sequence[int]) -> None:
        self._watchdog.expect_call_alone(ranks)

    def end_call_alone(self, companions: Sequence[int]) -> None:
        self._watchdog.end_call_alone(companions)

    def announce_save(self, is_under_way: bool) -> None:
        if not self.closed:
            self._watchdog.announce_save(is_under_way)

    def wait_for_saves(self, patience: float = 0) -> None:
        if not self.closed:
            self._watchdog.wait_for_saves(patience)

    def read_last_notices(self) -> None:
        self._watchdog.read_last_notices()

    def wait_until(self, done: Callable[[], bool]) -> None:
        self._unfinished = done
        watching = self._watchdog.waiting(self.describe_call)
        while not done():
            next(watching)
        self._unfinished = None

    def _wait(
        self, requests: Pending, timeout: float | None = None, activity: str = "exchange"
    ) -> None:
        self.poll_until(functools.partial(self._mpi.Request.Testall, requests), timeout, activity)

    def poll_until(
        self, done: Callable[[], bool], timeout: float | None = None, activity: str = "exchange"
    ) -> None:
        """Polling lets signals be handled, and ranks that outnumber the cores take turns."""
        self._unfinished = done
        start, watching = time.monotonic(), None
        while not done():
            waited = time.monotonic() - start
            if waited < _SPIN_SECONDS:
                os.sched_yield()
                continue
            if timeout is not None and waited > timeout:
                raise TimeoutError
            next(watching := watching or self._watchdog.waiting(self.describe_call))
            time.sleep(min(waited / 200, _LONGEST_NAP_SECONDS))
        self._unfinished = None
        self.meter.add(activity, start, time.monotonic())


def _byte_chunks(array: Array) -> list[Array]:
    vector = array.reshape(-1).view(np.uint8)
    starts = range(0, vector.size, MAX_MESSAGE_BYTES)
    return [vector[start : start + MAX_MESSAGE_BYTES] for start in starts]
