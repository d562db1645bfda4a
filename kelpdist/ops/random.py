"""Random ops. An element is a function of the run's key, the op and its own global position.

No generator has a state to advance, so a rank draws exactly the numbers that one process would
draw for the same rows, on any device.
"""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from kelpdist import checks
from kelpdist.errors import ArgumentError
from kelpdist.graph import dtypes, symbolic
from kelpdist.graph.dtypes import Array, DType, DTypeLike
from kelpdist.graph.primitive import Primitive, constant_p
from kelpdist.graph.randomness import derive_key
from kelpdist.graph.shapes import Dims
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.ops import static
from kelpdist.ops.arithmetic import add, clip_by_value, floor, sqrt, square
from kelpdist.ops.cumulative import cumsum
from kelpdist.ops.elementwise import elementwise
from kelpdist.ops.identity import named
from kelpdist.ops.logic import cast, equal, where
from kelpdist.ops.reductions import reduce_max, reduce_sum
from kelpdist.ops.sources import convert_to_tensor
from kelpdist.ops.static import ShapeLike
from kelpdist.ops.transcendental import exp, log1p

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = 0x1BD11BDA


def threefry(key: Array, counter: Array) -> tuple[Array, Array]:
    """Threefry-2x32 with 20 rounds (Salmon et al. 2011): 64 random bits for each counter."""
    low, high = key.astype(np.uint32), (key >> 32).astype(np.uint32)
    schedule = (low, high, low ^ high ^ np.uint32(_KEY_PARITY))
    a, b = counter.astype(np.uint32) + low, (counter >> 32).astype(np.uint32) + high
    for block in range(5):
        for bits in _ROTATIONS[block % 2]:
            a = a + b
            b = (b << np.uint32(bits) | b >> np.uint32(32 - bits)) ^ a
        a = a + schedule[(block + 1) % 3]
        b = b + schedule[(block + 2) % 3] + np.uint32(block + 1)
    return a, b


def _uniform_at(key: Array, position: Array, dtype: DType, batch: object = None) -> Array:
    a, b = threefry(key, position)
    if dtype == dtypes.FLOAT32:
        return (a >> np.uint32(8)).astype(dtype) * 2.0**-24
    return a.astype(dtype) * 2.0**-32 + (b >> np.uint32(11)).astype(dtype) * 2.0**-53


# The compiler gives `batch` to the draws that it shards as it would a feed.
uniform_at_p = elementwise(
    "uniform_at", _uniform_at, "uniform_{type}({0}, {1})", dtype=lambda *_, dtype, **__: dtype
)

# Specialization replaces each of these by the run's key plus `stream_offset`.
random_key_p = Primitive("random_key", shape=lambda **_: (), dtype=lambda **_: dtypes.INT64)


def stream_offset(key: Tensor, ordinal: int) -> int:
    """What sets a random op apart: its own seed, or else its place among those of the run."""
    seed = key.attrs["seed"]
    return derive_key("op", ordinal) if seed is None else derive_key(seed, key.attrs["draw"])


def _lower_uniform(node: Tensor) -> Tensor:
    # Two small tables add up to every position, and a rank needs only its rows of them.
    dims = node.dims
    row_length = math.prod(dims[1:])
    positions = _multiples_of(row_length, dims[:1] + (1,) * len(dims[1:]))
    if len(dims) > 1:
        positions += _multiples_of(1, dims[1:])
    return uniform_at_p(node.inputs[0], positions, dtype=node.dtype)


def _multiples_of(step: int, shape: Dims) -> Tensor:
    return constant_p(value=symbolic.with_shape(_counted(step, shape), shape))


@symbolic.opaque
def _counted(step: int, shape: Dims) -> Array:
    return np.asarray(np.arange(math.prod(shape), dtype=np.int64) * step).reshape(shape)


uniform_p = Primitive(
    "uniform",
    shape=lambda key, sizes, dtype: static.known_result_shape(sizes),
    dtype=lambda key, sizes, dtype: dtype,
    lower=_lower_uniform,
    static_from=1,
)


def _uniform(shape: ShapeLike, dtype: DTypeLike, seed: int | None, draw: int = 0) -> Tensor:
    dtype = dtypes.as_dtype(dtype)
    if dtype.kind != "f":
        raise ArgumentError(f"This random op makes float32 or float64, not {dtype}.")
    seed = None if seed is None else checks.whole_number("seed", seed, minimum=0)
    key = random_key_p(seed=seed, draw=draw)
    return uniform_p(key, static.as_shape_tensor(shape), dtype=dtype)


def _integer_limits(minval: Any, maxval: Any) -> list[Tensor]:
    if maxval is None:
        raise ArgumentError("random_uniform needs a maxval to draw integers.")
    if all(isinstance(x, numbers.Real) for x in (minval, maxval)) and minval >= maxval:
        raise ArgumentError(f"There is no integer from minval={minval} up to maxval={maxval}.")
    return [cast(convert_to_tensor(x), dtypes.FLOAT64) for x in (minval, maxval)]


def random_uniform(
    shape: ShapeLike,
    minval: TensorLike = 0,
    maxval: TensorLike | None = None,
    dtype: DTypeLike = "float32",
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Uniformly distributed values, drawn anew in each run.

    Args:
        shape: The result's shape.
        minval: The lower limit, which is included.
        maxval: The upper limit, which is not. It is 1 by default for floats; integers need one.
        dtype: A float or integer type.
        seed: Selects this op's stream of numbers, so ops with the same seed draw the same ones in
            a run. By default each op has its own. ``set_seed`` changes them all.
        name: The result's name.
    """
    if dtypes.as_dtype(dtype).kind in dtypes.INTEGERS:
        low, high = _integer_limits(minval, maxval)
        steps = floor(_uniform(shape, dtypes.FLOAT64, seed) * (high - low))
        return cast(low + steps, dtype, name)
    low, high = (convert_to_tensor(x, dtype) for x in (minval, 1 if maxval is None else maxval))
    draws = _uniform(shape, dtype, seed)
    if maxval is None and isinstance(minval, int) and minval == 0:
        return named(draws, name or "random_uniform")
    # Rounding can carry the largest draws up to the excluded end.
    scaled = draws * (high - low) + low
    return where(equal(scaled, high), low, scaled, name or "random_uniform")


def _polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    result: Any = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        result = result * x + coefficient
    return convert_to_tensor(result)


# Taylor's series of sin(x) / x in x², exact to float64 up to π/2. It is cheaper than `sin`.
_SINE = [(-1) ** k / math.factorial(2 * k + 1) for k in range(10)]


def random_normal(
    shape: ShapeLike,
    mean: TensorLike = 0.0,
    stddev: TensorLike = 1.0,
    dtype: DTypeLike = "float32",
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Normally distributed values, drawn anew in each run by the Box-Muller transform.

    Args:
        shape: The result's shape.
        mean: The distribution's mean.
        stddev: Its standard deviation.
        dtype: float32 or float64.
        seed: As for ``random_uniform``.
        name: The result's name.
    """
    radius = sqrt(-2 * log1p(-_uniform(shape, dtype, seed)))
    angle = (_uniform(shape, dtype, seed, draw=1) - 0.5) * math.pi
    standard = radius * angle * _polynomial(square(angle), _SINE)
    return add(standard * stddev, mean, name or "random_normal")


_MASS_WITHIN_TWO_SIGMA = 0.9544997361036416  # erf(√2)
# A least-squares fit of z / p as a polynomial in -log(1 - p²), where p = erf(z / √2) and |z| ≤ 2.
_NORMAL_QUANTILE = [
    *(1.25331413284, 0.32811711746, 0.01633105057, -0.00329492264),
    *(-0.00019324708, 7.648894e-05, -1.92273e-06, -5.4221e-07),
]


def truncated_normal(
    shape: ShapeLike,
    mean: TensorLike = 0.0,
    stddev: TensorLike = 1.0,
    dtype: DTypeLike = "float32",
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Values from a normal distribution that is cut off two standard deviations from its mean.

    Args:
        shape: The result's shape.
        mean: The distribution's mean.
        stddev: Its standard deviation before the cut. That of the values is 0.88 times this.
        dtype: float32 or float64.
        seed: As for ``random_uniform``.
        name: The result's name.
    """
    p = (_uniform(shape, dtype, seed) * 2 - 1) * _MASS_WITHIN_TWO_SIGMA
    standard = p * _polynomial(-log1p(-square(p)), _NORMAL_QUANTILE)
    return add(clip_by_value(standard, -2, 2) * stddev, mean, name or "truncated_normal")


def random_categorical(
    logits: TensorLike,
    num_samples: int | Tensor,
    dtype: DTypeLike = "int64",
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Classes, drawn anew in each run with the probabilities ``softmax(logits)``.

    Args:
        logits: Floats of shape (..., classes). A class at minus infinity is never drawn. A row
            that has no probabilities, as one with a NaN, gives ``classes``, which is no class.
        num_samples: How many classes to draw from each row, with replacement.
        dtype: The result's type.
        seed: As for ``random_uniform``.
        name: The result's name.

    Returns:
        Integers of shape (..., num_samples).
    """
    x = convert_to_tensor(logits)
    totals = cumsum(exp(x - reduce_max(x, -1, keepdims=True)), -1)
    count = static.as_size("num_samples", num_samples)
    draws = _uniform([*static.sizes_of(x)[:-1], count], x.dtype, seed)
    marks = (1 - draws) * totals[..., -1:]  # Above 0, and at most the last total.
    is_passed = ~(totals[..., None, :] >= marks[..., None])
    return cast(reduce_sum(cast(is_passed, dtypes.INT32), -1), dtype, name or "random_categorical")
