"""Adam (Kingma and Ba 2015) and its variants."""

from typing import Any

from kelpdist import checks, ops
from kelpdist.graph.tensor import Tensor
from kelpdist.ops import Variable
from kelpdist.optimizers.optimizer import LearningRate, Optimizer, Updates


class Adam(Optimizer):
    """Steps of ``rate * sqrt(1 - β₂ᵗ) / (1 - β₁ᵗ) * m / (sqrt(v) + epsilon)``.

    ``m`` and ``v`` are moving averages of the gradient and its square. As in Keras, and unlike
    in PyTorch, ``epsilon`` is added before the correction for their start from zero. With
    ``amsgrad``, the largest ``v`` so far takes the place of ``v``.
    """

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        amsgrad: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(learning_rate, **options)
        self.beta_1 = checks.fraction("beta_1", beta_1)
        self.beta_2 = checks.fraction("beta_2", beta_2)
        self.epsilon, self.amsgrad = checks.non_negative("epsilon", epsilon), amsgrad

    def update(self, variable: Variable, gradient: Tensor, rate: Tensor, step: Tensor) -> Updates:
        m, root, state = self._moments(variable, gradient)
        change = m * ops.cast(self._corrected(rate, step), variable.dtype) / root
        return {variable: variable - change, **state}

    def _moments(self, variable: Variable, gradient: Tensor) -> tuple[Tensor, Tensor, Updates]:
        """``m``, ``sqrt(v) + epsilon``, and the slots' new values."""
        m_slot, v_slot = self.slot(variable, "m"), self.slot(variable, "v")
        m = m_slot + (gradient - m_slot) * (1 - self.beta_1)
        v = v_slot + (ops.square(gradient) - v_slot) * (1 - self.beta_2)
        state = {m_slot: m, v_slot: v}
        if self.amsgrad:
            largest = self.slot(variable, "largest_v")
            state[largest] = v = ops.maximum(largest, v)
        return m, ops.sqrt(v) + self.epsilon, state

    def _corrected(self, rate: Tensor, step: Tensor) -> Tensor:
        return rate * ops.sqrt(1 - self.beta_2**step) / (1 - self.beta_1**step)


class AdamW(Adam):
    """Adam with a ``weight_decay`` by default (Loshchilov and Hutter 2019)."""

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        weight_decay: float = 0.004,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        amsgrad: bool = False,
        **options: Any,
    ) -> None:
        options["weight_decay"] = checks.non_negative("weight_decay", weight_decay)
        super().__init__(learning_rate, beta_1, beta_2, epsilon, amsgrad, **options)


class AMSGrad(Adam):
    """``Adam(amsgrad=True)`` (Reddi et al. 2018)."""

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        **options: Any,
    ) -> None:
        super().__init__(learning_rate, beta_1, beta_2, epsilon, amsgrad=True, **options)


class AdaBound(Adam):
    """Adam with each element's rate held between bounds that close in on one (Luo et al. 2019).

    The bounds are ``final * (1 - 1 / (gamma * t + 1))`` and ``final * (1 + 1 / (gamma * t))``.
    When the learning rate falls from its highest value so far, ``final`` falls in proportion.
    """

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        final_learning_rate: float = 0.1,
        gamma: float = 0.001,
        **options: Any,
    ) -> None:
        super().__init__(learning_rate, beta_1, beta_2, epsilon, **options)
        self.final_learning_rate = checks.positive("final_learning_rate", final_learning_rate)
        self.gamma = checks.positive("gamma", gamma)

    def update(self, variable: Variable, gradient: Tensor, rate: Tensor, step: Tensor) -> Updates:
        m, root, state = self._moments(variable, gradient)
        peak_slot = self._scalar("peak_rate")
        peak = ops.maximum(peak_slot, rate)
        final = self.final_learning_rate * rate / ops.where(peak > 0, peak, 1)
        age = self.gamma * step
        scalars = self._corrected(rate, step), final * (1 - 1 / (age + 1)), final * (1 + 1 / age)
        corrected, lower, upper = (ops.cast(each, variable.dtype) for each in scalars)
        change = m * ops.clip_by_value(corrected / root, lower, upper)
        return {variable: variable - change, peak_slot: peak, **state}


class AMSBound(AdaBound):
    """AdaBound's bounds on AMSGrad. It takes AdaBound's arguments."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.amsgrad = True
