"""What a plan is compiled for: one rank of a job, and what its device and its machine allow."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeAlias

from kelpdist.compiler.costs import Costs
from kelpdist.compiler.plan import SimpleStep

# How a weight's gradient is summed over the ranks. See `spmd/gathered_operands.py`.
Way: TypeAlias = Literal["cheapest", "reduce", "gather"]


class Tiling(NamedTuple):
    """A back end's request to have large steps cut into blocks of rows."""

    threads: int
    has_kernel: Callable[[SimpleStep], bool]  # Whether it can run this step on a block.
    unfolds: bool = False  # Whether its fast convolutions can read volumes in place.


@dataclass(frozen=True)
class Target:
    """The default is a single process that runs each step whole."""

    rank: int = 0
    # For each rank, the lowest rank on its machine.
    machines: Sequence[int] = (0,)
    # Whether all ranks get the same bits from the same operands. A GPU and a processor do not.
    alike: bool = True
    tiling: Tiling | None = None
    # Whether the device has kernels for attention, and loops that reduce rows. One that tiles has.
    fuses: bool = False
    # Whether the ranks of a machine can hold gradients and variables in shared memory.
    shares_memory: bool = False
    # Whether an all-reduce can cross the network while the device goes on computing.
    overlaps: bool = False
    # Whether large gradients travel as bfloat16.
    compresses: bool = False
    way: Way = "cheapest"
    costs: Costs = Costs()  # noqa: RUF009 (it is immutable)

    @property
    def size(self) -> int:
        return len(self.machines)

    @property
    def local_rank(self) -> int:
        return self.machines[: self.rank].count(self.machines[self.rank])

    @property
    def local_size(self) -> int:
        return self.machines.count(self.machines[self.rank])

    def is_neighbour(self, rank: int) -> bool:
        return self.machines[rank] == self.machines[self.rank]

    @property
    def machine_sizes(self) -> list[int]:
        return list(Counter(self.machines).values())

    @property
    def spans_machines(self) -> bool:
        return self.local_size < self.size

    def among(self, ranks: Sequence[int]) -> "Target":
        """As if the job had only these ranks, which are whole machines and include this one."""
        machines = [ranks.index(self.machines[rank]) for rank in ranks]
        return replace(self, rank=ranks.index(self.rank), machines=machines)


def ranks_by_machine(machines: Sequence[int]) -> list[list[int]]:
    found: dict[int, list[int]] = {}
    for rank, machine in enumerate(machines):
        found.setdefault(machine, []).append(rank)
    return list(found.values())


def receivers(machines: Sequence[int], neighbours: Sequence[int]) -> list[int]:
    """For each rank, the one of a machine's ranks that gets what it sends to that machine."""
    found = [0] * len(machines)
    for ranks in ranks_by_machine(machines):
        for local_rank, rank in enumerate(ranks):
            found[rank] = neighbours[local_rank % len(neighbours)]
    return found
