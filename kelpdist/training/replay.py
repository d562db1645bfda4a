"""Computes a step op by op with numpy, and follows a NaN or an infinity back to its first op."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from kelpdist.compiler.computation import Computation, input_p
from kelpdist.graph.dtypes import Array
from kelpdist.graph.primitive import compute
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import topological
from kelpdist.ops import Variable
from kelpdist.ops.logic import where_p

_NAN = 2


class Element(NamedTuple):
    node: Tensor
    position: tuple[int, ...]
    is_nan: bool


class Replay:
    """Computes only what it is asked for, and keeps a value only while another op needs it."""

    def __init__(self, step: Computation, fed: Mapping[Tensor, Array], key: int) -> None:
        self._fed, self._key = fed, np.array(key, np.int64)
        self._readers = Counter([*step.results, *(x for node in step.nodes for x in node.inputs)])
        self._values: dict[Tensor, Array] = {}
        # For a node that is not finite: for each element 0, or 1 if infinite, or `_NAN`.
        self._marks: dict[Tensor, Array] = {}
        # For elementwise ops that chose such an element, or made one of finite numbers.
        self._conditions: dict[Tensor, Array] = {}
        self._operands: dict[Tensor, list[Array]] = {}

    def value_of(self, result: Tensor) -> Array:
        with np.errstate(all="ignore"):
            for node in topological([result], self._values):
                if node not in self._values:
                    self._compute(node)
        return self._values[result]

    def _compute(self, node: Tensor) -> None:
        operands = [self._values[x] for x in node.inputs]
        value: Array
        if node.primitive is input_p:
            value = self._key if node.attrs["source"] is None else self._fed[node.attrs["source"]]
        else:
            value = node.numpy() if isinstance(node, Variable) else compute(node, operands)
        if value.dtype.kind == "f":
            # As in the kernels, where a probability that underflows to 0 has an infinite logarithm.
            value = np.where(np.abs(value) < np.finfo(node.dtype).tiny, value * 0, value)
            if not np.isfinite(value).all():
                self._mark(node, value, operands)
        self._values[node] = value
        for operand in node.inputs:
            self._readers[operand] -= 1
            if not self._readers[operand]:
                del self._values[operand]

    def _mark(self, node: Tensor, value: Array, operands: list[Array]) -> None:
        self._marks[node] = np.asarray(np.isnan(value), np.int8) + ~np.isfinite(value)
        if node.primitive is where_p:
            self._conditions[node] = operands[0]
        elif node.primitive.expression is not None:
            is_new = ~np.isfinite(value)
            for operand in node.inputs:
                is_new = is_new & (self._marks.get(operand, 0) == 0)
            if is_new.any():
                self._operands[node] = operands

    def trail_to(self, result: Tensor) -> list[Element]:
        """From the first element that is not finite, each one's effect, up to one of ``result``.

        Going backwards passes over those that do no harm, such as a mask's, or one that a
        ``where`` leaves out. It is empty if the result is finite.
        """
        self.value_of(result)
        trail, element = [], self._worst(result)
        while element is not None:
            trail.append(element)
            causes = self._causes(element)
            element = max(causes, key=lambda cause: cause.is_nan, default=None)
        return trail[::-1]

    def _worst(self, node: Tensor) -> Element | None:
        if node not in self._marks:
            return None
        return self._at(node, np.unravel_index(self._marks[node].argmax(), node.dims))

    def _at(self, node: Tensor, index: tuple[Any, ...]) -> Element | None:
        index = _broadcast_back(index, node)
        mark = self._marks[node][index] if node in self._marks else 0
        return Element(node, index, bool(mark == _NAN)) if mark else None

    def _causes(self, element: Element) -> list[Element]:
        node, operands = element.node, element.node.inputs
        if node.primitive.expression is None:
            return list(filter(None, map(self._worst, operands)))
        if node.primitive is where_p:
            is_first = self._conditions[node][_broadcast_back(element.position, operands[0])]
            operands = (operands[1 if is_first else 2],)
        return list(filter(None, (self._at(x, element.position) for x in operands)))

    def operands_at(self, element: Element) -> list[float]:
        """The numbers from which an elementwise op made this element; none for other ops."""
        pairs = zip(element.node.inputs, self._operands.get(element.node, ()), strict=False)
        return [float(value[_broadcast_back(element.position, x)]) for x, value in pairs]


def _broadcast_back(index: tuple[Any, ...], operand: Tensor) -> tuple[int, ...]:
    own = index[len(index) - operand.ndim :]
    return tuple(int(at) if size > 1 else 0 for at, size in zip(own, operand.dims, strict=True))
