"""Decides how each value of a step is spread over the ranks. ``place`` then builds on that.

Only global shapes enter these decisions, so all ranks reach the same ones.
"""

import enum
import math
from dataclasses import dataclass, field
from typing import TypeAlias

from kelpdist.compiler.specialize import Computation, input_p
from kelpdist.compiler.spmd.sparse.analysis import (
    behind_partitioned,
    cyclic,
    is_lookup,
    is_scatter,
    is_sum,
    rows_are_cheaper,
)
from kelpdist.graph.placement import Shard, Sharding, chunk_of
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import consumers_of, topological
from kelpdist.ops.arithmetic import add_n_p
from kelpdist.ops.partitioned import PartitionedVariable


class Unsplit(enum.Enum):
    REPLICATE = "every rank holds the value"
    PARTIAL = "the value is the sum of what the ranks hold"


REPLICATE, PARTIAL = Unsplit.REPLICATE, Unsplit.PARTIAL
Placement: TypeAlias = Shard | Unsplit


@dataclass
class Placements:
    of: dict[Tensor, Placement] = field(default_factory=dict)
    # How the nodes that have a split operand run on one rank's rows.
    shardings: dict[Tensor, Sharding] = field(default_factory=dict)
    # The nodes that have a split operand, not an empty one, and yet must run whole; in order.
    unsplittable: dict[Tensor, None] = field(default_factory=dict)
    # The partial sums that only one node reads, which may therefore take them unreduced.
    private: set[Tensor] = field(default_factory=set)
    # The look-ups whose rows come from the ranks that own them.
    served: set[Tensor] = field(default_factory=set)
    # The sums of scatters that are added up as ids and rows, and those scatters.
    by_rows: dict[Tensor, list[Tensor]] = field(default_factory=dict)

    def is_private_partial(self, node: Tensor) -> bool:
        return self.of[node] is PARTIAL and node in self.private


def propagate(computation: Computation, rank: int, size: int) -> Placements:
    outputs = computation.outputs
    for_owners = behind_partitioned(computation.updates) if size > 1 else set()
    scatters: dict[Tensor, list[Tensor]] = {}
    order = topological(outputs)
    consumers = consumers_of(order)
    placements = Placements(
        private={n for n in order if len(consumers[n]) == 1}.difference(outputs)
    )
    for node in order:
        if is_scatter(node):
            scatters[node] = [node]
        elif is_sum(node):
            if all(x in scatters for x in node.inputs):
                scatters[node] = [each for x in node.inputs for each in scatters[x]]
            if node not in for_owners and _sums_whole_tables(node, scatters, placements):
                _send_whole_tables(node, placements)

        if node.primitive is input_p:
            placements.of[node] = _of_input(node, rank, size)
        elif isinstance(node, PartitionedVariable) and size > 1:
            placements.of[node] = cyclic(node, rank, size)
        elif is_lookup(node) and placements.of[node.inputs[0]] == cyclic(
            node.inputs[0], rank, size
        ):
            placements.of[node] = _of_served(node, placements)
        elif any(isinstance(placements.of[operand], Shard) for operand in node.inputs):
            placements.of[node] = _with_split_operand(node, placements)
        else:
            placements.of[node] = PARTIAL if _can_stay_partial(node, placements) else REPLICATE

        if node in scatters:
            if isinstance(placement := placements.of[node], Shard) and placement.axis > 0:
                del scatters[node]  # Each rank has columns of its own, so nothing has to travel.
            elif node in for_owners:
                placements.by_rows[node], placements.of[node] = (
                    scatters[node],
                    cyclic(node, rank, size),
                )
            elif rows_are_cheaper(scatters[node], placements.shardings):
                placements.by_rows[node], placements.of[node] = scatters[node], REPLICATE

    # Putting a reduction off pays only if partial sums are added up or shrink on the way.
    # Otherwise it would cut an optimizer's single pass over memory in two.
    for node in reversed(order):
        if placements.of[node] is PARTIAL and node not in placements.shardings:
            partial = [x for x in node.inputs if placements.of[x] is PARTIAL]
            saves = math.prod(node.dims) < sum(math.prod(x.dims) for x in partial)
            passed_on = node in placements.private and _takes_partial(
                consumers[node][0], placements
            )
            if not saves and not passed_on:
                placements.of[node] = REPLICATE
    return placements


def _sums_whole_tables(
    node: Tensor, scatters: dict[Tensor, list[Tensor]], placements: Placements
) -> bool:
    """As with tied weights, where the rows can join a table that travels anyway."""
    if node in scatters:
        return not rows_are_cheaper(scatters[node], placements.shardings)
    return any(placements.of[x] is PARTIAL for x in node.inputs)


def _send_whole_tables(node: Tensor, placements: Placements) -> None:
    for x in node.inputs:
        if is_scatter(x) and x in placements.private and x in placements.by_rows:
            del placements.by_rows[x]
            placements.of[x] = PARTIAL if x in placements.shardings else REPLICATE


def _of_served(node: Tensor, placements: Placements) -> Placement:
    placements.served.add(node)
    shard = placements.of[node.inputs[1]]
    # The axes of the ids come first in the result.
    return shard if isinstance(shard, Shard) else REPLICATE


def _of_input(node: Tensor, rank: int, size: int) -> Placement:
    axis = node.attrs["axis"]
    if size == 1 or axis is None or node.dims[axis] < size:
        return REPLICATE
    return Shard(axis, node.dims[axis], chunk_of(node.dims[axis], rank, size))


def _with_split_operand(node: Tensor, placements: Placements) -> Placement:
    shards = {at: s for at, x in enumerate(node.inputs) if isinstance(s := placements.of[x], Shard)}
    rule = node.primitive.sharding
    sharding = rule(node, *next(iter(shards.items()))) if rule else None
    if sharding is None or any(sharding.operands[at] != shard for at, shard in shards.items()):
        if any(math.prod(node.inputs[at].dims) for at in shards):
            placements.unsplittable[node] = None
        return REPLICATE
    placements.shardings[node] = sharding
    return sharding.result or (REPLICATE if sharding.merge else PARTIAL)


def _can_stay_partial(node: Tensor, placements: Placements) -> bool:
    """Whether the op, applied on each rank, gives parts that add up to its result."""
    partial = {at: x for at, x in enumerate(node.inputs) if placements.of[x] is PARTIAL}
    if not partial or not placements.private.issuperset(partial.values()):
        return False
    if math.prod(node.dims) > sum(math.prod(x.dims) for x in partial.values()):
        return False
    if node.primitive.linear == "jointly":
        # A whole operand, such as a weight penalty, would be counted once for each rank.
        return len(partial) == len(node.inputs)
    return len(partial) == 1 and next(iter(partial)) in node.primitive.linear


def _takes_partial(node: Tensor, placements: Placements) -> bool:
    if node in placements.shardings:
        return False
    return placements.of[node] is PARTIAL or (
        node.primitive is add_n_p and sum(map(placements.is_private_partial, node.inputs)) > 1
    )
