"""Lion (Chen et al. 2023)."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kelpdist import checks, ops
from kelpdist.graph.tensor import Tensor
from kelpdist.ops import Variable
from kelpdist.optimizers.optimizer import LearningRate, Optimizer, Updates
from kelpdist.optimizers.options import OptimizerOptions

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Lion(Optimizer):
    """Steps of one size, by the sign of the gradient's moving average (Chen et al. 2023).

    ```text
    w -= rate * sign(beta_1 * m + (1 - beta_1) * g)
    m = beta_2 * m + (1 - beta_2) * g
    ```

    It keeps half of Adam's state, and wants a rate that is 3 to 10 times smaller.

    Args:
        learning_rate: A number, a scalar tensor or a schedule.
        beta_1: The share of the moving average in a step's direction, in ``[0, 1)``.
        beta_2: The decay of the moving average, in ``[0, 1)``.
        **options: The keyword arguments of ``Optimizer``.
    """

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.99,
        **options: Unpack[OptimizerOptions],
    ) -> None:
        super().__init__(learning_rate, **options)
        self.beta_1 = checks.fraction("beta_1", beta_1)
        self.beta_2 = checks.fraction("beta_2", beta_2)

    def update(self, variable: Variable, gradient: Tensor, rate: Tensor, step: Tensor) -> Updates:
        m = self.slot(variable, "m")
        news = gradient - m
        change = ops.cast(rate, variable.dtype) * ops.sign(m + news * (1 - self.beta_1))
        return {variable: variable - change, m: m + news * (1 - self.beta_2)}
