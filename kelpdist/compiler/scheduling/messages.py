"""Packs the collectives that are ready together into as few messages as can be."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from kelpdist.compiler.plan import Buffer, Collective, Transfer, View
from kelpdist.compiler.target import Target
from kelpdist.graph.dtypes import BYTE, FLOAT32
from kelpdist.graph.sum_tree import holder_list, one_each
from kelpdist.graph.tensor import Tensor
from kelpdist.memory.storage import has_pages, padded
from kelpdist.ops.collectives import all_gather_p, all_gather_rows_p, all_reduce_p, all_to_all_p

# Between machines, gradients are packed into buckets of this size or more, and each can leave as
# soon as it is full. A larger model gets larger ones.
SMALLEST_BUCKET_BYTES = 2**17
_MOST_BUCKETS = 32
# Smaller values, such as the loss, metrics and most biases, would save little and stay exact.
SMALLEST_COMPRESSED = 4096
# Up to this many bytes of partials, one round of messages to every rank is quicker than a
# reduce-scatter and an all-gather. Between machines, it is also more for the network to carry.
_MOST_DIRECT_BYTES = {"one machine": 2**16, "between machines": 2**11}


class Messages:
    """Buckets for large values. The rest share an all-gather, an all-to-all, and an all-reduce for
    each number type and order of adding.
    """

    def __init__(self, nodes: Sequence[Tensor], target: Target) -> None:
        self._target = target
        self.collectives: list[Collective] = []
        # Where in a message each operand must be written, and where each result arrives.
        self.sent: list[tuple[Tensor, View]] = []
        self.received: dict[Tensor, View] = {}
        # Those operands that their message leaves as they are.
        self.kept: list[tuple[Tensor, View]] = []

        if started := [x for x in nodes if x.primitive in (all_reduce_p, all_gather_rows_p)]:
            self._buckets_and_rest(started)
        if gathers := [node for node in nodes if node.primitive is all_gather_p]:
            self._all_gather(gathers, target.rank)
        if routed := [node for node in nodes if node.primitive is all_to_all_p]:
            self._all_to_all(routed)

    def _buckets_and_rest(self, nodes: list[Tensor]) -> None:
        """The buckets come first, in the order in which they are expected to be full."""
        sums = [node for node in nodes if node.primitive is all_reduce_p]
        capacity = max(SMALLEST_BUCKET_BYTES, _packed_bytes(sums) // _MOST_BUCKETS)
        target, waiting = self._target, defaultdict[tuple[object, ...], list[Tensor]](list)
        has_buckets = target.spans_machines and (target.overlaps or target.shares_memory)
        for node in nodes:
            if node.primitive is all_gather_rows_p:
                self._all_gather_rows(node)
            elif target.shares_memory and not target.spans_machines and has_pages(node.dims):
                self._all_reduce([node], is_bucket=True)
            else:
                kind = node.dtype, node.attrs["holders"], self._compresses(node)
                waiting[kind].append(node)
                if has_buckets and _packed_bytes(waiting[kind]) >= capacity:
                    self._all_reduce(waiting.pop(kind), is_bucket=True)
        flagged = False
        for members in waiting.values():
            # A rank can only signal its failure in a sum to which it contributes.
            from_all = len(set(holder_list(members[0].attrs["holders"]))) == target.size
            has_flag = from_all and not self._compresses(members[0]) and not flagged
            self._all_reduce(members, has_flag=has_flag)
            flagged |= has_flag
        if not flagged:
            self.collectives.append(failure_check(target))

    def _compresses(self, node: Tensor) -> bool:
        is_large = math.prod(node.dims) >= SMALLEST_COMPRESSED
        return self._target.compresses and node.dtype == FLOAT32 and is_large

    def _all_reduce(
        self, nodes: list[Tensor], is_bucket: bool = False, has_flag: bool = False
    ) -> None:
        dtype, holders = nodes[0].dtype, nodes[0].attrs["holders"]
        ranks = holder_list(holders)
        count, nbytes = ranks.count(self._target.rank), _packed_bytes(nodes)
        length, pitch = nbytes // dtype.itemsize + has_flag, padded(nbytes + has_flag)
        buffer = Buffer(max(count, 1) * pitch)
        message = View(buffer, dtype, (max(count, 1), length), (pitch // dtype.itemsize, 1))
        parts = _end_to_end(nodes, message)
        self.received.update(zip(nodes, parts, strict=True))
        for node, part in zip(nodes, parts, strict=True):
            for row, partial in enumerate(node.inputs[:count]):
                self.sent.append(
                    (partial, replace(part, offset=part.offset + row * message.strides[0]))
                )
        most = _MOST_DIRECT_BYTES[
            "between machines" if self._target.spans_machines else "one machine"
        ]
        # Two hosts send as much in one round as they would in two.
        is_pair = self._target.machine_sizes == [1, 1] and sorted(ranks) == [0, 1]
        self.collectives.append(
            Collective(
                "all_reduce",
                message,
                parts,
                is_bucket=is_bucket,
                has_flag=has_flag,
                holders=holders,
                direct=is_pair or (nbytes * len(ranks) <= most and not is_bucket),
                compressed=self._compresses(nodes[0]),
            )
        )

    def _all_gather_rows(self, node: Tensor) -> None:
        whole, rows = View.fresh(node.dtype, node.dims, node.name), node.attrs["parts"]
        mine = rows[self._target.rank]
        self.received[node] = whole
        self.sent.append((node.inputs[0], whole[(slice(mine.start, mine.stop),)]))
        self.kept.append(self.sent[-1])
        matrix = View.dense(whole.buffer, node.dtype, (node.dims[0], math.prod(node.dims[1:])))
        self.collectives.append(
            Collective("all_gather_rows", matrix, [whole], rows=rows, is_bucket=True)
        )

    def _all_gather(self, nodes: list[Tensor], rank: int) -> None:
        operands = [node.inputs[0] for node in nodes]
        message = View.fresh(BYTE, (nodes[0].dims[0], padded(_packed_bytes(operands) + 1)))
        for node, first in zip(nodes, _end_to_end(operands, message), strict=True):
            row = message.shape[1] // node.dtype.itemsize
            self.received[node] = replace(first, shape=node.dims, strides=(row, *first.strides))
            self.sent.append((node.inputs[0], replace(first, offset=first.offset + rank * row)))
        parts = [self.received[node] for node in nodes]
        self.collectives.append(Collective("all_gather", message, parts, has_flag=True))

    def _all_to_all(self, nodes: list[Tensor]) -> None:
        values = [x for node in nodes for x in (node.inputs[1], node.inputs[0], node)]
        message = View.fresh(BYTE, (_packed_bytes(values),))
        views = _end_to_end(values, message)
        senders = [node.attrs.get("senders", ()) for node in nodes]
        transfers = list(map(Transfer, views[::3], views[1::3], views[2::3], senders))
        for node, transfer in zip(nodes, transfers, strict=True):
            self.received[node] = transfer.receive
            self.sent += zip(node.inputs, (transfer.send, transfer.counts), strict=True)
        self.collectives.append(Collective("all_to_all", message, transfers=transfers))


def failure_check(target: Target) -> Collective:
    """An all-reduce of nothing but the flag."""
    holders = one_each(range(target.size))
    message = View.fresh(FLOAT32, (1, 1))
    return Collective("all_reduce", message, has_flag=True, holders=holders, direct=True)


def _packed_bytes(values: Iterable[Tensor]) -> int:
    return sum(padded(math.prod(x.dims) * x.dtype.itemsize) for x in values)


def _end_to_end(values: Iterable[Tensor], message: View) -> list[View]:
    views, start = [], 0
    for x in values:
        views.append(View.dense(message.buffer, x.dtype, x.dims, start // x.dtype.itemsize, x.name))
        start += _packed_bytes([x])
    return views
