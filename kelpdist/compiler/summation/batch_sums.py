"""Finds the sums over the batch, and fixes their order before any rank count is known.

Each gets a ``tree`` attribute (see ``graph/sum_tree.py``), and operands in which the terms of a row
lie together. One process then adds the very same numbers as any number of ranks.
"""

import math
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace

from kelpdist import ops
from kelpdist.compiler.attention import compose_attention
from kelpdist.compiler.computation import Computation
from kelpdist.compiler.convolution.leaves import convolution_leaf
from kelpdist.compiler.spmd.drawn_batches import mark_drawn_batches
from kelpdist.compiler.spmd.pairwise import picks_as_sums
from kelpdist.compiler.spmd.propagation import propagate
from kelpdist.compiler.spmd.sparse.analysis import has_large_bags, is_scatter, rows_are_cheaper
from kelpdist.compiler.summation.product_leaves import product_leaf
from kelpdist.graph import symbolic
from kelpdist.graph.placement import PARTIAL, Shard
from kelpdist.graph.primitive import derived_from, with_operands
from kelpdist.graph.sum_tree import SumTree
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import consumers_of, rewrite
from kelpdist.ops.arithmetic import add_n_p
from kelpdist.ops.batch_sums import batch_sum_p
from kelpdist.ops.convolution import convolve_to_kernel_p
from kelpdist.ops.gathering import scatter_add_p
from kelpdist.ops.joining import concat_p
from kelpdist.ops.linalg import matmul_p
from kelpdist.ops.reductions import sum_p
from kelpdist.ops.reshaping import reshape_p


def order_batch_sums(step: Computation) -> Computation:
    placements = propagate(step, None)
    while (plain := compose_attention(step, placements.unsplittable)) is not step:
        step, placements = plain, propagate(plain, None)
    step, placements = mark_drawn_batches(step, placements)
    if (summing := picks_as_sums(step, placements.of)) is not step:
        step, placements = summing, propagate(summing, None)
    shards = {
        node: placements.shardings[node].operands
        for node, placement in placements.of.items()
        if placement is PARTIAL and node.dtype.kind == "f" and _has_terms(node)
    }
    if not shards:
        return step
    return _Ordering(step, shards).rewritten()


def _has_terms(node: Tensor) -> bool:
    return all(math.prod(x.dims) for x in (node, *node.inputs))


def _summed_axes(node: Tensor) -> list[range]:
    """For each operand, the consecutive axes that the node sums over."""
    first = node.inputs[0]
    if node.primitive is sum_p:
        return [range(node.attrs["axes"][0], node.attrs["axes"][-1] + 1)]
    if node.primitive is matmul_p:
        return [range(first.ndim - 1, first.ndim), range(first.ndim - 2, first.ndim - 1)]
    if node.primitive is scatter_add_p:
        axis, count = node.attrs["axis"] % node.ndim, node.inputs[1].ndim
        return [range(axis, axis + count), range(count)]
    assert node.primitive is convolve_to_kernel_p, f"{node.primitive.name} needs an order"
    return [range(1), range(1)]


class _Ordering:
    def __init__(self, step: Computation, shards: dict[Tensor, tuple[Shard | None, ...]]) -> None:
        self._step, self._shards = step, shards
        self._done: dict[Tensor, Tensor] = {}
        consumers = consumers_of(step.nodes)
        self._private = {x for x in consumers if len(consumers[x]) == 1}.difference(step.outputs)
        # A layer's kernel and bias sum over the same gradients, which are joined only once.
        self._joined: dict[Hashable, Tensor] = {}

    def rewritten(self) -> Computation:
        return self._step.with_outputs(rewrite(self._step.outputs, self._rule, self._done))

    def _rule(self, node: Tensor, operands: list[Tensor]) -> Tensor:
        if node in self._shards:
            return self._one_sum([node])
        if node.primitive is add_n_p:
            return self._add_n(node)
        return node if tuple(operands) == node.inputs else with_operands(node, tuple(operands))

    def _add_n(self, node: Tensor) -> Tensor:
        """The gradients of a weight that is used several times become one sum, and travel once."""
        kinds: defaultdict[Hashable, list[Tensor]] = defaultdict(list)
        for at, term in enumerate(node.inputs):
            kinds[symbolic.as_key(self._kind(term) or at)].append(term)
        terms = [self._merged(x) if len(x) > 1 else self._done[x[0]] for x in kinds.values()]
        with derived_from(node):
            return add_n_p(*terms)

    def _kind(self, term: Tensor) -> Hashable:
        """Equal for terms that differ only in what they sum. ``None`` if it is no such sum."""
        if term not in self._private:
            return None
        if is_scatter(term) and has_large_bags(term) and rows_are_cheaper([self._done[term]]):
            return None  # Joined to others, it could no longer travel as one row a bag.
        described = term.primitive, term.dims, tuple(term.attrs.items())
        if term in self._shards:
            pairs = zip(term.inputs, _summed_axes(term), strict=True)
            kept = tuple((x.dims[: axes.start], x.dims[axes.stop :]) for x, axes in pairs)
            return described, kept, self._rows(term)
        inner = self._kind(term.inputs[0]) if term.primitive.view else None
        return inner and (described, inner)

    def _merged(self, terms: list[Tensor]) -> Tensor:
        if terms[0] in self._shards:
            return self._one_sum(terms)
        return with_operands(terms[0], (self._merged([term.inputs[0] for term in terms]),))

    def _rows(self, node: Tensor) -> int:
        return next(filter(None, self._shards[node])).rows

    def _one_sum(self, nodes: list[Tensor]) -> Tensor:
        node, rows = nodes[0], self._rows(nodes[0])
        with derived_from(node):
            operands = [self._operand(nodes, at) for at in range(len(node.inputs))]
            if node.primitive is sum_p:
                return _batch_sum(node, operands[0], rows)
            whole = node.primitive(*operands, **node.attrs)
            return node.primitive(*operands, **node.attrs, tree=SumTree(rows, _leaf(whole, rows)))

    def _operand(self, nodes: list[Tensor], at: int) -> Tensor:
        """The nodes' operands at this position as one, whose summed axes go row by row."""
        parts = []
        for node in nodes:
            x, shard, axes = node.inputs[at], self._shards[node][at], _summed_axes(node)[at]
            assert shard is not None
            outer = shard.outer * math.prod(x.dims[axes.start : shard.axis])
            parts.append((self._done[x], axes, replace(shard, outer=outer)))
        x, axes, shard = parts[0]
        if len(parts) == 1 and shard.outer == 1:
            return x
        before, after = x.dims[: axes.start], x.dims[axes.stop :]
        key = tuple(parts)
        if key not in self._joined:
            self._joined[key] = concat_p(*(_row_by_row(*part) for part in parts), axis=1)
        rows, terms, *_ = self._joined[key].dims
        merged = reshape_p(self._joined[key], shape=(rows * terms, *before, *after))
        order = (*range(1, len(before) + 1), 0, *range(len(before) + 1, merged.ndim))
        return ops.transpose(merged, order)


def _row_by_row(x: Tensor, axes: range, shard: Shard) -> Tensor:
    """As [rows, terms of a row, the elements of a term]."""
    before, after = math.prod(x.dims[: axes.start]), math.prod(x.dims[axes.stop :])
    inner = math.prod(x.dims[axes.start : axes.stop]) // (shard.outer * shard.rows)
    unfolded = reshape_p(x, shape=(before, shard.outer, shard.rows, inner, after))
    by_rows = ops.transpose(unfolded, (2, 1, 3, 0, 4))
    return reshape_p(by_rows, shape=(shard.rows, shard.outer * inner, before * after))


def _batch_sum(node: Tensor, x: Tensor, rows: int) -> Tensor:
    first, width = node.attrs["axes"][0], math.prod(node.dims)
    length = math.prod(x.dims) // width
    if first:
        before = math.prod(x.dims[:first])
        x = ops.transpose(reshape_p(x, shape=(before, length, width // before)), (1, 0, 2))
    terms = reshape_p(x, shape=(length, width) if width > 1 else (length,))
    total = batch_sum_p(terms, tree=SumTree(rows, 1))
    return reshape_p(ops.cast(total, node.dtype), shape=node.dims)


def _leaf(node: Tensor, rows: int) -> int:
    if node.primitive is matmul_p:
        return product_leaf(rows, node.inputs[0].dims[-1] // rows, *node.dims[-2:])
    return convolution_leaf(node, rows) if node.primitive is convolve_to_kernel_p else 1
