"""RNN, GRU and LSTM. Each direction of a layer is one scan, with its inputs projected ahead."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from kelpdist import ops
from kelpdist.graph.tensor import Tensor
from kelpdist.importing.channels import moved
from kelpdist.ops.scanning import scan
from kelpdist.torch.operators.random import dropout
from kelpdist.torch.rules import Call, translates

# (the inputs' share of the gates, that of the last output, the states) -> the next states
Cell: TypeAlias = Callable[[Tensor, Tensor, list[Tensor]], list[Tensor]]


def _gates(x: Tensor, count: int) -> list[Tensor]:
    units = x.dims[1] // count
    return [x[:, at * units : (at + 1) * units] for at in range(count)]


def _lstm(x: Tensor, h: Tensor, states: list[Tensor]) -> list[Tensor]:
    # Added gate by gate, all that follows the product is one loop over memory.
    write, keep, candidate, read = map(ops.add, _gates(x, 4), _gates(h, 4))
    memory = ops.sigmoid(keep) * states[1] + ops.sigmoid(write) * ops.tanh(candidate)
    return [ops.sigmoid(read) * ops.tanh(memory), memory]


def _gru(x: Tensor, h: Tensor, states: list[Tensor]) -> list[Tensor]:
    (x_reset, x_update, x_new), (h_reset, h_update, h_new) = _gates(x, 3), _gates(h, 3)
    candidate = ops.tanh(x_new + ops.sigmoid(x_reset + h_reset) * h_new)
    return [candidate + ops.sigmoid(x_update + h_update) * (states[0] - candidate)]


_CELLS: dict[str, Cell] = {
    "lstm": _lstm,
    "gru": _gru,
    "rnn_tanh": lambda x, h, states: [ops.tanh(x + h)],
    "rnn_relu": lambda x, h, states: [ops.relu(x + h)],
}


def _prepared(
    cell: Cell, x: Tensor, weights: Sequence[Any], projection: Tensor | None = None
) -> tuple[Tensor, Callable[[Tensor, list[Tensor]], list[Tensor]]]:
    """The projected inputs, and a function from one step of those and the states to the next."""
    kernel, recurrent, bias, recurrent_bias = weights
    recurrent = moved(recurrent, 0, 1)
    projection = None if projection is None else moved(projection, 0, 1)
    if cell is not _gru and bias is not None and recurrent_bias is not None:
        bias, recurrent_bias = bias + recurrent_bias, None

    def advance(x: Tensor, states: list[Tensor]) -> list[Tensor]:
        h = states[0] @ recurrent
        h, *others = cell(x, h if recurrent_bias is None else h + recurrent_bias, states)
        return [h if projection is None else h @ projection, *others]

    projected = x @ moved(kernel, 0, 1)
    return projected if bias is None else projected + bias, advance


def _one_step(
    cell: Cell,
    call: Call,
    x: Tensor,
    state: Any,
    kernel: Tensor,
    recurrent: Tensor,
    bias: Any = None,
    recurrent_bias: Any = None,
) -> Any:
    projected, advance = _prepared(cell, x, [kernel, recurrent, bias, recurrent_bias])
    return advance(projected, list(state)) if cell is _lstm else advance(projected, [state])[0]


def _layers(
    cell: Cell,
    call: Call,
    x: Tensor,
    state: Any,
    parameters: Sequence[Tensor],
    has_biases: bool,
    depth: int,
    rate: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> list[Tensor]:
    initial, directions = list(state) if cell is _lstm else [state], 1 + bidirectional
    count, plain = len(parameters) // (depth * directions), 4 if has_biases else 2
    x, finals = moved(x, 1, 0) if batch_first else x, []

    def run(x: Tensor, number: int) -> Tensor:
        own = parameters[number * count :][:count]
        projected, advance = _prepared(cell, x, [*own[:plain], None, None][:4], *own[plain:])

        def step(now: list[Tensor], states: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            states = advance(now[0], states)
            return states[:1], states

        is_backwards = number % directions == 1
        (outputs,), last = scan(step, [projected], [each[number] for each in initial], is_backwards)
        finals.append(last)
        return outputs

    for layer in range(depth):
        x = dropout(call, x, rate, train) if layer else x
        x = ops.concat([run(x, layer * directions + side) for side in range(directions)], 2)
    return [moved(x, 0, 1) if batch_first else x, *map(ops.stack, zip(*finals, strict=True))]


for _name, _cell in _CELLS.items():
    translates(f"{_name}.input")(functools.partial(_layers, _cell))
    translates(f"{_name}_cell")(functools.partial(_one_step, _cell))
