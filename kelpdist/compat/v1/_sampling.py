"""The losses of ``tf.nn`` that look at only a sample of the classes."""

from typing import Any, NamedTuple

import numpy as np

from kelpdist import checks, ops
from kelpdist.compat.v1._arguments import as_seed, refuse, unsupported
from kelpdist.errors import ArgumentError
from kelpdist.graph.dtypes import FLOAT32, INT64
from kelpdist.graph.graph import name_scope
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.nn.losses.sampled import expected_count
from kelpdist.ops.sampling import log_uniform_classes


class Sample(NamedTuple):
    sampled_candidates: Tensor
    true_expected_count: Tensor
    sampled_expected_count: Tensor


def log_uniform_candidate_sampler(
    true_classes: TensorLike,
    num_true: int,
    num_sampled: int,
    unique: bool,
    range_max: int,
    seed: int | None = None,
    name: str | None = None,
) -> Sample:
    refuse("log_uniform_candidate_sampler", unique=not unique)
    if checks.whole_number("num_sampled", num_sampled) > checks.whole_number("classes", range_max):
        raise ArgumentError(
            f"At {user_site()}: cannot draw {num_sampled} distinct classes out of {range_max}."
        )
    with name_scope(name or "LogUniformCandidateSampler"):
        sampled, tries = log_uniform_classes(int(num_sampled), int(range_max), as_seed(seed))
        counts = (
            expected_count(ops.cast(ids, FLOAT32), range_max, num_sampled, ops.cast(tries, FLOAT32))
            for ids in (ops.ensure_shape(true_classes, [None, num_true]), sampled)
        )
        return Sample(sampled, *counts)


def nce_loss(
    weights: Any,
    biases: Any,
    labels: TensorLike,
    inputs: TensorLike,
    num_sampled: int,
    num_classes: int,
    num_true: int = 1,
    sampled_values: Any = None,
    remove_accidental_hits: bool = False,
    partition_strategy: str = "mod",
    name: str | None = "nce_loss",
) -> Tensor:
    """For each row, the logistic loss of telling its labels from the sampled classes."""
    with name_scope(name or "nce_loss"):
        labels = _as_labels(labels, num_true)
        if sampled_values is None:
            sampled_values = log_uniform_candidate_sampler(
                labels, num_true, num_sampled, True, num_classes
            )
        true, noise = _logits(
            weights, biases, labels, inputs, sampled_values, remove_accidental_hits
        )
        # Each label's target is 1 / num_true.
        errors = ops.softplus(-true) + (1 - 1 / num_true) * true
        return ops.reduce_sum(errors, 1) + ops.reduce_sum(ops.softplus(noise), 1)


def sampled_softmax_loss(
    weights: Any,
    biases: Any,
    labels: TensorLike,
    inputs: TensorLike,
    num_sampled: int,
    num_classes: int,
    num_true: int = 1,
    sampled_values: Any = None,
    remove_accidental_hits: bool = True,
    partition_strategy: str = "mod",
    name: str | None = "sampled_softmax_loss",
    seed: int | None = None,
) -> Tensor:
    """For each row, the cross-entropy of a softmax over its labels and the sampled classes."""
    with name_scope(name or "sampled_softmax_loss"):
        labels = _as_labels(labels, num_true)
        if sampled_values is None:
            sampled_values = log_uniform_candidate_sampler(
                labels, num_true, num_sampled, True, num_classes, seed
            )
        true, noise = _logits(
            weights, biases, labels, inputs, sampled_values, remove_accidental_hits
        )
        return ops.reduce_logsumexp(ops.concat([true, noise], 1), 1) - ops.reduce_mean(true, 1)


def _as_labels(labels: TensorLike, num_true: int) -> Tensor:
    return ops.ensure_shape(ops.cast(labels, INT64), [None, num_true], "labels")


def _logits(
    weights: Any, biases: Any, labels: Tensor, inputs: TensorLike, sample: Any, remove_hits: bool
) -> tuple[Tensor, Tensor]:
    """Those of each row's labels, and of the sampled classes, less the logs of their counts."""
    table, biases, inputs = ops.convert_together(one_shard(weights), one_shard(biases), inputs)
    sampled, *counts = sample
    sampled = ops.cast(sampled, INT64)
    for_true, for_noise = (ops.log(ops.stop_gradient(ops.cast(x, table.dtype))) for x in counts)
    true = ops.reduce_sum(ops.expand_dims(inputs, 1) * ops.gather(table, labels), -1)
    true += ops.gather(biases, labels) - for_true
    noise = ops.matmul(inputs, ops.gather(table, sampled), transpose_b=True)
    noise += ops.gather(biases, sampled) - for_noise
    if remove_hits:
        is_hit = ops.reduce_any(ops.equal(ops.expand_dims(labels, -1), sampled), 1)
        noise = ops.where(is_hit, np.finfo(FLOAT32).min, noise)
    return true, noise


def one_shard(table: Any) -> Any:
    """TensorFlow takes a table as a list of its shards, too."""
    if not isinstance(table, (list, tuple)):
        return table
    if len(table) != 1:
        raise unsupported("a table in several shards", "Pass one tensor or array.")
    return table[0]
