"""Reductions over axes. Over the batch axis they take in the rows of all ranks."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from kelpdist.errors import ShapeError
from kelpdist.graph import dtypes, shapes, symbolic
from kelpdist.graph.dtypes import Array, DType, DTypeLike
from kelpdist.graph.placement import Labels, by_labels
from kelpdist.graph.primitive import GradientRule, Primitive
from kelpdist.graph.shapes import Axes, Shape
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.ops import static
from kelpdist.ops.arithmetic import add, divide, floordiv
from kelpdist.ops.broadcasting import broadcast_like
from kelpdist.ops.identity import stop_gradient
from kelpdist.ops.logic import cast, equal, is_finite, where
from kelpdist.ops.reshaping import expand_dims, reshape_p
from kelpdist.ops.sources import common_dtype, constant, convert_to_tensor
from kelpdist.ops.transcendental import exp, log


def _reduced_shape(x: Tensor, axes: tuple[int, ...] | None, keepdims: bool) -> Shape:
    if axes is None and not keepdims:
        return ()
    reduced = shapes.normalize_axes(axes, x.ndim)
    if keepdims:
        return tuple(1 if axis in reduced else size for axis, size in enumerate(x.sizes))
    return tuple(size for axis, size in enumerate(x.sizes) if axis not in reduced)


def _lower_to_adjacent_axes(node: Tensor) -> Tensor | None:
    """Leave back ends one case: a single run of neighbouring axes, which are dropped."""
    x = node.inputs[0]
    axes = shapes.normalize_axes(node.attrs["axes"], x.ndim)
    runs = [
        tuple(axis for _, axis in run)
        for _, run in itertools.groupby(enumerate(axes), lambda pair: pair[1] - pair[0])
    ]
    if runs == [node.attrs["axes"]] and not node.attrs["keepdims"]:
        return None
    for run in reversed(runs):
        x = node.primitive(x, axes=run, keepdims=False)
    return reshape_p(x, shape=node.dims)


def _labels(node: Tensor) -> tuple[Sequence[Labels], Labels]:
    axes = range(node.inputs[0].ndim)
    return [axes], [axis for axis in axes if axis not in node.attrs["axes"]]


def _reduction(
    name: str, compute: Callable[..., Any], gradient: GradientRule, accepts: str
) -> Primitive:
    def merge(stacked: Tensor) -> Tensor:
        return primitive(stacked, axes=(0,), keepdims=False)

    is_sum = name == "reduce_sum"
    primitive = Primitive(
        name,
        shape=_reduced_shape,
        dtype=lambda x, **_: common_dtype([x], accepts),
        gradient=gradient,
        compute=compute,
        lower=_lower_to_adjacent_axes,
        sharding=by_labels(_labels, None if is_sum else merge),
    )
    return primitive


def _with_axes_kept(reduced: Tensor, node: Tensor) -> Tensor:
    """A value shaped like the node's result, made to broadcast against its operand."""
    axes = node.attrs["axes"]
    return reduced if axes is None or node.attrs["keepdims"] else expand_dims(reduced, axes)


def _sum_gradient(g: Tensor, node: Tensor, position: int) -> Tensor:
    return broadcast_like(_with_axes_kept(g, node), node.inputs[0])


def _extreme_gradient(g: Tensor, node: Tensor, position: int) -> Tensor:
    """Tied extremes share the gradient, so it does not matter which rank holds which."""
    chosen = cast(equal(node.inputs[0], _with_axes_kept(node, node)), g.dtype)
    return chosen * (_with_axes_kept(g, node) / reduce_sum(chosen, node.attrs["axes"], True))


def _product_gradient(g: Tensor, node: Tensor, position: int) -> Tensor:
    """The product of all the other elements, found without dividing by a zero."""
    x, axes = node.inputs[0], node.attrs["axes"]
    is_zero = cast(equal(x, 0), x.dtype)
    nonzero = x + is_zero
    other_zeros = reduce_sum(is_zero, axes, True) - is_zero
    others = reduce_prod(nonzero, axes, True) / nonzero
    return where(other_zeros > 0, 0, _with_axes_kept(g, node) * others)


def value_range(dtype: DType) -> tuple[Any, Any]:
    if dtype.kind == "f":
        return -np.inf, np.inf
    return (False, True) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def _sum(x: Array, axes: tuple[int, ...], keepdims: bool) -> Array:
    # Adding in 64 bits keeps a long sum from depending on how the rows were sharded.
    total_type = np.float64 if x.dtype.kind == "f" else x.dtype
    return np.asarray(x.sum(axes, total_type, keepdims=keepdims))


sum_p = _reduction("reduce_sum", _sum, _sum_gradient, dtypes.NUMBERS)
prod_p = _reduction(
    "reduce_prod", lambda x, axes, **_: x.prod(axes, x.dtype), _product_gradient, dtypes.NUMBERS
)
max_p = _reduction(
    "reduce_max",
    lambda x, axes, keepdims: x.max(axes, keepdims=keepdims, initial=value_range(x.dtype)[0]),
    _extreme_gradient,
    dtypes.ANYTHING,
)
min_p = _reduction(
    "reduce_min",
    lambda x, axes, keepdims: x.min(axes, keepdims=keepdims, initial=value_range(x.dtype)[1]),
    _extreme_gradient,
    dtypes.ANYTHING,
)


class Reduction(Protocol):
    def __call__(
        self,
        input_tensor: TensorLike,
        axis: Axes = None,
        keepdims: bool = False,
        name: str | None = None,
    ) -> Tensor: ...


def _reducer(primitive: Primitive, name: str, doc: str, dtype: DType | None = None) -> Reduction:
    def reduce(
        input_tensor: TensorLike, axis: Axes = None, keepdims: bool = False, name: str | None = None
    ) -> Tensor:
        x = convert_to_tensor(input_tensor, dtype)
        return primitive(x, axes=shapes.as_axes(axis), keepdims=bool(keepdims), name=name)

    reduce.__name__ = reduce.__qualname__ = name
    reduce.__doc__ = f"""{doc}

    Args:
        input_tensor: {"The values" if dtype is None else "Booleans"}.
        axis: The axis or axes to reduce, by default all.
        keepdims: Keep the reduced axes, with size 1.
        name: The result's name.
    """
    return reduce


reduce_sum = _reducer(sum_p, "reduce_sum", "The sum over some axes.")
reduce_prod = _reducer(prod_p, "reduce_prod", "The product over some axes.")
reduce_max = _reducer(max_p, "reduce_max", "The maximum over some axes. Ties share the gradient.")
reduce_min = _reducer(min_p, "reduce_min", "The minimum over some axes. Ties share the gradient.")
reduce_any = _reducer(max_p, "reduce_any", "The logical or over some axes.", dtypes.BOOL)
reduce_all = _reducer(min_p, "reduce_all", "The logical and over some axes.", dtypes.BOOL)


def _lower_count(node: Tensor) -> Tensor:
    sizes = symbolic.items_of(node.inputs[0].attrs["value"])
    axes = shapes.normalize_axes(node.attrs["axes"], len(sizes))
    return constant(math.prod(sizes[axis] for axis in axes), node.dtype)


count_p = Primitive(
    "count",
    shape=lambda *_, **__: (),
    dtype=lambda sizes, axes, dtype: dtype,
    lower=_lower_count,
    static_from=0,
)


def count(x: Tensor, axis: Axes, dtype: DTypeLike, name: str | None = None) -> Tensor:
    """How many elements a reduction over ``axis`` takes in for each result."""
    axes = shapes.as_axes(axis)
    return count_p(static.shape(x), axes=axes, dtype=dtypes.as_dtype(dtype), name=name)


def size(input: TensorLike, name: str | None = None, out_type: DTypeLike = "int32") -> Tensor:
    """The number of elements."""
    return count(convert_to_tensor(input), None, out_type, name or "size")


def reduce_mean(
    input_tensor: TensorLike, axis: Axes = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """The mean over some axes. That of integers is an integer, rounded towards zero.

    Args:
        input_tensor: The values.
        axis: The axis or axes to reduce, by default all.
        keepdims: Keep the reduced axes, with size 1.
        name: The result's name.
    """
    x = convert_to_tensor(input_tensor)
    if x.dtype.kind in dtypes.INTEGERS:
        total = reduce_sum(cast(x, dtypes.INT64), axis, keepdims)
        rows = count(x, axis, dtypes.INT64)
        return cast(where(total < 0, -floordiv(-total, rows), floordiv(total, rows)), x.dtype, name)
    return divide(reduce_sum(x, axis, keepdims), count(x, axis, x.dtype), name or "mean")


def reduce_logsumexp(
    input_tensor: TensorLike, axis: Axes = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """``log(sum(exp(x)))`` over some axes, without overflow.

    Args:
        input_tensor: Floats.
        axis: The axis or axes to reduce, by default all.
        keepdims: Keep the reduced axes, with size 1.
        name: The result's name.
    """
    x = convert_to_tensor(input_tensor)
    top = reduce_max(x, axis, keepdims)
    shift = stop_gradient(where(is_finite(top), top, 0))
    total = reduce_sum(exp(x - _with_axes_kept(shift, top)), axis, keepdims)
    return add(log(total), shift, name)


def _lower_sum_to(node: Tensor) -> Tensor:
    x = node.inputs[0]
    added = x.ndim - node.ndim
    stretched = [added + axis for axis, n in enumerate(node.dims) if n != x.dims[added + axis]]
    return reshape_p(reduce_sum(x, [*range(added), *stretched]), shape=node.dims)


sum_to_p = Primitive(
    "sum_to",
    shape=lambda x, sizes: static.known_sizes(sizes),
    gradient=lambda g, node, _: broadcast_like(g, node.inputs[0]),
    lower=_lower_sum_to,
    static_from=1,
)


def sum_like(x: Tensor, like: Tensor) -> Tensor:
    """Undo a broadcast: sum ``x`` down to the shape of ``like``."""
    return sum_to_p(x, static.shape(like))


def _position_shape(x: Tensor, axis: int) -> Shape:
    if x.sizes[shapes.normalize_axis(axis, x.ndim)] == 0:
        raise ShapeError(f"axis {axis} of {x.shape} is empty, so it has no extreme element.")
    return _reduced_shape(x, (axis,), keepdims=False)


def _position_labels(node: Tensor) -> tuple[Sequence[Labels], Labels]:
    labels: list[int | None] = list(range(node.ndim))
    labels.insert(node.attrs["axis"] % (node.ndim + 1), None)
    return [labels], range(node.ndim)


def _position(name: str, compute: Callable[..., Any]) -> Primitive:
    return Primitive(
        name,
        shape=_position_shape,
        dtype=lambda x, axis: dtypes.INT64,
        compute=compute,
        sharding=by_labels(_position_labels),
    )


argmax_p = _position("argmax", np.argmax)
argmin_p = _position("argmin", np.argmin)


def argmax(
    input: TensorLike,
    axis: int | None = None,
    name: str | None = None,
    output_type: DTypeLike = "int64",
) -> Tensor:
    """The position of the largest element along an axis. On a tie, the first.

    Args:
        input: The values.
        axis: The axis to search, which the result lacks. It is 0 by default, unlike in numpy.
        name: The result's name.
        output_type: The result's type.
    """
    return cast(
        argmax_p(convert_to_tensor(input), axis=shapes.as_axis(axis or 0)), output_type, name
    )


def argmin(
    input: TensorLike,
    axis: int | None = None,
    name: str | None = None,
    output_type: DTypeLike = "int64",
) -> Tensor:
    """The position of the smallest element along an axis. On a tie, the first.

    Args:
        input: The values.
        axis: The axis to search, which the result lacks. It is 0 by default, unlike in numpy.
        name: The result's name.
        output_type: The result's type.
    """
    return cast(
        argmin_p(convert_to_tensor(input), axis=shapes.as_axis(axis or 0)), output_type, name
    )
