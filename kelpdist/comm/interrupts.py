"""Ctrl-C on several ranks. Raised in the middle of a step, it would leave them out of step.

So it is held back until the call has ended. Each header then tells how many its rank has raised,
and a rank that is behind raises one too. A second Ctrl-C does not wait.
"""

import math
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from kelpdist import forks

# A launcher signals all ranks, so a rank's own signal may come just after another rank's word.
_ECHO_SECONDS = 2.0

raised = 0
_echo_until = -math.inf


class _Hold(threading.local):
    """Within this, the first Ctrl-C waits. Only the main thread ever gets one."""

    depth = 0
    is_pending = False

    def __enter__(self) -> None:
        self.depth += 1

    def __exit__(self, *exception: object) -> None:
        self.depth -= 1
        if self.is_pending and not self.depth:
            _raise(raised + 1)


held = _Hold()


@contextmanager
def held_even_alone() -> Iterator[None]:
    """A single process keeps Python's own handler, except within this."""
    is_lent = _is_main_thread() and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if is_lent:
        signal.signal(signal.SIGINT, _on_ctrl_c)
    try:
        with held:
            yield
    finally:
        if is_lent:
            signal.signal(signal.SIGINT, signal.default_int_handler)


@contextmanager
def not_held() -> Iterator[None]:
    """For long work within a call, during which this rank exchanges nothing."""
    depth, held.depth = held.depth, 0
    try:
        if held.is_pending:
            _raise(raised + 1)
        yield
    finally:
        held.depth = depth


def watch_for_ctrl_c() -> None:
    """A handler of the user's own stays."""
    if _is_main_thread() and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _on_ctrl_c)
        forks.in_child(_stop_watching)


def take_sigusr2_for_ctrl_c() -> None:
    """Open MPI answers Ctrl-C by killing the ranks, so ``kelpdist launch`` sends this instead."""
    is_open_mpi = "OMPI_COMM_WORLD_RANK" in os.environ and _is_main_thread()
    if is_open_mpi and signal.getsignal(signal.SIGUSR2) == signal.SIG_DFL:
        signal.signal(signal.SIGUSR2, lambda *_: signal.raise_signal(signal.SIGINT))


def has_users_handler() -> bool:
    return signal.getsignal(signal.SIGINT) not in (signal.default_int_handler, _on_ctrl_c)


def catch_up(count: int, is_leaving: bool) -> None:
    """Another rank has raised ``count`` interrupts. Unless this one is leaving, it follows."""
    global raised, _echo_until
    if count > raised and not is_leaving:
        _echo_until = -math.inf if held.is_pending else time.monotonic() + _ECHO_SECONDS
        _raise(count)
    raised = max(raised, count)


def _on_ctrl_c(number: int, frame: Any) -> None:
    global _echo_until
    if time.monotonic() < _echo_until:
        _echo_until = -math.inf
    elif held.depth and not held.is_pending:
        held.is_pending = True
    else:
        _raise(raised + 1)


def _raise(count: int) -> NoReturn:
    global raised
    raised, held.is_pending = count, False
    raise KeyboardInterrupt from None


def _stop_watching() -> None:
    held.is_pending = False
    if signal.getsignal(signal.SIGINT) is _on_ctrl_c:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
