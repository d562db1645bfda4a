"""What the runtime asks of a back end."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from kelpdist.compiler.plan import Plan
from kelpdist.graph.dtypes import Array


@dataclass(frozen=True)
class Program:
    """A plan, ready to be replayed. Each list follows the plan's own order.

    The runtime fills ``feeds``, calls each phase and exchanges its ``messages``, and then copies
    ``results``. All of these are host arrays, so a device's phases include their own transfers.
    """

    feeds: Sequence[Array]
    phases: Sequence[Callable[[], None]]
    messages: Sequence[Sequence[Array]]
    results: Sequence[Array]


class Backend(Protocol):
    name: str

    def arithmetic(self) -> str:
        """Equal on two ranks only if the same plan on the same values gives the same bits."""

    def load(self, plan: Plan) -> Program:
        """Allocate, compile and bind. Programs of one back end may share scratch memory."""

    def release(self) -> None:
        """Let go of the scratch memory."""
