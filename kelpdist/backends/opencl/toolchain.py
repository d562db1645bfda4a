"""Builds kernels with a device's driver, and keeps them in memory and on disk."""

import threading
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import pyopencl as cl
import xxhash
from pyopencl.characterize import has_src_build_cache

from kelpdist import files, locks
from kelpdist.backends.codegen import header
from kelpdist.backends.interface import Unsupported
from kelpdist.backends.opencl.devices import DeviceInfo, cache_folder
from kelpdist.backends.opencl.launch import Style, kernel_file
from kelpdist.backends.opencl.signals import keeping_handlers

_CHECKSUM_BYTES = 16


class Toolchain:
    def __init__(self, context: cl.Context, info: DeviceInfo) -> None:
        self._context, self._info = context, info
        # No fast-math: NaN and infinity must survive. Subnormals count as zero, as on `cpu`.
        self._options = ["-cl-std=CL1.2", "-cl-denorms-are-zero", "-w"]
        self._options += ["-cl-fp32-correctly-rounded-divide-sqrt"] * info.rounds_division
        self._built: dict[str, tuple[cl.Program, str]] = {}
        self._lock = threading.Lock()

    def kernels(self, sources: Sequence[str]) -> list[tuple[cl.Program, str]]:
        """Each kernel's program and name. Those that are new are built together."""
        with self._lock:
            if new := sorted(set(sources).difference(self._built)):
                texts = (source.replace("KERNEL", f"kernel{n}") for n, source in enumerate(new))
                program = self._program("\n".join([*self._headers(), *texts]))
                self._built |= {each: (program, f"kernel{n}_entry") for n, each in enumerate(new)}
            return [self._built[source] for source in sources]

    def _headers(self) -> list[str]:
        info, style = self._info, Style.of(self._info)
        macros = {"RUN": style.run, "LANES": style.lanes, "HAS_FMA": int(info.has_fma)}
        macros |= {} if info.float64 else {"NO_FLOAT64": 1}
        return [
            *(f"#define {macro} {value}" for macro, value in macros.items()),
            kernel_file("prelude.h"),
            header("integer_pow.h"),
            header("threefry.h"),
            header("float_math.h") if style.in_loops else "",
            "" if info.float64 else kernel_file("double_float.h"),
        ]

    def _program(self, text: str) -> cl.Program:
        if (folder := cache_folder()) is None:
            return self._build(text)
        info = self._info
        identity = repr((text, self._options, info.name, info.platform, info.driver))
        path = folder / f"{xxhash.xxh3_128_hexdigest(identity.encode())}.bin"
        # The other ranks wait for the first, and then find its work.
        with locks.exclusively(path):
            if has_src_build_cache(info.handle):  # PoCL and NVIDIA keep their own.
                return self._build(text)
            if (program := self._load(path)) is None:
                program = self._build(text)
                with suppress(OSError), files.replacing(path) as temporary:
                    (binary,) = program.binaries
                    temporary.write_bytes(xxhash.xxh3_128_digest(binary) + binary)
            return program

    def _load(self, path: Path) -> cl.Program | None:
        """The program, if it is there, intact, and still to the driver's liking."""
        with suppress(OSError, cl.Error):
            stored = path.read_bytes()
            checksum, binary = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
            if checksum == xxhash.xxh3_128_digest(binary):
                return self._compiled(cl.Program(self._context, [self._info.handle], [binary]))
        return None

    def _build(self, text: str) -> cl.Program:
        try:
            program = cl.Program(self._context, text)
            return self._compiled(program)
        except cl.Error as error:
            lines = str(error).splitlines()
            errors = [line for line in lines if "error" in line.lower()] or lines
            complaint = " ".join(" ".join(errors).split())[:400].rstrip(".")
            raise Unsupported(
                f"The driver of {self._info} could not build {_kept(text)}: {complaint}"
            ) from None

    def _compiled(self, program: cl.Program) -> cl.Program:
        with keeping_handlers(), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Of the compiler's chatter, and of the next line.
            # Asking for a property makes pyopencl pass by its own cache, whose lock outlives a
            # killed rank.
            program.get_info(cl.program_info.NUM_DEVICES)
            return program.build(self._options)


def _kept(text: str) -> str:
    """Where a source that failed can be read."""
    if (folder := cache_folder()) is not None:
        path = folder / f"{xxhash.xxh3_128_hexdigest(text.encode())}.cl"
        with suppress(OSError):
            path.write_text(text, encoding="utf-8")
            return str(path)
    return "a step's kernels"
