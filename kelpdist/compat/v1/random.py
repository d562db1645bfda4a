"""``tf.random``. The distributions are TensorFlow's; the numbers drawn from them are not."""

from typing import Any

from kelpdist import checks, ops
from kelpdist.compat.v1._arguments import as_seed, missing_names
from kelpdist.graph.dtypes import FLOAT32, DTypeLike
from kelpdist.graph.graph import get_default_graph
from kelpdist.graph.tensor import Tensor, TensorLike

# fmt: off
__all__ = [
    "categorical", "multinomial", "normal", "set_random_seed", "truncated_normal", "uniform",
]
# fmt: on
__getattr__ = missing_names(__name__)


def set_random_seed(seed: int | None) -> None:
    """Seed the default graph alone."""
    if seed is not None:
        # The counters go on, so that seeding before each layer does not make the layers equal.
        get_default_graph().random.seed = checks.whole_number("The seed", as_seed(seed), minimum=0)


def normal(
    shape: Any,
    mean: TensorLike = 0.0,
    stddev: TensorLike = 1.0,
    dtype: DTypeLike = FLOAT32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    return ops.random_normal(shape, mean, stddev, dtype, as_seed(seed), name)


def truncated_normal(
    shape: Any,
    mean: TensorLike = 0.0,
    stddev: TensorLike = 1.0,
    dtype: DTypeLike = FLOAT32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    return ops.truncated_normal(shape, mean, stddev, dtype, as_seed(seed), name)


def uniform(
    shape: Any,
    minval: TensorLike = 0,
    maxval: TensorLike | None = None,
    dtype: DTypeLike = FLOAT32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    return ops.random_uniform(shape, minval, maxval, dtype, as_seed(seed), name)


def categorical(
    logits: TensorLike,
    num_samples: Any,
    dtype: DTypeLike | None = None,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    dtype = "int64" if dtype is None else dtype
    return ops.random_categorical(logits, num_samples, dtype, as_seed(seed), name)


def multinomial(
    logits: TensorLike,
    num_samples: Any,
    seed: int | None = None,
    name: str | None = None,
    output_dtype: DTypeLike | None = None,
) -> Tensor:
    return categorical(logits, num_samples, output_dtype, seed, name)
