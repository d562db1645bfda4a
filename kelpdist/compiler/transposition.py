"""Finds the copies that transpose a large array, such as a kernel in PyTorch's layout.

An element at a time, one side of such a copy would use a cache line for each element. A processor
does it in square tiles instead, so a loop that reads a transposed array is faster on a copy of it.
"""

import math
from typing import NamedTuple

from kelpdist.compiler.plan import Map, SimpleStep, View, loops
from kelpdist.graph import symbolic

_FEWEST_ELEMENTS, _SHORTEST_RUN = 2**12, 16


class Axis(NamedTuple):
    size: int
    source: int  # Its stride in each.
    target: int


class Transposition(NamedTuple):
    """Each list starts with its innermost axis."""

    read: list[Axis]  # Together, these are one dense run of the source.
    written: list[Axis]  # And these, of the target.
    others: list[Axis]


def transposition_in(step: SimpleStep) -> Transposition | None:
    is_copy = isinstance(step, Map) and not step.formula.instructions
    return transposition(step.inputs[0], step.outputs[0]) if is_copy else None


def transposition(source: View, target: View) -> Transposition | None:
    numbers = (*source.shape, *source.strides, *target.strides)
    if source.dtype.kind != "f" or any(map(symbolic.is_symbolic, numbers)):
        return None
    if source.size < _FEWEST_ELEMENTS:
        return None
    left = [Axis(size, *strides) for size, strides in loops([source, target]) if size > 1]
    if any(axis.source == axis.target == 1 for axis in left):
        return None
    read, written = list[Axis](), list[Axis]()
    while True:  # The shorter run grows first.
        following = [(_length(read), 0, x) for x in left if x.source == _length(read)]
        following += [(_length(written), 1, x) for x in left if x.target == _length(written)]
        if not following:
            break
        _, side, axis = min(following)
        (written if side else read).append(axis)
        left.remove(axis)
    is_worthwhile = min(_length(read), _length(written)) >= _SHORTEST_RUN
    return Transposition(read, written, left) if is_worthwhile else None


def _length(run: list[Axis]) -> int:
    return math.prod(axis.size for axis in run)
