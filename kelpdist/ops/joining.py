"""Putting tensors together and taking them apart."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kelpdist.errors import ArgumentError, ShapeError
from kelpdist.graph import dtypes, shapes
from kelpdist.graph.placement import Shard, Sharding
from kelpdist.graph.primitive import Primitive
from kelpdist.graph.shapes import Shape
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.ops import broadcasting, static
from kelpdist.ops.broadcasting import broadcast_to
from kelpdist.ops.identity import ensure_shape, named
from kelpdist.ops.indexing import along, with_length
from kelpdist.ops.lookups import gather
from kelpdist.ops.reshaping import expand_dims, merge_axes, reshape
from kelpdist.ops.sources import common_dtype, convert_to_tensor, convert_together
from kelpdist.ops.static import IntsLike


def _joined_shape(*parts: Tensor, axis: int) -> Shape:
    def mismatch() -> ShapeError:
        listed = ", ".join(str(part.shape) for part in parts)
        return ShapeError(f"cannot join {listed} along axis {axis}: all other sizes must match.")

    at = shapes.normalize_axis(axis, parts[0].ndim)
    if any(part.ndim != parts[0].ndim for part in parts):
        raise mismatch()
    try:
        rest = functools.reduce(shapes.merge, (p.sizes[:at] + p.sizes[at + 1 :] for p in parts))
    except ShapeError:
        raise mismatch() from None
    lengths = [part.sizes[at] for part in parts]
    return (*rest[:at], None if None in lengths else sum(filter(None, lengths)), *rest[at:])


def _concat_gradient(g: Tensor, node: Tensor, position: int) -> Tensor:
    axis, part = node.attrs["axis"], node.inputs[position]
    start = sum(static.size_of(earlier, axis) for earlier in node.inputs[:position])
    piece = g[along(axis, slice(start, start + static.size_of(part, axis)))]
    return piece if part.shape is None else ensure_shape(piece, part.shape)


def _shard_concat(node: Tensor, position: int, shard: Shard) -> Sharding | None:
    axis = node.attrs["axis"] % node.ndim
    if shard.axis != axis:
        return Sharding((shard,) * len(node.inputs), shard)
    # Batches of one size, end to end, are that many interleaved copies of the batch axis.
    block = shard.rows * shard.inner
    if any(not part.dims[axis] or part.dims[axis] % block for part in node.inputs):
        return None
    *operands, result = (replace(shard, outer=n.dims[axis] // block) for n in (*node.inputs, node))
    return Sharding(tuple(operands), result)


def _concat_windows(node: Tensor) -> list[tuple[slice, ...]]:
    axis = node.attrs["axis"] % node.ndim
    edges = itertools.accumulate((part.dims[axis] for part in node.inputs), initial=0)
    return [along(axis, slice(*edge)) for edge in itertools.pairwise(edges)]


concat_p = Primitive(
    "concat",
    shape=_joined_shape,
    dtype=lambda *parts, axis: common_dtype(parts),
    gradient=_concat_gradient,
    compute=lambda *parts, axis: np.concatenate(parts, axis),
    lower=lambda node: node.inputs[0] if len(node.inputs) == 1 else None,
    sharding=_shard_concat,
    windows=_concat_windows,
)


def _parts(values: Sequence[TensorLike]) -> list[Tensor]:
    if not isinstance(values, (list, tuple)) or not values:
        raise ArgumentError(f"At {user_site()}: expected a list of tensors, got {values!r}.")
    return convert_together(*values)


def concat(values: Sequence[TensorLike], axis: int, name: str | None = None) -> Tensor:
    """Join tensors along an axis that they have.

    Args:
        values: A list or tuple of tensors of one type, whose other sizes match.
        axis: The axis to join along.
        name: The result's name.
    """
    return concat_p(*_parts(values), axis=shapes.as_axis(axis), name=name)


def stack(values: Sequence[TensorLike], axis: int = 0, name: str | None = None) -> Tensor:
    """Join tensors along a new axis.

    Args:
        values: A list or tuple of tensors of one shape and type.
        axis: The position of the new axis in the result.
        name: The result's name.
    """
    parts = _parts(values)
    for part in parts:
        if not shapes.compatible(parts[0].shape, part.shape):
            raise ShapeError(
                f"At {user_site()}: cannot stack {parts[0].shape} with {part.shape}. The shapes "
                "must be the same; to join along an axis that they have, use concat."
            )
    return concat([expand_dims(part, axis) for part in parts], axis, name or "stack")


def _count_of_results(name: str, count: Any) -> Any:
    if isinstance(count, Tensor):
        raise ArgumentError(
            f"At {user_site()}: {name} says how many tensors to return, so it must be a number, "
            f"and not the tensor '{count.name}'. To get one tensor, use kd.reshape."
        )
    return static.as_size(name, count)


def unstack(
    value: TensorLike, num: int | None = None, axis: int = 0, name: str | None = None
) -> list[Tensor]:
    """Take a tensor apart into its slices along an axis, which they lose: the reverse of ``stack``.

    Args:
        value: The tensor to take apart.
        num: The size of the axis. It is needed only if the shape does not tell it.
        axis: The axis to remove.
        name: The results' name, which is numbered.
    """
    x = convert_to_tensor(value)
    axis = shapes.as_axis(axis, x.sizes)
    if num is None and isinstance(num := static.size_of(x, axis), Tensor):
        raise ShapeError(f"At {user_site()}: axis {axis} of {x.shape} is unknown. Pass num=.")
    x = with_length(x, axis, num := _count_of_results("num", num))
    return [named(x[along(axis, at)], name) for at in range(num)]


def split(
    value: TensorLike,
    num_or_size_splits: int | IntsLike,
    axis: int = 0,
    name: str | None = None,
) -> list[Tensor]:
    """Cut a tensor into consecutive parts along an axis.

    Args:
        value: The tensor to cut.
        num_or_size_splits: A number of equal parts, which must divide the axis, or the size of
            each part. One size may be -1, for the rest.
        axis: The axis to cut.
        name: The results' name, which is numbered.
    """
    x = convert_to_tensor(value)
    axis = shapes.as_axis(axis, x.sizes)
    if not static.is_several(num_or_size_splits):
        parts = _count_of_results("num_or_size_splits", num_or_size_splits)
        if parts < 1:
            raise ArgumentError(f"At {user_site()}: cannot split into {parts} parts.")
        at = shapes.normalize_axis(axis, x.ndim)
        sizes = static.sizes_of(x)
        if isinstance(sizes[at], int) and sizes[at] % parts:
            raise ShapeError(
                f"At {user_site()}: axis {axis} of {x.shape} does not divide into {parts} parts."
            )
        sizes[at : at + 1] = parts, sizes[at] // parts
        return unstack(reshape(x, sizes), parts, at, name)
    given = static.as_entries("num_or_size_splits", num_or_size_splits)
    lengths = [static.as_int64(n) if isinstance(n, Tensor) else int(n) for n in given]
    numbers = [length for length in lengths if not isinstance(length, Tensor)]
    if not lengths or numbers.count(-1) > 1 or min(numbers, default=0) < -1:
        raise ArgumentError(f"At {user_site()}: {lengths} are not sizes; only one may be -1.")
    if -1 in numbers:
        rest = lengths.index(-1)
        lengths[rest] = static.size_of(x, axis) - sum(lengths[:rest] + lengths[rest + 1 :])
        if not isinstance(lengths[rest], Tensor) and lengths[rest] < 0:
            raise ShapeError(f"At {user_site()}: the sizes exceed axis {axis} of {x.shape}.")
    else:
        x = with_length(x, axis, sum(lengths))
    edges = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    return [
        named(with_length(x[along(axis, slice(*edge))], axis, length), name)
        for edge, length in zip(edges, lengths, strict=True)
    ]


def tile(input: TensorLike, multiples: IntsLike, name: str | None = None) -> Tensor:
    """Repeat a whole tensor along each axis, as ``np.tile`` does.

    Args:
        input: The tensor to repeat.
        multiples: The number of copies along each axis, one entry an axis.
        name: The result's name.
    """
    x, counts = convert_to_tensor(input), static.as_entries("multiples", multiples)
    if len(counts) != x.ndim:
        raise ShapeError(f"At {user_site()}: tiling {x.shape} takes {x.ndim} multiples.")
    sizes = [size for axis in range(x.ndim) for size in (counts[axis], static.size_of(x, axis))]
    tiled = broadcast_to(expand_dims(x, range(0, 2 * x.ndim, 2)), sizes)
    for axis in range(x.ndim):
        tiled = merge_axes(tiled, axis, axis + 2)
    return named(tiled, name)


def roll(
    input: TensorLike,
    shift: int | IntsLike,
    axis: int | Sequence[int],
    name: str | None = None,
) -> Tensor:
    """Move the elements along axes. Those that leave at one end come in at the other.

    Args:
        input: The tensor to roll.
        shift: How far to move them towards higher positions, or one such number for each axis.
            A tensor may hold any value, a random one too.
        axis: The axis or axes.
        name: The result's name.
    """
    x, axes = convert_to_tensor(input), shapes.as_axes(axis) or ()
    given = shift if static.is_several(shift) else [shift] * len(axes)
    shifts = static.as_entries("shift", given) if axes else []
    whole = all(isinstance(each, (int, np.integer, Tensor)) for each in shifts)
    if not axes or len(shifts) != len(axes) or not whole:
        raise ArgumentError(
            f"At {user_site()}: roll takes one whole number for each axis, got shift={shift!r} "
            f"and axis={axis!r}."
        )
    sizes = x.sizes
    for by, at in zip(shifts, axes, strict=True):
        length = static.size_of(x, shapes.as_axis(at, sizes))
        if isinstance(by, Tensor):
            places = broadcasting.range(length, dtype=dtypes.INT64) - static.as_int64(by)
            x = gather(x, places % length, axis=at)
        elif sizes[at] != 0:
            cut = -int(by) % length
            x = concat([x[along(at, slice(cut, None))], x[along(at, slice(cut))]], at)
    return ensure_shape(x, sizes, name or "roll")
