"""The gamma function's logarithm and its derivative, and the tails of the normal distribution.

The first two shift their argument up by a recurrence, to where Stirling's series is exact to
float64. The tails follow from Laplace's continued fraction, as ``1 - erf(x)`` rounds to 0 there.
"""

import math

from kelpdist import ops
from kelpdist.graph.dtypes import FLOAT64
from kelpdist.graph.tensor import Tensor
from kelpdist.torch.rules import elementwise

_SHIFT = 10
# From this argument on, so many levels of the continued fraction are exact to 1e-10.
_TAIL, _LEVELS = 3.0, 18
# The Bernoulli numbers B2, B4 and so on.
_BERNOULLI = 1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730


def _series(x: Tensor, coefficients: list[float]) -> Tensor:
    """In powers of ``1 / x²``, from the first on."""
    total, inverse = ops.constant(0, x.dtype), 1 / ops.square(x)
    for coefficient in reversed(coefficients):
        total = (total + coefficient) * inverse
    return total


def _reflected(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Where ``x`` is negative; ``1 - x`` there and else ``x``; and there the angle ``pi * x``."""
    x = ops.cast(x, FLOAT64)
    is_negative = x < 0
    angle = math.pi * ops.where(is_negative, x - ops.round(x), 0.25)
    return is_negative, ops.where(is_negative, 1 - x, x), angle


@elementwise("lgamma")
def log_gamma(x: Tensor) -> Tensor:
    is_negative, positive, angle = _reflected(x)
    shifted = positive + _SHIFT
    coefficients = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)]
    y = (shifted - 0.5) * ops.log(shifted) + shifted * (_series(shifted, coefficients) - 1)
    y = y + math.log(2 * math.pi) / 2 - sum(ops.log(positive + step) for step in range(_SHIFT))
    y = ops.where(is_negative, ops.log(math.pi / abs(ops.sin(angle))) - y, y)
    return ops.where(ops.equal(abs(x), math.inf), math.inf, y)


@elementwise("digamma")
def digamma(x: Tensor) -> Tensor:
    is_negative, positive, angle = _reflected(x)
    shifted = positive + _SHIFT
    coefficients = [b / (2 * k) for k, b in enumerate(_BERNOULLI, 1)]
    y = ops.log(shifted) - 0.5 / shifted - _series(shifted, coefficients)
    y = y - 1 / positive - sum(1 / (positive + step) for step in range(1, _SHIFT))
    at_poles = ops.where(ops.equal(angle, 0), math.nan, y - math.pi / ops.tan(angle))
    return ops.where(is_negative, at_poles, y)


def _scaled_tail(x: Tensor) -> Tensor:
    """``exp(x²) * erfc(x)``, from ``_TAIL`` on."""
    fraction = x
    for level in range(_LEVELS, 0, -1):
        fraction = x + level / 2 / fraction
    return 1 / (math.sqrt(math.pi) * fraction)


def _by_range(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Where ``x`` is in the tail, and its values for the formulas there and elsewhere."""
    x = ops.cast(x, FLOAT64)
    is_far = x > _TAIL
    return is_far, ops.where(is_far, x, _TAIL), ops.where(is_far, 0, x)


@elementwise("erfc")
def erfc(x: Tensor) -> Tensor:
    is_far, far, near = _by_range(x)
    return ops.where(is_far, ops.exp(-ops.square(far)) * _scaled_tail(far), 1 - ops.erf(near))


@elementwise("special_erfcx")
def scaled_erfc(x: Tensor) -> Tensor:
    is_far, far, near = _by_range(x)
    return ops.where(is_far, _scaled_tail(far), ops.exp(ops.square(near)) * (1 - ops.erf(near)))


@elementwise("special_log_ndtr")
def log_normal_cdf(x: Tensor) -> Tensor:
    is_far, far, near = _by_range(ops.cast(x, FLOAT64) * -math.sqrt(0.5))
    in_tail = ops.log(_scaled_tail(far) / 2) - ops.square(far)
    return ops.where(is_far, in_tail, ops.log1p(-erfc(-near) / 2))
