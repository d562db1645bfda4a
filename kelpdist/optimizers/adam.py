"""Adam (Kingma and Ba 2015) and its variants."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kelpdist import checks, ops
from kelpdist.graph.tensor import Tensor
from kelpdist.ops import Variable
from kelpdist.optimizers.optimizer import LearningRate, Optimizer, Updates
from kelpdist.optimizers.options import OptimizerOptions, OptionsWithoutDecay

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Adam(Optimizer):
    """Steps from moving averages of the gradient and its square (Kingma and Ba 2015).

    ```text
    m = beta_1 * m + (1 - beta_1) * g
    v = beta_2 * v + (1 - beta_2) * g²
    corrected = rate * sqrt(1 - beta_2 ** t) / (1 - beta_1 ** t)
    w -= corrected * m / (sqrt(v) + epsilon)
    ```

    As in Keras, and unlike in PyTorch, ``epsilon`` is added before the bias correction.

    Args:
        learning_rate: A number, a scalar tensor or a schedule.
        beta_1: The decay of the gradient's moving average, in ``[0, 1)``.
        beta_2: The decay of the squared gradient's moving average, in ``[0, 1)``.
        epsilon: Keeps the divisor away from 0.
        amsgrad: Divide by the root of the largest ``v`` so far.
        **options: The keyword arguments of ``Optimizer``.
    """

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        amsgrad: bool = False,
        **options: Unpack[OptimizerOptions],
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
    """``Adam`` with decoupled weight decay by default (Loshchilov and Hutter 2019).

    Args:
        learning_rate: A number, a scalar tensor or a schedule.
        weight_decay: Each step also subtracts ``rate * weight_decay * w``.
        beta_1: The decay of the gradient's moving average, in ``[0, 1)``.
        beta_2: The decay of the squared gradient's moving average, in ``[0, 1)``.
        epsilon: Keeps the divisor away from 0.
        amsgrad: Divide by the root of the largest ``v`` so far.
        **options: The other keyword arguments of ``Optimizer``.
    """

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        weight_decay: float = 0.004,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        amsgrad: bool = False,
        **options: Unpack[OptionsWithoutDecay],
    ) -> None:
        decay = checks.non_negative("weight_decay", weight_decay)
        super().__init__(
            learning_rate, beta_1, beta_2, epsilon, amsgrad, weight_decay=decay, **options
        )


class AMSGrad(Adam):
    """``Adam`` that divides by the root of the largest ``v`` so far (Reddi et al. 2018).

    It is ``Adam(amsgrad=True)``.

    Args:
        learning_rate: A number, a scalar tensor or a schedule.
        beta_1: The decay of the gradient's moving average, in ``[0, 1)``.
        beta_2: The decay of the squared gradient's moving average, in ``[0, 1)``.
        epsilon: Keeps the divisor away from 0.
        **options: The keyword arguments of ``Optimizer``.
    """

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        **options: Unpack[OptimizerOptions],
    ) -> None:
        super().__init__(learning_rate, beta_1, beta_2, epsilon, amsgrad=True, **options)


class AdaBound(Adam):
    """``Adam`` with each element's rate clipped to bounds that converge (Luo et al. 2019).

    With Adam's ``m``, ``v`` and bias-corrected rate:

    ```text
    final = final_learning_rate * rate / (the highest rate so far)
    lower = final * (1 - 1 / (gamma * t + 1))
    upper = final * (1 + 1 / (gamma * t))
    w -= m * clip(corrected / (sqrt(v) + epsilon), lower, upper)
    ```

    So when the learning rate falls from its highest value, the bounds fall in proportion. The
    factor ``1 / sqrt(t)`` of the paper's analysis is left out.

    Args:
        learning_rate: A number, a scalar tensor or a schedule.
        beta_1: The decay of the gradient's moving average, in ``[0, 1)``.
        beta_2: The decay of the squared gradient's moving average, in ``[0, 1)``.
        epsilon: Keeps the divisor away from 0.
        final_learning_rate: The rate that both bounds tend to.
        gamma: How fast the bounds close in.
        **options: The keyword arguments of ``Optimizer``.
    """

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        final_learning_rate: float = 0.1,
        gamma: float = 0.001,
        **options: Unpack[OptimizerOptions],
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
    """``AdaBound`` that divides by the root of the largest ``v`` so far, as ``AMSGrad`` does.

    Args:
        learning_rate: A number, a scalar tensor or a schedule.
        beta_1: The decay of the gradient's moving average, in ``[0, 1)``.
        beta_2: The decay of the squared gradient's moving average, in ``[0, 1)``.
        epsilon: Keeps the divisor away from 0.
        final_learning_rate: The rate that both bounds tend to.
        gamma: How fast the bounds close in.
        **options: The keyword arguments of ``Optimizer``.
    """

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        final_learning_rate: float = 0.1,
        gamma: float = 0.001,
        **options: Unpack[OptimizerOptions],
    ) -> None:
        super().__init__(
            learning_rate, beta_1, beta_2, epsilon, final_learning_rate, gamma, **options
        )
        self.amsgrad = True
