"""Tells a file's weights from its other stored tensors, which ONNX itself does not."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

import numpy as np
from onnx import GraphProto, NodeProto

from kelpdist import checks, ops
from kelpdist.errors import ArgumentError
from kelpdist.graph.dtypes import Array
from kelpdist.graph.graph import get_default_graph
from kelpdist.graph.tensor import Tensor
from kelpdist.importing.spelled_attention import MASKED
from kelpdist.onnx.importing import pytorch_notes
from kelpdist.onnx.importing.converters import CONVERTERS


def _all_nodes(graph: GraphProto) -> Iterator[NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _all_nodes(attribute.g)


class Uses:
    """Who reads each value of a graph."""

    def __init__(self, graph: GraphProto, trainable: Collection[str] | None) -> None:
        is_listed = isinstance(trainable, Collection) and not isinstance(trainable, str)
        if trainable is not None and not (is_listed and all(isinstance(n, str) for n in trainable)):
            raise ArgumentError(f"trainable is a list of initializers' names; got {trainable!r}.")
        self.chosen = frozenset(trainable or ())
        self._goes_by_use = trainable is None
        self._readers: defaultdict[str, list[tuple[NodeProto, int]]] = defaultdict(list)
        self._variables: dict[str, ops.Variable] = {}
        self._products: set[str] = set()
        self._results = {output.name for output in graph.output}
        for node in _all_nodes(graph):
            for at, name in enumerate(node.input):
                self._readers[name].append((node, at))
            if node.op_type == "MatMul":
                self._products.update(node.output)
            self._results.update(y.name for each in node.attribute for y in each.g.output)

    def is_read(self, name: str) -> bool:
        return bool(name) and (name in self._results or bool(self._readers[name]))

    def stored(self, name: str, value: Array) -> Tensor:
        """A trainable variable for a weight, and a constant for anything else."""
        if not self._is_weight(name, value):
            return ops.constant(value)
        readers = {(node.op_type, at) for node, at in self._readers[name]}
        if value.ndim == 4 and readers & {("Conv", 1), ("ConvTranspose", 1)}:
            # Held as the convolution reads it, which takes this transpose off again.
            self._variables[name] = ops.Variable(value.transpose(2, 3, 1, 0), name=name)
            return ops.transpose(self._variables[name], (3, 2, 0, 1))
        self._variables[name] = ops.Variable(value, name=name)
        return self._variables[name]

    def leave_warnings(self) -> None:
        """They are given when the weights are first trained, as predictions are right."""
        found = pytorch_notes.warnings_on_training(self._variables, self._readers)
        get_default_graph().collections["warnings on training"] += found

    def check_chosen(self, stored: Mapping[str, Array]) -> None:
        floats = [name for name, value in stored.items() if value.dtype.kind == "f"]
        if unknown := sorted(self.chosen.difference(floats)):
            raise ArgumentError(
                f"trainable names {unknown}, but the file has no such initializers of floats. "
                f"Constant folding renames them.{checks.suggestion(unknown[0], floats)}"
            )

    def _is_weight(self, name: str, value: Array) -> bool:
        if value.dtype.kind != "f":
            return False
        if not self._goes_by_use:
            return name in self.chosen
        if not value.size or not value.ndim:
            return False
        parts = set(self._parts(name))
        if "weight" in parts:
            return True
        return "data" in parts and value.size > 1 and not _is_mask(value)

    def _parts(self, name: str) -> Iterable[str]:
        """The parts that a value plays, there or after being rearranged."""
        waiting = [name]
        seen = set(waiting)
        while waiting:
            current = waiting.pop()
            for node, at in self._readers[current]:
                converter = CONVERTERS.get(node.op_type)
                if converter is None or at in (*converter.settings, *converter.statistics):
                    continue
                if node.op_type == "Identity" and current == name:
                    continue  # The copy is a stored tensor of its own.
                is_bias = node.op_type == "Add" and not self._products.isdisjoint(node.input)
                if at in converter.weights or (is_bias and self._is_bias_of(node, name)):
                    yield "weight"
                elif converter.moves:
                    waiting += set(node.output) - seen
                    seen.update(node.output)
                    if not self._results.isdisjoint(node.output):
                        yield "data"
                else:
                    yield "data"

    def _is_bias_of(self, addition: NodeProto, name: str) -> bool:
        """What is added to a product on its way into a softmax may be a mask instead."""
        after = {node.op_type for y in addition.output for node, _ in self._readers[y]}
        return name in addition.input and "Softmax" not in after


def _is_mask(value: Array) -> bool:
    """It holds zeros, and beside them only ones or only hugely negative numbers."""
    others = value[value != 0]
    if not np.isfinite(others).all():
        return True
    return 0 < others.size < value.size and bool((others == 1).all() or (others <= MASKED).all())
