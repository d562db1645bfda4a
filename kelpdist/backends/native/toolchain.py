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
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import xxhash

from kelpdist import console, files, forks, locks
from kelpdist.backends.codegen import header
from kelpdist.backends.host import processor
from kelpdist.backends.native.launch import STANDALONE, kernel_file, template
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
        self._folder = folder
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
                groups = [[source] for source in new if STANDALONE in source]
                groups += filter(None, [[source for source in new if STANDALONE not in source]])
                libraries = self._libraries([library_text(group) for group in groups])
                for group, library in zip(groups, libraries, strict=True):
                    for number, source in enumerate(group):
                        entry = ctypes.cast(library[f"kernel{number}"], ctypes.c_void_p)
                        self._built[source] = entry.value or 0
            return [self._built[source] for source in sources]

    def _libraries(self, texts: list[str]) -> list[ctypes.CDLL]:
        try:
            return self._load_or_build(texts)
        except OSError as error:
            console.notice_once(
                f"Cannot keep compiled kernels in {self._folder} ({error.strerror or error}), so "
                "each start builds them anew. Set KELPDIST_CACHE to a folder that you can write."
            )
        self._folder = Path(tempfile.mkdtemp(prefix="kelpdist-"))
        atexit.register(shutil.rmtree, self._folder, ignore_errors=True)
        try:
            return self._load_or_build(texts)
        except OSError as error:
            raise DeviceError(f"Cannot build or load kernels in {self._folder}: {error}.") from None

    def _load_or_build(self, texts: list[str]) -> list[ctypes.CDLL]:
        found = [_load(self._path(text)) for text in texts]
        if missing := [text for text, library in zip(texts, found, strict=True) if not library]:
            with ThreadPoolExecutor(len(missing)) as compilers:
                others = compilers.map(self._build, missing[1:])
                # The self-test must be loaded by this thread, whose floating-point mode it watches.
                built = iter([self._build(missing[0]), *others])
        return [library or next(built) for library in found]

    def _path(self, text: str) -> Path:
        identity = repr((text, self.command, os.path.realpath(self.command[0]), processor()))
        return self._folder / f"{xxhash.xxh3_128_hexdigest(identity.encode())}.so"

    def _build(self, text: str) -> ctypes.CDLL:
        path = self._path(text)
        path.parent.mkdir(parents=True, exist_ok=True)
        with locks.exclusively(path):
            if (library := _load(path)) is not None:  # Another rank was first.
                return library
            source = path.with_suffix(".c")
            with files.replacing(source) as temporary:
                temporary.write_text(text, encoding="utf-8")
            with files.replacing(path) as temporary:
                command = [*self.command, str(source), "-o", str(temporary), "-lm"]
                done = subprocess.run(command, capture_output=True, text=True, errors="replace")
                self.compilations += 1
                if done.returncode:
                    complaint = " ".join(done.stderr.split())[:400]
                    raise DeviceError(
                        f"{self.command[0]} could not build {source}: {complaint} "
                        "Name another compiler in CC, or use the device 'numpy'."
                    )
            with files.replacing(_checksum_file(path)) as temporary:
                temporary.write_bytes(_checksum(path))
        return ctypes.CDLL(str(path))


_toolchain = functools.cache(Toolchain)


def library_text(sources: Sequence[str]) -> str:
    kernels = (source.replace("KERNEL", f"kernel{n}") for n, source in enumerate(sources))
    headers = [kernel_file("prelude.h"), *map(header, _SHARED_HEADERS)]
    return "\n".join([*headers, *map(kernel_file, _MATH_HEADERS), *kernels])


def _checksum(library: Path) -> bytes:
    return xxhash.xxh3_128_hexdigest(library.read_bytes()).encode()


def _checksum_file(library: Path) -> Path:
    return library.with_suffix(".xxh128")


def _load(path: Path) -> ctypes.CDLL | None:
    """The library, if it is there and intact. Loading a truncated one would kill the process."""
    try:
        intact = _checksum_file(path).read_bytes() == _checksum(path)
        return ctypes.CDLL(str(path)) if intact else None
    except OSError:
        return None
