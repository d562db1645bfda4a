"""Ops that a run must carry out whenever it needs certain others, as TensorFlow 1 has them."""

from collections.abc import Container, Sequence

from kelpdist.graph.graph import Graph
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import made_since, topological
from kelpdist.ops.effects import group_p
from kelpdist.ops.variables import initialize_p

_BLOCKS = "control blocks"


class ControlBlock:
    """Ties ``controls`` to the ops that are made from now until it is closed."""

    def __init__(self, graph: Graph, controls: Sequence[Tensor]) -> None:
        self._graph, self.controls, self._first = graph, controls, len(graph.tensors)
        self._closed: set[Tensor] | None = None
        graph.collections[_BLOCKS].append(self)

    @property
    def members(self) -> set[Tensor]:
        """Variables, their initializers, constants and placeholders wait for nothing."""
        if self._closed is not None:
            return self._closed
        made = made_since(self._graph, self._first)
        ops = (node for node in made if node.inputs or node.primitive is group_p)
        return {node for node in ops if node.primitive is not initialize_p}

    def close(self) -> None:
        self._closed = self.members


def open_blocks(graph: Graph) -> list[ControlBlock]:
    return [block for block in graph.collections.get(_BLOCKS, ()) if block._closed is None]


def with_controls(graph: Graph, fetches: Sequence[Tensor], fed: Container[Tensor]) -> list[Tensor]:
    """The fetches, and then all that must run with them."""
    roots, waiting = list(fetches), list(graph.collections.get(_BLOCKS, ()))
    while waiting:
        needed = {node for node in topological(roots, fed) if node not in fed}
        if not (due := [block for block in waiting if not needed.isdisjoint(block.members)]):
            break
        roots += [control for block in due for control in block.controls]
        waiting = [block for block in waiting if block not in due]
    return roots
