"""The ops that only ``tf`` itself has: they make, convert, rearrange and select from tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kelpdist import ops
from kelpdist.compat.v1._arguments import either, known, refuse, unsupported
from kelpdist.compat.v1._state import as_tensorflow1
from kelpdist.errors import ArgumentError, ShapeError
from kelpdist.graph import dtypes, shapes
from kelpdist.graph.dtypes import FLOAT32, Array, DTypeLike
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor, TensorLike


def filled(array: Array, shape: Any, verify_shape: bool) -> Array:
    """The elements in another shape. If they are too few, the last one is repeated."""
    sizes: Any = shapes.as_shape(shape)
    count = shapes.element_count(sizes)
    if count is None or array.size > max(count, 1) or (verify_shape and array.shape != sizes):
        raise ShapeError(
            f"At {user_site()}: a value of shape {array.shape} does not fit the shape {sizes}."
        )
    result = np.full(count, array.flat[-1] if array.size else 0, array.dtype)
    result[: array.size] = array.ravel()[:count]
    return result.reshape(sizes)


def constant(
    value: Any,
    dtype: DTypeLike | None = None,
    shape: Any = None,
    name: str | None = "Const",
    verify_shape: bool = False,
) -> Tensor:
    if shape is not None:
        array = dtypes.as_array(value, None if dtype is None else dtypes.as_dtype(dtype))
        value = filled(array, shape, verify_shape)
    as_tensorflow1()
    return ops.constant(value, dtype, name)


def convert_to_tensor(
    value: Any,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    preferred_dtype: DTypeLike | None = None,
    dtype_hint: DTypeLike | None = None,
) -> Tensor:
    refuse("convert_to_tensor", preferred_dtype=preferred_dtype, dtype_hint=dtype_hint)
    tensor = ops.convert_to_tensor(value, dtype)
    return tensor if tensor is value else ops.named(tensor, name)


def placeholder(dtype: DTypeLike, shape: Any = None, name: str | None = None) -> Tensor:
    """A value that each run is fed. The ranks share out its rows if ``shape`` starts with None."""
    as_tensorflow1()
    return ops.placeholder(dtype, shape, name or "Placeholder")


def zeros(
    shape: Any, dtype: DTypeLike = FLOAT32, name: str | None = None, layout: Any = None
) -> Tensor:
    refuse("zeros", layout=layout)
    return ops.zeros(shape, dtype, name)


def ones(
    shape: Any, dtype: DTypeLike = FLOAT32, name: str | None = None, layout: Any = None
) -> Tensor:
    refuse("ones", layout=layout)
    return ops.ones(shape, dtype, name)


def fill(dims: Any, value: Any, name: str | None = None, layout: Any = None) -> Tensor:
    refuse("fill", layout=layout)
    return ops.fill(dims, value, name)


def zeros_like(
    tensor: TensorLike,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    optimize: bool = True,
) -> Tensor:
    return ops.zeros_like(tensor, dtype, name)


def ones_like(
    tensor: TensorLike,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    optimize: bool = True,
) -> Tensor:
    return ops.ones_like(tensor, dtype, name)


def range(
    start: Any,
    limit: Any = None,
    delta: Any = 1,
    dtype: DTypeLike | None = None,
    name: str | None = "range",
) -> Tensor:
    return ops.range(start, limit, delta, dtype, name)


def linspace(start: Any, stop: Any, num: Any, name: str | None = None, axis: int = 0) -> Tensor:
    first, last = ops.convert_together(start, stop)
    if first.dtype.kind != "f":
        first, last = ops.cast(first, dtypes.FLOAT64), ops.cast(last, dtypes.FLOAT64)
    rank = (last - first).ndim
    axis = shapes.normalize_axis(axis, rank + 1)
    first, last = (ops.broadcast_to(x, ops.shape(last - first)) for x in (first, last))
    first, last = ops.expand_dims(first, axis), ops.expand_dims(last, axis)
    places = ops.expand_dims(ops.range(num), np.delete(np.arange(rank + 1), axis).tolist())
    places, gaps = ops.cast(places, first.dtype), ops.maximum(ops.cast(num, first.dtype) - 1, 1)
    return ops.where(places < gaps, first + (last - first) / gaps * places, last, name)


def sequence_mask(
    lengths: TensorLike, maxlen: Any = None, dtype: DTypeLike = dtypes.BOOL, name: str | None = None
) -> Tensor:
    return ops.sequence_mask(lengths, maxlen, dtype, name)


def div(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Python 2's ``x / y``: integers are rounded down."""
    x, y = ops.convert_together(x, y)
    return (ops.floordiv if x.dtype.kind in dtypes.INTEGERS else ops.divide)(x, y, name)


def to_float(x: TensorLike, name: str | None = "ToFloat") -> Tensor:
    return ops.cast(x, FLOAT32, name)


def to_double(x: TensorLike, name: str | None = "ToDouble") -> Tensor:
    return ops.cast(x, dtypes.FLOAT64, name)


def to_int32(x: TensorLike, name: str | None = "ToInt32") -> Tensor:
    return ops.cast(x, dtypes.INT32, name)


def to_int64(x: TensorLike, name: str | None = "ToInt64") -> Tensor:
    return ops.cast(x, dtypes.INT64, name)


def shape(input: TensorLike, name: str | None = None, out_type: DTypeLike | None = None) -> Tensor:
    return ops.shape(input, name, dtypes.INT32 if out_type is None else out_type)


def size(input: TensorLike, name: str | None = None, out_type: DTypeLike | None = None) -> Tensor:
    return ops.size(input, name, dtypes.INT32 if out_type is None else out_type)


def rank(input: TensorLike, name: str | None = None) -> Tensor:
    """The number of axes. The rank of this process is ``kelpdist.rank()``."""
    return ops.size(ops.shape(input), name)


def expand_dims(
    input: TensorLike, axis: Any = None, name: str | None = None, dim: Any = None
) -> Tensor:
    axis = known("axis", either(axis=axis, dim=dim))
    if axis is None:
        raise ArgumentError(f"At {user_site()}: expand_dims needs an axis.")
    return ops.expand_dims(input, axis, name)


def squeeze(
    input: TensorLike, axis: Any = None, name: str | None = None, squeeze_dims: Any = None
) -> Tensor:
    axes = shapes.as_axes(either(axis=axis, squeeze_dims=squeeze_dims))
    return ops.squeeze(input, axes or None, name)


def transpose(
    a: TensorLike, perm: Any = None, name: str | None = "transpose", conjugate: bool = False
) -> Tensor:
    return ops.transpose(a, known("perm", perm), name)


def reverse(tensor: TensorLike, axis: Any, name: str | None = None) -> Tensor:
    return ops.reverse(tensor, known("axis", axis), name)


def pad(
    tensor: TensorLike,
    paddings: Any,
    mode: str = "CONSTANT",
    name: str | None = None,
    constant_values: TensorLike = 0,
) -> Tensor:
    return ops.pad(tensor, paddings, mode, name or "Pad", constant_values)


def concat(values: Any, axis: Any, name: str | None = "concat") -> Tensor:
    if isinstance(values, int) and isinstance(axis, (list, tuple)):
        raise ArgumentError(f"At {user_site()}: since TensorFlow 1.0 it is concat(values, axis).")
    parts = values if isinstance(values, (list, tuple)) else [values]
    return ops.concat(parts, known("axis", axis), name)


def stack(values: Any, axis: int = 0, name: str | None = "stack") -> Tensor:
    return ops.stack(list(values), axis, name)


def unstack(
    value: Any, num: int | None = None, axis: int = 0, name: str | None = "unstack"
) -> list[Tensor]:
    return ops.unstack(value, num, axis, name)


def split(
    value: Any,
    num_or_size_splits: int | Sequence[int] | Tensor,
    axis: Any = 0,
    num: int | None = None,
    name: str | None = "split",
) -> list[Tensor]:
    parts = known("num_or_size_splits", num_or_size_splits)
    if isinstance(parts, (list, tuple)):
        parts = [known("the size of a split", part) for part in parts]
    return ops.split(value, parts, known("axis", axis), name)


def gather(
    params: Any,
    indices: TensorLike,
    validate_indices: Any = None,
    name: str | None = None,
    axis: Any = None,
    batch_dims: int = 0,
) -> Tensor:
    return ops.gather(params, indices, axis=known("axis", axis), batch_dims=batch_dims, name=name)


def gather_nd(
    params: TensorLike,
    indices: TensorLike,
    name: str | None = None,
    batch_dims: int = 0,
    bad_indices_policy: str = "",
) -> Tensor:
    refuse("gather_nd", bad_indices_policy=bad_indices_policy == "IGNORE")
    return ops.gather_nd(params, indices, batch_dims, name)


def scatter_nd(
    indices: TensorLike,
    updates: TensorLike,
    shape: Any,
    bad_indices_policy: str = "",
    name: str | None = None,
) -> Tensor:
    refuse("scatter_nd", bad_indices_policy=bad_indices_policy == "IGNORE")
    return ops.scatter_nd(indices, updates, shape, name)


def where_v2(
    condition: TensorLike,
    x: TensorLike | None = None,
    y: TensorLike | None = None,
    name: str | None = None,
) -> Tensor:
    """``x`` where the condition holds and ``y`` elsewhere. All three broadcast."""
    return ops.where(condition, *_branches(x, y), name)


def where(
    condition: TensorLike,
    x: TensorLike | None = None,
    y: TensorLike | None = None,
    name: str | None = None,
) -> Tensor:
    """``x`` where the condition holds and ``y`` elsewhere. A vector condition chooses rows."""
    condition = ops.convert_to_tensor(condition)
    x, y = _branches(x, y)
    shape = y.shape if x.shape is None else x.shape
    allowed = [None] if shape is None else [shape, shape[:1], ()]
    if not shapes.compatible(x.shape, y.shape) or not any(
        shapes.compatible(condition.shape, each) for each in allowed
    ):
        raise ShapeError(
            f"At {user_site()}: where takes x and y of one shape, and a condition of that shape "
            f"or with one entry a row; got {x.shape}, {y.shape} and {condition.shape}. "
            "To broadcast, use where_v2."
        )
    x = ops.ensure_same_shape(x, y)
    if condition.shape is None or shape is None:
        # With the axes reversed, broadcasting lines the condition up with the rows.
        return ops.transpose(ops.where(condition.T, x.T, y.T), name=name)
    if condition.ndim < len(shape):
        condition = ops.expand_dims(condition, np.arange(condition.ndim, len(shape)).tolist())
    return ops.where(condition, x, y, name)


def _branches(x: Any, y: Any) -> tuple[Tensor, Tensor]:
    if x is None and y is None:
        raise unsupported(
            "where(condition), whose shape depends on the data,", "Choose with where(c, x, y)."
        )
    if x is None or y is None:
        raise ArgumentError(f"At {user_site()}: where needs both x and y.")
    first, second = ops.convert_together(x, y)
    return first, second
