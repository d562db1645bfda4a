"""Shares a machine's cores among its ranks, so that their threads never fight over them."""

import math
import os
from collections.abc import Sequence

from kelpdist import cgroups

# A variable counts as the user's own choice only for a library that reads it.
_THREAD_VARIABLES = {
    "openblas": ("OPENBLAS_NUM_THREADS", "GOTO_NUM_THREADS", "OMP_NUM_THREADS"),
    "mkl": ("MKL_NUM_THREADS", "OMP_NUM_THREADS"),
    "blis": ("BLIS_NUM_THREADS", "OMP_NUM_THREADS"),
}
_share = 1


def allowed_cores() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def container_quota() -> float:
    """How many cores' worth of time the process's cgroups allow, whichever cores it sees."""
    quotas = [math.inf]
    for folder in cgroups.folders("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            words = " ".join(cgroups.text(folder / name) for name in names).split()
            if len(words) == 2 and all(map(str.isdecimal, words)):
                quotas.append(int(words[0]) / int(words[1]))
    return min(quotas)


def fair_threads(mine: set[int], neighbours: Sequence[set[int]], quota: float) -> int:
    """A rank's share of the cores. ``neighbours`` are the machine's ranks, this one included."""
    rivals = sum(not mine.isdisjoint(cores) for cores in neighbours)
    return max(1, int(min(len(mine) / max(rivals, 1), quota / len(neighbours))))


def limit_threads(neighbours: Sequence[set[int]]) -> None:
    """Only ever lowers a limit, so one that the user set through threadpoolctl stays."""
    from threadpoolctl import ThreadpoolController

    global _share
    _share = fair_threads(allowed_cores(), neighbours, container_quota())
    for library in ThreadpoolController().select(user_api="blas").lib_controllers:
        variables = _THREAD_VARIABLES.get(library.internal_api, ("OMP_NUM_THREADS",))
        if library.num_threads > _share and not any(map(os.environ.get, variables)):
            library.set_num_threads(_share)


def thread_count() -> int:
    """As many as numpy's BLAS has, so that one setting limits both; or else the rank's share."""
    from threadpoolctl import threadpool_info

    pools = (pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")
    requested = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, int(next(pools, requested if requested.isdecimal() else _share)))
