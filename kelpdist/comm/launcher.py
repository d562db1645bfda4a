"""What a launcher such as mpirun or srun tells a process through its environment."""

import os
import sys
from typing import NamedTuple


class Position(NamedTuple):
    rank: int
    size: int


# The most specific first: mpirun inside a SLURM job inherits SLURM's variables.
_VARIABLES = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
_RANK_ONLY = ("PMIX_RANK", "PALS_RANKID", "PMI_ID")


def position() -> Position | None:
    for rank, size in _VARIABLES:
        if os.environ.get(rank, "").isdigit() and os.environ.get(size, "").isdigit():
            return Position(int(os.environ[rank]), int(os.environ[size]))
    return None


def is_parallel() -> bool:
    """Whether there may be other ranks. If not, MPI is never loaded."""
    if (told := position()) is not None:
        return told.size > 1
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is not None and mpi.Is_initialized() and not mpi.Is_finalized():
        return bool(mpi.COMM_WORLD.size > 1)
    return any(name in os.environ for name in _RANK_ONLY)
