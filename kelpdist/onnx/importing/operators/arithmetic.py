"""Elementwise arithmetic."""

import functools
from collections.abc import Callable
from typing import Any, Literal

from kelpdist import ops
from kelpdist.graph.dtypes import FLOAT64
from kelpdist.graph.tensor import Tensor
from kelpdist.onnx.importing.converters import converts


def unary(op_type: str, function: Callable[[Tensor], Tensor], **roles: Any) -> None:
    converts(op_type, elementwise=True, **roles)(lambda x: function(x))


def variadic(op_type: str, function: Callable[[Tensor, Tensor], Tensor], **roles: Any) -> None:
    converts(op_type, elementwise=True, **roles)(lambda *terms: functools.reduce(function, terms))


for _name in (
    *("Abs", "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Ceil", "Cos", "Cosh", "Erf"),
    *("Exp", "Expm1", "Floor", "Log1p", "Reciprocal", "Round", "Sign", "Sin", "Sinh"),
    *("Sqrt", "Tan", "Tanh"),
):
    unary(_name, getattr(ops, _name.lower()))
unary("Neg", ops.negative)

variadic("Add", ops.add)
variadic("Sum", ops.add)
variadic("Sub", ops.subtract)
variadic("Mul", ops.multiply)
variadic("Max", ops.maximum)
variadic("Min", ops.minimum)


@converts("Log", elementwise=True)
def log(x: Tensor) -> Tensor:
    """A log-softmax that is spelled out ends in the log of a sum of exponentials near 1."""
    if x.primitive.name != "reduce_sum" or x.inputs[0].primitive.name != "exp":
        return ops.log(x)
    return log_of_sum(x.inputs[0], **x.attrs)


def log_of_sum(terms: Tensor, axes: Any, keepdims: bool) -> Tensor:
    """Terms that are exactly 1 are counted apart, so that tiny ones are not lost beside them."""
    is_one = ops.cast(ops.equal(terms, 1), terms.dtype)
    ones, rest = (ops.reduce_sum(y, axes, keepdims) for y in (is_one, terms - is_one))
    beyond_one = ops.where(ones > 0, rest + (ones - 1), 0)
    return ops.log1p(beyond_one) + ops.log(ops.where(ones > 0, 1, rest))


@converts("Mean", elementwise=True)
def mean(*terms: Tensor) -> Tensor:
    return functools.reduce(ops.add, terms) / len(terms)


def _rounded_away_from_zero(x: Tensor, y: Tensor) -> Tensor:
    """Where ``x // y``, which rounds down, differs from the quotient without its fraction."""
    return ops.not_equal(x % y, 0) & ops.not_equal(x < 0, y < 0)


@converts("Div", elementwise=True)
def divide(x: Tensor, y: Tensor) -> Tensor:
    if x.dtype.kind == "f":
        return x / y
    return x // y + ops.cast(_rounded_away_from_zero(x, y), x.dtype)


@converts("Mod", elementwise=True)
def remainder(x: Tensor, y: Tensor, *, fmod: Literal[0, 1] = 0) -> Tensor:
    if not fmod:
        return x % y
    if x.dtype.kind == "f":
        rest = abs(x) % abs(y)
        return ops.where(x < 0, -rest, rest)
    return ops.where(_rounded_away_from_zero(x, y), x % y - y, x % y)


@converts("Pow", elementwise=True, settings=(1,))
def power(x: Tensor, y: Tensor) -> Tensor:
    if x.dtype.kind != "f" and y.dtype.kind == "f":
        return ops.cast(ops.cast(x, FLOAT64) ** ops.cast(y, FLOAT64), x.dtype)
    return x ** ops.cast(y, x.dtype)


@converts("Clip", elementwise=True, settings=(1, 2))
def clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    x = x if low is None else ops.maximum(x, low)
    return x if high is None else ops.minimum(x, high)
