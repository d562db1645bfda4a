"""Whole commands, timed from before their first process starts until their last has ended."""

import os
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from benchmarks.errors import RaceError

_ROOT = Path(__file__).parents[1]
_POLL_SECONDS, _GRACE_SECONDS = 0.01, 5.0


class Finished(NamedTuple):
    began: float  # By ``time.time``, which the command's processes can read too.
    seconds: float
    output: str


def run_together(
    commands: Sequence[Sequence[object]], environment: Mapping[str, str], timeout: float
) -> Finished:
    """If one fails, the others are ended."""
    with ExitStack() as stack:
        log = stack.enter_context(tempfile.TemporaryFile("a+", errors="replace"))
        children: list[subprocess.Popen[bytes]] = []
        stack.callback(_end, children)
        began, start = time.time(), time.monotonic()
        for command in commands:
            children.append(
                subprocess.Popen(
                    list(map(str, command)),
                    cwd=_ROOT,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            )
        while True:
            statuses, seconds = [child.poll() for child in children], time.monotonic() - start
            if None not in statuses or any(statuses) or seconds > timeout:
                break
            time.sleep(_POLL_SECONDS)
        log.seek(0)
        output = log.read()
    if set(statuses) != {0}:
        what = f"failed (exit status {statuses})" if any(statuses) else f"took over {timeout:g} s"
        raise RaceError(f"`{shlex.join(map(str, commands[0]))}` {what}.\n{output}")
    return Finished(began, seconds, output)


def _end(children: Sequence["subprocess.Popen[bytes]"]) -> None:
    for how in (signal.SIGTERM, signal.SIGKILL):
        for child in children:
            if child.poll() is None:
                os.killpg(child.pid, how)
                with suppress(subprocess.TimeoutExpired):
                    child.wait(_GRACE_SECONDS)
