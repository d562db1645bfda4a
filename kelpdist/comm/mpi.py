"""Ranks as MPI processes. This is the only module that imports mpi4py."""

import os
import time
from typing import Any, NoReturn

import numpy as np

from kelpdist.comm import launcher
from kelpdist.comm.communicator import Communicator
from kelpdist.comm.cores import allowed_cores
from kelpdist.errors import RankError
from kelpdist.graph.dtypes import Array

# A short wait only yields the core, as waking from sleep is slow. A long one gives it up.
_SPIN_SECONDS = 0.05
_NAP_SECONDS = 0.0002
# MPI counts in 32-bit integers.
MAX_MESSAGE_BYTES = 2**30


def _start_mpi() -> Any:
    try:
        import mpi4py

        # Started by hand, because that lets other Python threads run while it waits for the ranks.
        mpi4py.rc(initialize=False, finalize=True)
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        reason = str(error).splitlines()[0]
        raise RankError(
            f"This job was started on several ranks, but MPI cannot be loaded ({reason}). Load "
            "your cluster's MPI module, or run `pip install mpich` and use the mpirun it brings."
        ) from None
    if not MPI.Is_initialized():
        MPI.Init_thread(MPI.THREAD_SERIALIZED)
    return MPI


class MPICommunicator(Communicator):
    def __init__(self) -> None:
        self._mpi = mpi = _start_mpi()
        told = launcher.position()
        if told is not None and told.size != mpi.COMM_WORLD.size:
            library = " ".join(mpi.Get_library_version().split()[:3]).rstrip(",")
            raise RankError(
                f"The launcher started {told.size} ranks, but the MPI library ({library}) sees "
                f"{mpi.COMM_WORLD.size}: they come from different MPIs. Start the job with that "
                "library's own mpirun, or point MPI4PY_LIBMPI at the launcher's library."
            )
        self._data, self._headers = mpi.COMM_WORLD.Dup(), mpi.COMM_WORLD.Dup()
        self.rank, self.size = self._data.rank, self._data.size
        self._unfinished: Any = None
        machine = self._data.Split_type(mpi.COMM_TYPE_SHARED)
        self.neighbours_cores = machine.allgather(allowed_cores())
        machine.Free()

    def all_sum(self, message: Array) -> None:
        for part in _chunks(message):
            self._wait(self._data.Iallreduce(self._mpi.IN_PLACE, part))

    def all_gather(self, message: Array) -> None:
        rows = message.view(np.uint8)
        if rows.nbytes <= MAX_MESSAGE_BYTES:
            self._wait(self._data.Iallgather(self._mpi.IN_PLACE, rows))
            return
        for owner, row in enumerate(rows):
            self.broadcast(row, owner)

    def broadcast(self, array: Array, root: int = 0) -> None:
        for part in _chunks(array.reshape(-1).view(np.uint8)):
            self._wait(self._data.Ibcast(part, root))

    def exchange_headers(self, header: bytes, timeout: float | None = None) -> bytes:
        headers = bytearray(len(header) * self.size)
        self._wait(self._headers.Iallgather(header, headers), timeout)
        return bytes(headers)

    @property
    def interrupted(self) -> bool:
        return self._unfinished is not None

    @property
    def closed(self) -> bool:
        return bool(self._mpi.Is_finalized())

    def abort(self) -> NoReturn:
        if not self.closed:
            self._mpi.COMM_WORLD.Abort(1)
        os._exit(1)

    def _wait(self, request: Any, timeout: float | None = None) -> None:
        """Poll, so that signals are handled and ranks that outnumber the cores take turns."""
        self._unfinished = request
        start = time.monotonic()
        while not request.Test():
            waited = time.monotonic() - start
            if waited < _SPIN_SECONDS:
                os.sched_yield()
            elif timeout is not None and waited > timeout:
                raise TimeoutError
            else:
                time.sleep(_NAP_SECONDS)
        self._unfinished = None


def _chunks(vector: Array) -> list[Array]:
    length = MAX_MESSAGE_BYTES // vector.itemsize
    return [vector[start : start + length] for start in range(0, vector.size, length)]
