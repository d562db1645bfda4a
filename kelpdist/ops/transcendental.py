"""Exponentials, logarithms, and trigonometric and hyperbolic functions."""

import math

import numpy as np

from kelpdist.graph import portable_math
from kelpdist.graph.dtypes import Array
from kelpdist.ops.elementwise import Unary, unary

exp = unary("exp", np.exp, "exp({0})", lambda g, y, x: g * y, doc="``e ** x``")
expm1 = unary(
    "expm1",
    np.expm1,
    "expm1({0})",
    lambda g, y, x: g * exp(x),
    doc="``exp(x) - 1``, accurate near 0",
)
log = unary("log", np.log, "log({0})", lambda g, y, x: g / x, doc="The natural logarithm")
log1p = unary(
    "log1p",
    portable_math.log1p,  # Initial values from `random_normal` and `truncated_normal` use this.
    "log1p({0})",
    lambda g, y, x: g / (1 + x),
    doc="``log(1 + x)``, accurate near 0",
)

sigmoid = unary(
    "sigmoid",
    lambda x: 1 / (1 + np.exp(-x)),
    "1 / (1 + exp(-{0}))",
    lambda g, y, x: g * y * (1 - y),
    doc="``1 / (1 + exp(-x))``",
)
softplus = unary(
    "softplus",
    lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
    "({0} > 0 ? {0} : 0) + log1p(exp(-fabs({0})))",
    lambda g, y, x: g * sigmoid(x),
    doc="``log(1 + exp(x))``",
)


def _erf(x: Array) -> Array:
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(x), x.dtype)


erf = unary(
    "erf",
    _erf,
    "erf({0})",
    lambda g, y, x: g * (2 / math.sqrt(math.pi)) * exp(-x * x),
    doc="The error function",
)

sin = unary("sin", np.sin, "sin({0})", lambda g, y, x: g * cos(x), doc="The sine")
cos: Unary = unary("cos", np.cos, "cos({0})", lambda g, y, x: -g * sin(x), doc="The cosine")
tan = unary("tan", np.tan, "tan({0})", lambda g, y, x: g * (1 + y * y), doc="The tangent")
# Not 1 / cos(y): the rounded π/2 lies beyond the true one, where the cosine has changed its sign.
asin = unary(
    "asin",
    np.arcsin,
    "asin({0})",
    lambda g, y, x: g / ((1 - x) * (1 + x)) ** 0.5,
    doc="The arcsine",
)
acos = unary(
    "acos",
    np.arccos,
    "acos({0})",
    lambda g, y, x: -g / ((1 - x) * (1 + x)) ** 0.5,
    doc="The arccosine",
)
atan = unary("atan", np.arctan, "atan({0})", lambda g, y, x: g / (1 + x * x), doc="The arctangent")

sinh = unary("sinh", np.sinh, "sinh({0})", lambda g, y, x: g * cosh(x), doc="The hyperbolic sine")
cosh: Unary = unary(
    "cosh", np.cosh, "cosh({0})", lambda g, y, x: g * sinh(x), doc="The hyperbolic cosine"
)
tanh = unary(
    "tanh", np.tanh, "tanh({0})", lambda g, y, x: g * (1 - y * y), doc="The hyperbolic tangent"
)
asinh = unary(
    "asinh", np.arcsinh, "asinh({0})", lambda g, y, x: g / cosh(y), doc="The inverse of ``sinh``"
)
acosh = unary(
    "acosh", np.arccosh, "acosh({0})", lambda g, y, x: g / sinh(y), doc="The inverse of ``cosh``"
)
atanh = unary(
    "atanh",
    np.arctanh,
    "atanh({0})",
    lambda g, y, x: g / (1 - x * x),
    doc="The inverse of ``tanh``",
)
