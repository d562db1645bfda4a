"""The gates of recurrent layers, which each framework orders and biases in its own way.

Ours are input, forget, cell, output in an LSTM, and update, reset, candidate in a GRU.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from kelpdist.checkpoint.foreign.source import Scope
from kelpdist.graph.dtypes import Array
from kelpdist.layers import GRU, LSTM, Bidirectional
from kelpdist.layers.rnn import Recurrent
from kelpdist.ops import Variable

Values: TypeAlias = Iterator[tuple[Variable, Array]]


def _assembled(
    layer: Recurrent, kernels: Sequence[Array], biases: Sequence[Array], order: Sequence[int]
) -> Values:
    """From kernels of (gates * units, inputs) and their biases: the input's, then the state's."""
    rows = np.arange(layer.gates * layer.units).reshape(layer.gates, -1)[list(order)].ravel()
    yield layer.kernel, kernels[0][rows].T
    yield layer.recurrent_kernel, kernels[1][rows].T
    if layer.use_bias:
        both = np.stack(biases)[:, rows]
        yield layer.bias, both if layer.bias.ndim == 2 else both.sum(0, np.float64)


def _order(layer: Recurrent, scope: Scope, reset_after: bool) -> Sequence[int]:
    """For a source whose GRU starts with the reset gate, and whose LSTM is like ours."""
    if not isinstance(layer, GRU):
        return range(layer.gates)
    if layer.reset_after != reset_after:
        scope.refuse(f"computes another function than their GRU. Give it reset_after={reset_after}")
    return 1, 0, 2


def from_pytorch(layer: Recurrent, scope: Scope) -> Values:
    is_cell = scope.has("weight_ih")
    yield from _stacked(layer, scope if is_cell else replace(scope, suffix="_l0"))


def both_from_pytorch(layer: Bidirectional, scope: Scope) -> Values:
    yield from _stacked(layer.forward_layer, replace(scope, suffix="_l0"))
    yield from _stacked(layer.backward_layer, replace(scope, suffix="_l0_reverse"))


def _stacked(layer: Recurrent, scope: Scope) -> Values:
    inputs, width = layer.kernel.dims
    kernels = scope.take("weight_ih", width, inputs), scope.take("weight_hh", width, layer.units)
    biases = [scope.take(name, width) for name in ("bias_ih", "bias_hh") if layer.use_bias]
    return _assembled(layer, kernels, biases, _order(layer, scope, reset_after=True))


def from_chainer(layer: Recurrent, scope: Scope) -> Values:
    if scope.has("0.w0") or not isinstance(layer, (LSTM, GRU)):
        return _n_step(layer, scope.within("0"))
    return _chainer_lstm(layer, scope) if isinstance(layer, LSTM) else _chainer_gru(layer, scope)


def both_from_chainer(layer: Bidirectional, scope: Scope) -> Values:
    yield from _n_step(layer.forward_layer, scope.within("0"))
    yield from _n_step(layer.backward_layer, scope.within("1"))


def _chainer_lstm(layer: LSTM, scope: Scope) -> Values:
    """Each unit's four gates lie side by side, as cell, input, forget, output."""
    inputs, width = layer.kernel.dims
    by_gate = np.arange(width).reshape(-1, 4).T.ravel()
    kernels = scope.take("upward.W", width, inputs), scope.take("lateral.W", width, layer.units)
    biases = [scope.take("upward.b", width)[by_gate]] if layer.use_bias else []
    return _assembled(layer, [kernel[by_gate] for kernel in kernels], biases, (1, 2, 0, 3))


def _chainer_gru(layer: GRU, scope: Scope) -> Values:
    """Its update gate weighs the candidate, and ours the old state: 1 - σ(x) is σ(-x)."""

    def gates(link: str, name: str, *shape: int) -> Array:
        reset, update, candidate = (
            scope.take(f"{link}{gate}.{name}", layer.units, *shape) for gate in ("_r", "_z", "")
        )
        return np.concatenate([reset, -1.0 * update, candidate])

    kernels = gates("W", "W", layer.kernel.dims[0]), gates("U", "W", layer.units)
    biases = [gates(link, "b") for link in "WU" if layer.use_bias]
    return _assembled(layer, kernels, biases, _order(layer, scope, reset_after=False))


def _n_step(layer: Recurrent, scope: Scope) -> Values:
    """The NStep links number a matrix for each gate: first the input's, and then the state's."""

    def gates(letter: str, side: int, *shape: int) -> Array:
        numbers = range(side * layer.gates, (side + 1) * layer.gates)
        return np.concatenate([scope.take(f"{letter}{n}", layer.units, *shape) for n in numbers])

    kernels = gates("w", 0, layer.kernel.dims[0]), gates("w", 1, layer.units)
    biases = [gates("b", side) for side in (0, 1) if layer.use_bias]
    return _assembled(layer, kernels, biases, _order(layer, scope, reset_after=True))


def from_keras(layer: Recurrent, scope: Scope) -> Values:
    """The layouts are ours. Only the names differ, as Keras keeps the weights in a cell."""
    kind = "lstm" if isinstance(layer, LSTM) else "gru" if isinstance(layer, GRU) else "simple_rnn"
    cell = scope if scope.has("kernel") else scope.within(f"{kind}_cell")
    for name in ("kernel", "recurrent_kernel", "bias"):
        if (weight := getattr(layer, name, None)) is not None:
            yield weight, cell.take(name, *weight.dims)
