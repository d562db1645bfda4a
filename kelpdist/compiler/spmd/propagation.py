"""Sharding propagation, as in GSPMD: gives each value of a step its placement.

A batch, fed or drawn, is sharded by its rows, and each op's sharding rule carries that forward.
Only global shapes enter these decisions, so all ranks reach the same ones.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from kelpdist.compiler.computation import Computation, input_p
from kelpdist.compiler.spmd.pairwise import is_expanded, keeping_one_side
from kelpdist.compiler.spmd.sparse.analysis import (
    behind_partitioned,
    cyclic,
    is_lookup,
    is_scatter,
    is_sum,
    rows_are_cheaper,
)
from kelpdist.compiler.target import Target
from kelpdist.graph.placement import PARTIAL, REPLICATE, RESULT, Placement, Shard, Sharding
from kelpdist.graph.row_assignment import assign_rows
from kelpdist.graph.tensor import Tensor
from kelpdist.ops.joining import concat_p
from kelpdist.ops.partitioned import PartitionedVariable
from kelpdist.ops.reductions import max_p, min_p
from kelpdist.ops.rows import put_rows_p
from kelpdist.ops.segments import segment_max_p


@dataclass
class Placements:
    # `None` stands for any number of ranks: every batch is sharded, and this rank holds all of it.
    target: Target | None
    of: dict[Tensor, Placement] = field(default_factory=dict)
    # How the nodes that have a sharded operand run on one rank's rows.
    shardings: dict[Tensor, Sharding] = field(default_factory=dict)
    # The nodes whose sharded operands must be gathered, so that every rank computes them whole;
    # and the reason for each.
    unsplittable: dict[Tensor, str] = field(default_factory=dict)
    # The concats that join a drawn batch to other rows. Each is gathered, and cut as a new batch.
    recut: set[Tensor] = field(default_factory=set)
    # Other whole work that is worth a warning but is no error, and the reason: the largest node
    # of much work on no batch, and products over a partitioned table's rows.
    whole_work: dict[Tensor, str] = field(default_factory=dict)
    # The sharded values that are broadcast from smaller ones, and so are cheap to cut another way.
    expanded: set[Tensor] = field(default_factory=set)
    # The sums over the batch that are formed whole, as it is cheaper to gather their operands.
    from_operands: set[Tensor] = field(default_factory=set)
    # The look-ups in partitioned tables, whose rows come from the ranks that own them.
    remote_lookups: set[Tensor] = field(default_factory=set)
    # The sums of scatters that are added up as ids and rows, and those scatters.
    by_rows: dict[Tensor, list[Tensor]] = field(default_factory=dict)

    @property
    def rank(self) -> int:
        return self.target.rank if self.target else 0

    @property
    def size(self) -> int:
        return self.target.size if self.target else 1

    def rows_of_ranks(self, rows: int) -> Sequence[range]:
        return assign_rows(rows, self.target.machines if self.target else (0,))

    def reads_rows(self, node: Tensor) -> bool:
        return node in self.shardings or any(isinstance(self.of[x], Shard) for x in node.inputs)


def propagate(computation: Computation, target: Target | None) -> Placements:
    placements = _propagate(computation, target, shards_draws=True)
    if placements.unsplittable and any("batch" in x.attrs for x in placements.of):
        # To shard a draw was the compiler's choice, so it is no fault if that has to be gathered.
        of_feeds = _propagate(computation, target, shards_draws=False).unsplittable
        placements.unsplittable = {
            x: why for x, why in placements.unsplittable.items() if x in of_feeds
        }
    return placements


def _propagate(computation: Computation, target: Target | None, shards_draws: bool) -> Placements:
    placements = Placements(target)
    rank, size = placements.rank, placements.size
    for_owners = behind_partitioned(computation.updates)
    scatters: dict[Tensor, list[Tensor]] = {}
    drawn: set[Tensor] = set()
    for node in computation.nodes:
        if shards_draws and ("batch" in node.attrs or not drawn.isdisjoint(node.inputs)):
            drawn.add(node)
        if is_scatter(node) and node.dtype.kind == "f":  # Only floats have a tree to route by.
            scatters[node] = [node]
        elif is_sum(node) and all(x in scatters for x in node.inputs):
            scatters[node] = [each for x in node.inputs for each in scatters[x]]

        operands = [placements.of[x] for x in node.inputs]
        if node.primitive is input_p:
            placements.of[node] = _of_input(node, placements)
        elif shards_draws and "batch" in node.attrs:
            placements.of[node] = _of_draw(node, placements)
        elif isinstance(node, PartitionedVariable) and size > 1:
            placements.of[node] = cyclic(node, rank, size)
        elif is_lookup(node) and _is_table(node.inputs[0], placements):
            placements.of[node] = _of_remote_lookup(node, placements)
        elif node.primitive is put_rows_p:
            placements.of[node] = REPLICATE  # Every rank's variable takes all ranks' rows.
        elif any(isinstance(each, Shard) for each in operands):
            placements.of[node] = _with_sharded_operand(node, placements)
            is_stuck = node in drawn and node in placements.unsplittable
            if is_stuck and joins_rows(node) and node not in computation.updates.values():
                _recut(node, placements)
        else:
            placements.of[node] = REPLICATE

        if node in scatters and target is not None:
            if isinstance(placement := placements.of[node], Shard) and placement.axis > 0:
                del scatters[node]  # Each rank has columns of its own, so nothing has to travel.
            elif node in for_owners:
                placements.by_rows[node] = scatters[node]
                placements.of[node] = cyclic(node, rank, size) if size > 1 else REPLICATE
            elif rows_are_cheaper(scatters[node]):
                placements.by_rows[node], placements.of[node] = scatters[node], REPLICATE
    return placements


def _is_table(node: Tensor, placements: Placements) -> bool:
    """Whether it is spread over the ranks as a partitioned table is."""
    shard = placements.of[node]
    is_cyclic = isinstance(shard, Shard) and shard.cyclic
    return is_cyclic and shard == cyclic(node, placements.rank, placements.size)


def _of_remote_lookup(node: Tensor, placements: Placements) -> Placement:
    placements.remote_lookups.add(node)
    shard = placements.of[node.inputs[1]]
    # The axes of the ids come first in the result.
    return shard if isinstance(shard, Shard) else REPLICATE


def _of_input(node: Tensor, placements: Placements) -> Placement:
    if (axis := node.attrs["axis"]) is None:
        return REPLICATE
    return _own_rows(Shard.of_all(axis, node.dims[axis]), placements)


def _of_draw(node: Tensor, placements: Placements) -> Placement:
    shard, rule = _own_rows(node.attrs["batch"], placements), node.primitive.sharding
    if isinstance(shard, Shard) and rule and (sharding := rule(node, RESULT, shard)):
        placements.shardings[node] = sharding
    return shard


def joins_rows(node: Tensor) -> bool:
    return node.primitive is concat_p and node.attrs["axis"] % node.ndim == 0


def _recut(node: Tensor, placements: Placements) -> None:
    shards = [s for x in node.inputs if isinstance(s := placements.of[x], Shard)]
    if all(shard.axis == 0 and not shard.cyclic for shard in shards):
        del placements.unsplittable[node]
        placements.recut.add(node)
        placements.of[node] = _own_rows(Shard.of_all(0, node.dims[0]), placements)


def _own_rows(batch: Shard, placements: Placements) -> Placement:
    is_alone = placements.target and placements.size == 1
    if is_alone or batch.rows < max(placements.size, 2):
        return REPLICATE
    return replace(batch, mine=placements.rows_of_ranks(batch.rows)[placements.rank])


def _with_sharded_operand(node: Tensor, placements: Placements) -> Placement:
    shards = {at: s for at, x in enumerate(node.inputs) if isinstance(s := placements.of[x], Shard)}
    rule = node.primitive.sharding
    sharding = rule(node, *next(iter(shards.items()))) if rule else None
    if sharding is None or any(sharding.operands[at] != shard for at, shard in shards.items()):
        if not any(math.prod(node.inputs[at].dims) for at in shards):
            return REPLICATE
        if (one_side := keeping_one_side(node, shards, placements.expanded)) is None:
            placements.unsplittable[node] = _obstacle(node, shards, sharding)
            return REPLICATE
        sharding = one_side
    if placements.target and not sharding.result and not _has_partials(node, sharding):
        if any(shard.cyclic for shard in shards.values()):
            placements.whole_work[node] = "it gathers all rows of a partitioned table"
        return REPLICATE
    placements.shardings[node] = sharding
    if is_expanded(node, shards, placements.expanded):
        placements.expanded.add(node)
    return sharding.result or (REPLICATE if sharding.merge else PARTIAL)


def _has_partials(node: Tensor, sharding: Sharding) -> bool:
    """Whether ranks can reduce their own rows, and still get the bits of one process.

    If not, the rows are gathered. That is so for a product of floats, for a matrix product over a
    partitioned table's rows, and for a sum whose rows only turn out to be sharded since another
    feed has too few to be.
    """
    if node.dtype.kind != "f" or node.primitive in (max_p, min_p, segment_max_p):
        return True
    tree, shards = node.attrs.get("tree"), filter(None, sharding.operands)
    return all(tree and (x.rows, x.outer, x.cyclic) == (tree.rows, 1, False) for x in shards)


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
