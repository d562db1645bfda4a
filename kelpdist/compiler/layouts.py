"""Decides how each value of a step is spread over the ranks. ``place`` then builds on that.

Only global shapes enter these decisions, so all ranks reach the same ones.
"""

import enum
import math
from dataclasses import dataclass, field
from typing import TypeAlias

from kelpdist.compiler.bind import Computation, input_p
from kelpdist.compiler.tables import (
    behind_partitioned,
    dealt,
    is_lookup,
    is_scatter,
    is_sum,
    rows_are_cheaper,
)
from kelpdist.graph.layout import Sharding, Split, share_of
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import consumers_of, topological
from kelpdist.ops.arithmetic import add_n_p
from kelpdist.ops.partitioned import PartitionedVariable


class Unsplit(enum.Enum):
    WHOLE = "every rank holds the value"
    PARTIAL = "the value is the sum of what the ranks hold"


WHOLE, PARTIAL = Unsplit.WHOLE, Unsplit.PARTIAL
Layout: TypeAlias = Split | Unsplit


@dataclass
class Layouts:
    of: dict[Tensor, Layout] = field(default_factory=dict)
    # How the nodes that have a split operand run on one rank's rows.
    shardings: dict[Tensor, Sharding] = field(default_factory=dict)
    # The nodes that have a split operand, not an empty one, and yet must run whole; in order.
    unsplittable: dict[Tensor, None] = field(default_factory=dict)
    # The partial sums that only one node reads, which may therefore take them unreduced.
    private: set[Tensor] = field(default_factory=set)
    # The look-ups whose rows come from the ranks that own them.
    served: set[Tensor] = field(default_factory=set)
    # The sums of scatters that are added up as ids and rows, and those scatters.
    by_rows: dict[Tensor, list[Tensor]] = field(default_factory=dict)

    def is_private_partial(self, node: Tensor) -> bool:
        return self.of[node] is PARTIAL and node in self.private


def decide_layouts(computation: Computation, rank: int, size: int) -> Layouts:
    outputs = computation.outputs
    for_owners = behind_partitioned(computation.updates) if size > 1 else set()
    scatters: dict[Tensor, list[Tensor]] = {}
    order = topological(outputs)
    consumers = consumers_of(order)
    layouts = Layouts(private={n for n in order if len(consumers[n]) == 1}.difference(outputs))
    for node in order:
        if is_scatter(node):
            scatters[node] = [node]
        elif is_sum(node):
            if all(x in scatters for x in node.inputs):
                scatters[node] = [each for x in node.inputs for each in scatters[x]]
            if node not in for_owners and _sums_whole_tables(node, scatters, layouts):
                _send_whole_tables(node, layouts)

        if node.primitive is input_p:
            layouts.of[node] = _of_input(node, rank, size)
        elif isinstance(node, PartitionedVariable) and size > 1:
            layouts.of[node] = dealt(node, rank, size)
        elif is_lookup(node) and layouts.of[node.inputs[0]] == dealt(node.inputs[0], rank, size):
            layouts.of[node] = _of_served(node, layouts)
        elif any(isinstance(layouts.of[operand], Split) for operand in node.inputs):
            layouts.of[node] = _with_split_operand(node, layouts)
        else:
            layouts.of[node] = PARTIAL if _can_stay_partial(node, layouts) else WHOLE

        if node in scatters:
            if isinstance(layout := layouts.of[node], Split) and layout.axis > 0:
                del scatters[node]  # Each rank has columns of its own, so nothing has to travel.
            elif node in for_owners:
                layouts.by_rows[node], layouts.of[node] = scatters[node], dealt(node, rank, size)
            elif rows_are_cheaper(scatters[node], layouts.shardings):
                layouts.by_rows[node], layouts.of[node] = scatters[node], WHOLE

    # Putting a reduction off pays only if partial sums are added up or shrink on the way.
    # Otherwise it would cut an optimizer's single pass over memory in two.
    for node in reversed(order):
        if layouts.of[node] is PARTIAL and node not in layouts.shardings:
            partial = [x for x in node.inputs if layouts.of[x] is PARTIAL]
            saves = math.prod(node.dims) < sum(math.prod(x.dims) for x in partial)
            passed_on = node in layouts.private and _takes_partial(consumers[node][0], layouts)
            if not saves and not passed_on:
                layouts.of[node] = WHOLE
    return layouts


def _sums_whole_tables(
    node: Tensor, scatters: dict[Tensor, list[Tensor]], layouts: Layouts
) -> bool:
    """As with tied weights, where the rows can join a table that travels anyway."""
    if node in scatters:
        return not rows_are_cheaper(scatters[node], layouts.shardings)
    return any(layouts.of[x] is PARTIAL for x in node.inputs)


def _send_whole_tables(node: Tensor, layouts: Layouts) -> None:
    for x in node.inputs:
        if is_scatter(x) and x in layouts.private and x in layouts.by_rows:
            del layouts.by_rows[x]
            layouts.of[x] = PARTIAL if x in layouts.shardings else WHOLE


def _of_served(node: Tensor, layouts: Layouts) -> Layout:
    layouts.served.add(node)
    split = layouts.of[node.inputs[1]]
    # The axes of the ids come first in the result.
    return split if isinstance(split, Split) else WHOLE


def _of_input(node: Tensor, rank: int, size: int) -> Layout:
    axis = node.attrs["axis"]
    if size == 1 or axis is None or node.dims[axis] < size:
        return WHOLE
    return Split(axis, node.dims[axis], share_of(node.dims[axis], rank, size))


def _with_split_operand(node: Tensor, layouts: Layouts) -> Layout:
    splits = {at: s for at, x in enumerate(node.inputs) if isinstance(s := layouts.of[x], Split)}
    rule = node.primitive.split
    sharding = rule(node, *next(iter(splits.items()))) if rule else None
    if sharding is None or any(sharding.operands[at] != split for at, split in splits.items()):
        if any(math.prod(node.inputs[at].dims) for at in splits):
            layouts.unsplittable[node] = None
        return WHOLE
    layouts.shardings[node] = sharding
    return sharding.result or (WHOLE if sharding.merge else PARTIAL)


def _can_stay_partial(node: Tensor, layouts: Layouts) -> bool:
    """Whether the op, applied on each rank, gives parts that add up to its result."""
    partial = {at: x for at, x in enumerate(node.inputs) if layouts.of[x] is PARTIAL}
    if not partial or not layouts.private.issuperset(partial.values()):
        return False
    if math.prod(node.dims) > sum(math.prod(x.dims) for x in partial.values()):
        return False
    if node.primitive.linear == "jointly":
        # A whole operand, such as a weight penalty, would be counted once for each rank.
        return len(partial) == len(node.inputs)
    return len(partial) == 1 and next(iter(partial)) in node.primitive.linear


def _takes_partial(node: Tensor, layouts: Layouts) -> bool:
    if node in layouts.shardings:
        return False
    return layouts.of[node] is PARTIAL or (
        node.primitive is add_n_p and sum(map(layouts.is_private_partial, node.inputs)) > 1
    )
