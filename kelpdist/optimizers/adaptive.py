"""Rules that divide each element's step by the size of its past gradients."""

from typing import Any

from kelpdist import checks, ops
from kelpdist.graph.tensor import Tensor
from kelpdist.ops import Variable
from kelpdist.optimizers.optimizer import LearningRate, Optimizer, Updates


class Adagrad(Optimizer):
    """Steps of ``rate * gradient / sqrt(Σ gradient² + epsilon)`` (Duchi et al. 2011)."""

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        initial_accumulator_value: float = 0.1,
        epsilon: float = 1e-7,
        **options: Any,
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
    """Steps of ``rate * gradient * RMS(past steps) / RMS(gradients)`` (Zeiler 2012).

    The default rate is Keras's. The paper's is 1.
    """

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        rho: float = 0.95,
        epsilon: float = 1e-7,
        **options: Any,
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
    """Steps of ``rate * gradient / sqrt(v + epsilon)``, with ``v`` a moving average of gradient².

    If ``centered``, ``v`` is the moving variance. As in Keras, and unlike in PyTorch, ``epsilon``
    is under the root, and ``momentum`` acts on steps that hold the rate already.
    """

    _initial_v = 0.0

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        rho: float = 0.9,
        momentum: float = 0.0,
        epsilon: float = 1e-7,
        centered: bool = False,
        **options: Any,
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
