"""Worker processes, which load the coming batches while a step runs.

They are forked for one pass, as PyTorch's are, so they see the data set as it then is and need no
copy of it. They call neither MPI nor a back end, and leave without running exit handlers.

A task and its result lie in a file in memory, and the pipe carries only that file's number. So
neither side ever waits for the other to read, and a worker cannot die halfway through a message.
"""

import gc
import itertools
import os
import pickle
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any, NoReturn, TypeVar

from kelpdist.errors import DataError

T = TypeVar("T")
R = TypeVar("R")

_SECONDS_BETWEEN_CHECKS = 0.1
# They reach a whole job. The rank may go on for a step and save, and then ends its workers.
_SIGNALS_FOR_THE_RANK = ("SIGINT", "SIGTERM", "SIGUSR1")


class Failure:
    """An exception in a worker. The rank raises it where it would have met it by itself."""

    def __init__(self, error: BaseException) -> None:
        self._traceback = "".join(traceback.format_exception(error))
        try:
            self._error: BaseException = pickle.loads(pickle.dumps(error))
        except Exception:
            self._error = DataError(f"{type(error).__name__} in a loader's worker: {error}")

    def reraise(self) -> NoReturn:
        raise self._error from DataError(f"In a loader's worker:\n{self._traceback}")


def in_workers(
    function: Callable[[T], R], tasks: Iterable[T], count: int, prefetch_factor: int
) -> Generator[R | Failure, None, None]:
    """Each task's result, in order. ``prefetch_factor`` tasks a worker are taken in advance."""
    from threadpoolctl import ThreadpoolController

    if not hasattr(os, "fork"):
        raise DataError("Workers are forked, which Windows cannot do. Leave out num_workers.")
    openmp = ThreadpoolController().select(user_api="openmp")
    with ExitStack() as stack:
        slots = [stack.enter_context(_file_in_memory()) for _ in range(count * prefetch_factor)]
        workers = []
        for _ in range(count):
            workers.append(worker := _Worker(function, slots, openmp))
            stack.callback(worker.end)
        for worker in workers:  # Called first, so that all are dying at the same time.
            stack.callback(worker.kill)
        numbered, pending = zip(itertools.cycle(range(len(slots))), tasks), deque[int]()

        def hand_out() -> None:
            for slot, task in itertools.islice(numbered, len(slots) - len(pending)):
                _write(slots[slot], task)
                workers[slot % count].start_on(slot)
                pending.append(slot)

        hand_out()
        while pending:
            slot = pending.popleft()
            workers[slot % count].wait()
            result = _read(slots[slot])
            hand_out()
            yield result


class _Worker:
    def __init__(
        self, function: Callable[[Any], Any], slots: Sequence[IO[bytes]], openmp: Any
    ) -> None:
        from multiprocessing import Pipe

        self._pipe, theirs = Pipe()
        self._parent = os.getpid()
        self._status: int | None = None
        _flush()  # Or the worker would print the same again.
        positions = _positions_in_open_files()
        self._pid = os.fork()
        if self._pid:
            theirs.close()
            return
        try:
            self._pipe.close()
            _set_up(self._parent, positions, openmp)
            while True:
                _answer(function, slots[theirs.recv()])
                theirs.send(None)
        except (EOFError, ConnectionError):
            pass  # The rank is gone.
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def start_on(self, slot: int) -> None:
        with suppress(ConnectionError):  # `wait` will tell.
            self._pipe.send(slot)

    def wait(self) -> None:
        # Other processes may hold the pipe open, so its end is not the only sign of death.
        with suppress(EOFError, ConnectionError):
            while not self._pipe.poll(_SECONDS_BETWEEN_CHECKS):
                if self._has_ended(os.WNOHANG):
                    raise EOFError
            self._pipe.recv()
            return
        self._has_ended(0)
        status = self._status or 0
        how = f"exited ({status})"
        if status < 0:
            how = f"was killed by signal {-status} ({signal.strsignal(-status)})"
        fix = (
            "Memory may have run out: lower num_workers or prefetch_factor."
            if status == -signal.SIGKILL
            else "To find the cause, run with num_workers=0."
        )
        raise DataError(f"A worker of the loader (process {self._pid}) {how}. {fix}")

    def _has_ended(self, options: int) -> bool:
        try:
            if self._status is None and (ended := os.waitpid(self._pid, options))[0]:
                self._status = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:  # The program collects its children by itself.
            self._status = 0
        return self._status is not None

    def kill(self) -> None:
        if os.getpid() == self._parent and not self._has_ended(os.WNOHANG):
            os.kill(self._pid, signal.SIGKILL)

    def end(self) -> None:
        self.kill()
        self._pipe.close()
        self._has_ended(0)


def _set_up(parent: int, positions: dict[int, int], openmp: Any) -> None:
    gc.freeze()  # The rank's garbage is for the rank to finalize.
    for name in _SIGNALS_FOR_THE_RANK:
        signal.signal(getattr(signal, name), signal.SIG_IGN)
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    # A forked process shares each file's position, so workers would move it under each other.
    for descriptor, position in positions.items():
        with suppress(OSError):
            own = os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY)
            os.lseek(own, position, os.SEEK_SET)
            os.dup2(own, descriptor, inheritable=False)
            os.close(own)
    # OpenMP would wait for threads that a fork leaves behind.
    openmp.limit(limits=1)
    if (torch := sys.modules.get("torch")) is not None:
        torch.set_num_threads(1)


def _positions_in_open_files() -> dict[int, int]:
    """Of the plain files that are open for reading only."""
    import fcntl

    positions = {}
    for link in Path("/proc/self/fd").glob("*"):
        with suppress(OSError):
            descriptor = int(link.name)
            mode = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
            if mode == os.O_RDONLY and link.is_file():
                positions[descriptor] = os.lseek(descriptor, 0, os.SEEK_CUR)
    return positions


def _end_with(parent: int) -> NoReturn:
    while os.getppid() == parent:
        time.sleep(_SECONDS_BETWEEN_CHECKS)
    os._exit(1)


def _answer(function: Callable[[Any], Any], slot: IO[bytes]) -> None:
    try:
        _write(slot, function(_read(slot)))
    except (Exception, SystemExit) as error:
        _write(slot, Failure(error))
    _flush()


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, OSError, ValueError):
            stream.flush()


def _file_in_memory() -> IO[bytes]:
    if sys.platform == "linux":
        return open(os.memfd_create("kelpdist-batch"), "r+b", buffering=0)
    return tempfile.TemporaryFile(buffering=0)


def _write(slot: IO[bytes], value: Any) -> None:
    with open(slot.fileno(), "wb", closefd=False) as file:
        file.seek(0)
        pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)


def _read(slot: IO[bytes]) -> Any:
    with open(slot.fileno(), "rb", closefd=False) as file:
        file.seek(0)
        return pickle.load(file)
