"""Rebuilds the part of the graph that a run needs, with every size known.

Rebuilding a node also lowers it, so only primitives that back ends have are left, and loops are
opened (see ``ops/loops.py``).
"""

from collections.abc import Collection, Mapping

from kelpdist.compiler.computation import Computation, input_p
from kelpdist.errors import ShapeError
from kelpdist.graph import dtypes
from kelpdist.graph.dtypes import Array
from kelpdist.graph.primitive import constant_p, derived_from
from kelpdist.graph.shapes import Dims
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import rewrite, topological
from kelpdist.ops.random import random_key_p, stream_offset
from kelpdist.ops.sources import batch_axis_of


def specialize(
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
