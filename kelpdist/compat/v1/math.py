"""``tf.math``: elementwise ops and reductions."""

from collections.abc import Callable
from typing import Any

from kelpdist import ops
from kelpdist.compat.v1._arguments import either, known, missing_names
from kelpdist.compat.v1.nn import (
    in_top_k,
    l2_normalize,
    log_softmax,
    softmax,
    softplus,
    softsign,
    zero_fraction,
)
from kelpdist.graph.dtypes import INT64, INTEGERS, DTypeLike
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.ops import (
    abs,
    acos,
    acosh,
    add,
    add_n,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    ceil,
    cos,
    cosh,
    cumsum,
    divide,
    equal,
    erf,
    exp,
    expm1,
    floor,
    floordiv,
    greater,
    greater_equal,
    is_finite,
    is_nan,
    less,
    less_equal,
    log,
    log1p,
    logical_and,
    logical_not,
    logical_or,
    maximum,
    minimum,
    mod,
    multiply,
    negative,
    not_equal,
    pow,
    reciprocal,
    rsqrt,
    sigmoid,
    sign,
    sin,
    sinh,
    sqrt,
    square,
    squared_difference,
    subtract,
    tan,
    tanh,
    top_k,
    unsorted_segment_max,
    unsorted_segment_mean,
    unsorted_segment_sum,
)

# fmt: off
__all__ = [
    "abs", "acos", "acosh", "add", "add_n", "argmax", "argmin", "asin", "asinh", "atan", "atan2",
    "atanh", "ceil", "cos", "cosh", "count_nonzero", "cumsum", "divide", "equal", "erf", "exp",
    "expm1", "floor", "floordiv", "floormod", "greater", "greater_equal", "in_top_k", "is_finite",
    "is_inf", "is_nan", "l2_normalize", "less", "less_equal", "log", "log1p", "log_sigmoid",
    "log_softmax", "logical_and", "logical_not", "logical_or", "logical_xor", "maximum", "minimum",
    "mod", "multiply", "negative", "not_equal", "pow", "reciprocal", "reduce_all", "reduce_any",
    "reduce_logsumexp", "reduce_max", "reduce_mean", "reduce_min", "reduce_prod", "reduce_std",
    "reduce_sum", "reduce_variance", "round", "rsqrt", "scalar_mul", "sigmoid", "sign", "sin",
    "sinh", "softmax", "softplus", "softsign", "sqrt", "square", "squared_difference", "subtract",
    "tan", "tanh", "top_k", "truediv", "unsorted_segment_max", "unsorted_segment_mean",
    "unsorted_segment_sum", "zero_fraction",
]
# fmt: on
__getattr__ = missing_names(__name__)

floormod = mod
truediv = divide


def round(x: TensorLike, name: str | None = None) -> Tensor:
    x = ops.convert_to_tensor(x)
    return x if x.dtype.kind in INTEGERS else ops.round(x, name)


def is_inf(x: TensorLike, name: str | None = None) -> Tensor:
    return logical_not(is_finite(x) | is_nan(x), name)


def logical_xor(x: TensorLike, y: TensorLike, name: str | None = "LogicalXor") -> Tensor:
    return logical_and(logical_or(x, y), ~logical_and(x, y), name)


def log_sigmoid(x: TensorLike, name: str | None = None) -> Tensor:
    return negative(softplus(negative(x)), name)


def _with_old_spellings(reduction: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def reduce(
        input_tensor: TensorLike,
        axis: Any = None,
        keepdims: bool | None = None,
        name: str | None = None,
        reduction_indices: Any = None,
        keep_dims: bool | None = None,
    ) -> Tensor:
        axis = known("axis", either(axis=axis, reduction_indices=reduction_indices))
        keepdims = bool(either(keepdims=keepdims, keep_dims=keep_dims))
        return reduction(input_tensor, axis, keepdims, name)

    reduce.__name__ = reduce.__qualname__ = reduction.__name__
    reduce.__doc__ = reduction.__doc__
    return reduce


reduce_all = _with_old_spellings(ops.reduce_all)
reduce_any = _with_old_spellings(ops.reduce_any)
reduce_logsumexp = _with_old_spellings(ops.reduce_logsumexp)
reduce_max = _with_old_spellings(ops.reduce_max)
reduce_mean = _with_old_spellings(ops.reduce_mean)
reduce_min = _with_old_spellings(ops.reduce_min)
reduce_prod = _with_old_spellings(ops.reduce_prod)
reduce_sum = _with_old_spellings(ops.reduce_sum)


def reduce_variance(
    input_tensor: TensorLike, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    squares = squared_difference(input_tensor, reduce_mean(input_tensor, axis, keepdims=True))
    return reduce_mean(squares, axis, keepdims, name)


def reduce_std(
    input_tensor: TensorLike, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    return sqrt(reduce_variance(input_tensor, axis, keepdims), name)


def argmax(
    input: TensorLike,
    axis: Any = None,
    name: str | None = None,
    dimension: Any = None,
    output_type: DTypeLike = INT64,
) -> Tensor:
    axis = known("axis", either(axis=axis, dimension=dimension))
    return ops.argmax(input, axis, name, output_type)


def argmin(
    input: TensorLike,
    axis: Any = None,
    name: str | None = None,
    dimension: Any = None,
    output_type: DTypeLike = INT64,
) -> Tensor:
    axis = known("axis", either(axis=axis, dimension=dimension))
    return ops.argmin(input, axis, name, output_type)


def arg_max(
    input: TensorLike, dimension: Any, output_type: DTypeLike = INT64, name: str | None = None
) -> Tensor:
    return argmax(input, dimension, name, output_type=output_type)


def arg_min(
    input: TensorLike, dimension: Any, output_type: DTypeLike = INT64, name: str | None = None
) -> Tensor:
    return argmin(input, dimension, name, output_type=output_type)


def count_nonzero(
    input_tensor: TensorLike | None = None,
    axis: Any = None,
    keepdims: bool | None = None,
    dtype: DTypeLike = INT64,
    name: str | None = None,
    reduction_indices: Any = None,
    keep_dims: bool | None = None,
    input: TensorLike | None = None,
) -> Tensor:
    ones = ops.cast(ops.cast(either(input=input, input_tensor=input_tensor), "bool"), INT64)
    return ops.cast(
        reduce_sum(ones, axis, keepdims, None, reduction_indices, keep_dims), dtype, name
    )


def scalar_mul(scalar: TensorLike, x: TensorLike, name: str | None = None) -> Tensor:
    scalar, x = ops.convert_together(scalar, x)
    return multiply(ops.ensure_shape(scalar, ()), x, name)
