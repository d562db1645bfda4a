"""Chooses, for each weight's gradient, between reducing it and gathering its operands.

A dense layer's gradient is the product of its inputs and its outputs' gradients. With few rows,
those are far smaller than the product, so the ranks can all-gather them and form it whole, as in
Poseidon's sufficient factor broadcasting (Zhang et al., 2017). The bits are the same either way.
"""

import math

from kelpdist.compiler.computation import Computation
from kelpdist.compiler.costs import multiplications
from kelpdist.compiler.spmd.propagation import Placements
from kelpdist.compiler.target import Target
from kelpdist.graph.placement import PARTIAL, REPLICATE, Shard
from kelpdist.graph.tensor import Tensor
from kelpdist.memory.storage import has_pages
from kelpdist.ops.linalg import matmul_p


def gather_operands(step: Computation, placements: Placements, target: Target) -> None:
    """Make the chosen sums replicated ops, whose operands partitioning will then gather."""
    if target.way == "reduce":
        return
    gathered: set[Tensor] = set()
    for node in _final_products(step, placements):
        sharded = (x for x in node.inputs if isinstance(placements.of[x], Shard))
        operands = {source_of(x, placements) for x in sharded} - gathered
        if target.way == "gather" or _pays(node, sum(map(_nbytes, operands)), placements, target):
            gathered |= operands
            placements.of[node] = REPLICATE
            placements.from_operands.add(node)
            del placements.shardings[node]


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
    is_shared_out = target.shares_memory and node.primitive is matmul_p and has_pages(node.dims)
    if not target.spans_machines:
        # Whichever takes less memory. So neither it nor its traffic grows with the ranks.
        return is_shared_out and operand_bytes < target.size * _nbytes(node)

    (link, speed), hosts = target.costs, len(target.machine_sizes)
    rows = placements.rows_of_ranks(node.attrs["tree"].rows) if "tree" in node.attrs else ()
    if not rows:
        return False
    computing = multiplications(node) / speed.multiplications
    a_byte = (hosts - 1) / hosts / link.rate
    reducing = computing * max(map(len, rows)) / sum(map(len, rows))
    reducing += _nbytes(node) * ((1 if target.compresses else 2) * a_byte + 2 / speed.bytes)
    gathering = computing / (min(target.machine_sizes) if is_shared_out else 1)
    return gathering + operand_bytes * a_byte + link.latency < reducing


def _nbytes(node: Tensor) -> int:
    return math.prod(node.dims) * node.dtype.itemsize
