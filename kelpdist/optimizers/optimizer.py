"""What all optimizers share: gradients, clipping, slots, the step count and the learning rate."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from kelpdist import checks, ops
from kelpdist.autodiff import gradients
from kelpdist.errors import ArgumentError, GraphError, ShapeError
from kelpdist.graph import dtypes, shapes
from kelpdist.graph.graph import name_scope
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import topological
from kelpdist.ops import Variable
from kelpdist.ops.variables import Recipe
from kelpdist.optimizers.clipping import Clipping

# A number, a scalar tensor, or a schedule: a function of the number of steps taken so far.
LearningRate: TypeAlias = float | Tensor | Callable[[Tensor], Tensor]
Updates: TypeAlias = Mapping[Variable, Tensor]


class Optimizer:
    """The base of all update rules. A subclass writes ``update``, and asks for slots there.

    Clipping sees the gradient of the whole batch, on any number of ranks.
    """

    def __init__(
        self,
        learning_rate: LearningRate,
        *,
        clipnorm: float | None = None,
        clipvalue: float | None = None,
        global_clipnorm: float | None = None,
        name: str | None = None,
    ) -> None:
        self.name = name or type(self).__name__
        self._clipping = Clipping(clipnorm, clipvalue, global_clipnorm)
        self._rate: LearningRate = _checked_rate(learning_rate)
        self._rate_variable: Variable | None = None
        self._iterations: Variable | None = None
        self._slots: dict[tuple[Variable, str], Variable] = {}
        self._scope = ""

    def update(self, variable: Variable, gradient: Tensor, rate: Tensor, step: Tensor) -> Updates:
        """The new values of ``variable`` and its slots.

        ``rate`` and ``step``, which counts from 1, are float64 scalars.
        """
        raise NotImplementedError

    def slot(self, variable: Variable, name: str, initial: float = 0.0) -> Variable:
        """State of this optimizer's own for ``variable``, in the same shape."""
        if (variable, name) not in self._slots:
            shape, dtype = variable.dims, variable.dtype
            recipe = Recipe(shape, dtype, lambda: np.full(shape, initial, dtype))
            with name_scope(self._scope):
                slot = Variable(recipe, trainable=False, name=f"{variable.name}/{name}")
            self._slots[variable, name] = slot
        return self._slots[variable, name]

    @property
    def learning_rate(self) -> Any:
        """The rate as it was given, or last set. A number can be changed between any two steps."""
        return self._rate if self._rate_variable is None else float(self._rate_variable.numpy())

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        if not isinstance(self._rate, float):
            raise ArgumentError(
                f"The learning rate of {self.name} follows a schedule or a tensor, so it cannot "
                "be set. Make the optimizer with a number."
            )
        self._rate = checks.non_negative("learning_rate", rate)
        if self._rate_variable is not None:
            self._rate_variable.set_value(self._rate)

    @property
    def iterations(self) -> Variable:
        """The number of steps taken so far."""
        if self._iterations is None:
            with name_scope(self.name) as self._scope:
                self._iterations = Variable(np.int64(0), trainable=False, name="iterations")
                if isinstance(self._rate, float):
                    initial = np.float64(self._rate)
                    self._rate_variable = Variable(initial, trainable=False, name="learning_rate")
        return self._iterations

    @property
    def variables(self) -> list[Variable]:
        """All of the optimizer's state."""
        scalars = (self._iterations, self._rate_variable)
        return [*(each for each in scalars if each is not None), *self._slots.values()]

    def minimize(
        self,
        loss: Tensor,
        var_list: Iterable[Variable] | None = None,
        *,
        global_step: Variable | None = None,
        name: str | None = None,
    ) -> Tensor:
        """An op that takes one step. Variables that the loss does not reach stay untouched."""
        pairs = self.compute_gradients(loss, var_list)
        return self.apply_gradients(pairs, global_step=global_step, name=name)

    def compute_gradients(
        self, loss: Tensor, var_list: Iterable[Variable] | None = None
    ) -> list[tuple[Tensor | None, Variable]]:
        """(gradient, variable) pairs; by default for the trainable variables behind the loss."""
        if not isinstance(loss, Tensor):
            raise ArgumentError(f"At {user_site()}: the loss must be a tensor, got {loss!r}.")
        if var_list is None:
            behind = set(topological([loss]))
            in_order = loss.graph.collections["variables"]
            var_list = [v for v in in_order if v in behind and v.trainable and v.dtype.kind == "f"]
        variables = list(dict.fromkeys(var_list))
        return list(zip(gradients(loss, variables), variables, strict=True))

    def apply_gradients(
        self,
        grads_and_vars: Iterable[tuple[Any, Variable]],
        *,
        global_step: Variable | None = None,
        name: str | None = None,
    ) -> Tensor:
        """An op that takes one step with these gradients, and adds 1 to ``global_step``."""
        given = _checked_pairs(grads_and_vars)
        with next(iter(given)).graph.as_default():
            iterations = self.iterations
            with name_scope(self._scope):
                updates = {iterations: iterations + 1}
                if global_step is not None:
                    updates[global_step] = global_step + 1
                rate, step = self._current_rate(), ops.cast(iterations + 1, dtypes.FLOAT64)
                clipped = self._clipping.apply(
                    [ops.ensure_shape(gradient, v.dims) for v, gradient in given.items()]
                )
                for variable, gradient in zip(given, clipped, strict=True):
                    with name_scope(f"update_{variable.name.replace('/', '_')}"):
                        updates.update(self.update(variable, gradient, rate, step))
                assignments = [ops.assign(variable, new) for variable, new in updates.items()]
                return ops.group(assignments, name=name or "train")

    def _current_rate(self) -> Tensor:
        rate = self._rate if self._rate_variable is None else self._rate_variable
        if callable(rate):
            rate = rate(self.iterations)
        return ops.ensure_shape(ops.cast(rate, dtypes.FLOAT64), ())


def _checked_rate(rate: Any) -> LearningRate:
    if isinstance(rate, Tensor) or callable(rate):
        return rate
    return checks.non_negative("learning_rate", rate)


def _checked_pairs(pairs: Iterable[tuple[Any, Variable]]) -> dict[Variable, Tensor]:
    given: dict[Variable, Tensor] = {}
    for gradient, variable in pairs:
        if not isinstance(variable, Variable):
            raise ArgumentError(
                f"At {user_site()}: expected (gradient, variable) pairs, but {variable!r} is not "
                "a Variable."
            )
        if gradient is None:
            continue
        if variable in given:
            raise ArgumentError(f"{variable.label} has two gradients. Add them up first.")
        gradient = ops.convert_to_tensor(gradient, variable.dtype)
        if not shapes.compatible(gradient.shape, variable.shape):
            raise ShapeError(
                f"At {user_site()}: {variable.label} has the shape {variable.shape}, but its "
                f"gradient has the shape {gradient.shape}."
            )
        given[variable] = gradient
    if not given:
        raise GraphError(
            f"At {user_site()}: the loss has no gradient for any trainable variable. Look for "
            "frozen layers, and for ops that pass none on, such as argmax, round or a comparison."
        )
    return given
