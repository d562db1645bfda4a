"""Notices that this rank has waited too long, and finds out for which other ranks."""

import enum
import math
import os
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol

from kelpdist import checks
from kelpdist.errors import ArgumentError, RankError

DEFAULT_TIMEOUT_SECONDS = 1800.0
LATE_AFTER_SECONDS = 60.0
_ROLL_CALL_SECONDS = 1.0
# Of the waiting ranks, one reports the time-out. The rest give it this long to end the job.
_DEFERENCE_SECONDS = 10.0

_timeout: float | None = None


def set_timeout(seconds: float | None) -> None:
    """End the job if ranks wait this long for another; with ``None`` or 0, never.

    The default is what ``KELPDIST_TIMEOUT`` says, or else 30 minutes.
    """
    global _timeout
    _timeout = checks.non_negative("The time-out", seconds or 0) or math.inf


def timeout() -> float:
    if _timeout is not None:
        return _timeout
    text = os.environ.get("KELPDIST_TIMEOUT") or str(DEFAULT_TIMEOUT_SECONDS)
    try:
        return checks.non_negative("", float(text)) or math.inf
    except ValueError:
        raise ArgumentError(
            f"KELPDIST_TIMEOUT must be a number of seconds, or 0 for none; got {text!r}."
        ) from None


def late_after() -> float:
    return min(LATE_AFTER_SECONDS, timeout() / 2)


def name_ranks(ranks: Sequence[int]) -> str:
    shown = ", ".join(map(str, ranks[:8])) + (f" and {len(ranks) - 8} more" * (len(ranks) > 8))
    return f"rank{'s' * (len(ranks) > 1)} {shown}"


class Note(enum.IntEnum):
    WHO_IS_WAITING = 1
    I_AM_WAITING = 2
    BACK_FROM_OWN_CALL = 3


class Post(Protocol):
    """Short notes between two ranks. Neither sending nor receiving ever blocks."""

    def send(self, note: Note, ranks: Iterable[int]) -> None: ...

    def received(self) -> Iterator[tuple[Note, int]]: ...


class Watchdog:
    """A collective does not tell who is missing, so a rank that has waited long calls the roll."""

    def __init__(self, post: Post, rank: int, size: int) -> None:
        self._post, self._rank = post, rank
        self._others = [other for other in range(size) if other != rank]
        self._in_own_call: Counter[int] = Counter()
        self._callers: set[int] = set()
        self._present: set[int] = set()

    def excuse(self, ranks: Iterable[int]) -> None:
        """These ranks make a call of their own, and are not late until they say it has ended."""
        self._in_own_call.update(ranks)
        self._read_notes(answer=False)

    def back_from_own_call(self, companions: Iterable[int]) -> None:
        self._post.send(Note.BACK_FROM_OWN_CALL, set(self._others).difference(companions))

    def _read_notes(self, answer: bool = True) -> None:
        for note, sender in self._post.received():
            if note == Note.BACK_FROM_OWN_CALL:
                self._in_own_call[sender] -= 1
                continue
            self._present.add(sender)
            if note == Note.WHO_IS_WAITING and answer:
                self._callers.add(sender)
                self._post.send(Note.I_AM_WAITING, [sender])

    def waiting(self, doing: Callable[[], str] | None) -> Iterator[None]:
        """Advance this between naps. With nothing being done, it only answers others' calls."""
        self._read_notes(answer=False)  # What is there by now was meant for an earlier wait.
        self._callers.clear()
        since, reported = time.monotonic(), False
        while True:
            yield
            self._read_notes()
            if doing is None or any(count > 0 for count in self._in_own_call.values()):
                since = time.monotonic()
                continue
            waited = time.monotonic() - since
            if waited > timeout():
                yield from self._give_up(doing, waited)
            elif waited > late_after() and not reported:
                reported = True
                if not self._callers:
                    yield from self._call_the_roll()
                    if min(self._callers) == self._rank:
                        self._warn(self._absence(doing, waited))

    def _call_the_roll(self) -> Iterator[None]:
        self._present.clear()
        self._callers.add(self._rank)
        self._post.send(Note.WHO_IS_WAITING, self._others)
        yield from self._listen(_ROLL_CALL_SECONDS)

    def _listen(self, seconds: float) -> Iterator[None]:
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            yield
            self._read_notes()

    def _give_up(self, doing: Callable[[], str], waited: float) -> Iterator[None]:
        if min(self._callers, default=self._rank) != self._rank:
            yield from self._listen(_DEFERENCE_SECONDS)
        # No second call: by now a connection may have died, and MPICH crashes on sending to one.
        if self._rank not in self._callers:
            yield from self._call_the_roll()
        raise RankError(
            f"{self._absence(doing, waited)} That is past the time-out, so the job ends. If such "
            "waits are normal here, raise it with kd.set_timeout, KELPDIST_TIMEOUT or --timeout."
        )

    def _absence(self, doing: Callable[[], str], waited: float) -> str:
        missing = [rank for rank in self._others if rank not in self._present]
        who = name_ranks(missing) if missing else "a message, though every rank answers,"
        return f"Rank {self._rank} has waited {waited:.0f} s for {who} {doing()}."

    def _warn(self, absence: str) -> None:
        end = "" if timeout() == math.inf else f" The job ends after {timeout():g} s."
        print(f"kelpdist: {absence}{end}", file=sys.stderr, flush=True)
