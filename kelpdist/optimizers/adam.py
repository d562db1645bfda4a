"""Adam (Kingma and Ba 2015)."""

from typing import Any

from kelpdist import checks, ops
from kelpdist.graph.tensor import Tensor
from kelpdist.ops import Variable
from kelpdist.optimizers.optimizer import LearningRate, Optimizer, Updates


class Adam(Optimizer):
    """Steps of ``rate * sqrt(1 - β₂ᵗ) / (1 - β₁ᵗ) * m / (sqrt(v) + epsilon)``.

    ``m`` and ``v`` are moving averages of the gradient and its square. As in Keras, and unlike
    in PyTorch, ``epsilon`` is added before the correction for their start from zero.
    """

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        **options: Any,
    ) -> None:
        super().__init__(learning_rate, **options)
        self.beta_1 = checks.fraction("beta_1", beta_1)
        self.beta_2 = checks.fraction("beta_2", beta_2)
        self.epsilon = checks.non_negative("epsilon", epsilon)

    def update(self, variable: Variable, gradient: Tensor, rate: Tensor, step: Tensor) -> Updates:
        m_slot, v_slot = self.slot(variable, "m"), self.slot(variable, "v")
        m = m_slot + (gradient - m_slot) * (1 - self.beta_1)
        v = v_slot + (ops.square(gradient) - v_slot) * (1 - self.beta_2)
        corrected = rate * ops.sqrt(1 - self.beta_2**step) / (1 - self.beta_1**step)
        change = m * ops.cast(corrected, variable.dtype) / (ops.sqrt(v) + self.epsilon)
        return {variable: variable - change, m_slot: m, v_slot: v}
