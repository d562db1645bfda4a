"""Every pass of the compiler, in order. Nothing outside the compiler calls a pass directly.

``specialize_step`` depends only on the feeds, so its result is the same on every rank.
``compile_step`` turns that into the plan of one rank.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from kelpdist.compiler.arena import allocate_arena
from kelpdist.compiler.attention import lower_attention
from kelpdist.compiler.collectives.overlap import overlap_all_reduce
from kelpdist.compiler.collectives.sharded_update import shard_update
from kelpdist.compiler.collectives.shared_reduction import reduce_in_shared_memory
from kelpdist.compiler.computation import Computation
from kelpdist.compiler.convolution.volumes import lower_unfolds
from kelpdist.compiler.loops.joining import join_loops
from kelpdist.compiler.loops.outlining import outline_loops
from kelpdist.compiler.moving_averages import update_moving_averages
from kelpdist.compiler.plan import Plan
from kelpdist.compiler.recomputation import recompute_activations
from kelpdist.compiler.scheduling.fusion import fuse, widen_late
from kelpdist.compiler.scheduling.scheduler import schedule
from kelpdist.compiler.simplify import simplify
from kelpdist.compiler.specialize import specialize
from kelpdist.compiler.spmd.gathered_operands import gather_operands
from kelpdist.compiler.spmd.owner_computes import partition_among_owners
from kelpdist.compiler.spmd.partitioning import partition
from kelpdist.compiler.spmd.propagation import Placements, propagate
from kelpdist.compiler.spmd.sparse.rowwise import keep_to_rows
from kelpdist.compiler.spmd.whole_work import narrow_products, note_whole_work
from kelpdist.compiler.summation.batch_sums import order_batch_sums
from kelpdist.compiler.summation.table_sums import order_table_sums
from kelpdist.compiler.target import Target
from kelpdist.compiler.tiling.loop_bodies import tile_loop_bodies
from kelpdist.compiler.tiling.row_blocks import tile
from kelpdist.graph.dtypes import Array
from kelpdist.graph.placement import Shard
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
    if (outlined := outline_loops(step)) is not step:
        observe("outline_loops", step := outlined)
    observe("order_batch_sums", step := order_batch_sums(step))
    if (ordered := order_table_sums(step)) is not step:
        observe("order_table_sums", step := ordered)
    return replace(step, forward=graph.forward) if graph.forward else step


def batch_shards(step: Computation) -> dict[Tensor, Shard]:
    """Where the batch's rows lie in each value that has them."""
    return {x: place for x, place in propagate(step, None).of.items() if isinstance(place, Shard)}


def compile_step(step: Computation, target: Target, observe: Observer = ignore) -> Compiled:
    target = _as_far_as_possible(target, step)

    # SPMD: from the whole batch to this rank's rows.
    placements = propagate(step, target)
    narrow_products(step, placements)
    note_whole_work(step, placements)
    if target.alike:
        gather_operands(step, placements, target)
        observe("partition", local := partition(step, placements))
        if placements.by_rows:
            observe("keep_to_rows", local := keep_to_rows(local))
    else:
        observe("partition_among_owners", local := partition_among_owners(step, placements))

    fuses = target.fuses or target.tiling is not None
    attention = functools.partial(lower_attention, fuses=fuses)
    unfolds = functools.partial(
        lower_unfolds, in_kernels=bool(target.tiling and target.tiling.unfolds)
    )
    local = join_loops(local, lambda body: unfolds(attention(body)))
    for name, lower in ("lower_attention", attention), ("lower_unfolds", unfolds):
        if (lowered := lower(local)) is not local:
            observe(name, local := lowered)
    if step.forward:
        observe("recompute_activations", local := recompute_activations(local, step.forward))

    # From a graph to a list of steps on buffers.
    fused = fuse(widen_late(local), for_caches=fuses)
    observe("schedule", plan := schedule(fused, target))
    if target.tiling is not None:
        plan, shared = tile_loop_bodies(plan, target.tiling), None
        if target.shares_memory:
            shared = tile(reduce_in_shared_memory(plan, target), target.tiling)
            shared = shard_update(shared, target)  # `None` if no variable is large enough.
        plan = shared or tile(plan, target.tiling)
        observe("tile and shard_update" if shared else "tile", plan)
    if target.overlaps:
        observe("overlap_all_reduce", plan := overlap_all_reduce(plan))
    return Compiled(allocate_arena(plan), placements)


def _as_far_as_possible(target: Target, step: Computation) -> Target:
    """Without the options that this step rules out, or that rule each other out."""
    compresses = target.compresses and bool(step.updates)
    is_plain = target.alike and not compresses
    shares = target.shares_memory and is_plain and bool(target.tiling and step.updates)
    # With a partitioned variable, the ranks do different work after the last collective too.
    used = (*step.nodes, *step.updates) if shares else ()
    shares = shares and not any(isinstance(x, PartitionedVariable) for x in used)
    # Within one machine an all-reduce is work for the cores, so nothing could hide it.
    overlaps = target.overlaps and target.spans_machines and is_plain
    return replace(target, shares_memory=shares, overlaps=overlaps, compresses=compresses)
