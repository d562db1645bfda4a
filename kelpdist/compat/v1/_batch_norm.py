"""Batch normalization whose moving averages change through ops of their own."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kelpdist import ops
from kelpdist.compat.v1._scopes import layer_variable
from kelpdist.compat.v1._state import add_to_collections
from kelpdist.errors import ShapeError
from kelpdist.graph import shapes
from kelpdist.graph.dtypes import BOOL, FLOAT64
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor
from kelpdist.layers.normalization import batch_moments, normalized
from kelpdist.layers.phase import Flag
from kelpdist.ops.averages import track_average
from kelpdist.ops.caching import with_assignments

# By a variable's name: its initializer and its regularizer.
Makers = dict[str, tuple[Any, Any]]
_SMALLEST_FUSED_EPSILON = 1.001e-5


def as_flag(training: Any) -> Flag:
    if isinstance(training, Tensor):
        return ops.cast(ops.ensure_shape(training, ()), BOOL)
    return bool(training)


class _Statistic(ops.Variable):
    """No collection lists it. An assignment to it only makes a run compute a tracked statistic.

    To assign to the average itself would fail where one run calls a layer twice, as GANs do.
    """

    __slots__ = ()
    _collection = "batch statistics"


def batch_norm(
    x: Tensor,
    axis: int | Sequence[int],
    makers: Makers,
    *,
    momentum: float,
    epsilon: float,
    training: Flag,
    trainable: bool,
    is_fused: bool,
    updates_collections: Any,
    updates: bool = True,
) -> Tensor:
    """Without ``updates_collections``, any run that computes the result updates the averages.

    TensorFlow's fused kernel differs in two ways: it averages the unbiased variance, and it has a
    least epsilon.
    """
    own = shapes.normalize_axes(shapes.as_axes(axis), x.ndim)
    others = tuple(each for each in range(x.ndim) if each not in own)
    dims = [x.sizes[each] or 0 for each in own]
    if 0 in dims:
        raise ShapeError(f"At {user_site()}: the size of axis {axis} must be known in {x.shape}.")
    # Along several axes, TensorFlow's variables keep the others too.
    shape = dims if len(own) == 1 else [n if at in own else 1 for at, n in enumerate(x.sizes)]
    made = {
        name: layer_variable(name, shape, x.dtype, *maker, trainable and "moving" not in name)
        for name, maker in makers.items()
    }
    read = {name: ops.reshape(variable, dims) for name, variable in made.items()}
    averages = made["moving_mean"], made["moving_variance"]
    mean, variance = (ops.cast(read[name], FLOAT64) for name in ("moving_mean", "moving_variance"))
    result_needs = []
    if training is not False:
        learning = ops.convert_to_tensor(training)
        batch_mean, batch_variance = batch_moments(x, others, learning)
        mean = ops.where(learning, batch_mean, mean)
        variance = ops.where(learning, batch_variance, variance)
        count = ops.cast(ops.size(x, out_type="int64"), FLOAT64) / int(np.prod(dims))
        if is_fused:
            batch_variance *= count / ops.maximum(count - 1, 1)
        for statistic, average in zip((batch_mean, batch_variance), averages, strict=True):
            if updates:
                statistic = ops.reshape(statistic, shape)
                update = _update(
                    track_average(statistic, average, momentum, learning & (count > 0))
                )
                if updates_collections is None:
                    result_needs.append(update)
                else:
                    add_to_collections(updates_collections, update)
    epsilon = max(epsilon, _SMALLEST_FUSED_EPSILON) if is_fused else epsilon
    y = normalized(x, mean, variance, read.get("gamma"), read.get("beta"), epsilon, others)
    return with_assignments(y, result_needs) if result_needs else y


def _update(tracked: Tensor) -> Tensor:
    latest = _Statistic(np.zeros(tracked.dims), trainable=False, name="statistic")
    return ops.assign(latest, tracked, name="AssignMovingAvg")
