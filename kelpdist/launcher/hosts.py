"""Files that list hosts, read as slots: places where one rank each can run."""

import codecs
import itertools
import re
from collections.abc import Callable, Container, Sequence
from pathlib import Path
from typing import NamedTuple

from kelpdist.errors import ArgumentError

# mpirun hands these names to ssh and to shells, so nothing that those would interpret may pass.
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]*")
_MOST_SLOTS = 4096


class Slot(NamedTuple):
    host: str
    device: int | None = None


class _BadLine(Exception):
    pass


def read_hostfile(path: Path) -> list[Slot]:
    """Lines of ``host``, ``host:2`` or ``host slots=2``. A host that is repeated adds up."""
    return _read(path, _hostfile_line)


def read_resource_info(path: Path) -> list[Slot]:
    """Lines of ``host:0,1,2``, with a slot for each device. A bare ``host`` has one slot."""
    seen: set[Slot] = set()

    def parse(line: str) -> list[Slot]:
        host, colon, listed = line.partition(":")
        numbers = [number.strip() for number in listed.split(",")] if colon else []
        if len(host.split()) != 1 or not all(re.fullmatch("[0-9]{1,4}", n) for n in numbers):
            raise _BadLine("Write a host and its devices' numbers, as in node1:0,1,2.")
        slots = [Slot(_checked(host.strip()), int(number)) for number in numbers]
        for slot in slots:
            if slot in seen:
                raise _BadLine(f"Device {slot.device} of {slot.host} is listed twice.")
            seen.add(slot)
        return slots or [Slot(_checked(host))]

    return _read(path, parse)


def fill(slots: Sequence[Slot], ranks: int, without: Container[str] = ()) -> list[Slot]:
    """Each rank's slot. The list repeats if it is too short. A host's ranks are consecutive.

    Spare slots stand in for those of the hosts ``without``. Beyond that there are fewer ranks.
    """
    offered = itertools.islice(itertools.cycle(slots), max(ranks, len(slots)))
    taken = [slot for slot in offered if slot.host not in without][:ranks]
    order = {host: at for at, host in enumerate(dict.fromkeys(slot.host for slot in taken))}
    return sorted(taken, key=lambda slot: order[slot.host])


def _hostfile_line(line: str) -> list[Slot]:
    # Open MPI's max_slots only forbids oversubscribing, so it is passed over.
    line = re.sub(r"(\bslots\s*=\s*\S+)\s+max[-_]slots\s*=\s*[0-9]+$", r"\1", line)
    found = re.fullmatch(r"([^\s:]+)(?:(?:\s*:|\s+slots\s*=)\s*([0-9]{1,9}))?", line)
    if found is None:
        if re.fullmatch(r"\S+\s*:\s*\d+(\s*,\s*\d+)+", line):
            raise _BadLine("A list of devices goes with --resource-info, not --hostfile.")
        raise _BadLine("Write one host a line, as node1, node1:2 or node1 slots=2.")
    count = int(found[2] or 1)
    if not 1 <= count <= _MOST_SLOTS:
        raise _BadLine(
            f"A host has 1 to {_MOST_SLOTS} slots. Put a # before one to leave it out; a port "
            "belongs in ~/.ssh/config."
        )
    return [Slot(_checked(found[1]))] * count


def _checked(host: str) -> str:
    if "@" in host:
        raise _BadLine("Give the host alone, and the user in ~/.ssh/config.")
    if not _NAME.fullmatch(host):
        raise _BadLine("A host is a name of letters, digits, dots and dashes, or an IPv4 address.")
    return host


def _read(path: Path, parse: Callable[[str], list[Slot]]) -> list[Slot]:
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise ArgumentError(f"Cannot read the list of hosts {path}: {error.strerror}.") from None
    # PowerShell writes UTF-16. Other encodings differ from UTF-8 only in comments.
    is_utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = raw.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")
    slots = []
    for number, whole in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        if line := whole.partition("#")[0].strip():
            try:
                slots += parse(line)
            except _BadLine as fix:
                raise ArgumentError(
                    f"{path}, line {number}: cannot use {line[:80]!r}. {fix}"
                ) from None
    if not slots:
        raise ArgumentError(f"{path} lists no host. Write one a line.")
    return slots
