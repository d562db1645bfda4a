"""Stopping on a signal or at a time limit.

A stop request travels in the next header, so all ranks stop after the same step.
"""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kelpdist import console
from kelpdist.comm import interrupts
from kelpdist.comm.communicator import Communicator
from kelpdist.runtime.distributed import rendezvous
from kelpdist.runtime.distributed.job_state import job_state
from kelpdist.runtime.faults import shutdown

# EX_TEMPFAIL of sysexits.h: nothing is wrong, and the same command should be run again.
PAUSED = 75
_TIME_IS_UP = 14  # The number of SIGALRM, which Windows lacks, as it does SIGUSR1.
_PAUSING = [getattr(signal, name) for name in ("SIGTERM", "SIGUSR1") if hasattr(signal, name)]


@contextmanager
def on_signals(world: Communicator, can_save: bool) -> Iterator[None]:
    """Turn signals into stop requests. On several ranks Ctrl-C is one even with nowhere to save.

    Raised at once, it would leave some ranks in the middle of a collective that can never end.
    """
    job, process = job_state(world), os.getpid()

    def request_stop(number: int, frame: Any) -> None:
        if os.getpid() != process:  # A forked child has no step to finish.
            signal.signal(number, before[number] or signal.SIG_DFL)
            return signal.raise_signal(number)
        if number == job.stop_request == signal.SIGINT:
            raise KeyboardInterrupt  # A second Ctrl-C does not wait for the step to end.
        job.stop_request = number

    caught = list(_PAUSING) if can_save else []
    if can_save or (world.size > 1 and not interrupts.has_users_handler()):
        caught.append(signal.SIGINT)
    is_main = threading.current_thread() is threading.main_thread()
    job.stop_request = job.agreed_stop = 0
    before = {number: signal.signal(number, request_stop) for number in caught if is_main}
    try:
        yield
    except Paused:
        for number in _PAUSING:
            before.pop(number, None)  # Launchers repeat them, and we are already leaving.
        raise
    finally:
        job.stop_request = job.agreed_stop = 0
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def agreed(world: Communicator, time_is_up: bool = False) -> int:
    """Why all ranks are to stop after the step that they have just made, or 0."""
    job = job_state(world)
    if time_is_up and not job.stop_request:
        job.stop_request = _TIME_IS_UP
    return job.agreed_stop if world.size > 1 else job.stop_request


def unanswered_signal(world: Communicator) -> int:
    """One that came too late to stop the training. It must still stop the program."""
    requests = rendezvous.all_gather_object(world, "the end of fit", job_state(world).stop_request)
    return max((each for each in requests if each != _TIME_IS_UP), default=0)


class Paused(SystemExit):
    pass


class Interrupted(Paused, KeyboardInterrupt):
    """Ends the program without a traceback, unless it is caught as Ctrl-C usually is."""


def paused(reason: int, step: int) -> Paused:
    why = "at the time limit" if reason == _TIME_IS_UP else f"on {signal.Signals(reason).name}"
    console.notice(f"Stopped {why}, and saved after step {step}. Run the same command to go on.")
    return Interrupted(shutdown.INTERRUPTED) if reason == signal.SIGINT else Paused(PAUSED)
