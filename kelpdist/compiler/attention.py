"""Lowers attention and its gradients: to two fused kernels, or else to a composition of other ops.

A kernel has several results, which lie end to end in one flat value. No sharding rule could cut
that, so fusing waits until each rank has its own rows.
"""

import functools
import math
from collections.abc import Collection, Container, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from kelpdist.compiler.computation import Computation
from kelpdist.compiler.plan import View
from kelpdist.graph.primitive import Primitive, derived_from, with_operands
from kelpdist.graph.shapes import Dims
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import rewrite
from kelpdist.ops.attention import BIAS, attention_gradient_p, attention_p
from kelpdist.ops.attention_plain import PlainAttention, past_and_new
from kelpdist.ops.reshaping import reshape_p
from kelpdist.ops.windows import narrow

_FIRST = "query", "key", "value"
# By the position of the operand that it is the gradient of.
_GRADIENTS = "d_query", "d_key", "d_value", "d_bias"
# These have the steps on their second axis. The others have the heads there, or no axes.
_STEPS_FIRST = {*_FIRST, *_GRADIENTS[:3], "past_key", "past_value", "output", "d_output"}


class Sizes(NamedTuple):
    rows: int
    queries: int
    keys: int
    heads: int
    key_heads: int
    width: int
    value_width: int

    @classmethod
    def of(cls, shapes: Mapping[str, Dims]) -> "Sizes":
        """From the operands' shapes, by their ``operand_names``."""
        query, key, value = shapes["query"], shapes["key"], shapes["value"]
        rows = next((x[0] for x in (query, key) if x[0] != 1), value[0])
        keys = key[1] + shapes["past_key"][1] if "past_key" in shapes else key[1]
        return cls(rows, query[1], keys, query[2], key[2], query[3], value[3])


class Part(NamedTuple):
    start: int
    shape: Dims


def _end_to_end(**shapes: Dims) -> dict[str, Part]:
    parts, start = {}, 0
    for name, shape in shapes.items():
        parts[name] = Part(start, shape)
        start += math.prod(shape)
    return parts


def forward_parts(s: Sizes) -> dict[str, Part]:
    """Besides the output, each query's largest logit and its weight, for the backward pass."""
    output, each_query = (
        (s.rows, s.queries, s.heads, s.value_width),
        (s.rows, s.heads, s.queries, 1),
    )
    return _end_to_end(output=output, tops=each_query, shares=each_query)


def backward_parts(s: Sizes, bias_rows: int) -> dict[str, Part]:
    """The bias has a row for each query, or one for all. With 0, it gets no gradient."""
    return _end_to_end(
        d_query=(s.rows, s.queries, s.heads, s.width),
        d_key=(s.rows, s.keys, s.key_heads, s.width),
        d_value=(s.rows, s.keys, s.key_heads, s.value_width),
        **({"d_bias": (s.rows, s.heads, bias_rows, s.keys)} if bias_rows else {}),
    )


def _sizes(operands: Sequence[Tensor], roles: Sequence[str]) -> Sizes:
    return Sizes.of({name: x.dims for name, x in zip((*_FIRST, *roles), operands, strict=True)})


def _flat(parts: dict[str, Part]) -> Dims:
    return (sum(math.prod(part.shape) for part in parts.values()),)


def _forward_shape(*operands: Tensor, roles: Sequence[str], **_: Any) -> Dims:
    return _flat(forward_parts(_sizes(operands, roles)))


def _backward_shape(*operands: Tensor, roles: Sequence[str], bias_rows: int, **_: Any) -> Dims:
    return _flat(backward_parts(_sizes(operands[2:], roles), bias_rows))


# It has two more roles than `attention_p`: `past_key` and `past_value` go before the key and value.
forward_p = Primitive("attention_forward", _forward_shape, takes_strides=True)
backward_p = Primitive("attention_backward", _backward_shape, takes_strides=True)

# For each primitive: the operands that stand before the query, and its number of products.
_KINDS: dict[Primitive, tuple[tuple[str, ...], int]] = {
    attention_p: ((), 2),
    attention_gradient_p: (("d_output",), 2),
    forward_p: ((), 2),
    backward_p: (("d_output", "forward"), 5),
}


def operand_names(node: Tensor) -> tuple[str, ...]:
    return *_KINDS[node.primitive][0], *_FIRST, *node.attrs["roles"]


def matrix_strides(name: str, view: View) -> list[int]:
    """Of a kernel's operand or result: by row, by head, down and across. A size of 1 broadcasts."""
    strides = [0 if n == 1 else stride for n, stride in zip(view.shape, view.strides, strict=True)]
    if name in _STEPS_FIRST:
        strides[1], strides[2] = strides[2], strides[1]
    return strides


def attention_multiplications(node: Tensor) -> int:
    """As if nothing were masked. For any other op, it is 0."""
    if node.primitive not in _KINDS:
        return 0
    leading, products = _KINDS[node.primitive]
    s = _sizes(node.inputs[len(leading) :], node.attrs["roles"])
    return products * s.rows * s.heads * s.queries * s.keys * (s.width + s.value_width) // 2


class _Fused:
    """The twin of ``PlainAttention``. ``biased`` are the gradients that must reach the bias."""

    def __init__(
        self,
        operands: Sequence[Tensor],
        roles: Sequence[str],
        scale: float | None,
        biased: Container[Tensor],
    ) -> None:
        self._operands, self._biased, self._sizes = operands, biased, _sizes(operands, roles)
        self._apply_backward = functools.partial(backward_p, roles=roles, scale=scale)
        self._backward: dict[Tensor, Tensor] = {}
        query, key, value, *others = operands
        keys, values = past_and_new(key), past_and_new(value)
        if keys and values and keys[0].dims[1] == values[0].dims[1]:  # Read a cache where it lies.
            operands = query, keys[1], values[1], *others, keys[0], values[0]
            roles = *roles, "past_key", "past_value"
        self._forward = forward_p(*operands, roles=roles, scale=scale)

    @property
    def output(self) -> Tensor:
        return _taken(self._forward, forward_parts(self._sizes)["output"])

    def gradient(self, g: Tensor, of: int) -> Tensor:
        bias_rows = self._operands[BIAS].dims[2] if g in self._biased else 0
        if g not in self._backward:
            inputs = g, self._forward, *self._operands
            self._backward[g] = self._apply_backward(*inputs, bias_rows=bias_rows)
        return _taken(self._backward[g], backward_parts(self._sizes, bias_rows)[_GRADIENTS[of]])


def _taken(whole: Tensor, part: Part) -> Tensor:
    return reshape_p(narrow(whole, 0, part.start, math.prod(part.shape)), shape=part.shape)


def _is_attention(node: Tensor) -> bool:
    return node.primitive is attention_p or node.primitive is attention_gradient_p


def lower_attention(step: Computation, fuses: bool) -> Computation:
    return _lowered(step, set(filter(_is_attention, step.nodes)), fuses)


def compose_attention(step: Computation, nodes: Collection[Tensor]) -> Computation:
    """The composition in place of these nodes, since it can be sharded along more axes."""
    return _lowered(step, set(filter(_is_attention, nodes)), fuses=False)


def _lowered(step: Computation, chosen: set[Tensor], fuses: bool) -> Computation:
    if not chosen:
        return step
    to_bias = {node.inputs[0] for node in chosen if node.attrs.get("of") == BIAS}
    biased: set[Tensor] = set()
    shared: dict[Hashable, _Fused | PlainAttention] = {}  # By an attention and its gradients.

    def rule(node: Tensor, inputs: list[Tensor]) -> Tensor:
        if node not in chosen:
            return node if tuple(inputs) == node.inputs else with_operands(node, tuple(inputs))
        operands = tuple(inputs if node.primitive is attention_p else inputs[1:])
        roles, scale = node.attrs["roles"], node.attrs["scale"]
        with derived_from(node):
            if (key := (operands, roles, scale)) not in shared:
                shared[key] = (
                    _Fused(operands, roles, scale, biased)
                    if fuses and 0 not in _sizes(operands, roles)
                    else PlainAttention(operands, roles, scale)
                )
            if node.primitive is attention_p:
                return shared[key].output
            if node.inputs[0] in to_bias:
                biased.add(inputs[0])
            return shared[key].gradient(inputs[0], node.attrs["of"])

    return step.with_outputs(rewrite(step.outputs, rule, {}))
