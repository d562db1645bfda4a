"""The peak memory of a group of processes, with what they share counted once. It needs Linux."""

import os
import re
import threading
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

_PAUSE_SECONDS = 0.005


def obstacle() -> str | None:
    """Why this machine cannot tell a footprint."""
    try:
        footprint([os.getpid()])
        _sizes(os.getpid(), "smaps_rollup")["Pss_Shmem"]
    except (OSError, KeyError):
        return "it takes the /proc of Linux 5.3 or later"
    return None


def footprint(pids: Iterable[int]) -> int:
    """The most bytes held since the last call: the sum of proportional set sizes (PSS).

    Two things are put right. A spike between two calls would be missed, so the kernel's
    high-water mark stands in for the present size. And the PSS of a library falls when a stranger
    maps it too, so files count at least as much as any one of the processes has mapped.
    """
    own = shares_of_files = most_files = 0
    for pid in pids:
        status = _sizes(pid, "status")
        Path(f"/proc/{pid}/clear_refs").write_text("5")  # Starts a new high-water mark.
        shares = _sizes(pid, "smaps_rollup")
        own += status["VmHWM"] - status["RssFile"] - status["RssShmem"] + shares["Pss_Shmem"]
        shares_of_files += shares["Pss_File"]
        most_files = max(most_files, status["RssFile"])
    return own + max(shares_of_files, most_files)


def with_launchers(pids: Iterable[int]) -> set[int]:
    """These descendants of this process, and those in between, such as mpirun and its proxy."""
    found = set()
    for pid in pids:
        while pid not in (os.getpid(), 0):
            found.add(pid)
            pid = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
    return found


class Watch:
    """Follows the footprint of some processes, from a thread."""

    def __init__(self, pids: Collection[int]) -> None:
        self._pids, self._peak = pids, 0
        self._lock, self._ended = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._follow)

    def __enter__(self) -> "Watch":
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._ended.set()
        self._thread.join()

    def peak(self) -> int:
        """In bytes, since the last call."""
        with self._lock:
            peak, self._peak = max(self._peak, footprint(self._pids)), 0
        return peak

    def _follow(self) -> None:
        while not self._ended.wait(_PAUSE_SECONDS):
            # A process that dies is reported by whoever waits for it.
            with self._lock, suppress(OSError, KeyError):
                self._peak = max(self._peak, footprint(self._pids))


def _sizes(pid: int, file: str) -> dict[str, int]:
    found = re.findall(r"^(\w+):\s+(\d+) kB$", Path(f"/proc/{pid}/{file}").read_text(), re.M)
    return {name: 1024 * int(size) for name, size in found}
