"""A graph as JSON, so that a saved model loads without the code that built it.

The names and attributes of the primitives that users' graphs hold are thereby part of the format.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from kelpdist import ops
from kelpdist.checkpoint.values import Decoder, Encoder
from kelpdist.errors import CheckpointError, UnsupportedError
from kelpdist.graph.graph import name_scope
from kelpdist.graph.primitive import PRIMITIVES
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import topological
from kelpdist.layers import phase
from kelpdist.memory.streaming import Source
from kelpdist.ops.debugging import debug_print_p
from kelpdist.ops.identity import identity_p
from kelpdist.ops.partitioned import GivenRows, PartitionedVariable
from kelpdist.ops.sources import batch_axis_of, placeholder_p
from kelpdist.ops.variables import Recipe


class GraphWriter(Encoder):
    """``inputs`` become placeholders, and ``flags`` the training flag of whoever loads it."""

    def __init__(self, inputs: Sequence[Tensor], flags: Sequence[Tensor]) -> None:
        super().__init__("constant")
        self.nodes: list[dict[str, Any]] = []
        self._inputs, self._flags = set(inputs), set(flags)
        self._numbers: dict[Tensor, int] = {}

    def encode(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return {"node": self._number(value)}
        if value is Ellipsis or callable(value):
            return {"special": "..." if value is Ellipsis else "function"}
        return super().encode(value)

    def _number(self, output: Tensor) -> int:
        if output not in self._numbers:
            for node in topological([output], self._inputs | self._flags | self._numbers.keys()):
                if node not in self._numbers:
                    entry = self._entry(node)
                    self._numbers[node] = len(self.nodes)
                    self.nodes.append(entry)
        return self._numbers[output]

    def _entry(self, node: Tensor) -> dict[str, Any]:
        if node in self._flags:
            return {"op": "training_flag"}
        primitive, inputs, attrs = node.primitive, node.inputs, node.attrs
        if node in self._inputs:
            attrs = {"shape": node.shape, "dtype": node.dtype, "batch_axis": batch_axis_of(node)}
            primitive, inputs = placeholder_p, ()
        elif primitive is debug_print_p:
            primitive, inputs, attrs = identity_p, inputs[:1], {}
        elif isinstance(node, ops.Variable):
            name = node.name if node.name not in self.arrays else f"{node.name}:{len(self.arrays)}"
            self.arrays[name] = node._streamed()
            state = {"trainable": node.trainable, "frozen": node.frozen} | node.attrs
            return {"op": "variable", "name": node.name, "array": name, **state}
        return {
            "op": primitive.name,
            "name": node.name,
            "inputs": [self._numbers[operand] for operand in inputs],
            "attrs": {name: self.encode(value) for name, value in attrs.items()},
        }


class GraphReader(Decoder):
    """Builds the nodes in the default graph."""

    def __init__(self, nodes: Sequence[Mapping[str, Any]], arrays: Mapping[str, Source]) -> None:
        super().__init__(arrays)
        self._nodes: list[Tensor] = []
        with name_scope(""):
            for entry in nodes:
                self._nodes.append(self._build(entry))

    def _build(self, entry: Mapping[str, Any]) -> Tensor:
        if entry["op"] == "training_flag":
            return ops.convert_to_tensor(phase.current())
        if entry["op"] == "variable":
            value = np.asarray(self.arrays[entry["array"]])
            uncopied = Recipe(value.shape, value.dtype, lambda: value)
            variable = (
                PartitionedVariable(GivenRows(value), entry["trainable"], name=entry["name"])
                if entry.get("partitioned")
                else ops.Variable(uncopied, entry["trainable"], name=entry["name"])
            )
            variable.frozen = entry.get("frozen", False)
            return variable
        if entry["op"] not in PRIMITIVES:
            raise CheckpointError(f"it uses the op {entry['op']!r}. Upgrade kelpdist")
        inputs = [self._nodes[number] for number in entry["inputs"]]
        attrs = {name: self.decode(value) for name, value in entry["attrs"].items()}
        return PRIMITIVES[entry["op"]](*inputs, name=entry["name"], **attrs)

    def decode(self, stored: Any) -> Any:
        match stored:
            case {"node": number}:
                return self._nodes[number]
            case {"special": name}:
                return {"...": Ellipsis, "function": _unsaved}[name]
        return super().decode(stored)


def _unsaved(*arguments: Any, **options: Any) -> NoReturn:
    raise UnsupportedError(
        "This needs a Python function, such as a custom gradient, and a saved model holds no "
        "code. Build the model with your own code, and call load_weights on the file."
    )
