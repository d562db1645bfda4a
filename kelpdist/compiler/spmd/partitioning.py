"""SPMD partitioning: turns the computation of the whole batch into that of one rank.

Each value is built in the placement that its reader needs. Where that is not the value's own, it
is redistributed:

    Partial   -> Replicate   all-reduce
    Shard     -> Replicate   all-gather
    Replicate -> Shard       compute, or cut out, this rank's rows; nothing is sent
    Shard     -> Shard       likewise, from the gathered operands of a broadcast
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from kelpdist import ops
from kelpdist.compiler.computation import Computation, input_p
from kelpdist.compiler.spmd.gathered_operands import formed_whole, source_of
from kelpdist.compiler.spmd.partials import Partials
from kelpdist.compiler.spmd.propagation import Placements
from kelpdist.compiler.spmd.sparse.analysis import (
    cyclic,
    has_large_bags,
    may_fail_at_an_owner,
    row_of_each_bag,
)
from kelpdist.compiler.spmd.sparse.routing import Router, Term
from kelpdist.compiler.spmd.whole_work import is_exact
from kelpdist.graph import symbolic
from kelpdist.graph.placement import (
    REPLICATE,
    RESULT,
    Placement,
    Shard,
    Sharding,
)
from kelpdist.graph.primitive import derived_from, rebuilt
from kelpdist.graph.shapes import Dims
from kelpdist.graph.tensor import Tensor
from kelpdist.memory.storage import has_pages
from kelpdist.ops.arithmetic import add_n_p
from kelpdist.ops.broadcasting import broadcast_p
from kelpdist.ops.collectives import all_gather_p, all_gather_rows_p
from kelpdist.ops.gathering import scatter_add_p
from kelpdist.ops.partitioned import PartitionedVariable
from kelpdist.ops.reshaping import reshape_p
from kelpdist.ops.windows import narrow, widen

# A value of the whole batch, in a certain placement.
Demand: TypeAlias = tuple[Tensor, Placement]
# What must be built first, and the function that builds this rank's part of a value from that.
Builder: TypeAlias = tuple[list[Demand], Callable[..., Tensor]]


def partition(step: Computation, placements: Placements) -> Computation:
    """All outputs are replicated, except for the new values of partitioned variables."""
    return Partitioner(placements).local_computation(step)


class Partitioner:
    def __init__(self, placements: Placements) -> None:
        self.placements, self.rank, self.size = placements, placements.rank, placements.size
        self.made: dict[Demand, Tensor] = {}
        # For each value, the length of its longest way from a feed or a variable.
        self._depths: dict[Tensor, int] = {}
        for node in placements.of:
            self._depths[node] = max((self._depths[x] + 1 for x in node.inputs), default=0)
        self._depth = 0  # Of the value being built.
        self.channels = ((self._depth, number) for number in itertools.count())
        self.partials = Partials(placements, self.channels)
        self.router = Router(placements, self.channels)

    def local_computation(self, step: Computation) -> Computation:
        updates = {}
        for variable, new in step.updates.items():
            if isinstance(variable, PartitionedVariable) and self.size > 1:
                mine = cyclic(variable, self.rank, self.size)
                updates[variable.part(self.rank, self.size)] = self.make((new, mine))
            else:
                updates[variable] = self.output(new, variable)
        results = [self.output(result) for result in step.results]
        has_parts = any(isinstance(each, PartitionedVariable) for each in step.updates)
        late = has_parts and may_fail_at_an_owner(self.placements.shardings)
        return Computation(results, updates, may_fail_late=late)

    def output(self, node: Tensor, variable: Tensor | None = None) -> Tensor:
        """A result, or the new value of ``variable``."""
        return self.make((node, REPLICATE))

    def make(self, wanted: Demand) -> Tensor:
        stack = [wanted]
        while stack:
            demand = stack[-1]
            if demand in self.made:
                stack.pop()
                continue
            needs, build = self._builder(*demand)
            if missing := [need for need in needs if need not in self.made]:
                stack.extend(reversed(missing))
                continue
            self._depth = self._depths[demand[0]]
            with derived_from(demand[0]):
                self.made[demand] = build(*(self.made[need] for need in needs))
        return self.made[wanted]

    def _builder(self, node: Tensor, wanted: Placement) -> Builder:
        natural = REPLICATE if node in self.placements.recut else self.placements.of[node]
        if wanted == natural:
            return self._compute(node, natural)
        if isinstance(wanted, Shard):
            return self._replicate_to_shard(node, wanted)
        if isinstance(natural, Shard):
            if has_pages(node.dims) and source_of(node, self.placements) is not node:
                # In the order in which it was computed, a value can be gathered without a copy.
                return [(node.inputs[0], REPLICATE)], lambda x: _apply(node, (x,), node.attrs)
            gather = functools.partial(self._shard_to_replicate, shard=natural, shape=node.dims)
            return [(node, natural)], gather
        return self._partial_to_replicate(node)

    def _compute(self, node: Tensor, placement: Placement) -> Builder:
        if node.primitive is input_p and isinstance(placement, Shard):
            attrs = node.attrs | {"shape": placement.local(node.dims), "rows": placement.mine}
            return [], lambda: input_p(name=None, **attrs)
        if isinstance(node, PartitionedVariable) and isinstance(placement, Shard):
            return [], lambda: node.part(self.rank, self.size)
        if not node.inputs:
            return [], lambda: node
        if node in self.placements.remote_lookups:
            return self._remote_lookup(node)
        if node in self.placements.by_rows:
            return self._add_up_rows(node, self.placements.by_rows[node])
        if sharding := self.placements.shardings.get(node):
            return self._compute_sharded(node, sharding)
        needs: list[Demand] = [(x, REPLICATE) for x in node.inputs]
        if node in self.placements.from_operands:
            return needs, functools.partial(formed_whole, node, self.placements)
        return needs, lambda *operands: _apply(node, operands, node.attrs)

    def _compute_sharded(self, node: Tensor, sharding: Sharding) -> Builder:
        attrs = node.attrs | dict(sharding.local_attrs)
        if "shape" in attrs and sharding.result:
            attrs["shape"] = sharding.result.local(node.dims)

        def build(*operands: Tensor) -> Tensor:
            local = _apply(node, operands, attrs)
            if sharding.result:
                return local
            assert sharding.merge is not None
            return sharding.merge(self._all_gather(local))

        pairs = zip(node.inputs, sharding.operands, strict=True)
        return [(x, shard or REPLICATE) for x, shard in pairs], build

    def _remote_lookup(self, node: Tensor) -> Builder:
        needs = [(x, self.placements.of[x]) for x in node.inputs]
        table, ids = node.inputs
        if not isinstance(needs[1][1], Shard):
            needs[1] = ids, REPLICATE
        total = math.prod(ids.dims) * (self.size if needs[1][1] is REPLICATE else 1)
        return needs, lambda part, mine: self.router.look_up(
            part, mine, table.dims[0], total, source=(needs[1],)
        )

    def _add_up_rows(self, node: Tensor, scatters: Sequence[Tensor]) -> Builder:
        shardings, needs = self.placements.shardings, list[Demand]()
        scatters = list(dict.fromkeys(scatters))
        gathered = [x for x in scatters if self._gathers_rows(node, x)]
        bagged = [x for x in gathered if row_of_each_bag(*x.inputs) is not None]
        sharded = [x for x in scatters if x in shardings and x not in gathered]
        others = [x for x in scatters if x not in sharded]
        for x in sharded:
            needs += [
                (y, s or REPLICATE) for y, s in zip(x.inputs, shardings[x].operands, strict=True)
            ]
        for x in others:
            rows, ids = x.inputs
            needs += [(rows.inputs[0] if x in bagged else rows, REPLICATE), (ids, REPLICATE)]

        def build(*operands: Tensor) -> Tensor:
            terms = list(map(Term, operands[::2], operands[1::2]))
            common = {
                x: Term(broadcast_p(rows, shape=x.inputs[0].dims), ids)
                for x, (rows, ids) in zip(others, terms[len(sharded) :], strict=True)
            }
            return self.router.add_up(node, dict(zip(sharded, terms, strict=False)), common)

        return needs, build

    def _gathers_rows(self, table: Tensor, scatter: Tensor) -> bool:
        """Whether to all-gather a scatter's operands, without merging repeated ids first.

        That is cheaper with one row for a large bag, and in shared memory nothing is even copied.
        """
        target = self.placements.target
        is_shared = target is not None and target.shares_memory and not target.spans_machines
        pays = has_large_bags(scatter) or (is_shared and has_pages(table.dims))
        return pays and self.placements.of[table] is REPLICATE

    def _replicate_to_shard(self, node: Tensor, shard: Shard) -> Builder:
        """This rank's rows of a replicated value, such as a dropout mask.

        Only ops that give the same bits on a part of their operands are computed for these rows
        alone. A matrix product may not, and comparing it with the whole value's maximum would fail.
        """
        primitive = node.primitive
        independent = node in self.placements.expanded or (
            self.placements.of[node] is REPLICATE and node not in self.placements.unsplittable
        )
        if is_exact(node) and independent and primitive.sharding:
            sharding = primitive.sharding(node, RESULT, shard)
            if sharding and sharding.result == shard:
                return self._compute_sharded(node, sharding)

        def take_rows(whole: Tensor) -> Tensor:
            unfolded = reshape_p(whole, shape=shard.unfolded(node.dims, shard.rows))
            mine = narrow(
                unfolded, shard.axis + 1, shard.mine.start, shard.own_rows, shard.mine.step
            )
            return reshape_p(mine, shape=shard.local(node.dims))

        return [(node, REPLICATE)], take_rows

    def _shard_to_replicate(self, local: Tensor, shard: Shard, shape: Dims) -> Tensor:
        ahead = math.prod(shape[: shard.axis]) * shard.outer
        behind = math.prod(shape[shard.axis + 1 :]) * shard.inner
        mine = reshape_p(local, shape=(ahead, shard.own_rows, behind))
        if shard.cyclic:
            everyone = self._all_gather(widen(mine, 1, 0, math.ceil(shard.rows / self.size)))
            in_turn = ops.merge_axes(ops.transpose(everyone, (1, 2, 0, 3)), 1, 3)
            return reshape_p(narrow(in_turn, 1, 0, shard.rows), shape=shape)
        assigned = self.placements.rows_of_ranks(shard.rows)
        if has_pages(shape):
            rows = ops.transpose(mine, (1, 0, 2)) if ahead > 1 else mine
            rows = reshape_p(rows, shape=(shard.own_rows, ahead, behind))
            whole = all_gather_rows_p(rows, parts=tuple(assigned), channel=next(self.channels))
            return reshape_p(ops.transpose(whole, (1, 0, 2)) if ahead > 1 else whole, shape=shape)
        everyone = self._all_gather(widen(mine, 1, 0, _most_rows(assigned)))
        # One copy serves each run of consecutive ranks that have equally many rows.
        in_order = enumerate(sorted(range(self.size), key=lambda rank: assigned[rank].start))
        runs = itertools.groupby(in_order, lambda x: (x[1] - x[0], symbolic.length(assigned[x[1]])))
        parts = []
        for (_, length), run in runs:
            ranks = [rank for _, rank in run]
            block = narrow(narrow(everyone, 0, ranks[0], len(ranks)), 2, 0, length)
            parts.append(ops.merge_axes(ops.transpose(block, (1, 0, 2, 3)), 1, 3))
        return reshape_p(ops.concat(parts, 1), shape=shape)

    def _partial_to_replicate(self, node: Tensor) -> Builder:
        shards = self.placements.shardings[node].operands
        needs: list[Demand] = [
            (x, s or REPLICATE) for x, s in zip(node.inputs, shards, strict=True)
        ]

        def build(*operands: Tensor) -> Tensor:
            total = self.partials.all_reduce(node, operands, shards)
            # Partials can underflow to -0, which a scatter never gives (see `ops/rows.py`).
            return total + 0 if node.primitive is scatter_add_p else total

        return needs, build

    def _all_gather(self, local: Tensor) -> Tensor:
        return all_gather_p(local, size=self.size, channel=next(self.channels))


@symbolic.opaque
def _most_rows(assigned: Sequence[range]) -> int:
    return max(map(len, assigned))


def _apply(node: Tensor, operands: tuple[Tensor, ...], attrs: dict[str, object]) -> Tensor:
    if node.primitive is add_n_p:
        return functools.reduce(ops.add, operands)
    if attrs is node.attrs:
        return rebuilt(node, operands)
    return node.primitive(*operands, name=None, **attrs)
