"""``kd.launch``: runs a Python function as a job on this machine. ``worker`` is the other end."""

import json
import linecache
import os
import signal
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from kelpdist import checks, comm
from kelpdist.comm import watchdog
from kelpdist.comm.cores import allowed_cores, container_quota
from kelpdist.errors import ArgumentError, RankError
from kelpdist.graph.graph import Graph
from kelpdist.launcher import worker
from kelpdist.launcher.hosts import Slot
from kelpdist.launcher.mpirun import find_mpirun, job_environment
from kelpdist.launcher.supervisor import Supervisor

T = TypeVar("T")

# The caller's module path comes first, since kelpdist itself may be found only through it.
_BOOT = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from kelpdist.launcher.worker import serve; serve(sys.argv[1])"
)


class RankTraceback(Exception):
    """The cause of an exception that came from a rank: it shows where that rank raised it."""


def launch(fn: Callable[[], T], n: int | None = None) -> T:
    """Run a function on new ranks on this machine, from a script or a notebook.

    The function and all that it refers to are copied to each rank with cloudpickle, through a
    temporary folder that only you can read, so load large data inside the function. The ranks
    start with the caller's working folder, ``sys.path``, ``sys.argv``, environment, seed and
    time-out, and what they change does not come back. What they print appears as they print it.

    If ranks raise exceptions, the job ends and the lowest rank's is raised here, with that rank's
    traceback as its cause. Ctrl-C, or a notebook's interrupt, stops the ranks as it does under
    ``kelpdist launch``, and then raises ``KeyboardInterrupt``.

    Args:
        fn: A function without arguments. To pass some, write ``lambda: train(0.01)``.
        n: The number of ranks; by default one for each core that this process may use.

    Returns:
        What ``fn`` returns on rank 0. A trained model cannot be copied back: return its weights,
        or save it to a file.
    """
    if not callable(fn):
        raise ArgumentError(
            f"kd.launch takes a function, got {type(fn).__name__}. Pass train, not train(); for "
            "arguments, pass lambda: train(...)."
        )
    ranks = usable_cores() if n is None else checks.whole_number("n", n)
    if worker.is_serving or comm.launcher.is_parallel():
        raise RankError(
            "kd.launch starts a job, but this process is a rank of one already. Call the function "
            "directly, or start the script without mpirun. In a module that the ranks import, put "
            'the call under `if __name__ == "__main__":`.'
        )
    mpirun = find_mpirun()
    # The folder is this user's alone, so no one else can read or replace what the ranks load.
    with Supervisor(mpirun) as supervisor, tempfile.TemporaryDirectory(prefix="kelpdist-") as name:
        folder = Path(name)
        _pack(fn, folder)
        command = [sys.executable, "-c", _BOOT, name, *map(os.path.abspath, sys.path)]
        line = mpirun.command(command, ranks, [Slot("localhost")] * ranks)
        status = supervisor.run(line, job_environment(), relay=True)
        if supervisor.stopped_by is None:
            return _outcome(folder, ranks, status)
    signal.raise_signal(supervisor.stopped_by)  # Now that all is tidy, it has its usual effect.
    raise RankError(f"The job was stopped by {supervisor.stopped_by.name}.")


def usable_cores() -> int:
    return max(1, int(min(len(allowed_cores()), container_quota())))


def _pack(fn: Callable[[], Any], folder: Path) -> None:
    # A notebook's cells are in no file. With their text, a rank's tracebacks can show them.
    cells = {
        name: entry[2]
        for name, entry in list(linecache.cache.items())
        if len(entry) == 4 and entry[1] is None and name != "<string>"
    }
    setting = worker.Setting(sys.argv, Graph().random.seed, watchdog.timeout(), cells)
    (folder / worker.SETTING).write_text(json.dumps(setting))
    try:
        worker.store(fn, folder / worker.FUNCTION)
    except OSError as error:
        raise RankError(
            f"Cannot write the function and its data to {folder.parent}: {error.strerror}. Name "
            "another folder in TMPDIR, or load the data inside the function."
        ) from None
    except Exception as error:
        raise ArgumentError(
            f"Cannot send the function to the ranks, as it refers to something that cannot be "
            f"copied ({error}). Make sessions, open files and the like inside the function."
        ) from error


def _outcome(folder: Path, ranks: int, status: int) -> Any:
    for rank in range(ranks):
        if (report := folder / worker.TRACEBACK.format(rank)).exists():
            text = json.loads(report.read_text())
            try:
                error = worker.load(folder / worker.EXCEPTION.format(rank))
            except Exception:  # Not every exception can be copied.
                error = RankError(f"Rank {rank} failed: {text['summary']}")
            raise error from RankTraceback(f"rank {rank} of {ranks}\n{text['whole'].rstrip()}")
    if status or not (folder / worker.RESULT).exists():
        raise RankError(
            f"The job ended with status {status}, and no rank raised an exception. A rank may have "
            "crashed, or been killed for lack of memory; see the output above."
        )
    return worker.load(folder / worker.RESULT)
