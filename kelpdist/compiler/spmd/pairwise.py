"""Splits the work on all pairs of rows, such as ``za @ zb.T`` of a contrastive loss.

Each rank keeps its rows of one side, and gathers the other. A softmax over the columns is then a
reduction over the batch, and so is the gradient of the gathered side.
"""

import math
from collections.abc import Container, Mapping

import numpy as np

from kelpdist import ops
from kelpdist.compiler.computation import Computation
from kelpdist.graph.placement import Placement, Shard, Sharding
from kelpdist.graph.primitive import derived_from, with_operands
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import rewrite
from kelpdist.ops.arithmetic import add_n_p
from kelpdist.ops.broadcasting import broadcast_p
from kelpdist.ops.gathering import checked_labels_p, pick_p
from kelpdist.ops.linalg import matmul_p


def _is_elementwise(node: Tensor) -> bool:
    return node.primitive.expression is not None or node.primitive in (add_n_p, broadcast_p)


def is_expanded(node: Tensor, shards: Mapping[int, Shard], expanded: Container[Tensor]) -> bool:
    """Whether it is elementwise, and all that it takes from the batch is broadcast, as in a mask.

    Any part of such a value can be computed again, and only those small operands need travel.
    """
    if not _is_elementwise(node):
        return False
    size, operands = math.prod(node.dims), (node.inputs[at] for at in shards)
    return all(x in expanded or math.prod(x.dims) < size for x in operands)


def keeping_one_side(
    node: Tensor, shards: Mapping[int, Shard], expanded: Container[Tensor]
) -> Sharding | None:
    """How a node can run whose operands are sharded along different axes of its result."""
    rule, is_elementwise = node.primitive.sharding, _is_elementwise(node)
    if rule is None or not (is_elementwise or node.primitive is matmul_p):
        return None
    if any(shard.cyclic for shard in shards.values()):
        return None  # A partitioned table is too large to gather without a word.

    def serves(sharding: Sharding, at: int) -> bool:
        wanted = sharding.operands[at]
        if wanted is None or wanted == shards[at]:
            return True
        return is_elementwise and node.inputs[at] in expanded and wanted.axis != shards[at].axis

    options = []
    for position, shard in shards.items():
        sharding = rule(node, position, shard)
        if sharding and sharding.result and all(serves(sharding, at) for at in shards):
            x = node.inputs[position]
            is_full = is_elementwise and x.dims == node.dims and x not in expanded
            options.append(((not is_full, sharding.result.axis), sharding))
    return min(options, key=lambda option: option[0])[1] if options else None


def picks_as_sums(step: Computation, placed: Mapping[Tensor, Placement]) -> Computation:
    """Where the classes are the batch's rows, a label's score is a sum with one term."""
    picks = {
        x
        for x in placed
        if x.primitive is pick_p
        if isinstance(shard := placed[x.inputs[0]], Shard) and shard.axis == x.ndim
    }

    def rule(node: Tensor, operands: list[Tensor]) -> Tensor:
        if node not in picks:
            return node if tuple(operands) == node.inputs else with_operands(node, tuple(operands))
        scores, labels = operands
        with derived_from(node):
            labels = checked_labels_p(labels, ops.constant(np.int64(scores.dims[-1])))
            classes = ops.constant(np.arange(scores.dims[-1]))
            chosen = ops.equal(ops.expand_dims(ops.cast(labels, classes.dtype), -1), classes)
            return ops.reduce_sum(ops.where(chosen, scores, 0), -1)

    return step.with_outputs(rewrite(step.outputs, rule, {})) if picks else step
