"""Lowers attention and its gradients, which no back end runs as they are."""

from collections.abc import Container, Hashable

from kelpdist.compiler.computation import Computation
from kelpdist.graph.primitive import derived_from, with_operands
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import rewrite
from kelpdist.ops.attention import attention_gradient_p, attention_p
from kelpdist.ops.attention_plain import PlainAttention


def is_attention(node: Tensor) -> bool:
    return node.primitive is attention_p or node.primitive is attention_gradient_p


def lower_attention(step: Computation, only: Container[Tensor] | None = None) -> Computation:
    """An attention and its gradients share their work."""
    if not any(map(is_attention, step.nodes)):
        return step
    shared: dict[Hashable, PlainAttention] = {}

    def rule(node: Tensor, inputs: list[Tensor]) -> Tensor:
        if not is_attention(node) or (only is not None and node not in only):
            return node if tuple(inputs) == node.inputs else with_operands(node, tuple(inputs))
        operands = inputs if node.primitive is attention_p else inputs[1:]
        key = tuple(operands), node.attrs["roles"], node.attrs["scale"]
        with derived_from(node):
            if key not in shared:
                shared[key] = PlainAttention(*key)
            if node.primitive is attention_p:
                return shared[key].output
            return shared[key].gradient(inputs[0], node.attrs["of"])

    return step.with_outputs(rewrite(step.outputs, rule, {}))
