"""Imported models have their channels first and kelpdist's convolutions last, at no cost.

A convolution's result is handed on as the transpose of a channels-last tensor. Each rule that can
takes that transpose off, works beneath it and puts it on again, so a step computes only those at
the ends of the convolutional part.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from kelpdist import ops
from kelpdist.graph import shapes
from kelpdist.graph.tensor import Tensor
from kelpdist.ops.reshaping import transpose_p

Reducer: TypeAlias = Callable[[Tensor, Any, bool], Tensor]


def beneath(x: Tensor) -> tuple[Tensor, Sequence[int]]:
    """A tensor and an order, such that ``x`` is that tensor transposed into that order."""
    if x.primitive is transpose_p and x.attrs["perm"] is not None:
        return x.inputs[0], [axis % x.ndim for axis in x.attrs["perm"]]
    return x, range(x.ndim)


def transposed(x: Tensor, perm: Sequence[int]) -> Tensor:
    """``ops.transpose``, with two in a row made into one or none."""
    inner, order = beneath(x)
    if sorted(perm) != list(range(x.ndim)):
        return ops.transpose(x, perm)
    joint = [order[axis] for axis in perm]
    return inner if joint == sorted(joint) else ops.transpose(inner, joint)


def moved(x: Tensor, source: int, target: int) -> Tensor:
    order = list(range(x.ndim))
    order.insert(target % x.ndim, order.pop(source))
    return transposed(x, order)


def last(x: Tensor) -> Tensor:
    return moved(x, 1, -1)


def first(x: Tensor) -> Tensor:
    return moved(x, -1, 1)


def are_last(x: Any) -> bool:
    """Whether, in memory, the channels of ``x`` come last."""
    if not isinstance(x, Tensor) or x.shape is None or x.ndim < 3:
        return False
    return list(beneath(x)[1]) == [0, x.ndim - 1, *range(1, x.ndim - 1)]


def along_memory(x: Tensor) -> tuple[Tensor, Sequence[int]]:
    """The tensor to work on, and where each axis of ``x`` is in it. ``transposed`` leads back."""
    return beneath(x) if are_last(x) else (x, range(x.ndim))


def elementwise(function: Callable[..., Tensor], operands: Sequence[Any]) -> Tensor:
    """Apply a function of operands that broadcast, with the channels last if one has them so."""
    tensors = [x for x in operands if x is not None]
    if any(x.shape is None for x in tensors):
        return function(*operands)
    rank = max(x.ndim for x in tensors)
    if not any(x.ndim == rank and are_last(x) for x in tensors):
        return function(*operands)

    def aligned(x: Tensor | None) -> Tensor | None:
        if x is None or not x.ndim:
            return x
        return last(x if x.ndim == rank else ops.expand_dims(x, range(rank - x.ndim)))

    return first(function(*map(aligned, operands)))


def reduced(reducer: Reducer, x: Tensor, axes: Any, keepdims: bool = True) -> Tensor:
    """Reduce beneath a change of the channels' place, if there is one."""
    axes = shapes.normalize_axes(axes, x.ndim)
    if not are_last(x):
        return reducer(x, axes, keepdims)
    inner, order = beneath(x)
    kept = transposed(reducer(inner, [order[axis] for axis in axes], True), order)
    return kept if keepdims else ops.squeeze(kept, axes)
