"""The collectives inside a step. Only SPMD partitioning makes these nodes.

A node's ``channel`` is the same on every rank. It orders the collectives that are ready together,
by how early in the step their operands are expected.
"""

from typing import TypeAlias

from kelpdist.graph.primitive import Primitive

Channel: TypeAlias = tuple[int, int]

# The sum of all ranks' partials, in the order of `holders` (see `graph/sum_tree.py`). The first
# operands are this rank's partials. Any others only keep it behind the collectives that they come
# from, so that all ranks run those, and in one order.
all_reduce_p = Primitive(
    "all_reduce", shape=lambda *_, shape, **__: shape, dtype=lambda *_, dtype, **__: dtype
)
# Every rank's operand, stacked in rank order along a new first axis.
all_gather_p = Primitive("all_gather", shape=lambda x, size, channel: (size, *x.sizes))
# Every rank's rows, of which those of rank r become the rows `parts[r]`. MPI's Allgatherv.
all_gather_rows_p = Primitive(
    "all_gather_rows", shape=lambda x, parts, channel: (sum(map(len, parts)), *x.sizes[1:])
)
# Sends `counts[r]` of the rows to rank r, one piece after another; or if there is just one count,
# that many to all. The result is what arrives, in rank order or in that of the attribute `senders`.
# Integers are padded with -1.
all_to_all_p = Primitive(
    "all_to_all", shape=lambda rows, counts, capacity, **_: (capacity, *rows.sizes[1:])
)

COLLECTIVES = (all_reduce_p, all_gather_p, all_gather_rows_p, all_to_all_p)
