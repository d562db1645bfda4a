"""Batches of graphs of different sizes, in few shapes that ranks can share out by rows."""

from collections.abc import Sequence, Sized
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from kelpdist import checks, ops
from kelpdist.data.graph_example import GraphExample
from kelpdist.data.graph_layout import Layout, Places, lay_out
from kelpdist.errors import ArgumentError, DataError
from kelpdist.graph import dtypes
from kelpdist.graph.dtypes import Array, DTypeLike
from kelpdist.graph.tensor import Tensor

Arrays: TypeAlias = dict[str, Array]
_MASKS = {"nodes": "node_mask", "edges": "edge_mask", "globals": "graph_mask"}
_ENDS = ("senders", "receivers")
_ADDED = (*_ENDS, "graph_ids", *_MASKS.values())


class GraphPacker:
    """A ``collate_fn`` that packs whole graphs into equal rows, and pads those to a few lengths.

    A batch is a dict with each feature by its name, of shape ``(rows, nodes, ...)``,
    ``(rows, edges, ...)`` or ``(rows, graphs, ...)``. Beside them are ``senders`` and ``receivers``
    for each edge and ``graph_ids`` for each node, which count within the row: use them with
    ``batch_dims=1``. ``node_mask``, ``edge_mask`` and ``graph_mask`` are false for padding.

    The padding forms graphs of its own, from copies of one real edge and its two ends. So no
    message passes between it and a real graph, and none of its distances or counts is zero.

    Args:
        targets: Names of features to set apart. The batches are then ``(x, y, sample_weight)``, as
            ``fit`` takes them: ``y`` has these features, and ``sample_weight`` the mask of each.
        rows: How many rows a batch has, and so how many ranks can share it. By default it is the
            power of two that gives a row four to eight graphs.
    """

    def __init__(self, targets: str | Sequence[str] = (), *, rows: int | None = None) -> None:
        self.targets = (targets,) if isinstance(targets, str) else tuple(targets or ())
        self.rows = None if rows is None else checks.whole_number("rows", rows)

    def __call__(self, graphs: Sequence[GraphExample]) -> Arrays | tuple[Arrays, Arrays, Arrays]:
        x = _packed(graphs, self.rows, leaving_out=())
        if not self.targets:
            return x
        masks = {name: mask for part, mask in _MASKS.items() for name in getattr(graphs[0], part)}
        weights = {name: x[checks.one_of("target", name, masks)] for name in self.targets}
        return x, {name: x.pop(name) for name in weights}, weights

    def pack(self, graphs: Sequence[GraphExample]) -> Arrays:
        """The model's inputs alone, as for ``predict``. The graphs need not have the targets.

        Args:
            graphs: One or more graphs with the same features.
        """
        return _packed(graphs, self.rows, self.targets)

    def unpack(
        self,
        values: ArrayLike,
        graphs: Sequence[GraphExample],
        of: Literal["nodes", "edges", "globals"],
    ) -> list[Array]:
        """Each graph's part of a packed array, in the order of the graphs and without padding.

        Args:
            values: A result that was computed from the packed graphs.
            graphs: Those graphs.
            of: Whether the array has an entry for each node, each edge or each graph.
        """
        layout, array = lay_out(*_sizes(graphs), self.rows), np.asarray(values)
        places = getattr(layout, checks.among("part of a graph", of, _MASKS))
        if array.shape[:2] != (wanted := (len(places.used), places.length)):
            raise ArgumentError(
                f"The packed {of} of these graphs have a shape that begins with {wanted}, but the "
                f"values have {array.shape}. Pass the graphs that they were computed from."
            )
        if of == "globals":
            return list(array[layout.row_of, places.starts])
        spans = zip(layout.row_of, places.starts, places.counts, strict=True)
        return [array[row, start : start + count] for row, start, count in spans]

    def inputs(self, example: GraphExample, dtype: DTypeLike = "float32") -> dict[str, Tensor]:
        """A placeholder for each of the model's inputs, by name, for batches of any sizes.

        Args:
            example: Any one graph, which shows the features.
            dtype: The type for floats. Integers become int64.
        """
        types: dict[str, DTypeLike] = {"f": dtype, "b": dtypes.BOOL}
        return {
            name: ops.placeholder(
                types.get(array.dtype.kind, dtypes.INT64), (None, None, *array.shape[2:]), name
            )
            for name, array in self.pack([example]).items()
        }


def _sizes(graphs: Sequence[GraphExample]) -> tuple[Array, Array]:
    """How many nodes and edges each has."""
    if not isinstance(graphs, Sized) or not len(graphs):
        raise ArgumentError(f"Expected a list of one or more graphs, got {graphs!r:.60}.")
    for at, graph in enumerate(graphs):
        if not isinstance(graph, GraphExample):
            raise DataError(
                f"Example {at} of the batch is a {type(graph).__name__}. Let the data set give "
                "kd.data.GraphExample(nodes, senders, receivers)."
            )
    return np.array([x._node_count for x in graphs]), np.array([len(x.senders) for x in graphs])


def _joined(name: str, arrays: Sequence[Array], counts: Array) -> Array:
    """One feature of all graphs, end to end."""
    # An empty list has neither the type nor the shape of its feature.
    filled = [each for each in arrays if len(each)] or arrays[:1]
    row = filled[0].shape[1:]
    for at, (array, count) in enumerate(zip(arrays, counts.tolist(), strict=True)):
        if array.shape != (count, *row) and (count or len(array)):
            raise DataError(
                f"Graph {at} of the batch has '{name}' as {len(array)} of shape {array.shape[1:]}, "
                f"where {count} of shape {row} were expected. Make the feature alike in all graphs."
            )
    return np.concatenate(filled)


def _features(
    graphs: Sequence[GraphExample], part: str, counts: Array, leaving_out: Sequence[str]
) -> Arrays:
    given = [getattr(graph, part) for graph in graphs]
    names = [name for name in given[0] if name not in leaving_out]
    for at, features in enumerate(given):
        if features.keys() != given[0].keys() and set(features).difference(leaving_out) != {*names}:
            raise DataError(
                f"The {part} of graph {at} of the batch have the features {list(features)}, but "
                f"those of graph 0 have {list(given[0])}. Give all graphs the same."
            )
    as_rows = np.newaxis if part == "globals" else ...
    return {
        name: _joined(name, [np.asarray(each[name])[as_rows] for each in given], counts)
        for name in names
    }


def _packed(graphs: Sequence[GraphExample], rows: int | None, leaving_out: Sequence[str]) -> Arrays:
    layout = lay_out(*_sizes(graphs), rows)
    ends = {name: np.concatenate([getattr(x, name) for x in graphs]) for name in _ENDS}
    # The padding copies the first edge, its graph, and its two ends in turn.
    graph = int(np.argmax(layout.edges.counts > 0))
    first_node = layout.nodes.counts[:graph].sum()
    pair = np.array([first_node + (each[0] if each.size else 0) for each in ends.values()])
    copied = {"nodes": pair[_ranks_in_padding(layout.nodes) % 2], "edges": 0, "globals": graph}

    batch, sources = Arrays(), Arrays()
    for part, mask in _MASKS.items():
        places: Places = getattr(layout, part)
        batch[mask] = np.arange(places.length) < places.used[:, None]
        source = sources[part] = np.full(batch[mask].shape, copied[part])
        source.reshape(-1)[layout.positions(places)] = np.arange(places.counts.sum())
        for name, joined in _features(graphs, part, places.counts, leaving_out).items():
            if name in batch or name in _ADDED:
                raise DataError(
                    f"A packed batch would have two arrays called '{name}'. Rename one."
                )
            batch[name] = joined.take(source, axis=0)

    shifts = np.repeat(layout.nodes.starts, layout.edges.counts)
    is_padding = ~batch["edge_mask"]
    for name, padding in zip(_ENDS, _padding_edges(layout, is_padding), strict=True):
        batch[name] = (ends[name] + shifts).take(sources["edges"])
        batch[name][is_padding] = padding
    used, length = layout.globals.used[:, None], layout.globals.length
    real_ids = np.repeat(layout.globals.starts, layout.nodes.counts).take(sources["nodes"])
    padding_ids = used + _ranks_in_padding(layout.nodes) % (length - used)
    batch["graph_ids"] = np.where(batch["node_mask"], real_ids, padding_ids)
    return batch


def _ranks_in_padding(places: Places) -> Array:
    """For each place of each row, how much padding comes before it. Negative if it is none."""
    ranks: Array = np.arange(places.length) - places.used[:, None]
    return ranks


def _padding_edges(layout: Layout, is_padding: Array) -> tuple[Array, Array]:
    """They join the padding nodes in pairs, there and back, so that none gets too many messages."""
    row, place = np.nonzero(is_padding)
    rank, first = place - layout.edges.used[row], layout.nodes.used[row]
    spare = layout.nodes.length - first
    one = rank // 2 % ((spare + 1) // 2) * 2
    other = np.where(one + 1 < spare, one + 1, one - 1)
    goes_back = rank % 2 == 1
    return first + np.where(goes_back, other, one), first + np.where(goes_back, one, other)
