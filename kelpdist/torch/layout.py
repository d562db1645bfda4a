"""Keeps a tensor's axes in the order that they have in memory, as PyTorch's strides do.

A permutation is only noted, as a transpose on top of the tensor (see ``importing/channels.py``).
Rules work beneath it, so a convolution's channels stay last, and attention's heads after its steps.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from kelpdist import ops
from kelpdist.graph.tensor import Tensor
from kelpdist.importing import channels
from kelpdist.importing.channels import beneath, transposed
from kelpdist.importing.known import Size
from kelpdist.ops.broadcasting import broadcast_to_p
from kelpdist.torch.values import expression, number

# For each axis of a tensor, its place in memory.
Order: TypeAlias = Sequence[int]


def in_order(items: Sequence[Any], order: Order) -> list[Any]:
    """One item for each axis, sorted as the axes lie in memory."""
    return [items[axis] for axis in sorted(range(len(order)), key=order.__getitem__)]


def stored(x: Tensor, order: Order) -> Tensor:
    """The tensor that ``transposed(..., order)`` turns into ``x``, with leading axes added."""
    x = x if x.ndim == len(order) else ops.expand_dims(x, range(len(order) - x.ndim))
    return transposed(x, in_order(range(x.ndim), order))


def without(order: Order, axes: Iterable[int]) -> Order:
    """The order of the other axes."""
    dropped = {axis % len(order) for axis in axes}
    kept = [place for axis, place in enumerate(order) if axis not in dropped]
    return [sorted(kept).index(place) for place in kept]


def unexpanded(x: Tensor) -> Tensor:
    """What ``x`` is a broadcast of, with as many axes."""
    inner, order = beneath(x)
    while inner.primitive is broadcast_to_p:
        inner = stored(inner.inputs[0], range(x.ndim))
    return x if inner is beneath(x)[0] else transposed(inner, order)


def shared_order(operands: Sequence[Tensor]) -> Order:
    """The order in which to combine tensors: that of the largest, and channels last if one is."""
    rank = max(x.ndim for x in operands)
    plain = list(range(rank))
    if all(beneath(x)[0] is x for x in operands):
        return plain
    sources = [unexpanded(x) for x in operands if x.ndim == rank]
    long_axes = [{axis for axis in plain if x.sizes[axis] != 1} for x in sources]
    every = set().union(*long_axes)
    largest = [x for x, axes in zip(sources, long_axes, strict=True) if axes == every]
    orders = [list(beneath(x)[1]) for x in [*filter(channels.are_last, largest)] or largest]
    return plain if not orders or plain in orders else orders[0]


def pointwise(function: Callable[..., Tensor], *operands: Any) -> Tensor:
    """Apply a function of operands that broadcast. Those that are no tensors are passed on."""
    arrays = [x for x in operands if isinstance(x, Tensor) and x.ndim]
    order = shared_order(arrays) if arrays else []
    if list(order) == sorted(order):
        return function(*operands)
    inner = [stored(x, order) if isinstance(x, Tensor) and x.ndim else x for x in operands]
    return transposed(function(*inner), order)


def along_axis(function: Callable[[Tensor, int], Tensor], x: Tensor, axis: int) -> Tensor:
    """Apply a function of a tensor and one of its axes, which keeps the number of axes."""
    inner, order = beneath(x)
    return transposed(function(inner, order[axis]), order)


def expanded(x: Tensor, shape: Sequence[Size]) -> Tensor:
    if x.ndim != len(shape):
        return ops.broadcast_to(x, shape)
    inner, order = beneath(x)
    return transposed(ops.broadcast_to(inner, in_order(shape, order)), order)


def reshaped_order(order: Order, before: Sequence[Any], after: Sequence[Any]) -> Order | None:
    """The order after a reshape that moves nothing in memory, or ``None`` if it must.

    ``before`` and ``after`` are the shapes of fake tensors.
    """
    old = [axis for axis, size in enumerate(before) if number(size) != 1]
    new = [axis for axis, size in enumerate(after) if number(size) != 1]
    places = sorted(order[axis] for axis in old)
    keys: dict[int, int] = {}
    while old and new:
        if (
            counts := _shortest_match([before[at] for at in old], [after[at] for at in new])
        ) is None:
            return None
        run = [places.index(order[axis]) for axis in old[: counts[0]]]
        if run != list(range(run[0], run[0] + len(run))):
            return None
        keys.update(dict.fromkeys(new[: counts[1]], run[0]))
        old, new = old[counts[0] :], new[counts[1] :]
    for axis in range(len(after)):  # An axis of size 1 stays behind the one before it.
        keys.setdefault(axis, keys.get(axis - 1, -1))
    axes = sorted(range(len(after)), key=lambda axis: (keys[axis], axis))
    return None if old or new else [axes.index(axis) for axis in range(len(after))]


def _shortest_match(first: Sequence[Any], second: Sequence[Any]) -> tuple[int, int] | None:
    """How many leading sizes of each have the same product."""
    for mine in range(1, len(first) + 1):
        for theirs in range(1, len(second) + 1):
            products = [math.prod(map(expression, x)) for x in (first[:mine], second[:theirs])]
            if products[0] == products[1]:
                return mine, theirs
    return None
