"""Elementwise arithmetic. PyTorch has promoted the types already: they are the result's."""

import math
from collections.abc import Callable
from typing import Any

from kelpdist import ops
from kelpdist.graph.dtypes import BOOL
from kelpdist.graph.tensor import Tensor
from kelpdist.importing import known
from kelpdist.torch.rules import elementwise
from kelpdist.torch.values import as_tensor

_SAME_NAMES = (
    *("abs", "acos", "acosh", "asin", "asinh", "atan", "atanh", "cos", "cosh", "erf", "exp"),
    *("expm1", "log", "log1p", "reciprocal", "rsqrt", "sin", "sinh", "sqrt", "square", "tan"),
)
for _name in _SAME_NAMES:
    elementwise(_name)(getattr(ops, _name))

elementwise("neg", linear=(0,))(ops.negative)
elementwise("exp2")(lambda x: ops.pow(2, x))
elementwise("log2")(lambda x: ops.log(x) / math.log(2))
elementwise("log10")(lambda x: ops.log(x) / math.log(10))
elementwise("atan2", 2)(lambda y, x: ops.atan2(y, x))
elementwise("angle")(lambda x: ops.where(x < 0, math.pi, ops.where(ops.is_nan(x), x, 0)))


@elementwise("copysign.Tensor copysign.Scalar", 2)
def copy_sign(x: Tensor, y: Tensor) -> Tensor:
    return ops.where(has_sign_bit(y), -abs(x), abs(x))


def has_sign_bit(x: Tensor) -> Tensor:
    return (x < 0) | (1 / x < 0)


@elementwise("round.decimals")
def round_to_decimals(x: Tensor, decimals: int) -> Tensor:
    scale = 10.0 ** abs(decimals)
    return ops.round(x * scale) / scale if decimals >= 0 else ops.round(x / scale) * scale


@elementwise("hypot", 2)
def hypot(x: Tensor, y: Tensor) -> Tensor:
    return safe_root(ops.square(x) + ops.square(y))


def safe_root(x: Tensor) -> Tensor:
    """The square root, with the gradient 0 at 0 that PyTorch gives to norms and deviations."""
    is_zero = ops.equal(x, 0)
    return ops.where(is_zero, 0, ops.sqrt(ops.where(is_zero, 1, x)))


@elementwise("sign sgn")
def sign(x: Tensor) -> Tensor:
    """That of NaN is 0."""
    return x if x.dtype == BOOL else ops.cast(x > 0, x.dtype) - ops.cast(x < 0, x.dtype)


def _truncated(x: Tensor) -> Tensor:
    return ops.where(x < 0, ops.ceil(x), ops.floor(x))


def _rounding(name: str, function: Callable[[Tensor], Tensor]) -> None:
    elementwise(name)(lambda x: function(x) if x.dtype.kind == "f" else x)


_rounding("floor", ops.floor)
_rounding("ceil", ops.ceil)
_rounding("round", ops.round)
_rounding("trunc", _truncated)


def _scaled(x: Tensor, alpha: Any) -> Tensor:
    return x if alpha == 1 else multiply(x, as_tensor(alpha, x.dtype))


@elementwise("add.Tensor add.Scalar", 2)
def add(x: Tensor, y: Tensor, alpha: Any = 1) -> Tensor:
    return x | _scaled(y, alpha) if x.dtype == BOOL else x + _scaled(y, alpha)


@elementwise("sub.Tensor sub.Scalar", 2)
def subtract(x: Tensor, y: Tensor, alpha: Any = 1) -> Tensor:
    return x - _scaled(y, alpha)


@elementwise("rsub.Tensor rsub.Scalar", 2)
def subtract_from(x: Tensor, y: Tensor, alpha: Any = 1) -> Tensor:
    return y - _scaled(x, alpha)


@elementwise("mul.Tensor mul.Scalar", 2)
def multiply(x: Tensor, y: Tensor) -> Tensor:
    return x & y if x.dtype == BOOL else x * y


@elementwise("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode", 2)
def divide(x: Tensor, y: Tensor, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode is None:
        return x / y
    if rounding_mode == "floor":
        return floor_divide(x, y)
    return _truncated(x / y) if x.dtype.kind == "f" else (x - fmod(x, y)) // y


@elementwise("floor_divide floor_divide.Scalar", 2)
def floor_divide(x: Tensor, y: Tensor) -> Tensor:
    return ops.stop_gradient(x // y)


elementwise("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor", 2)(ops.mod)


@elementwise("fmod.Tensor fmod.Scalar", 2)
def fmod(x: Tensor, y: Tensor) -> Tensor:
    """The remainder with the sign of ``x``."""
    return x % ops.where(ops.equal(x < 0, y < 0), y, -y)


@elementwise("pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar", 2)
def power(x: Tensor, y: Tensor) -> Tensor:
    exponent = known.value_of(y) if y.shape == () and x.dtype.kind == "f" else None
    # The compiler has its own cheap forms for the powers 0.5, 1, 2 and 3.
    if exponent is not None and float(exponent) in (-0.5, -1, -2):
        return 1 / x ** -float(exponent)
    return ops.square(ops.square(x)) if exponent == 4 else x**y


def _sharing_ties(extreme: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """In PyTorch, each of two equal operands gets half the gradient."""
    return ops.where(ops.equal(x, y), x / 2 + y / 2, extreme) if x.dtype.kind == "f" else extreme


@elementwise("maximum max.other", 2)
def maximum(x: Tensor, y: Tensor) -> Tensor:
    return x | y if x.dtype == BOOL else _sharing_ties(ops.maximum(x, y), x, y)


@elementwise("minimum min.other", 2)
def minimum(x: Tensor, y: Tensor) -> Tensor:
    return x & y if x.dtype == BOOL else _sharing_ties(ops.minimum(x, y), x, y)


elementwise("fmax", 2)(lambda x, y: ops.where((x >= y) | ops.not_equal(y, y), x, y))
elementwise("fmin", 2)(lambda x, y: ops.where((x <= y) | ops.not_equal(y, y), x, y))


@elementwise("clamp clamp.Tensor clamp_min clamp_min.Tensor clip clip.Tensor", 3)
def clamp(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    x = x if low is None else ops.maximum(x, low)
    return x if high is None else ops.minimum(x, high)


elementwise("clamp_max clamp_max.Tensor", 2)(ops.minimum)


@elementwise("logaddexp", 2)
def log_add_exp(x: Tensor, y: Tensor) -> Tensor:
    top, bottom = ops.where(x >= y, x, y), ops.where(x >= y, y, x)
    is_infinite_tie = ops.equal(x, y) & ~ops.is_finite(x)
    return top + ops.softplus(ops.where(is_infinite_tie, 0, bottom - top))
