"""Runs mpirun, passes signals on so that the ranks can save, and never leaves it behind."""

import codecs
import ctypes
import math
import os
import selectors
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from kelpdist.launcher.mpirun import Mpirun

_STOPS = ("SIGINT", "SIGTERM", "SIGUSR1", "SIGHUP")
_POLL_SECONDS = 0.05
_SHUTDOWN_SECONDS = 5.0
_PR_SET_PDEATHSIG = 1


class Supervisor:
    """While it is entered, a signal to stop goes to the job, and is noted in ``stopped_by``."""

    def __init__(self, mpirun: Mpirun) -> None:
        self._mpirun = mpirun
        self.stopped_by: signal.Signals | None = None
        self._is_urgent = False

    def __enter__(self) -> "Supervisor":
        is_main = threading.current_thread() is threading.main_thread()
        # What nohup has made us ignore stays ignored.
        numbers = [getattr(signal, name) for name in _STOPS]
        caught = [n for n in numbers if is_main and signal.getsignal(n) != signal.SIG_IGN]
        self._before = {number: signal.signal(number, self._note) for number in caught}
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def run(self, line: Sequence[str], environment: Mapping[str, str], relay: bool = False) -> int:
        """The exit status, as a shell gives it.

        With ``relay``, output goes through ``sys.stdout`` and ``sys.stderr``, for a notebook.
        """
        failure_messages = self._mpirun.failure_messages
        with ExitStack() as stack:
            job = subprocess.Popen(
                line,
                env=environment,
                stdin=subprocess.DEVNULL if relay else None,
                stdout=subprocess.PIPE if relay else None,
                stderr=subprocess.PIPE if relay or failure_messages else None,
                # Or a terminal's Ctrl-C would reach mpirun as well as us.
                start_new_session=True,
                preexec_fn=_parent_death_signal(self._mpirun.fatal_signal),
            )
            stack.enter_context(job)
            output = stack.enter_context(_Relay(job, failure_messages))
            cleanup = stack.enter_context(ExitStack())
            cleanup.callback(self._end, job)
            has_signalled = False
            while job.poll() is None and not self._is_urgent:
                if self.stopped_by is not None and not has_signalled:
                    has_signalled = True
                    number = signal.SIGTERM if self.stopped_by == signal.SIGHUP else self.stopped_by
                    job.send_signal(self._mpirun.graceful_signal(number))
                output.pass_on(_POLL_SECONDS)
                if time.monotonic() - output.failed_at > _SHUTDOWN_SECONDS:
                    break
            cleanup.close()
            # Not until the pipes close: something that a rank started may hold them for ever.
            deadline = time.monotonic() + _SHUTDOWN_SECONDS
            while output.pass_on(0) and time.monotonic() < deadline:
                pass
        if output.failed_at < math.inf and job.returncode <= 0:
            return 1
        return job.returncode if job.returncode >= 0 else 128 - job.returncode

    def pause(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self.stopped_by is None and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)

    def _note(self, number: int, frame: Any) -> None:
        # Schedulers repeat their signals, so only a person's Ctrl-C means "do not wait".
        self._is_urgent |= self.stopped_by is not None and number == signal.SIGINT
        self.stopped_by = self.stopped_by or signal.Signals(number)

    def _end(self, job: "subprocess.Popen[bytes]") -> None:
        job.send_signal(self._mpirun.fatal_signal)  # It does nothing once the job has ended.
        with suppress(subprocess.TimeoutExpired):
            job.wait(_SHUTDOWN_SECONDS)
        job.kill()
        job.wait()
        _end_session(job.pid)


def _end_session(leader: int) -> None:
    """Ends what mpirun started and left, such as an ssh to a host that has gone."""
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if os.getsid(int(entry.name)) == leader:
                os.kill(int(entry.name), signal.SIGKILL)


class _Relay(selectors.DefaultSelector):
    def __init__(self, job: "subprocess.Popen[bytes]", failure_messages: Sequence[str]) -> None:
        super().__init__()
        self._failure_messages, self._latest, self.failed_at = failure_messages, "", math.inf
        for name in ("stdout", "stderr"):
            if (pipe := getattr(job, name)) is not None:
                decoder = codecs.getincrementaldecoder("utf-8")("replace")
                self.register(pipe, selectors.EVENT_READ, (name, decoder))

    def pass_on(self, timeout: float) -> bool:
        """Relay the output that is ready, and return whether there was any."""
        ready = self.select(timeout)
        for key, _ in ready:
            name, decoder = key.data
            if not (data := os.read(key.fd, 65536)):
                self.unregister(key.fileobj)
            text = decoder.decode(data, final=not data)
            if name == "stderr":
                self._latest = self._latest[-100:] + text  # A message may span two reads.
                if any(message in self._latest for message in self._failure_messages):
                    self.failed_at = min(self.failed_at, time.monotonic())
            # A terminal that has hung up must not keep the job from saving.
            with suppress(OSError):
                print(text, end="", file=getattr(sys, name), flush=True)
        return bool(ready)


def _parent_death_signal(number: int) -> Callable[[], None] | None:
    """Has Linux end mpirun if this process is killed, as a notebook's restart does to it."""
    if sys.platform != "linux":
        return None
    prctl = ctypes.CDLL(None).prctl  # Looked up here, as little is safe between fork and exec.
    return lambda: prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(number))
