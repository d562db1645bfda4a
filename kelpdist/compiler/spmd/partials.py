"""One rank's side of a sum over the batch: the subtrees that it computes, and their all-reduce.

A leaf cannot be cut. If its rows lie on several ranks, they first send them to one of them.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from kelpdist import ops
from kelpdist.compiler.spmd.propagation import Placements
from kelpdist.graph import symbolic
from kelpdist.graph.dtypes import INT64
from kelpdist.graph.placement import Shard
from kelpdist.graph.sum_tree import Holders, SumTree, halves, one_each
from kelpdist.graph.symbolic import length, span
from kelpdist.graph.tensor import Tensor
from kelpdist.ops.collectives import Channel, all_reduce_p, all_to_all_p
from kelpdist.ops.windows import narrow


class _Subtree(NamedTuple):
    rows: range
    holder: int


class Partials:
    def __init__(self, placements: Placements, channels: Iterator[Channel]) -> None:
        self._placements, self._channels = placements, channels
        # The multiplications that each rank has taken over from others, less those it gave away.
        self._extra_work: Counter[int] = Counter()

    def all_reduce(
        self, node: Tensor, operands: Sequence[Tensor], shards: Sequence[Shard | None]
    ) -> Tensor:
        """``node`` is the sum over the whole batch, and ``operands`` are this rank's rows."""
        tree, rank = node.attrs.get("tree"), self._placements.rank
        if tree is None:  # Integers add up alike in any order.
            holders = one_each(range(self._placements.size))
            return self._reduced(node, holders, [node.primitive(*operands, **node.attrs)])

        assigned = self._placements.rows_of_ranks(tree.rows)
        subtrees: list[_Subtree] = []
        holders = self._divide(node, span(0, tree.rows), assigned, subtrees)
        moved = [x for x in subtrees if _common(x.rows, assigned[x.holder]) != x.rows]
        rows = [
            _OperandRows(x, shard, assigned, rank)
            for x, shard in zip(operands, filter(None, shards), strict=True)
        ]
        received = [each.exchange(moved, next(self._channels)) for each in rows if moved]

        def partial(part: range) -> Tensor:
            attrs = node.attrs | {"tree": SumTree(length(part), tree.leaf)}
            return node.primitive(*(each.take(part) for each in rows), name=None, **attrs)

        partials: list[Tensor] = []
        own = (partial(each.rows) for each in subtrees if each.holder == rank)
        holders = _joined(holders, rank, own, partials)
        return self._reduced(node, holders, [*partials, *received])

    def _reduced(self, node: Tensor, holders: Holders, operands: Sequence[Tensor]) -> Tensor:
        channel = next(self._channels)
        return all_reduce_p(
            *operands, holders=holders, shape=node.dims, dtype=node.dtype, channel=channel
        )

    def _divide(
        self, node: Tensor, rows: range, assigned: Sequence[range], found: list[_Subtree]
    ) -> Holders:
        """Go down the tree as far as leaves, or as subtrees whose rows are all on one rank."""
        held = {
            rank: length(common) for rank, x in enumerate(assigned) if (common := _common(rows, x))
        }
        if len(held) > 1 and length(rows) > node.attrs["tree"].leaf:
            first, second = (self._divide(node, half, assigned, found) for half in halves(rows))
            return first, second
        work = math.prod(node.dims) * math.prod(node.inputs[-1].dims[:-1])
        work //= node.attrs["tree"].rows
        for rank, count in held.items():
            self._extra_work[rank] -= count * work
        holder = min(held, key=self._extra_work.__getitem__)
        self._extra_work[holder] += length(rows) * work
        found.append(_Subtree(rows, holder))
        return holder


def _joined(holders: Holders, rank: int, own: Iterator[Tensor], partials: list[Tensor]) -> Holders:
    """Where one rank holds both halves of a subtree, it adds them itself."""
    if isinstance(holders, int):
        partials += [next(own)] if holders == rank else []
        return holders
    first, second = (_joined(half, rank, own, partials) for half in holders)
    if not isinstance(first, int) or first != second:
        return first, second
    if first == rank:
        partials[-2:] = [partials[-2] + partials[-1]]
    return first


class _OperandRows:
    """The rows of one operand that this rank has: its own, and those that it was sent."""

    def __init__(self, local: Tensor, shard: Shard, assigned: Sequence[range], rank: int) -> None:
        self._shard, self._assigned, self._rank = shard, assigned, rank
        # With the sharded axis first, which is how a transposed operand lies in memory anyway.
        self._order = (shard.axis, *(axis for axis in range(local.ndim) if axis != shard.axis))
        self._own = ops.transpose(local, self._order)
        self._received: list[tuple[range, Tensor]] = []

    def exchange(self, moved: Sequence[_Subtree], channel: Channel) -> Tensor:
        """All ranks take part, even those that neither send nor get a row."""
        me, inner, mine = self._rank, self._shard.inner, self._shard.mine
        outgoing = [(x.holder, _common(x.rows, mine)) for x in moved if x.holder != me]
        outgoing = sorted((each for each in outgoing if each[1]), key=lambda each: each[0])
        counts = [0] * len(self._assigned)
        for holder, rows in outgoing:
            counts[holder] += length(rows) * inner
        incoming = [
            rows
            for sender, theirs in enumerate(self._assigned)
            for leaf in moved
            if leaf.holder == me != sender and (rows := _common(leaf.rows, theirs))
        ]
        leaving = [rows for _, rows in outgoing] or [span(mine.start, mine.start)]
        sent = ops.concat([self._own_rows(rows) for rows in leaving], 0)
        capacity = sum(map(length, incoming)) * inner
        to_each = ops.constant(symbolic.array(counts, INT64))
        arrived = all_to_all_p(sent, to_each, capacity=capacity, channel=channel)
        start = 0
        for rows in incoming:
            self._received.append((rows, narrow(arrived, 0, start, length(rows) * inner)))
            start += length(rows) * inner
        return arrived

    def take(self, rows: range) -> Tensor:
        parts = [(each, x) for each, x in self._received if rows.start <= each.start < rows.stop]
        own = _common(rows, self._shard.mine)
        parts.append((own, self._own_rows(own)))
        joined = ops.concat([x for _, x in sorted(parts, key=lambda part: part[0].start)], 0)
        return ops.transpose(joined, np.argsort(self._order).tolist())

    def _own_rows(self, rows: range) -> Tensor:
        inner = self._shard.inner
        return narrow(
            self._own, 0, (rows.start - self._shard.mine.start) * inner, length(rows) * inner
        )


def _common(first: range, second: range) -> range:
    return span(max(first.start, second.start), min(first.stop, second.stop))
