"""Which rows of a batch each rank gets. No bit of any result depends on it.

A rank sends one partial for each subtree of its rows (see ``sum_tree``), so the cuts lie on the
edges of large subtrees, at some cost in balance: three ranks get 3/8, 3/8 and 2/8 of the rows.
"""

import functools
import itertools
import math
from collections.abc import Sequence

from kelpdist.graph import symbolic
from kelpdist.graph.sum_tree import halves, subtree_count

# Each further partial is a further copy of all gradients. Between hosts it crosses the network.
_MOST_PARTIALS_A_HOST, _MOST_PARTIALS_A_RANK = 2, 3
# What a further partial is taken to cost, as a share of the holder's work.
_COST_OF_A_PARTIAL = 0.05
# No saving of partials is worth more than so many times an even share. Unequal hosts can reach it.
_LARGEST_SHARE = 1.4


@symbolic.opaque
def assign_rows(rows: int, machines: Sequence[int]) -> tuple[range, ...]:
    """For each rank, one or more consecutive rows. There must be enough.

    ``machines`` has the same number for the ranks of one machine. Their rows lie side by side,
    however the launcher numbered them, so that a machine can add its partials up by itself.
    """
    return _assign_rows(rows, tuple(machines))


@functools.lru_cache(maxsize=1024)
def _assign_rows(rows: int, machines: tuple[int, ...]) -> tuple[range, ...]:
    hosts: dict[int, list[int]] = {}
    for rank, machine in enumerate(machines):
        hosts.setdefault(machine, []).append(rank)
    batch, assigned = range(rows), dict[int, range]()
    sizes = [len(ranks) for ranks in hosts.values()]
    of_hosts = _divide(batch, batch, sizes, _MOST_PARTIALS_A_HOST)
    for ranks, part in zip(hosts.values(), of_hosts, strict=True):
        of_ranks = _divide(batch, part, [1] * len(ranks), _MOST_PARTIALS_A_RANK)
        assigned.update(zip(ranks, of_ranks, strict=True))
    return tuple(assigned[rank] for rank in range(len(machines)))


def _divide(batch: range, part: range, weights: list[int], most_partials: int) -> list[range]:
    """Make the slowest share as quick as can be, and then the partials as few."""
    total, options = sum(weights), []
    for before in itertools.accumulate(weights[:-1]):
        even = part.start + len(part) * before // total
        options.append(_edges_near(batch, even, len(part) * max(weights) / total))

    @functools.cache
    def partials(start: int, stop: int) -> int:
        return subtree_count(range(start, stop), batch)

    def best(cap: float) -> tuple[float, list[int]]:
        """Dynamic programming over the cuts. Times below ``cap`` count as equal."""
        # For each latest cut: the partials beyond the limit, the longest time, and all partials.
        found = {part.start: ((0, cap, 0), [part.start])}
        for weight, stops in zip(weights, [*options, [part.stop]], strict=True):
            before, found = found, {}
            most_rows = math.ceil(_LARGEST_SHARE * len(part) * weight / total)
            for (start, (cost, cuts)), stop in itertools.product(before.items(), stops):
                if not weight <= stop - start <= most_rows:
                    continue
                count = partials(start, stop)
                time = (stop - start) / weight * (1 + _COST_OF_A_PARTIAL * (count - 1))
                new = cost[0] + max(count - most_partials, 0), max(cost[1], time), cost[2] + count
                if stop not in found or new < found[stop][0]:
                    found[stop] = new, [*cuts, stop]
        cost, cuts = found[part.stop]
        return cost[1], cuts

    _, cuts = best(cap=best(cap=0.0)[0])
    return [range(*edges) for edges in itertools.pairwise(cuts)]


def _edges_near(batch: range, row: int, share: float) -> list[int]:
    """The row itself, and the edges of the subtrees around it that are about a share's size."""
    edges, subtree = {row}, batch
    while len(subtree) > max(share / 16, 1):
        subtree = next(half for half in halves(subtree) if row in half)
        if len(subtree) <= 2 * share:
            edges |= {subtree.start, subtree.stop}
    return sorted(edges, reverse=True)
