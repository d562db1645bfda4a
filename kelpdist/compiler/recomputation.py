"""Activation recomputation (Chen et al., "Training Deep Nets with Sublinear Memory Cost", 2016).

The backward pass gets copies of a region's ops, so the originals' values die in the forward pass.
This comes after all passes that decide on arithmetic or merge equal values, so no bit changes and
no copy is merged back. Nodes are known by their names, which every pass hands on. The copy of ``x``
for region 3 is called ``x@3``, by which fusion and tiling know to run it late.
"""

import operator
from collections.abc import Iterable, Mapping, Sequence

from kelpdist.compiler.computation import Computation
from kelpdist.compiler.plan import SimpleStep
from kelpdist.graph.primitive import with_operands
from kelpdist.graph.regions import ForwardPass
from kelpdist.graph.tensor import Tensor
from kelpdist.ops.collectives import COLLECTIVES


def recompute_activations(local: Computation, forward: ForwardPass) -> Computation:
    """Outer regions first: their copies are the forward pass of the regions inside them."""
    for depth in range(max(map(len, forward.values()), default=0)):
        regions = {name: (*numbers[depth:], 0)[0] for name, numbers in forward.items()}
        local = _with_copies(local, regions)
    return local


def recomputed_for(name: str) -> int:
    """The region for whose backward pass this value is a copy, or 0."""
    _, mark, number = name.rpartition("@")
    return int(number) if mark and number.isdecimal() else 0


def original_name(name: str) -> str:
    return name.rpartition("@")[0] if recomputed_for(name) else name


def _with_copies(local: Computation, regions: Mapping[str, int]) -> Computation:
    nodes = local.nodes
    forward = _forward_nodes(nodes, regions)
    kept = _outputs_of_regions(nodes, forward)
    later: dict[Tensor, Tensor] = {}  # What the backward pass reads in a node's place.
    for node in nodes:
        operands = tuple(later.get(x, x) for x in node.inputs)
        if node not in forward:
            if not all(map(operator.is_, operands, node.inputs)):
                later[node] = with_operands(node, operands)
        elif forward[node] and node not in kept and _is_worth_repeating(node):
            later[node] = with_operands(node, operands)
            later[node].name = f"{original_name(node.name)}@{forward[node]}"
    return local.with_outputs([x if x in forward else later.get(x, x) for x in local.outputs])


def _forward_nodes(nodes: Sequence[Tensor], regions: Mapping[str, int]) -> dict[Tensor, int]:
    """The region of each, or 0. A value that both passes compute may bear the gradient's name."""
    forward: dict[Tensor, int] = {}
    for node in reversed(nodes):
        named = regions.get(node.name, regions.get(original_name(node.name)))
        if named is not None:
            forward[node] = named
        if node in forward:
            for operand in node.inputs:
                forward.setdefault(operand, forward[node])
    return forward


def _outputs_of_regions(nodes: Sequence[Tensor], forward: Mapping[Tensor, int]) -> set[Tensor]:
    kept: set[Tensor] = set()
    for node in reversed(nodes):
        if node in forward:
            is_kept_view = node in kept and node.primitive.view is not None
            kept.update(x for x in node.inputs if is_kept_view or forward[x] != forward[node])
    return kept


def _is_worth_repeating(node: Tensor) -> bool:
    """Sums over the batch are small, and nothing is sent twice."""
    return bool(node.inputs) and node.primitive not in COLLECTIVES and "tree" not in node.attrs


def finish_regions_early(order: Sequence[Tensor], collectives_after: dict[Tensor, int]) -> None:
    """Move a region's copies, and all that reads them, to the earliest round that needs any.

    Otherwise a weight's gradient would wait for the last round, and keep its operands until then.
    """
    copies = {node: region for node in order if (region := recomputed_for(node.name))}
    if not copies:
        return
    first_needed = dict.fromkeys(copies.values(), 0)
    for node, region in copies.items():
        first_needed[region] = max(first_needed[region], collectives_after[node])
    reached, earliest = set(copies), max(first_needed.values())
    for node in order:
        if not reached.isdisjoint(node.inputs):
            reached.add(node)
        is_for_others = collectives_after[node] and node.primitive not in COLLECTIVES
        if is_for_others and (node in reached or node.primitive.view):
            limits = [collectives_after[x] for x in node.inputs if x.inputs]
            wanted = first_needed[copies[node]] if node in copies else earliest
            collectives_after[node] = max(collectives_after[node], min([wanted, *limits]))


def latest_region(values: Iterable[Tensor]) -> int:
    return max(recomputed_for(node.name) for node in values)


def region_by_region(steps: Sequence[SimpleStep]) -> list[list[SimpleStep]]:
    """Cut where a recomputation begins. Tiling would pull it forward, since it reads old rows."""
    parts, current = [list[SimpleStep]()], 0
    for step in steps:
        if (region := max(recomputed_for(x.name) for x in step.outputs)) and region != current:
            parts.append([])
            current = region
        parts[-1].append(step)
    return parts
