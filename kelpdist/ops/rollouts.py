"""``kd.scan``: a function applied step after step, as a loop in the plan."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from kelpdist import nesting
from kelpdist.errors import ArgumentError, DTypeError, ShapeError
from kelpdist.graph import shapes
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor
from kelpdist.ops import scanning, static
from kelpdist.ops.arithmetic import minimum
from kelpdist.ops.identity import named
from kelpdist.ops.joining import concat
from kelpdist.ops.sources import convert_to_tensor, holds_tensor


def scan(
    fn: Callable[[Any, Any], Any],
    elems: Any,
    initializer: Any = None,
    *,
    reverse: bool = False,
    name: str | None = None,
) -> Any:
    """Compute ``state = fn(state, element)`` for each element, and stack all the states.

    ``fn`` is called once, to build the body of a loop, so more steps take no longer to plan.
    Random ops in it draw anew at each step. For a rollout of 100 steps, write
    ``kd.scan(lambda u, _: model(u), kd.range(100), u0)``.

    Args:
        fn: Gives the next state, with the structure, shapes and types of the last.
        elems: A tensor whose first axis counts the steps, or a tuple, list or dict of such.
        initializer: The state before the first step: a tensor, or a tuple, list or dict of them.
            By default the first element is the first state.
        reverse: Start at the last element. The results keep the order of the elements.
        name: The results' name.

    Returns:
        The states after each step, along a new first axis, in the structure of one state.
    """
    sequences = [convert_to_tensor(x) for x in nesting.leaves(elems, _is_array)]
    if not sequences or not all(x.sizes for x in sequences):
        raise ShapeError(f"At {user_site()}: elems needs a first axis, which counts the steps.")
    structure = elems if initializer is None else initializer

    def step(elements: list[Tensor], states: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        state = nesting.rebuild(structure, iter(states), _is_array)
        given = fn(state, nesting.rebuild(elems, iter(elements), _is_array))
        if _layout(given) != _layout(state):
            raise ArgumentError(
                f"At {user_site()}: scan's function must return a state like the one that it "
                f"gets, {state!r}, but it returned {given!r}."
            )
        following = _like(states, nesting.leaves(given, _is_array))
        return following, following

    if initializer is not None:
        states = [convert_to_tensor(x) for x in nesting.leaves(initializer, _is_array)]
        stacked, _ = scanning.scan(step, sequences, states, reverse, redraw=True)
    else:
        stacked = _from_first_elements(step, sequences, reverse)
    return nesting.rebuild(structure, (named(y, name) for y in stacked), _is_array)


def _from_first_elements(
    step: scanning.Step, sequences: list[Tensor], reverse: bool
) -> list[Tensor]:
    count = static.size_of(sequences[0], 0)
    if not isinstance(count, Tensor) and count == 1:
        return sequences
    # A loop needs a step. If the feed has just one element, that takes one, which is dropped.
    skipped = minimum(count - 1, 1) if isinstance(count, Tensor) else 1
    rest = [x[: static.size_of(x, 0) - skipped] if reverse else x[skipped:] for x in sequences]
    firsts = [x[-1 if reverse else 0] for x in sequences]
    stacked, _ = scanning.scan(step, rest, firsts, reverse, redraw=True)
    pairs = ((x[None], y[: count - 1]) for x, y in zip(firsts, stacked, strict=True))
    return [concat(pair[::-1] if reverse else pair, 0) for pair in pairs]


def _layout(state: Any) -> Any:
    """Equal for states with the same keys and lengths, be they lists or tuples."""
    if isinstance(state, Mapping):
        return {key: _layout(part) for key, part in state.items()}
    if isinstance(state, (list, tuple)) and not _is_array(state):
        return list(map(_layout, state))
    return state is not None


def _is_array(part: Any) -> bool:
    """A list of plain numbers is one array, and not a structure."""
    has_arrays = any(isinstance(leaf, np.ndarray) for leaf in nesting.leaves(part))
    return isinstance(part, list) and not holds_tensor(part) and not has_arrays


def _like(states: list[Tensor], following: list[Any]) -> list[Tensor]:
    pairs = zip(following, states, strict=True)
    following = [y if isinstance(y, Tensor) else convert_to_tensor(y, x.dtype) for y, x in pairs]
    for x, y in zip(states, following, strict=True):
        if x.dtype != y.dtype or not shapes.compatible(x.shape, y.shape):
            raise (ShapeError if x.dtype == y.dtype else DTypeError)(
                f"At {user_site()}: scan's function gets a state of {x.dtype} and the shape "
                f"{x.shape}, but returns {y.dtype} and {y.shape}. Give the initializer the type "
                "and the shape that the state has later."
            )
    return following
