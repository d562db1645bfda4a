"""Attention as products and a softmax, which every runtime has, and many fuse again."""

import math

from kelpdist import ops
from kelpdist.graph.dtypes import INT64
from kelpdist.graph.graph import Graph
from kelpdist.graph.primitive import derived_from
from kelpdist.graph.tensor import Tensor
from kelpdist.onnx.exporting.builder import CannotExport, Rule, Size, Value
from kelpdist.ops.attention import DROPOUT_ROLES
from kelpdist.ops.attention_plain import PlainAttention


def _attention(node: Tensor, query: Value, key: Value, value: Value, *others: Value) -> Value:
    roles, scale = node.attrs["roles"], node.attrs["scale"]
    by_role = dict(zip(roles, others, strict=True))
    if _drops(by_role):
        raise CannotExport("draws random numbers outside of training")
    _, steps, heads, width = query.sizes(node.inputs[0].sizes)
    _, sources, key_heads, _ = key.sizes(node.inputs[1].sizes)
    if heads != key_heads:
        of_heads = _positions(key, heads) / (_scalar(key, heads) / _scalar(key, key_heads))
        key, value = (x.op("Gather", of_heads, axis=2) for x in (key, value))
    if scale is None:
        scale = (
            1 / width.cast(node.dtype).op("Sqrt")
            if isinstance(width, Value)
            else 1 / math.sqrt(width)
        )

    logits = (query * scale).transposed(0, 2, 1, 3).op("MatMul", key.transposed(0, 2, 3, 1))
    if "bias" in by_role:
        logits += by_role["bias"]
    masks = [x for x, role in zip(others, roles, strict=True) if role == "mask"]
    if "offset" in by_role:
        last_seen = _positions(query, steps).unsqueezed(1) + by_role["offset"]
        masks.append(~(_positions(key, sources) > last_seen))
    for mask in masks:
        logits = mask.where(logits, -math.inf)
    weights = logits.op("Softmax", axis=-1)
    if _may_see_nothing(by_role):
        top = logits.op("ReduceMax", logits.builder.vector([-1]))
        weights = top.equals(-math.inf).where(0, weights)
    return weights.op("MatMul", value.transposed(0, 2, 1, 3)).transposed(0, 2, 1, 3)


def composed_gradient(node: Tensor, operands: list[Value]) -> tuple[Tensor, dict[Tensor, Value]]:
    """An ``attention_gradient`` in other ops, and the values of their inputs."""
    roles = node.attrs["roles"]
    if not _drops(dict(zip(roles, operands[4:], strict=True))):
        roles = [role for role in roles if role not in DROPOUT_ROLES]
    with Graph().as_default(), derived_from(node, specialized=False):
        g, *others = inputs = [ops.placeholder(x.dtype, x.shape) for x in node.inputs]
        plain = PlainAttention(others[: 3 + len(roles)], roles, node.attrs["scale"])
        return plain.gradient(g, node.attrs["of"]), dict(zip(inputs, operands, strict=True))


def _drops(by_role: dict[str, Value]) -> bool:
    rate = by_role.get("rate")
    return rate is not None and (rate.array is None or bool(rate.array))


def _may_see_nothing(by_role: dict[str, Value]) -> bool:
    offset = by_role.get("offset")
    may_be_negative = offset is not None and (offset.array is None or (offset.array < 0).any())
    return bool(may_be_negative) or "bias" in by_role or "mask" in by_role


def _scalar(near: Value, size: Size) -> Value:
    return size if isinstance(size, Value) else near.builder.constant(size, INT64)


def _positions(near: Value, size: Size) -> Value:
    return _scalar(near, 0).op("Range", _scalar(near, size), _scalar(near, 1))


RULES: dict[str, Rule] = {"attention": _attention}
