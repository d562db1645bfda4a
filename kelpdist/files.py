"""Where kelpdist keeps its caches, and how it writes a file without ever leaving half of one."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def cache_folder() -> Path:
    if chosen := os.environ.get("KELPDIST_CACHE"):
        return Path(chosen).expanduser()
    import platformdirs

    return platformdirs.user_cache_path("kelpdist")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes ``path`` only if the block completes."""
    temporary = path.with_name(f".{uuid.uuid4().hex[:12]}.{path.name}")
    try:
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
    # The new name is on disk only once its folder is. Not every file system can be asked.
    with suppress(OSError):
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def remove_leftovers(folder: Path, pattern: str = "*") -> None:
    """Delete what killed writers left of files that match. No other may be writing those now."""
    for temporary in folder.glob(f".{'[0-9a-f]' * 12}.{pattern}"):
        with suppress(OSError):
            temporary.unlink()
