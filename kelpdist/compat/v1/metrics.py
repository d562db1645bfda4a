"""``tf.metrics``. Each gives its value so far, and an op that adds a batch and gives the new one.

The totals are local variables, which ``local_variables_initializer`` sets back to 0.
"""

from collections.abc import Callable, Mapping
from typing import Any

from kelpdist import ops
from kelpdist.compat.v1._arguments import missing_names
from kelpdist.compat.v1._state import GraphKeys, add_to_collections
from kelpdist.compat.v1._variables import Variable
from kelpdist.compat.v1._weighting import ratio, spread_weights, squeezed
from kelpdist.graph.dtypes import BOOL, FLOAT32
from kelpdist.graph.graph import name_scope
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.nn.losses.functions import matched

# fmt: off
__all__ = [
    "accuracy", "mean", "mean_absolute_error", "mean_squared_error", "precision", "recall",
    "root_mean_squared_error",
]
# fmt: on
__getattr__ = missing_names(__name__)


def _streaming(
    terms: Mapping[str, Tensor],
    result: Callable[[Tensor, Tensor], Tensor],
    weights: TensorLike | None,
    metrics_collections: Any,
    updates_collections: Any,
    name: str,
) -> tuple[Tensor, Tensor]:
    """A variable for each of the ``terms`` adds them up, and ``result`` is a function of those."""
    keys = [GraphKeys.LOCAL_VARIABLES, GraphKeys.METRIC_VARIABLES]
    with name_scope(name):
        totals = [Variable(0.0, False, keys, name=each) for each in terms]
        summands = [ops.cast(each, FLOAT32) for each in terms.values()]
        if weights is not None:
            weights = squeezed(ops.cast(weights, FLOAT32), summands[0])
            summands = [each * spread_weights(weights, each) for each in summands]
        updated = map(ops.assign_add, totals, map(ops.reduce_sum, summands))
        value = ops.identity(result(*totals), "value")
        update = ops.identity(result(*updated), "update_op")
    add_to_collections(metrics_collections or (), value)
    add_to_collections(updates_collections or (), update)
    return value, update


def _paired(labels: TensorLike, predictions: TensorLike) -> tuple[Tensor, Tensor]:
    """Both in one shape, and in the labels' type. A column may stand for a vector."""
    labels, predictions = ops.convert_to_tensor(labels), ops.convert_to_tensor(predictions)
    labels, predictions = squeezed(labels, predictions), squeezed(predictions, labels)
    return matched(labels, ops.cast(predictions, labels.dtype))


def _for_a_mean(values: Tensor) -> dict[str, Tensor]:
    return {"total": values, "count": ops.ones_like(values)}


def _share(hits: Tensor, misses: Tensor) -> Tensor:
    return ratio(hits, hits + misses)


def mean(
    values: TensorLike,
    weights: TensorLike | None = None,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    terms = _for_a_mean(ops.convert_to_tensor(values))
    return _streaming(
        terms, ratio, weights, metrics_collections, updates_collections, name or "mean"
    )


def accuracy(
    labels: TensorLike,
    predictions: TensorLike,
    weights: TensorLike | None = None,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    terms = _for_a_mean(ops.equal(*_paired(labels, predictions)))
    return _streaming(
        terms, ratio, weights, metrics_collections, updates_collections, name or "accuracy"
    )


def mean_absolute_error(
    labels: TensorLike,
    predictions: TensorLike,
    weights: TensorLike | None = None,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    errors = ops.abs(ops.subtract(*_paired(ops.cast(labels, FLOAT32), predictions)))
    return mean(
        errors, weights, metrics_collections, updates_collections, name or "mean_absolute_error"
    )


def mean_squared_error(
    labels: TensorLike,
    predictions: TensorLike,
    weights: TensorLike | None = None,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    errors = ops.squared_difference(*_paired(ops.cast(labels, FLOAT32), predictions))
    return mean(
        errors, weights, metrics_collections, updates_collections, name or "mean_squared_error"
    )


def root_mean_squared_error(
    labels: TensorLike,
    predictions: TensorLike,
    weights: TensorLike | None = None,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    errors = ops.squared_difference(*_paired(ops.cast(labels, FLOAT32), predictions))
    return _streaming(
        _for_a_mean(errors),
        lambda total, count: ops.sqrt(ratio(total, count)),
        weights,
        metrics_collections,
        updates_collections,
        name or "root_mean_squared_error",
    )


def precision(
    labels: TensorLike,
    predictions: TensorLike,
    weights: TensorLike | None = None,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    actual, said = _paired(ops.cast(labels, BOOL), predictions)
    terms = {"true_positives/count": said & actual, "false_positives/count": said & ~actual}
    return _streaming(
        terms, _share, weights, metrics_collections, updates_collections, name or "precision"
    )


def recall(
    labels: TensorLike,
    predictions: TensorLike,
    weights: TensorLike | None = None,
    metrics_collections: Any = None,
    updates_collections: Any = None,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    actual, said = _paired(ops.cast(labels, BOOL), predictions)
    terms = {"true_positives/count": actual & said, "false_negatives/count": actual & ~said}
    return _streaming(
        terms, _share, weights, metrics_collections, updates_collections, name or "recall"
    )
