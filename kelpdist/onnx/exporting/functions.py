"""Functions that ONNX lacks, or that onnxruntime has in float32 only, made of those that it has."""

import functools
import math
from collections.abc import Callable

import numpy as np

from kelpdist.graph.dtypes import FLOAT32, Array
from kelpdist.onnx.exporting.builder import Value

_ERF_IS_ONE = 6.0  # From here on, to the last bit.


def log1p(x: Value) -> Value:
    """The quotient makes up for the digits that ``1 + x`` loses."""
    total = 1 + x
    kept, logarithm = total - 1, total.op("Log")
    return kept.equals(0).where(x, kept.equals(x).where(logarithm, logarithm * (x / kept)))


def expm1(x: Value) -> Value:
    power = x.op("Exp")
    small = power.equals(1).where(x, (power - 1) * (x / power.op("Log")))
    return (abs(x) < 0.5).where(small, power - 1)


def _clipped(x: Value, limit: float) -> Value:
    return (x > limit).where(limit, (x < -limit).where(-limit, x))


def _atan(x: Value) -> Value:
    """The angle in float32, plus the tangent of what is left, which is as good as its angle."""
    x = _clipped(x, 1e30)
    guess = x.cast(FLOAT32).op("Atan").cast(x.dtype)
    sine, cosine = guess.op("Sin"), guess.op("Cos")
    return guess + (x * cosine - sine) / (cosine + x * sine)


def _asinh(x: Value) -> Value:
    size = abs(x)
    result = log1p(size + size / (1 / size + (1 + 1 / (size * size)).op("Sqrt")))
    return (x < 0).where(-result, result)


@functools.cache
def _erf_series() -> Array:
    """Chebyshev coefficients of ``erf(x) / x``, over the squares up to where erf is 1."""
    count = 44
    angles = np.pi * (np.arange(count) + 0.5) / count
    values = [math.erf(x) / x for x in _ERF_IS_ONE * np.cos(angles / 2)]
    return np.cos(np.outer(np.arange(count), angles)) @ values * 2 / count


def _erf(x: Value) -> Value:
    within = _clipped(x, _ERF_IS_ONE)
    twice = within * within * (4 / _ERF_IS_ONE**2) - 2
    first, *others = _erf_series()
    current = previous = x.like(0)
    for coefficient in reversed(others):
        current, previous = twice * current - previous + coefficient, current
    series = within * (twice * current * 0.5 - previous + first / 2)
    return (abs(x) > _ERF_IS_ONE).where(within / _ERF_IS_ONE, series)


IN_FLOAT64: dict[str, Callable[[Value], Value]] = {
    "erf": _erf,
    "softplus": lambda x: x.op("Relu") + log1p((-abs(x)).op("Exp")),
    "tan": lambda x: x.op("Sin") / x.op("Cos"),
    "atan": _atan,
    "asin": lambda x: _atan(x / ((1 - x) * (1 + x)).op("Sqrt")),
    "acos": lambda x: 2 * _atan(((1 - x) / (1 + x)).op("Sqrt")),
    "sinh": lambda x: (expm1(x) - expm1(-x)) / 2,
    "cosh": lambda x: (x.op("Exp") + (-x).op("Exp")) / 2,
    "asinh": _asinh,
    "acosh": lambda x: log1p(x - 1 + (x - 1).op("Sqrt") * (x + 1).op("Sqrt")),
    "atanh": lambda x: (log1p(x) - log1p(-x)) / 2,
}
