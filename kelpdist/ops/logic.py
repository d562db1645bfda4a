"""Comparisons, booleans, selection and conversion between types."""

from __future__ import annotations

from typing import Any

import numpy as np

from kelpdist.graph import dtypes
from kelpdist.graph.dtypes import ANYTHING, BOOL, BOOLS, Array, DType, DTypeLike
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.ops.elementwise import binary, elementwise, unary
from kelpdist.ops.identity import named
from kelpdist.ops.sources import common_dtype, convert_to_tensor, convert_together, holds_tensor

equal = binary(
    "equal", np.equal, "{0} == {1}", accepts=ANYTHING, result=BOOL, doc="Whether ``x`` equals ``y``"
)
not_equal = binary(
    "not_equal",
    np.not_equal,
    "{0} != {1}",
    accepts=ANYTHING,
    result=BOOL,
    doc="Whether ``x`` differs from ``y``",
)
less = binary("less", np.less, "{0} < {1}", result=BOOL, doc="``x < y``")
less_equal = binary("less_equal", np.less_equal, "{0} <= {1}", result=BOOL, doc="``x <= y``")
greater = binary("greater", np.greater, "{0} > {1}", result=BOOL, doc="``x > y``")
greater_equal = binary(
    "greater_equal", np.greater_equal, "{0} >= {1}", result=BOOL, doc="``x >= y``"
)

logical_and = binary("logical_and", np.logical_and, "{0} & {1}", accepts=BOOLS, doc="``x & y``")
logical_or = binary("logical_or", np.logical_or, "{0} | {1}", accepts=BOOLS, doc="``x | y``")
logical_not = unary("logical_not", np.logical_not, "!{0}", accepts=BOOLS, doc="``~x``")

is_nan = unary("is_nan", np.isnan, "{0} != {0}", result=BOOL, doc="Whether ``x`` is NaN")
is_finite = unary(
    "is_finite",
    np.isfinite,
    "{0} - {0} == 0",
    result=BOOL,
    doc="Whether ``x`` is neither NaN nor infinite",
)


def _where_dtype(condition: Tensor, x: Tensor, y: Tensor) -> DType:
    common_dtype([condition], BOOLS)
    return common_dtype([x, y])


where_p = elementwise(
    "where",
    np.where,
    "{0} ? {1} : {2}",
    lambda *_: None,
    lambda g, _, condition, x, y: where(condition, g, 0),
    lambda g, _, condition, x, y: where(condition, 0, g),
    dtype=_where_dtype,
)


def where(condition: TensorLike, x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """Choose each element from one of two tensors. All three operands broadcast.

    Args:
        condition: Booleans.
        x: The values where ``condition`` is true.
        y: The values where it is false.
        name: The result's name.
    """
    return where_p(convert_to_tensor(condition), *convert_together(x, y), name=name)


def _cast(x: Array, dtype: DType) -> Array:
    if x.dtype.kind != "f" or dtype.kind not in dtypes.INTEGERS:
        return x.astype(dtype)
    # Out of range, numpy gives whatever the processor does.
    limits = np.iinfo(dtype)
    above, below = x >= limits.max, x <= limits.min
    result = np.where(above | below | np.isnan(x), 0, x).astype(dtype)
    result[above], result[below] = limits.max, limits.min
    return result


cast_p = elementwise(
    "cast",
    _cast,
    "({type}){0}",
    lambda g, _, x: cast(g, x.dtype),
    dtype=lambda x, dtype: dtype,
)


def _are_python_floats(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return any(map(_are_python_floats, value)) and not holds_tensor(value)
    return isinstance(value, float)


def cast(x: TensorLike, dtype: DTypeLike, name: str | None = None) -> Tensor:
    """Convert to another number type.

    Args:
        x: The values.
        dtype: The new type. Floats become integers by dropping their fraction; they stop at the
            type's limits, and NaN becomes 0. Numbers become booleans by ``x != 0``.
        name: The result's name.
    """
    dtype = dtypes.as_dtype(dtype)
    # Python floats would otherwise lose digits on their way through float32.
    exact = dtype != dtypes.FLOAT32 and _are_python_floats(x)
    x = convert_to_tensor(x, dtypes.FLOAT64 if exact else None)
    if x.dtype == dtype:
        return named(x, name)
    return not_equal(x, 0, name) if dtype == BOOL else cast_p(x, dtype=dtype, name=name)
