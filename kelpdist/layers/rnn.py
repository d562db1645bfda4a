"""What all recurrent layers share: the loop over time, states, masks and dropout."""

from collections.abc import Sequence
from typing import Any, ClassVar

from kelpdist import checks, ops
from kelpdist.graph import dtypes, shapes
from kelpdist.graph.shapes import Shape
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.layers import phase
from kelpdist.layers.layer import Layer
from kelpdist.nn import activations, initializers
from kelpdist.nn.activations import ActivationLike
from kelpdist.nn.initializers import InitializerLike
from kelpdist.nn.noise import dropout
from kelpdist.nn.regularizers import RegularizerLike
from kelpdist.ops.scanning import scan


class Recurrent(Layer):
    """From (batch, time, inputs) to (batch, units), or with ``return_sequences`` to all steps.

    The kernel has the shape (inputs, gates * units), and the recurrent one (units, gates * units).
    """

    gates: ClassVar[int] = 1
    state_count: ClassVar[int] = 1

    def __init__(
        self,
        units: int,
        activation: ActivationLike = "tanh",
        use_bias: bool = True,
        *,
        kernel_initializer: InitializerLike = "glorot_uniform",
        recurrent_initializer: InitializerLike = "orthogonal",
        bias_initializer: InitializerLike = "zeros",
        kernel_regularizer: RegularizerLike = None,
        recurrent_regularizer: RegularizerLike = None,
        bias_regularizer: RegularizerLike = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        seed: int | None = None,
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        zero_output_for_mask: bool = False,
        unroll: bool = False,
        use_cudnn: bool | str = "auto",
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.units = checks.whole_number("units", units)
        self.activation = activations.get(activation)
        self.use_bias = use_bias
        self.kernel_initializer = initializers.get(kernel_initializer)
        self.recurrent_initializer = initializers.get(recurrent_initializer)
        self.bias_initializer = initializers.get(bias_initializer)
        self.kernel_regularizer = kernel_regularizer
        self.recurrent_regularizer = recurrent_regularizer
        self.bias_regularizer = bias_regularizer
        self.dropout = checks.fraction("dropout", dropout)
        self.recurrent_dropout = checks.fraction("recurrent_dropout", recurrent_dropout)
        self.seed = None if seed is None else checks.whole_number("seed", seed, minimum=0)
        self.return_sequences, self.return_state = return_sequences, return_state
        self.go_backwards, self.zero_output_for_mask = go_backwards, zero_output_for_mask

    def build(self, input_shape: Shape) -> None:
        inputs, width = self.input_channels(input_shape), self.gates * self.units
        if len(input_shape) != 3:
            raise self.error(f"expects the shape (batch, time, inputs), but got {input_shape}.")
        self.kernel = self.add_weight(
            (inputs, width),
            self.kernel_initializer,
            regularizer=self.kernel_regularizer,
            name="kernel",
        )
        self.recurrent_kernel = self.add_weight(
            (self.units, width),
            self.recurrent_initializer,
            regularizer=self.recurrent_regularizer,
            name="recurrent_kernel",
        )
        if self.use_bias:
            shape, initializer = self._bias_spec()
            self.bias = self.add_weight(
                shape, initializer, regularizer=self.bias_regularizer, name="bias"
            )

    def _bias_spec(self) -> tuple[Sequence[int], InitializerLike]:
        return [self.gates * self.units], self.bias_initializer

    def _input_bias(self) -> Tensor:
        return self.bias

    def _advance(self, x: Tensor, states: list[Tensor], h: Tensor) -> list[Tensor]:
        """The next states, the output first. ``h`` is the first state after recurrent dropout."""
        raise NotImplementedError

    def _by_gate(self, x: Tensor) -> list[Tensor]:
        return [x[:, at : at + self.units] for at in range(0, x.dims[1], self.units)]

    def call(
        self,
        sequences: Tensor,
        initial_state: TensorLike | None = None,
        mask: TensorLike | None = None,
        training: phase.Flag = False,
    ) -> Tensor | tuple[Tensor, ...]:
        """Run over all time steps.

        Args:
            sequences: Of shape ``(batch, time, inputs)``.
            initial_state: A tensor of shape ``(batch, units)`` for each state; zeros by default.
            mask: Of shape ``(batch, time)``. Where it is false, the input is ignored and the states
                stay as they are.
            training: Whether dropout applies.

        Returns:
            The output, or ``(output, *final_states)`` with ``return_state``.
        """
        self.check_input(sequences, (None, None, self.kernel.dims[0]))
        x = self.floats(sequences)
        zeros = ops.zeros([_size(x, 0), self.units], x.dtype)
        states = self._initial_states(initial_state, zeros)
        if self.dropout:
            x = x * self._kept([_size(x, 0), 1, x.dims[2]], self.dropout, 0, training)
        kept = None
        if self.recurrent_dropout:
            kept = self._kept([_size(x, 0), self.units], self.recurrent_dropout, 1, training)

        def advance(element: Tensor, states: list[Tensor]) -> list[Tensor]:
            return self._advance(element, states, states[0] if kept is None else states[0] * kept)

        def step(elements: list[Tensor], states: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            states = advance(elements[0], states)
            return states[:1], states

        def masked_step(
            elements: list[Tensor], carried: list[Tensor]
        ) -> tuple[list[Tensor], list[Tensor]]:
            (element, valid), (*states, output) = elements, carried
            new = advance(element, states)
            output = ops.where(valid, new[0], 0 if self.zero_output_for_mask else output)
            states = [ops.where(valid, *pair) for pair in zip(new, states, strict=True)]
            return [output], [*states, output]

        if mask is None:
            x = ops.transpose(x, (1, 0, 2))
            (outputs,), states = scan(step, [self._project(x)], states, self.go_backwards)
            last = states[0]
        else:
            valid = ops.expand_dims(ops.transpose(self._mask(mask, x)), -1)
            # Padding may hold anything, and a NaN there would reach the gradients.
            x = ops.where(valid, ops.transpose(x, (1, 0, 2)), 0)
            (outputs,), (*states, last) = scan(
                masked_step, [self._project(x), valid], [*states, zeros], self.go_backwards
            )
        if self.return_sequences:
            result = ops.transpose(outputs[::-1] if self.go_backwards else outputs, (1, 0, 2))
        else:
            result = ops.identity(last)  # A tensor of its own, for a model with both as outputs.
        return (result, *states) if self.return_state else result

    def _project(self, x: Tensor) -> Tensor:
        """The inputs' share of the gates, in one product for all steps."""
        projected = ops.matmul(x, self.kernel)
        return projected + self._input_bias() if self.use_bias else projected

    def _kept(self, shape: list[Any], rate: float, draw: int, training: phase.Flag) -> Tensor:
        """The factors of dropout, which are drawn once for a whole sequence."""
        ones = ops.ones(shape, self.kernel.dtype)
        seed = None if self.seed is None else 2 * self.seed + draw
        return phase.choose(training, lambda: dropout(ones, rate, seed=seed), ones)

    def _initial_states(self, given: TensorLike | None, zeros: Tensor) -> list[Tensor]:
        if given is None:
            return [zeros] * self.state_count
        listed = given if isinstance(given, (list, tuple)) else [given]
        if len(listed) != self.state_count:
            raise self.error(
                f"needs an initial_state of {self.state_count} tensor(s) of shape {zeros.shape}, "
                f"but got {len(listed)}."
            )
        states = (self.floats(self._as_tensor(each)) for each in listed)
        return [self._fitted("initial_state", state, zeros) for state in states]

    def _mask(self, mask: TensorLike, x: Tensor) -> Tensor:
        steps = ops.zeros([_size(x, 0), _size(x, 1)], dtypes.BOOL)
        return self._fitted("mask", ops.cast(mask, dtypes.BOOL), steps)

    def _fitted(self, what: str, given: Tensor, like: Tensor) -> Tensor:
        if not shapes.compatible(given.shape, like.shape):
            raise self.error(f"expects the shape {like.shape} for {what}, but got {given.shape}.")
        return ops.ensure_same_shape(given, like)


def _size(x: Tensor, axis: int) -> Any:
    return ops.shape(x)[axis] if x.sizes[axis] is None else x.sizes[axis]
