"""Compiled kernels on disk, for all processes that use one folder.

Kernels are built several to a library, but found one by one: each has an *entry*, a small file that
names its library and that library's checksum. The entry is also the lock by which a process claims
the kernel's build.
"""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import BinaryIO

import xxhash

from kelpdist import locks


class KernelCache:
    """``identity`` is all that decides a kernel's machine code, apart from its source."""

    def __init__(self, folder: Path, identity: str) -> None:
        self.folder = folder
        self._identity = digest(identity)
        self._is_usable: dict[tuple[str, str], bool] = {}

    def path(self, text: str, suffix: str) -> Path:
        return self.folder / f"{digest(self._identity + text)}{suffix}"

    def find(self, source: str) -> Path | None:
        """The kernel's library, if it is intact. Loading a truncated one would kill the process."""
        try:
            name, checksum = self.path(source, ".kernel").read_text("ascii").split()
            library = self.folder / name
            if (name, checksum) not in self._is_usable:
                self._is_usable[name, checksum] = _checksum(library) == checksum
        except (OSError, ValueError):
            return None
        return library if self._is_usable[name, checksum] else None

    def reject(self, library: Path) -> None:
        """It is intact, but does not load."""
        self._is_usable.update({key: False for key in self._is_usable if key[0] == library.name})

    def claim(self, source: str, wait: bool = False) -> AbstractContextManager[BinaryIO | None]:
        """Gives the kernel's entry, or ``None`` while another process is building it."""
        self.folder.mkdir(parents=True, exist_ok=True)
        return locks.claiming(self.path(source, ".kernel"), wait)

    def record(self, library: Path, entries: Iterable[BinaryIO]) -> None:
        text = f"{library.name} {_checksum(library)}".encode()
        for entry in entries:
            entry.truncate(0)
            entry.write(text)


def digest(text: str) -> str:
    return xxhash.xxh3_128_hexdigest(text.encode())


def _checksum(library: Path) -> str:
    return xxhash.xxh3_128_hexdigest(library.read_bytes())
