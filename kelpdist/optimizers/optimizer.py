"""What all optimizers share: gradients, clipping, weight decay, state and the learning rate."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

from kelpdist import checks, ops
from kelpdist.autodiff import gradients
from kelpdist.errors import ArgumentError, GraphError, ShapeError
from kelpdist.graph import dtypes, shapes
from kelpdist.graph.graph import Graph, name_scope
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import topological
from kelpdist.ops import Variable
from kelpdist.ops.partitioned import PartitionedVariable, filled
from kelpdist.ops.variables import Recipe
from kelpdist.optimizers.accumulation import Accumulation, Weights
from kelpdist.optimizers.clipping import Clipping
from kelpdist.optimizers.lazy import rows_with_gradient, tables_behind

# A number, a scalar tensor, or a schedule: a function of the number of steps taken so far.
LearningRate: TypeAlias = float | Tensor | Callable[[Tensor], Tensor]
Updates: TypeAlias = Mapping[Variable, Tensor]


class Optimizer:
    """The base of all update rules. A subclass writes ``update``, and asks for slots there.

    Clipping sees the gradient of the whole batch, on any number of ranks. ``weight_decay`` takes
    ``rate * weight_decay`` of a weight off it each step, apart from the gradient. With
    ``gradient_accumulation_steps=n``, every n-th run takes a step, for the rows of all n runs.
    If ``lazy``, a row of a looked-up table keeps its value and its state in each step in which
    its gradient is zero, so that a step costs what its own rows cost.
    """

    def __init__(
        self,
        learning_rate: LearningRate,
        *,
        weight_decay: float | None = None,
        clipnorm: float | None = None,
        clipvalue: float | None = None,
        global_clipnorm: float | None = None,
        gradient_accumulation_steps: int | None = None,
        lazy: bool = False,
        name: str | None = None,
    ) -> None:
        self.name, self._lazy = name or type(self).__name__, bool(lazy)
        self._clipping = Clipping(clipnorm, clipvalue, global_clipnorm)
        self._rate: LearningRate = _checked_rate(learning_rate)
        self._given_rate = self._rate
        self._rate_variable: Variable | None = None
        self._iterations: Variable | None = None
        self._slots: dict[tuple[Variable, str], Variable] = {}
        self._scalars: dict[str, Variable] = {}
        self._scope = ""
        self._weight_decay = (
            None if weight_decay is None else checks.non_negative("weight_decay", weight_decay)
        )
        self._undecayed: list[Variable | re.Pattern[str]] = []
        self._has_step = False
        self._accumulation: Accumulation | None = None
        if gradient_accumulation_steps is not None:
            steps = checks.whole_number("gradient_accumulation_steps", gradient_accumulation_steps)
            self._accumulation = Accumulation(steps, self.slot, self._scalar) if steps > 1 else None

    def update(self, variable: Variable, gradient: Tensor, rate: Tensor, step: Tensor) -> Updates:
        """The new values of ``variable`` and its slots.

        ``rate`` and ``step``, which counts from 1, are float64 scalars.
        """
        raise NotImplementedError

    def slot(self, variable: Variable, name: str, initial: float = 0.0) -> Variable:
        """State of this optimizer's own for ``variable``, in the same shape."""
        if (variable, name) not in self._slots:
            shape, dtype, own_name = variable.dims, variable.dtype, f"{variable.name}/{name}"
            recipe = Recipe(shape, dtype, lambda: np.full(shape, initial, dtype))
            with name_scope(self._scope):
                slot = (
                    PartitionedVariable(filled(shape, dtype, initial), False, name=own_name)
                    if isinstance(variable, PartitionedVariable)
                    else Variable(recipe, trainable=False, name=own_name)
                )
            self._slots[variable, name] = slot
        return self._slots[variable, name]

    def _scalar(self, name: str) -> Variable:
        if name not in self._scalars:
            with name_scope(self._scope):
                self._scalars[name] = Variable(np.float64(0), trainable=False, name=name)
        return self._scalars[name]

    @property
    def weight_decay(self) -> float | None:
        return self._weight_decay

    @property
    def gradient_accumulation_steps(self) -> int | None:
        return None if self._accumulation is None else self._accumulation.steps

    def exclude_from_weight_decay(
        self, var_list: Iterable[Variable] | None = None, var_names: Iterable[str] | None = None
    ) -> None:
        """Spare these variables, and those whose own name has a match of one of these patterns.

        A variable's own name is the part after the last slash, such as ``bias``.
        """
        if self._has_step:
            raise GraphError(
                f"At {user_site()}: {self.name} has built its update already. Call "
                "exclude_from_weight_decay before minimize or fit."
            )
        variables = [var_list] if isinstance(var_list, Variable) else list(var_list or ())
        for each in variables:
            if not isinstance(each, Variable):
                raise ArgumentError(f"var_list holds variables, got {each!r}. Use var_names.")
        names = [var_names] if isinstance(var_names, str) else var_names or ()
        try:
            self._undecayed = [*variables, *map(re.compile, names)]
        except (re.error, TypeError) as error:
            raise ArgumentError(f"var_names holds regular expressions: {error}.") from None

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

    lr = learning_rate  # Keras 2's name, which would otherwise be set without any effect.

    def _settings(self) -> dict[str, Any]:
        """What must not change when training is resumed. The rate is the one first given."""
        plain = {n: x for n, x in vars(self).items() if n[0] != "_" and type(x) in (bool, float)}
        if isinstance(self._given_rate, float):
            plain["learning_rate"] = self._given_rate
        return {"the optimizer": type(self).__name__, **plain}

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
        scalars = (self._iterations, self._rate_variable, *self._scalars.values())
        return [*(each for each in scalars if each is not None), *self._slots.values()]

    def minimize(
        self,
        loss: Tensor,
        var_list: Iterable[Variable] | None = None,
        *,
        weight: Weights | None = None,
        global_step: Variable | None = None,
        name: str | None = None,
    ) -> Tensor:
        """An op that takes one step. Variables that the loss does not reach stay untouched.

        To accumulate gradients, ``weight`` says how micro-batches combine: it is what a mean loss
        divides by, or ``"sum"``, or a dict of these by the terms that the loss adds up.
        """
        pairs = self.compute_gradients(loss, var_list, weight=weight)
        return self.apply_gradients(pairs, global_step=global_step, name=name)

    def compute_gradients(
        self,
        loss: Tensor,
        var_list: Iterable[Variable] | None = None,
        *,
        weight: Weights | None = None,
    ) -> list[tuple[Tensor | None, Variable]]:
        """(gradient, variable) pairs; by default for the trainable variables behind the loss.

        Accumulated gradients cover the runs since the last step and this one. Fetching them
        changes nothing.
        """
        if not isinstance(loss, Tensor):
            raise ArgumentError(f"At {user_site()}: the loss must be a tensor, got {loss!r}.")
        if var_list is None:
            behind = set(topological([loss]))
            in_order = loss.graph.collections["variables"]
            var_list = [v for v in in_order if v in behind and v.trainable and v.dtype.kind == "f"]
        variables = list(dict.fromkeys(var_list))
        if self._accumulation is None:
            return list(zip(gradients(loss, variables), variables, strict=True))
        with self._in_own_scope(loss.graph):
            found = self._accumulation.gradients(loss, variables, weight)
        return list(zip(found, variables, strict=True))

    def apply_gradients(
        self,
        grads_and_vars: Iterable[tuple[Any, Variable]],
        *,
        global_step: Variable | None = None,
        name: str | None = None,
    ) -> Tensor:
        """An op that takes one step with these gradients, and adds 1 to ``global_step``."""
        given = _checked_pairs(grads_and_vars)
        with self._in_own_scope(next(iter(given)).graph):
            updates = self._updates(given)
            if global_step is not None:
                updates[global_step] = global_step + 1
            if self._accumulation is not None:
                updates = self._accumulation.when_due(updates, given)
            self._has_step = True
            assignments = [ops.assign(variable, new) for variable, new in updates.items()]
            return ops.group(assignments, name=name or "train")

    @contextmanager
    def _in_own_scope(self, graph: Graph) -> Iterator[None]:
        with graph.as_default():
            _ = self.iterations  # Its first use names the scope.
            with name_scope(self._scope):
                yield

    def _updates(self, given: Mapping[Variable, Tensor]) -> dict[Variable, Tensor]:
        updates = {self.iterations: self.iterations + 1}
        rate, step = self._current_rate(), ops.cast(self.iterations + 1, dtypes.FLOAT64)
        clipped = self._clipping.apply([ops.ensure_shape(g, v.dims) for v, g in given.items()])
        tables = tables_behind(given.values()) if self._lazy else ()
        for variable, gradient in zip(given, clipped, strict=True):
            with name_scope(f"update_{variable.name.replace('/', '_')}"):
                updates.update(self.update(variable, gradient, rate, step))
                if self._weight_decay and not self._is_spared(variable):
                    decay = ops.cast(rate * self._weight_decay, variable.dtype)
                    updates[variable] -= decay * variable
                if variable in tables:
                    slots = [slot for (owner, _), slot in self._slots.items() if owner is variable]
                    moves = rows_with_gradient(gradient)
                    for each in filter(updates.__contains__, [variable, *slots]):
                        updates[each] = ops.where(moves, updates[each], each)
        return updates

    def _is_spared(self, variable: Variable) -> bool:
        own_name = variable.name.rpartition("/")[2]
        return any(
            each is variable if isinstance(each, Variable) else each.search(own_name)
            for each in self._undecayed
        )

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
