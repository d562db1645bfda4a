"""Locks between processes. The system lets go of one when its holder dies, in whatever way."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from kelpdist import console


def exclusively(path: Path) -> AbstractContextManager[None]:
    """Let one process at a time work on ``path``, so that many ranks do a job once."""
    return holding(path.with_name(f".{path.name}.lock"), "ranks may repeat each other's work")


@contextmanager
def holding(file: Path, risk: str, timeout: float = -1) -> Iterator[None]:
    """Lock the file, or raise ``TimeoutError``. Without locks, go on at this ``risk``."""
    from filelock import FileLock

    if problem := _why_not(file):
        console.notice_once(f"Files in {file.parent} cannot be locked ({problem}), so {risk}.")
        yield
    else:
        with FileLock(file, timeout):
            yield


def _why_not(file: Path) -> str | None:
    """filelock would wait forever there, or leave a marker that outlives a killed holder."""
    try:
        import fcntl
    except ImportError:  # Windows
        return None

    with file.open("ab") as opened:
        try:
            fcntl.flock(opened, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            pass
        except OSError as error:  # Cray's DVS, Lustre without -o flock, NFS without its daemon.
            return error.strerror
        else:
            fcntl.flock(opened, fcntl.LOCK_UN)
    return None
