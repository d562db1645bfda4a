"""The watchdog: notices that this rank has waited too long, and finds out for which ranks."""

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
_PING_SECONDS = 1.0
# Of the waiting ranks, one reports the time-out. The rest give it this long to end the job.
_DEFERENCE_SECONDS = 10.0
# One save may follow another.
_AFTER_A_SAVE_SECONDS = 2.0

_timeout: float | None = None


def set_timeout(seconds: float | None) -> None:
    """End the job if ranks wait this long for another.

    Args:
        seconds: The longest wait, or ``None`` or 0 for no limit. Without this call it is what
            ``KELPDIST_TIMEOUT`` says, or else 30 minutes. Late ranks are named after a minute, or
            after half the time-out if that is sooner.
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


class Notice(enum.IntEnum):
    PING = 1
    PONG = 2
    CALL_ALONE_ENDED = 3
    SAVE_BEGAN = 4
    SAVE_ENDED = 5


class Mailbox(Protocol):
    """Empty point-to-point messages between two ranks. Neither side ever blocks."""

    def send(self, notice: Notice, ranks: Iterable[int]) -> None: ...

    def received(self) -> Iterator[tuple[Notice, int]]: ...


class Watchdog:
    """A collective does not tell who is missing, so a rank that has waited long pings each peer."""

    def __init__(self, mailbox: Mailbox, rank: int, size: int) -> None:
        self._mailbox, self._rank = mailbox, rank
        self._others = [other for other in range(size) if other != rank]
        self._calls_alone: Counter[int] = Counter()
        self._pingers: set[int] = set()
        self._present: set[int] = set()
        self._saving_until: dict[int, float] = {}

    def expect_call_alone(self, ranks: Iterable[int]) -> None:
        """These ranks make a call alone, and are not late until they say it has ended."""
        self._calls_alone.update(ranks)
        self._read_mailbox(answer=False)

    def end_call_alone(self, companions: Iterable[int]) -> None:
        self._mailbox.send(Notice.CALL_ALONE_ENDED, set(self._others).difference(companions))

    def announce_save(self, is_under_way: bool) -> None:
        self._mailbox.send(Notice.SAVE_BEGAN if is_under_way else Notice.SAVE_ENDED, self._others)

    def wait_for_saves(self, patience: float) -> None:
        until = time.monotonic() + patience
        while time.monotonic() < max([until, *self._saving_until.values()]):
            time.sleep(0.05)
            self._read_mailbox()

    def read_last_notices(self) -> None:
        """At the job's end. MPI would print a warning for each one that is left unread."""
        until = time.monotonic() + _PING_SECONDS
        self._read_mailbox(answer=False)
        while max(self._calls_alone.values(), default=0) > 0 and time.monotonic() < until:
            self._read_mailbox(answer=False)

    def _read_mailbox(self, answer: bool = True) -> None:
        for notice, sender in self._mailbox.received():
            if notice == Notice.CALL_ALONE_ENDED:
                self._calls_alone[sender] -= 1
                continue
            if notice in (Notice.SAVE_BEGAN, Notice.SAVE_ENDED):
                seconds = timeout() if notice == Notice.SAVE_BEGAN else _AFTER_A_SAVE_SECONDS
                self._saving_until[sender] = time.monotonic() + seconds
                continue
            self._present.add(sender)
            if notice == Notice.PING and answer:
                self._pingers.add(sender)
                self._mailbox.send(Notice.PONG, [sender])

    def waiting(self, describe_call: Callable[[], str] | None) -> Iterator[None]:
        """Advance this between polls. Without a call to describe, it only answers pings."""
        self._read_mailbox(answer=False)  # What is there by now was meant for an earlier wait.
        self._pingers.clear()
        since, reported = time.monotonic(), False
        while True:
            yield
            self._read_mailbox()
            if describe_call is None or any(count > 0 for count in self._calls_alone.values()):
                since = time.monotonic()
                continue
            waited = time.monotonic() - since
            if waited > timeout():
                yield from self._give_up(describe_call, waited)
            elif waited > late_after() and not reported:
                reported = True
                if not self._pingers:
                    yield from self._ping_all()
                    if min(self._pingers) == self._rank:
                        self._warn(self._absence(describe_call, waited))

    def _ping_all(self) -> Iterator[None]:
        self._present.clear()
        self._pingers.add(self._rank)
        self._mailbox.send(Notice.PING, self._others)
        yield from self._listen(_PING_SECONDS)

    def _listen(self, seconds: float) -> Iterator[None]:
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            yield
            self._read_mailbox()

    def _give_up(self, describe_call: Callable[[], str], waited: float) -> Iterator[None]:
        if min(self._pingers, default=self._rank) != self._rank:
            yield from self._listen(_DEFERENCE_SECONDS)
        # No second ping: by now a connection may have died, and MPICH crashes on sending to one.
        if self._rank not in self._pingers:
            yield from self._ping_all()
        raise RankError(
            f"{self._absence(describe_call, waited)} That is past the time-out, so the job ends. "
            "If such waits are normal here, raise it with kd.set_timeout, KELPDIST_TIMEOUT or "
            "--timeout."
        )

    def _absence(self, describe_call: Callable[[], str], waited: float) -> str:
        missing = [rank for rank in self._others if rank not in self._present]
        who = name_ranks(missing) if missing else "a message, though every rank answers,"
        return f"Rank {self._rank} has waited {waited:.0f} s for {who} {describe_call()}."

    def _warn(self, absence: str) -> None:
        end = "" if timeout() == math.inf else f" The job ends after {timeout():g} s."
        print(f"kelpdist: {absence}{end}", file=sys.stderr, flush=True)
