"""The fast Fourier transform of a specialized tensor, as matrix products and elementwise ops.

Cooley and Tukey's algorithm, in Stockham's order, takes one factor of the length at a time. Each
factor is a product with a small dense matrix, which is what every device does best. A large prime
becomes a convolution, by Bluestein's algorithm.

Tensors here are (outer, parts, length, inner). The parts are the real and the imaginary one.
"""

import math

import numpy as np

from kelpdist.graph import portable_math
from kelpdist.graph.dtypes import Array
from kelpdist.graph.portable_math import roots_of_unity
from kelpdist.graph.primitive import constant_p
from kelpdist.graph.tensor import Tensor
from kelpdist.ops.linalg import matmul_p
from kelpdist.ops.reshaping import matrix_transpose, reshape_p, transpose
from kelpdist.ops.windows import narrow, widen

# Up to here, one product costs about as much as two smaller ones and the pass between them.
LARGEST_RADIX = 128
_USUAL_RADIX = 32
# A product with fewer columns would leave most vector lanes empty.
_FEWEST_COLUMNS = 8


def dft_blocks(frequencies: Array, length: int, sign: int) -> Array:
    """exp(sign 2πi frequency sample / length), as reals: (part, frequency, part, sample)."""
    cos, sin = roots_of_unity(sign * np.arange(length), length)
    steps = np.outer(frequencies, np.arange(length)) % length
    return np.array([[cos, -sin], [sin, cos]])[:, :, steps].swapaxes(1, 2)


def product(matrix: Array, x: Tensor) -> Tensor:
    """``matrix @ x``, for an ``x`` of (outer, length, inner). No precision rounds the operands."""
    if x.dims[2] >= _FEWEST_COLUMNS:
        return matmul_p(_constant(matrix, x), x, unrounded=True)
    return matrix_transpose(matmul_p(matrix_transpose(x), _constant(matrix.T, x), unrounded=True))


def fft(z: Tensor, sign: int, length: int, count: int, parts: int = 2) -> Tensor:
    """The first ``count`` values of the unscaled transform, with this sign in the exponent.

    ``z`` may be shorter than ``length``, or have one part only: what it lacks is zero. Neither
    that nor what the result lacks is multiplied, which halves the work for a real signal.
    """
    if (radix := _radix(length)) is None:
        return narrow(_bluestein(widen(z, 1, 0, 2), sign, length, count), 1, 0, parts)
    outer, given_parts, given, inner = z.dims
    rest = length // radix
    runs = -(-int(given) // rest)
    columns = reshape_p(
        widen(z, 2, 0, runs * rest), shape=(outer, given_parts * runs, rest * inner)
    )
    blocks = dft_blocks(np.arange(radix), radix, sign)[:, :, :given_parts, :runs]
    if rest == 1:
        matrix = blocks[:parts, :count].reshape(parts * count, -1)
        return reshape_p(product(matrix, columns), shape=(outer, parts, count, inner))

    z = product(blocks.reshape(2 * radix, -1), columns)
    z = transpose(reshape_p(z, shape=(outer, 2, radix, rest, inner)), (0, 1, 3, 2, 4))
    twiddles = roots_of_unity(sign * np.outer(np.arange(rest), np.arange(radix)), length)
    z = _times(z, _constant(twiddles[..., None], z))
    needed = -(-count // radix)
    z = fft(reshape_p(z, shape=(outer, 2, rest, radix * inner)), sign, rest, needed, parts)
    return narrow(reshape_p(z, shape=(outer, parts, needed * radix, inner)), 2, 0, count)


def _radix(length: int) -> int | None:
    """The factor to take first, or ``None`` if all factors are large."""
    if length <= 2 * _USUAL_RADIX:
        return length
    factors = [n for n in range(2, LARGEST_RADIX + 1) if not length % n]
    usual = [n for n in factors if n <= min(_USUAL_RADIX, math.isqrt(length))]
    return max(usual) if usual else min(factors, default=None)


def _bluestein(z: Tensor, sign: int, length: int, count: int) -> Tensor:
    """As 2jk = j² + k² - (k - j)², the transform is a convolution with a chirp, of any length."""
    given = int(z.dims[2])
    padded = _easy_length(given + count - 1)
    chirp = roots_of_unity(sign * np.arange(length) ** 2, 2 * length)[..., None]
    lags, window = np.arange(1 - given, count), np.zeros((2, padded))
    window[:, lags] = chirp[:, abs(lags), 0] * [[1], [-1]]
    response = _constant(portable_math.fft(window)[..., None] / padded, z)
    spectrum = fft(_times(z, _constant(chirp[:, :given], z)), -1, padded, padded)
    convolved = fft(_times(spectrum, response), 1, padded, count)
    return _times(convolved, _constant(chirp[:, :count], z))


def _easy_length(least: int) -> int:
    """A power of two times a number up to 16."""
    unit = 1 << max(least.bit_length() - 4, 0)
    return -(-least // unit) * unit


def _times(z: Tensor, factors: Tensor) -> Tensor:
    """The complex product, in one loop. The parts of ``factors`` are its first axis."""
    signs = _constant(np.reshape([-1, 1], (2, *[1] * (factors.ndim - 1))), z)
    swapped = narrow(z, 1, 1, 2, step=-1)
    return z * narrow(factors, 0, 0, 1) + swapped * (narrow(factors, 0, 1, 1) * signs)


def _constant(values: Array, like: Tensor) -> Tensor:
    return constant_p(value=np.ascontiguousarray(values, like.dtype))
