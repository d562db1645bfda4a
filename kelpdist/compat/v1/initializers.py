"""``tf.initializers``, which are also ``tf.*_initializer``."""

from typing import Any

import numpy as np

from kelpdist import ops
from kelpdist.compat.v1._arguments import as_seed, missing_names, refuse
from kelpdist.compat.v1._arrays import filled
from kelpdist.graph import dtypes
from kelpdist.graph.dtypes import FLOAT32, DTypeLike
from kelpdist.graph.tensor import Tensor
from kelpdist.nn import initializers as rules
from kelpdist.ops.variables import Recipe

# fmt: off
__all__ = [
    "constant", "glorot_normal", "glorot_uniform", "he_normal", "he_uniform", "lecun_normal",
    "lecun_uniform", "ones", "orthogonal", "random_normal", "random_uniform", "truncated_normal",
    "variance_scaling", "zeros",
]
# fmt: on
__getattr__ = missing_names(__name__)


class Initializer:
    def __init__(self, rule: rules.Initializer, dtype: DTypeLike) -> None:
        self._rule, self.dtype = rule, dtypes.as_dtype(dtype)

    def __repr__(self) -> str:
        return f"<tf.initializers.{type(self).__name__}>"

    def recipe(self, shape: Any, dtype: DTypeLike) -> Recipe:
        return self._rule.recipe(shape, dtype)

    def __call__(
        self, shape: Any, dtype: DTypeLike | None = None, partition_info: Any = None
    ) -> Tensor:
        refuse("an initializer", partition_info=partition_info)
        return ops.constant(self.recipe(shape, self.dtype if dtype is None else dtype).make())


class zeros(Initializer):
    def __init__(self, dtype: DTypeLike = FLOAT32) -> None:
        super().__init__(rules.Zeros(), dtype)


class ones(Initializer):
    def __init__(self, dtype: DTypeLike = FLOAT32) -> None:
        super().__init__(rules.Ones(), dtype)


class constant(Initializer):
    """The elements of ``value`` in the variable's shape, as ``tf.constant`` arranges them."""

    def __init__(
        self, value: Any = 0, dtype: DTypeLike = FLOAT32, verify_shape: bool = False
    ) -> None:
        super().__init__(rules.Constant(value), dtype)
        self.value, self._verify_shape = value, verify_shape

    def recipe(self, shape: Any, dtype: DTypeLike) -> Recipe:
        array = dtypes.as_array(self.value, dtypes.as_dtype(dtype))
        if np.ndim(array) or self._verify_shape:
            array = filled(array, shape, self._verify_shape)
        return rules.Constant(array).recipe(shape, dtype)


class random_uniform(Initializer):
    def __init__(
        self,
        minval: float = 0.0,
        maxval: float | None = None,
        seed: int | None = None,
        dtype: DTypeLike = FLOAT32,
    ) -> None:
        rule = rules.RandomUniform(minval, 1 if maxval is None else maxval, as_seed(seed))
        super().__init__(rule, dtype)

    def recipe(self, shape: Any, dtype: DTypeLike) -> Recipe:
        if dtypes.as_dtype(dtype).kind == "f":
            return super().recipe(shape, dtype)
        # A cast would round towards zero, and so draw it twice as often.
        floats, wanted = super().recipe(shape, dtypes.FLOAT64), dtypes.as_dtype(dtype)
        return Recipe(floats.shape, wanted, lambda: np.array(np.floor(floats.make()), wanted))


class random_normal(Initializer):
    def __init__(
        self,
        mean: float = 0.0,
        stddev: float = 1.0,
        seed: int | None = None,
        dtype: DTypeLike = FLOAT32,
    ) -> None:
        super().__init__(rules.RandomNormal(mean, stddev, as_seed(seed)), dtype)


class truncated_normal(Initializer):
    def __init__(
        self,
        mean: float = 0.0,
        stddev: float = 1.0,
        seed: int | None = None,
        dtype: DTypeLike = FLOAT32,
    ) -> None:
        super().__init__(rules.TruncatedNormal(mean, stddev, as_seed(seed)), dtype)


class variance_scaling(Initializer):
    def __init__(
        self,
        scale: float = 1.0,
        mode: str = "fan_in",
        distribution: str = "truncated_normal",
        seed: int | None = None,
        dtype: DTypeLike = FLOAT32,
    ) -> None:
        distribution = distribution.lower()
        distribution = "truncated_normal" if distribution == "normal" else distribution
        super().__init__(rules.VarianceScaling(scale, mode, distribution, as_seed(seed)), dtype)


class glorot_uniform(variance_scaling):
    def __init__(self, seed: int | None = None, dtype: DTypeLike = FLOAT32) -> None:
        super().__init__(1, "fan_avg", "uniform", seed, dtype)


class glorot_normal(variance_scaling):
    def __init__(self, seed: int | None = None, dtype: DTypeLike = FLOAT32) -> None:
        super().__init__(1, "fan_avg", "truncated_normal", seed, dtype)


class orthogonal(Initializer):
    def __init__(
        self, gain: float = 1.0, seed: int | None = None, dtype: DTypeLike = FLOAT32
    ) -> None:
        super().__init__(rules.Orthogonal(gain, as_seed(seed)), dtype)


def he_normal(seed: int | None = None) -> Initializer:
    return variance_scaling(2, seed=seed)


def he_uniform(seed: int | None = None) -> Initializer:
    return variance_scaling(2, distribution="uniform", seed=seed)


def lecun_normal(seed: int | None = None) -> Initializer:
    return variance_scaling(1, seed=seed)


def lecun_uniform(seed: int | None = None) -> Initializer:
    return variance_scaling(1, distribution="uniform", seed=seed)
