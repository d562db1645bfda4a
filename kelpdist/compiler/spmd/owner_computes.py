"""Partitioning for ranks that round differently, such as GPUs beside processors.

If each of them computed a whole update, their variables would drift apart. So each slice of an
output is computed by one rank, its owner, and all-gathered.
"""

from collections.abc import Container
from dataclasses import replace

from kelpdist.compiler.computation import Computation
from kelpdist.compiler.spmd.partitioning import Partitioner, partition
from kelpdist.compiler.spmd.propagation import Placements
from kelpdist.compiler.spmd.sparse.rowwise import keep_to_rows
from kelpdist.graph.placement import REPLICATE, Shard
from kelpdist.graph.primitive import derived_from
from kelpdist.graph.tensor import Tensor
from kelpdist.ops.rows import put_rows_p
from kelpdist.ops.windows import narrow


def partition_among_owners(step: Computation, placements: Placements) -> Computation:
    """Takes the place of ``partition`` and ``keep_to_rows``."""
    if not placements.by_rows and all(x.primitive is not put_rows_p for x in step.updates.values()):
        return _OwnerPartitioner(placements).local_computation(step)

    # Of a row-wise update only the new rows are gathered, so first find out which are row-wise.
    trial = keep_to_rows(partition(step, placements)).updates
    row_wise = [v for v in step.updates if v in trial and trial[v].primitive is put_rows_p]
    partitioner = _OwnerPartitioner(placements, row_wise)
    local = keep_to_rows(partitioner.local_computation(step))
    updates = dict(local.updates)
    for variable in row_wise:
        with derived_from(new := updates[variable]):
            updates[variable] = put_rows_p(*map(partitioner.from_owners, new.inputs), **new.attrs)
    return replace(local, updates=updates)


class _OwnerPartitioner(Partitioner):
    def __init__(self, placements: Placements, row_wise: Container[Tensor | None] = ()) -> None:
        super().__init__(placements)
        self._row_wise = row_wise
        self._gathered: dict[Tensor, Tensor] = {}

    def output(self, node: Tensor, variable: Tensor | None = None) -> Tensor:
        # A value that is not replicated by itself comes straight out of a collective.
        if variable in self._row_wise or self.placements.of[node] is not REPLICATE:
            return super().output(node)
        with derived_from(node):
            if node.ndim and node.dims[0] >= self.size:
                shard = self._own_slice(node)
                return self._shard_to_replicate(self.make((node, shard)), shard, node.dims)
            return self._all_gather(super().output(node))[0]

    def from_owners(self, local: Tensor) -> Tensor:
        """Of a value that each rank has computed in full, take each slice from its owner."""
        if local not in self._gathered:
            shard = self._own_slice(local)
            mine = narrow(local, 0, shard.mine.start, shard.own_rows)
            self._gathered[local] = self._shard_to_replicate(mine, shard, local.dims)
        return self._gathered[local]

    def _own_slice(self, node: Tensor) -> Shard:
        return Shard(0, node.dims[0], self.placements.rows_of_ranks(node.dims[0])[self.rank])
