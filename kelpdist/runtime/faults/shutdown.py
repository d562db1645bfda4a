"""Shutdown: how a rank leaves a job, or fails in it, so that the others never wait forever."""

import atexit
import faulthandler
import gc
import io
import math
import os
import sys
import textwrap
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import TracebackType

from kelpdist import comm, forks
from kelpdist.comm import interrupts, launcher, watchdog
from kelpdist.comm.communicator import Communicator
from kelpdist.comm.watchdog import name_ranks
from kelpdist.errors import KelpError, RankError
from kelpdist.graph.graph import get_default_graph
from kelpdist.runtime.distributed import rendezvous
from kelpdist.runtime.distributed.rendezvous import Header, Kind
from kelpdist.runtime.faults import exits

INTERRUPTED = 130
# How long a failing rank waits for the others, so that an error which all of them meet is shown
# once and the job ends in good order.
_GRACE_SECONDS = 3.0

_process = os.getpid()
_ended = False


def watch_over_job() -> None:
    """Under a launcher, make whatever ends one rank early end them all."""
    interrupts.take_sigusr2_for_ctrl_c()
    if not launcher.is_parallel():
        return
    interrupts.watch_for_ctrl_c()
    forks.in_child(_keep_child_from_finalizing_mpi)
    is_rank, show = launcher.claim_rank(), sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        is_interrupt = isinstance(error, KeyboardInterrupt)

        def show_with_rank(who: str) -> None:
            _say(f"kelpdist: {'interrupted' if is_interrupt else f'{who} failed'}:")
            if show is sys.__excepthook__:
                _say("".join(traceback.format_exception(error)).rstrip())
            else:
                show(kind, error, trace)

        if not forks.is_child and (is_rank or comm.started()):
            fail(show_with_rank, INTERRUPTED if is_interrupt else 1)
        else:
            show(kind, error, trace)

    sys.excepthook = hook
    exits.watch_exits()
    atexit.register(lambda: _leave_at_exit() if is_rank or comm.started() else None)
    # Exit handlers wait for the user's threads, which may never end. This hook comes before that.
    before_threads = getattr(threading, "_register_atexit", atexit.register)
    before_threads(lambda: _fail_at_exit() if is_rank or comm.started() else None)
    if not faulthandler.is_enabled():
        with suppress(OSError, ValueError, AttributeError):  # stderr may not be a real file.
            faulthandler.enable()


def leave_at_once() -> None:
    """Say that every rank ends here, as after ``--help``, so that none need wait for another."""
    global _ended
    _ended = True


@contextmanager
def last_save() -> Iterator[None]:
    """A save in an ``except`` or ``finally`` block keeps failing ranks from aborting the job."""
    groups = comm.all_started() if sys.exc_info()[1] is not None else []
    for group in groups:
        group.announce_save(True)
    try:
        yield
    finally:
        for group in groups:
            group.announce_save(False)


def _keep_child_from_finalizing_mpi() -> None:
    def leave() -> None:
        request = exits.uncaught()
        for file in gc.get_objects():
            if issubclass(type(file), (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)):
                with suppress(OSError, ValueError):
                    file.flush()
        os._exit(0 if request is None else 1 if request.status is None else request.status)

    if launcher.is_finalized_by_mpi4py():
        atexit.register(leave)


def _say(text: str) -> None:
    """In one write, which a launcher passes on in one piece."""
    sys.stderr.write(f"{text}\n")


def _fail_at_exit() -> None:
    request = exits.uncaught()
    if not _ended and os.getpid() == _process and request is not None and request.status:
        report = f"left while other ranks were at work:\n{request}"
        fail(lambda who: _say(f"kelpdist: {who} {report}"), request.status, is_plain_exit=True)


def _leave_at_exit() -> None:
    _fail_at_exit()
    if _ended or os.getpid() != _process:
        return
    request = exits.uncaught()
    is_bare_import = sys.argv[:1] in (["-c"], [""]) and not get_default_graph().tensors
    if comm.started() is None:
        # With MPI in the user's hands, this process may belong to no group that uses kelpdist.
        if (is_bare_import and request is None) or launcher.user_started_mpi():
            return
        with suppress(KelpError):
            comm.world()  # Other ranks may be waiting for this one to start it.
    how = "has reached the end of the program"
    if request is not None:
        how = f"has exited\n{textwrap.indent(str(request), '    ')}"
    for group in comm.all_started():
        _leave(group, how)


def _leave(group: Communicator, how: str) -> None:
    try:
        if group.interrupted:
            _say(f"kelpdist: rank {group.rank} {how}\nin the middle of an exchange.")
            group.wait_for_saves(_GRACE_SECONDS * (group.rank > 0))
            group.abort()
        if not group.closed:
            with interrupts.held:  # A rank that is still at work may catch Ctrl-C, and save.
                rendezvous.join(group, Header(Kind.LEAVE), lambda: how)
                group.read_last_notices()
                interrupts.held.is_pending = False
    except KeyboardInterrupt:
        group.abort(INTERRUPTED)


def fail(show: Callable[[str], None], status: int = 1, is_plain_exit: bool = False) -> None:
    """End the job. On one of the ranks that fail, ``show`` is called with words for which did.

    This returns if the job is ending in good order; the caller then exits with a non-zero status.
    """
    global _ended
    _ended = True
    if not launcher.is_parallel() or os.getpid() != _process:
        show("this process")
        return

    def report(who: str) -> None:
        with suppress(OSError, ValueError):
            sys.stdout.flush()
        show(who)
        sys.stderr.flush()

    rank = (launcher.position() or launcher.Position(0, 0)).rank
    # Higher ranks wait longer, so that the first to give up ends them before they speak.
    delay = 0.4 * math.log2(1 + rank)
    world = _join(2 * _GRACE_SECONDS + delay, lambda: report(f"rank {rank}"))
    if world is None:
        # Without MPI every rank gets here. Some launchers kill the rest when the first exits.
        if not is_plain_exit and rank == 0:
            report("every rank")
        elif not is_plain_exit:
            time.sleep(_GRACE_SECONDS)
            if launcher.is_first_on_this_machine():  # The trouble may be this machine's alone.
                report(f"rank {rank}")
        return
    if world.closed and is_plain_exit:
        return
    groups = comm.all_started() or [world]
    is_ctrl_c = status == INTERRUPTED or (is_plain_exit and interrupts.raised > 0)
    if is_ctrl_c and len(groups) == 1 and not (world.interrupted or world.closed):
        if world.rank == 0 and not is_plain_exit:
            report("rank 0")
        _leave_after_ctrl_c(world, status)
    else:
        _tell_the_others(groups[0], report, status, delay, is_plain_exit)
    if len(groups) > 1 or not groups[0].is_whole_job:
        world.abort(status % 256 or 1)  # Nothing else reaches the processes outside that group.


def _leave_after_ctrl_c(world: Communicator, status: int) -> None:
    """The others may catch it, and then evaluate and save for as long as the time-out allows."""

    def give_up() -> None:
        _say(f"kelpdist: After Ctrl-C, rank {world.rank} has waited past the time-out.")
        launcher.kill_job()

    timer = launcher.after(min(watchdog.timeout(), threading.TIMEOUT_MAX), give_up)
    _leave(world, "was interrupted")
    timer.cancel()
    launcher.after(_GRACE_SECONDS, lambda: os._exit(status))


def _tell_the_others(
    world: Communicator,
    report: Callable[[str], None],
    status: int,
    delay: float,
    is_plain_exit: bool,
) -> None:
    # After a plain exit the others may only be slower in getting there, as rank 0 is if it saves.
    patience = None if is_plain_exit else _GRACE_SECONDS + delay
    world.describe_call = (lambda: f"to end, after sys.exit({status})") if is_plain_exit else None
    shown = others_worked = False
    try:
        if world.interrupted or world.closed:
            time.sleep(delay)
            world.wait_for_saves(_GRACE_SECONDS * (world.rank > 0))
            raise TimeoutError
        while True:
            headers = rendezvous.all_gather_headers(world, Header(Kind.FAIL), patience)
            done = rendezvous.all_done(headers)
            failed = [at for at, header in enumerate(headers) if header.kind == Kind.FAIL]
            if not shown and failed[0] == world.rank and not (done and is_plain_exit):
                who = "every rank" if len(failed) == len(headers) else name_ranks(failed)
                report(who if world.is_whole_job else f"{who} of a communicator")
            if done:
                break
            shown, others_worked, patience = True, True, _GRACE_SECONDS
    except (TimeoutError, KeyboardInterrupt, RankError):
        if not shown:
            report(f"rank {world.rank}")
        with suppress(KeyboardInterrupt):
            world.wait_for_saves()
        world.abort(status % 256 or 1)
    if others_worked or not is_plain_exit:
        # Python would wait forever for a thread of the user's that is no daemon.
        launcher.after(_GRACE_SECONDS, lambda: os._exit(status))


def _join(patience: float, report: Callable[[], None]) -> Communicator | None:
    """Start MPI, if this rank failed before it had. The others may never get that far."""
    if (world := comm.started()) is not None:
        return world

    def give_up() -> None:
        report()
        launcher.kill_job()

    timer = launcher.after(patience, give_up)
    try:
        return comm.world()
    except KelpError:
        return None
    finally:
        timer.cancel()
