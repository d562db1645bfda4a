"""Two hosts on one Linux machine: network namespaces, joined by a link that can be slowed or cut.

They share the files, as a cluster's nodes do, but no memory. It takes root and iproute2.
"""

import os
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path

INTERFACE = "eth0"
_ADDRESSES = ("10.77.0.1", "10.77.0.2")
_SECONDS_TO_COME_UP = 10

# Like ssh, it hands one line to a shell that has nothing of the caller's, and outlives it.
_SSH = """\
#!/usr/bin/env bash
while [ "${{1#-}}" != "$1" ]; do shift; done
case $1 in
    {names[0]} | {addresses[0]}) host={names[0]} ;;
    {names[1]} | {addresses[1]}) host={names[1]} ;;
    *) echo "ssh: Could not resolve hostname $1" >&2; exit 255 ;;
esac
shift
cd /
exec > >(cat) 2> >(cat >&2)
exec setsid --fork --wait env -i PATH={path} HOME="$HOME" {enter} "$host" sh -c "$*"
"""
_ENTER = """\
#!/bin/sh
exec ip netns exec "$1" unshare --uts --ipc sh -ec '
    mount --bind "$0" /etc/hosts; mount -t tmpfs tmpfs /dev/shm; hostname "$1"; shift; exec "$@"
' {hosts} "$@"
"""
_SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"


def obstacle() -> str | None:
    """Why the hosts cannot be made here."""
    if not all(map(shutil.which, ("ip", "tc", "unshare"))):
        return "iproute2 or unshare is not installed"
    tried = subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True, timeout=30)
    return "making network namespaces takes root" if tried.returncode else None


class TwoHosts:
    def __init__(self, megabits: float | None = None) -> None:
        stem = f"kelp{uuid.uuid4().hex[:6]}"
        self.names, self._megabits = (f"{stem}a", f"{stem}b"), megabits

    def __enter__(self) -> "TwoHosts":
        with ExitStack() as stack:
            self._write(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="hosts-"))))
            for name in self.names:
                _run("ip", "netns", "add", name)
                stack.callback(self._remove, name)
            first, second = self.names
            peer = ("peer", "name", INTERFACE, "netns", second)
            _run("ip", "-n", first, "link", "add", INTERFACE, "type", "veth", *peer)
            for name, address in zip(self.names, _ADDRESSES, strict=True):
                _run("ip", "-n", name, "address", "add", f"{address}/24", "dev", INTERFACE)
                for interface in ("lo", INTERFACE):
                    _run("ip", "-n", name, "link", "set", interface, "up")
            self._wait_for_the_link()
            if self._megabits:
                self._shape(
                    "tbf", "rate", f"{self._megabits:g}mbit", "burst", "256kb", "latency", "50ms"
                )
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def on(self, host: int) -> list[str]:
        """The start of a command that runs on that host, in this environment and folder."""
        return [str(self._enter), self.names[host]]

    def cut(self) -> None:
        """Packets vanish, and neither host is told, as when a switch between them fails."""
        # They go to a card that does not exist. TCP would soon notice a drop on its own host.
        for name, other in zip(self.names, reversed(_ADDRESSES), strict=True):
            nowhere = ("lladdr", "02:00:00:00:00:00", "nud", "permanent")
            _run("ip", "-n", name, "neighbour", "replace", other, "dev", INTERFACE, *nowhere)

    def mend(self) -> None:
        for name in self.names:
            _run("ip", "-n", name, "neighbour", "flush", "dev", INTERFACE, "nud", "all")

    def bytes_sent(self, host: int) -> int:
        counter = f"/sys/class/net/{INTERFACE}/statistics/tx_bytes"
        return int(_run("ip", "netns", "exec", self.names[host], "cat", counter))

    def processes(self) -> list[int]:
        return [pid for name in self.names for pid in _processes(name)]

    def _wait_for_the_link(self) -> None:
        """MPI passes over an interface that the kernel does not yet report as running."""
        deadline = time.monotonic() + _SECONDS_TO_COME_UP
        while not all(
            " UP " in _run("ip", "-n", x, "-br", "link", "show", INTERFACE) for x in self.names
        ):
            if time.monotonic() > deadline:
                raise TimeoutError("The link between the two hosts did not come up.")
            time.sleep(0.05)

    def _shape(self, *queue: str) -> None:
        for name in self.names:
            _run("tc", "-n", name, "qdisc", "replace", "dev", INTERFACE, "root", *queue)

    def _write(self, folder: Path) -> None:
        hosts, self._enter, self.ssh = folder / "hosts", folder / "enter", folder / "ssh"
        pairs = zip(("127.0.0.1", *_ADDRESSES), ("localhost", *self.names), strict=True)
        hosts.write_text("".join(f"{address} {name}\n" for address, name in pairs))
        self._enter.write_text(_ENTER.format(hosts=shlex.quote(str(hosts))))
        enter = shlex.quote(str(self._enter))
        self.ssh.write_text(
            _SSH.format(names=self.names, addresses=_ADDRESSES, path=_SYSTEM_PATH, enter=enter)
        )
        for script in (self._enter, self.ssh):
            script.chmod(0o700)

    def _remove(self, name: str) -> None:
        for pid in _processes(name):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        _run("ip", "netns", "delete", name)


def _processes(name: str) -> list[int]:
    return [int(pid) for pid in _run("ip", "netns", "pids", name).split()]


def _run(*command: str) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=30, check=True).stdout
