"""Turns a graph into ONNX nodes. What depends on weights and constants alone is computed here."""

import math
from collections.abc import Mapping, Sequence

from onnx import helper

from kelpdist import ops
from kelpdist.errors import KelpError
from kelpdist.graph.dtypes import Array
from kelpdist.graph.graph import Graph
from kelpdist.graph.primitive import constant_p, derived_from, evaluate, is_constant
from kelpdist.graph.shapes import UnknownRank
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import topological
from kelpdist.onnx.exporting import arithmetic, arranging, attention, fourier, spatial
from kelpdist.onnx.exporting.builder import Builder, CannotExport, Rule, Value, described
from kelpdist.ops import scanning
from kelpdist.ops.attention import attention_gradient_p
from kelpdist.ops.averages import is_learning_p, learning_now
from kelpdist.ops.random import random_key_p
from kelpdist.ops.variables import assign_p

# Larger results are left to the runtime, or a tied and transposed table would be stored twice.
_MOST_FOLDED = 2**20
_PASSING = (
    *("identity", "stop_gradient", "ensure_shape", "ensure_same_shape", "checked_labels"),
    *("placeholder_with_default", "track_average", "custom_output", "debug_print", "standardize"),
    "checked_indices",
)
RULES: dict[str, Rule] = {
    **dict.fromkeys(_PASSING, lambda node, x, *others: x),
    **arithmetic.RULES,
    **arranging.RULES,
    **attention.RULES,
    **fourier.RULES,
    **spatial.RULES,
}


def translate(
    builder: Builder, outputs: Sequence[Tensor], given: Mapping[Tensor, Value]
) -> list[Value]:
    values = dict(given)
    nodes = [node for node in topological(outputs, given) if node not in given]
    for node in nodes:
        builder.label = node.name
        if node.primitive is scanning.scan_p:
            readers = [each for each in nodes if node in each.inputs]
            values |= _loop(builder, node, [values[x] for x in node.inputs], readers)
        elif node.primitive is attention_gradient_p:
            composed, inputs = attention.composed_gradient(node, [values[x] for x in node.inputs])
            (values[node],) = translate(builder, [composed], inputs)
        elif node not in values:
            values[node] = _value_of(builder, node, [values[x] for x in node.inputs])
    return [values[output] for output in outputs]


def _value_of(builder: Builder, node: Tensor, operands: list[Value]) -> Value:
    kind = node.primitive.name
    if isinstance(node, ops.Variable):
        return builder.constant(node.numpy(), name=node.name)
    if is_constant(node):
        return builder.constant(node.attrs["value"])
    if node.primitive is is_learning_p:
        return builder.constant(learning_now(node.inputs))
    if node.primitive is random_key_p:  # The draw that reads it is refused.
        return builder.fresh(node.dtype)
    try:
        # Attention's rule knows whether its dropout is on.
        if kind != "attention" and any(x.primitive is random_key_p for x in node.inputs):
            raise CannotExport("draws random numbers outside of training")
        if node.primitive is assign_p:
            raise CannotExport("changes a variable, and an ONNX file has no state")
        if kind not in _PASSING and (array := _folded(node, operands)) is not None:
            return builder.constant(array, name=node.name)
        if kind not in RULES:
            raise CannotExport("has no counterpart in ONNX")
        return RULES[kind](node, *operands).cast(node.dtype)
    except CannotExport as reason:
        return builder.refused(node, str(reason), operands)
    except UnknownRank:
        return builder.refused(node, "has an operand with an unknown number of axes", operands)


def _folded(node: Tensor, operands: list[Value]) -> Array | None:
    if not operands or any(x.array is None for x in operands):
        return None
    try:
        with derived_from(node):
            bound = node.primitive(*(constant_p(value=x.array) for x in operands), **node.attrs)
        return evaluate(bound) if math.prod(bound.dims) <= _MOST_FOLDED else None
    except KelpError:  # It may lie in a branch that is not taken.
        return None


def _loop(
    builder: Builder, loop: Tensor, operands: list[Value], readers: Sequence[Tensor]
) -> dict[Tensor, Value]:
    """One Scan node, so that the length stays open. Returns the values of the loop's readers."""
    sequences, states, fixed = scanning.operands_of(loop)
    first, last = len(sequences), len(sequences) + len(states)
    with Graph().as_default():  # Exporting leaves no trace in the user's graph.
        stand_ins = [x if is_constant(x) else scanning.stand_in(x) for x in fixed]
        cell = scanning.open_cell(loop, stand_ins)
    stacked = [each for each in readers if each.primitive is scanning.all_steps_p]
    results = [
        cell[at] for at in (*loop.attrs["next_states"], *(y.attrs["value"] for y in stacked))
    ]

    with builder.subgraph():
        arguments = [builder.fresh(x.dtype) for x in cell[:last]]
        given = dict(zip(cell, [*arguments, *operands[last:]], strict=False))
        ends = [y.op("Identity") for y in translate(builder, results, given)]
        inner = builder.needed_for(ends)
    builder.label = loop.name
    inputs = [
        described(arguments[at], cell[at].shape) for at in (*range(first, last), *range(first))
    ]
    body = helper.make_graph(inner.nodes, loop.name, inputs, [described(y, None) for y in ends])
    backwards = int(loop.attrs["reverse"])
    outputs = builder.node(
        "Scan",
        [*operands[first:last], *operands[:first]],
        [y.dtype for y in ends],
        inner,
        body=body,
        num_scan_inputs=first,
        scan_input_directions=[backwards] * first,
        scan_output_directions=[backwards] * len(stacked) or None,
    )
    finals = {y: outputs[y.attrs["index"]] for y in readers if y not in stacked}
    return finals | dict(zip(stacked, outputs[len(states) :], strict=True))
