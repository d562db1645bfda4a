"""Cuts the result of a product or a convolution into a block for each rank of a machine."""

from dataclasses import replace

from kelpdist.compiler.convolution import blocks
from kelpdist.compiler.plan import Call
from kelpdist.graph.placement import chunk_of
from kelpdist.memory.storage import has_pages
from kelpdist.ops.convolution import convolve_to_kernel_p
from kelpdist.ops.linalg import matmul_p

# So that no two ranks write to one cache line of an aligned row.
_COLUMNS_TOGETHER = 16


def is_divisible(step: Call) -> bool:
    node = step.node
    if node.primitive is convolve_to_kernel_p:
        return "sharers" in node.attrs
    return node.primitive is matmul_p and node.dtype.kind == "f" and has_pages(node.dims)


def own_part(step: Call, rank: int, ranks: int) -> Call | None:
    """``None`` if there are more ranks than blocks."""
    if step.node.primitive is convolve_to_kernel_p:
        return blocks.own_part(step, rank)
    (a, b), (result,) = step.inputs, step.outputs
    *batch, height, width = result.shape
    everything = slice(None)
    if batch and batch[0] >= ranks:
        planes = (_as_slice(chunk_of(batch[0], rank, ranks)),)
        return replace(step, inputs=[a[planes], b[planes]], outputs=[result[planes]])

    # A rank reads its rows of A, and packs its columns of B, which costs about twice as much.
    factors = (n for n in range(1, ranks + 1) if not ranks % n)
    across = min(factors, key=lambda n: height * n / ranks + 2 * width / n)
    rows = _as_slice(chunk_of(height, rank // across, ranks // across))
    groups = chunk_of(-(-width // _COLUMNS_TOGETHER), rank % across, across)
    columns = slice(groups.start * _COLUMNS_TOGETHER, groups.stop * _COLUMNS_TOGETHER)
    whole = (everything,) * len(batch)
    block = result[(*whole, rows, columns)]
    operands = [a[(*whole, rows)], b[(*whole, everything, columns)]]
    return replace(step, inputs=operands, outputs=[block]) if block.size else None


def _as_slice(indices: range) -> slice:
    return slice(indices.start, indices.stop)
