"""The rendezvous that keeps ranks in step: each call that communicates first all-gathers a header.

If the headers show different calls, the ranks whose call changes nothing make it alone while the
rest wait. That is what lets ``if kd.rank() == 0:`` stand around an evaluation.
"""

import enum
import functools
import struct
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import Any, NamedTuple

import xxhash

from kelpdist.comm import interrupts
from kelpdist.comm.communicator import Communicator
from kelpdist.comm.watchdog import name_ranks
from kelpdist.errors import RankError
from kelpdist.graph.randomness import derive_key
from kelpdist.graph.sites import user_site
from kelpdist.runtime.distributed.job_state import job_state


class Kind(enum.IntEnum):
    READ = 0  # A call that a rank can make alone.
    UPDATE = 1  # A call that all ranks must make together.
    RAISE = 2  # A call that has failed on this rank already, as its feeds could not be read.
    LEAVE = 3
    FAIL = 4


class Header(NamedTuple):
    kind: int
    # Hashes of what the rank is about to run, and on what.
    structure: int = 0
    stack: int = 0
    feeds: int = 0
    constants: int = 0
    variables: int = 0
    arithmetic: int = 0
    precision: int = 0  # Its place in `PRECISIONS`.
    key: int = 0  # Of the run's random ops.
    stop_request: int = 0  # See `JobState`.
    save_request: int = False
    updates: int = 0
    is_set_up: int = False  # See `plan_cache.SetUp`.
    arena: int = 0


_LAYOUT = struct.Struct(f"<{len(Header._fields)}Q")
HEADER_BYTES = _LAYOUT.size
_INTERRUPT = 256


class OtherRankFailed(SystemExit):
    """Ends this rank quietly: the rank that failed shows its own traceback."""

    def __init__(self) -> None:
        super().__init__(1)


def all_gather_headers(
    comm: Communicator, mine: Header, timeout: float | None = None
) -> list[Header]:
    """Every rank's header; or, in the usual case that they are all equal, just one."""
    while True:
        # The first word also counts this rank's Ctrl-Cs.
        packed = _LAYOUT.pack(mine.kind + _INTERRUPT * interrupts.raised, *mine[1:])
        everyones = comm.all_gather_headers(packed, timeout)
        if everyones == packed * comm.size:
            return [mine]
        rows = list(_LAYOUT.iter_unpack(everyones))
        if len(counts := {first // _INTERRUPT for first, *_ in rows}) == 1:
            return [Header(first % _INTERRUPT, *rest) for first, *rest in rows]
        interrupts.catch_up(max(counts), is_leaving=mine.kind >= Kind.LEAVE)


class Alone(NamedTuple):
    """The ranks that make a call while the others wait. Each must call ``end_call_alone``."""

    ranks: list[int]


def join(comm: Communicator, mine: Header, describe: Callable[[], str]) -> list[Header] | Alone:
    """Wait until all ranks make this call and return their headers, or else go alone."""
    if comm.interrupted:
        if mine.kind == Kind.READ:
            return Alone([comm.rank])
        raise RankError(
            "An earlier call was interrupted in the middle of an exchange, so the ranks are out of "
            "step and cannot go on together. After catching such an error, only save and exit."
        )
    leaving = mine.kind == Kind.LEAVE
    # A rank that has finished waits as long as the others need, just as a shell would.
    comm.describe_call = (
        None if leaving else lambda: f"at step {job_state(comm).current_step}, in {describe()}"
    )
    while True:
        headers = all_gather_headers(comm, mine)
        if len(headers) == 1 or all_done(headers) or _one_call(headers):
            return headers
        if any(header.kind == Kind.FAIL for header in headers):
            if not leaving:
                raise OtherRankFailed
        elif alone := _first_to_go_alone(headers):
            if comm.rank in alone:
                return Alone(alone)
            comm.expect_call_alone(alone)
        else:
            error = _disagreement(comm.all_gather_object(describe()), headers)
            if not leaving:
                raise error


def all_done(headers: Sequence[Header]) -> bool:
    return all(header.kind >= Kind.LEAVE for header in headers)


def _one_call(headers: Sequence[Header]) -> bool:
    first = headers[0]
    if any(h.kind >= Kind.LEAVE or h.structure != first.structure for h in headers):
        return False
    # The same update with the same data is one step, even from two branches of an `if`.
    return all(h.stack == first.stack for h in headers) or all(
        h.kind == Kind.UPDATE and h.feeds == first.feeds for h in headers
    )


def _first_to_go_alone(headers: Sequence[Header]) -> list[int]:
    """The fewest ranks that make one reading call: the others may be where these go next."""
    callers: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
    for rank, header in enumerate(headers):
        if header.kind in (Kind.READ, Kind.RAISE):
            callers[header.structure, header.stack].append(rank)
    return min(callers.values(), key=len, default=[])


def _disagreement(calls: Sequence[str], headers: Sequence[Header]) -> RankError:
    callers: defaultdict[tuple[str, int], list[int]] = defaultdict(list)
    for rank, (call, header) in enumerate(zip(calls, headers, strict=True)):
        callers[call, header.structure].append(rank)
    lines = "".join(f"\n  {name_ranks(ranks)}: {call}" for (call, _), ranks in callers.items())
    if any(header.kind == Kind.LEAVE for header in headers):
        return RankError(
            f"Some ranks have left the job while others still train:{lines}\nAll ranks must make "
            "the same training steps. Decide when to stop by fetched values, which all share, and "
            "seed whatever decides the amount of data."
        )
    return RankError(
        f"A call that changes variables must be made by every rank, but the ranks differ:{lines}\n"
        "Build the same graph and run the same training steps on all ranks. Only calls that "
        "change nothing may stand under `if kd.rank() == 0:`. For a model a rank, use kd.sweep."
    )


def call_stack(innermost: FrameType | None = None) -> int:
    """Tells two calls with the same fetches apart. It holds no paths, which differ among hosts."""
    lines = []
    frame: FrameType | None = innermost or sys._getframe(1)
    while frame is not None:
        lines.append((frame.f_code.co_name, frame.f_lineno))
        frame = frame.f_back
    return _hash_lines(tuple(lines))


@functools.lru_cache(maxsize=256)
def _hash_lines(lines: tuple[tuple[str, int | None], ...]) -> int:
    return xxhash.xxh3_64_intdigest(repr(lines).encode())


@contextmanager
def call(comm: Communicator, purpose: str, kind: Kind = Kind.UPDATE) -> Iterator[Communicator]:
    """A call other than a run. It yields the ranks that make it: all, or this one alone."""
    if comm.size == 1:
        yield comm
        return
    with comm.one_thread:
        header = Header(kind, derive_key(purpose), call_stack())
        joined = join(comm, header, lambda: f"{purpose} at {user_site()}")
        try:
            yield Communicator() if isinstance(joined, Alone) else comm
        finally:
            if isinstance(joined, Alone):
                comm.end_call_alone(joined.ranks)


def all_gather_object(comm: Communicator, purpose: str, value: Any) -> list[Any]:
    """Every rank's ``value``, as a call of its own that all ranks must make."""
    with call(comm, purpose):
        return comm.all_gather_object(value)
