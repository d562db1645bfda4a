"""Every pass of the compiler, in order. Nothing outside the compiler calls a pass directly.

``specialize_step`` depends only on the feeds, so its result is the same on every rank.
``compile_step`` turns that into the plan of one rank.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from kelpdist.compiler.collectives.compression import compress_gradients
from kelpdist.compiler.collectives.overlap import overlap_all_reduce
from kelpdist.compiler.collectives.sharded_update import shard_update
from kelpdist.compiler.collectives.shared_reduction import reduce_in_shared_memory
from kelpdist.compiler.computation import Computation
from kelpdist.compiler.moving_averages import update_moving_averages
from kelpdist.compiler.plan import Plan
from kelpdist.compiler.scheduling.arena import allocate_arena
from kelpdist.compiler.scheduling.fusion import fuse, widen_late
from kelpdist.compiler.scheduling.scheduler import schedule
from kelpdist.compiler.simplify import simplify
from kelpdist.compiler.specialize import specialize
from kelpdist.compiler.spmd.owner_computes import partition_among_owners
from kelpdist.compiler.spmd.partitioning import partition
from kelpdist.compiler.spmd.propagation import Placements, propagate
from kelpdist.compiler.spmd.sparse.rowwise import keep_to_rows
from kelpdist.compiler.target import Target
from kelpdist.compiler.tiling.row_blocks import tile
from kelpdist.graph.dtypes import Array
from kelpdist.graph.shapes import Dims
from kelpdist.graph.tensor import Tensor
from kelpdist.ops.partitioned import PartitionedVariable

# Is called with the name of each stage and its result, which `printing.as_text` can show.
Observer: TypeAlias = Callable[[str, Computation | Plan], None]


def ignore(name: str, stage: Computation | Plan) -> None:
    pass


class Compiled(NamedTuple):
    plan: Plan
    placements: Placements


def specialize_step(
    graph: Computation,
    shapes: Mapping[Tensor, Dims],
    values: Mapping[Tensor, Array],
    averaged: Sequence[Tensor],
    observe: Observer = ignore,
) -> Computation:
    """The step on the whole batch, given the feeds' ``shapes`` and the static ``values``."""
    observe("specialize", step := specialize(graph, shapes, values))
    observe("simplify", step := simplify(step))
    if averaged and (updating := update_moving_averages(step, averaged, shapes)) is not step:
        observe("update_moving_averages", step := simplify(updating))
    return step


def compile_step(step: Computation, target: Target, observe: Observer = ignore) -> Compiled:
    # SPMD: from the whole batch to this rank's rows.
    placements = propagate(step, target.rank, target.size)
    if target.alike:
        observe("partition", local := partition(step, placements))
        if placements.by_rows:
            observe("keep_to_rows", local := keep_to_rows(local))
    else:
        observe("partition_among_owners", local := partition_among_owners(step, placements))

    # From a graph to a list of steps on buffers.
    observe("schedule", plan := schedule(fuse(widen_late(local)), target.rank))

    compresses = target.compresses and bool(step.updates)
    if target.tiling is not None:
        shared = None
        if target.shares_memory and target.alike and not compresses and _same_update_on_all(step):
            shared = tile(reduce_in_shared_memory(plan, target), target.tiling)
            shared = shard_update(shared, target)  # `None` if no variable is large enough.
        plan = shared or tile(plan, target.tiling)
        observe("tile and shard_update" if shared else "tile", plan)
    plan = allocate_arena(plan)

    if compresses:
        observe("compress_gradients", plan := compress_gradients(plan))
    elif target.overlaps and target.alike:
        observe("overlap_all_reduce", plan := overlap_all_reduce(plan))
    return Compiled(plan, placements)


def _same_update_on_all(step: Computation) -> bool:
    """With a partitioned variable, the ranks do different work after the last collective too."""
    used = (*step.nodes, *step.updates)
    return bool(step.updates) and not any(isinstance(x, PartitionedVariable) for x in used)
