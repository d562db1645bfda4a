"""The checks of ``kelpdist doctor``, run on each rank. No check talks to another rank."""

import enum
import os
import platform
import shutil
import socket
import sys
import tempfile
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from kelpdist import files
from kelpdist.backends import open_device
from kelpdist.comm import cores
from kelpdist.errors import KelpError
from kelpdist.launcher import mpirun
from kelpdist.version import __version__

_LITTLE_SHARED_MEMORY = 128 * 2**20


class Level(enum.IntEnum):
    FINE = 0
    WARNING = 1  # Training works, but is slower or can do less than it might.
    FAULT = 2


class Finding(NamedTuple):
    topic: str
    text: str
    level: int = Level.FINE
    fix: str = ""


def examine(neighbours_cores: Sequence[set[int]], is_in_job: bool) -> list[Finding]:
    versions = f"{__version__}, Python {platform.python_version()}, numpy {np.__version__}"
    return [
        Finding("host", socket.gethostname()),
        Finding("kelpdist", versions),
        *_mpi(is_in_job),
        *_shared_memory(),
        _binding(neighbours_cores),
        _threads(neighbours_cores),
        _blas(),
        _compiler(),
        _cache(),
        *_opencl(),
        *_device(),
    ]


def _mpi(is_in_job: bool) -> Iterator[Finding]:
    from kelpdist.comm.mpi import load_mpi

    try:
        about = load_mpi().Get_library_version()
    except KelpError as error:
        fix = (
            "One process trains without it. For more, load your cluster's MPI module, or run "
            "`pip install mpich`."
        )
        reason = str(error.__context__ or error).splitlines()[0]
        yield Finding("MPI library", f"none ({reason})", Level.WARNING, fix)
        return
    name = " ".join(about.replace("Version:", "").partition(",")[0].splitlines()[0].split())
    yield Finding("MPI library", name.strip("\0"))
    if not is_in_job:  # In a running job, the launcher evidently works.
        yield from _launchers(is_open_mpi=mpirun.family_of(about) == mpirun.OPEN_MPI)


def _launchers(is_open_mpi: bool) -> Iterator[Finding]:
    try:
        ours = mpirun.find_mpirun()
    except KelpError as error:
        yield Finding("launcher", "none that `kelpdist launch` can use", Level.WARNING, str(error))
        return
    text = f"{ours.program} ({ours.family} {ours.version})"
    if (ours.family == mpirun.OPEN_MPI) != is_open_mpi:
        fix = (
            "It belongs to another MPI than the library. Put the library's own mpirun first on "
            "PATH, or point MPI4PY_LIBMPI at this launcher's library."
        )
        yield Finding("launcher", text, Level.FAULT, fix)
        return
    yield Finding("launcher", text)
    if (plain := shutil.which("mpirun")) and not os.path.samefile(plain, ours.program):
        try:
            fits = mpirun.identify(plain).family == ours.family
        except KelpError:
            fits = False
        if not fits:
            fix = f"Use `kelpdist launch`, or put {os.path.dirname(ours.program)} first on PATH."
            yield Finding(
                "launcher", f"the mpirun on PATH, {plain}, is another MPI's", Level.WARNING, fix
            )


def _shared_memory() -> Iterator[Finding]:
    if os.path.isdir("/dev/shm") and shutil.disk_usage("/dev/shm").free < _LITTLE_SHARED_MEMORY:
        fix = "MPI needs some for each rank. Free some, or give Docker --shm-size=1g."
        text = f"under {_LITTLE_SHARED_MEMORY >> 20} MiB free"
        yield Finding("/dev/shm", text, Level.WARNING, fix)


def _binding(neighbours: Sequence[set[int]]) -> Finding:
    mine, quota = cores.allowed_cores(), cores.container_quota()
    is_bound = len(mine) < (os.cpu_count() or 1)
    text = f"to core{'s' * (len(mine) > 1)} {spans(sorted(mine))} of" if is_bound else "none, on"
    text += f" {os.cpu_count()}" + " cores" * (not is_bound)
    text += f", with a quota of {quota:g}" if quota < len(mine) else ""
    usable = max(1, min(len(set().union(*neighbours)), quota))
    if len(neighbours) > usable:
        fix = (
            f"{len(neighbours)} ranks take turns on {usable:g} of this host's cores. Start no more "
            "ranks than that, or give them more cores."
        )
        return Finding("binding", text, Level.WARNING, fix)
    return Finding("binding", text)


def _threads(neighbours: Sequence[set[int]]) -> Finding:
    threads = cores.thread_count()
    fair = cores.fair_threads(cores.allowed_cores(), neighbours, cores.container_quota())
    chosen = [name for name in os.environ if name.endswith("_NUM_THREADS")]
    if threads == fair or not chosen:
        return Finding("threads", str(threads))
    harm = "Threads fight over the cores" if threads > fair else "Cores lie idle"
    fix = f"{harm}. Unset {' and '.join(sorted(chosen))}, and kelpdist shares them out."
    return Finding("threads", f"{threads}, where a rank's share is {fair}", Level.WARNING, fix)


def _blas() -> Finding:
    """Only the device `numpy` multiplies with it."""
    from threadpoolctl import threadpool_info

    pool = next((pool for pool in threadpool_info() if pool["user_api"] == "blas"), None)
    if pool is None:
        built = np.show_config("dicts")["Build Dependencies"]["blas"]
        return Finding("BLAS", built.get("name", "none"))
    return Finding("BLAS", f"{pool['internal_api']} {pool['version']}")


def _compiler() -> Finding:
    from kelpdist.backends.native.toolchain import find_toolchain

    try:
        return Finding("C compiler", find_toolchain().command[0])
    except KelpError as error:
        return Finding(
            "C compiler", "none, so `cpu` is as slow as `numpy`", Level.WARNING, str(error)
        )


def _cache() -> Finding:
    folder = files.cache_folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        fix = "Each start compiles anew. Set KELPDIST_CACHE to a folder that you can write."
        return Finding("cache", f"{folder} ({error.strerror})", Level.WARNING, fix)
    return Finding("cache", str(folder))


def _opencl() -> Iterator[Finding]:
    from kelpdist.backends.opencl.devices import may_have_gpu, survey

    devices, problem = survey()
    if problem:
        level = Level.WARNING if sys.platform == "linux" and may_have_gpu() else Level.FINE
        yield Finding("OpenCL", "no device; only a GPU needs one", level, problem)
    for device in devices:
        yield Finding("OpenCL", str(device))


def _device() -> list[Finding]:
    try:
        is_faster = (backend := open_device("auto")).is_faster_in_bfloat16()
    except KelpError as error:
        return [Finding("device", "`auto` cannot be opened", Level.FAULT, str(error))]
    bfloat16 = "by AVX512-BF16" if is_faster else "emulated, so no faster than float32"
    return [Finding("device", f"`auto` means {backend.name}"), Finding("bfloat16", bfloat16)]


def spans(numbers: Sequence[int]) -> str:
    """Sorted numbers, as in 0-3,8."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and runs[-1][-1] == number - 1:
            runs[-1][1:] = [number]
        else:
            runs.append([number])
    return ",".join("-".join(map(str, run)) for run in runs)
