"""Runs recurrent cells over sequences: step by step in the graph, or as a loop in the plan."""

from collections.abc import Sequence
from typing import Any

from kelpdist import nesting, ops
from kelpdist.compat.v1._cell_wrappers import checked_cell
from kelpdist.compat.v1._control import each_of
from kelpdist.compat.v1._scopes import variable_scope
from kelpdist.errors import ArgumentError, ShapeError
from kelpdist.graph.dtypes import INT64, DTypeLike
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor
from kelpdist.ops import scanning, static


def static_rnn(
    cell: Any,
    inputs: Sequence[Any],
    initial_state: Any = None,
    dtype: DTypeLike | None = None,
    sequence_length: Any = None,
    scope: Any = None,
) -> tuple[list[Any], Any]:
    """From a list of steps, a list of outputs and the final state."""
    return _unrolled(cell, inputs, initial_state, dtype, sequence_length, scope or "rnn", False)


def static_bidirectional_rnn(
    cell_fw: Any,
    cell_bw: Any,
    inputs: Sequence[Any],
    initial_state_fw: Any = None,
    initial_state_bw: Any = None,
    dtype: DTypeLike | None = None,
    sequence_length: Any = None,
    scope: Any = None,
) -> tuple[list[Any], Any, Any]:
    """For each step both outputs side by side, and the two final states."""
    with variable_scope(scope or "bidirectional_rnn"):
        ahead, fw = _unrolled(
            cell_fw, inputs, initial_state_fw, dtype, sequence_length, "fw", False
        )
        behind, bw = _unrolled(
            cell_bw, inputs, initial_state_bw, dtype, sequence_length, "bw", True
        )
    pairs = zip(nesting.leaves(ahead), nesting.leaves(behind), strict=True)
    return nesting.rebuild(ahead, (ops.concat(pair, -1) for pair in pairs)), fw, bw


def dynamic_rnn(
    cell: Any,
    inputs: Any,
    sequence_length: Any = None,
    initial_state: Any = None,
    dtype: DTypeLike | None = None,
    parallel_iterations: int | None = None,
    swap_memory: bool = False,
    time_major: bool = False,
    scope: Any = None,
) -> tuple[Any, Any]:
    """From ``(batch, time, ...)``, the outputs of all steps and the final state."""
    with variable_scope(scope or "rnn"):
        return _looped(cell, inputs, initial_state, dtype, sequence_length, time_major, False)


def bidirectional_dynamic_rnn(
    cell_fw: Any,
    cell_bw: Any,
    inputs: Any,
    sequence_length: Any = None,
    initial_state_fw: Any = None,
    initial_state_bw: Any = None,
    dtype: DTypeLike | None = None,
    parallel_iterations: int | None = None,
    swap_memory: bool = False,
    time_major: bool = False,
    scope: Any = None,
) -> tuple[tuple[Any, Any], tuple[Any, Any]]:
    """The pair of outputs and the pair of final states, each with the forward one first."""
    common = dtype, sequence_length, time_major
    with variable_scope(scope or "bidirectional_rnn"):
        with variable_scope("fw"):
            ahead, fw = _looped(cell_fw, inputs, initial_state_fw, *common, reverse=False)
        with variable_scope("bw"):
            behind, bw = _looped(cell_bw, inputs, initial_state_bw, *common, reverse=True)
    return (ahead, behind), (fw, bw)


def _unrolled(
    cell: Any, steps: Any, state: Any, dtype: Any, lengths: Any, scope: Any, reverse: bool
) -> tuple[list[Any], Any]:
    if not isinstance(steps, (list, tuple)) or not steps:
        raise ArgumentError(
            f"At {user_site()}: the inputs are a list with a tensor for each step, as tf.unstack "
            f"makes it, but got {steps!r}. For one tensor, use tf.nn.dynamic_rnn."
        )
    steps = [each_of(ops.convert_to_tensor, step) for step in steps]
    with variable_scope(scope) as entered:
        rows = static.size_of(nesting.leaves(steps[0])[0], 0)
        state, outputs = _initial_state(cell, state, rows, dtype), {}
        lengths = None if lengths is None else _checked_lengths(lengths, rows)
        for time in range(len(steps))[:: -1 if reverse else 1]:
            is_real = None if lengths is None else time < lengths
            outputs[time], state = _step(cell, steps[time], state, is_real)
            entered.reuse_variables()
    return [outputs[time] for time in range(len(steps))], state


def _looped(
    cell: Any, inputs: Any, state: Any, dtype: Any, lengths: Any, time_major: bool, reverse: bool
) -> tuple[Any, Any]:
    def swapped(x: Tensor) -> Tensor:
        return x if time_major else ops.transpose(x, (1, 0, *range(2, x.ndim)))

    inputs = each_of(ops.convert_to_tensor, inputs)
    for x in nesting.leaves(inputs):
        if x.shape is None or x.ndim < 3:
            raise ShapeError(
                f"At {user_site()}: the inputs need axes for the batch, the time and the features, "
                f"but have the shape {x.shape}. For a list of steps, use tf.nn.static_rnn."
            )
    sequences = list(map(swapped, nesting.leaves(inputs)))
    count, rows = (static.size_of(sequences[0], axis) for axis in (0, 1))
    state, outputs = _initial_state(cell, state, rows, dtype), None
    if lengths is not None:
        sequences.append(ops.sequence_mask(_checked_lengths(lengths, rows), count).T)

    def step(elements: list[Tensor], carried: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        nonlocal outputs, state
        given = nesting.rebuild(inputs, iter(elements)), nesting.rebuild(state, iter(carried))
        outputs, state = _step(cell, *given, None if lengths is None else elements[-1])
        return nesting.leaves(outputs), nesting.leaves(state)

    stacked, final = scanning.scan(step, sequences, nesting.leaves(state), reverse, redraw=True)
    return nesting.rebuild(outputs, map(swapped, stacked)), nesting.rebuild(state, iter(final))


def _initial_state(cell: Any, given: Any, rows: Any, dtype: Any) -> Any:
    checked_cell(cell)
    if given is not None:
        return each_of(lambda x: x if isinstance(x, Tensor) else ops.constant(x, dtype), given)
    if dtype is None:
        raise ArgumentError(f"At {user_site()}: without an initial_state, pass a dtype.")
    return cell.zero_state(rows, dtype)


def _checked_lengths(lengths: Any, rows: Any) -> Tensor:
    lengths = ops.ensure_shape(ops.cast(lengths, INT64), [None], "sequence_length")
    return ops.ensure_same_shape(lengths, ops.zeros([rows], INT64))


def _step(cell: Any, inputs: Any, state: Any, is_real: Tensor | None) -> tuple[Any, Any]:
    """Where a row has no real step, its output is 0 and its state stays.

    Run backwards, a row thus starts from the initial state at its own last step.
    """
    outputs, following = cell(inputs, state)
    old, new = nesting.leaves(state), nesting.leaves(following)
    if len(old) != len(new):
        raise ShapeError(
            f"At {user_site()}: the cell takes a state of {len(old)} tensors, but returns "
            f"{len(new)}. Give it the state_size of what it returns."
        )
    if is_real is None:
        return outputs, following

    def chosen(y: Tensor, otherwise: Any = 0) -> Tensor:
        if y.ndim == 0:  # A counter that all rows share.
            return y
        return ops.where(ops.expand_dims(is_real, range(1, y.ndim)), y, otherwise)

    return each_of(chosen, outputs), nesting.rebuild(following, map(chosen, new, old))
