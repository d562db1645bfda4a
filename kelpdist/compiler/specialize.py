"""Bind: rebuild what a run needs with every size known, in the primitives that back ends have."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from kelpdist import ops
from kelpdist.errors import ShapeError
from kelpdist.graph import dtypes
from kelpdist.graph.dtypes import Array
from kelpdist.graph.primitive import Primitive, constant_p, derived_from
from kelpdist.graph.shapes import Dims
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import rewrite, topological
from kelpdist.ops.random import random_key_p, stream_offset
from kelpdist.ops.sources import batch_axis_of
from kelpdist.ops.static import shape_p

# A value that each step is handed. Its `source` is the fed tensor, or None for the random key.
input_p = Primitive("input", shape=lambda shape, **_: shape, dtype=lambda dtype, **_: dtype)


@dataclass(frozen=True)
class Computation:
    """What one step returns, and the new values of the variables that it changes."""

    results: Sequence[Tensor]
    updates: Mapping[ops.Variable, Tensor]
    # Whether one rank alone may fail after the last collective. All then meet before they commit.
    may_fail_late: bool = False

    @property
    def outputs(self) -> list[Tensor]:
        return [*self.updates.values(), *self.results]

    def with_outputs(self, outputs: Sequence[Tensor]) -> "Computation":
        count = len(self.updates)
        updates = dict(zip(self.updates, outputs[:count], strict=True))
        return replace(self, results=outputs[count:], updates=updates)


def static_feeds(nodes: Sequence[Tensor], fed: Collection[Tensor]) -> set[Tensor]:
    """The fed tensors whose values are part of a plan: flags, and whatever decides a shape."""
    decisive: set[Tensor] = set()
    for node in reversed(nodes):
        if node in fed:
            continue
        if node in decisive and node.primitive is not shape_p:
            decisive.update(node.inputs)
        elif node.primitive.static_from is not None:
            decisive.update(node.inputs[node.primitive.static_from :])
    return {x for x in fed if x in decisive or (x.dtype == dtypes.BOOL and x.shape in ((), None))}


def bind(
    computation: Computation, shapes: Mapping[Tensor, Dims], values: Mapping[Tensor, Array]
) -> Computation:
    """Specialize to the feeds' ``shapes``, and to the ``values`` of static feeds and constants."""
    done: dict[Tensor, Tensor] = {}
    for fed, shape in shapes.items():
        with derived_from(fed):
            done[fed] = input_p(shape=shape, dtype=fed.dtype, source=fed, axis=batch_axis_of(fed))
    for node, value in values.items():
        with derived_from(node):
            done[node] = constant_p(value=value)
    done.update(_random_keys(computation, shapes))

    def rebuild(node: Tensor, operands: list[Tensor]) -> Tensor:
        with derived_from(node):
            return node.primitive(*operands, **node.attrs) if operands else node

    try:
        return computation.with_outputs(rewrite(computation.outputs, rebuild, done))
    except ShapeError as error:
        feeds = ", ".join(f"'{fed.name}' {shape}" for fed, shape in shapes.items())
        raise ShapeError(f"{error} The feeds were: {feeds}." if feeds else str(error)) from None


def _random_keys(computation: Computation, fed: Collection[Tensor]) -> dict[Tensor, Tensor]:
    # The updates come first in this order, so whatever else is fetched, training draws the same.
    keys = [n for n in topological(computation.outputs, fed) if n.primitive is random_key_p]
    if not keys:
        return {}
    with derived_from(keys[0]):
        run_key = input_p(shape=(), dtype=dtypes.INT64, source=None, axis=None)
        return {key: run_key + stream_offset(key, ordinal) for ordinal, key in enumerate(keys)}
