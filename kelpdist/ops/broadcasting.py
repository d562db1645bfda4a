"""Broadcasting, and the tensors that are made by it or by counting."""

from __future__ import annotations

from typing import Any

import numpy as np

from kelpdist.errors import ShapeError
from kelpdist.graph import dtypes, symbolic
from kelpdist.graph.dtypes import DTypeLike
from kelpdist.graph.placement import broadcast_labels, by_labels
from kelpdist.graph.primitive import Primitive, constant_p, is_constant
from kelpdist.graph.shapes import Dims, Shape
from kelpdist.graph.tensor import OPERATORS, Tensor, TensorLike
from kelpdist.ops import static
from kelpdist.ops.logic import cast, equal
from kelpdist.ops.sources import common_dtype, constant, convert_to_tensor, convert_together
from kelpdist.ops.static import ShapeLike


def broadcast_strides(shape: Dims, strides: Dims, target: Dims) -> Dims:
    kept = (0 if size == 1 else stride for size, stride in zip(shape, strides, strict=True))
    return (0,) * (len(target) - len(shape)) + tuple(kept)


broadcast_p = Primitive(
    "broadcast",
    shape=lambda x, shape: shape,
    compute=lambda x, shape: np.broadcast_to(x, shape),
    lower=lambda node: node.inputs[0] if node.shape == node.inputs[0].shape else None,
    sharding=by_labels(broadcast_labels),
    view=lambda node, strides: (0, broadcast_strides(node.inputs[0].dims, strides, node.dims)),
)


def _broadcast_shape(x: Tensor, sizes: Tensor) -> Shape:
    target = static.known_result_shape(sizes)
    source = x.shape or ()
    pairs = zip(reversed(source), reversed(target), strict=False)
    if len(source) > len(target) or any(b is not None and a not in (1, None, b) for a, b in pairs):
        raise ShapeError(f"cannot broadcast {x.shape} to {target}.")
    return target


broadcast_to_p = Primitive(
    "broadcast_to",
    shape=_broadcast_shape,
    gradient=lambda g, node, _: OPERATORS["sum_like"](g, node.inputs[0]),
    lower=lambda node: broadcast_p(node.inputs[0], shape=node.dims),
    static_from=1,
)


def broadcast_to(input: TensorLike, shape: ShapeLike, name: str | None = None) -> Tensor:
    """Repeat a tensor along new leading axes and along axes of size 1, as numpy does.

    Args:
        input: The tensor to repeat.
        shape: The result's shape.
        name: The result's name.
    """
    return broadcast_to_p(convert_to_tensor(input), static.as_shape_tensor(shape), name=name)


def broadcast_like(x: TensorLike, like: Tensor, name: str | None = None) -> Tensor:
    return broadcast_to(x, static.shape(like), name)


def fill(dims: ShapeLike, value: TensorLike, name: str | None = None) -> Tensor:
    """A tensor with one value everywhere.

    Args:
        dims: The result's shape.
        value: A scalar, whose type the result has.
        name: The result's name.
    """
    return broadcast_to(value, dims, name or "fill")


def zeros(shape: ShapeLike, dtype: DTypeLike = "float32", name: str | None = None) -> Tensor:
    """A tensor of zeros.

    Args:
        shape: The result's shape.
        dtype: The result's type.
        name: The result's name.
    """
    return fill(shape, constant(0, dtype), name or "zeros")


def ones(shape: ShapeLike, dtype: DTypeLike = "float32", name: str | None = None) -> Tensor:
    """A tensor of ones.

    Args:
        shape: The result's shape.
        dtype: The result's type.
        name: The result's name.
    """
    return fill(shape, constant(1, dtype), name or "ones")


def zeros_like(
    tensor: TensorLike, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor:
    """Zeros in the shape of another tensor.

    Args:
        tensor: Gives the shape.
        dtype: The result's type, by default that of ``tensor``.
        name: The result's name.
    """
    tensor = convert_to_tensor(tensor)
    return zeros(static.shape(tensor), tensor.dtype if dtype is None else dtype, name)


def ones_like(
    tensor: TensorLike, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor:
    """Ones in the shape of another tensor.

    Args:
        tensor: Gives the shape.
        dtype: The result's type, by default that of ``tensor``.
        name: The result's name.
    """
    tensor = convert_to_tensor(tensor)
    return ones(static.shape(tensor), tensor.dtype if dtype is None else dtype, name)


def _counted(*bounds: Tensor) -> dtypes.Array:
    start, limit, delta = (bound.attrs["value"] for bound in bounds)
    if any(bound.ndim for bound in bounds) or symbolic.item(delta) == 0:
        raise ShapeError("a range takes three scalars, and its step cannot be 0.")
    return _arange(start, limit, delta)


@symbolic.opaque
def _arange(start: Any, limit: Any, delta: Any) -> dtypes.Array:
    numbers: dtypes.Array = np.arange(start, limit, delta, dtype=start.dtype)
    return numbers


range_p = Primitive(
    "range",
    shape=lambda *bounds: _counted(*bounds).shape if all(map(is_constant, bounds)) else (None,),
    dtype=lambda *bounds: common_dtype(bounds, dtypes.NUMBERS),
    gradient=lambda *_: None,
    lower=lambda node: constant_p(value=_counted(*node.inputs)),
    static_from=0,
)


def range(
    start: float | Tensor,
    limit: float | Tensor | None = None,
    delta: float | Tensor = 1,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """Evenly spaced numbers, like Python's ``range``, but floats too.

    The three bounds decide a shape, so tensors among them must follow from constants, shapes and
    fed integers.

    Args:
        start: The first number. Without ``limit``, this is the limit, and the first number is 0.
        limit: Where the numbers end. It is not included.
        delta: The step, which cannot be 0.
        dtype: The result's type, by default that of the bounds.
        name: The result's name.
    """
    bounds = (0, start, delta) if limit is None else (start, limit, delta)
    if dtype is not None:
        bounds = tuple(  # type: ignore[assignment]
            cast(bound, dtype) if isinstance(bound, Tensor) else constant(bound, dtype)
            for bound in bounds
        )
    return range_p(*convert_together(*bounds), name=name)


def eye(
    num_rows: int | Tensor,
    num_columns: int | Tensor | None = None,
    dtype: DTypeLike = "float32",
    name: str | None = None,
) -> Tensor:
    """A matrix with ones on its diagonal and zeros elsewhere.

    Args:
        num_rows: The number of rows. It may follow from a shape, as ``shape(x)[0]`` does.
        num_columns: The number of columns, by default ``num_rows``.
        dtype: The result's type.
        name: The result's name.
    """
    height = static.as_size("num_rows", num_rows)
    width = height if num_columns is None else static.as_size("num_columns", num_columns)
    if isinstance(height, Tensor) or isinstance(width, Tensor):
        rows, columns = (range(size, dtype=dtypes.INT64) for size in (height, width))
        return cast(equal(rows[:, None], columns), dtype, name or "eye")
    return constant(np.eye(height, width), dtype, name or "eye")
