"""Builds kernels with the system's C compiler, and keeps them in memory and on disk."""

import atexit
import ctypes
import functools
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO

from kelpdist import console, files, forks
from kelpdist.backends.codegen import ceiling, header
from kelpdist.backends.host import processor
from kelpdist.backends.native.kernel_cache import KernelCache, digest
from kelpdist.backends.native.launch import STANDALONE, kernel_file, template
from kelpdist.comm.cores import allowed_cores, container_quota
from kelpdist.errors import DeviceError

# No fast-math, which is the default of Intel's icx: NaN and infinity must survive. No contraction
# either, so that an element comes out the same under any compiler, in a vector or in a scalar tail.
_FLAGS = [
    *("-std=gnu11", "-O3", "-w", "-shared", "-fPIC", "-pthread", "-fwrapv"),
    *("-fno-fast-math", "-fno-math-errno", "-fno-trapping-math", "-ffp-contract=off"),
]
# On ARM, gcc's early scheduling makes a matrix product's tile run out of registers.
_PROCESSOR_FLAGS = {
    "x86_64": ["-march=native", "-mprefer-vector-width=512"],
    "aarch64": ["-mcpu=native", "-fno-schedule-insns"],
}
_SHARED_HEADERS = ("float_math.h", "integer_pow.h", "threefry.h")
_MATH_HEADERS = ("double_math.h", "trigonometry.h", "vector_math.h")
# Build time goes with a source's length. With this many characters to a library, starting the
# compiler takes a tenth of it.
_LIBRARY_CHARACTERS = 16_000
# With more, all would wait for the longest kernel.
_MOST_COMPILERS = 8
# What each bit of the report of self_test.c stands for.
_FAILURES = (
    "reorders sums or keeps extra digits",
    "fuses products with sums",
    "assumes that there is no NaN or infinity",
    "ignores the sign of zero",
    "rounds quotients or functions differently",
    "changes the floating-point mode of the whole process",
)


def find_toolchain() -> "Toolchain":
    chosen = os.environ.get("CC")
    try:
        commands = [shlex.split(chosen)] if chosen else [["cc"], ["gcc"], ["clang"]]
    except ValueError:  # An unclosed quote.
        commands = []
    for command in commands:
        if command and (program := shutil.which(command[0])):
            folder = files.cache_folder() / "kernels"
            return _toolchain((program, *command[1:]), folder, _extra_flags())
    looked_for = f"CC={chosen}" if chosen else "cc, gcc or clang"
    raise DeviceError(f"Found no C compiler ({looked_for}). Install one, or name it in CC.")


def _extra_flags() -> tuple[str, ...]:
    text = os.environ.get("KELPDIST_CFLAGS", "")
    try:
        return tuple(shlex.split(text))
    except ValueError:
        raise DeviceError(f"KELPDIST_CFLAGS={text} has an unclosed quote. Close it.") from None


class Toolchain:
    def __init__(
        self, compiler: tuple[str, ...], folder: Path, extra_flags: tuple[str, ...] = ()
    ) -> None:
        for_processor = _PROCESSOR_FLAGS.get(platform.machine(), [])
        self.command = [*compiler, *_FLAGS, *for_processor, *extra_flags]
        identity = library_text([]), self.command, os.path.realpath(compiler[0]), processor()
        self._cache = KernelCache(folder, repr(identity))
        self._built: dict[str, int] = {}
        self._renew_lock()
        forks.in_child(self._renew_lock)  # The thread that holds it may have stayed behind.
        self._report: int | None = None
        self.compilations = 0

    def _renew_lock(self) -> None:
        self._lock = threading.Lock()

    def check_arithmetic(self) -> bool:
        """Refuse a compiler that rounds in its own way. Returns whether its code uses FMA.

        Call this before loading any other kernel, as it undoes what loading did to the process.
        """
        (entry,) = self.addresses([template("self_test")])
        if self._report is None:
            self._report = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(entry)(None)
        if failures := [text for bit, text in enumerate(_FAILURES) if self._report >> bit & 1]:
            raise DeviceError(
                f"{self.command[0]} fails the arithmetic self-test: its code "
                f"{'; '.join(failures)}. Take options such as -ffast-math out of CC and "
                "KELPDIST_CFLAGS, or name another compiler in CC."
            )
        return bool(self._report >> len(_FAILURES))

    def addresses(self, sources: Sequence[str]) -> list[int]:
        """The entry point of each kernel. Those that are new are built together."""
        with self._lock:
            if new := sorted(set(sources).difference(self._built)):
                self._load_from_any_folder(new)
            return [self._built[source] for source in sources]

    def _load_from_any_folder(self, sources: list[str]) -> None:
        try:
            self._load_or_build(sources)
            return
        except OSError as error:
            console.notice_once(
                f"Cannot keep compiled kernels in {self._cache.folder} "
                f"({error.strerror or error}), so each start builds them anew. "
                "Set KELPDIST_CACHE to a folder that you can write."
            )
        folder = self._cache.folder = Path(tempfile.mkdtemp(prefix="kelpdist-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        try:
            self._load_or_build(sources)
        except OSError as error:
            raise DeviceError(f"Cannot build or load kernels in {folder}: {error}.") from None

    def _load_or_build(self, sources: list[str]) -> None:
        """Only this thread loads, since the self-test watches its floating-point mode."""
        while missing := self._load_cached(sources):
            for source, library in self._build_unclaimed(missing).items():
                self._load(source, library)
            if sources := self._load_cached(missing):
                with self._cache.claim(sources[0], wait=True):
                    pass  # Its builder has finished, or has died and left it to us.

    def _load_cached(self, sources: list[str]) -> list[str]:
        """Returns those that are still missing."""
        for source in sources:
            if source not in self._built and (library := self._cache.find(source)):
                try:
                    self._load(source, library)
                except OSError:
                    self._cache.reject(library)
        return [source for source in sources if source not in self._built]

    def _load(self, source: str, library: Path) -> None:
        entry = ctypes.CDLL(str(library))[_symbol(source)]
        self._built[source] = ctypes.cast(entry, ctypes.c_void_p).value or 0

    def _build_unclaimed(self, sources: list[str]) -> dict[str, Path]:
        """Build those that no other process is building, longest first, on all allowed cores.

        A kernel is claimed only when a core is free for it, so ranks divide the work evenly.
        """
        queue = deque(sorted(sources, key=lambda each: (STANDALONE not in each, -len(each))))
        built: dict[str, Path] = {}

        def work() -> None:
            try:
                while queue:
                    with ExitStack() as claims:
                        if entries := self._claim_a_library(queue, claims):
                            library = self._compile(library_text(list(entries)))
                            self._cache.record(library, entries.values())
                            built.update(dict.fromkeys(entries, library))
            finally:
                queue.clear()  # After an error or an interrupt, the other threads stop too.

        alone = sum(STANDALONE in source for source in sources)
        shared = sum(len(source) for source in sources if STANDALONE not in source)
        libraries = alone + ceiling(shared, _LIBRARY_CHARACTERS)
        threads = int(min(libraries, len(allowed_cores()), container_quota(), _MOST_COMPILERS))
        _on_threads(work, threads)
        return built

    def _claim_a_library(self, queue: deque[str], claims: ExitStack) -> dict[str, BinaryIO]:
        """The next kernels to build together, with their entries in the cache."""
        entries: dict[str, BinaryIO] = {}
        with suppress(IndexError):  # The queue has run out.
            while sum(map(len, entries)) < _LIBRARY_CHARACTERS:
                with ExitStack() as claim:
                    entry = claim.enter_context(self._cache.claim(source := queue.popleft()))
                    if entry is not None and not self._cache.find(source):
                        entries[source] = entry
                        claims.push(claim.pop_all())
                        if STANDALONE in source:
                            break
        return entries

    def _compile(self, text: str) -> Path:
        source, library = self._cache.path(text, ".c"), self._cache.path(text, ".so")
        with files.replacing(source) as temporary:
            temporary.write_text(text, encoding="utf-8")
        with files.replacing(library) as temporary:
            command = [*self.command, str(source), "-o", str(temporary), "-lm"]
            done = subprocess.run(command, capture_output=True, text=True, errors="replace")
            self.compilations += 1
            if done.returncode:
                complaint = " ".join(done.stderr.split())[:400]
                raise DeviceError(
                    f"{self.command[0]} could not build {source}: {complaint} "
                    "Name another compiler in CC, or use the device 'numpy'."
                )
        return library


_toolchain = functools.cache(Toolchain)


def _on_threads(work: Callable[[], None], count: int) -> None:
    """This thread is one of them. An executor would refuse once the main thread has ended."""
    others, errors = list[threading.Thread](), list[Exception]()

    def reporting() -> None:
        try:
            work()
        except Exception as error:
            errors.append(error)

    with suppress(RuntimeError):  # No more threads are allowed.
        for _ in range(count - 1):
            (thread := threading.Thread(target=reporting)).start()
            others.append(thread)
    try:
        work()
    finally:
        for thread in others:
            thread.join()
    if errors:
        raise errors[0]


def library_text(sources: Sequence[str]) -> str:
    kernels = (source.replace("KERNEL", _symbol(source)) for source in sources)
    headers = [kernel_file("prelude.h"), *map(header, _SHARED_HEADERS)]
    return "\n".join([*headers, *map(kernel_file, _MATH_HEADERS), *kernels])


def _symbol(source: str) -> str:
    return f"kernel_{digest(source)[:16]}"
