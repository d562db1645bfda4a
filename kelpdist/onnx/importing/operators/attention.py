"""Scaled dot-product attention, and rotary position embeddings."""

import math
from typing import Literal

from kelpdist import ops
from kelpdist.errors import ShapeError
from kelpdist.graph.dtypes import BOOL, FLOAT64, DType
from kelpdist.graph.tensor import Tensor
from kelpdist.importing import channels, known
from kelpdist.nn.activations import softmax
from kelpdist.onnx.importing.converters import converts
from kelpdist.ops.masks import diagonal_offsets


def _by_head(x: Tensor, heads: int | None) -> Tensor:
    """As (batch, heads, time, features)."""
    if x.ndim == 4:
        return x
    if x.ndim != 3 or not heads:
        raise ShapeError(f"an input of shape {x.shape} needs 4 axes, or 3 and a number of heads.")
    batch, time, width = known.sizes(x)
    return channels.moved(ops.reshape(x, [batch, time, heads, width // heads]), 2, 1)


def _joined(x: Tensor) -> Tensor:
    return ops.merge_axes(channels.moved(x, 1, 2), 2)


def _shared_out(x: Tensor, query: Tensor) -> Tensor:
    """Repeat each head of the keys or values for its group of queries."""
    batch, heads, *rest = known.sizes(x)
    repeated = ops.broadcast_to(x[:, :, None], [batch, heads, known.size(query, 1) // heads, *rest])
    return ops.merge_axes(repeated, 1, 3)


def _as_bias(mask: Tensor, key: Tensor, dtype: DType) -> Tensor:
    """Keys beyond the end of a short mask are hidden."""
    if mask.dtype == BOOL:
        mask = ops.where(mask, ops.constant(0, dtype), -math.inf)
    missing = [*known.sizes(mask)[:-1], known.size(key, 2) - known.size(mask, -1)]
    return ops.concat([mask, ops.fill(missing, ops.constant(-math.inf, mask.dtype))], -1)


@converts("Attention", settings=(3,))
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int | None = None,
    q_num_heads: int | None = None,
    qk_matmul_output_mode: Literal[0, 1, 2, 3] = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: DType | None = None,
) -> tuple[Tensor, ...]:
    q, k, v = (
        _by_head(query, q_num_heads),
        _by_head(key, kv_num_heads),
        _by_head(value, kv_num_heads),
    )
    if (past_key is None) != (past_value is None):
        raise ShapeError("past_key and past_value go together, but it has only one of them.")
    if past_key is not None and past_value is not None:
        k, v = ops.concat([past_key, k], 2), ops.concat([past_value, v], 2)
    factor = ops.rsqrt(ops.cast(known.size(q, 3), q.dtype)) if scale is None else scale
    raw = ops.matmul(q * factor, _shared_out(k, q), transpose_b=True)
    scores = capped = softcap * ops.tanh(raw / softcap) if softcap > 0 else raw
    bias = None if mask is None else _as_bias(mask, k, q.dtype)
    if bias is not None:
        scores += bias
    past = known.size(past_key, 2) if is_causal and past_key is not None else 0
    if is_causal:
        scores = ops.where(diagonal_offsets(scores) <= past, scores, -math.inf)
    # A query that may see no key gets zeros.
    blind = ops.equal(ops.reduce_max(scores, -1, keepdims=True), -math.inf)
    is_wide = softmax_precision is not None and softmax_precision == FLOAT64
    logits = ops.cast(ops.where(blind, 0, scores), FLOAT64 if is_wide else q.dtype)
    weights = ops.where(blind, 0, ops.cast(softmax(logits), q.dtype))
    if softcap > 0 or not logits.dtype == q.dtype == v.dtype:
        y = ops.cast(weights, v.dtype) @ _shared_out(v, q)
    else:  # The stages above are computed only for whoever reads the last output.
        queries, keys, values = (channels.moved(x, 1, 2) for x in (q, k, v))
        y = ops.dot_product_attention(
            queries, keys, values, bias, scale=scale, is_causal=bool(is_causal), query_offset=past
        )
        y = channels.moved(y, 2, 1)
    stages = raw, capped, scores, weights
    return (
        ops.cast(y if query.ndim == 4 else _joined(y), q.dtype),
        k,
        v,
        stages[qk_matmul_output_mode],
    )


@converts("RotaryEmbedding", settings=(1, 2))
def rotary_embedding(
    x: Tensor,
    cosines: Tensor,
    sines: Tensor,
    positions: Tensor | None = None,
    *,
    interleaved: int = 0,
    num_heads: int | None = None,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    heads = _by_head(x, num_heads)
    width = rotary_embedding_dim or known.size(heads, 3)
    cos, sin = (
        (table if positions is None else ops.gather(table, positions))[:, None]
        for table in (cosines, sines)
    )
    if interleaved:
        real, imaginary = heads[..., 0:width:2], heads[..., 1:width:2]
    else:
        real, imaginary = heads[..., : width // 2], heads[..., width // 2 : width]
    turned = ops.stack(
        [cos * real - sin * imaginary, sin * real + cos * imaginary], -1 if interleaved else -2
    )
    y = ops.concat([ops.merge_axes(turned, 3), heads[..., width:]], 3)
    return ops.reshape_like(y if x.ndim == 4 else _joined(y), x)
