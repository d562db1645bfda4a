"""Lets a sum or an extreme along the last axis fuse with the elementwise ops around it.

A softmax, a normalization, and the gradient of either then become one loop over rows. It reads a
row from memory once, and makes its further passes in the first-level cache. A fused reduction adds
in the order of one that stands alone, so no bit depends on this.
"""

import operator
from collections.abc import Iterable

from kelpdist.compiler.computation import Computation
from kelpdist.graph.primitive import with_operands
from kelpdist.graph.shapes import Dims
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import rewrite
from kelpdist.ops.broadcasting import broadcast_p
from kelpdist.ops.reductions import max_p, min_p, sum_p
from kelpdist.ops.reshaping import reshape_p
from kelpdist.ops.rows import put_rows_p

# Shorter rows fill no vector, and longer ones would not fit on the stack. Tile groups take those.
SHORTEST_ROW, LONGEST_ROW = 8, 4096

_REDUCTIONS = sum_p, max_p, min_p


def is_row_reduction(node: Tensor) -> bool:
    """All other reductions have been lowered to ones that drop their axes."""
    return node.primitive in _REDUCTIONS and bool(node.attrs["keepdims"])


def keep_reduced_axes(local: Computation) -> Computation:
    """Give reductions of rows their last axis back, so that no reshape parts them from a loop."""
    # The loop that updates some rows of a table cannot reduce.
    in_tables = [x.inputs[0].shape for x in local.updates.values() if x.primitive is put_rows_p]

    def rule(node: Tensor, operands: list[Tensor]) -> Tensor:
        if _reduces_rows(node) and operands[0].shape not in in_tables:
            attrs, shape = {"axes": (-1,), "keepdims": True}, (*node.dims, 1)
            origin = node.dtype, node.graph, node.name, node.site
            kept = Tensor(node.primitive, tuple(operands), attrs, shape, *origin)
            return Tensor(reshape_p, (kept,), {"shape": node.dims}, node.dims, *origin)
        if node.primitive is reshape_p and operands[0].primitive is reshape_p:
            (inner,) = operands[0].inputs
            if inner.shape == node.shape:
                return inner
        if node.primitive.expression is not None:  # It can broadcast a column by itself.
            bare = [x.inputs[0] if x.primitive is broadcast_p else x for x in operands]
            operands = bare if any(x.shape == node.shape for x in bare) else operands
        is_same = all(map(operator.is_, operands, node.inputs))
        return node if is_same else with_operands(node, tuple(operands))

    return local.with_outputs(rewrite(local.outputs, rule, {}))


def _reduces_rows(node: Tensor) -> bool:
    """Over the first axis, a sum has another order (see ``ops/batch_sums.py``)."""
    if node.primitive not in _REDUCTIONS or node.dtype.kind != "f" or not node.ndim:
        return False
    length = node.inputs[0].dims[-1]
    return node.attrs["axes"] == (node.ndim,) and SHORTEST_ROW <= length <= LONGEST_ROW


def loop_shapes(nodes: Iterable[Tensor]) -> dict[Tensor, Dims]:
    """For the nodes that a loop can compute, which come operands first: the shape of that loop.

    It is the node's own, but a value for each row goes with the rows that it was reduced from.
    """
    shapes: dict[Tensor, Dims] = {}
    for node in nodes:
        if is_row_reduction(node):
            shapes[node] = node.inputs[0].dims
        elif node.primitive.expression is not None:
            shapes[node] = own = node.dims
            if own[-1:] == (1,):
                of_operands = (shapes.get(x, own) for x in node.inputs if x.shape == own)
                shapes[node] = next((each for each in of_operands if each != own), own)
    return shapes
