"""Scaled dot-product attention as one op, so that a device need not store its ``T x S`` weights.

The operands are the queries, keys and values, and then one for each entry of the attribute
``roles``. All but two of those have four axes, which broadcast to (batch, heads, T, S):

    bias        is added to the logits. It comes first.
    mask        hides a key where it is false. There may be several.
    offset      makes it causal: query t sees the keys up to t + offset.
    rate        a scalar: the probability that a weight is dropped.
    random_key  a scalar, from which dropout draws.
    rows        each row's number in the whole batch, on which its draws depend.

The compiler turns both primitives into fused kernels, or into ``PlainAttention``.
"""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from kelpdist import checks
from kelpdist.errors import ArgumentError, DTypeError, ShapeError
from kelpdist.graph import dtypes, shapes
from kelpdist.graph.dtypes import Array, DType
from kelpdist.graph.graph import Graph
from kelpdist.graph.placement import Labels, by_labels
from kelpdist.graph.primitive import Primitive, constant_p, derived_from, evaluate, is_constant
from kelpdist.graph.shapes import Shape
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import OPERATORS, Tensor, TensorLike
from kelpdist.ops import broadcasting, static
from kelpdist.ops.arithmetic import maximum
from kelpdist.ops.attention_plain import PlainAttention
from kelpdist.ops.gathering import as_positions
from kelpdist.ops.identity import ensure_shape, identity
from kelpdist.ops.logic import cast
from kelpdist.ops.random import random_key_p
from kelpdist.ops.reductions import sum_like
from kelpdist.ops.reshaping import expand_dims
from kelpdist.ops.sources import common_dtype, convert_to_tensor, convert_together

DROPOUT_ROLES = "rate", "random_key", "rows"
BIAS = 3  # The position of the bias, if there is one.


def _logits_shape(query: Tensor, key: Tensor, value: Tensor) -> Shape:
    def given() -> str:  # Only on demand, since to print a symbolic size would pin it.
        return f"query {query.shape}, key {key.shape} and value {value.shape}"

    if not query.ndim == key.ndim == value.ndim == 4:
        raise ShapeError(f"{given()} must each have the axes (batch, steps, heads, features).")
    _, steps, heads, width = query.sizes
    if not shapes.compatible(key.sizes[1:3], value.sizes[1:3]):
        raise ShapeError(f"of {given()}, key and value must have the same steps and heads.")
    if not shapes.compatible(key.sizes[3:], (width,)):
        raise ShapeError(f"of {given()}, query and key must have the same number of features.")
    rows = [x.sizes[0] for x in (query, key, value) if x.sizes[0] not in (1, None)]
    if any(count != rows[0] for count in rows):
        raise ShapeError(f"{given()} must have the same number of rows, or one for all.")
    (batch,) = shapes.broadcast(*(x.sizes[:1] for x in (query, key, value)))
    sources, key_heads = shapes.merge(key.sizes[1:3], value.sizes[1:3])
    if key_heads == 0 or (heads and key_heads and heads % key_heads):
        raise ShapeError(
            f"of {given()}, the key's {key_heads} heads must divide the query's {heads}. "
            "The axes are (batch, steps, heads, features)."
        )
    return batch, heads, steps, sources


def _output_shape(
    query: Tensor, key: Tensor, value: Tensor, *others: Tensor, roles: Sequence[str], **_: Any
) -> Shape:
    logits = _logits_shape(query, key, value)
    for role, x in zip(roles, others, strict=True):
        if x.ndim and not shapes.compatible(tuple(None if n == 1 else n for n in x.sizes), logits):
            raise ShapeError(
                f"the {role} of shape {x.shape} does not broadcast to (batch, heads, queries, "
                f"keys), which is {logits}."
            )
    return logits[0], *query.sizes[1:3], value.sizes[3]


def _gradient_shape(g: Tensor, *operands: Tensor, of: int, **_: Any) -> Shape:
    batch, heads, _steps, sources = _logits_shape(*operands[:3])
    if of == BIAS:  # That of a bias for all queries takes no more memory than the keys do.
        return batch, heads, operands[BIAS].sizes[2], sources
    return batch, *operands[of].sizes[1:]


def _dtype(*operands: Tensor, **_: Any) -> DType:
    return common_dtype(operands[:3], dtypes.FLOATS)


def _labels(node: Tensor) -> tuple[Sequence[Labels], Labels]:
    """Only the batch can be cut."""
    rows = ["batch", None, None, None]
    return [rows if x.dims[:1] == node.dims[:1] else [None] * x.ndim for x in node.inputs], rows


def _without_idle_dropout(node: Tensor) -> Tensor | None:
    """Outside of training, the rate has become the constant 0."""
    roles, count = node.attrs["roles"], len(DROPOUT_ROLES)
    if "rate" not in roles or not is_constant(rate := node.inputs[-count]) or rate.attrs["value"]:
        return None
    attrs = node.attrs | {"roles": roles[:-count]}
    return node.primitive(*node.inputs[:-count], name=None, **attrs)


def _compute(*arrays: Array, of: int | None = None, **attrs: Any) -> Array:
    """For values that are needed outside of a step, such as a variable's first."""
    with Graph().as_default():
        operands = [constant_p(value=array) for array in arrays]
    with derived_from(operands[0]):
        if of is None:
            return evaluate(PlainAttention(operands, **attrs).output)
        return evaluate(PlainAttention(operands[1:], **attrs).gradient(operands[0], of))


def _gradient(g: Tensor, node: Tensor, position: int) -> Tensor | None:
    if position >= BIAS and node.attrs["roles"][position - BIAS] != "bias":
        return None
    term = attention_gradient_p(g, *node.inputs, of=position, **node.attrs)
    return sum_like(term, node.inputs[position])


def _second_gradient(g: Tensor, node: Tensor, position: int) -> Tensor | None:
    held = node.graph.collections["attention's second gradients"]
    if not held or held[0] is not g or held[1] is not node:  # One composition serves all operands.
        leaves = [identity(x) for x in node.inputs]
        plain = PlainAttention(leaves[1:], node.attrs["roles"], node.attrs["scale"])
        first = plain.gradient(leaves[0], node.attrs["of"])
        held[:] = g, node, OPERATORS["gradients"](first, leaves, g, stop_gradients=leaves)
    return held[2][position]


attention_p = Primitive(
    "attention",
    shape=_output_shape,
    dtype=_dtype,
    gradient=_gradient,
    compute=_compute,
    lower=_without_idle_dropout,
    sharding=by_labels(_labels),
)
# From the output's gradient and the operands above, the gradient of the operand `of`. Where that
# was broadcast, it is still to be summed.
attention_gradient_p = Primitive(
    "attention_gradient",
    shape=_gradient_shape,
    dtype=_dtype,
    gradient=_second_gradient,
    compute=_compute,
    lower=_without_idle_dropout,
    sharding=by_labels(_labels),
)


def dot_product_attention(
    query: TensorLike,
    key: TensorLike,
    value: TensorLike,
    bias: TensorLike | None = None,
    mask: TensorLike | None = None,
    scale: float | None = None,
    is_causal: bool = False,
    *,
    query_offset: int | TensorLike = 0,
    dropout: float | Tensor = 0.0,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Scaled dot-product attention: ``softmax(scale * q @ k.T + bias) @ v`` for each head.

    The axes are in the order of Keras and JAX. PyTorch's ``scaled_dot_product_attention`` has the
    heads before the steps. A batch of one row broadcasts. A query that may see no key gives zeros.

    On ``cpu`` and GPUs it is fused, as in FlashAttention: the ``T x S`` weights are never stored.
    Blocks of them that causality hides are skipped, and on ``cpu`` those that masks hide.

    Args:
        query: Floats of shape (batch, T, heads, features).
        key: Of shape (batch, S, key heads, features). With fewer heads than the query, each serves
            a group of consecutive ones (grouped-query attention).
        value: Of shape (batch, S, key heads, value features).
        bias: Is added to the logits, and broadcasts to (batch, heads, T, S). Minus infinity hides
            a key.
        mask: True where a query may see a key. It broadcasts to (batch, heads, T, S), so a mask of
            padding has the shape (batch, 1, 1, S). A list of tensors or arrays is several masks,
            all of which apply.
        scale: The factor of the products; by default ``1 / sqrt(features)``.
        is_causal: Whether query ``t`` sees only the keys up to ``t + query_offset``.
        query_offset: The first query's position among the keys, such as the number of cached keys.
            It is an integer, or one for each row. A tensor's value may change from run to run.
        dropout: The probability that a weight is dropped, in every run: a number in ``[0, 1)``, or
            a scalar tensor.
        seed: The seed of dropout's draws, as for ``kd.dropout``.
        name: The result's name.

    Returns:
        A tensor of shape (batch, T, heads, value features).
    """
    query, key, value = convert_together(query, key, value)
    if scale is not None and not (isinstance(scale, numbers.Real) and math.isfinite(scale)):
        raise ArgumentError(
            f"At {user_site()}: scale must be a finite number, got {scale!r}. To scale by a "
            "tensor, multiply the query by it, and pass scale=1."
        )
    others = [] if bias is None else [("bias", _as_bias(bias, query.dtype))]
    others += [("mask", _as_mask(each)) for each in _listed(mask)]
    if is_causal:
        others.append(("offset", _as_offset(query_offset)))
    elif not isinstance(query_offset, numbers.Integral) or query_offset:
        raise ArgumentError(f"At {user_site()}: query_offset needs is_causal=True.")
    if isinstance(dropout, Tensor) or checks.fraction("dropout", dropout):
        others += zip(DROPOUT_ROLES, _for_dropout((query, key, value), dropout, seed), strict=True)
    return attention_p(
        *(query, key, value, *(x for _, x in others)),
        roles=tuple(role for role, _ in others),
        scale=None if scale is None else float(scale),
        name=name,
    )


def attention_weights(attention: Tensor) -> Tensor:
    """The softmax within a result of ``dot_product_attention``, before dropout."""
    return PlainAttention(attention.inputs, **attention.attrs).weights


def _listed(mask: Any) -> list[TensorLike]:
    if mask is None:
        return []
    if isinstance(mask, (list, tuple)) and all(isinstance(x, Tensor | np.ndarray) for x in mask):
        return list(mask)
    return [mask]


def _with_four_axes(x: Tensor) -> Tensor:
    return expand_dims(x, range(4 - x.ndim)) if x.ndim < 4 else x


def _as_bias(given: TensorLike, dtype: DType) -> Tensor:
    if (bias := convert_to_tensor(given)).dtype == dtypes.BOOL:
        raise DTypeError(f"At {user_site()}: the bias is boolean. Pass it as mask=.")
    if not isinstance(given, Tensor):
        bias = convert_to_tensor(given, dtype)
    if bias.dtype != dtype:
        raise DTypeError(
            f"At {user_site()}: the bias is {bias.dtype}, but the query is {dtype}. "
            "Convert it with kd.cast."
        )
    return _with_four_axes(bias)


def _as_mask(given: TensorLike) -> Tensor:
    if (mask := convert_to_tensor(given)).dtype.kind == "f":
        raise DTypeError(
            f"At {user_site()}: a mask is true or 1 where a key is seen, but this one is "
            f"{mask.dtype}. Pass floats that are to be added as bias=, or cast it to bool."
        )
    return _with_four_axes(cast(mask, dtypes.BOOL))


def _as_offset(given: TensorLike) -> Tensor:
    offset = as_positions(given, "query_offset")
    if offset.ndim > 1:
        raise ShapeError(
            f"At {user_site()}: query_offset is one integer, or one for each row, but its shape "
            f"is {offset.shape}."
        )
    return expand_dims(offset, range(offset.ndim, 4))


def _for_dropout(
    operands: Sequence[Tensor], rate: float | Tensor, seed: int | None
) -> list[Tensor]:
    seed = None if seed is None else checks.whole_number("seed", seed, minimum=0)
    if isinstance(rate, Tensor):
        rate = cast(ensure_shape(rate, ()), operands[0].dtype)
    batch = functools.reduce(maximum, (static.shape(x)[0] for x in operands))
    rows = expand_dims(broadcasting.range(batch, dtype=dtypes.INT64), (1, 2, 3))
    return [convert_to_tensor(rate, operands[0].dtype), random_key_p(seed=seed, draw=0), rows]
