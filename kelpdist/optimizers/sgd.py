"""Gradient descent, with and without momentum."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kelpdist import checks, ops
from kelpdist.graph.tensor import Tensor
from kelpdist.ops import Variable
from kelpdist.optimizers.optimizer import LearningRate, Optimizer, Updates
from kelpdist.optimizers.options import OptimizerOptions

if TYPE_CHECKING:
    from typing_extensions import Unpack


class SGD(Optimizer):
    """Gradient descent, ``w -= rate * g``, with Keras's form of momentum.

    ```text
    velocity = momentum * velocity - rate * g
    w += velocity
    ```

    The rate is inside the velocity. For PyTorch's form, use ``Momentum``.

    Args:
        learning_rate: A number, a scalar tensor or a schedule.
        momentum: The decay of the velocity, in ``[0, 1)``. With 0, no velocity is kept.
        nesterov: Add ``momentum * velocity - rate * g`` to the weight instead.
        **options: The keyword arguments of ``Optimizer``.
    """

    def __init__(
        self,
        learning_rate: LearningRate = 0.01,
        momentum: float = 0.0,
        nesterov: bool = False,
        **options: Unpack[OptimizerOptions],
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
    """Gradient descent with the momentum of PyTorch and TensorFlow 1.

    ```text
    total = momentum * total + g
    w -= rate * total
    ```

    The rate is applied last, so this differs from ``SGD`` once the rate changes.

    Args:
        learning_rate: A number, a scalar tensor or a schedule.
        momentum: The decay of ``total``, in ``[0, 1)``, or a scalar tensor.
        nesterov: Subtract ``rate * (momentum * total + g)`` instead.
        **options: The keyword arguments of ``Optimizer``.
    """

    def __init__(
        self,
        learning_rate: LearningRate = 0.01,
        momentum: float | Tensor = 0.9,
        nesterov: bool = False,
        **options: Unpack[OptimizerOptions],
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
    """Nesterov's momentum: ``Momentum(nesterov=True)``.

    ```text
    total = momentum * total + g
    w -= rate * (momentum * total + g)
    ```

    Args:
        learning_rate: A number, a scalar tensor or a schedule.
        momentum: The decay of ``total``, in ``[0, 1)``, or a scalar tensor.
        **options: The keyword arguments of ``Optimizer``.
    """

    def __init__(
        self,
        learning_rate: LearningRate = 0.01,
        momentum: float | Tensor = 0.9,
        **options: Unpack[OptimizerOptions],
    ) -> None:
        super().__init__(learning_rate, momentum, nesterov=True, **options)
