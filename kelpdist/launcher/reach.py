"""Tries each host before a job starts, since mpirun may hang on a bad one, or fail to name it."""

import os
import shlex
import socket
import subprocess
from collections import defaultdict
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor

_CONNECT_SECONDS = 10
_ANSWER_SECONDS = 30
_AT_ONCE = 32


def is_this_machine(host: str) -> bool:
    name = socket.gethostname().lower()
    return host.lower() in ("localhost", "127.0.0.1", name, name.partition(".")[0])


def find_faults(hosts: Iterable[str], ssh: str, programs: Iterable[str]) -> dict[str, str]:
    """What is wrong, by host. Each must accept ssh, and have this folder and the ``programs``."""
    needs = [("-d", os.getcwd()), *(("-x", program) for program in programs)]
    others = [host for host in dict.fromkeys(hosts) if not is_this_machine(host)]
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        faults = pool.map(lambda host: _fault(host, ssh, needs), others)
        return {host: fault for host, fault in zip(others, faults, strict=True) if fault}


def listed(faults: Mapping[str, str]) -> str:
    """A new line for each fault, with the hosts that have it."""
    hosts_with: defaultdict[str, list[str]] = defaultdict(list)
    for host, fault in faults.items():
        hosts_with[fault].append(host)
    return "".join(f"\n  {', '.join(names)}: {fault}" for fault, names in hosts_with.items())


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
