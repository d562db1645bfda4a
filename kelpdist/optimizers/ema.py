"""Exponential moving averages of the weights that an optimizer trains."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from kelpdist import checks, ops
from kelpdist.graph.tensor import Tensor
from kelpdist.ops import Variable

if TYPE_CHECKING:
    from kelpdist.optimizers.optimizer import Optimizer

_SLOT = "ema"


class WeightAverages:
    def __init__(self, optimizer: Optimizer, momentum: float, overwrite_frequency: int | None):
        self._optimizer, self.momentum = optimizer, checks.fraction("ema_momentum", momentum)
        if overwrite_frequency is not None:
            checks.whole_number("ema_overwrite_frequency", overwrite_frequency)
        self.overwrite_frequency = overwrite_frequency

    def _has_begun(self, variable: Variable) -> Variable:
        """A variable that is thawed later begins later."""
        return self._optimizer._scalar(f"{variable.name}/{_SLOT}_has_begun")

    def updates(self, variable: Variable, new: Tensor) -> dict[Variable, Tensor]:
        slot, has_begun = self._optimizer.slot(variable, _SLOT), self._has_begun(variable)
        average = ops.where(has_begun > 0, slot + (new - slot) * (1 - self.momentum), new)
        if self.overwrite_frequency:
            is_due = ops.equal((self._optimizer.iterations + 1) % self.overwrite_frequency, 0)
            new = ops.where(is_due, average, new)
        return {variable: new, slot: average, has_begun: ops.ones_like(has_begun)}

    def of(self, variables: Iterable[Variable]) -> dict[Variable, Variable]:
        """The average of each variable that has taken a step."""
        slots = self._optimizer._slots
        averaged = (variable for variable in variables if (variable, _SLOT) in slots)
        return {v: slots[v, _SLOT] for v in averaged if self._has_begun(v).numpy()}
