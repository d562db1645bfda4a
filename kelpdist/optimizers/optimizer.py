"""What all optimizers share: gradients, clipping, weight decay, state and the learning rate."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

from kelpdist import checks, ops
from kelpdist.autodiff import gradients
from kelpdist.errors import ArgumentError, GraphError
from kelpdist.graph import dtypes
from kelpdist.graph.graph import Graph, lend_to_trials, name_scope
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.graph.traversal import topological
from kelpdist.nn.unsupported import refuse_arguments
from kelpdist.ops import Variable, program_order
from kelpdist.ops.partitioned import PartitionedVariable, filled
from kelpdist.ops.variables import Recipe
from kelpdist.optimizers.accumulation import Accumulation, Weights
from kelpdist.optimizers.clipping import Clipping
from kelpdist.optimizers.ema import WeightAverages
from kelpdist.optimizers.lazy import rows_with_gradient, tables_behind
from kelpdist.optimizers.options import ADVICE
from kelpdist.optimizers.pairs import checked_pairs
from kelpdist.optimizers.weight_decay import Spared

# A number, a scalar tensor, or a schedule: a function of the number of steps taken so far.
LearningRate: TypeAlias = float | Tensor | Callable[[Tensor], TensorLike]
Updates: TypeAlias = Mapping[Variable, Tensor]


class Optimizer:
    """The base of all optimizers, and the options that they share.

    A subclass writes ``update``, and keeps its state in ``slot`` variables. Choose one way of
    clipping at most. It acts on the gradient of the whole batch, after the ranks have added up
    theirs.

    Args:
        learning_rate: A number, a scalar tensor, a schedule, or any function from the number of
            steps taken so far (a tensor that starts at 0) to a rate.
        weight_decay: Each step also subtracts ``rate * weight_decay * w`` from a weight ``w``. This
            is decoupled from the gradient, as in AdamW.
        clipnorm: Scale each gradient down to at most this Euclidean norm.
        clipvalue: Limit each element of each gradient to ``±clipvalue``.
        global_clipnorm: Scale all gradients by one factor, to at most this norm together.
        use_ema: Keep an exponential moving average of each weight, which starts at its value after
            the first step. When ``fit`` ends, the weights take their averages.
        ema_momentum: Each step sets ``average = ema_momentum * average + (1 - ema_momentum) * w``.
        ema_overwrite_frequency: The weights also take their averages after every so many steps.
        gradient_accumulation_steps: With ``n``, every n-th run takes one step for the rows of the
            last ``n`` runs, as if they were one batch.
        lazy: A row of a looked-up table keeps its value and its state, and is not decayed, in each
            step in which its gradient is zero. A step then costs only what its own rows cost.
        name: The name scope of the optimizer's variables; by default the name of the class.
        **unsupported: Keras's arguments that have no counterpart, such as ``loss_scale_factor``.
            Each raises an ``UnsupportedError`` that names an alternative.
    """

    _arguments: tuple[tuple[Any, ...], dict[str, Any]]  # For a saved model to make another.

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        optimizer = super().__new__(cls)
        optimizer._arguments = args, kwargs
        return optimizer

    def __init__(
        self,
        learning_rate: LearningRate,
        *,
        weight_decay: float | None = None,
        clipnorm: float | None = None,
        clipvalue: float | None = None,
        global_clipnorm: float | None = None,
        use_ema: bool = False,
        ema_momentum: float = 0.99,
        ema_overwrite_frequency: int | None = None,
        gradient_accumulation_steps: int | None = None,
        lazy: bool = False,
        name: str | None = None,
        **unsupported: Any,
    ) -> None:
        refuse_arguments(type(self), unsupported, ADVICE)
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
        self._spared = Spared()
        self._averages: WeightAverages | None = None
        if use_ema:
            self._averages = WeightAverages(self, ema_momentum, ema_overwrite_frequency)
        self._has_step = False
        self._accumulation: Accumulation | None = None
        if gradient_accumulation_steps is not None:
            steps = checks.whole_number("gradient_accumulation_steps", gradient_accumulation_steps)
            self._accumulation = Accumulation(steps, self.slot, self._scalar) if steps > 1 else None
        lend_to_trials(self)

    def update(self, variable: Variable, gradient: Tensor, rate: Tensor, step: Tensor) -> Updates:
        """The update rule for one variable. Clipping and weight decay are applied around it.

        Args:
            variable: The variable to update.
            gradient: Its gradient, after clipping.
            rate: The learning rate, a float64 scalar.
            step: The number of this step, from 1, a float64 scalar.

        Returns:
            A dict from ``variable`` and its slots to their new values.
        """
        raise NotImplementedError

    def slot(self, variable: Variable, name: str, initial: float = 0.0) -> Variable:
        """A variable of optimizer state in the shape and type of ``variable``, made on first use.

        Args:
            variable: The variable that the state belongs to.
            name: Tells the slots of one variable apart, such as ``"momentum"``.
            initial: The value that all its elements start with.
        """
        if (variable, name) not in self._slots:
            shape, dtype, own_name = variable.dims, variable.dtype, f"{variable.name}/{name}"
            recipe = Recipe(shape, dtype, lambda: np.broadcast_to(np.array(initial, dtype), shape))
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
        """The weight decay, or ``None`` if none was given."""
        return self._weight_decay

    @property
    def gradient_accumulation_steps(self) -> int | None:
        """How many runs make one step, or ``None`` if each run takes a step."""
        return None if self._accumulation is None else self._accumulation.steps

    def _waiting_micro_batches(self) -> int:
        """How many have been gathered since the last step."""
        seen = self._scalars.get("micro_batches")
        return 0 if seen is None else int(seen.numpy())

    def exclude_from_weight_decay(
        self, var_list: Iterable[Variable] | None = None, var_names: Iterable[str] | None = None
    ) -> None:
        """Spare some variables from weight decay. Call it before ``minimize`` or ``fit``.

        A second call replaces the first.

        Args:
            var_list: The variables to spare.
            var_names: Regular expressions. A variable is spared if one of them is found in the part
                of its name after the last slash, such as ``bias``.
        """
        if self._has_step:
            raise GraphError(
                f"At {user_site()}: {self.name} has built its update already. Call "
                "exclude_from_weight_decay before minimize or fit."
            )
        self._spared = Spared(var_list, var_names)

    def finalize_variable_values(self, var_list: Iterable[Variable]) -> None:
        """Under ``use_ema``, set variables to their averages at once, as ``fit`` does at its end.

        Args:
            var_list: The variables. Those without an average stay as they are.
        """
        for variable, average in self._averages.of(var_list).items() if self._averages else ():
            variable.set_value(average.numpy())

    @property
    def learning_rate(self) -> Any:
        """The rate as it was given, or last set. ``lr`` is another name for it.

        A number can be set between any two steps. A tensor or a schedule cannot be replaced.
        """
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
        public = {name: x for name, x in vars(self).items() if name[0] != "_"}
        plain: dict[str, Any] = {n: x for n, x in public.items() if type(x) in (bool, float)}
        if isinstance(self._given_rate, float):
            plain["learning_rate"] = self._given_rate
        plain["use_ema"] = self._averages is not None
        if self._averages is not None:
            plain["ema_momentum"] = self._averages.momentum
            plain["ema_overwrite_frequency"] = self._averages.overwrite_frequency
        return {"the optimizer": type(self).__name__, **plain}

    @property
    def iterations(self) -> Variable:
        """The number of steps taken so far, as an int64 variable."""
        if self._iterations is None:
            with name_scope(self.name) as self._scope:
                self._iterations = Variable(np.int64(0), trainable=False, name="iterations")
                if isinstance(self._rate, float):
                    initial = np.float64(self._rate)
                    self._rate_variable = Variable(initial, trainable=False, name="learning_rate")
        return self._iterations

    @property
    def variables(self) -> list[Variable]:
        """All of the optimizer's state: step count, rate, slots and accumulated gradients."""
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
        """An op that takes one step: ``compute_gradients`` and then ``apply_gradients``.

        A variable that the loss does not reach stays untouched, by weight decay too.

        Args:
            loss: The tensor to minimize.
            var_list: The variables to train; by default all trainable ones behind the loss.
            weight: How accumulated micro-batches combine: what a mean loss divides by, ``"sum"``
                for a sum, or a dict of these by the terms that the loss adds up. With
                ``gradient_accumulation_steps``, leaving it out is an error, and so is one that the
                graph visibly contradicts, such as ``"sum"`` for a mean. Otherwise it is ignored.
            global_step: A variable to which each step adds 1.
            name: The op's name.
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
        """The gradients of a loss, to read or change before ``apply_gradients``.

        With gradient accumulation they cover the micro-batches since the last step, including the
        one that is fed, so whatever is done to them acts on the whole. Fetching them changes
        nothing.

        Args:
            loss: The tensor to minimize.
            var_list: The variables to train; by default all trainable ones behind the loss.
            weight: As for ``minimize``.

        Returns:
            ``(gradient, variable)`` pairs, with ``None`` where the loss has no gradient.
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
        grads_and_vars: Iterable[tuple[TensorLike | None, Variable]],
        *,
        global_step: Variable | None = None,
        name: str | None = None,
    ) -> Tensor:
        """An op that takes one step with the given gradients.

        Args:
            grads_and_vars: ``(gradient, variable)`` pairs. A gradient of ``None`` is skipped. With
                gradient accumulation, all must derive from one call of ``compute_gradients``.
            global_step: A variable to which each step adds 1.
            name: The op's name.
        """
        given = checked_pairs(grads_and_vars)
        with self._in_own_scope(next(iter(given)).graph):
            updates = self._updates(given)
            if global_step is not None:
                updates[global_step] = global_step + 1
            if self._accumulation is not None:
                updates = self._accumulation.when_due(updates, given)
            self._has_step = True
            if (program := program_order.current()) is not None:
                program.optimizers.append(self)
                program.gradients += given.values()
            assignments = [ops.assign(variable, new) for variable, new in updates.items()]
            return ops.group(assignments, name=name or "train")

    def apply(
        self, grads: Iterable[TensorLike | None], trainable_variables: Iterable[Variable]
    ) -> Tensor:
        """Keras 3's spelling of ``apply_gradients``.

        Args:
            grads: A gradient, or ``None``, for each variable.
            trainable_variables: The variables.
        """
        return self.apply_gradients(zip(grads, trainable_variables, strict=True))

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
                if (decay := self._decay_of(variable)) and variable not in self._spared:
                    updates[variable] -= ops.cast(rate * decay, variable.dtype) * variable
                if variable in tables:
                    slots = [slot for (owner, _), slot in self._slots.items() if owner is variable]
                    moves = rows_with_gradient(gradient)
                    for each in filter(updates.__contains__, [variable, *slots]):
                        updates[each] = ops.where(moves, updates[each], each)
                if self._averages is not None:
                    updates.update(self._averages.updates(variable, updates[variable]))
        return updates

    def _decay_of(self, variable: Variable) -> float | None:
        return self._weight_decay

    def _current_rate(self) -> Tensor:
        given = self._rate if self._rate_variable is None else self._rate_variable
        rate = given(self.iterations) if callable(given) else given
        return ops.ensure_shape(ops.cast(rate, dtypes.FLOAT64), ())


def _checked_rate(rate: LearningRate) -> LearningRate:
    if isinstance(rate, Tensor) or callable(rate):
        return rate
    return checks.non_negative("learning_rate", rate)
