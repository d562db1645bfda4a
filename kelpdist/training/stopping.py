"""Stopping on a signal or at a time limit. A wish travels in the next header, so all stop alike."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kelpdist import console
from kelpdist.comm.communicator import Communicator
from kelpdist.runtime.distributed import rendezvous
from kelpdist.runtime.faults import shutdown

# EX_TEMPFAIL of sysexits.h: nothing is wrong, and the same command should be run again.
PAUSED = 75
_TIME_IS_UP = int(signal.SIGALRM)


@contextmanager
def on_signals(world: Communicator, can_save: bool) -> Iterator[None]:
    """Turn signals into wishes. Ctrl-C is one on several ranks even with nothing to save to.

    Raised at once, it would find some ranks in the middle of an exchange that can never end.
    """

    def wish(number: int, frame: Any) -> None:
        if number == world.stop_wish == signal.SIGINT:
            raise KeyboardInterrupt  # A second Ctrl-C does not wait for the step to end.
        world.stop_wish = number

    caught = [signal.SIGTERM, signal.SIGUSR1] if can_save else []
    has_own_handler = signal.getsignal(signal.SIGINT) is not signal.default_int_handler
    if can_save or (world.size > 1 and not has_own_handler):
        caught.append(signal.SIGINT)
    is_main = threading.current_thread() is threading.main_thread()
    world.stop_wish = world.agreed_stop = 0
    before = {number: signal.signal(number, wish) for number in caught if is_main}
    try:
        yield
    except Paused:
        before.pop(signal.SIGTERM, None)  # Launchers repeat it, and we are already leaving.
        before.pop(signal.SIGUSR1, None)
        raise
    finally:
        world.stop_wish = world.agreed_stop = 0
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def agreed(world: Communicator, time_is_up: bool = False) -> int:
    """Why all ranks are to stop after the step that they have just made, or 0."""
    if time_is_up and not world.stop_wish:
        world.stop_wish = _TIME_IS_UP
    return world.agreed_stop if world.size > 1 else world.stop_wish


def unanswered_signal(world: Communicator) -> int:
    """One that came too late to stop the training. It must still stop the program."""
    wishes = rendezvous.all_gather_object(world, "the end of fit", world.stop_wish)
    return max((wish for wish in wishes if wish != _TIME_IS_UP), default=0)


class Paused(SystemExit):
    pass


class Interrupted(Paused, KeyboardInterrupt):
    """Ends the program without a traceback, unless it is caught as Ctrl-C usually is."""


def paused(reason: int, step: int) -> Paused:
    why = "at the time limit" if reason == _TIME_IS_UP else f"on {signal.Signals(reason).name}"
    console.notice(f"Stopped {why}, and saved after step {step}. Run the same command to go on.")
    return Interrupted(shutdown.INTERRUPTED) if reason == signal.SIGINT else Paused(PAUSED)
