"""``tensor[...]`` with numpy's basic indexing, and the ops that are other spellings of it."""

from __future__ import annotations

import builtins
import numbers
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from kelpdist.errors import ShapeError, UnsupportedError
from kelpdist.graph import dtypes, shapes, symbolic
from kelpdist.graph.primitive import Primitive, is_constant
from kelpdist.graph.shapes import Shape
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.ops import static
from kelpdist.ops.broadcasting import zeros
from kelpdist.ops.gathering import as_positions
from kelpdist.ops.identity import (
    ensure_shape,
    ensure_shape_p,
    named,
    same_shape_p,
)
from kelpdist.ops.logic import cast, equal, where
from kelpdist.ops.lookups import gather
from kelpdist.ops.reshaping import reshape_p
from kelpdist.ops.sources import common_dtype, convert_to_tensor
from kelpdist.ops.static import IntsLike
from kelpdist.ops.windows import embed_p, slice_p

# A key is stored as a tuple of ints, None, Ellipsis and (start, stop, step) tuples. A bound of a
# slice that is a tensor becomes an operand, and this marks its place.
_OPERAND = "operand"
Key: TypeAlias = tuple[Any, ...]


class _Selection(NamedTuple):
    """What a key takes from each axis, and the result's shape. Unknown values are ``None``."""

    starts: Shape
    steps: Shape
    lengths: Shape
    shape: Shape


def _select(sizes: Shape, key: Key, bounds: Sequence[Tensor]) -> _Selection:
    used = sum(entry is not None and entry is not Ellipsis for entry in key)
    if used > len(sizes):
        raise ShapeError(f"{used} indices are too many for the shape {sizes}.")
    entries: list[Any] = list(key) if Ellipsis in key else [*key, Ellipsis]
    at = entries.index(Ellipsis)
    entries[at : at + 1] = [(None, None, None)] * (len(sizes) - used)

    remaining, operands = iter(sizes), iter(bounds)
    taken: list[tuple[int | None, int | None, int | None]] = []
    shape: list[int | None] = []
    for entry in entries:
        if entry is None:
            shape.append(1)
        elif isinstance(entry, tuple):
            taken.append(_take_slice(next(remaining), entry, operands))
            shape.append(taken[-1][2])
        else:
            size = next(remaining)
            if size is not None and not -size <= entry < size:
                raise ShapeError(f"index {entry} is outside an axis of size {size}, in {sizes}.")
            taken.append((None if size is None else entry % size, 1, 1))
    starts, steps, lengths = zip(*taken, strict=True) if taken else ((), (), ())
    return _Selection(starts, steps, lengths, tuple(shape))


def _take_slice(
    size: int | None, entry: Key, operands: Iterator[Tensor]
) -> tuple[int | None, int | None, int | None]:
    bounds: list[Any] = [
        _bound_value(next(operands)) if each == _OPERAND else each for each in entry
    ]
    if bounds[2] == 0:
        raise ShapeError("the step of a slice cannot be 0.")
    if size is None or _OPERAND in bounds:
        return None, None, None
    start, step, length = symbolic.picked(size, builtins.slice(*bounds))
    return (start, step, length) if length else (0, 1, 0)


def _bound_value(bound: Tensor) -> int | str:
    common_dtype([bound], dtypes.INTEGERS)
    if bound.shape not in ((), None):
        raise ShapeError(f"the bound of a slice must be a scalar, got the shape {bound.shape}.")
    return symbolic.item(bound.attrs["value"]) if is_constant(bound) else _OPERAND


def _lower_index(node: Tensor) -> Tensor:
    x, *bounds = node.inputs
    starts, steps, lengths, shape = _select(x.sizes, node.attrs["key"], bounds)
    return reshape_p(slice_p(x, starts=starts, steps=steps, shape=lengths), shape=shape)


def _lower_unindex(node: Tensor) -> Tensor:
    g, _, *bounds = node.inputs
    starts, steps, lengths, _ = _select(node.sizes, node.attrs["key"], bounds)
    return embed_p(reshape_p(g, shape=lengths), starts=starts, steps=steps, shape=node.dims)


index_p = Primitive(
    "index",
    shape=lambda x, *bounds, key: _select(x.sizes, key, bounds).shape,
    gradient=lambda g, node, _: unindex_p(
        g, static.shape(node.inputs[0]), *node.inputs[1:], **node.attrs
    ),
    lower=_lower_index,
    static_from=1,
)
unindex_p: Primitive = Primitive(
    "unindex",
    shape=lambda g, sizes, *bounds, key: static.known_sizes(sizes),
    gradient=lambda g, node, _: index_p(g, *node.inputs[2:], **node.attrs),
    lower=_lower_unindex,
    static_from=1,
)


def index(x: Tensor, key: Any) -> Tensor:
    """``x[key]``: integers, slices, ``None`` and ``...``, or one tensor or list of positions."""
    entries = list(key) if isinstance(key, tuple) else [key]
    if sum(entry is Ellipsis for entry in entries) > 1:
        raise ShapeError(f"At {user_site()}: an index can hold one '...' at most.")
    if any(map(_is_positions, entries)):
        return _index_by_positions(x, entries)
    operands: list[Tensor] = []

    def stored(part: Any) -> Any:
        if isinstance(part, Tensor):
            operands.append(part)
            return _OPERAND
        if isinstance(part, builtins.slice):
            return stored(part.start), stored(part.stop), stored(part.step)
        if isinstance(part, np.ndarray):
            part = part[()]
        if isinstance(part, numbers.Integral) and not isinstance(part, bool):
            return int(part)
        if part is None or part is Ellipsis:
            return part
        raise ShapeError(f"At {user_site()}: {part!r} is not an index. Use whole numbers.")

    stored_key = tuple(map(stored, entries))
    return index_p(x, *operands, key=stored_key)


def _is_positions(entry: Any) -> bool:
    return isinstance(entry, (Tensor, list, np.ndarray))


def _index_by_positions(x: Tensor, entries: list[Any]) -> Tensor:
    at = next(at for at, entry in enumerate(entries) if _is_positions(entry))
    nothing = isinstance(entries[at], list) and not entries[at]
    positions = convert_to_tensor(entries[at], dtypes.INT64 if nothing else None)
    others = entries[:at] + entries[at + 1 :]
    mixed = any(map(_is_positions, others)) or (
        positions.shape != () and any(isinstance(entry, numbers.Integral) for entry in others)
    )
    if mixed or positions.dtype == dtypes.BOOL:
        raise UnsupportedError(
            f"At {user_site()}: an index can hold one tensor or list of positions, beside slices. "
            "Index in two steps; in place of a boolean mask, use kd.where."
        )
    rest = index(x, (*entries[:at], builtins.slice(None), *entries[at + 1 :]))
    if Ellipsis in entries[:at]:
        axis = -1 - sum(not isinstance(entry, numbers.Integral) for entry in entries[at + 1 :])
    else:
        axis = sum(not isinstance(entry, numbers.Integral) for entry in entries[:at])
    length = static.shape(rest, out_type=dtypes.INT64)[axis]
    positions = as_positions(positions)
    return gather(rest, where(positions < 0, positions + length, positions), axis=axis)


def along(axis: int, entry: Any) -> Key:
    """The key that applies ``entry`` to one axis, which may be counted from the right."""
    everything = builtins.slice(None)
    if axis < 0:
        return (Ellipsis, entry, *[everything] * (-axis - 1))
    return (*[everything] * axis, entry)


def with_length(x: Tensor, axis: int, length: int | Tensor, **problem: str) -> Tensor:
    """``x``, in a run that fails if the axis has another length. A slice stops quietly instead.

    ``problem=`` replaces the message, which otherwise names the two shapes.
    """
    if isinstance(length, Tensor):
        sizes = static.sizes_of(x)
        sizes[axis] = length
        return same_shape_p(x, zeros(sizes), **problem)
    expected: list[int | None] = [None] * x.ndim
    expected[shapes.normalize_axis(axis, x.ndim)] = length
    return ensure_shape_p(x, shape=shapes.as_shape(expected), **problem)


def slice(input_: TensorLike, begin: IntsLike, size: IntsLike, name: str | None = None) -> Tensor:
    """Cut a block out of a tensor. Unlike ``x[a:b]``, it fails if the block does not fit.

    Args:
        input_: The tensor to cut from.
        begin: The first position on each axis, at least 0.
        size: The number of elements on each axis, or -1 for all the rest.
        name: The result's name.
    """
    x = convert_to_tensor(input_)
    begin, size = static.as_entries("begin", begin), static.as_entries("size", size)
    if len(begin) != len(size) or (x.shape is not None and len(begin) != x.ndim):
        raise ShapeError(f"At {user_site()}: begin and size need one entry an axis of {x.shape}.")
    if any(not isinstance(start, Tensor) and start < 0 for start in begin):
        raise ShapeError(
            f"At {user_site()}: begin={begin} cannot be negative. Use x[-n:] for that."
        )
    key = []
    expected: list[Any] = []
    for axis, (start, length) in enumerate(zip(begin, size, strict=True)):
        if not (fixed := not isinstance(length, Tensor)):
            rest = static.shape(x, out_type=length.dtype)[axis] - cast(start, length.dtype)
            length = where(equal(length, -1), rest, length)
        to_end = fixed and length == -1
        key.append(builtins.slice(start, None if to_end else start + length))
        expected.append(length if fixed and not to_end else None)
    # Python's slices stop quietly at the end of an axis; this op does not.
    return ensure_shape(x[tuple(key)], expected, name or "slice")


def reverse(tensor: TensorLike, axis: int | Sequence[int], name: str | None = None) -> Tensor:
    """Reverse the order of the elements along some axes.

    Args:
        tensor: The tensor to reverse.
        axis: The axis or axes.
        name: The result's name.
    """
    x = convert_to_tensor(tensor)
    for each in shapes.as_axes(axis) or ():
        x = x[along(each, builtins.slice(None, None, -1))]
    return named(x, name)
