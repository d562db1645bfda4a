"""Chooses, for each weight's gradient, between reducing it and gathering its operands.

A dense layer's gradient is the product of its inputs and its outputs' gradients. With few rows,
those are far smaller than the product, so the ranks can all-gather them and form it whole, as in
Poseidon's sufficient factor broadcasting (Zhang et al., 2017). The bits are the same either way.
The ranks of a machine then form a block each, which also helps where the sum has too few leaves.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from kelpdist.compiler.computation import Computation
from kelpdist.compiler.convolution import blocks
from kelpdist.compiler.costs import multiplications
from kelpdist.compiler.spmd.propagation import Placements
from kelpdist.compiler.target import Target
from kelpdist.graph import symbolic
from kelpdist.graph.placement import PARTIAL, REPLICATE, Shard
from kelpdist.graph.primitive import rebuilt
from kelpdist.graph.sum_tree import SumTree, leaves
from kelpdist.graph.tensor import Tensor
from kelpdist.memory.storage import has_pages
from kelpdist.ops.convolution import convolve_to_kernel_p

# Gathered operands are kept until the step's end, and read from other cores' caches. So where they
# are the larger, they must cut the busiest rank's work to this fraction.
_CLEAR_GAIN = 0.7


def gather_operands(step: Computation, placements: Placements, target: Target) -> None:
    """Make the chosen sums replicated ops, whose operands partitioning will then gather."""
    if target.way == "reduce":
        return
    if not any(has_pages(variable.dims) for variable in step.updates):
        target = replace(target, shares_memory=False)  # There will be no sharded update.
    gathered: set[Tensor] = set()
    for node in _final_products(step, placements):
        sharded = (x for x in node.inputs if isinstance(placements.of[x], Shard))
        operands = {source_of(x, placements) for x in sharded} - gathered
        if target.way == "gather" or _pays(node, sum(map(_nbytes, operands)), placements, target):
            gathered |= operands
            placements.of[node] = REPLICATE
            placements.from_operands.add(node)
            del placements.shardings[node]


def formed_whole(node: Tensor, placements: Placements, *operands: Tensor) -> Tensor:
    """One of the chosen sums, from its gathered operands."""
    target = placements.target
    if node.primitive is convolve_to_kernel_p and target and target.shares_memory:
        images, features = operands
        return blocks.in_subtrees(node, images, features, target.local_size)
    return rebuilt(node, operands)


def source_of(node: Tensor, placements: Placements) -> Tensor:
    """The sharded value that this one merely reshapes or transposes, or else itself."""
    while node.primitive.view and node in placements.shardings:
        (operand,) = node.inputs
        if _nbytes(operand) != _nbytes(node) or not isinstance(placements.of[operand], Shard):
            break
        node = operand
    return node


def _final_products(step: Computation, placements: Placements) -> list[Tensor]:
    """The products and convolutions that sum over the batch, and lead to no more work on rows."""
    found, leading_on = [], set[Tensor]()
    for node in reversed(step.nodes):
        if placements.of[node] is PARTIAL and multiplications(node) and node not in leading_on:
            found.append(node)
        if node in leading_on or any(isinstance(placements.of[x], Shard) for x in node.inputs):
            leading_on.update(node.inputs)
    return found


def _pays(node: Tensor, operand_bytes: int, placements: Placements, target: Target) -> bool:
    if "tree" not in node.attrs:
        return False
    tree = node.attrs["tree"]
    assigned = placements.rows_of_ranks(tree.rows)
    reduced_share = _busiest_share(tree, assigned)
    gathered_share = _share_when_gathered(node, target)
    if not target.spans_machines:
        # Whichever takes less memory, so that neither it nor its traffic grows with the ranks.
        is_smaller = operand_bytes < target.size * _nbytes(node)
        return gathered_share < 1 and (is_smaller or gathered_share < _CLEAR_GAIN * reduced_share)

    (link, speed), hosts = target.costs, len(target.machine_sizes)
    computing = multiplications(node) / speed.multiplications
    a_byte = (hosts - 1) / hosts / link.rate
    reducing = computing * reduced_share
    reducing += _nbytes(node) * ((1 if target.compresses else 2) * a_byte + 2 / speed.bytes)
    reducing += operand_bytes * _share_sent(tree, assigned, target.machines) / link.rate
    return computing * gathered_share + operand_bytes * a_byte + link.latency < reducing


def _share_when_gathered(node: Tensor, target: Target) -> float:
    """The busiest rank's share of the work."""
    ranks = min(target.machine_sizes) if target.shares_memory else 1
    if node.primitive is convolve_to_kernel_p:
        return blocks.busiest_share(node, ranks)
    return 1 / ranks if has_pages(node.dims) else 1


@symbolic.opaque
def _busiest_share(tree: SumTree, assigned: Sequence[range]) -> float:
    """In a reduction. A leaf cannot be cut, so there may be too few to go round."""
    found = leaves(range(tree.rows), tree.leaf)
    most_rows = max(map(len, assigned))
    return max(most_rows / tree.rows, math.ceil(len(found) / len(assigned)) / len(found))


@symbolic.opaque
def _share_sent(tree: SumTree, assigned: Sequence[range], machines: Sequence[int]) -> float:
    """The share of the rows that one host is sent, at most, for a leaf that lies on several."""
    hosts = {row: machines[rank] for rank, rows in enumerate(assigned) for row in rows}
    held = (Counter(hosts[row] for row in leaf) for leaf in leaves(range(tree.rows), tree.leaf))
    return max(each.total() - max(each.values()) for each in held) / tree.rows


def _nbytes(node: Tensor) -> int:
    return math.prod(node.dims) * node.dtype.itemsize
