"""Attention goes to the fused op, whether it is PyTorch's own or spelled out around a softmax."""

from typing import Any

from kelpdist import ops
from kelpdist.graph.dtypes import BOOL
from kelpdist.graph.tensor import Tensor
from kelpdist.importing import known
from kelpdist.importing.channels import moved
from kelpdist.importing.spelled_attention import fused_attention
from kelpdist.torch import layout
from kelpdist.torch.operators.random import before_dropout
from kelpdist.torch.rules import Call, translates


@translates("scaled_dot_product_attention")
def attention(
    call: Call,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    dropout: float = 0.0,
    is_causal: bool = False,
    scale: Any = None,
    enable_gqa: bool = False,
) -> Tensor:
    """PyTorch's axes are (..., heads, steps, features), and kelpdist has the steps first."""
    rank, leading = len(call.shape), call.shape[:-3]

    def with_four_axes(x: Tensor) -> Tensor:
        x = layout.stored(x, range(rank))
        if rank > 4:
            return ops.merge_axes(ops.broadcast_to(x, [*leading, *known.sizes(x)[-3:]]), 0, -3)
        # Of three axes the first is the batch, unless it holds groups of heads.
        return ops.expand_dims(x, [0] if enable_gqa else range(rank - 2, 2)) if rank < 4 else x

    if isinstance(scale, Tensor):
        query, scale = layout.pointwise(ops.multiply, query, call.cast(scale)), 1
    options: dict[str, Any] = {"scale": scale, "is_causal": is_causal, "dropout": dropout}
    if mask is not None:
        mask = with_four_axes(layout.unexpanded(mask))
        options |= {"mask": mask} if mask.dtype == BOOL else {"bias": call.cast(mask)}
    query, key, value = (moved(with_four_axes(x), 1, 2) for x in (query, key, value))
    y = moved(ops.dot_product_attention(query, key, value, **options), 1, 2)
    return y if rank == 4 else ops.reshape(y, call.shape)


def spelled_attention(call: Call, weights: Tensor, value: Tensor) -> Tensor | None:
    """``weights @ value``, or ``None`` if that is no attention."""
    weights, rate = before_dropout(weights)
    if rate and not _alone_reads_dropout(call.node):
        return None  # The fused op makes its own draws, which no other reader would see.
    return fused_attention(weights, value, {"dropout": rate})


def _alone_reads_dropout(node: Any) -> bool:
    while node is not None and str(node.target) != "aten.dropout.default":
        source = next(iter(node.all_input_nodes), None)
        node = source if source is not None and len(source.users) == 1 else None
    return node is not None
