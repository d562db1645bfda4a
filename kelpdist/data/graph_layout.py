"""Where each node and edge of a batch of graphs lies, once whole graphs are packed into rows.

It follows from the graphs' sizes alone, so no bit of a result depends on ranks or earlier batches.
"""

import heapq
from typing import NamedTuple

import numpy as np

from kelpdist.graph.dtypes import Array

# With so many, rows can be filled evenly.
_GRAPHS_A_ROW = 4
# How many lengths there are from one power of two to the next. More would waste less, but each
# combination needs a plan. Most of the work is on the edges.
_EDGE_LENGTHS, _NODE_LENGTHS, _GRAPH_LENGTHS = 8, 4, 1
_SMALLEST_STEP = 8
_LOWEST_LIMIT_OF_DEGREE = 8


class Places(NamedTuple):
    """Of the nodes, the edges or the graphs themselves. In each row, padding comes last."""

    counts: Array  # For each graph, how many it has,
    starts: Array  # and where in its row they begin.
    used: Array  # For each row, how many are no padding.
    length: int  # Of a row.


class Layout(NamedTuple):
    row_of: Array  # For each graph.
    nodes: Places
    edges: Places
    globals: Places

    def positions(self, places: Places) -> Array:
        """For all graphs' items end to end, where each lies in all rows end to end."""
        firsts = np.cumsum(places.counts) - places.counts
        shifts = self.row_of * places.length + places.starts - firsts
        return np.repeat(shifts, places.counts) + np.arange(places.counts.sum())


def lay_out(nodes: Array, edges: Array, rows: int | None) -> Layout:
    """Takes each graph's counts.

    Each row has room for a graph of padding. Each such graph can have a node, and each such node an
    edge in and an edge out.
    """
    rows = rows or 1 << max((len(nodes) // _GRAPHS_A_ROW).bit_length() - 1, 0)
    row_of = _balanced(nodes + edges, rows)

    def places(counts: Array, spare: Array | int, lengths: int) -> Places:
        used = np.bincount(row_of, counts, rows).astype(np.int64)
        order, starts = np.argsort(row_of, kind="stable"), np.empty_like(counts)
        starts[order] = np.cumsum(counts[order]) - counts[order]
        starts -= (np.cumsum(used) - used)[row_of]
        return Places(counts, starts, used, _rounded_up(int((used + spare).max()), lengths))

    of_graphs = places(np.ones_like(nodes), 1, _GRAPH_LENGTHS)
    of_nodes = places(nodes, np.maximum(of_graphs.length - of_graphs.used, 2), _NODE_LENGTHS)
    # With far more messages than real nodes get, the padding's values could overflow.
    degree = max(2 * int(edges.sum()) // int(nodes.sum()), _LOWEST_LIMIT_OF_DEGREE)
    while True:
        spare_nodes = of_nodes.length - of_nodes.used
        of_edges = places(edges, spare_nodes + 1 if edges.any() else 0, _EDGE_LENGTHS)
        wanted = -((of_edges.used - of_edges.length) // degree)
        if (wanted <= spare_nodes).all():
            return Layout(row_of, of_nodes, of_edges, of_graphs)
        of_nodes = places(nodes, wanted, _NODE_LENGTHS)


def _balanced(sizes: Array, rows: int) -> Array:
    """Graham's rule: from the largest graph down, each goes to the emptiest row."""
    loads, row_of, listed = [(0, row) for row in range(rows)], np.empty_like(sizes), sizes.tolist()
    for graph in np.argsort(-sizes, kind="stable").tolist():
        load, row = loads[0]
        row_of[graph] = row
        heapq.heapreplace(loads, (load + listed[graph], row))
    return row_of


def _rounded_up(count: int, lengths: int) -> int:
    step = max((1 << count.bit_length()) // (2 * lengths), _SMALLEST_STEP)
    return -(-count // step) * step
