"""Finds attention that a model spells out, and puts the fused op in its place.

The pattern is ``softmax(logits) @ value``, where the logits are a product that is scaled, added to
and filled with huge negative numbers, in any order. Dropout may follow the softmax, and so may the
zeros that exporters give a query that sees no key. Whoever else reads the weights still gets them.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from kelpdist import ops
from kelpdist.graph import shapes
from kelpdist.graph.tensor import Tensor
from kelpdist.importing import channels, known

# What is added to a score to mask it is at most this.
MASKED = -1e4
# Of the ops between the product and the softmax.
_MOST_STEPS = 6


class _Logits(NamedTuple):
    """``scale * query @ transposed_key + bias``"""

    query: Tensor
    transposed_key: Tensor
    scale: float = 1.0
    bias: Tensor | None = None


def fused_attention(
    weights: Tensor, value: Tensor, dropout: dict[str, Any] | None = None
) -> Tensor | None:
    """``weights @ value``, or ``None`` if that is no attention.

    ``dropout`` has the op's arguments for one that the caller has taken off the weights.
    """
    if dropout is None:
        weights, dropout = _before_dropout(weights)
    weights = _before_zeros(weights)
    if weights.primitive.name != "softmax" or weights.attrs["axis"] != -1 or not weights.shape:
        return None
    if (found := _as_logits(weights.inputs[1], _MOST_STEPS)) is None:
        return None
    query, key, scale, bias = found
    if not all(x.shape and x.ndim == weights.ndim in (3, 4) for x in (query, key, value)):
        return None

    # Sizes that the model leaves open may turn out to be 1, and broadcast.
    axes = range(-weights.ndim, -2)
    leading = [_common_size(axis, query, key, value, bias) for axis in axes]
    key = channels.moved(key, -1, -2)
    steps = _common_size(-2, query, bias), *[known.size(value, -2)] * 2
    query, key, value = (
        _by_step(ops.broadcast_to(x, [*leading, length, known.size(x, -1)]))
        for x, length in zip((query, key, value), steps, strict=True)
    )
    if bias is not None and bias.ndim == weights.ndim == 3:
        bias = ops.expand_dims(bias, 1)
    y = ops.dot_product_attention(query, key, value, bias, scale=scale, **dropout)
    return ops.transpose(y, (0, 2, 1, 3)) if weights.ndim == 4 else ops.squeeze(y, 2)


def _by_step(x: Tensor) -> Tensor:
    """As (batch, steps, heads, features). With three axes, each head is a row of its own."""
    return channels.moved(x, 1, 2) if x.ndim == 4 else ops.expand_dims(x, 2)


def _operands(x: Tensor, name: str) -> Sequence[Tensor]:
    return x.inputs if x.primitive.name == name else ()


def _is_scalar(x: Tensor) -> bool:
    return x.shape is not None and shapes.element_count(x.shape) == 1


def _number(x: Tensor) -> float | None:
    value = known.value_of(x) if _is_scalar(x) else None
    return None if value is None else float(value.item())


def _before_dropout(weights: Tensor) -> tuple[Tensor, dict[str, Any]]:
    """Undoes the converter of Dropout, and gives the op's arguments for it."""
    if not (choice := _operands(weights, "where")):
        return weights, {}
    training, dropped, undropped = choice
    # From the dropped weights to the mask, the comparison, the draws and their key.
    path = ("where", 0), ("where", 1), ("greater_equal", 0), ("identity", 0), ("uniform", 0)
    found = [dropped]
    for name, position in path:
        if not (operands := _operands(found[-1], name)):
            return weights, {}
        found.append(operands[position])
    _, kept, comparison, *_, key = found
    if kept.inputs[0] is not training or not training.shape == comparison.inputs[1].shape == ():
        return weights, {}
    rate = ops.where(training, comparison.inputs[1], 0)
    return undropped, {"dropout": rate, "seed": key.attrs["seed"]}


def _before_zeros(weights: Tensor) -> Tensor:
    match _operands(weights, "where"):
        case blind, zero, softmax if _number(zero) == 0 and _operands(softmax, "softmax"):
            if softmax in _operands(blind, "is_nan"):
                return softmax
            match _operands(blind, "equal"):
                case top, lowest if _number(lowest) == -math.inf:
                    is_of_logits = softmax.inputs[1] in _operands(top, "reduce_max")
                    if is_of_logits and top.attrs in _along_keys(softmax.ndim):
                        return softmax
    return weights


def _along_keys(ndim: int) -> list[dict[str, Any]]:
    return [{"axes": (axis,), "keepdims": True} for axis in (-1, ndim - 1)]


def _as_logits(x: Tensor, steps: int) -> _Logits | None:
    kind = x.primitive.name
    if kind == "matmul":
        (query, first), (key, second) = map(_before_scaling, x.inputs)
        found = _Logits(query, key)
        for factor in (*first, *second):
            found = _scaled(found, factor)
        return found if query.shape and key.shape else None
    if not steps or x.shape is None or kind not in ("add", "multiply", "divide", "where"):
        return None
    pair = x.inputs[-2:]
    for inner, other in [pair] if kind == "divide" else [pair, pair[::-1]]:
        if (before := _as_logits(inner, steps - 1)) is None:
            continue
        if kind == "add":
            return before._replace(bias=other if before.bias is None else before.bias + other)
        if kind != "where" and _is_scalar(other):
            return _scaled(before, other if kind == "multiply" else 1 / other)
        if kind == "where" and (fill := _number(other)) is not None and fill <= MASKED:
            return _filled(before, x.inputs[0] if inner is pair[0] else ~x.inputs[0], fill)
    return None


def _before_scaling(x: Tensor) -> tuple[Tensor, list[Tensor]]:
    pair = _operands(x, "multiply")
    if pair and _is_scalar(pair[1]) and pair[0].shape == x.shape:
        return pair[0], [pair[1]]
    return x, []


def _scaled(logits: _Logits, factor: Tensor) -> _Logits:
    if logits.bias is not None:
        logits = logits._replace(bias=logits.bias * factor)
    if (number := _number(factor)) is not None and math.isfinite(logits.scale * number):
        return logits._replace(scale=logits.scale * number)
    return logits._replace(query=logits.query * factor)


def _filled(logits: _Logits, visible: Tensor, fill: float) -> _Logits:
    """Adding so low a number is as good as filling with it, unless a query sees no key at all."""
    query = logits.query
    if math.isfinite(fill):  # Then its logits must be equal, and have no gradient.
        sees = ops.reduce_any(visible, -1, keepdims=True) if visible.ndim else visible
        query = ops.where(sees, query, 0)
    kept = ops.constant(0, query.dtype) if logits.bias is None else logits.bias
    return logits._replace(query=query, bias=ops.where(visible, kept, fill))


def _common_size(axis: int, *operands: Tensor | None) -> known.Size:
    """Of operands that broadcast along this axis, which counts from the end."""
    sizes = [known.size(x, axis) for x in operands if x is not None and x.ndim >= -axis]
    open_sizes = [size for size in sizes if isinstance(size, Tensor)]
    fixed = [size for size in sizes if not isinstance(size, Tensor) and size != 1]
    if fixed or not open_sizes:
        return fixed[0] if fixed else 1
    return functools.reduce(lambda a, b: ops.where(ops.equal(a, 1), b, a), open_sizes)
