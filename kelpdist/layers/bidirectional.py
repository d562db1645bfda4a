"""A recurrent layer run in both directions."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, Literal

from kelpdist import checks, ops
from kelpdist.errors import ArgumentError
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.layers.layer import Layer
from kelpdist.layers.rnn import Recurrent

_MERGES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "concat": lambda a, b: ops.concat([a, b], -1),
    "sum": ops.add,
    "mul": ops.multiply,
    "ave": lambda a, b: (a + b) / 2,
}


class Bidirectional(Layer):
    """Runs two copies of a recurrent layer, one in each direction, and merges their outputs.

    With ``return_sequences``, the backward outputs are reversed so that the steps line up, and
    masked steps give zeros. A call takes ``initial_state`` and ``mask`` as ``SimpleRNN`` does. The
    forward layer comes first among the weights, the initial and final states, and unmerged outputs.

    Args:
        layer: A ``SimpleRNN``, ``LSTM`` or ``GRU`` that has not been called yet. It is copied, and
            not used itself.
        merge_mode: ``"concat"`` joins the outputs along the last axis. ``"sum"``, ``"mul"`` and
            ``"ave"`` take their sum, product and mean. ``None`` returns both.
        backward_layer: Another layer to copy for the second direction. It must differ from
            ``layer`` in ``go_backwards``, and agree in ``return_sequences`` and ``return_state``.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    def __init__(
        self,
        layer: Recurrent,
        merge_mode: Literal["concat", "sum", "mul", "ave"] | None = "concat",
        *,
        backward_layer: Recurrent | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if merge_mode is not None:
            checks.among("merge_mode", merge_mode, _MERGES)
        self.merge_mode = merge_mode
        self.forward_layer = forward = _unbuilt_copy(layer, "forward")
        self.backward_layer = backward = _unbuilt_copy(backward_layer or layer, "backward")
        if backward_layer is None:
            backward.go_backwards = not forward.go_backwards
        elif forward.go_backwards == backward.go_backwards or _returns(forward) != _returns(
            backward
        ):
            raise ArgumentError(
                f"At {user_site()}: layer and backward_layer must differ in go_backwards, and "
                "agree in return_sequences and return_state."
            )

    def call(
        self,
        sequences: Tensor,
        initial_state: Sequence[TensorLike] | None = None,
        mask: TensorLike | None = None,
    ) -> Tensor | tuple[Tensor, ...]:
        forward, backward = self.forward_layer, self.backward_layer
        forward.dtype, backward.dtype = forward.dtype or self.dtype, backward.dtype or self.dtype
        first, second = self._shared_out(initial_state)
        ahead, behind = forward(sequences, first, mask), backward(sequences, second, mask)
        states = ()
        if forward.return_state:
            ahead, behind, states = ahead[0], behind[0], (*ahead[1:], *behind[1:])
        if forward.return_sequences:
            behind = behind[:, ::-1]
        if self.merge_mode is None:
            return (ahead, behind, *states)
        merged = _MERGES[self.merge_mode](ahead, behind)
        return (merged, *states) if states else merged

    def _shared_out(self, states: Any) -> tuple[Any, Any]:
        if states is None:
            return None, None
        half = self.forward_layer.state_count
        count = half + self.backward_layer.state_count
        if not isinstance(states, (list, tuple)) or len(states) != count:
            raise self.error(f"needs a list of {count} initial states, the forward layer's first.")
        return states[:half], states[half:]


def _returns(layer: Recurrent) -> tuple[bool, bool]:
    return layer.return_sequences, layer.return_state


def _unbuilt_copy(layer: object, direction: str) -> Recurrent:
    if not isinstance(layer, Recurrent) or layer.built:
        raise ArgumentError(
            f"At {user_site()}: Bidirectional takes a SimpleRNN, LSTM or GRU that has not been "
            f"called yet; got {layer!r}."
        )
    twin = copy.copy(layer)
    Layer.__init__(
        twin, name=f"{direction}_{layer.name}", trainable=layer.trainable, dtype=layer.dtype
    )
    twin._recomputing = layer._recomputing
    # As in Keras: repeated outputs would fall on different steps in the two directions.
    twin.zero_output_for_mask = layer.return_sequences
    return twin
