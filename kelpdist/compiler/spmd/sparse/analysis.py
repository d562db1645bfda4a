"""Which gradients of look-ups travel as rows, and which belong to partitioned tables."""

import math
from collections.abc import Mapping, Sequence

from kelpdist.graph import symbolic
from kelpdist.graph.placement import Shard, Sharding
from kelpdist.graph.shapes import with_size
from kelpdist.graph.tensor import Tensor
from kelpdist.ops.broadcasting import broadcast_p
from kelpdist.ops.gathering import gather_p, scatter_add_p
from kelpdist.ops.linalg import matmul_p
from kelpdist.ops.partitioned import PartitionedVariable
from kelpdist.ops.reductions import max_p, min_p, sum_p
from kelpdist.ops.variables import Variable

_ID_BYTES = 8
# Merging repeated ids would have to leave less than one in so many to beat a row a bag.
_LARGE_BAG = 8


def cyclic(table: Tensor, rank: int, size: int) -> Shard:
    return Shard(0, table.dims[0], cyclic_rows(table.dims[0], rank, size), cyclic=True)


def cyclic_rows(rows: int, rank: int, size: int) -> range:
    return symbolic.span(rank, rows) if size == 1 else range(rank, rows, size)


def is_lookup(node: Tensor) -> bool:
    return node.primitive is gather_p and node.attrs["axis"] % node.inputs[0].ndim == 0


def is_scatter(node: Tensor) -> bool:
    """Whether it adds rows into a table of zeros, as the gradient of a look-up does."""
    of_rows = node.primitive is scatter_add_p and node.attrs["axis"] % node.ndim == 0
    return of_rows and 0 not in node.dims


def is_sum(node: Tensor) -> bool:
    adds = node.primitive.name in ("add", "add_n")
    return adds and all(x.shape == node.shape for x in node.inputs)


def row_of_each_bag(rows: Tensor, ids: Tensor) -> Tensor | None:
    """After a sum or a mean over the last axis of the ids, all along it have the same gradient."""
    if rows.primitive is not broadcast_p or not ids.ndim or 0 in ids.dims:
        return None
    source = rows.inputs[0]
    return source if source.dims == with_size(rows.dims, ids.ndim - 1, 1) else None


def has_large_bags(scatter: Tensor) -> bool:
    rows, ids = scatter.inputs
    return row_of_each_bag(rows, ids) is not None and ids.dims[-1] >= _LARGE_BAG


def rows_are_cheaper(scatters: Sequence[Tensor]) -> bool:
    """Judged by the worst case, in which no id repeats.

    The answer is the same on any number of ranks, as a row-wise update treats a NaN differently.
    """
    rows, *row_shape = scatters[0].dims
    counts = {node: math.prod(node.inputs[1].dims) for node in scatters}
    if not (travelling := sum(counts[node] for node in scatters if "tree" in node.attrs)):
        return sum(counts.values()) < rows
    # A row goes to each other rank once. In an all-reduce, each element goes round twice.
    row_bytes = math.prod(row_shape) * scatters[0].dtype.itemsize
    return travelling * (row_bytes + _ID_BYTES) < 2 * rows * row_bytes


def may_fail_at_an_owner(shardings: Mapping[Tensor, Sharding]) -> bool:
    """Whether an op that can refuse its operands, as a look-up can, runs on a table's own rows."""
    ops = {node.primitive for node, how in shardings.items() if how.result and how.result.cyclic}
    ops -= {sum_p, max_p, min_p, matmul_p}
    return not all(op.expression or op.view or op.windows for op in ops)


def behind_partitioned(updates: Mapping[Variable, Tensor]) -> set[Tensor]:
    """The values that reach a partitioned variable's new value row by row."""
    pending = [new for old, new in updates.items() if isinstance(old, PartitionedVariable)]
    found = set(pending)
    while pending:
        node = pending.pop()
        if node.primitive.expression is not None or is_sum(node):
            operands = {x for x in node.inputs if x.shape == node.shape} - found
            pending += operands
            found |= operands
    return found
