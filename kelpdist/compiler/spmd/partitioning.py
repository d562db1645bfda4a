"""Place: turn the computation of a whole batch into that of one rank, with its collectives."""

import functools
import itertools
import math
from collections.abc import Callable, Container, Sequence
from dataclasses import replace
from typing import TypeAlias

from kelpdist import ops
from kelpdist.compiler.specialize import Computation, input_p
from kelpdist.compiler.spmd.propagation import PARTIAL, REPLICATE, Placement, Placements, propagate
from kelpdist.compiler.spmd.sparse.analysis import cyclic, has_large_bags, may_fail_at_an_owner
from kelpdist.compiler.spmd.sparse.routing import Router, Term
from kelpdist.compiler.spmd.sparse.rowwise import keep_to_rows
from kelpdist.graph.placement import RESULT, Shard, Sharding, chunk_of
from kelpdist.graph.primitive import derived_from, rebuilt
from kelpdist.graph.shapes import Dims
from kelpdist.graph.tensor import Tensor
from kelpdist.ops.arithmetic import add_n_p
from kelpdist.ops.broadcasting import broadcast_p
from kelpdist.ops.collectives import all_gather_p, all_reduce_p
from kelpdist.ops.partitioned import PartitionedVariable
from kelpdist.ops.reshaping import reshape_p
from kelpdist.ops.rows import put_rows_p
from kelpdist.ops.windows import narrow, widen

# A global value in a certain layout, and how to make this rank's part of it from other such.
Demand: TypeAlias = tuple[Tensor, Placement]
Recipe: TypeAlias = tuple[list[Demand], Callable[..., Tensor]]


def place(
    computation: Computation, rank: int, size: int, alike: bool = True
) -> tuple[Computation, list[Tensor]]:
    """This rank's computation, and the ops that could not be split.

    Its outputs are whole, but for the new values of partitioned variables.
    Ranks that are not ``alike`` round differently. One of them then owns each slice of an output
    and shares it, where otherwise all would compute it.
    """
    placements = propagate(computation, rank, size)
    partitioner = _Partitioner(placements, rank, size)
    if alike:
        return partitioner.finish(computation, partitioner.whole), list(placements.unsplittable)

    # Of a row-wise update it is the new rows that are shared, so first find out which those are.
    trial = place(computation, rank, size)[0].updates if placements.by_rows else {}
    row_wise = [v for v in computation.updates if v in trial and trial[v].primitive is put_rows_p]
    placed = partitioner.finish(computation, partitioner.from_owners, row_wise)
    updates = dict(placed.updates)
    for variable in row_wise:
        with derived_from(new := updates[variable]):
            updates[variable] = put_rows_p(*map(partitioner.shared, new.inputs), **new.attrs)
    return replace(placed, updates=updates), list(placements.unsplittable)


class _Partitioner:
    def __init__(self, placements: Placements, rank: int, size: int) -> None:
        self.placements, self.rank, self.size = placements, rank, size
        self.made: dict[Demand, Tensor] = {}
        self.channels = itertools.count()
        self.router = Router(rank, size, self.channels)
        self.from_all: dict[Tensor, Tensor] = {}

    def finish(
        self,
        computation: Computation,
        output: Callable[[Tensor], Tensor],
        unshared: Container[Tensor] = (),
    ) -> Computation:
        updates = {}
        for variable, new in computation.updates.items():
            if isinstance(variable, PartitionedVariable) and self.size > 1:
                mine = cyclic(variable, self.rank, self.size)
                updates[variable.part(self.rank, self.size)] = self.make((new, mine))
            else:
                updates[variable] = self.whole(new) if variable in unshared else output(new)
        results = [output(result) for result in computation.results]
        has_parts = any(isinstance(each, PartitionedVariable) for each in computation.updates)
        late = has_parts and may_fail_at_an_owner(self.placements.shardings)
        placed = Computation(results, updates, may_fail_late=late)
        return keep_to_rows(placed) if self.placements.by_rows else placed

    def shared(self, local: Tensor) -> Tensor:
        """Like ``from_owners``, for a value that each rank has already computed in full."""
        if local not in self.from_all:
            rows = local.dims[0]
            shard = Shard(0, rows, chunk_of(rows, self.rank, self.size))
            mine = narrow(local, 0, shard.mine.start, len(shard.mine))
            self.from_all[local] = self._gather_rows(mine, shard, local.dims)
        return self.from_all[local]

    def whole(self, node: Tensor) -> Tensor:
        return self.make((node, REPLICATE))

    def from_owners(self, node: Tensor) -> Tensor:
        if self.placements.of[node] is not REPLICATE:
            return self.whole(node)  # It comes straight out of a collective.
        with derived_from(node):
            if node.ndim and node.dims[0] >= self.size:
                shard = Shard(0, node.dims[0], chunk_of(node.dims[0], self.rank, self.size))
                return self._gather_rows(self.make((node, shard)), shard, node.dims)
            return self._all_gather(self.whole(node))[0]

    def make(self, wanted: Demand) -> Tensor:
        stack = [wanted]
        while stack:
            demand = stack[-1]
            if demand in self.made:
                stack.pop()
                continue
            needs, build = self._recipe(*demand)
            if missing := [need for need in needs if need not in self.made]:
                stack.extend(reversed(missing))
                continue
            with derived_from(demand[0]):
                self.made[demand] = build(*(self.made[need] for need in needs))
        return self.made[wanted]

    def _recipe(self, node: Tensor, wanted: Placement) -> Recipe:
        natural = self.placements.of[node]
        if wanted == natural:
            return self._compute(node, natural)
        if isinstance(wanted, Shard):
            return self._own_rows(node, wanted)
        if isinstance(natural, Shard):
            return [(node, natural)], lambda rows: self._gather_rows(rows, natural, node.dims)
        return [(node, PARTIAL)], self._all_reduce

    def _compute(self, node: Tensor, placement: Placement) -> Recipe:
        if node.primitive is input_p and isinstance(placement, Shard):
            attrs = node.attrs | {"shape": placement.local(node.dims), "rows": placement.mine}
            return [], lambda: input_p(name=None, **attrs)
        if isinstance(node, PartitionedVariable) and isinstance(placement, Shard):
            return [], lambda: node.part(self.rank, self.size)
        if not node.inputs:
            return [], lambda: node
        if node in self.placements.served:
            return self._from_table_owners(node)
        if node in self.placements.by_rows:
            return self._add_up_rows(node, self.placements.by_rows[node])
        if sharding := self.placements.shardings.get(node):
            return self._on_rows(node, sharding)
        if placement is REPLICATE and node.primitive is add_n_p:
            return self._add_partials_first(node)
        needs = [
            (x, self.placements.of[x] if placement is PARTIAL else REPLICATE) for x in node.inputs
        ]
        return needs, lambda *operands: _apply(node, operands, node.attrs)

    def _on_rows(self, node: Tensor, sharding: Sharding) -> Recipe:
        attrs = node.attrs | dict(sharding.local_attrs)
        if "shape" in attrs and sharding.result:
            attrs["shape"] = sharding.result.local(node.dims)

        def build(*operands: Tensor) -> Tensor:
            local = _apply(node, operands, attrs)
            if sharding.result or not sharding.merge:
                return local
            return sharding.merge(self._all_gather(local))

        pairs = zip(node.inputs, sharding.operands, strict=True)
        return [(x, shard or REPLICATE) for x, shard in pairs], build

    def _from_table_owners(self, node: Tensor) -> Recipe:
        needs = [(x, self.placements.of[x]) for x in node.inputs]
        table, ids = node.inputs
        if not isinstance(needs[1][1], Shard):
            needs[1] = ids, REPLICATE
        total = math.prod(ids.dims) * (self.size if needs[1][1] is REPLICATE else 1)
        return needs, lambda part, mine: self.router.look_up(
            part, mine, table.dims[0], total, source=(needs[1],)
        )

    def _add_up_rows(self, node: Tensor, scatters: Sequence[Tensor]) -> Recipe:
        shardings, needs = self.placements.shardings, list[Demand]()
        is_replicated = self.placements.of[node] is REPLICATE
        # For these, all ranks get all ids and a row for each bag.
        bagged = [x for x in scatters if is_replicated and has_large_bags(x)]
        shard = [x for x in scatters if x in shardings and x not in bagged]
        others = [x for x in scatters if x not in shard]
        for x in shard:
            needs += [
                (y, s or REPLICATE) for y, s in zip(x.inputs, shardings[x].operands, strict=True)
            ]
        source, total = tuple(needs[1::2]), sum(math.prod(x.inputs[1].dims) for x in shard)
        for x in others:
            rows, ids = x.inputs
            needs += [(rows.inputs[0] if x in bagged else rows, REPLICATE), (ids, REPLICATE)]

        def build(*operands: Tensor) -> Tensor:
            terms = list(map(Term, operands[::2], operands[1::2]))
            own = terms[: len(shard)]
            common = [
                Term(broadcast_p(rows, shape=x.inputs[0].dims), ids)
                for x, (rows, ids) in zip(others, terms[len(shard) :], strict=True)
            ]
            if is_replicated:
                return self.router.add_up(own, common, node.dims, total)
            return self.router.add_up_at_owners(own, common, node.dims, total, source)

        return needs, build

    def _add_partials_first(self, node: Tensor) -> Recipe:
        partial = [x for x in node.inputs if self.placements.is_private_partial(x)]
        others = [x for x in node.inputs if not self.placements.is_private_partial(x)]

        def build(*terms: Tensor) -> Tensor:
            reduced = [self._all_reduce(_total(terms[: len(partial)]))] if partial else []
            return _total((*reduced, *terms[len(partial) :]))

        return [*((x, PARTIAL) for x in partial), *((x, REPLICATE) for x in others)], build

    def _own_rows(self, node: Tensor, shard: Shard) -> Recipe:
        """This rank's rows of a value that is not split by nature, such as a dropout mask.

        Only ops that give the same bits on part of their operands are run that way; after a
        matrix product, a comparison with the whole value's maximum could fail.
        """
        primitive = node.primitive
        exact = primitive.expression is not None or primitive.view is not None
        independent = (
            self.placements.of[node] is REPLICATE and node not in self.placements.unsplittable
        )
        if exact and independent and primitive.sharding:
            sharding = primitive.sharding(node, RESULT, shard)
            if sharding and sharding.result == shard:
                return self._on_rows(node, sharding)

        def take_rows(whole: Tensor) -> Tensor:
            unfolded = reshape_p(whole, shape=shard.unfolded(node.dims, shard.rows))
            mine = narrow(
                unfolded, shard.axis + 1, shard.mine.start, len(shard.mine), shard.mine.step
            )
            return reshape_p(mine, shape=shard.local(node.dims))

        return [(node, REPLICATE)], take_rows

    def _gather_rows(self, local: Tensor, shard: Shard, shape: Dims) -> Tensor:
        ahead = math.prod(shape[: shard.axis]) * shard.outer
        behind = math.prod(shape[shard.axis + 1 :]) * shard.inner
        each, extra = divmod(shard.rows, self.size)
        mine = reshape_p(local, shape=(ahead, len(shard.mine), behind))
        everyone = self._all_gather(widen(mine, 1, 0, each + bool(extra)))
        if shard.cyclic:
            in_turn = ops.merge_axes(ops.transpose(everyone, (1, 2, 0, 3)), 1, 3)
            return reshape_p(narrow(in_turn, 1, 0, shard.rows), shape=shape)
        # The first `extra` ranks hold one row more than the others.
        blocks = [everyone[:extra], everyone[extra:, :, :each]] if extra else [everyone]
        rows = [ops.merge_axes(ops.transpose(block, (1, 0, 2, 3)), 1, 3) for block in blocks]
        return reshape_p(ops.concat(rows, 1), shape=shape)

    def _all_reduce(self, partial: Tensor) -> Tensor:
        return all_reduce_p(partial, channel=next(self.channels))

    def _all_gather(self, local: Tensor) -> Tensor:
        return all_gather_p(local, size=self.size, channel=next(self.channels))


def _apply(node: Tensor, operands: tuple[Tensor, ...], attrs: dict[str, object]) -> Tensor:
    if node.primitive is add_n_p:
        return _total(operands)
    if attrs is node.attrs:
        return rebuilt(node, operands)
    return node.primitive(*operands, name=None, **attrs)


def _total(terms: tuple[Tensor, ...]) -> Tensor:
    return functools.reduce(ops.add, terms)
