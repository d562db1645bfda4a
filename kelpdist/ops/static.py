"""Shapes as tensors. They are known once the feeds are, so they cost nothing in a step."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from kelpdist.errors import ArgumentError, ShapeError
from kelpdist.graph import dtypes, shapes, symbolic
from kelpdist.graph.dtypes import Array, DTypeLike
from kelpdist.graph.primitive import Primitive, constant_p, is_constant
from kelpdist.graph.shapes import Shape, UnknownRank
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import OPERATORS, Tensor, TensorLike
from kelpdist.ops.sources import common_dtype, convert_to_tensor

# A list of integers and scalar tensors, or a vector such as `kd.shape(x)`. Tensors in it must
# follow from constants, other shapes and fed integers. A size of `None` is an error.
ShapeLike: TypeAlias = Tensor | Sequence[int | Tensor | None] | Array | int
# One integer for each axis, any of which may be a scalar tensor.
IntsLike: TypeAlias = Tensor | Sequence[int | Tensor] | Array

shape_p = Primitive(
    "shape",
    shape=lambda x, dtype: (None if x.shape is None else x.ndim,),
    dtype=lambda x, dtype: dtype,
    lower=lambda node: constant_p(value=symbolic.array(node.inputs[0].dims, node.dtype)),
)


def shape(input: TensorLike, name: str | None = None, out_type: DTypeLike = "int32") -> Tensor:
    """The sizes of a tensor's axes, as a vector. The batch axis counts the rows of all ranks.

    Use it for sizes that only the feeds tell, where ``input.shape`` has ``None``.

    Args:
        input: The tensor to measure. It is not computed for this.
        name: The result's name.
        out_type: The result's type.
    """
    return shape_p(convert_to_tensor(input), dtype=dtypes.as_dtype(out_type), name=name)


def size_of(x: Tensor, axis: int) -> Any:
    """The size of an axis: a number if it is known by now, else a scalar tensor of int64."""
    size = None if x.shape is None else x.shape[shapes.normalize_axis(axis, x.ndim)]
    return shape(x, out_type=dtypes.INT64)[axis] if size is None else size


def sizes_of(x: Tensor) -> list[Any]:
    return [size_of(x, axis) for axis in range(x.ndim)]


def as_shape_tensor(sizes: ShapeLike) -> Tensor:
    """A shape given as a tensor, or as a list of whole numbers and scalar tensors."""
    if isinstance(sizes, Tensor):
        return OPERATORS["stack"]([sizes]) if sizes.shape == () else sizes
    listed: list[Any] = list(sizes) if is_several(sizes) else [sizes]  # type: ignore[arg-type]
    if any(size is None for size in listed):
        raise ShapeError(
            f"At {user_site()}: the shape {tuple(listed)} has an unknown size. "
            "Write kd.shape(x)[0] for the size of a batch, or -1 in a reshape."
        )
    if any(isinstance(size, Tensor) for size in listed):
        return OPERATORS["stack"]([as_int64(size) for size in listed])
    if any(map(symbolic.is_symbolic, listed)):
        return constant_p(value=symbolic.array(listed, dtypes.INT64))
    return convert_to_tensor(listed, dtypes.INT64)


def is_several(value: Any) -> bool:
    return isinstance(value, Iterable) and getattr(value, "shape", None) != ()


def as_size(name: str, size: Any) -> Any:
    """A user's argument that is one size: a whole number, or a scalar tensor as int64."""
    if isinstance(size, Tensor) and not size.shape:
        return as_int64(size)
    number = size[()] if isinstance(size, np.ndarray) else size
    if isinstance(number, bool) or not isinstance(number, numbers.Integral) or int(number) < 0:
        raise ArgumentError(
            f"At {user_site()}: {name} must be a whole number of at least 0, or a scalar tensor "
            f"such as kd.shape(x)[0]; got {size!r}."
        )
    return int(number)


def as_entries(name: str, given: Any) -> list[Any]:
    """A user's argument that is a list of whole numbers and scalar tensors, or a vector."""
    entries = list(given) if is_several(given) else [None]
    if any(entry is None for entry in entries):
        raise ArgumentError(
            f"At {user_site()}: {name} must be a list of whole numbers, or of scalar tensors such "
            f"as kd.shape(x)[0]; got {given!r}."
        )
    return entries


def as_int64(size: Any) -> Any:
    """A number as it is, and a tensor of any integer type as int64."""
    if not isinstance(size, Tensor):
        return size
    common_dtype([size], dtypes.INTEGERS)
    return OPERATORS["cast"](size, dtypes.INT64)


def known_sizes(sizes: Tensor) -> Shape:
    """What can be told of a shape tensor's entries without running anything."""
    common_dtype([sizes], dtypes.INTEGERS)
    entries = _known_entries(sizes)
    if entries.ndim != 1:
        raise ShapeError(f"a shape is a list of sizes, but '{sizes.name}' has {entries.ndim} axes.")
    return tuple(entries)


def known_result_shape(sizes: Tensor) -> Shape:
    known = known_sizes(sizes)
    if any(size is not None and size < 0 for size in known):
        raise ShapeError(f"the shape {known} has a negative size.")
    return known


def _known_entries(node: Tensor) -> Array:
    """An array of objects in the node's shape, with ``None`` where a value is not known yet."""
    while node.primitive.name in ("cast", "identity") and _is_integer(node.inputs[0]):
        node = node.inputs[0]
    if is_constant(node):
        return symbolic.items_of(node.attrs["value"])
    kind, operands = node.primitive.name, node.inputs
    if kind == "shape":
        return np.array(operands[0].sizes, object)
    if None in node.sizes:
        raise UnknownRank
    if kind == "expand_dims":
        return _known_entries(operands[0]).reshape(node.dims)
    if kind == "concat":
        return np.concatenate([_known_entries(each) for each in operands], node.attrs["axis"])
    if kind == "index" and len(operands) == 1 and operands[0].primitive is shape_p:
        key = tuple(slice(*e) if isinstance(e, tuple) else e for e in node.attrs["key"])
        return np.array(_known_entries(operands[0])[key], object)
    return np.full(node.dims, None, object)


def _is_integer(node: Tensor) -> bool:
    return node.dtype.kind in dtypes.INTEGERS
