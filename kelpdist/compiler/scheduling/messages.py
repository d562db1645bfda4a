"""Packs the collectives that are ready together into as few messages as can be."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from kelpdist.compiler.plan import Collective, Transfer, View
from kelpdist.graph.dtypes import BYTE
from kelpdist.graph.tensor import Tensor
from kelpdist.memory.storage import padded
from kelpdist.ops.collectives import all_gather_p, all_reduce_p, all_to_all_p


class Messages:
    """One all-reduce for each number type, one all-gather and one all-to-all, at most."""

    def __init__(self, nodes: Sequence[Tensor], rank: int) -> None:
        self.collectives: list[Collective] = []
        # Where in a message each operand must be written, and where each result arrives.
        self.sent: list[tuple[Tensor, View]] = []
        self.received: dict[Tensor, View] = {}

        sums = [node for node in nodes if node.primitive is all_reduce_p]
        for dtype in dict.fromkeys(node.dtype for node in sums):
            self._all_reduce([node for node in sums if node.dtype == dtype])
        if gathers := [node for node in nodes if node.primitive is all_gather_p]:
            self._all_gather(gathers, rank)
        if routed := [node for node in nodes if node.primitive is all_to_all_p]:
            self._all_to_all(routed)

    def _all_reduce(self, nodes: list[Tensor]) -> None:
        dtype = nodes[0].dtype
        message = View.fresh(dtype, (_packed_bytes(nodes) // dtype.itemsize + 1,))
        parts = _end_to_end(nodes, message)
        self.received.update(zip(nodes, parts, strict=True))
        self.sent += zip((node.inputs[0] for node in nodes), parts, strict=True)
        self.collectives.append(Collective("all_reduce", message, parts))

    def _all_gather(self, nodes: list[Tensor], rank: int) -> None:
        operands = [node.inputs[0] for node in nodes]
        message = View.fresh(BYTE, (nodes[0].dims[0], padded(_packed_bytes(operands) + 1)))
        for node, first in zip(nodes, _end_to_end(operands, message), strict=True):
            row = message.shape[1] // node.dtype.itemsize
            self.received[node] = replace(first, shape=node.dims, strides=(row, *first.strides))
            self.sent.append((node.inputs[0], replace(first, offset=first.offset + rank * row)))
        parts = [self.received[node] for node in nodes]
        self.collectives.append(Collective("all_gather", message, parts))

    def _all_to_all(self, nodes: list[Tensor]) -> None:
        values = [x for node in nodes for x in (node.inputs[1], node.inputs[0], node)]
        message = View.fresh(BYTE, (_packed_bytes(values),))
        views = _end_to_end(values, message)
        transfers = list(map(Transfer, views[::3], views[1::3], views[2::3]))
        for node, transfer in zip(nodes, transfers, strict=True):
            self.received[node] = transfer.receive
            self.sent += zip(node.inputs, (transfer.send, transfer.counts), strict=True)
        self.collectives.append(Collective("all_to_all", message, transfers=transfers))


def _packed_bytes(values: Iterable[Tensor]) -> int:
    return sum(padded(math.prod(x.dims) * x.dtype.itemsize) for x in values)


def _end_to_end(values: Iterable[Tensor], message: View) -> list[View]:
    views, start = [], 0
    for x in values:
        views.append(View.dense(message.buffer, x.dtype, x.dims, start // x.dtype.itemsize, x.name))
        start += _packed_bytes([x])
    return views
