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
from kelpdist.graph.randomness import derive_key
from kelpdist.memory import numa
from kelpdist.memory.pages import Pages

FOLDER = Path("/dev/shm")
# MPI's own messages take their pages from there as they go, and it crashes if there are none.
_SPARE_BYTES_A_RANK = 8 * 2**20
_OPEN_FILES = 64


def share(comm: Communicator, wanted: Sequence[Pages]) -> str | None:
    """Each rank gets the contents of its machine's first. If one cannot, all are told why."""
    for start in range(0, len(wanted), _OPEN_FILES):
        needed = sum(pages.nbytes for pages in wanted[start:])
        if problem := _share_some(comm, wanted[start : start + _OPEN_FILES], needed):
            return problem
    return None


def _share_some(comm: Communicator, wanted: Sequence[Pages], needed: int) -> str | None:
    """Each gets a file of its own, so that it is freed as soon as no rank uses it."""
    leader = comm.machines[comm.rank]
    is_leader = comm.rank == leader
    needed += _SPARE_BYTES_A_RANK * comm.machines.count(leader)
    paths: list[str] = []
    descriptors: list[int] = []

    def create() -> None:
        if (free := shutil.disk_usage(FOLDER).free) < needed:
            raise OSError(f"it has {free / 2**20:.0f} MiB free, of {needed / 2**20:.0f} needed")
        for _ in wanted:
            descriptor, path = tempfile.mkstemp(prefix="kelpdist-", dir=FOLDER)
            cleanup.callback(os.close, descriptor)
            cleanup.callback(Path(path).unlink, missing_ok=True)
            descriptors.append(descriptor)
            paths.append(path)

    def join() -> None:
        for path in everyones[leader]:
            descriptors.append(os.open(path, os.O_RDWR))
            cleanup.callback(os.close, descriptors[-1])

    def fill() -> None:
        for path in paths:
            os.unlink(path)
        with numa.interleaved():
            for descriptor, pages in zip(descriptors, wanted, strict=True):
                pages.move_to(descriptor)

    with ExitStack() as cleanup:
        if problem := _on_all(comm, create if is_leader else None):
            return problem
        everyones = comm.all_gather_object(paths)
        if problem := _on_all(comm, None if is_leader else join):
            return problem
        if problem := _on_all(comm, fill if is_leader else None):
            for pages in wanted if is_leader else ():
                pages.make_private()  # Some have moved, and would take room that MPI needs.
            return problem
        for pages, descriptor, path in zip(wanted, descriptors, everyones[0], strict=True):
            pages.share(descriptor, comm, derive_key(path) + 1)
    return None


def _on_all(comm: Communicator, action: Callable[[], None] | None) -> str | None:
    """The first problem that any rank has with its action."""
    problem = None
    try:
        if action is not None:
            action()
    except OSError as error:
        problem = f"{FOLDER} on the machine of rank {comm.rank}: {error.strerror or error}"
    except MemoryError as error:
        problem = f"{FOLDER} on the machine of rank {comm.rank}: {error}"
    return next(filter(None, comm.all_gather_object(problem)), None)
