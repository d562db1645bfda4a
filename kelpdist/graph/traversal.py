"""Walks over graphs. None recurses, since a network can be thousands of nodes deep."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence

from kelpdist.graph.graph import Graph
from kelpdist.graph.tensor import Tensor


def topological(outputs: Iterable[Tensor], leaves: Container[Tensor] = ()) -> list[Tensor]:
    """All that the outputs depend on, operands first, without looking behind ``leaves``.

    The order follows from the structure alone, so ranks that built one graph in different ways
    still agree on it.
    """
    order: list[Tensor] = []
    seen: set[Tensor] = set()
    path: list[Tensor] = []
    unvisited = [iter(outputs)]  # Of the outputs, and of the operands of each node on the path.
    while unvisited:
        for node in unvisited[-1]:
            if node not in seen:
                seen.add(node)
                path.append(node)
                unvisited.append(iter(() if node in leaves else node.inputs))
                break
        else:
            unvisited.pop()
            if path:
                order.append(path.pop())
    return order


def made_since(graph: Graph, known: int) -> list[Tensor]:
    """The nodes after the first ``known``, oldest first. The others take no time to pass over."""
    count = max(len(graph.tensors) - known, 0)
    return list(itertools.islice(reversed(graph.tensors.values()), count))[::-1]


def consumers_of(nodes: Iterable[Tensor]) -> defaultdict[Tensor, list[Tensor]]:
    """For each node, those that read it: once for each time they do."""
    consumers: defaultdict[Tensor, list[Tensor]] = defaultdict(list)
    for node in nodes:
        for operand in node.inputs:
            consumers[operand].append(node)
    return consumers


def rewrite(
    outputs: Sequence[Tensor],
    rule: Callable[[Tensor, list[Tensor]], Tensor],
    done: dict[Tensor, Tensor],
) -> list[Tensor]:
    """Replace each node by ``rule(node, replaced operands)``.

    ``done`` holds the replacements that are settled beforehand, and receives the rest.
    """
    for node in topological(outputs, leaves=done):
        if node not in done:
            done[node] = rule(node, [done[operand] for operand in node.inputs])
    return [done[output] for output in outputs]
