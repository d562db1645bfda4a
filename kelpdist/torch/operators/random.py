"""Dropout and random draws. They are kelpdist's, so they are the same on any number of ranks."""

from typing import Any

from kelpdist import ops
from kelpdist.graph.dtypes import FLOAT64, INT64
from kelpdist.graph.tensor import Tensor
from kelpdist.importing import known
from kelpdist.nn import noise
from kelpdist.ops.sorting import first_sorted
from kelpdist.torch import layout
from kelpdist.torch.rules import Call, translates


@translates("dropout", fixed_options=True)
def dropout(call: Call, x: Tensor, rate: float, train: bool) -> Tensor:
    if not train or not rate:
        return x
    return layout.pointwise(lambda x: x * 0 if rate == 1 else noise.dropout(x, rate), x)


def before_dropout(x: Tensor) -> tuple[Tensor, float]:
    """What ``dropout`` made ``x`` from, and the rate. If it did not, ``x`` and 0."""
    draws = x
    for name in ("where", "greater_equal", "identity", "uniform"):
        if draws.primitive.name != name:
            return x, 0.0
        draws = draws.inputs[0]
    if not x.name.rpartition("/")[2].startswith("dropout"):
        return x, 0.0
    kept, scaled, _ = x.inputs
    return scaled.inputs[0], float(known.fixed(kept.inputs[1], "rate"))


@translates("feature_dropout", fixed_options=True)
def drop_channels(call: Call, x: Tensor, rate: float, train: bool) -> Tensor:
    factors = ops.ones([*call.shape[:2], *[1] * (x.ndim - 2)], x.dtype)
    return layout.pointwise(ops.multiply, x, dropout(call, factors, rate, train))


@translates("native_dropout", fixed_options=True)
def dropout_and_mask(call: Call, x: Tensor, rate: float, train: bool | None) -> list[Tensor]:
    factors = dropout(call, ops.ones_like(x), rate, train is not False)
    return [x * factors, factors > 0]


@translates("rand rand_like")
def draw_fraction(call: Call, *like: Any) -> Tensor:
    return ops.random_uniform(call.shape, dtype=call.dtype)


@translates("uniform")
def draw_uniform(call: Call, like: Tensor, low: Any = 0, high: Any = 1) -> Tensor:
    return ops.random_uniform(call.shape, call.cast(low), call.cast(high), call.dtype)


@translates("randn randn_like")
def draw_standard(call: Call, *like: Any) -> Tensor:
    return ops.random_normal(call.shape, dtype=call.dtype)


@translates("normal.Tensor_Tensor normal.Tensor_float normal.float_Tensor normal.float_float")
def draw_normal(call: Call, mean: Any = 0, deviation: Any = 1, size: Any = None) -> Tensor:
    """Unlike ``mean + deviation * randn``, this passes no gradient on."""
    return ops.stop_gradient(call.cast(mean) + call.cast(deviation) * draw_standard(call))


@translates("normal_functional")
def fill_normal(call: Call, like: Tensor, mean: Any = 0, deviation: Any = 1) -> Tensor:
    return draw_normal(call, mean, deviation)


@translates("exponential")
def draw_exponential(call: Call, like: Tensor, rate: Any = 1) -> Tensor:
    # PyTorch never draws 0, so that the logarithm of a draw is finite.
    return -ops.log1p(-ops.maximum(draw_fraction(call), 2.0**-25)) / call.cast(rate)


@translates("bernoulli bernoulli.p bernoulli.Tensor")
def draw_bernoulli(call: Call, x: Tensor, probability: Any = None) -> Tensor:
    probability = x if probability is None else probability
    dtype = probability.dtype if isinstance(probability, Tensor) else "float32"
    return ops.random_uniform(call.shape, dtype=dtype) < probability


def _integers(call: Call, low: Any, high: Any) -> Tensor:
    return ops.random_uniform(call.shape, low, high, INT64)


translates("randint")(lambda call, high, size: _integers(call, 0, high))
translates("randint.low")(lambda call, low, high, size: _integers(call, low, high))
translates("randint_like")(lambda call, like, high: _integers(call, 0, high))
translates("randint_like.low_dtype")(lambda call, like, low, high: _integers(call, low, high))


@translates("randperm")
def draw_permutation(call: Call, count: Any) -> Tensor:
    return first_sorted(ops.random_uniform([count], dtype=FLOAT64), count, False).indices


@translates("multinomial")
def draw_classes(call: Call, weights: Tensor, count: Any, replacement: bool = False) -> Tensor:
    if replacement or count == 1:
        return ops.random_categorical(ops.log(weights), count)
    # The classes with the shortest exponential waiting times.
    waits = -ops.log1p(-ops.random_uniform(ops.shape(weights), dtype=weights.dtype))
    return first_sorted(ops.where(weights > 0, waits / weights, float("inf")), count, False).indices
