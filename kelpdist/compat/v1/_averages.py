"""``tf.train.ExponentialMovingAverage``."""

from collections.abc import Iterable
from typing import Any

from kelpdist import ops
from kelpdist.compat.v1._arguments import refuse
from kelpdist.compat.v1._control import pending_assignments
from kelpdist.compat.v1._state import GraphKeys, add_to_collection
from kelpdist.compat.v1._variables import (
    Variable,
    global_variables,
    moving_average_variables,
    trainable_variables,
)
from kelpdist.graph.graph import name_scope
from kelpdist.graph.tensor import Tensor


class ExponentialMovingAverage:
    """Keeps a shadow of each tensor, which starts at a variable's own value, or else at 0."""

    def __init__(
        self,
        decay: Any,
        num_updates: Any = None,
        zero_debias: bool = False,
        name: str = "ExponentialMovingAverage",
    ) -> None:
        refuse("ExponentialMovingAverage", zero_debias=zero_debias)
        self._decay, self._num_updates, self.name = decay, num_updates, name
        self._averages: dict[Tensor, ops.Variable] = {}

    def apply(self, var_list: Iterable[Tensor] | None = None) -> Tensor:
        """Under ``control_dependencies([train])``, it averages what that step has made."""
        latest, updates = pending_assignments(), []
        decay = ops.cast(self._decay, "float32")
        if self._num_updates is not None:
            count = ops.cast(latest.get(self._num_updates, self._num_updates), "float32")
            decay = ops.minimum(decay, (1 + count) / (10 + count))
        for each in trainable_variables() if var_list is None else var_list:
            shadow = self._shadow_of(each)
            change = (shadow - latest.get(each, each)) * ops.cast(1 - decay, each.dtype)
            updates.append(ops.assign_sub(shadow, change))
        return ops.group(updates, name=self.name)

    def _shadow_of(self, x: Tensor) -> ops.Variable:
        if x not in self._averages:
            is_variable = isinstance(x, ops.Variable)
            initial = x if is_variable else ops.zeros(x.sizes, x.dtype)
            with name_scope(""):
                self._averages[x] = Variable(initial, False, name=self.average_name(x))
            if is_variable:
                add_to_collection(GraphKeys.MOVING_AVERAGE_VARIABLES, x)
        return self._averages[x]

    def average(self, var: Tensor) -> ops.Variable | None:
        return self._averages.get(var)

    def average_name(self, var: Tensor) -> str:
        return self._averages[var].name if var in self._averages else f"{var.name}/{self.name}"

    def variables_to_restore(
        self, moving_avg_variables: Iterable[ops.Variable] | None = None
    ) -> dict[str, ops.Variable]:
        """For a ``Saver`` that loads each variable from its average, where it has one."""
        if moving_avg_variables is None:
            moving_avg_variables = [*trainable_variables(), *moving_average_variables()]
        averaged = {self.average_name(each): each for each in moving_avg_variables}
        taken = set(averaged.values())
        return {each.name: each for each in global_variables() if each not in taken} | averaged
