"""Fuses elementwise ops into loops, and collectives that are ready together into one message.

Both put each node as late as it can go. That lets the loss travel with the gradients, and it
makes all of an optimizer's arithmetic for a variable one loop. On ``cpu`` and GPUs, loops also
take in ``row_reductions.py``'s sums and ``rematerialization.py``'s repeated ops.
"""

import heapq
import operator
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from kelpdist.compiler.computation import Computation
from kelpdist.compiler.plan import MAX_FUSED_NODES
from kelpdist.compiler.recomputation import finish_regions_early, latest_region
from kelpdist.compiler.scheduling.rematerialization import rematerialize
from kelpdist.compiler.scheduling.row_reductions import keep_reduced_axes, loop_shapes
from kelpdist.graph.primitive import derived_from, with_operands
from kelpdist.graph.shapes import Dims
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import consumers_of, rewrite, topological
from kelpdist.ops.batch_sums import batch_sum_p
from kelpdist.ops.collectives import COLLECTIVES, Channel
from kelpdist.ops.elementwise import elementwise
from kelpdist.ops.logic import cast_p
from kelpdist.ops.rows import put_rows_p

# Either one node, or the nodes of one loop in an order that they can be computed in.
Group: TypeAlias = list[Tensor]
Consumers: TypeAlias = Mapping[Tensor, Sequence[Tensor]]

# Writes a variable's new value into the variable. It fuses with the loop that computes the value.
commit_p = elementwise("commit", np.copy, "{0}", dtype=lambda x: x.dtype)


@dataclass(frozen=True)
class Round:
    """Work that needs no other rank, and then the collectives that are ready after it."""

    groups: list[Group]
    collectives: list[Tensor]


@dataclass(frozen=True)
class Fused:
    """A rank's computation as groups of nodes in running order, which have no memory yet."""

    rounds: list[Round]
    results: Sequence[Tensor]
    commits: dict[Tensor, Tensor]  # The variable that each commit node writes.
    row_ids: dict[Tensor, Tensor]  # For the commits that write only some rows, their ids.
    may_fail_late: bool

    @property
    def outputs(self) -> list[Tensor]:
        return [*self.commits, *self.results, *self.row_ids.values()]

    def stored(self) -> set[Tensor]:
        """The values that are needed outside the group that computes them."""
        found = set(self.outputs)
        for each in self.rounds:
            found.update(x for node in each.collectives for x in node.inputs)
            for group in each.groups:
                found.update({x for node in group for x in node.inputs}.difference(group))
        return found


def widen_late(local: Computation) -> Computation:
    """Give each loop its own cast to a wider type, so that only the narrow value is stored."""

    def widens(x: Tensor) -> bool:
        return x.primitive is cast_p and x.dtype.itemsize > x.inputs[0].dtype.itemsize

    def before_cast(x: Tensor) -> Tensor | None:
        if widens(x):
            return x.inputs[0] if x.inputs[0].dtype.kind == "f" else None
        if x.primitive.view is None or (narrow := before_cast(x.inputs[0])) is None:
            return None
        with derived_from(x):
            return x.primitive(narrow, **x.attrs)

    def own_cast(x: Tensor, reader: Tensor) -> Tensor:
        is_in_loop = reader.primitive.expression is not None and x.shape == reader.shape
        return with_operands(x, x.inputs) if is_in_loop else x

    def rule(node: Tensor, operands: list[Tensor]) -> Tensor:
        if node.primitive is batch_sum_p:  # It widens its terms by itself.
            own = [x if (narrow := before_cast(x)) is None else narrow for x in operands]
        else:
            own = [own_cast(x, node) if widens(x) else x for x in operands]
        return node if all(map(operator.is_, own, node.inputs)) else with_operands(node, tuple(own))

    return local.with_outputs(rewrite(local.outputs, rule, {}))


def fuse(local: Computation, for_caches: bool = False) -> Fused:
    """``for_caches``, loops also reduce rows, and compute cheap values again."""
    local = keep_reduced_axes(local) if for_caches else local
    fused = Fused([], local.results, {}, {}, local.may_fail_late)
    for variable, value in local.updates.items():
        value, *ids = value.inputs if value.primitive is put_rows_p else [value]
        with derived_from(variable):
            fused.commits[commit := commit_p(value)] = variable
        fused.row_ids.update((commit, each) for each in ids)
    return replace(fused, rounds=_rounds(fused.outputs, fused.commits, for_caches))


def _rounds(outputs: Sequence[Tensor], commits: Collection[Tensor], repeats: bool) -> list[Round]:
    """The groups that hold ``commits`` come last of all."""
    order = [node for node in topological(outputs) if node.inputs]
    consumers = consumers_of(order)

    collectives_after: dict[Tensor, int] = {}
    for node in reversed(order):
        readers = (collectives_after[c] + (c.primitive in COLLECTIVES) for c in consumers[node])
        collectives_after[node] = max(readers, default=0)

    count = max(collectives_after.values(), default=0) + 1
    count += any(n.primitive in COLLECTIVES and collectives_after[n] == count - 1 for n in order)
    finish_regions_early(order, collectives_after)
    work: list[list[Tensor]] = [[] for _ in range(count)]
    collectives: list[list[Tensor]] = [[] for _ in range(count)]
    for node in order:
        index = count - 1 - collectives_after[node]
        (collectives[index - 1] if node.primitive in COLLECTIVES else work[index]).append(node)

    shapes = loop_shapes(order)
    shapes.update((commit, commit.dims) for commit in commits)
    grouped = [
        _in_running_order(_group(nodes, consumers, shapes, commits), consumers, commits)
        for nodes in work
    ]
    if repeats:
        in_order = [group for groups in grouped for group in groups]
        rematerialize(in_order, consumers, shapes, set(outputs), commits)
    return [
        Round([*filter(None, groups)], sorted(ready, key=lambda node: node.attrs["channel"]))
        for groups, ready in zip(grouped, collectives, strict=True)
    ]


def _group(
    nodes: list[Tensor],
    consumers: Consumers,
    shapes: Mapping[Tensor, Dims],
    commits: Collection[Tensor],
) -> list[Group]:
    def fusible(producer: Tensor, consumer: Tensor) -> bool:
        return producer in shapes and shapes[producer] == shapes.get(consumer)

    # A node's depth counts the unfusible edges on its longest way to the round's end. Joining
    # only neighbours of equal depth cannot make two groups wait for each other. A way through
    # views counts once, so the reshapes around a sum over the batch do not break a loop up.
    depth: dict[Tensor, int] = {}
    leader = {node: node for node in nodes}

    def find(node: Tensor) -> Tensor:
        while leader[node] is not node:
            leader[node] = leader[leader[node]]
            node = leader[node]
        return node

    for node in reversed(nodes):
        readers = [reader for reader in consumers[node] if reader in leader]
        is_view = node.primitive.view is not None
        depths = (depth[r] + (not is_view and not fusible(node, r)) for r in readers)
        depth[node] = max(depths, default=0)
        for reader in readers:
            if depth[reader] == depth[node] and fusible(node, reader):
                leader[find(node)] = find(reader)

    members: defaultdict[Tensor, Group] = defaultdict(list)
    for node in sorted(nodes, key=lambda node: node in commits):
        members[find(node)].append(node)
    return [
        group[start : start + MAX_FUSED_NODES]
        for group in members.values()
        for start in range(0, len(group), MAX_FUSED_NODES)
    ]


def _in_running_order(
    groups: list[Group], consumers: Consumers, commits: Collection[Tensor]
) -> list[Group]:
    index_of = {node: index for index, group in enumerate(groups) for node in group}
    readers = [
        {index_of[c] for node in group for c in consumers[node] if c in index_of} - {index}
        for index, group in enumerate(groups)
    ]
    waiting_for = [0] * len(groups)
    for each in readers:
        for reader in each:
            waiting_for[reader] += 1

    def urgency(index: int) -> tuple[int, list[Channel], int]:
        last = groups[index][-1]
        if last in commits:
            return 3, [], index
        if region := latest_region(groups[index]):  # Recompute only when all else waits for it.
            return 2, [(-region, 0)], index
        # A weight's gradient is best computed at once, while its operands are still in cache.
        finishes = all(groups[reader][-1] in commits for reader in readers[index])
        is_view = last.primitive.view is not None  # It costs nothing to be ready.
        if not finishes and not is_view:
            return 1, [], index
        return 0, [x.attrs["channel"] for x in consumers[last] if x.primitive in COLLECTIVES], index

    ready = [urgency(index) for index, count in enumerate(waiting_for) if not count]
    heapq.heapify(ready)
    ordered = []
    while ready:
        *_, index = heapq.heappop(ready)
        ordered.append(groups[index])
        for reader in readers[index]:
            waiting_for[reader] -= 1
            if not waiting_for[reader]:
                heapq.heappush(ready, urgency(reader))
    return ordered
