"""Turns a lack of memory into one clear error.

Linux grants nearly any allocation, and later kills the process that fills it, without a word. So
large allocations are first held against what the machine and the process's cgroups have left.
"""

import gc
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kelpdist import cgroups
from kelpdist.errors import OutOfMemoryError

MEMINFO = Path("/proc/meminfo")
ADVICE = "Use a smaller batch or model, or fewer ranks on each machine, or ask for more memory."
_SMALLEST_CHECKED = 2**22
_WORTH_COLLECTING_BYTES = 2**25
# For cgroup v2 and v1: the file of the limit, and the counters of what cannot be evicted.
_LIMITS = {
    "memory.max": ("anon", "shmem"),
    "memory.limit_in_bytes": ("total_rss", "total_shmem"),
}

_allocated_since_collection = 0


def available_bytes() -> float:
    """An upper bound, so that nothing is refused which would have fitted: caches count as free."""
    kibibytes = cgroups.counters(MEMINFO)
    if "MemTotal" not in kibibytes:
        return math.inf
    rooms = [1024 * (kibibytes["MemTotal"] - _total(kibibytes, "AnonPages", "Shmem"))]
    for folder in cgroups.folders("memory"):
        for file, held in _LIMITS.items():
            if (limit := cgroups.text(folder / file).strip()).isdecimal():
                rooms.append(int(limit) - _total(cgroups.counters(folder / "memory.stat"), *held))
    return max(0, min(rooms)) + 1024 * _total(kibibytes, "SwapFree")


@contextmanager
def allocating(nbytes: int, purpose: str, advice: str = ADVICE) -> Iterator[None]:
    """Around the allocation of memory that will be filled. ``purpose`` begins a sentence."""

    def refusal(reason: str) -> OutOfMemoryError:
        return OutOfMemoryError(
            f"Out of memory. {purpose} needs {amount(nbytes)}, {reason}. {advice}"
        )

    global _allocated_since_collection
    _allocated_since_collection += nbytes
    if nbytes >= _SMALLEST_CHECKED and nbytes > available_bytes():
        gc.collect()  # A discarded graph is a cycle, which holds on to its variables.
        if nbytes > (left := available_bytes()):
            raise refusal(f"and only {amount(left)} is left")
    try:
        yield
    except MemoryError:
        raise refusal("which is not available") from None


def collect_garbage_if_worthwhile() -> None:
    """Python counts objects and not their bytes, so it lets large cycles lie for long."""
    global _allocated_since_collection
    if _allocated_since_collection >= _WORTH_COLLECTING_BYTES:
        _allocated_since_collection = 0
        gc.collect()


def explained(error: MemoryError) -> OutOfMemoryError:
    """For an allocation that failed anywhere else."""
    if isinstance(error, OutOfMemoryError):
        return error
    cause = f" ({error})" if str(error) else ""
    return OutOfMemoryError(f"Out of memory{cause}. {ADVICE}")


@contextmanager
def explaining() -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise explained(error).with_traceback(error.__traceback__) from None


def amount(nbytes: float) -> str:
    return f"{nbytes / 2**30:.1f} GiB" if nbytes >= 2**30 else f"{math.ceil(nbytes / 2**20)} MiB"


def _total(counters: dict[str, int], *names: str) -> int:
    return sum(counters.get(name, 0) for name in names)
