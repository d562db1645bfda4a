"""What goes into a layer's call and what comes out, as nested lists and dicts of tensors."""

import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

from kelpdist import nesting, ops
from kelpdist.errors import GraphError
from kelpdist.graph.graph import Graph
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import made_since, topological
from kelpdist.ops.variables import assign_p

T = TypeVar("T")


class Reference(Generic[T]):
    """How a graph holds a layer. If weakly, the layer's finalizer must call ``keep``."""

    def __init__(self, layer: T, is_weak: bool = False) -> None:
        self._held: Any = weakref.ref(layer) if is_weak else layer

    def get(self) -> T:
        return cast(T, self._held() if isinstance(self._held, weakref.ref) else self._held)

    def keep(self, layer: T) -> None:
        self._held = layer

    def __getstate__(self) -> dict[str, T]:
        return {"_held": self.get()}


def apart_from(inputs: list[Tensor], outputs: Any) -> Any:
    """A layer that passes an input on still gets a node, by which a ``Model`` can find it."""
    leaves = nesting.leaves(outputs)
    own = (ops.identity(y) if any(y is x for x in inputs) else y for y in leaves)
    return nesting.rebuild(outputs, own)


def shapes_of(values: Any) -> Any:
    return nesting.rebuild(values, (getattr(x, "shape", None) for x in nesting.leaves(values)))


def is_numbers(value: Any) -> bool:
    """A list of numbers is one input. A list of tensors or arrays is several."""
    return not any(hasattr(leaf, "shape") for leaf in nesting.leaves(value))


def refuse_idle_assignments(graph: Graph, first_node: int, reachable: Callable[[], Any]) -> None:
    """Keras runs an assignment where it stands. Here it runs only if something fetches it."""
    made = made_since(graph, first_node)
    if assignments := {node for node in made if node.primitive is assign_p}:
        used = topological(y for y in nesting.leaves(reachable()) if isinstance(y, Tensor))
        for idle in assignments.difference(used):
            raise GraphError(
                f"The assignment {idle.label} would never run, as no output of the layer depends "
                "on it. Compute an output from its result; or, to set a weight now, use set_value."
            )
