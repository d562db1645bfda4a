"""Tries each host before a job starts, since mpirun may hang on a bad one, or fail to name it."""

import os
import shlex
import socket
import subprocess
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from kelpdist.errors import RankError

_CONNECT_SECONDS = 10
_ANSWER_SECONDS = 30
_AT_ONCE = 32


def is_this_machine(host: str) -> bool:
    name = socket.gethostname().lower()
    return host.lower() in ("localhost", "127.0.0.1", name, name.partition(".")[0])


def check_hosts(hosts: Iterable[str], ssh: str, programs: Iterable[str]) -> None:
    """Each host must accept ssh without a prompt, and have this folder and the ``programs``."""
    needs = [("-d", os.getcwd()), *(("-x", program) for program in programs)]
    others = [host for host in dict.fromkeys(hosts) if not is_this_machine(host)]
    hosts_with: defaultdict[str, list[str]] = defaultdict(list)
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        faults = pool.map(lambda host: _fault(host, ssh, needs), others)
        for host, fault in zip(others, faults, strict=True):
            if fault is not None:
                hosts_with[fault].append(host)
    if hosts_with:
        lines = "".join(f"\n  {', '.join(names)}: {fault}" for fault, names in hosts_with.items())
        raise RankError(
            f"The job cannot start on every host:{lines}\nEach must let `ssh HOST true` in with no "
            "question, and have the same folder and programs as this one. Mend those above, or "
            "leave them out of the list."
        )


def _fault(host: str, ssh: str, needs: list[tuple[str, str]]) -> str | None:
    tests = (
        f"test {test} {shlex.quote(path)} || echo kelpdist-lacks-{at}"
        for at, (test, path) in enumerate(needs)
    )
    # The login shell may be any shell.
    script = shlex.join(["sh", "-c", "; ".join(tests)])
    options = ["-oBatchMode=yes", f"-oConnectTimeout={_CONNECT_SECONDS}"]
    try:
        done = subprocess.run(
            [ssh, *options, host, script],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_ANSWER_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return f"unreachable (no answer in {_ANSWER_SECONDS} s)"
    except OSError as error:
        return f"unreachable (cannot run {ssh}: {error.strerror})"
    if done.returncode:
        said = done.stderr.strip().splitlines() or [f"{ssh} exited with status {done.returncode}"]
        return f"unreachable ({said[-1].strip()})"
    words = done.stdout.split()
    lacking = [path for at, (_, path) in enumerate(needs) if f"kelpdist-lacks-{at}" in words]
    return f"has no {' and no '.join(lacking)}" if lacking else None
