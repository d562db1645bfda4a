"""A softmax over a sample of the classes, for training with very many (Jean et al. 2015)."""

import numpy as np

from kelpdist import checks, ops
from kelpdist.errors import ArgumentError, ShapeError
from kelpdist.graph import portable_math, shapes
from kelpdist.graph.graph import name_scope
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.nn.losses.functions import class_numbers
from kelpdist.ops.gathering import as_positions
from kelpdist.ops.sampling import log_uniform_classes


def sampled_softmax_cross_entropy(
    labels: TensorLike,
    inputs: TensorLike,
    weights: TensorLike,
    biases: TensorLike | None = None,
    *,
    num_sampled: int,
    remove_accidental_hits: bool = True,
    seed: int | None = None,
) -> Tensor:
    """For training: an estimate of ``softmax_cross_entropy(labels, inputs @ weights.T + biases)``.

    This is TensorFlow's ``sampled_softmax_loss`` with its default sampler and one label an example.
    Each run draws distinct classes for the whole batch, the same on any number of ranks, and reads
    only their rows of ``weights`` and the labels' rows. Class ``c`` is drawn in proportion to
    ``log((c + 2) / (c + 1))``, so number the classes from the most frequent. Each logit is lowered
    by the logarithm of how often its class is expected in a sample.

    The value is lower than the true loss, so evaluate with a full softmax.

    Args:
        labels: Class numbers of shape ``(...)`` or ``(..., 1)``.
        inputs: Features of shape ``(..., width)``.
        weights: The output table, of shape ``(classes, width)``.
        biases: Of shape ``(classes,)``, or ``None``.
        num_sampled: How many classes to draw in each run.
        remove_accidental_hits: Whether a drawn class is left out in rows where it is the label.
        seed: The seed of the draws. Without one, they follow from ``kd.set_seed``.

    Returns:
        One loss a row, of shape ``(...)``.
    """
    inputs, weights = ops.convert_together(inputs, weights)
    labels = class_numbers(as_positions(labels, "labels"), inputs)
    biases = None if biases is None else ops.convert_to_tensor(biases, weights.dtype)
    classes = _checked_classes(labels, inputs, weights, biases)
    if checks.whole_number("num_sampled", num_sampled) > classes:
        raise ArgumentError(
            f"Cannot draw num_sampled={num_sampled} distinct classes out of {classes}. Draw "
            "fewer, or use softmax_cross_entropy."
        )
    seed = None if seed is None else checks.whole_number("seed", seed, minimum=0)

    with name_scope("sampled_softmax"):
        sampled, tries = log_uniform_classes(num_sampled, classes, seed)

        def offsets(ids: Tensor) -> Tensor:
            # A class that is drawn more often must count for less.
            numbers, draws = (ops.cast(x, weights.dtype) for x in (ids, tries))
            correction = -ops.log(expected_count(numbers, classes, num_sampled, draws))
            return correction if biases is None else ops.gather(biases, ids) + correction

        right = ops.reduce_sum(inputs * ops.gather(weights, labels, name="labels"), -1)
        right += offsets(labels)
        others = inputs @ ops.transpose(ops.gather(weights, sampled)) + offsets(sampled)
        if remove_accidental_hits:
            others = ops.where(ops.equal(ops.expand_dims(labels, -1), sampled), -np.inf, others)
        top = ops.stop_gradient(ops.maximum(right, ops.reduce_max(others, -1)))
        total = ops.reduce_sum(ops.exp(others - ops.expand_dims(top, -1)), -1)
        right -= top
        return ops.subtract(ops.log(ops.exp(right) + total), right, "cross_entropy")


def expected_count(ids: Tensor, classes: int, num_sampled: int, tries: Tensor) -> Tensor:
    """How often a class is among the sampled ones, as TensorFlow's sampler estimates it."""
    chance = ops.log1p(1 / (ids + 1)) / float(portable_math.log1p(classes))
    at_least_once = -ops.expm1(tries * ops.log1p(-chance))
    return ops.where(ops.equal(tries, num_sampled), chance * num_sampled, at_least_once)


def _checked_classes(labels: Tensor, inputs: Tensor, weights: Tensor, biases: Tensor | None) -> int:
    classes = weights.sizes[0] if weights.ndim == 2 else None
    if (
        classes is None
        or inputs.ndim < 2
        or not shapes.compatible(inputs.sizes, (*labels.sizes, weights.sizes[1]))
        or not (biases is None or shapes.compatible(biases.shape, (classes,)))
    ):
        raise ShapeError(
            f"At {user_site()}: a sampled softmax takes labels (...), inputs (..., width), weights "
            f"(classes, width) and biases (classes,). It got {labels.shape}, {inputs.shape}, "
            f"{weights.shape} and {biases if biases is None else biases.shape}."
        )
    return classes
