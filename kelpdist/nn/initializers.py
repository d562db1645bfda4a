"""Initial values for weights, with Keras's names.

A layer's ``*_initializer`` is an initializer, its name (see ``get``), or any function of
``(shape, dtype)``. Values are drawn on the host in float64, and then cast to the weight's type.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from kelpdist import checks
from kelpdist.graph import dtypes
from kelpdist.graph.dtypes import Array, DType, DTypeLike
from kelpdist.graph.graph import get_default_graph
from kelpdist.graph.shapes import Dims
from kelpdist.graph.tensor import TensorLike
from kelpdist.ops.variables import Recipe

__all__ = [
    "Constant",
    "GlorotNormal",
    "GlorotUniform",
    "HeNormal",
    "HeUniform",
    "Initializer",
    "LecunNormal",
    "LecunUniform",
    "Ones",
    "Orthogonal",
    "RandomNormal",
    "RandomUniform",
    "TruncatedNormal",
    "VarianceScaling",
    "Zeros",
    "get",
]

# The standard deviation of a unit normal distribution that is cut off at ±2.
_TRUNCATED_STDDEV = 0.8796256610342398
_BLOCK = 2**15


class Initializer:
    """The base of all initializers. A subclass writes ``draw``.

    Args:
        seed: With a seed, each use gives the same values for the same shape. Without one, each use
            draws other values, which follow from ``kd.set_seed``.
    """

    def __init__(self, seed: int | None = None) -> None:
        self.seed = None if seed is None else checks.whole_number("seed", seed, minimum=0)

    def draw(self, generator: np.random.Generator, shape: Dims) -> Array:
        """The values for one weight.

        Args:
            generator: The seeded generator to take all random numbers from.
            shape: The shape of the result.
        """
        raise NotImplementedError

    def _check_shape(self, shape: Dims) -> None:
        """Refuse a shape that ``draw`` could not fill."""

    def _next_seed(self) -> int:
        return get_default_graph().random.draw("initial values") if self.seed is None else self.seed

    def recipe(self, shape: Sequence[int], dtype: DTypeLike = "float32") -> Recipe:
        """Fix the seed for one weight, and put off drawing until its values are needed.

        Args:
            shape: The weight's shape.
            dtype: The weight's number type.

        Returns:
            A deferred initial value, which ``kd.Variable`` accepts.
        """
        sizes, dtype = tuple(shape), dtypes.as_dtype(dtype)
        self._check_shape(sizes)
        seed = self._next_seed()
        return Recipe(sizes, dtype, lambda: _make(self, np.random.default_rng(seed), sizes, dtype))

    def __call__(self, shape: Sequence[int], dtype: DTypeLike = "float32") -> Array:
        """Draw an array.

        Args:
            shape: The array's shape.
            dtype: The array's number type.
        """
        return self.recipe(shape, dtype).make()


# A name, an initializer or its class, or a function of (shape, dtype).
InitializerLike: TypeAlias = str | Initializer | type[Initializer] | Callable[..., TensorLike]


class Constant(Initializer):
    """The same values each time.

    Args:
        value: A number, or an array that broadcasts to the weight's shape.
    """

    def __init__(self, value: ArrayLike = 0.0) -> None:
        super().__init__(seed=0)  # It draws nothing, so it must not shift the weights that do.
        self.value = np.array(checks.unmasked(value))

    def draw(self, generator: np.random.Generator, shape: Dims) -> Array:
        return np.full(shape, self.value)

    def _check_shape(self, shape: Dims) -> None:
        checks.broadcasts("The constant initial value", self.value.shape, shape)


class Zeros(Constant):
    """All zeros."""

    def __init__(self) -> None:
        super().__init__(0)


class Ones(Constant):
    """All ones."""

    def __init__(self) -> None:
        super().__init__(1)


class RandomUniform(Initializer):
    """Values drawn uniformly from ``[minval, maxval)``.

    Args:
        minval: The lower limit, or an array of them that broadcasts to the weight's shape.
        maxval: The upper limit, likewise.
        seed: See ``Initializer``.
    """

    def __init__(
        self, minval: float | Array = -0.05, maxval: float | Array = 0.05, seed: int | None = None
    ) -> None:
        super().__init__(seed)
        self.minval, self.maxval = minval, maxval

    def draw(self, generator: np.random.Generator, shape: Dims) -> Array:
        return _uniform(generator, self.minval, self.maxval, shape)


def _uniform(generator: np.random.Generator, low: ArrayLike, high: ArrayLike, shape: Dims) -> Array:
    # Given `low`, numpy's builds for ARM fuse this sum with a product, and so round differently.
    values = generator.uniform(0, np.subtract(high, low, dtype=np.float64), shape)
    values += np.asarray(low)
    return values


class RandomNormal(Initializer):
    """Values drawn from a normal distribution.

    Args:
        mean: The mean, or an array of means that broadcasts to the weight's shape.
        stddev: The standard deviation.
        seed: See ``Initializer``.
    """

    def __init__(
        self, mean: float | Array = 0.0, stddev: float = 0.05, seed: int | None = None
    ) -> None:
        super().__init__(seed)
        self.mean, self.stddev = mean, checks.non_negative("stddev", stddev)

    def draw(self, generator: np.random.Generator, shape: Dims) -> Array:
        values = generator.normal(0, self.stddev, shape)
        values += self.mean  # Apart from the product, as in `_uniform`.
        return values


class TruncatedNormal(RandomNormal):
    """Normal values, of which those further than ``2 * stddev`` from the mean are drawn again.

    Args:
        mean: The mean, or an array of means that broadcasts to the weight's shape.
        stddev: The standard deviation before truncation. That of the result is about 0.88 of it.
        seed: See ``Initializer``.
    """

    def draw(self, generator: np.random.Generator, shape: Dims) -> Array:
        return self.mean + self.stddev * _within_two_sigma(generator, shape)


def _within_two_sigma(generator: np.random.Generator, shape: Dims) -> Array:
    values = generator.standard_normal(math.prod(shape))
    while (outside := np.flatnonzero(np.abs(values) > 2)).size:
        values[outside] = generator.standard_normal(outside.size)
    return values.reshape(shape)


class VarianceScaling(Initializer):
    """Values with mean 0 and variance ``scale / n``, where ``n`` is the weight's fan.

    For a weight of shape ``(*window, inputs, outputs)``, ``fan_in`` is ``prod(window) * inputs``
    and ``fan_out`` is ``prod(window) * outputs``. For a vector, both are its length.

    Args:
        scale: A positive factor on the variance.
        mode: What ``n`` is: ``"fan_in"``, ``"fan_out"``, or ``"fan_avg"`` for their mean.
        distribution: ``"truncated_normal"``, ``"untruncated_normal"`` or ``"uniform"``. The first
            is cut off at two standard deviations, and widened to keep the variance.
        seed: See ``Initializer``.
    """

    def __init__(
        self,
        scale: float = 1.0,
        mode: str = "fan_in",
        distribution: str = "truncated_normal",
        seed: int | None = None,
    ) -> None:
        super().__init__(seed)
        self.scale = checks.positive("scale", scale)
        self.mode = checks.among("mode", mode, ("fan_in", "fan_out", "fan_avg"))
        self.distribution = checks.among(
            "distribution", distribution, ("truncated_normal", "untruncated_normal", "uniform")
        )

    def draw(self, generator: np.random.Generator, shape: Dims) -> Array:
        return self._draw_part(generator, shape, shape)

    def _draw_part(self, generator: np.random.Generator, whole: Dims, shape: Dims) -> Array:
        *window, inputs, outputs = whole if len(whole) > 1 else (math.prod(whole),) * 2
        units = {"fan_in": inputs, "fan_out": outputs, "fan_avg": (inputs + outputs) / 2}[self.mode]
        stddev = math.sqrt(self.scale / max(1, units * math.prod(window)))
        if self.distribution == "uniform":
            return _uniform(generator, -math.sqrt(3) * stddev, math.sqrt(3) * stddev, shape)
        if self.distribution == "truncated_normal":
            return _within_two_sigma(generator, shape) * (stddev / _TRUNCATED_STDDEV)
        return generator.normal(0, stddev, shape)


class GlorotUniform(VarianceScaling):
    """Uniform values within ``±sqrt(6 / (fan_in + fan_out))``, also called Xavier uniform.

    Args:
        seed: See ``Initializer``.
    """

    def __init__(self, seed: int | None = None) -> None:
        super().__init__(1, "fan_avg", "uniform", seed)


class GlorotNormal(VarianceScaling):
    """Truncated normal values of variance ``2 / (fan_in + fan_out)``.

    Args:
        seed: See ``Initializer``.
    """

    def __init__(self, seed: int | None = None) -> None:
        super().__init__(1, "fan_avg", "truncated_normal", seed)


class HeUniform(VarianceScaling):
    """Uniform values within ``±sqrt(6 / fan_in)``, also called Kaiming uniform.

    Args:
        seed: See ``Initializer``.
    """

    def __init__(self, seed: int | None = None) -> None:
        super().__init__(2, "fan_in", "uniform", seed)


class HeNormal(VarianceScaling):
    """Truncated normal values of variance ``2 / fan_in``.

    Args:
        seed: See ``Initializer``.
    """

    def __init__(self, seed: int | None = None) -> None:
        super().__init__(2, "fan_in", "truncated_normal", seed)


class LecunUniform(VarianceScaling):
    """Uniform values within ``±sqrt(3 / fan_in)``.

    Args:
        seed: See ``Initializer``.
    """

    def __init__(self, seed: int | None = None) -> None:
        super().__init__(1, "fan_in", "uniform", seed)


class LecunNormal(VarianceScaling):
    """Truncated normal values of variance ``1 / fan_in``.

    Args:
        seed: See ``Initializer``.
    """

    def __init__(self, seed: int | None = None) -> None:
        super().__init__(1, "fan_in", "truncated_normal", seed)


class Orthogonal(Initializer):
    """A random matrix with orthonormal rows or columns, whichever are fewer.

    The weight's last axis gives the columns, and all its other axes together give the rows.

    Args:
        gain: A factor on the matrix.
        seed: See ``Initializer``.
    """

    def __init__(self, gain: float = 1.0, seed: int | None = None) -> None:
        super().__init__(seed)
        self.gain = gain

    def draw(self, generator: np.random.Generator, shape: Dims) -> Array:
        from threadpoolctl import threadpool_limits

        rows, columns = math.prod(shape[:-1]), math.prod(shape[-1:])
        normal = generator.standard_normal((max(rows, columns), min(rows, columns)))
        # LAPACK's rounding depends on its threads, whose number depends on that of the ranks.
        with threadpool_limits(1, "blas"):
            q, r = np.linalg.qr(normal)
        q *= np.sign(np.diag(r))  # Without this, QR favours some matrices over others.
        return np.asarray(self.gain * (q if rows >= columns else q.T)).reshape(shape)


def _make(initializer: Any, generator: np.random.Generator, shape: Dims, dtype: DType) -> Array:
    """What ``draw`` gives; but if its values are independent, never all of them in float64."""
    draw = type(initializer).draw  # A subclass may have its own.
    if draw is Constant.draw:
        return np.full(shape, initializer.value, dtype)
    if draw is VarianceScaling.draw and initializer.distribution != "truncated_normal":
        draw_block = functools.partial(initializer._draw_part, generator, shape)
    elif draw in (RandomUniform.draw, RandomNormal.draw) and not _has_arrays(initializer):
        draw_block = functools.partial(initializer.draw, generator)
    else:
        return np.asarray(initializer.draw(generator, shape), dtype)
    values = np.empty(math.prod(shape), dtype)
    for start in range(0, values.size, _BLOCK):
        block = values[start : start + _BLOCK]
        block[:] = draw_block(block.shape)
    return values.reshape(shape)


def _has_arrays(initializer: Any) -> bool:
    """Such as a mean for each column."""
    return any(np.ndim(getattr(initializer, name, 0)) for name in ("minval", "maxval", "mean"))


_BY_NAME: dict[str, Callable[[], Initializer]] = {
    "zeros": Zeros,
    "ones": Ones,
    "random_uniform": RandomUniform,
    "uniform": RandomUniform,
    "random_normal": RandomNormal,
    "truncated_normal": TruncatedNormal,
    "glorot_uniform": GlorotUniform,
    "glorot_normal": GlorotNormal,
    "he_uniform": HeUniform,
    "he_normal": HeNormal,
    "lecun_uniform": LecunUniform,
    "lecun_normal": LecunNormal,
    "orthogonal": Orthogonal,
}


def get(identifier: InitializerLike) -> Callable[..., Any]:
    """The initializer that a layer's ``*_initializer`` argument stands for.

    The names are ``"zeros"``, ``"ones"``, ``"random_uniform"`` (or ``"uniform"``),
    ``"random_normal"``, ``"truncated_normal"``, ``"glorot_uniform"``, ``"glorot_normal"``,
    ``"he_uniform"``, ``"he_normal"``, ``"lecun_uniform"``, ``"lecun_normal"`` and ``"orthogonal"``.

    Args:
        identifier: A name or a class, for an initializer with default arguments. An initializer,
            or a function to be called as ``function(shape, dtype=dtype)``, is returned as it is.
    """
    if isinstance(identifier, type):
        identifier = identifier()
    if callable(identifier):
        return identifier
    return checks.one_of("initializer", identifier, _BY_NAME)()
