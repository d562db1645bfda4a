"""The recurrent cells, with Keras's order of gates. ``rnn.py`` has the options that they share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kelpdist import ops
from kelpdist.graph.dtypes import DType
from kelpdist.graph.shapes import Dims
from kelpdist.graph.tensor import Tensor
from kelpdist.layers.rnn import Recurrent
from kelpdist.nn import activations


class SimpleRNN(Recurrent):
    """``h = activation(x @ kernel + h @ recurrent_kernel + bias)`` at each step."""

    def _advance(self, x: Tensor, states: list[Tensor], h: Tensor) -> list[Tensor]:
        return [self.activation(x + h @ self.recurrent_kernel)]


class LSTM(Recurrent):
    """Long short-term memory. The states are ``[h, c]``; the gates input, forget, cell, output."""

    gates, state_count = 4, 2

    def __init__(
        self,
        units: int,
        activation: Any = "tanh",
        recurrent_activation: Any = "sigmoid",
        use_bias: bool = True,
        *,
        unit_forget_bias: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(units, activation, use_bias, **options)
        self.recurrent_activation = activations.get(recurrent_activation)
        self.unit_forget_bias = unit_forget_bias

    def _bias_spec(self) -> tuple[Sequence[int], Any]:
        def remembering(shape: Dims, dtype: DType) -> Any:
            bias = self.bias_initializer(shape, dtype=dtype)
            is_forget = np.arange(shape[0]) // self.units == 1
            return (ops.where if isinstance(bias, Tensor) else np.where)(is_forget, 1, bias)

        return [4 * self.units], remembering if self.unit_forget_bias else self.bias_initializer

    def _advance(self, x: Tensor, states: list[Tensor], h: Tensor) -> list[Tensor]:
        # Added gate by gate, all that follows the product is one loop over memory.
        i, f, g, o = map(ops.add, self._by_gate(x), self._by_gate(h @ self.recurrent_kernel))
        gate = self.recurrent_activation
        c = gate(f) * states[1] + gate(i) * self.activation(g)
        return [gate(o) * self.activation(c), c]


class GRU(Recurrent):
    """Gated recurrent unit. The gates are update, reset, candidate.

    With ``reset_after``, as in PyTorch, the reset gate scales the recurrent product, and the bias
    has two rows: the inputs' and that product's. Otherwise it scales the state before the product.
    """

    gates = 3

    def __init__(
        self,
        units: int,
        activation: Any = "tanh",
        recurrent_activation: Any = "sigmoid",
        use_bias: bool = True,
        *,
        reset_after: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(units, activation, use_bias, **options)
        self.recurrent_activation = activations.get(recurrent_activation)
        self.reset_after = reset_after

    def _bias_spec(self) -> tuple[Sequence[int], Any]:
        width = 3 * self.units
        return [2, width] if self.reset_after else [width], self.bias_initializer

    def _input_bias(self) -> Tensor:
        if not self.reset_after:
            return self.bias
        # Only the candidate's recurrent bias has to wait for the reset gate.
        return self.bias[0] + ops.where(
            np.arange(3 * self.units) // self.units < 2, self.bias[1], 0
        )

    def _advance(self, x: Tensor, states: list[Tensor], h: Tensor) -> list[Tensor]:
        x_z, x_r, x_h = self._by_gate(x)
        gate, weights, cut = self.recurrent_activation, self.recurrent_kernel, 2 * self.units
        if self.reset_after:
            h_z, h_r, h_h = self._by_gate(h @ weights)
            recalled = gate(x_r + h_r) * (h_h + self.bias[1, cut:] if self.use_bias else h_h)
        else:
            h_z, h_r = self._by_gate(h @ weights[:, :cut])
            recalled = (gate(x_r + h_r) * h) @ weights[:, cut:]
        z = gate(x_z + h_z)
        return [z * states[0] + (1 - z) * self.activation(x_h + recalled)]
