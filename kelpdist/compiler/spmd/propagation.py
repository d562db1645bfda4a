"""Sharding propagation, as in GSPMD: gives each value of a step its placement.

A fed batch is sharded by its rows, and each op's sharding rule carries that forward. Only global
shapes enter these decisions, so all ranks reach the same ones.
"""

import math
from dataclasses import dataclass, field

from kelpdist.compiler.computation import Computation, input_p
from kelpdist.compiler.spmd.sparse.analysis import (
    behind_partitioned,
    cyclic,
    is_lookup,
    is_scatter,
    is_sum,
    rows_are_cheaper,
)
from kelpdist.graph.placement import PARTIAL, REPLICATE, Placement, Shard, Sharding, chunk_of
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import consumers_of, topological
from kelpdist.ops.arithmetic import add_n_p
from kelpdist.ops.partitioned import PartitionedVariable


@dataclass
class Placements:
    rank: int
    size: int
    of: dict[Tensor, Placement] = field(default_factory=dict)
    # How the nodes that have a sharded operand run on one rank's rows.
    shardings: dict[Tensor, Sharding] = field(default_factory=dict)
    # The nodes whose sharded operands must be gathered, so that every rank computes them whole;
    # and the reason for each.
    unsplittable: dict[Tensor, str] = field(default_factory=dict)
    # The values that only one node reads, which may therefore take a Partial unreduced.
    private: set[Tensor] = field(default_factory=set)
    # The look-ups in partitioned tables, whose rows come from the ranks that own them.
    remote_lookups: set[Tensor] = field(default_factory=set)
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
        rank, size, private={n for n in order if len(consumers[n]) == 1}.difference(outputs)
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
            placements.of[node] = _of_remote_lookup(node, placements)
        elif any(isinstance(placements.of[operand], Shard) for operand in node.inputs):
            placements.of[node] = _with_sharded_operand(node, placements)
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


def _of_remote_lookup(node: Tensor, placements: Placements) -> Placement:
    placements.remote_lookups.add(node)
    shard = placements.of[node.inputs[1]]
    # The axes of the ids come first in the result.
    return shard if isinstance(shard, Shard) else REPLICATE


def _of_input(node: Tensor, rank: int, size: int) -> Placement:
    axis = node.attrs["axis"]
    if size == 1 or axis is None or node.dims[axis] < size:
        return REPLICATE
    return Shard(axis, node.dims[axis], chunk_of(node.dims[axis], rank, size))


def _with_sharded_operand(node: Tensor, placements: Placements) -> Placement:
    shards = {at: s for at, x in enumerate(node.inputs) if isinstance(s := placements.of[x], Shard)}
    rule = node.primitive.sharding
    sharding = rule(node, *next(iter(shards.items()))) if rule else None
    if sharding is None or any(sharding.operands[at] != shard for at, shard in shards.items()):
        if any(math.prod(node.inputs[at].dims) for at in shards):
            placements.unsplittable[node] = _obstacle(node, shards, sharding)
        return REPLICATE
    placements.shardings[node] = sharding
    return sharding.result or (REPLICATE if sharding.merge else PARTIAL)


def _obstacle(node: Tensor, shards: dict[int, Shard], sharding: Sharding | None) -> str:
    name, (position, shard) = node.primitive.name, next(iter(shards.items()))
    if node.primitive.sharding is None:
        return f"{name} has no sharding rule"
    if sharding is None:
        return f"{name} needs all of axis {shard.axis} of operand {position}, which is {shard}"
    other = next(at for at in shards if sharding.operands[at] != shards[at])
    return (
        f"with operand {position} as {shard}, {name} needs operand {other} as "
        f"{sharding.operands[other] or REPLICATE}, but that is {shards[other]}"
    )


def _can_stay_partial(node: Tensor, placements: Placements) -> bool:
    """Whether the op, applied on each rank, gives parts that add up to its result."""
    partial = {at: x for at, x in enumerate(node.inputs) if placements.of[x] is PARTIAL}
    if not partial or not placements.private.issuperset(partial.values()):
        return False
    if math.prod(node.dims) > sum(math.prod(x.dims) for x in partial.values()):
        return False
    if node.primitive.linear == "jointly":
        # A replicated operand, such as a weight penalty, would be counted once for each rank.
        return len(partial) == len(node.inputs)
    return len(partial) == 1 and next(iter(partial)) in node.primitive.linear


def _takes_partial(node: Tensor, placements: Placements) -> bool:
    if node in placements.shardings:
        return False
    return placements.of[node] is PARTIAL or (
        node.primitive is add_n_p and sum(map(placements.is_private_partial, node.inputs)) > 1
    )
