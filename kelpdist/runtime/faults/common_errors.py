"""Makes an error that one rank meets an error on all, so that any `except` acts alike on all."""

import builtins
from collections.abc import Callable
from typing import Any, TypeVar

from kelpdist import errors
from kelpdist.comm.communicator import Communicator

T = TypeVar("T")


def together(comm: Communicator, work: Callable[[], T]) -> T:
    """Do some work on each rank. If it fails on any, every rank raises."""
    try:
        result = work()
    except Exception as error:
        comm.all_gather_object(True)
        raise common_error(comm, error)  # noqa: B904 (on the first rank it is the same error)
    if any(comm.all_gather_object(False)):
        raise common_error(comm, None)
    return result


def by_rank_zero(comm: Communicator, work: Callable[[], object]) -> Any:
    """Rank 0 does the work. All get its result, as JSON gives it back, or raise its error."""
    return comm.all_gather_object(together(comm, lambda: None if comm.rank else work()))[0]


def common_error(comm: Communicator, mine: Exception | None) -> Exception:
    """The error of the first rank that has one, in the nearest type that every rank knows."""
    reports = comm.all_gather_object(None if mine is None else [_lineage(mine), str(mine)])
    rank, (lineage, text) = next((rank, report) for rank, report in enumerate(reports) if report)
    if mine is not None and rank == comm.rank:
        return mine
    for name in lineage:
        if hasattr(errors, name):
            return getattr(errors, name)(text)
        if hasattr(builtins, name):
            try:
                return getattr(builtins, name)(f"On rank {rank}: {text}")
            except TypeError:  # Some take more than a message.
                continue
    raise AssertionError("Every exception descends from Exception.")


def _lineage(error: Exception) -> list[str]:
    known = (errors.__name__, builtins.__name__)
    return [each.__name__ for each in type(error).__mro__ if each.__module__ in known]
