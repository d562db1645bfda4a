"""``tf.train``: optimizers, the global step, learning-rate schedules and checkpoints."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from kelpdist import checks, nesting, ops, optimizers
from kelpdist.compat.v1._arguments import known, missing_names
from kelpdist.compat.v1._averages import ExponentialMovingAverage
from kelpdist.compat.v1._gradients import gradients, rows_looked_up
from kelpdist.compat.v1._saving import Saver, get_checkpoint_state, latest_checkpoint
from kelpdist.compat.v1._schedules import (
    cosine_decay,
    exponential_decay,
    piecewise_constant,
    piecewise_constant_decay,
    polynomial_decay,
)
from kelpdist.compat.v1._state import GraphKeys, add_to_collection, trainable_in
from kelpdist.compat.v1._variables import Variable
from kelpdist.errors import ArgumentError, GraphError
from kelpdist.graph.graph import Graph, get_default_graph, name_scope
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Runner, Tensor
from kelpdist.optimizers.optimizer import Updates

# fmt: off
__all__ = [
    "AdadeltaOptimizer", "AdagradOptimizer", "AdamOptimizer", "ExponentialMovingAverage",
    "GradientDescentOptimizer", "MomentumOptimizer", "RMSPropOptimizer", "Saver", "cosine_decay",
    "create_global_step", "exponential_decay", "get_checkpoint_state", "get_global_step",
    "get_or_create_global_step", "global_step", "latest_checkpoint", "piecewise_constant",
    "piecewise_constant_decay", "polynomial_decay",
]
# fmt: on
__getattr__ = missing_names(__name__)


class _Optimizer:
    """TensorFlow's methods around an update rule. An optimizer only translates its arguments."""

    GATE_NONE, GATE_OP, GATE_GRAPH = 0, 1, 2

    def __init__(self, rule: optimizers.Optimizer) -> None:
        self._rule = rule

    def get_name(self) -> str:
        return self._rule.name

    def variables(self) -> list[ops.Variable]:
        return self._rule.variables

    def minimize(
        self,
        loss: Tensor,
        global_step: ops.Variable | None = None,
        var_list: Any = None,
        gate_gradients: int = GATE_OP,
        aggregation_method: Any = None,
        colocate_gradients_with_ops: bool = False,
        name: str | None = None,
        grad_loss: Any = None,
    ) -> Tensor:
        pairs = self.compute_gradients(loss, var_list, grad_loss=grad_loss)
        return self.apply_gradients(pairs, global_step, name)

    def compute_gradients(
        self,
        loss: Tensor,
        var_list: Any = None,
        gate_gradients: int = GATE_OP,
        aggregation_method: Any = None,
        colocate_gradients_with_ops: bool = False,
        grad_loss: Any = None,
    ) -> list[tuple[Tensor | None, ops.Variable]]:
        """A pair for each variable, with ``None`` for those that the loss does not reach."""
        if not isinstance(loss, Tensor):
            raise ArgumentError(f"At {user_site()}: the loss must be a tensor, got {loss!r}.")
        variables = trainable_in(loss.graph) if var_list is None else nesting.leaves(var_list)
        return list(zip(gradients(loss, variables, grad_loss), variables, strict=True))

    def apply_gradients(
        self,
        grads_and_vars: Iterable[tuple[Any, ops.Variable]],
        global_step: ops.Variable | None = None,
        name: str | None = None,
        skip_gradients_aggregation: bool = False,
    ) -> Tensor:
        step = self._rule.apply_gradients(grads_and_vars, global_step=global_step, name=name)
        step.graph.collections[GraphKeys.TRAIN_OP].append(step)
        return step


def _value(setting: Any) -> Any:
    """TensorFlow also takes a setting as a function without arguments."""
    return setting() if callable(setting) else setting


class GradientDescentOptimizer(_Optimizer):
    def __init__(
        self, learning_rate: Any, use_locking: bool = False, name: str = "GradientDescent"
    ) -> None:
        super().__init__(optimizers.SGD(_value(learning_rate), name=name))


class _Rowwise(optimizers.Optimizer):
    """As in TensorFlow, the rows of a table that a step did not look up stand still."""

    def update(
        self, variable: ops.Variable, gradient: Tensor, rate: Tensor, step: Tensor
    ) -> Updates:
        updates = super().update(variable, gradient, rate, step)
        if (rows := rows_looked_up(gradient)) is None:
            return updates
        return {old: ops.where(rows, new, old) for old, new in updates.items()}


class _RowwiseMomentum(_Rowwise, optimizers.Momentum):
    pass


class _RowwiseAdadelta(_Rowwise, optimizers.Adadelta):
    pass


class _RowwiseRMSprop(_Rowwise, optimizers.RMSprop):
    _initial_v = 1.0


class MomentumOptimizer(_Optimizer):
    def __init__(
        self,
        learning_rate: Any,
        momentum: Any,
        use_locking: bool = False,
        name: str = "Momentum",
        use_nesterov: bool = False,
    ) -> None:
        rule = _RowwiseMomentum(_value(learning_rate), _value(momentum), use_nesterov, name=name)
        super().__init__(rule)


class AdagradOptimizer(_Optimizer):
    def __init__(
        self,
        learning_rate: Any,
        initial_accumulator_value: Any = 0.1,
        use_locking: bool = False,
        name: str = "Adagrad",
    ) -> None:
        # Without an epsilon, only this keeps the first step from dividing by zero.
        initial = checks.positive("initial_accumulator_value", initial_accumulator_value)
        super().__init__(optimizers.Adagrad(_value(learning_rate), initial, 0.0, name=name))


class AdadeltaOptimizer(_Optimizer):
    def __init__(
        self,
        learning_rate: Any = 0.001,
        rho: Any = 0.95,
        epsilon: Any = 1e-8,
        use_locking: bool = False,
        name: str = "Adadelta",
    ) -> None:
        settings = known("rho", _value(rho)), known("epsilon", _value(epsilon))
        super().__init__(_RowwiseAdadelta(_value(learning_rate), *settings, name=name))


class RMSPropOptimizer(_Optimizer):
    def __init__(
        self,
        learning_rate: Any,
        decay: Any = 0.9,
        momentum: Any = 0.0,
        epsilon: Any = 1e-10,
        use_locking: bool = False,
        centered: bool = False,
        name: str = "RMSProp",
    ) -> None:
        rule = _RowwiseRMSprop(
            _value(learning_rate),
            known("decay", _value(decay)),
            known("momentum", _value(momentum)),
            known("epsilon", _value(epsilon)),
            centered,
            name=name,
        )
        super().__init__(rule)


class AdamOptimizer(_Optimizer):
    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta1: Any = 0.9,
        beta2: Any = 0.999,
        epsilon: Any = 1e-8,
        use_locking: bool = False,
        name: str = "Adam",
        use_own_namescope_for_non_slot_vars: bool = False,
    ) -> None:
        rule = optimizers.Adam(
            _value(learning_rate),
            known("beta1", _value(beta1)),
            known("beta2", _value(beta2)),
            known("epsilon", _value(epsilon)),
            name=name,
        )
        super().__init__(rule)


def get_global_step(graph: Graph | None = None) -> Tensor | None:
    graph = graph or get_default_graph()
    return next(iter(graph.collections[GraphKeys.GLOBAL_STEP]), graph.tensors.get("global_step"))


def create_global_step(graph: Graph | None = None) -> Tensor:
    if get_global_step(graph) is not None:
        raise GraphError("The graph has a global step already. Use get_or_create_global_step.")
    with (graph or get_default_graph()).as_default(), name_scope(""):
        step = Variable(np.int64(0), trainable=False, name="global_step")
        add_to_collection(GraphKeys.GLOBAL_STEP, step)
    return step


def get_or_create_global_step(graph: Graph | None = None) -> Tensor:
    step = get_global_step(graph)
    return create_global_step(graph) if step is None else step


def global_step(sess: Runner, global_step_tensor: Tensor) -> int:
    return int(sess.run(global_step_tensor))
