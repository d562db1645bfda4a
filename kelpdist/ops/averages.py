"""Moving averages that keep themselves up to date, with no op for the user to fetch."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kelpdist.graph import dtypes, shapes
from kelpdist.graph.dtypes import Array
from kelpdist.graph.graph import name_scope
from kelpdist.graph.primitive import Primitive, constant_p, derived_from
from kelpdist.graph.shapes import Shape
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.graph.traversal import topological
from kelpdist.ops.logic import cast, where
from kelpdist.ops.sources import convert_to_tensor
from kelpdist.ops.variables import Variable


def _tracked_shape(value: Tensor, average: Tensor, when: Tensor, **_: Any) -> Shape:
    return shapes.merge(value.sizes, average.sizes)


# The specialized form. Its `call` keeps two calls with equal operands from being merged.
observed_p = Primitive("observed", _tracked_shape, compute=lambda value, *_, **__: value)
track_average_p = Primitive(
    "track_average",
    shape=_tracked_shape,
    gradient=lambda g, node, position: None if position else g,
    lower=lambda node: observed_p(*node.inputs, call=node.name),
)


def track_average(
    value: Tensor, average: Variable, momentum: float, when: TensorLike = True
) -> Tensor:
    """``value`` itself. A run that computes it, with ``when`` true, ends by setting ``average``
    to ``momentum * average + (1 - momentum) * value``.
    """
    return track_average_p(value, average, convert_to_tensor(when), momentum=momentum)


def tracked_statistics(results: Sequence[Tensor]) -> list[Tensor]:
    """What a run of these adds to moving averages, in their types, where it may overflow."""
    statistics = []
    for node in topological(results):
        if node.primitive is track_average_p:
            value, average, when = node.inputs
            with derived_from(node, specialized=False), name_scope(f"{node.name}/"):
                statistics.append(cast(where(when, value, 0), average.dtype))
    return statistics


def learning_now(operands: Sequence[Tensor]) -> Array:
    (average,) = operands
    return np.array(not (isinstance(average, Variable) and average.frozen))


is_learning_p = Primitive(
    "is_learning",
    shape=lambda average: (),
    dtype=lambda average: dtypes.BOOL,
    lower=lambda node: constant_p(value=learning_now(node.inputs)),
)


def is_learning(average: Variable) -> Tensor:
    """False if the layer that owns it is frozen when a session first meets the fetches.

    Python's ``if`` would not do, as models are built first and frozen afterwards.
    """
    return is_learning_p(average)


def in_call_order(nodes: Sequence[Tensor]) -> list[Tensor]:
    """The ``track_average`` nodes among these, in the order in which they were made."""
    tracked = {node for node in nodes if node.primitive is track_average_p}
    made = next(iter(tracked)).graph.tensors.values() if tracked else ()
    return [node for node in made if node in tracked]
