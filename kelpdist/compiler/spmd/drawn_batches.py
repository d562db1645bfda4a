"""Finds the random draws that are batches, such as a generator's noise, and marks them.

A draw is a batch if its rows go through a product or a convolution that would otherwise run whole.
Noise that first joins weights or activations is none: it is cut wherever those are.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator

from kelpdist.compiler.computation import Computation, input_p
from kelpdist.compiler.costs import LARGE_WORK, multiplications
from kelpdist.compiler.spmd.propagation import Placements, joins_rows, propagate
from kelpdist.compiler.spmd.whole_work import downstream_of
from kelpdist.graph.placement import Shard, Sharding
from kelpdist.graph.primitive import with_operands
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import rewrite
from kelpdist.ops.random import uniform_at_p
from kelpdist.ops.variables import Variable


def mark_drawn_batches(step: Computation, placements: Placements) -> tuple[Computation, Placements]:
    """Both placements are those for any number of ranks."""
    tried: set[int] = set()
    while untried := (candidates := _candidates(placements)).keys() - tried:
        tried.add(rows := max(untried))
        for shard in _ways_to_cut(rows, placements):
            trial = propagate(marked := _marked(step, candidates[rows], shard), None)
            if _is_no_worse(marked, trial, step, placements):
                step, placements = marked, trial
                break
    return step, placements


def _candidates(placements: Placements) -> dict[int, set[Tensor]]:
    """By their number of rows, the draws whose rows reach a product that runs whole."""
    found: defaultdict[int, set[Tensor]] = defaultdict(set)
    shards = {
        x: Shard.of_all(0, x.dims[0])
        for x in placements.of
        if x.primitive is uniform_at_p and x.ndim and x.dims[0] > 1 and math.prod(x.dims)
        if "batch" not in x.attrs
    }
    if not shards:
        return found
    draws = {x: {x} for x in shards}
    learned = downstream_of(placements.of, lambda x: isinstance(x, Variable))
    for node in placements.of:
        at = next((at for at, x in enumerate(node.inputs) if x in shards), None)
        if at is None or not node.primitive.sharding or node in placements.shardings:
            continue
        shard = shards[node.inputs[at]]
        if joins_rows(node) and shard.axis == 0:
            joined = Shard.of_all(0, node.dims[0])
            sharding: Sharding | None = Sharding((shard,) * len(node.inputs), joined)
        else:
            sharding = node.primitive.sharding(node, at, shard)
        if sharding is None or sharding.result is None:
            continue
        cut = [x for x, shard in zip(node.inputs, sharding.operands, strict=True) if shard]
        if any(x in learned and x not in shards for x in cut):
            continue
        sources = {draw for x in cut for draw in draws.get(x, ())}
        if not (work := multiplications(node)):
            shards[node], draws[node] = sharding.result, sources
        elif at == 0 and (node.inputs[1] in learned or work >= LARGE_WORK):
            for draw in sources:
                found[draw.dims[0]].add(draw)
    return found


def _ways_to_cut(rows: int, placements: Placements) -> Iterator[Shard]:
    """As a batch of its own, or else as several copies of a fed one, or several for each row."""
    yield Shard.of_all(0, rows)
    feeds = (shard for x, shard in placements.of.items() if x.primitive is input_p)
    for fed in sorted({shard.rows for shard in feeds if isinstance(shard, Shard)}):
        if fed < rows and rows % fed == 0:
            yield Shard.of_all(0, fed, outer=rows // fed)
            yield Shard.of_all(0, fed, inner=rows // fed)


def _marked(step: Computation, draws: Collection[Tensor], shard: Shard) -> Computation:
    def rule(node: Tensor, operands: list[Tensor]) -> Tensor:
        twin = with_operands(node, tuple(operands)) if operands else node
        if node in draws:
            twin.attrs = node.attrs | {"batch": shard}
        return twin

    return step.with_outputs(rewrite(step.outputs, rule, {}))


def _is_no_worse(
    marked: Computation, trial: Placements, step: Computation, before: Placements
) -> bool:
    """Whether all that was split still is, and the rows are not those of a variable."""
    updates = set(marked.updates.values())
    for new, old in zip(marked.nodes, step.nodes, strict=True):
        sharding = trial.shardings.get(new)
        if old in before.shardings:
            if sharding is None:
                return False
        elif sharding:
            pairs = zip(new.inputs, sharding.operands, strict=True)
            if any(shard and isinstance(x, Variable) for x, shard in pairs):
                return False
            if sharding.result and new in updates:
                return False
    return True
