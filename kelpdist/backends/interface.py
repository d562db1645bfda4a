"""What the runtime asks of a back end."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from kelpdist.backends.precision import Precision
from kelpdist.comm.all_reduce import Adder
from kelpdist.compiler.plan import Buffer, Plan
from kelpdist.compiler.target import Tiling
from kelpdist.errors import DeviceError
from kelpdist.graph.dtypes import Array, DType
from kelpdist.memory.storage import Residency, Storage
from kelpdist.ops import Variable


@dataclass(frozen=True)
class Program:
    """A plan, ready to be replayed. Each list follows the plan's own order.

    The runtime fills ``feeds``, calls each phase and sends its ``messages``, and then copies
    ``results``. All of these are host arrays, so a device's phases include their own transfers.
    """

    feeds: Sequence[Array]
    phases: Sequence[Callable[[], None]]
    messages: Sequence[Sequence[Array]]
    results: Sequence[Array]


class Neighbours(NamedTuple):
    """What a plan needs that shares memory with the other ranks of its machine."""

    arena: Array
    stuck_in_update: Array  # One word, which a barrier amid the commits sets if it times out.
    failures: Array  # Two words: whether this rank has failed, and whether any has.
    waited: Array  # One word, to which barriers add their microseconds.
    # Calls its argument again and again until that succeeds, or the job's time-out has passed.
    wait_until: Callable[[Callable[[], bool]], None]


class FailedTogether(Exception):
    """All ranks of a machine have left a phase at one barrier, since one of them had failed."""

    def __init__(self, mine: Exception | None) -> None:
        self.mine = mine


class Unsupported(DeviceError):
    """A device cannot load a step, which ``cpu`` could run."""

    def __init__(self, problem: str, advice: str = "Update the driver, or use") -> None:
        super().__init__(f"{problem}. {advice} the device 'cpu'.")
        self.problem = problem


class Backend(Protocol):
    name: str
    # Whether ``cpu`` may take over from it, as it may from a GPU that ``auto`` chose.
    yields_to_cpu: bool
    gpu: str | None  # Equal on two ranks of a machine that use the same one.
    precision: Precision
    # These two go into the `Target`.
    tiling: Tiling | None
    fuses: bool

    def arithmetic(self) -> str:
        """Equal on two ranks only if the same plan on the same values gives the same bits.

        A plan that calls LAPACK needs an equal ``host.numpy_arithmetic()`` as well.
        """

    def is_faster_in_bfloat16(self) -> bool:
        """Whether it has instructions for that precision. If not, it only rounds the same way."""

    def load(self, plan: Plan, neighbours: Neighbours | None = None) -> Program:
        """Allocate, compile and bind. Programs of one back end may share scratch memory."""

    def adder(self, dtype: DType) -> Adder:
        """Adds vectors in host memory, to the same bits as a step would if it can."""

    def release(self) -> None:
        """Let go of the scratch memory."""


def residency_of(plan: Plan, place: Hashable) -> Residency:
    """The variables that this plan reads and writes, which must be current at this place."""

    def storages(buffers: Iterable[Buffer]) -> list[Storage]:
        return [each.owner.storage for each in buffers if isinstance(each.owner, Variable)]

    read, written = plan.summary.read, plan.summary.written
    shared = storages(buffer for buffer in written if buffer.shared)
    return Residency(place, storages(read), storages(written), shared)
