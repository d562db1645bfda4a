"""Locks between processes. The system lets go of one when its holder dies, in whatever way."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from kelpdist import console

_REPEATED_WORK = "ranks may repeat each other's work"


def exclusively(path: Path) -> AbstractContextManager[None]:
    """Let one process at a time work on ``path``, so that many ranks do a job once."""
    return holding(path.with_name(f".{path.name}.lock"), _REPEATED_WORK)


@contextmanager
def holding(file: Path, risk: str, timeout: float = -1) -> Iterator[None]:
    """Lock the file, or raise ``TimeoutError``. Without locks, go on at this ``risk``."""
    from filelock import FileLock

    if problem := _why_not(file):
        _go_on_without(file, problem, risk)
        yield
    else:
        with FileLock(file, timeout):
            yield


@contextmanager
def claiming(file: Path, wait: bool) -> Iterator[BinaryIO | None]:
    """Lock the file, and open it for appending. Without ``wait``, a taken one gives ``None``."""
    with file.open("ab", buffering=0) as opened, ExitStack() as held:
        is_ours = True
        try:
            import fcntl

            fcntl.flock(opened, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            held.callback(fcntl.flock, opened, fcntl.LOCK_UN)  # A forked child would keep it.
        except ImportError:  # Windows has one rank.
            pass
        except BlockingIOError:
            is_ours = False
        except OSError as error:
            _go_on_without(file, error.strerror, _REPEATED_WORK)
        yield opened if is_ours else None


def _go_on_without(file: Path, problem: str | None, risk: str) -> None:
    console.notice_once(f"Files in {file.parent} cannot be locked ({problem}), so {risk}.")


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
