"""Functions for values that are computed outside kernels, and must be equal on all processors.

numpy's and Python's own depend on the processor and the C library. These use only arithmetic that
IEEE 754 rounds exactly, and stay within a few units in the last place of float64.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from kelpdist.graph.dtypes import Array

_LN2 = 0.6931471805599453
# ln 2 in two parts, the first so short that its product with an exponent is exact.
_LN2_HIGH, _LN2_LOW = 0.6931471805601177, -1.7239444525614835e-13
# Taylor's series of (2 atanh(s) - 2 s) / s³ in s², and of (e^r - 1 - r) / r².
_ATANH = [2 / (2 * k + 3) for k in range(10)]
_EXP = [1 / math.factorial(k + 2) for k in range(13)]
# Those of cos(x) and of sin(x) / x, in x².
_COS, _SIN = ([(-1) ** k / math.factorial(2 * k + odd) for k in range(10)] for odd in (0, 1))


def _polynomial(x: Array, coefficients: Sequence[float]) -> Array:
    result = np.full_like(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result *= x
        result += coefficient
    return result


@np.errstate(all="ignore")
def log1p(values: ArrayLike) -> Array:
    x = np.asarray(values, np.float64)
    total = 1 + x
    # 1 + x = 2^n (1 + f), with the last factor between 1/√2 and √2.
    fraction, n = np.frexp(total)
    is_low = fraction < math.sqrt(0.5)
    f, n = np.where(is_low, 2 * fraction, fraction) - 1, n - is_low
    s = f / (2 + f)
    lost = np.where(x < 2, (x - (total - 1)) / total, 0)
    small = s * (_polynomial(s * s, _ATANH) * (s * s) - f) + (n * _LN2_LOW + lost)
    result = np.copysign(n * _LN2_HIGH + (f + small), x)
    return np.select([x < -1, x == -1, x == np.inf], [np.nan, -np.inf, np.inf], result)


def expm1(x: Array) -> Array:
    """For finite values up to 700 in magnitude."""
    n = np.rint(x / _LN2)
    r = x - n * _LN2_HIGH - n * _LN2_LOW
    scale = np.ldexp(1.0, n.astype(np.int32))
    return np.asarray((_polynomial(r, _EXP) * (r * r) + r) * scale + (scale - 1))


def roots_of_unity(steps: Array, n: int) -> Array:
    """The cosines and the sines of ``2 π steps / n``, for whole steps. Quarter turns are exact."""
    quarters, rest = np.divmod(8 * (steps % n) + n, 2 * n)
    x = (rest - n) / n * (math.pi / 4)
    cos, sin = _polynomial(x * x, _COS), _polynomial(x * x, _SIN) * x
    turned = [cos, -sin, -cos, sin]
    return np.array([np.choose((quarters - lag) % 4, turned) for lag in (0, 1)])


def fft(z: Array) -> Array:
    """Of a real and an imaginary row, whose length is a power of two times a small number."""
    z = z[:, None]  # For each residue of the index, the transform of the samples that have it.
    while (residues := z.shape[2]) > 1:
        radix = residues if residues % 2 else 2
        length, total = radix * z.shape[1], np.zeros(())
        for at, part in enumerate(np.split(z, radix, axis=2)):
            real, imag = np.tile(part, (1, radix, 1))
            cos, sin = roots_of_unity(-at * np.arange(length)[:, None], length)
            total = total + np.array([real * cos - imag * sin, real * sin + imag * cos])
        z = total
    return z[:, :, 0]
