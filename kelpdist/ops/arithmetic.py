"""Elementwise arithmetic."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Sequence

import numpy as np

from kelpdist.errors import ArgumentError
from kelpdist.graph import shapes
from kelpdist.graph.dtypes import FLOAT32, FLOAT64, FLOATS, INTEGERS, NUMBERS, Array
from kelpdist.graph.placement import broadcast_labels, by_labels
from kelpdist.graph.primitive import Primitive
from kelpdist.graph.shapes import Shape
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.ops.elementwise import Unary, binary, unary
from kelpdist.ops.logic import cast, equal, where
from kelpdist.ops.sources import common_dtype, convert_together
from kelpdist.ops.transcendental import log

add = binary("add", np.add, "{0} + {1}", lambda g, *_: g, lambda g, *_: g, doc="``x + y``")
subtract = binary(
    "subtract",
    np.subtract,
    "{0} - {1}",
    lambda g, *_: g,
    lambda g, *_: -g,
    doc="``x - y``",
)
multiply = binary(
    "multiply",
    np.multiply,
    "{0} * {1}",
    lambda g, _, x, y: g * y,
    lambda g, _, x, y: g * x,
    doc="``x * y``",
)
_divide = binary(
    "divide",
    np.divide,
    "{0} / {1}",
    lambda g, _, x, y: g / y,
    lambda g, quotient, x, y: -g * quotient / y,
    accepts=FLOATS,
)
# C rounds towards zero, and traps on the two divisors that are singled out here.
_floordiv = binary(
    "floordiv",
    np.floor_divide,
    "{1} == 0 ? 0 : {1} == -1 ? -{0} : {0} / {1} - ({0} % {1} != 0 && ({0} < 0) != ({1} < 0))",
    accepts=INTEGERS,
)
_float_mod = binary(
    "float_mod",
    np.mod,
    "fmod({0}, {1}) == 0 ? ({1} < 0 ? -0.0f : 0.0f) "
    ": fmod({0}, {1}) + (({0} < 0) != ({1} < 0) ? {1} : 0)",
    lambda g, *_: g,
    lambda g, rest, x, y: g * round((rest - x) / y),
    accepts=FLOATS,
)


def _integer_power(x: Array, y: Array) -> Array:
    return np.where(y < 0, np.where(np.abs(x) == 1, x ** (y & 1), 0), x ** np.maximum(y, 0))


_integer_pow = binary("integer_pow", _integer_power, "integer_pow({0}, {1})", accepts=INTEGERS)
_pow = binary(
    "pow",
    np.power,
    "pow({0}, {1})",
    lambda g, _, x, y: g * y * x ** where(equal(y, 0), 1, y - 1),
    lambda g, power, x, y: g * power * log(where(x > 0, x, 1)),
    accepts=FLOATS,
)
# On a tie the first operand gets the gradient.
maximum = binary(
    "maximum",
    np.maximum,
    "({0} > {1}) | ({0} != {0}) ? {0} : {1}",
    lambda g, _, x, y: where(x >= y, g, 0),
    lambda g, _, x, y: where(x >= y, 0, g),
    doc="The larger of ``x`` and ``y`` (a NaN wins)",
)
minimum = binary(
    "minimum",
    np.minimum,
    "({0} < {1}) | ({0} != {0}) ? {0} : {1}",
    lambda g, _, x, y: where(x <= y, g, 0),
    lambda g, _, x, y: where(x <= y, 0, g),
    doc="The smaller of ``x`` and ``y`` (a NaN wins)",
)

negative = unary(
    "negative",
    np.negative,
    "-{0}",
    lambda g, *_: -g,
    accepts=NUMBERS,
    doc="``-x``",
)
abs = unary(
    "abs",
    np.abs,
    "{0} <= 0 ? 0 - {0} : {0}",
    lambda g, _, x: g * sign(x),
    accepts=NUMBERS,
    doc="The absolute value",
)
sign: Unary = unary(
    "sign",
    np.sign,
    "{0} > 0 ? 1 : {0} < 0 ? -1 : {0}",
    accepts=NUMBERS,
    doc="-1, 0 or 1 by the sign of ``x``",
)
square = unary(
    "square", np.square, "{0} * {0}", lambda g, _, x: (g * 2) * x, accepts=NUMBERS, doc="``x * x``"
)
sqrt = unary("sqrt", np.sqrt, "sqrt({0})", lambda g, root, x: g * 0.5 / root, doc="The square root")
floor = unary("floor", np.floor, "floor({0})", doc="Round down")
ceil = unary("ceil", np.ceil, "ceil({0})", doc="Round up")
round: Unary = unary(
    "round", np.rint, "rint({0})", doc="Round to the nearest whole number (halves to even)"
)
relu = unary(
    "relu",
    lambda x: np.maximum(x, 0),
    "{0} <= 0 ? 0 : {0}",
    lambda g, y, x: where(y > 0, g, 0),
    accepts=NUMBERS,
    doc="``max(x, 0)``",
)


def divide(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """``x / y``, element by element.

    Integers are divided as floats: as float32 if they have at most 16 bits, else as float64.

    Args:
        x: The dividend.
        y: The divisor.
        name: The result's name.
    """
    x, y = convert_together(x, y)
    if x.dtype == y.dtype and x.dtype.kind in INTEGERS:
        exact = FLOAT32 if x.dtype.itemsize <= 2 else FLOAT64
        x, y = cast(x, exact), cast(y, exact)
    return _divide(x, y, name)


def floordiv(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """``x // y``, element by element, rounded down as in Python.

    Args:
        x: The dividend.
        y: The divisor. An integer 0 gives 0.
        name: The result's name.
    """
    x, y = convert_together(x, y)
    if x.dtype.kind != "f":
        return _floordiv(x, y, name)
    # This is wrong where the quotient rounds up to a whole number, or underflows to zero.
    plain = floor(x / y)
    trusted = ~equal(plain, 0) if plain.graph.is_tensorflow1 else equal(y, 0)
    return where(trusted | equal(x, 0), plain, _exact_floordiv(x, y), name or "floordiv")


def _exact_floordiv(x: Tensor, y: Tensor) -> Tensor:
    """Without its remainder, x is a multiple of y. Their quotient is then nearly whole."""
    rest = _float_mod(abs(x), abs(y))
    times = (abs(x) - rest) / abs(y)
    nearly = where(equal(x < 0, y < 0), times, -where(rest > 0, times + 1, times))
    below = floor(nearly)
    return where(nearly - below > 0.5, below + 1, below)


def mod(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """``x % y``, element by element, with the sign of ``y`` as in Python.

    Args:
        x: The dividend.
        y: The divisor. An integer 0 gives 0.
        name: The result's name.
    """
    x, y = convert_together(x, y)
    if x.dtype.kind == "f":
        return _float_mod(x, y, name)
    quotient = _floordiv(x, y, "mod")
    return where(equal(y, 0), 0, x - quotient * y, name or "mod")


def pow(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """``x ** y``, element by element.

    Args:
        x: The base.
        y: The exponent. For integers, a negative one gives a result without its fraction.
        name: The result's name.
    """
    x, y = convert_together(x, y)
    return _integer_pow(x, y, name) if x.dtype.kind in INTEGERS else _pow(x, y, name)


def reciprocal(x: TensorLike, name: str | None = None) -> Tensor:
    """``1 / x``, element by element.

    Args:
        x: A tensor of numbers.
        name: The result's name.
    """
    return divide(1, x, name)


def rsqrt(x: TensorLike, name: str | None = None) -> Tensor:
    """``1 / sqrt(x)``, element by element.

    Args:
        x: A tensor of floats.
        name: The result's name.
    """
    return divide(1, sqrt(x), name)


def squared_difference(x: TensorLike, y: TensorLike, name: str | None = None) -> Tensor:
    """``(x - y) ** 2``, element by element.

    Args:
        x: A tensor of numbers.
        y: One of the same type. The two broadcast against each other.
        name: The result's name.
    """
    return square(subtract(x, y), name)


def clip_by_value(
    t: TensorLike, clip_value_min: TensorLike, clip_value_max: TensorLike, name: str | None = None
) -> Tensor:
    """Limit each element to an interval: ``maximum(minimum(t, clip_value_max), clip_value_min)``.

    Args:
        t: The values. Those outside the interval get a gradient of 0.
        clip_value_min: The lower limit, which broadcasts against ``t``.
        clip_value_max: The upper limit, likewise.
        name: The result's name.
    """
    return maximum(minimum(t, clip_value_max), clip_value_min, name)


def _shape_of_terms(*terms: Tensor) -> Shape | None:
    known = [term.shape for term in terms if term.shape is not None]
    return functools.reduce(shapes.merge, known) if known else None


# Kept as one node until SPMD partitioning, which adds up its Partial terms first.
add_n_p = Primitive(
    "add_n",
    shape=_shape_of_terms,
    dtype=lambda *terms: common_dtype(terms, NUMBERS),
    gradient=lambda g, *_: g,
    compute=lambda *terms: builtins.sum(terms[1:], terms[0]),
    sharding=by_labels(broadcast_labels),
)


def add_n(inputs: Sequence[TensorLike], name: str | None = None) -> Tensor:
    """The sum of several tensors.

    Args:
        inputs: One or more tensors of the same shape and type. They do not broadcast.
        name: The result's name.
    """
    if not len(inputs):
        raise ArgumentError("add_n needs at least one tensor.")
    return add_n_p(*convert_together(*inputs), name=name)
