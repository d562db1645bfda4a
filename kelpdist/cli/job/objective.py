"""The loss and the logged figures of each task."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from kelpdist import metrics, ops
from kelpdist.graph.tensor import Tensor
from kelpdist.intake import Preparation, Target
from kelpdist.intake.options import RECONSTRUCTION, REGRESSION
from kelpdist.nn import losses
from kelpdist.zoo.autoencoders import HalfSquaredError
from kelpdist.zoo.blueprint import Blueprint


def choose(preparation: Preparation, blueprint: Blueprint | None) -> tuple[losses.Loss, list[Any]]:
    targets = preparation.targets
    if preparation.task == RECONSTRUCTION:
        return HalfSquaredError() if blueprint is None else blueprint.loss(), ["mse"]
    if preparation.field is not None:
        return losses.get(_squared_error_where_known), []
    if preparation.task == REGRESSION:
        # In the target's own units, of which several targets have none in common.
        error = metrics.Metric(lambda y, x: losses.absolute_error(y, x) * targets[0].scale, "mae")
        return losses.MeanSquaredError(), [error] if len(targets) == 1 else []
    if len(targets) == 1:
        return losses.SparseCategoricalCrossentropy(from_logits=True), ["accuracy"]
    loss = losses.get(_mean_over(targets, losses.softmax_cross_entropy))
    return loss, [metrics.Metric(_mean_over(targets, metrics.accuracy), "accuracy")]


def _squared_error_where_known(field: Tensor, prediction: Tensor) -> Tensor:
    """A missing cell adds nothing to the mean over all cells."""
    known = ops.where(ops.is_finite(field), field, ops.stop_gradient(prediction))
    return ops.reduce_mean(ops.square(prediction - known), -1)


def _mean_over(
    targets: Sequence[Target], measure: Callable[[Tensor, Tensor], Tensor]
) -> Callable[[Tensor, Tensor], Tensor]:
    """For a column of labels a target, and the targets' logits side by side."""
    edges = itertools.accumulate((target.width for target in targets), initial=0)
    spans = list(itertools.pairwise(edges))

    def mean(labels: Tensor, logits: Tensor) -> Tensor:
        parts = [measure(labels[:, at], logits[:, a:b]) for at, (a, b) in enumerate(spans)]
        return ops.add_n(parts) / len(parts)

    return mean
