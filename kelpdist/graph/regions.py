"""Notes beside a graph on what ``kd.recompute`` covers. The graph itself is the same without it.

Every call of a layer is noted, since a layer may be marked after its model was built.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from kelpdist.graph.graph import Graph
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import made_since, topological

# By name, the nodes of a run's forward pass; for each, the recomputed regions that it lies in,
# outermost first. Regions are numbered in the order in which their calls ended.
ForwardPass: TypeAlias = Mapping[str, tuple[int, ...]]


@dataclass(eq=False)
class Switch:
    """Whether the calls of one layer or function are recomputed."""

    is_on: bool = False
    was_read: bool = False  # By a session, which will not look again.


class Region(NamedTuple):
    """The nodes that one call made."""

    switch: Switch
    nodes: Sequence[Tensor]


def regions_of(graph: Graph) -> list[Region]:
    return graph.collections["regions"]


@contextmanager
def region(graph: Graph, switch: Switch) -> Iterator[None]:
    known = len(graph.tensors)
    yield
    made = reversed(made_since(graph, known))
    regions_of(graph).append(Region(switch, [node for node in made if node.inputs]))


def regions_among(graph: Graph, nodes: Collection[Tensor]) -> list[Region]:
    cut = (Region(switch, [x for x in made if x in nodes]) for switch, made in regions_of(graph))
    return [each for each in cut if each.nodes]


def copy_regions(graph: Graph, regions: Sequence[Region], copies: Mapping[Tensor, Tensor]) -> None:
    for switch, nodes in regions:
        regions_of(graph).append(Region(switch, [copies[x] for x in nodes if copies[x] is not x]))


def note_differentiated(y: Tensor, seed: Tensor) -> None:
    """A run that needs ``seed`` has a backward pass, of which ``y`` ends the forward pass."""
    y.graph.collections["differentiated"].append((y, seed))


def forward_pass(graph: Graph, run: Collection[Tensor], fed: Collection[Tensor]) -> ForwardPass:
    """Empty if the run of these nodes recomputes nothing."""
    ends = [y for y, seed in graph.collections["differentiated"] if seed in run]
    within: dict[Tensor, tuple[int, ...]] = dict.fromkeys(topological(ends, fed), ())
    regions = regions_among(graph, within) if within else []
    for each in regions:
        each.switch.was_read = True
    recomputed = [each.nodes for each in regions if each.switch.is_on]
    for number, nodes in enumerate(recomputed, 1):
        within.update((node, (number, *within[node])) for node in nodes)
    return {node.name: numbers for node, numbers in within.items()} if recomputed else {}
