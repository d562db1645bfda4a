"""Makes sums over a table's rows independent of their order, by adding them as integers.

The rows of a table or of its gradient may lie whole in one place, cyclically on the ranks, or in a
list of the few that are not zero. No tree suits all three, but integers add up alike in any order.
"""

import math

import numpy as np

from kelpdist import ops
from kelpdist.compiler.computation import Computation
from kelpdist.compiler.spmd.sparse.analysis import cyclic, is_lookup, is_scatter
from kelpdist.graph.dtypes import FLOAT64, INT64
from kelpdist.graph.placement import Shard
from kelpdist.graph.primitive import derived_from, with_operands
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import rewrite
from kelpdist.ops.linalg import matmul_p
from kelpdist.ops.partitioned import PartitionedVariable
from kelpdist.ops.reductions import sum_p
from kelpdist.ops.reshaping import reshape_p
from kelpdist.ops.variables import Variable


def order_table_sums(step: Computation) -> Computation:
    rows = _rows_of_tables(step)
    sums = {
        node
        for node in step.nodes
        if node.primitive is sum_p and node.dtype.kind == "f" and node.inputs[0] in rows
        if rows[node.inputs[0]].axis in node.attrs["axes"]
    }

    def rule(node: Tensor, operands: list[Tensor]) -> Tensor:
        if node in sums:
            with derived_from(node):
                return _table_sum(node, operands[0], rows[node.inputs[0]])
        return node if tuple(operands) == node.inputs else with_operands(node, tuple(operands))

    return step.with_outputs(rewrite(step.outputs, rule, {})) if sums else step


def _rows_of_tables(step: Computation) -> dict[Tensor, Shard]:
    """The values that are made from a table row by row, and where they have its rows."""
    looked_up = {x.inputs[0] for x in step.nodes if is_lookup(x)}
    found: dict[Tensor, Shard] = {}
    for node in step.nodes:
        is_table = isinstance(node, Variable) and node in looked_up
        if not (size := math.prod(node.dims)):
            continue
        if is_table or isinstance(node, PartitionedVariable) or is_scatter(node):
            found[node] = cyclic(node, 0, 1)
        elif (rule := node.primitive.sharding) and node.primitive is not matmul_p:
            # What is larger than the table, such as a batch's logits, is no table any more.
            for at, x in enumerate(node.inputs):
                sharding = x in found and size <= math.prod(x.dims) and rule(node, at, found[x])
                if sharding and sharding.result:
                    found[node] = sharding.result
    return found


def _table_sum(node: Tensor, x: Tensor, shard: Shard) -> Tensor:
    """Each row is first added up by itself, which leaves few numbers."""
    first, stop = node.attrs["axes"][0], node.attrs["axes"][-1] + 1
    outer = math.prod(x.dims[first : shard.axis]) * shard.outer
    inner = math.prod(x.dims[shard.axis + 1 : stop]) * shard.inner
    before, after = x.dims[:first], x.dims[stop:]
    if inner > 1:
        unfolded = reshape_p(x, shape=(*before, outer * shard.rows, inner, *after))
        x = ops.reduce_sum(unfolded, first + 1)
    return _fixed_point_sum(reshape_p(x, shape=(*before, outer * shard.rows, *after)), first)


def _fixed_point_sum(x: Tensor, axis: int) -> Tensor:
    """Each term becomes two integers. Of a million terms, each keeps 84 bits below the largest."""
    highest, lowest = ops.reduce_max(x, axis, True), ops.reduce_min(x, axis, True)
    peak = ops.maximum(highest, -lowest)
    unit, base = _power_of_two_near(peak), 2.0 ** (62 - x.dims[axis].bit_length())
    # The condition shows `keep_to_rows` that zeros stay zeros, whatever the unit is.
    scaled = ops.where(ops.equal(x, 0), 0, x / unit * base)
    whole = ops.cast(scaled, INT64)
    fraction = ops.cast((scaled - ops.cast(whole, x.dtype)) * base, INT64)
    high, low = (ops.cast(ops.reduce_sum(each, axis, True), FLOAT64) for each in (whole, fraction))
    total = ops.cast((high + low / base) / base * ops.cast(unit, FLOAT64), x.dtype)
    total = ops.where(ops.is_finite(peak), total, highest + lowest)
    return reshape_p(total, shape=(*x.dims[:axis], *x.dims[axis + 1 :]))


def _power_of_two_near(x: Tensor) -> Tensor:
    """The next one up, by Rump's trick (2009). Where that overflows, ``x`` itself."""
    shifted = x * 2.0 ** (np.finfo(x.dtype).nmant + 1)
    power = ops.abs(shifted + x - shifted)
    return ops.where(power > 0, power, x)
