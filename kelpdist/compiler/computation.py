"""What the compiler's first passes work on: a graph's outputs, and the variables that it sets."""

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from kelpdist import ops
from kelpdist.compiler.outlined_loops import with_bodies
from kelpdist.graph import dtypes
from kelpdist.graph.primitive import Primitive
from kelpdist.graph.regions import ForwardPass
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import topological
from kelpdist.ops.static import shape_p

# A value that each step is handed. Its `source` is the fed tensor, or None for the random key.
input_p = Primitive("input", shape=lambda shape, **_: shape, dtype=lambda dtype, **_: dtype)


@dataclass(frozen=True)
class Computation:
    """What one step returns, and the new values of the variables that it changes."""

    results: Sequence[Tensor]
    updates: Mapping[ops.Variable, Tensor]
    # Whether a single rank can fail after the last collective. If so, the ranks check with each
    # other once more before they change any variable.
    may_fail_late: bool = False
    forward: ForwardPass = field(default_factory=dict)  # Only where `kd.recompute` needs it.

    @property
    def outputs(self) -> list[Tensor]:
        return [*self.updates.values(), *self.results]

    @functools.cached_property
    def nodes(self) -> Sequence[Tensor]:
        """All that the outputs depend on, operands first."""
        return topological(self.outputs)

    @functools.cached_property
    def primitives(self) -> set[Primitive]:
        return {node.primitive for node in with_bodies(self.nodes)}

    @functools.cached_property
    def is_random(self) -> bool:
        return any(x.primitive is input_p and x.attrs["source"] is None for x in self.nodes)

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
