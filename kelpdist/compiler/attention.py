"""Lowers attention and its gradients: to two fused kernels, or else to a composition of other ops.

A kernel has several results, which lie end to end in one flat value. No sharding rule could cut
that, so fusing waits until each rank has its own rows.
"""

import math
from collections.abc import Collection, Container, Hashable, Sequence
from typing import Any, NamedTuple

from kelpdist.compiler.computation import Computation
from kelpdist.graph.primitive import Primitive, derived_from, with_operands
from kelpdist.graph.shapes import Dims
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import rewrite
from kelpdist.ops.attention import BIAS, attention_gradient_p, attention_p
from kelpdist.ops.attention_plain import PlainAttention
from kelpdist.ops.reshaping import reshape_p
from kelpdist.ops.windows import narrow

# By the position of the operand that it is the gradient of.
_GRADIENTS = "d_query", "d_key", "d_value", "d_logits"


class Sizes(NamedTuple):
    rows: int
    queries: int
    keys: int
    heads: int
    key_heads: int
    width: int
    value_width: int

    @classmethod
    def of(cls, query: Dims, key: Dims, value: Dims) -> "Sizes":
        rows = next((x[0] for x in (query, key) if x[0] != 1), value[0])
        return cls(rows, query[1], key[1], query[2], key[2], query[3], value[3])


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


def backward_parts(s: Sizes, with_logits: bool) -> dict[str, Part]:
    return _end_to_end(
        d_query=(s.rows, s.queries, s.heads, s.width),
        d_key=(s.rows, s.keys, s.key_heads, s.width),
        d_value=(s.rows, s.keys, s.key_heads, s.value_width),
        **({"d_logits": (s.rows, s.heads, s.queries, s.keys)} if with_logits else {}),
    )


def _sizes(operands: Sequence[Tensor]) -> Sizes:
    return Sizes.of(*(x.dims for x in operands[:3]))


def _flat(parts: dict[str, Part]) -> Dims:
    return (sum(math.prod(part.shape) for part in parts.values()),)


def _backward_shape(
    g: Tensor, kept: Tensor, *operands: Tensor, with_logits: bool, **_: Any
) -> Dims:
    return _flat(backward_parts(_sizes(operands), with_logits))


# Both take the operands of `attention_p`. Before those, the second takes the output's gradient and
# the result of the first.
forward_p = Primitive(
    "attention_forward",
    shape=lambda *operands, **_: _flat(forward_parts(_sizes(operands))),
    takes_strides=True,
)
backward_p = Primitive("attention_backward", _backward_shape, takes_strides=True)


def is_attention(node: Tensor) -> bool:
    return node.primitive is attention_p or node.primitive is attention_gradient_p


def attention_multiplications(node: Tensor) -> int:
    """Of any primitive of attention, without masks; and 0 for any other op."""
    if (found := _WORK.get(node.primitive)) is None:
        return 0
    first, products = found
    s = _sizes(node.inputs[first:])
    return products * s.rows * s.heads * s.queries * s.keys * (s.width + s.value_width) // 2


# The position of the query, and the number of products.
_WORK = {attention_p: (0, 2), attention_gradient_p: (1, 2), forward_p: (0, 2), backward_p: (2, 5)}


class _Fused:
    """The twin of ``PlainAttention``. ``biased`` are the gradients that must reach the bias."""

    def __init__(self, operands: Sequence[Tensor], biased: Container[Tensor], **attrs: Any) -> None:
        self._operands, self._biased, self._attrs = operands, biased, attrs
        self._forward = forward_p(*operands, **attrs)
        self._backward: dict[Tensor, Tensor] = {}

    @property
    def output(self) -> Tensor:
        return _taken(self._forward, forward_parts(_sizes(self._operands))["output"])

    def gradient(self, g: Tensor, of: int) -> Tensor:
        with_logits = g in self._biased
        if g not in self._backward:
            inputs = g, self._forward, *self._operands
            self._backward[g] = backward_p(*inputs, with_logits=with_logits, **self._attrs)
        parts = backward_parts(_sizes(self._operands), with_logits)
        return _taken(self._backward[g], parts[_GRADIENTS[of]])


def _taken(whole: Tensor, part: Part) -> Tensor:
    return reshape_p(narrow(whole, 0, part.start, math.prod(part.shape)), shape=part.shape)


def lower_attention(step: Computation, fuses: bool) -> Computation:
    return _lowered(step, set(filter(is_attention, step.nodes)), fuses)


def compose_attention(step: Computation, nodes: Collection[Tensor]) -> Computation:
    """The composition in place of these nodes, since it can be sharded along more axes."""
    return _lowered(step, set(filter(is_attention, nodes)), fuses=False)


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
                    _Fused(operands, biased, roles=roles, scale=scale)
                    if fuses and 0 not in _sizes(operands)
                    else PlainAttention(operands, roles, scale)
                )
            if node.primitive is attention_p:
                return shared[key].output
            if node.inputs[0] in to_bias:
                biased.add(inputs[0])
            return shared[key].gradient(inputs[0], node.attrs["of"])

    return step.with_outputs(rewrite(step.outputs, rule, {}))
