"""One module a framework. Each has ``build(workload, seat)``, which returns a ``Trainer``."""

from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.workloads import Batch

Step = Callable[[Batch], float]


@dataclass(frozen=True)
class Seat:
    """One process's place in a contender."""

    variant: str
    rank: int  # 0 under mpirun, which numbers the ranks itself.
    ranks: int
    threads: int
    folder: str  # Private to the contender.
    interface: str | None = None  # The way to the other ranks, if some are on another host.


@dataclass(frozen=True)
class Trainer:
    step: Step  # From the global batch on the host to the loss before the update.
    versions: dict[str, str]
    checked_step: Step | None = None  # Stands in for ``step`` while losses are compared.
    time_factor: float = 1.0  # The time of one training step, in calls of ``step``.
