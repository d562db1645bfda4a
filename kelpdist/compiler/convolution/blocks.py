"""Divides a convolution's gradient for its kernel among the ranks of a machine.

Each rank forms a block of the kernel, for which it has to transform or pack its channels of all
images. A small kernel has few blocks, which would repeat much of that work. So its sum is first
cut into subtrees, and a group of ranks, the ``sharers``, takes each.
"""

import functools
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from kelpdist.compiler.convolution.geometry import WEIGHTS, Geometry, geometry_of
from kelpdist.compiler.convolution.leaves import ADDITION_COST
from kelpdist.compiler.convolution.methods import (
    FEWEST_CHANNELS,
    best_method,
    whole_kernel,
)
from kelpdist.compiler.plan import Call, KernelBlock
from kelpdist.graph import symbolic
from kelpdist.graph.placement import chunk_of
from kelpdist.graph.sum_tree import SumTree, halves, leaves
from kelpdist.graph.tensor import Tensor
from kelpdist.ops.windows import narrow

# Framing or packing an element, in multiplications of the direct method.
_COPY_COST = 8


class _Cut(NamedTuple):
    """The sum over some rows, and the ranks that form it."""

    rows: range
    sharers: range

    def halves(self) -> tuple["_Cut", "_Cut"]:
        first, second = map(_Cut, halves(self.rows), halves(self.sharers))
        return first, second


_Halves: TypeAlias = list["_Cut | _Halves"]


def in_subtrees(node: Tensor, images: Tensor, features: Tensor, ranks: int) -> Tensor:
    """``node`` on gathered operands, as a sum of the subtrees that suit so many ranks."""
    tree = _tree(node)
    images_a_row = images.dims[0] // tree.rows

    def total(cut: "_Cut | _Halves") -> Tensor:
        if not isinstance(cut, _Cut):
            first, second = map(total, cut)
            return first + second
        rows = symbolic.length(cut.rows)
        start, count = cut.rows.start * images_a_row, rows * images_a_row
        sharers = range(cut.sharers.start, cut.sharers.stop)
        attrs = node.attrs | {"tree": SumTree(rows, tree.leaf), "sharers": sharers}
        operands = (narrow(x, 0, start, count) for x in (images, features))
        return node.primitive(*operands, name=None, **attrs)

    return total(_best_cuts(_geometry(node), tree, _whole(tree, ranks)))


def _whole(tree: SumTree, ranks: int) -> _Cut:
    return _Cut(symbolic.span(0, tree.rows), range(ranks))


@symbolic.opaque
def _best_cuts(g: Geometry, tree: SumTree, cut: _Cut) -> "_Cut | _Halves":
    if _divided_cost(g, tree, cut) < _undivided_cost(g, tree, cut):
        return [_best_cuts(g, tree, half) for half in cut.halves()]
    return cut


def busiest_share(node: Tensor, ranks: int) -> float:
    """The part of the whole's work that is left to the busiest of so many ranks."""
    return _busiest_share(_geometry(node), _tree(node), _whole(_tree(node), ranks))


@symbolic.opaque
def _busiest_share(g: Geometry, tree: SumTree, cut: _Cut) -> float:
    least = min(_undivided_cost(g, tree, cut), _divided_cost(g, tree, cut))
    return least / _block_cost(g, tree, whole_kernel(g, best_method(g)))


def own_part(step: Call, rank: int) -> Call | None:
    """``None`` if this rank has no block."""
    sharers = step.node.attrs["sharers"]
    blocks = dict(zip(sharers, _blocks(_geometry(step.node), len(sharers)), strict=False))
    return replace(step, block=blocks[rank]) if rank in blocks else None


def cost(node: Tensor, block: KernelBlock | None = None) -> float:
    """Of a block, or else the whole kernel, in multiplications of the direct method."""
    g = _geometry(node)
    return _block_cost(g, _tree(node), block or whole_kernel(g, best_method(g)))


def _undivided_cost(g: Geometry, tree: SumTree, cut: _Cut) -> float:
    g = g._replace(batch=g.batch // tree.rows * len(cut.rows))
    subtree = SumTree(len(cut.rows), tree.leaf)
    return max(_block_cost(g, subtree, block) for block in _blocks(g, len(cut.sharers)))


def _divided_cost(g: Geometry, tree: SumTree, cut: _Cut) -> float:
    """The halves meet in shared memory, which costs more than an addition in one's own cache."""
    if len(cut.rows) <= tree.leaf or len(cut.sharers) == 1:
        return float("inf")
    slower = max(min(_undivided_cost(g, tree, x), _divided_cost(g, tree, x)) for x in cut.halves())
    return slower + 4 * ADDITION_COST * g.weights * g.filters / len(cut.sharers)


@symbolic.opaque
@functools.lru_cache(maxsize=256)
def _blocks(g: Geometry, ranks: int) -> list[KernelBlock]:
    """At most one for each rank. The transforms take whole cache lines of channels."""
    if best_method(g) is None:
        rows, columns = whole_kernel(g, None)
        count = min(ranks, len(rows))
        return [KernelBlock(chunk_of(len(rows), at, count), columns) for at in range(count)]
    grids = (
        [KernelBlock(x, y) for x in _lines(g.channels, n) for y in _lines(g.filters, ranks // n)]
        for n in range(1, ranks + 1)
    )
    tree = SumTree(g.batch, g.batch)
    return min(grids, key=lambda blocks: max(_block_cost(g, tree, each) for each in blocks))


def _lines(channels: int, parts: int) -> list[range]:
    """The last part also takes the channels that fill no line."""
    lines = channels // FEWEST_CHANNELS
    parts = min(parts, lines)
    starts = [chunk_of(lines, at, parts).start * FEWEST_CHANNELS for at in range(parts)]
    return list(map(range, starts, [*starts[1:], channels]))


def _block_cost(g: Geometry, tree: SumTree, block: KernelBlock) -> float:
    rows, columns = map(len, block)
    if method := best_method(g):
        own = g._replace(channels=rows, filters=columns)
        return method.tiles_cost(own) + len(
            leaves(range(tree.rows), tree.leaf)
        ) * method.kernel_cost(own)
    copied = g.batch * g.image[0] * g.image[1] * g.channels + g.lines * g.grid[1] * g.filters
    return g.products * rows / len(whole_kernel(g, None).rows) + _COPY_COST * copied


def _geometry(node: Tensor) -> Geometry:
    images, features = node.inputs
    return geometry_of(WEIGHTS, [images.dims, node.dims, features.dims], node.attrs)


def _tree(node: Tensor) -> SumTree:
    count = node.inputs[0].dims[0]
    tree: SumTree = node.attrs.get("tree") or SumTree(count, count)
    return tree
