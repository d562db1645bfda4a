"""Stopping on a signal or at a time limit. A wish travels in the next header, so all stop alike."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kelpdist import console
from kelpdist.comm.communicator import Communicator
from kelpdist.runtime import ending

# EX_TEMPFAIL of sysexits.h: nothing is wrong, and the same command should be run again.
PAUSED = 75
_TIME_IS_UP = int(signal.SIGALRM)


@contextmanager
def on_signals(world: Communicator) -> Iterator[None]:
    def wish(number: int, frame: Any) -> None:
        if number == world.stop_wish == signal.SIGINT:
            raise KeyboardInterrupt  # A second Ctrl-C does not wait for the step to end.
        world.stop_wish = number

    world.stop_wish = world.agreed_stop = 0
    is_main = threading.current_thread() is threading.main_thread()
    caught = (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT) if is_main else ()
    before = {number: signal.signal(number, wish) for number in caught}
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


def agreed(world: Communicator, time_is_up: bool) -> int:
    """Why all ranks are to stop after the step that they have just made, or 0."""
    if time_is_up and not world.stop_wish:
        world.stop_wish = _TIME_IS_UP
    return world.agreed_stop if world.size > 1 else world.stop_wish


class Paused(SystemExit):
    pass


def paused(reason: int, step: int) -> Paused:
    why = "at the time limit" if reason == _TIME_IS_UP else f"on {signal.Signals(reason).name}"
    console.notice(f"Stopped {why}, and saved after step {step}. Run the same command to go on.")
    return Paused(ending.INTERRUPTED if reason == signal.SIGINT else PAUSED)
