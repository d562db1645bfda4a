"""Exponentials, logarithms, and trigonometric and hyperbolic functions."""

import math

import numpy as np

from kelpdist.graph.dtypes import Array
from kelpdist.ops.elementwise import Unary, unary

exp = unary("exp", np.exp, "exp({0})", lambda g, y, x: g * y)
expm1 = unary("expm1", np.expm1, "expm1({0})", lambda g, y, x: g * exp(x))
log = unary("log", np.log, "log({0})", lambda g, y, x: g / x)
log1p = unary("log1p", np.log1p, "log1p({0})", lambda g, y, x: g / (1 + x))

sigmoid = unary(
    "sigmoid",
    lambda x: 1 / (1 + np.exp(-x)),
    "1 / (1 + exp(-{0}))",
    lambda g, y, x: g * y * (1 - y),
)
softplus = unary(
    "softplus",
    lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
    "({0} > 0 ? {0} : 0) + log1p(exp(-fabs({0})))",
    lambda g, y, x: g * sigmoid(x),
)


def _erf(x: Array) -> Array:
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(x), x.dtype)


erf = unary("erf", _erf, "erf({0})", lambda g, y, x: g * (2 / math.sqrt(math.pi)) * exp(-x * x))

sin = unary("sin", np.sin, "sin({0})", lambda g, y, x: g * cos(x))
cos: Unary = unary("cos", np.cos, "cos({0})", lambda g, y, x: -g * sin(x))
tan = unary("tan", np.tan, "tan({0})", lambda g, y, x: g * (1 + y * y))
# Not 1 / cos(y): the rounded π/2 lies beyond the true one, where the cosine has changed its sign.
asin = unary("asin", np.arcsin, "asin({0})", lambda g, y, x: g / ((1 - x) * (1 + x)) ** 0.5)
acos = unary("acos", np.arccos, "acos({0})", lambda g, y, x: -g / ((1 - x) * (1 + x)) ** 0.5)
atan = unary("atan", np.arctan, "atan({0})", lambda g, y, x: g / (1 + x * x))

sinh = unary("sinh", np.sinh, "sinh({0})", lambda g, y, x: g * cosh(x))
cosh: Unary = unary("cosh", np.cosh, "cosh({0})", lambda g, y, x: g * sinh(x))
tanh = unary("tanh", np.tanh, "tanh({0})", lambda g, y, x: g * (1 - y * y))
asinh = unary("asinh", np.arcsinh, "asinh({0})", lambda g, y, x: g / cosh(y))
acosh = unary("acosh", np.arccosh, "acosh({0})", lambda g, y, x: g / sinh(y))
atanh = unary("atanh", np.arctanh, "atanh({0})", lambda g, y, x: g / (1 - x * x))
