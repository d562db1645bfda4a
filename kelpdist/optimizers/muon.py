"""Muon (Jordan et al. 2024), with the step size of Liu et al. 2025."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

from kelpdist import checks, ops
from kelpdist.graph.tensor import Tensor
from kelpdist.ops import Variable
from kelpdist.optimizers.adam import Adam
from kelpdist.optimizers.optimizer import LearningRate, Updates
from kelpdist.optimizers.options import OptionsWithoutDecay
from kelpdist.optimizers.weight_decay import patterns

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Muon(Adam):
    """Orthogonalized momentum for matrices, and ``AdamW`` for all else (Jordan et al. 2024).

    ```text
    total = momentum * total + g
    x = momentum * total + g                  (total, without nesterov)
    x /= norm(x) + 1e-7
    ns_steps times:  x = a * x + (b * x xᵀ + c * (x xᵀ)²) x
    w -= rate * rms_rate * sqrt(max(rows, columns)) * x
    ```

    That is PyTorch's rule with ``adjust_lr_fn="match_rms_adamw"``, but in the variable's own type.
    It is meant for hidden layers: name the output layer in ``exclude_layers``.

    Args:
        learning_rate: A number, a scalar tensor or a schedule.
        adam_beta_1: Adam's ``beta_1``.
        adam_beta_2: Adam's ``beta_2``.
        adam_weight_decay: The weight decay of the variables that Adam trains.
        epsilon: Adam's ``epsilon``.
        weight_decay: The weight decay of the matrices.
        exclude_layers: Regular expressions. Adam trains a matrix if one is found in its name.
        exclude_embeddings: Whether Adam trains a matrix with ``embedding`` in its name.
        muon_a, muon_b, muon_c: The coefficients of the Newton-Schulz iteration.
        adam_lr_ratio: Adam's learning rate, as a multiple of ``learning_rate``.
        momentum: The decay of ``total``, in ``[0, 1)``.
        ns_steps: The number of Newton-Schulz iterations.
        nesterov: Whether to look ahead, as above.
        rms_rate: The root mean square of a step at a rate of 1. ``None`` leaves ``x`` unscaled.
        **options: The other keyword arguments of ``Optimizer``.
    """

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        adam_beta_1: float = 0.9,
        adam_beta_2: float = 0.999,
        adam_weight_decay: float | None = 0.004,
        epsilon: float = 1e-7,
        weight_decay: float | None = 0.004,
        *,
        exclude_layers: Iterable[str] | None = None,
        exclude_embeddings: bool = True,
        muon_a: float = 3.4445,
        muon_b: float = -4.7750,
        muon_c: float = 2.0315,
        adam_lr_ratio: float = 1.0,
        momentum: float = 0.95,
        ns_steps: int = 5,
        nesterov: bool = True,
        rms_rate: float | None = 0.2,
        **options: Unpack[OptionsWithoutDecay],
    ) -> None:
        beta_1 = checks.fraction("adam_beta_1", adam_beta_1)
        beta_2 = checks.fraction("adam_beta_2", adam_beta_2)
        super().__init__(
            learning_rate, beta_1, beta_2, epsilon, weight_decay=weight_decay, **options
        )
        self.adam_weight_decay = checks.non_negative("adam_weight_decay", adam_weight_decay or 0)
        self.adam_lr_ratio = checks.non_negative("adam_lr_ratio", adam_lr_ratio)
        self._excluded = patterns("exclude_layers", exclude_layers)
        self.exclude_embeddings = exclude_embeddings
        self.muon_a, self.muon_b, self.muon_c = float(muon_a), float(muon_b), float(muon_c)
        self.momentum, self.nesterov = checks.fraction("momentum", momentum), nesterov
        self.ns_steps = checks.whole_number("ns_steps", ns_steps)
        self.rms_rate = None if rms_rate is None else checks.positive("rms_rate", rms_rate)

    def _takes_adam(self, variable: Variable) -> bool:
        is_table = self.exclude_embeddings and "embedding" in variable.name.lower()
        is_excluded = any(pattern.search(variable.name) for pattern in self._excluded)
        return variable.ndim != 2 or is_table or is_excluded

    def _decay_of(self, variable: Variable) -> float | None:
        return self.adam_weight_decay if self._takes_adam(variable) else self.weight_decay

    def update(self, variable: Variable, gradient: Tensor, rate: Tensor, step: Tensor) -> Updates:
        if self._takes_adam(variable):
            return super().update(variable, gradient, rate * self.adam_lr_ratio, step)
        slot = self.slot(variable, "momentum")
        total = self.momentum * slot + gradient
        direction = self._orthogonal(self.momentum * total + gradient if self.nesterov else total)
        scale = 1.0 if self.rms_rate is None else self.rms_rate * math.sqrt(max(variable.dims))
        change = ops.cast(rate * scale, variable.dtype) * direction
        return {variable: variable - change, slot: total}

    def _orthogonal(self, x: Tensor) -> Tensor:
        """Brings all singular values near 1. The Gram matrix is that of the shorter side."""
        is_tall = x.dims[0] > x.dims[1]
        x = x / (ops.norm(x) + 1e-7)
        for _ in range(self.ns_steps):
            gram = ops.matmul(x, x, transpose_a=is_tall, transpose_b=not is_tall)
            factor = self.muon_b * gram + self.muon_c * (gram @ gram)
            x = self.muon_a * x + (x @ factor if is_tall else factor @ x)
        return x
