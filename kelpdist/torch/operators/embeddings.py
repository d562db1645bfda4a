"""Embeddings, one by one and in bags."""

from typing import Any

import torch

from kelpdist import ops
from kelpdist.errors import UnsupportedError
from kelpdist.graph.dtypes import BOOL
from kelpdist.graph.tensor import Tensor
from kelpdist.importing import known
from kelpdist.ops.segments import lowest
from kelpdist.torch import layout
from kelpdist.torch.operators.reductions import vector_norm
from kelpdist.torch.rules import Call, translates

_SUM, _MEAN, _MAXIMUM = range(3)


def _looked_up(table: Tensor, ids: Tensor, padding: int | None, by_frequency: bool) -> Tensor:
    if by_frequency:
        raise UnsupportedError("scale_grad_by_freq=True")
    rows = ops.gather(table, ids)
    if padding is None or padding < 0:
        return rows
    return ops.where(ops.equal(ids, padding)[..., None], ops.stop_gradient(rows), rows)


@translates("embedding", fixed_options=True)
def embedding(
    call: Call,
    table: Tensor,
    ids: Tensor,
    padding: int = -1,
    by_frequency: bool = False,
    sparse: bool = False,
) -> Tensor:
    # Positions are often expanded to the batch. Looked up first, they are the same for all rows.
    source = layout.unexpanded(ids)
    rows = _looked_up(table, source, padding, by_frequency)
    return rows if source is ids else layout.expanded(rows, call.shape)


@translates("embedding_renorm", fixed_options=True)
def limit_norms(call: Call, table: Tensor, ids: Tensor, limit: float, power: float) -> Tensor:
    """``max_norm`` shrinks the rows that are looked up."""
    is_used = ops.unsorted_segment_sum(ops.ones_like(ids), ids, known.size(table, 0))[:, None] > 0
    norms = vector_norm(table, 1, True, power)
    return ops.where(is_used & (norms > limit), table * (limit / (norms + 1e-7)), table)


def _are_equal_bags(call: Call) -> bool:
    """Whether the offsets are those that PyTorch makes for a matrix of ids."""
    offsets: Any = call.node and call.node.args[2]
    if str(getattr(offsets, "target", "")) != "aten.arange.start_step":
        return False
    start, _, step = (x.meta["val"] if isinstance(x, torch.fx.Node) else x for x in offsets.args)
    return bool(start == 0 and step * call.arguments[2].numel() == call.arguments[1].numel())


@translates("embedding_bag.padding_idx embedding_bag")
def embedding_bag(
    call: Call,
    table: Tensor,
    ids: Tensor,
    offsets: Tensor,
    by_frequency: bool = False,
    mode: int = _SUM,
    sparse: bool = False,
    weights: Tensor | None = None,
    has_last_offset: bool = False,
    padding: int | None = None,
) -> list[Tensor | None]:
    """Padding belongs to no bag, and an empty bag gives zeros."""
    if call.node is None or any(user.args[1:] != (0,) for user in call.node.users):
        raise UnsupportedError("its further results")
    count, bags = call.shape[0], None
    if not has_last_offset and _are_equal_bags(call):
        ids = ops.reshape(ids, [count, -1])
    else:
        starts = ops.unsorted_segment_sum(ops.ones_like(offsets), offsets, known.size(ids, 0) + 1)
        bags = ops.cumsum(starts[:-1]) - 1

    def over_bags(x: Tensor, mode: int = _SUM) -> Tensor:
        if bags is None:
            return (ops.reduce_max if mode == _MAXIMUM else ops.reduce_sum)(x, 1)
        reduce = ops.unsorted_segment_max if mode == _MAXIMUM else ops.unsorted_segment_sum
        return reduce(x, bags, count + 1)[:-1]  # What lies beyond a last offset is left out.

    rows, counts = _looked_up(table, ids, None, by_frequency), ops.ones_like(ids, BOOL)[..., None]
    if weights is not None:
        rows = rows * ops.reshape_like(weights, counts)
    if padding is not None:
        counts = ops.not_equal(ids, padding % call.arguments[0].shape[0])[..., None]
        rows = ops.where(counts, rows, lowest(rows.dtype) if mode == _MAXIMUM else 0)
    result, sizes = over_bags(rows, mode), over_bags(ops.cast(counts, rows.dtype))
    if mode != _SUM:
        result = (
            result / ops.maximum(sizes, 1) if mode == _MEAN else ops.where(sizes > 0, result, 0)
        )
    return [result, None, None, None]
