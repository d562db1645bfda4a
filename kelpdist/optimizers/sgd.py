"""Gradient descent, with and without momentum."""

from typing import Any

from kelpdist import checks, ops
from kelpdist.graph.tensor import Tensor
from kelpdist.ops import Variable
from kelpdist.optimizers.optimizer import LearningRate, Optimizer, Updates


class SGD(Optimizer):
    """``velocity = momentum * velocity - rate * gradient``, added to the weight, as in Keras."""

    def __init__(
        self,
        learning_rate: LearningRate = 0.01,
        momentum: float = 0.0,
        nesterov: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(learning_rate, **options)
        self.momentum, self.nesterov = checks.fraction("momentum", momentum), nesterov

    def update(self, variable: Variable, gradient: Tensor, rate: Tensor, step: Tensor) -> Updates:
        descent = ops.cast(rate, variable.dtype) * gradient
        if not self.momentum:
            return {variable: variable - descent}
        slot = self.slot(variable, "momentum")
        velocity = self.momentum * slot - descent
        change = self.momentum * velocity - descent if self.nesterov else velocity
        return {variable: variable + change, slot: velocity}


class Momentum(Optimizer):
    """``total = momentum * total + gradient``, of which ``rate`` times is taken off the weight.

    This is the rule of TensorFlow 1 and PyTorch. It differs from ``SGD`` once the rate changes.
    """

    def __init__(
        self,
        learning_rate: LearningRate = 0.01,
        momentum: float | Tensor = 0.9,
        nesterov: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(learning_rate, **options)
        is_tensor = isinstance(momentum, Tensor)
        self.momentum = momentum if is_tensor else checks.fraction("momentum", momentum)
        self.nesterov = nesterov

    def update(self, variable: Variable, gradient: Tensor, rate: Tensor, step: Tensor) -> Updates:
        slot, momentum = self.slot(variable, "momentum"), ops.cast(self.momentum, variable.dtype)
        total = momentum * slot + gradient
        direction = momentum * total + gradient if self.nesterov else total
        return {variable: variable - ops.cast(rate, variable.dtype) * direction, slot: total}


class Nesterov(Momentum):
    """``Momentum(nesterov=True)``."""

    def __init__(
        self, learning_rate: LearningRate = 0.01, momentum: float | Tensor = 0.9, **options: Any
    ) -> None:
        super().__init__(learning_rate, momentum, nesterov=True, **options)
