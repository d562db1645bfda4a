"""Reads from a loss's graph what it adds up, and whether each term is a sum or a mean of rows."""

import itertools
import operator
from collections.abc import Callable, Container
from typing import TypeAlias

from kelpdist.graph.primitive import is_constant
from kelpdist.graph.shapes import Shape
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import topological
from kelpdist.ops.sources import batch_axis_of, placeholder_p

# Repeating a batch n times multiplies each term of a value by a power of n. These are the
# exponents, or None where the graph does not tell.
Growth: TypeAlias = frozenset[int] | None
STEADY, SUMMED = frozenset([0]), frozenset([1])

_UNCHANGED = ("identity", "cast", "ensure_shape", "stop_gradient", "negative")
_ADDING = ("add", "add_n", "subtract")
# They stand for several results, so their own shape says nothing.
_BUNDLES = ("scan", "custom_gradient")


class Terms:
    def __init__(self, loss: Tensor) -> None:
        order = topological([loss])
        fed = [node for node in order if node.primitive is placeholder_p]
        # Beside a batch, a fed scalar is a setting. Without one, it may be the example itself.
        has_batch = any(batch_axis_of(node) is not None for node in fed)
        self._of_data = {node for node in fed if node.shape != () or not has_batch}
        self.growth: dict[Tensor, Growth] = {}
        for node in order:
            if node in self._of_data:
                self.growth[node] = STEADY if is_open(node) and batch_axis_of(node) == 0 else None
            elif self._of_data.isdisjoint(node.inputs):
                self.growth[node] = STEADY
            else:
                self._of_data.add(node)
                self.growth[node] = self._growth_of(node)

    def reads_data(self, node: Tensor) -> bool:
        return node in self._of_data

    def addends(self, total: Tensor, kept: Container[Tensor] = ()) -> list[Tensor]:
        """The scalars that ``total`` adds up, without taking those in ``kept`` apart."""
        found, pending = [], [total]
        while pending:
            node = pending.pop()
            adds = node.primitive.name in ("add", "add_n", "identity", "cast", "reduce_sum")
            of_scalars = all(x.shape == () and x.dtype.kind == "f" for x in node.inputs)
            if adds and of_scalars and node not in kept and self.reads_data(node):
                pending += reversed(node.inputs)
            else:
                found.append(node)
        return found

    def divisors(self, mean: Tensor) -> list[Tensor]:
        """The counts and sums that the means over rows in a scalar divide by."""
        rows = {node for node in self.growth if is_open(node)}
        after_rows = (node for node in topological([mean], rows) if node not in rows)
        found = (node.inputs[1] for node in after_rows if node.primitive.name == "divide")
        return [unguarded(x) for x in found if self.growth[x] == SUMMED and x.shape == ()]

    def counts_rows(self, node: Tensor) -> bool:
        """Whether it is a fixed multiple of the number of rows, in any batch."""
        fed = (x for x in topological([node]) if x.primitive is placeholder_p)
        same_rows = all(x.shape is not None and None not in x.shape[1:] for x in fed)
        return same_rows and growth_of_size(_uncast(node)) == SUMMED

    def contradicts(self, mean: Tensor, weight: Tensor) -> bool:
        """Whether one of a mean's divisors is a sum and ``weight`` a size, or the other way."""
        kinds = {_uncast(x).primitive.name for x in (weight, *self.divisors(mean))}
        return "reduce_sum" in kinds and not kinds.isdisjoint(("count", "index"))

    def _growth_of(self, node: Tensor) -> Growth:
        kind, operands = node.primitive.name, node.inputs[: node.primitive.static_from]
        if kind == "debug_print":
            return self.growth[operands[0]]
        if (size := growth_of_size(node)) is not NotImplemented:
            return size
        known = [growth for x in operands if (growth := self.growth[x]) is not None]
        if len(known) < len(operands) or node.shape is None:
            return None
        if kind == "reduce_sum":
            return _combined(operator.add, known[0], _over(operands[0].shape, node.attrs["axes"]))
        if any(map(is_open, operands)) and not is_open(node) and kind not in _BUNDLES:
            return None
        if kind in ("multiply", "divide"):
            return _combined(operator.add if kind == "multiply" else operator.sub, *known)
        if kind in _UNCHANGED + _ADDING:
            return frozenset().union(*known)
        if unguarded(node) is not node:
            return known[-1]
        return STEADY if node.dtype.kind == "b" or all(g == STEADY for g in known) else None


def is_open(node: Tensor) -> bool:
    return node.shape is not None and None in node.shape


def _uncast(node: Tensor) -> Tensor:
    while node.primitive.name == "cast":
        node = node.inputs[0]
    return node


def unguarded(node: Tensor) -> Tensor:
    """``x``, from the guard against a division by zero that is ``where(equal(x, 0), 1, x)``."""
    if node.primitive.name == "where" and is_constant(node.inputs[1]):
        condition, _, x = node.inputs
        if condition.primitive.name == "equal" and condition.inputs[0] is x:
            return x
    return node


def growth_of_size(node: Tensor) -> Growth:
    """``NotImplemented`` for a node that is no count and no entry of a shape."""
    if node.primitive.name == "shape":
        return None
    if not node.inputs or node.inputs[0].primitive.name != "shape":
        return NotImplemented
    shape = node.inputs[0].inputs[0].shape
    if node.primitive.name == "count":
        return _over(shape, node.attrs["axes"])
    if node.primitive.name == "index" and all(isinstance(e, int) for e in node.attrs["key"]):
        return _over(shape, node.attrs["key"])
    return NotImplemented


def _over(shape: Shape | None, axes: tuple[int, ...] | None) -> Growth:
    """How the number of elements along these axes grows."""
    if shape is None:
        return None
    open_axes = {axis for axis, size in enumerate(shape) if size is None}
    taken = open_axes if axes is None else open_axes & {axis % len(shape) for axis in axes}
    if taken and taken == open_axes:
        return SUMMED
    # Another open axis that is left, such as a sequence's, would later pass for the batch.
    return None if 0 in taken else STEADY


def _combined(combine: Callable[[int, int], int], a: Growth, b: Growth) -> Growth:
    if a is None or b is None:
        return None
    return frozenset(itertools.starmap(combine, itertools.product(a, b)))
