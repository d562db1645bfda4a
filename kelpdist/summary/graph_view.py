"""Describes a graph as a ``GraphDef``, for TensorBoard to draw. It cannot be run from that."""

import re
from typing import Any

import numpy as np

from kelpdist.graph.graph import Graph
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import topological
from kelpdist.ops.effects import NO_ARRAY
from kelpdist.summary.library import tensorboardx
from kelpdist.summary.nodes import summary_op

# TensorBoard draws these in a way of their own, and knows them by TensorFlow's names.
_OPS = {"constant": "Const", "variable": "VariableV2", "group": "NoOp", "initialize": "NoOp"}
_TYPES = {"float32": "DT_FLOAT", "float64": "DT_DOUBLE"}
_LARGEST_SHOWN_ARRAY = 16


def graph_def(graph: Graph) -> bytes:
    # A graph may use constants that were made in another, and are not in its register.
    names = _names(topological(graph.tensors.values()))
    message = tensorboardx("proto.graph_pb2").GraphDef(versions={"producer": 22})
    for node, name in names.items():
        op = summary_op(node) or _OPS.get(node.primitive.name) or _camel_case(node.primitive.name)
        control = "^" if op == "NoOp" else ""
        inputs = [control + names[operand] for operand in node.inputs]
        message.node.add(name=name, op=op, input=inputs, attr=_attributes(node))
    return message.SerializeToString(deterministic=True)


def _names(nodes: list[Tensor]) -> dict[Tensor, str]:
    """Unique, and without the signs that have a meaning in a list of inputs."""
    owners: dict[str, Tensor] = {}
    for node in nodes:
        name = re.sub(r"[:^]", "_", node.name)
        while owners.setdefault(name, node) is not node:
            name += "_"
    return {node: name for name, node in owners.items()}


def _camel_case(name: str) -> str:
    return name.title().replace("_", "")


def _attributes(node: Tensor) -> dict[str, Any]:
    texts = {key: _text(value) for key, value in node.attrs.items() if not callable(value)}
    attributes: dict[str, Any] = {
        key: {"s": text.encode(errors="replace")}
        for key, text in {**texts, "made_at": str(node.site)}.items()
    }
    if node.dtype != NO_ARRAY:
        sizes = [{"size": -1 if size is None else size} for size in node.shape or ()]
        shape = {"dim": sizes, "unknown_rank": node.shape is None}
        attributes["_output_shapes"] = {"list": {"shape": [shape]}}
        attributes["dtype"] = {"type": _TYPES.get(node.dtype.name, f"DT_{node.dtype.name.upper()}")}
    return attributes


def _text(value: Any) -> str:
    if isinstance(value, np.ndarray) and value.size > _LARGEST_SHOWN_ARRAY:
        return f"{value.size} values"
    return str(value)
