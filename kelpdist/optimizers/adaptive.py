"""Rules that divide each element's step by the size of its past gradients."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kelpdist import checks, ops
from kelpdist.graph.tensor import Tensor
from kelpdist.ops import Variable
from kelpdist.optimizers.optimizer import LearningRate, Optimizer, Updates
from kelpdist.optimizers.options import OptimizerOptions

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Adagrad(Optimizer):
    """Steps that shrink with the sum of all squared gradients (Duchi et al. 2011).

    ```text
    accumulator += g²
    w -= rate * g / sqrt(accumulator + epsilon)
    ```

    As in Keras, and unlike in PyTorch, ``epsilon`` is under the root.

    Args:
        learning_rate: A number, a scalar tensor or a schedule.
        initial_accumulator_value: What the accumulator starts at.
        epsilon: Keeps the divisor away from 0.
        **options: The keyword arguments of ``Optimizer``.
    """

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        initial_accumulator_value: float = 0.1,
        epsilon: float = 1e-7,
        **options: Unpack[OptimizerOptions],
    ) -> None:
        super().__init__(learning_rate, **options)
        self.initial_accumulator_value = checks.non_negative(
            "initial_accumulator_value", initial_accumulator_value
        )
        self.epsilon = checks.non_negative("epsilon", epsilon)

    def update(self, variable: Variable, gradient: Tensor, rate: Tensor, step: Tensor) -> Updates:
        slot = self.slot(variable, "accumulator", self.initial_accumulator_value)
        squares = slot + ops.square(gradient)
        change = ops.cast(rate, variable.dtype) * gradient / ops.sqrt(squares + self.epsilon)
        return {variable: variable - change, slot: squares}


class Adadelta(Optimizer):
    """Steps scaled by the ratio of recent steps to recent gradients (Zeiler 2012).

    ```text
    v = rho * v + (1 - rho) * g²
    delta = g * sqrt(u + epsilon) / sqrt(v + epsilon)
    u = rho * u + (1 - rho) * delta²
    w -= rate * delta
    ```

    The default rate is Keras's. The paper's is 1.

    Args:
        learning_rate: A number, a scalar tensor or a schedule.
        rho: The decay of both moving averages, in ``[0, 1)``.
        epsilon: Keeps the divisor away from 0, and sets the size of the first steps.
        **options: The keyword arguments of ``Optimizer``.
    """

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        rho: float = 0.95,
        epsilon: float = 1e-7,
        **options: Unpack[OptimizerOptions],
    ) -> None:
        super().__init__(learning_rate, **options)
        self.rho = checks.fraction("rho", rho)
        self.epsilon = checks.non_negative("epsilon", epsilon)

    def update(self, variable: Variable, gradient: Tensor, rate: Tensor, step: Tensor) -> Updates:
        v_slot, u_slot = self.slot(variable, "v"), self.slot(variable, "u")
        v = self.rho * v_slot + (1 - self.rho) * ops.square(gradient)
        delta = ops.sqrt(u_slot + self.epsilon) * gradient / ops.sqrt(v + self.epsilon)
        u = self.rho * u_slot + (1 - self.rho) * ops.square(delta)
        return {variable: variable - ops.cast(rate, variable.dtype) * delta, v_slot: v, u_slot: u}


class RMSprop(Optimizer):
    """Steps divided by the root of a moving average of the squared gradient.

    ```text
    v = rho * v + (1 - rho) * g²
    velocity = momentum * velocity + rate * g / sqrt(v + epsilon)
    w -= velocity
    ```

    As in Keras, and unlike in PyTorch, ``epsilon`` is under the root and the rate is inside the
    velocity.

    Args:
        learning_rate: A number, a scalar tensor or a schedule.
        rho: The decay of the moving averages, in ``[0, 1)``.
        momentum: The decay of the velocity, in ``[0, 1)``. With 0, no velocity is kept.
        epsilon: Keeps the divisor away from 0.
        centered: Put the variance ``v - m²`` under the root in place of ``v``, where ``m`` is the
            moving average of ``g``.
        **options: The keyword arguments of ``Optimizer``.
    """

    _initial_v = 0.0

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        rho: float = 0.9,
        momentum: float = 0.0,
        epsilon: float = 1e-7,
        centered: bool = False,
        **options: Unpack[OptimizerOptions],
    ) -> None:
        super().__init__(learning_rate, **options)
        self.rho, self.momentum = checks.fraction("rho", rho), checks.fraction("momentum", momentum)
        self.epsilon, self.centered = checks.non_negative("epsilon", epsilon), centered

    def update(self, variable: Variable, gradient: Tensor, rate: Tensor, step: Tensor) -> Updates:
        v_slot = self.slot(variable, "v", self._initial_v)
        v = self.rho * v_slot + (1 - self.rho) * ops.square(gradient)
        state = {v_slot: v}
        if self.centered:
            m_slot = self.slot(variable, "m")
            state[m_slot] = self.rho * m_slot + (1 - self.rho) * gradient
            # Under a steady gradient, rounding can push the difference below zero.
            v = ops.maximum(v - ops.square(state[m_slot]), 0)
        change = ops.cast(rate, variable.dtype) * gradient / ops.sqrt(v + self.epsilon)
        if self.momentum:
            slot = self.slot(variable, "momentum")
            state[slot] = change = self.momentum * slot + change
        return {variable: variable - change, **state}
