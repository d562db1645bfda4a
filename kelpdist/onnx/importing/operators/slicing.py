"""Operators that take parts of axes, or add to them."""

import itertools
from typing import Any, Literal

from kelpdist import ops
from kelpdist.errors import OutOfRangeError, ShapeError
from kelpdist.graph.dtypes import INT64
from kelpdist.graph.tensor import Tensor
from kelpdist.importing import channels, known
from kelpdist.onnx.importing.converters import converts
from kelpdist.ops.indexing import along


def _cut(x: Tensor, axis: int, part: slice) -> Tensor:
    inner, order = channels.along_memory(x)
    return channels.transposed(inner[along(order[known.axis_of(x, axis)], part)], order)


def _one_each(axes: Any, *lists: list[Any]) -> list[tuple[Any, ...]]:
    if any(len(each) != len(axes) for each in lists):
        raise ShapeError(f"its inputs need one entry for each of {len(axes)} axes.")
    return list(zip(axes, *lists, strict=True))


@converts("Slice", moves=True)
def take_slice(
    x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None
) -> Tensor:
    firsts, stops = known.entries(starts, "starts"), known.entries(ends, "ends")
    which = range(len(firsts)) if axes is None else known.fixed(axes, "axes")
    strides = [1] * len(firsts) if steps is None else known.fixed(steps, "steps")
    for axis, start, stop, step in _one_each(which, firsts, stops, strides):
        if step < 0:
            # Going backwards from before the axis, ONNX takes the first element and Python none.
            lowest = ops.convert_to_tensor(-known.size(x, axis), INT64)
            start = known.folded(ops.maximum(start, lowest))
        x = _cut(x, axis, slice(start, stop, step))
    return x


def _pieces(x: Tensor, axis: int, lengths: list[Any]) -> list[Tensor]:
    inner, order = channels.along_memory(x)
    axis = order[known.axis_of(x, axis)]
    if not any(isinstance(length, Tensor) for length in lengths):
        pieces = ops.split(inner, lengths, axis)
    else:
        edges = itertools.pairwise(itertools.accumulate(lengths, initial=0))
        pieces = [inner[along(axis, slice(*edge))] for edge in edges]
    return [channels.transposed(piece, order) for piece in pieces]


@converts("Split", moves=True)
def split_up(
    x: Tensor,
    lengths: Tensor | None = None,
    *,
    axis: int = 0,
    split: list[int] | None = None,
    num_outputs: int | None = None,
    outputs: int,
) -> tuple[Tensor, ...]:
    if (given := split if lengths is None else lengths) is not None:
        return tuple(_pieces(x, axis, known.entries(given, "split")))
    count, total = num_outputs or outputs, known.size(x, axis)
    each = (total + count - 1) // count
    return tuple(_cut(x, axis, slice(at * each, (at + 1) * each)) for at in range(count))


@converts("SplitToSequence", moves=True)
def split_to_sequence(
    x: Tensor, lengths: Tensor | None = None, *, axis: int = 0, keepdims: int = 1
) -> list[Tensor]:
    if lengths is not None and lengths.ndim:
        return _pieces(x, axis, known.entries(lengths, "split"))
    (total,) = known.fixed_sizes((x.sizes[known.axis_of(x, axis)],), "a value")
    each = 1 if lengths is None else known.fixed(lengths, "split")
    pieces = [_cut(x, axis, slice(at, at + each)) for at in range(0, total, each)]
    return [ops.squeeze(y, axis) for y in pieces] if lengths is None and not keepdims else pieces


@converts("SequenceAt", moves=True)
def sequence_at(sequence: list[Tensor], position: Tensor) -> Tensor:
    at = known.fixed(ops.reshape(position, ()), "position")
    if not -len(sequence) <= at < len(sequence):
        raise OutOfRangeError(f"a sequence of {len(sequence)} has no element {at}.")
    return sequence[at]


@converts("Pad", moves=True, settings=(2,))
def pad(
    x: Tensor,
    pads: Tensor,
    value: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Tensor:
    which = range(x.ndim) if axes is None else known.fixed(axes, "axes")
    counts = known.fixed(pads, "pads")
    inner, order = channels.along_memory(x)
    margins, kept = [(0, 0)] * x.ndim, [slice(None)] * x.ndim
    for axis, before, after in _one_each(which, counts[: len(which)], counts[len(which) :]):
        axis = order[known.axis_of(x, axis)]
        margins[axis] = max(before, 0), max(after, 0)
        kept[axis] = slice(max(-before, 0), after if after < 0 else None)
    if mode == "constant":
        # Negative pads crop, which may reach into the padding at the other end.
        filling = 0 if value is None else ops.reshape(value, ())
        padded = ops.pad(inner, margins, constant_values=filling)
        return channels.transposed(padded[tuple(kept)], order)
    inner = inner[tuple(kept)]
    for axis, (before, after) in enumerate(margins):
        if before or after:
            length = known.size(inner, axis)
            places = ops.range(-before, length + after, dtype=INT64)
            inner = ops.gather(inner, _folded_back(places, length, mode), axis=axis)
    return channels.transposed(inner, order)


def _folded_back(places: Tensor, length: known.Size, mode: str) -> Tensor:
    if mode == "edge":
        return ops.clip_by_value(places, 0, length - 1)
    if mode == "wrap":
        return places % length
    period = 2 * (length - 1)
    return ops.minimum(places % period, -places % period)
