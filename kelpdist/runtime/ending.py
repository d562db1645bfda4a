"""How a rank leaves a job, or fails in it, without the others' waiting for it forever."""

import atexit
import math
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from types import TracebackType

from kelpdist import comm
from kelpdist.comm import launcher
from kelpdist.comm.communicator import Communicator
from kelpdist.errors import RankError
from kelpdist.runtime import lockstep
from kelpdist.runtime.lockstep import Header, Kind

# How long a failing rank waits for the others, so that an error which all of them meet is shown
# once and the job ends in good order.
_GRACE_SECONDS = 3.0

_process = os.getpid()
_ended = False


def watch_over_job() -> None:
    """Under a launcher, make an uncaught exception in one rank end them all."""
    if not launcher.is_parallel():
        return
    show = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        def show_with_rank(who: str) -> None:
            print(f"kelpdist: {who} failed:", file=sys.stderr)
            if show is sys.__excepthook__:
                traceback.print_exception(error)
            else:
                show(kind, error, trace)

        fail(show_with_rank)

    sys.excepthook = hook
    atexit.register(_leave_at_exit)


def leave(world: Communicator) -> None:
    """Wait until no rank needs this one any more."""
    lockstep.meet(world, Header(Kind.LEAVE), lambda: "has reached the end of the program")


def _leave_at_exit() -> None:
    world = comm.started()
    if world is None or _ended or os.getpid() != _process:
        return
    if world.interrupted:
        world.abort()
    if not world.closed:
        leave(world)


def fail(show: Callable[[str], None]) -> None:
    """End the job. On one of the ranks that fail, ``show`` is called with words for which did.

    This returns if the job is ending in good order; the caller then exits with a non-zero status.
    """
    global _ended
    _ended = True
    if not launcher.is_parallel() or os.getpid() != _process:
        show("this process")
        return

    def report(who: str) -> None:
        show(who)
        sys.stdout.flush()
        sys.stderr.flush()

    rank = (launcher.position() or launcher.Position(0, 0)).rank
    # Higher ranks wait longer, so that the first to give up ends them before they speak.
    patience = _GRACE_SECONDS + 0.5 * math.log2(1 + rank)
    world = _join(patience, lambda: report(f"rank {rank}"))
    if world is None:
        # Without MPI every rank gets here. Some launchers kill the rest when the first exits.
        if rank == 0:
            report("every rank")
        else:
            time.sleep(_GRACE_SECONDS)
        return

    shown = False
    try:
        if world.interrupted or world.closed:
            time.sleep(patience - _GRACE_SECONDS)
            raise TimeoutError
        while True:
            headers = lockstep.exchange(world, Header(Kind.FAIL), patience)
            failed = [at for at, header in enumerate(headers) if header.kind == Kind.FAIL]
            if not shown and failed[0] == world.rank:
                report("every rank" if len(failed) == len(headers) else lockstep.name_ranks(failed))
            shown = True
            if lockstep.all_done(headers):
                return
    except (TimeoutError, KeyboardInterrupt):
        if not shown:
            report(f"rank {world.rank}")
        world.abort()


def _join(patience: float, report: Callable[[], None]) -> Communicator | None:
    """Start MPI, if this rank failed before it had. The others may never get that far."""

    def give_up() -> None:
        report()
        os.kill(os.getpid(), signal.SIGKILL)  # Launchers end the job when a rank is killed.

    timer = threading.Timer(patience + _GRACE_SECONDS, give_up)
    timer.start()
    try:
        return comm.world()
    except RankError:
        return None
    finally:
        timer.cancel()
