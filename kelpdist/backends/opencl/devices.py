"""Finds the machine's OpenCL devices, and chooses one for a rank."""

import atexit
import functools
import os
import re
import shutil
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from kelpdist import comm, console, files
from kelpdist.backends.opencl.signals import keeping_handlers
from kelpdist.comm import cores
from kelpdist.errors import DeviceError

_VENDORS = Path("/etc/OpenCL/vendors")
_LOADER_VARIABLES = ("OCL_ICD_VENDORS", "OCL_ICD_FILENAMES", "OPENCL_VENDOR_PATH")
# What Linux shows of a GPU: NVIDIA's, AMD's, any with a render node, WSL's, ARM's and Qualcomm's.
_GPU_NODES = ("nvidiactl", "kfd", "dri/renderD*", "dxg", "mali*", "kgsl*")
# With these, a scheduler gives each rank a card of its own, and each calls it device 0.
_CARD_VARIABLES = (
    "CUDA_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
    "ZE_AFFINITY_MASK",
)
_INSTALL = (
    "Install your GPU's OpenCL driver, or PoCL, which computes on the processor: "
    "`apt install pocl-opencl-icd`"
)
_OLD_POCL = "a PoCL that is too old for this processor"
_surveying = threading.Lock()
_loaded_by: int | None = None


@dataclass(frozen=True)
class DeviceInfo:
    """What kelpdist needs to know of a device. Memory is in bytes."""

    number: int  # The K of "opencl:K".
    name: str
    platform: str
    driver: str
    kind: str  # "GPU", "CPU" or "other".
    float64: bool
    memory: int
    largest_buffer: int
    local_memory: int
    shares_host_memory: bool
    compute_units: int
    largest_group: int
    vector_floats: int
    has_fma: bool
    rounds_division: bool
    handle: Any = field(repr=False)

    def __str__(self) -> str:
        facts = [self.kind, self.platform, f"{self.memory / 2**30:.1f} GiB"]
        facts += [] if self.float64 else ["no float64"]
        return f"opencl:{self.number} ({self.name}; {', '.join(facts)})"


class Survey(NamedTuple):
    """The usable devices, GPUs first. If there is none, ``problem`` says where we looked."""

    devices: Sequence[DeviceInfo]
    problem: str | None = None


@functools.cache
def cache_folder() -> Path | None:
    """Where programs and tuning results are kept, or ``None`` if that cannot be written."""
    folder = files.cache_folder() / "opencl"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        console.notice_once(
            f"Cannot keep OpenCL programs in {folder} ({error.strerror or error}), so each start "
            "builds them anew. Set KELPDIST_CACHE to a folder that you can write."
        )
        return None
    return folder


@contextmanager
def _library_settings() -> Iterator[None]:
    """Left alone, PoCL takes all cores on every rank, and it and pyopencl need a writable home.

    Both read these only as they load. Processes that are started later must not inherit them.
    """
    world, mine = comm.started(), cores.allowed_cores()
    neighbours = world.neighbours_cores if world else [mine]
    threads = cores.fair_threads(mine, neighbours, cores.container_quota())
    if (folder := cache_folder()) is None:
        folder = Path(tempfile.mkdtemp(prefix="kelpdist-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    wanted = {"POCL_MAX_PTHREAD_COUNT": str(threads), "POCL_CACHE_DIR": str(folder / "pocl")}
    wanted["PYOPENCL_NO_CACHE"] = "1"
    added = {name: value for name, value in wanted.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            del os.environ[name]


def refuse_in_forked_child() -> None:
    """A driver's threads stay behind in the parent, and the child would wait for them forever."""
    if _loaded_by not in (None, os.getpid()):
        raise DeviceError(
            "A forked process cannot use OpenCL once its parent has, nor read variables that are "
            "on the device. Start it with multiprocessing's method 'spawn', or make this call in "
            "the parent."
        )


def survey() -> Survey:
    """Never raises, and never starts MPI."""
    with _surveying:
        return _survey()


@functools.cache
@_library_settings()
@keeping_handlers()
def _survey() -> Survey:
    global _loaded_by
    _loaded_by = os.getpid()
    try:
        import pyopencl as cl
    except (ImportError, OSError) as error:
        return Survey([], f"Cannot load pyopencl ({error}). Run `pip install pyopencl`.")
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        platforms = []
    handles, refusals = [], []
    for platform in platforms:
        try:
            found = [d for d in platform.get_devices() if d.available and d.compiler_available]
        except cl.Error:
            found = []
        if any(map(_is_pocl_on_unknown_processor, found)):
            refusals.append(_OLD_POCL)
        elif recent := list(filter(_compiles_opencl_1_2, found)):
            handles += recent
        else:
            refusals.append(platform.name.strip() + " (older than OpenCL 1.2)" * bool(found))
    if not handles:
        seen = f"no usable device on {', '.join(refusals)}" if refusals else "no OpenCL platform"
        fix = _INSTALL + " or `pip install 'pyopencl[pocl]'`" * (_OLD_POCL not in refusals)
        return Survey([], f"Found {seen}. Drivers are looked for in {_driver_lists()}. {fix}.")
    kinds: dict[int, str] = {cl.device_type.GPU: "GPU", cl.device_type.CPU: "CPU"}
    # A simulator claims to be of all kinds at once.
    kind = {d: kinds.get(d.type & ~cl.device_type.DEFAULT, "other") for d in handles}
    handles.sort(key=lambda d: (kind[d] != "GPU", bool(d.host_unified_memory)))
    return Survey([_describe(number, d, kind[d]) for number, d in enumerate(handles)])


def _is_pocl_on_unknown_processor(handle: Any) -> bool:
    """It lists the device, but fails every build. The PoCL of PyPI does so on AMD's Zen 5."""
    return "x86_64" in handle.version and handle.version.endswith("-generic")


def _compiles_opencl_1_2(handle: Any) -> bool:
    """Mesa's Clover offers a card as OpenCL 1.1, often beside the vendor's own driver."""
    return not re.match(r"OpenCL 1\.[01]\b", handle.version)


def _describe(number: int, handle: Any, kind: str) -> DeviceInfo:
    from pyopencl import device_fp_config

    floats = handle.single_fp_config
    return DeviceInfo(
        number=number,
        name=handle.name.strip(),
        platform=handle.platform.name.strip(),
        driver=f"{handle.platform.version.strip()}, {handle.driver_version.strip()}",
        kind=kind,
        float64="cl_khr_fp64" in handle.extensions.split(),
        memory=handle.global_mem_size,
        largest_buffer=handle.max_mem_alloc_size,
        local_memory=handle.local_mem_size,
        shares_host_memory=bool(handle.host_unified_memory),
        compute_units=handle.max_compute_units,
        largest_group=min(handle.max_work_group_size, handle.max_work_item_sizes[0]),
        vector_floats=handle.native_vector_width_float,
        has_fma=bool(floats & device_fp_config.FMA),
        rounds_division=bool(floats & device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT),
        handle=handle,
    )


def _driver_lists() -> str:
    chosen = [f"{name}={os.environ[name]}" for name in _LOADER_VARIABLES if os.environ.get(name)]
    return ", ".join(chosen or [str(_VENDORS)]) + " and pyopencl's own folder"


@functools.cache
def may_have_gpu() -> bool:
    """A look at a few folders, which spares most machines without a GPU the loading of OpenCL."""
    if sys.platform != "linux":
        return True
    lists = [_VENDORS, Path(sys.prefix, "etc/OpenCL/vendors")]
    has_driver = any(map(os.environ.get, _LOADER_VARIABLES)) or any(
        any(folder.glob("*.icd")) for folder in lists
    )
    return has_driver and any(any(Path("/dev").glob(node)) for node in _GPU_NODES)


def identity_of_gpu(info: DeviceInfo) -> str | None:
    visible = [os.environ.get(name) for name in _CARD_VARIABLES]
    return f"{info.number} of {visible}" if info.kind == "GPU" else None


def choose(number: int | None, local_rank: int) -> DeviceInfo:
    """Device ``number``; or, for ``None``, this rank's turn among the devices of the best sort."""
    devices, problem = survey()
    if problem:
        raise DeviceError(problem)
    if number is None:
        # Not an integrated GPU beside a card, nor one card again under a second driver.
        sorts = [(each.kind, each.platform, each.shares_host_memory) for each in devices]
        equals = [each for each, sort in zip(devices, sorts, strict=True) if sort == sorts[0]]
        return equals[local_rank % len(equals)]
    if number >= len(devices):
        raise DeviceError(
            f"There is no device opencl:{number}. The drivers in {_driver_lists()} offer "
            f"{', '.join(map(str, devices))}."
        )
    return devices[number]
