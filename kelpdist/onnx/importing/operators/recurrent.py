"""RNN, GRU and LSTM. Each direction is one scan, with the inputs projected ahead of the loop."""

from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

from kelpdist import ops
from kelpdist.errors import ShapeError, UnsupportedError
from kelpdist.graph.dtypes import INT64
from kelpdist.graph.tensor import Tensor
from kelpdist.importing import channels, known
from kelpdist.nn.activations import softsign
from kelpdist.onnx.importing.converters import converts
from kelpdist.ops.scanning import scan

Direction: TypeAlias = Literal["forward", "reverse", "bidirectional"]
Activation: TypeAlias = Callable[[Tensor], Tensor]

_ACTIVATIONS: dict[str, Activation] = {
    "relu": ops.relu,
    "sigmoid": ops.sigmoid,
    "softplus": ops.softplus,
    "softsign": softsign,
    "tanh": ops.tanh,
}


class _Side(NamedTuple):
    """What one direction's cell needs. ``recurrent`` is (hidden, gates * hidden)."""

    number: int
    recurrent: Tensor
    bias: Tensor
    activations: list[Activation]


# (the direction, the projected input of a step, the states) -> the next states
_Cell: TypeAlias = Callable[[_Side, Tensor, list[Tensor]], list[Tensor]]


def _activations(names: list[str], count: int) -> list[Activation]:
    if unknown := [name for name in names if name.lower() not in _ACTIVATIONS]:
        raise UnsupportedError(f"the activation {unknown[0]}")
    if len(names) < count:
        raise ShapeError(f"it needs {count} activations, but has {len(names)}.")
    return [_ACTIVATIONS[name.lower()] for name in names]


def _run(
    cell: _Cell,
    inputs: tuple[Tensor, Tensor, Tensor, Tensor | None, Tensor | None],
    initial: list[Tensor | None],
    activations: tuple[list[str] | None, list[str]],
    direction: Direction,
    hidden_size: int | None,
    layout: int,
) -> tuple[Tensor, ...]:
    x, kernel, recurrent, bias, lengths = inputs
    backwards = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    recurrent = ops.ensure_shape(recurrent, [len(backwards), None, hidden_size])
    width, hidden = known.fixed_sizes(recurrent.sizes[1:], "weights")
    given, default = activations
    functions = _activations(given or default * len(backwards), len(default) * len(backwards))
    x = channels.moved(x, layout, 0)
    bias = ops.zeros([len(backwards), 2 * width], x.dtype) if bias is None else bias
    masks = []
    if lengths is not None:
        times = ops.range(known.size(x, 0), dtype=INT64)
        masks.append(times[:, None, None] < ops.cast(lengths, INT64)[:, None])

    def run_side(number: int) -> list[Tensor]:
        own = functions[number * len(default) :][: len(default)]
        side = _Side(number, ops.transpose(recurrent[number]), bias[number, width:], own)

        def step(now: list[Tensor], old: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            new = cell(side, now[0], old)
            if not masks:
                return new[:1], new
            held = [ops.where(now[1], *pair) for pair in zip(new, old, strict=True)]
            return [ops.where(now[1], new[0], 0)], held

        projected = ops.matmul(x, kernel[number], transpose_b=True) + bias[number, :width]
        zeros = ops.zeros([known.size(x, 1), hidden], x.dtype)
        states = [zeros if s is None else s[:, number] if layout else s[number] for s in initial]
        sequences, finals = scan(step, [projected, *masks], states, backwards[number])
        return [*sequences, *finals]

    steps, *finals = zip(*map(run_side, range(len(backwards))), strict=True)
    y = channels.moved(ops.stack(steps, 1), 2, 0) if layout else ops.stack(steps, 1)
    return y, *(ops.stack(final, layout) for final in finals)


def _clipped(x: Tensor, clip: float | None) -> Tensor:
    return x if clip is None else ops.clip_by_value(x, -clip, clip)


@converts("RNN", weights=(1, 2, 3), settings=(5,))
def simple(
    x: Tensor,
    kernel: Tensor,
    recurrent: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial: Tensor | None = None,
    *,
    activations: list[str] | None = None,
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int | None = None,
    layout: Literal[0, 1] = 0,
) -> tuple[Tensor, ...]:
    def cell(side: _Side, projected: Tensor, states: list[Tensor]) -> list[Tensor]:
        total = projected + states[0] @ side.recurrent + side.bias
        return [side.activations[0](_clipped(total, clip))]

    inputs = x, kernel, recurrent, bias, lengths
    return _run(cell, inputs, [initial], (activations, ["Tanh"]), direction, hidden_size, layout)


@converts("GRU", weights=(1, 2, 3), settings=(5,))
def gru(
    x: Tensor,
    kernel: Tensor,
    recurrent: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial: Tensor | None = None,
    *,
    activations: list[str] | None = None,
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int | None = None,
    layout: Literal[0, 1] = 0,
    linear_before_reset: int = 0,
) -> tuple[Tensor, ...]:
    def cell(side: _Side, projected: Tensor, states: list[Tensor]) -> list[Tensor]:
        (h,), (gate, squash) = states, side.activations
        edge = 2 * side.recurrent.dims[0]
        gates = projected[:, :edge] + h @ side.recurrent[:, :edge] + side.bias[:edge]
        update, reset = ops.split(gate(_clipped(gates, clip)), [edge // 2] * 2, 1)
        if linear_before_reset:
            recalled = reset * (h @ side.recurrent[:, edge:] + side.bias[edge:])
        else:
            recalled = (reset * h) @ side.recurrent[:, edge:] + side.bias[edge:]
        return [(1 - update) * squash(_clipped(projected[:, edge:] + recalled, clip)) + update * h]

    inputs, functions = (x, kernel, recurrent, bias, lengths), (activations, ["Sigmoid", "Tanh"])
    return _run(cell, inputs, [initial], functions, direction, hidden_size, layout)


@converts("LSTM", weights=(1, 2, 3, 7), settings=(5, 6))
def lstm(
    x: Tensor,
    kernel: Tensor,
    recurrent: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    activations: list[str] | None = None,
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: Literal[0, 1] = 0,
) -> tuple[Tensor, ...]:
    def cell(side: _Side, projected: Tensor, states: list[Tensor]) -> list[Tensor]:
        (h, c), (gate, squash, squash_output) = states, side.activations
        hidden = side.recurrent.dims[0]
        totals = ops.split(projected + h @ side.recurrent + side.bias, [hidden] * 4, 1)

        def opened(at: int, memory: Tensor) -> Tensor:
            if peepholes is None:
                return gate(_clipped(totals[at], clip))
            peep = peepholes[side.number, at * hidden : (at + 1) * hidden]
            return gate(_clipped(totals[at] + peep * memory, clip))

        # ONNX's order is input, output, forget, candidate.
        write = opened(0, c)
        keep = 1 - write if input_forget else opened(2, c)
        c = keep * c + write * squash(_clipped(totals[3], clip))
        return [opened(1, c) * squash_output(c), c]

    inputs = x, kernel, recurrent, bias, lengths
    functions = activations, ["Sigmoid", "Tanh", "Tanh"]
    return _run(cell, inputs, [initial_h, initial_c], functions, direction, hidden_size, layout)
