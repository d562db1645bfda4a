"""Makes the ranks of each machine hold some pages in common.

The pages are those of a file that has no name once all have opened it. So unlike an MPI window it
needs no collective call to be freed, and its space is reserved before anything can touch it.
"""

import os
import shutil
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from kelpdist.comm.communicator import Communicator
from kelpdist.graph.pages import HUGE_PAGE, Pages

FOLDER = Path("/dev/shm")
# MPI's own messages take their pages from there as they go, and it crashes if there are none.
_SPARE_BYTES_A_RANK = 8 * 2**20


def share(comm: Communicator, wanted: Sequence[Pages]) -> str | None:
    """All ranks give pages with equal contents. If one cannot share them, all are told why."""
    leader = comm.machines[comm.rank]
    offsets, end = [], 0
    for pages in wanted:
        offsets.append(end + -end % pages.alignment)
        end = offsets[-1] + pages.nbytes
    path, descriptor = "", -1

    def create() -> None:
        nonlocal path, descriptor
        descriptor, path = tempfile.mkstemp(prefix="kelpdist-", dir=FOLDER)
        cleanup.callback(os.close, descriptor)
        cleanup.callback(Path(path).unlink, missing_ok=True)

    def join() -> None:
        nonlocal descriptor
        descriptor = os.open(path, os.O_RDWR)
        cleanup.callback(os.close, descriptor)

    def fill() -> None:
        os.unlink(path)
        needed = sum(pages.nbytes for pages in wanted)
        needed += _SPARE_BYTES_A_RANK * comm.machines.count(leader)
        if (free := shutil.disk_usage(FOLDER).free) < needed:
            raise OSError(f"it has {free / 2**20:.0f} MiB free, of {needed / 2**20:.0f} needed")
        for pages, offset in zip(wanted, offsets, strict=True):
            _write(descriptor, offset, pages)

    with ExitStack() as cleanup:
        is_leader = comm.rank == leader
        if problem := _on_all(comm, create if is_leader else None):
            return problem
        path = comm.share(path)[leader]
        problem = _on_all(comm, None if is_leader else join)
        if problem := problem or _on_all(comm, fill if is_leader else None):
            return problem
        for pages, offset in zip(wanted, offsets, strict=True):
            pages.share(descriptor, offset, comm, f"{path}:{offset}")
    return None


def _write(descriptor: int, offset: int, pages: Pages) -> None:
    """Unlike a store into mapped memory, a write tells when there is no room."""
    # Making huge pages of a file that is nearly empty saves moving its contents into them.
    for at in [*range(0, pages.nbytes, HUGE_PAGE), pages.nbytes - 1]:
        os.pwrite(descriptor, b"\0", offset + at)
    Pages(pages.nbytes).share(descriptor, offset, None, "")
    with open(descriptor, "wb", closefd=False) as file:
        file.seek(offset)
        file.write(pages.array.data)


def _on_all(comm: Communicator, action: Callable[[], None] | None) -> str | None:
    """The first problem that any rank has with its action."""
    problem = None
    try:
        if action is not None:
            action()
    except OSError as error:
        problem = f"{FOLDER} on the machine of rank {comm.rank}: {error.strerror or error}"
    return next(filter(None, comm.share(problem)), None)
