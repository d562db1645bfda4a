"""Finds the work that every rank would do whole, to narrow it or to report it."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable

from kelpdist.compiler.computation import Computation, input_p
from kelpdist.compiler.costs import LARGE_WORK, multiplications
from kelpdist.compiler.spmd.propagation import Placements
from kelpdist.graph import symbolic
from kelpdist.graph.placement import PARTIAL, REPLICATE, RESULT, Placement, Shard
from kelpdist.graph.tensor import Tensor
from kelpdist.ops.variables import Variable

# Whole work that is less than this share of what a rank computes hardly slows it.
_NOTABLE_SHARE = 0.1
# One element of an op in a fused loop takes as long as about so many multiplications of a product.
_COST_OF_AN_ELEMENT = 4


def downstream_of(nodes: Iterable[Tensor], is_source: Callable[[Tensor], bool]) -> set[Tensor]:
    """The sources, and all that is computed from them. Operands come first in ``nodes``."""
    found: set[Tensor] = set()
    for node in nodes:
        if is_source(node) or not found.isdisjoint(node.inputs):
            found.add(node)
    return found


def narrow_products(step: Computation, placements: Placements) -> None:
    """Shard the replicated products of which each rank reads only its own rows.

    The gradient of a gathered value is all-reduced, so without this it would go on whole.
    """
    if not placements.shardings or not (products := set(_whole_products(placements))):
        return
    wanted: defaultdict[Tensor, set[Placement]] = defaultdict(set)
    for output in step.outputs:
        wanted[output].add(REPLICATE)
    for node in reversed(placements.of):
        sharding = placements.shardings.get(node)
        shard, *others = wanted[node] or [REPLICATE]
        rule, is_product = node.primitive.sharding, node in products
        is_free = placements.of[node] is REPLICATE and not placements.reads_rows(node)
        is_narrow = isinstance(shard, Shard) and not others and not shard.cyclic
        if rule and is_free and is_narrow and (is_product or is_exact(node)):
            assert isinstance(shard, Shard)
            sharding = rule(node, RESULT, shard)
            if sharding and is_product:
                placements.of[node], placements.shardings[node] = shard, sharding
        for at, x in enumerate(node.inputs):
            wanted[x].add((sharding and sharding.operands[at]) or REPLICATE)


def is_exact(node: Tensor) -> bool:
    """Whether any device gives the same bits for a part of the result as for all of it."""
    return node.primitive.expression is not None or node.primitive.view is not None


def note_whole_work(step: Computation, placements: Placements) -> None:
    """Leaves out the optimizer's work, short batches, and what follows an unsplittable op."""
    if placements.size == 1:
        return
    whole = _whole_products(placements) + _whole_loops(step, placements)
    if sum(map(_work, whole)) < LARGE_WORK:
        return

    def is_excused(node: Tensor) -> bool:
        is_fed = node.primitive is input_p and node.attrs["axis"] is not None
        is_short = (is_fed or "batch" in node.attrs) and placements.of[node] is REPLICATE
        return is_short or node in placements.unsplittable

    excused = downstream_of(placements.of, is_excused) | _of_the_optimizer(step, placements)
    whole = [x for x in whole if x not in excused]
    work = sum(map(_work, whole))
    own = work + sum(map(_work, placements.shardings)) / placements.size
    if work >= max(LARGE_WORK, _NOTABLE_SHARE * own):
        reason = f"{work / own:.0%} of a rank's arithmetic is not on the rows of a batch"
        placements.whole_work[max(whole, key=_work)] = reason


def _whole_products(placements: Placements) -> list[Tensor]:
    replicated = (x for x, placement in placements.of.items() if placement is REPLICATE)
    return [x for x in replicated if multiplications(x)]


def _whole_loops(step: Computation, placements: Placements) -> list[Tensor]:
    """In training, the elementwise ops that are too large to be work on a variable."""
    if not step.updates:
        return []
    variables = [*step.updates, *(x for x in placements.of if isinstance(x, Variable))]
    largest = max(math.prod(x.dims) for x in variables)
    read_whole = set(step.outputs)
    for node in reversed(placements.of):
        if sharding := placements.shardings.get(node):
            pairs = zip(node.inputs, sharding.operands, strict=True)
            read_whole.update(x for x, shard in pairs if shard is None)
        elif node in read_whole or not is_exact(node):
            read_whole.update(node.inputs)
    loops = (x for x in placements.of if x in read_whole and x.primitive.expression is not None)
    return [x for x in loops if placements.of[x] is REPLICATE and _elements(x) > largest]


def _work(node: Tensor) -> int:
    if node.primitive.expression is None:
        return symbolic.estimate(multiplications(node))
    return _COST_OF_AN_ELEMENT * _elements(node)


def _elements(node: Tensor) -> int:
    """No more than a warning depends on it."""
    return symbolic.estimate(math.prod(node.dims))


def _of_the_optimizer(step: Computation, placements: Placements) -> set[Tensor]:
    """What is made from sums over the batch, and serves nothing but the updates."""
    serving = set(step.results)
    for node in reversed(placements.of):
        if node in serving or node in placements.shardings:
            serving.update(node.inputs)

    def is_sum(node: Tensor) -> bool:
        return placements.of[node] is PARTIAL or "tree" in node.attrs

    return downstream_of(placements.of, is_sum) - serving
