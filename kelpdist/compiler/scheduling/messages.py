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
from kelpdist.ops.collectives import all_gather_p, all_reduce_p, all_to_all_p

# From this size on, a gradient is worth a message of its own, which can leave before the others.
SMALLEST_BUCKET_BYTES = 2**20
# Smaller values, such as the loss, metrics and most biases, would save little and stay exact.
SMALLEST_COMPRESSED = 4096
# Up to this many bytes of partials, one round of messages to every rank is quicker than a
# reduce-scatter and an all-gather. Between machines, it is also more for the network to carry.
_MOST_DIRECT_BYTES = {"one machine": 2**16, "between machines": 2**11}


class Messages:
    """An all-gather, an all-to-all, and an all-reduce for each number type and order of adding."""

    def __init__(self, nodes: Sequence[Tensor], target: Target) -> None:
        self._target = target
        self.collectives: list[Collective] = []
        # Where in a message each operand must be written, and where each result arrives.
        self.sent: list[tuple[Tensor, View]] = []
        self.received: dict[Tensor, View] = {}

        if sums := [node for node in nodes if node.primitive is all_reduce_p]:
            self._all_reduces(sums)
        if gathers := [node for node in nodes if node.primitive is all_gather_p]:
            self._all_gather(gathers, target.rank)
        if routed := [node for node in nodes if node.primitive is all_to_all_p]:
            self._all_to_all(routed)

    def _all_reduces(self, nodes: list[Tensor]) -> None:
        messages: defaultdict[tuple[object, ...], list[Tensor]] = defaultdict(list)
        for node in nodes:
            alone = self._travels_alone(node) and node
            messages[node.dtype, node.attrs["holders"], self._compresses(node), alone].append(node)
        flagged = False
        for members in messages.values():
            # A rank can only signal its failure in a sum to which it contributes.
            from_all = len(set(holder_list(members[0].attrs["holders"]))) == self._target.size
            special = self._travels_alone(members[0]) or self._compresses(members[0])
            self._all_reduce(members, has_flag=from_all and not special and not flagged)
            flagged |= self.collectives[-1].has_flag
        if not flagged:
            self.collectives.append(failure_check(self._target))

    def _compresses(self, node: Tensor) -> bool:
        is_large = math.prod(node.dims) >= SMALLEST_COMPRESSED
        return self._target.compresses and node.dtype == FLOAT32 and is_large

    def _travels_alone(self, node: Tensor) -> bool:
        target, size = self._target, math.prod(node.dims)
        if target.spans_machines:
            is_large = size * node.dtype.itemsize >= SMALLEST_BUCKET_BYTES
            return is_large and (target.overlaps or target.shares_memory)
        return target.shares_memory and has_pages(node.dims)

    def _all_reduce(self, nodes: list[Tensor], has_flag: bool) -> None:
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
        self.collectives.append(
            Collective(
                "all_reduce",
                message,
                parts,
                has_flag=has_flag,
                holders=holders,
                direct=nbytes * len(ranks) <= most and not self._travels_alone(nodes[0]),
                compressed=self._compresses(nodes[0]),
            )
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
