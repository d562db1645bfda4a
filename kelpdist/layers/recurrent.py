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
from kelpdist.nn.activations import ActivationLike
from kelpdist.nn.initializers import InitializerLike


class SimpleRNN(Recurrent):
    """A plain recurrent layer: ``h = activation(x @ kernel + h @ recurrent_kernel + bias)``.

    It maps ``(batch, time, inputs)`` to the last ``h``, of shape ``(batch, units)``. The weights
    are ``kernel`` ``(inputs, units)``, ``recurrent_kernel`` ``(units, units)`` and ``bias``
    ``(units,)``.

    A call may pass ``initial_state``, with a tensor of shape ``(batch, units)`` for each state, in
    place of zeros. It may also pass a ``mask`` of shape ``(batch, time)``, which is false at the
    steps to skip.

    Args:
        units: The size of the state and of the output.
        activation: The name of an activation, or a function of a tensor. ``None`` applies none.
        use_bias: Whether to add ``bias``.
        kernel_initializer: Makes the first value of ``kernel``.
        recurrent_initializer: Makes the first value of ``recurrent_kernel``.
        bias_initializer: Makes the first value of ``bias``.
        kernel_regularizer: A penalty on ``kernel``.
        recurrent_regularizer: A penalty on ``recurrent_kernel``.
        bias_regularizer: A penalty on ``bias``.
        dropout: The probability that an input feature is dropped in training. It is drawn once for
            each sequence, and shared by all its steps and gates.
        recurrent_dropout: The same for ``h``, where it enters the recurrent product.
        seed: Selects the random stream for dropout, as in ``Dropout``.
        return_sequences: Whether to return the output of every step, as ``(batch, time, units)``.
        return_state: Whether to return ``(output, *final_states)``.
        go_backwards: Whether to read from the last step to the first. The outputs come in that
            order too.
        zero_output_for_mask: Whether a masked step gives zeros. Otherwise it repeats the output
            before it, or gives zeros if there is none.
        unroll: Has no effect; accepted because Keras has it.
        use_cudnn: Likewise has no effect.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    def _advance(self, x: Tensor, states: list[Tensor], h: Tensor) -> list[Tensor]:
        return [self.activation(x + h @ self.recurrent_kernel)]


class LSTM(Recurrent):
    """Long short-term memory, with the states ``[h, c]`` and the output ``h``.

    Inputs, outputs and the arguments of a call are as in ``SimpleRNN``. Each step computes:

        i, f, g, o = split(x @ kernel + h @ recurrent_kernel + bias)
        c = recurrent_activation(f) * c + recurrent_activation(i) * activation(g)
        h = recurrent_activation(o) * activation(c)

    The weights are ``kernel`` ``(inputs, 4 * units)``, ``recurrent_kernel`` ``(units, 4 * units)``
    and ``bias`` ``(4 * units,)``. Their columns hold the gates in the order input, forget, cell,
    output.

    Args:
        units: The size of each state and of the output.
        activation: The function for the cell's input and output.
        recurrent_activation: The function for the input, forget and output gates.
        use_bias: Whether to add ``bias``.
        unit_forget_bias: Whether the forget gate's bias starts at 1, whatever the initializer
            gives.
        **options: The keyword-only arguments of ``SimpleRNN``, such as ``return_sequences`` and
            ``dropout``, and those of ``Layer``.
    """

    gates, state_count = 4, 2

    def __init__(
        self,
        units: int,
        activation: ActivationLike = "tanh",
        recurrent_activation: ActivationLike = "sigmoid",
        use_bias: bool = True,
        *,
        unit_forget_bias: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(units, activation, use_bias, **options)
        self.recurrent_activation = activations.get(recurrent_activation)
        self.unit_forget_bias = unit_forget_bias

    def _bias_spec(self) -> tuple[Sequence[int], InitializerLike]:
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
    """A gated recurrent unit, whose one state ``h`` is also its output.

    Inputs, outputs and the arguments of a call are as in ``SimpleRNN``. By default, each step
    computes:

        xz, xr, xn = split(x @ kernel + bias[0])
        hz, hr, hn = split(h @ recurrent_kernel + bias[1])
        z, r = recurrent_activation(xz + hz), recurrent_activation(xr + hr)
        h = z * h + (1 - z) * activation(xn + r * hn)

    The weights are ``kernel`` ``(inputs, 3 * units)``, ``recurrent_kernel`` ``(units, 3 * units)``
    and ``bias`` ``(2, 3 * units)``. Their columns hold the gates in the order update, reset,
    candidate.

    Args:
        units: The size of the state and of the output.
        activation: The function for the candidate.
        recurrent_activation: The function for the update and reset gates.
        use_bias: Whether to add ``bias``.
        reset_after: Whether the reset gate scales the recurrent product, as above and as in
            PyTorch. Otherwise it scales ``h`` before the candidate's product, and ``bias`` has the
            shape ``(3 * units,)``.
        **options: The keyword-only arguments of ``SimpleRNN``, such as ``return_sequences`` and
            ``dropout``, and those of ``Layer``.
    """

    gates = 3

    def __init__(
        self,
        units: int,
        activation: ActivationLike = "tanh",
        recurrent_activation: ActivationLike = "sigmoid",
        use_bias: bool = True,
        *,
        reset_after: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(units, activation, use_bias, **options)
        self.recurrent_activation = activations.get(recurrent_activation)
        self.reset_after = reset_after

    def _bias_spec(self) -> tuple[Sequence[int], InitializerLike]:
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
