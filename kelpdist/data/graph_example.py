"""One graph of a data set. It is checked once, as it is made, and not again in each batch."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from kelpdist import checks
from kelpdist.errors import DataError
from kelpdist.graph import dtypes
from kelpdist.graph.dtypes import Array


class GraphExample:
    """One graph, such as a molecule, as a ``GraphPacker`` takes it. The names are Jraph's.

    Each argument becomes an attribute, with arrays for its values.

    Args:
        nodes: One or more features by name, each an array with a row for each node.
        senders: For each edge, the number of the node that it leaves, from 0.
        receivers: For each edge, the number of the node that it reaches.
        edges: Features by name, each an array with a row for each edge. If no graph of a batch
            has an edge, the empty arrays need their shape, as ``np.zeros((0, 3))`` has.
        globals: Numbers or arrays by name, which belong to the whole graph.
    """

    def __init__(
        self,
        nodes: Mapping[str, ArrayLike],
        senders: ArrayLike,
        receivers: ArrayLike,
        edges: Mapping[str, ArrayLike] | None = None,
        globals: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        self.nodes, self.edges = _features("nodes", nodes), _features("edges", edges)
        self.globals = _features("globals", globals)
        self._node_count = _length(self.nodes, "node")
        if not self._node_count:
            raise DataError("A graph needs one or more nodes, and a feature of them.")
        self._senders = _ends("senders", senders, self._node_count)
        self._receivers = _ends("receivers", receivers, self._node_count)
        _length({**self.edges, "senders": self._senders, "receivers": self._receivers}, "edge")

    @property
    def senders(self) -> Array:
        """The node that each edge leaves."""
        return self._senders

    @property
    def receivers(self) -> Array:
        """The node that each edge reaches."""
        return self._receivers

    def __repr__(self) -> str:
        names = [*self.nodes, *self.edges, *self.globals]
        return f"<GraphExample of {self._node_count} nodes and {len(self.senders)} edges: {names}>"


def _as_array(name: str, given: ArrayLike) -> Array:
    try:
        return np.asarray(checks.unmasked(given))
    except ValueError:
        raise DataError(f"The rows of a graph's '{name}' differ in length. Pad them.") from None


def _features(part: str, given: Mapping[str, ArrayLike] | None) -> dict[str, Array]:
    if given is not None and not isinstance(given, Mapping):
        raise DataError(
            f"A graph's {part} are a dict of features by name, such as {{'x': array}}, but got a "
            f"{type(given).__name__}."
        )
    arrays = {name: _as_array(name, each) for name, each in (given or {}).items()}
    for name, array in arrays.items():
        if array.dtype.kind not in dtypes.ANYTHING:
            raise DataError(
                f"'{name}' must hold numbers, but its type is {array.dtype}. Convert it."
            )
    return arrays


def _length(arrays: Mapping[str, Array], item: str) -> int:
    lengths = {array.shape[:1] for array in arrays.values()} or {(0,)}
    if len(lengths) > 1 or () in lengths:
        shapes = {name: array.shape for name, array in arrays.items()}
        raise DataError(
            f"These need one row for each {item} of the graph, but have shapes {shapes}."
        )
    return int(lengths.pop()[0])


def _ends(name: str, given: ArrayLike, nodes: int) -> Array:
    """Once graphs share a row, the ops could not tell a wrong node from one of the next graph."""
    ends = _as_array(name, given)
    if ends.ndim != 1 or (ends.size and ends.dtype.kind not in dtypes.INTEGERS):
        raise DataError(
            f"A graph's {name} are a list of integers, but got {ends.dtype} of shape {ends.shape}."
        )
    if (outside := ends[(ends < 0) | (ends >= nodes)]).size:
        raise DataError(
            f"The {name} name the node {outside[0]}, but the nodes run from 0 to {nodes - 1}."
        )
    checked = ends.astype(np.int64)
    checked.flags.writeable = False
    return checked
