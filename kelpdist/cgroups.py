"""Linux's control groups, through which containers, schedulers and systemd limit a process."""

from collections.abc import Iterator
from pathlib import Path

ROOT, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def folders(controller: str) -> Iterator[Path]:
    """The process's own group and all above it, in cgroup v1 and v2. The limits of each apply.

    Some may not exist: a container sees its own group as the root.
    """
    yield from (ROOT, ROOT / controller)
    for line in text(MEMBERSHIP).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            top, own = ROOT / controller if controllers else ROOT, Path(group.lstrip("/"))
            yield from (top / each for each in (own, *own.parents) if each.name)


def text(file: Path) -> str:
    """Empty where the system has no such file."""
    try:
        return file.read_text(errors="replace")
    except OSError:
        return ""


def counters(file: Path) -> dict[str, int]:
    """Of a file with a name and a number on each line."""
    rows = (line.split() for line in text(file).splitlines())
    return {row[0].rstrip(":"): int(row[1]) for row in rows if row[1:] and row[1].isdecimal()}
