"""Predicts the bytes that a rank sends for a collective. ``comm/meter.py`` counts the same."""

from kelpdist.compiler.plan import Collective, Transfer, View
from kelpdist.compiler.target import Target
from kelpdist.graph.placement import chunk_of

_COUNT_BYTES, _BFLOAT16_BYTES = 8, 2


def bytes_sent(collective: Collective, target: Target) -> int:
    """As a ring would send them. For an all-to-all, whose size depends on the ids, the most."""
    size, message = target.size, collective.message
    if collective.kind == "all_gather":
        return message.nbytes * (size - 1) // size
    if collective.kind == "all_to_all":
        counts = _COUNT_BYTES * (len(collective.transfers) + 1) * (size - 1)
        return counts + sum(_most_bytes(each, size) for each in collective.transfers)
    if collective.kind.startswith("start"):
        return 0  # They count with the all-reduce that they are a part of.
    compressed = sum(part.size for part in collective.compressed)
    exact = message.nbytes - compressed * message.dtype.itemsize
    halves = _BFLOAT16_BYTES * -(-compressed // size) * size
    between_machines = sum(_hierarchical(each, target) for each in collective.shared_parts)
    return _ring(exact, size) + _ring(halves, size) + between_machines


def _ring(nbytes: int, size: int) -> int:
    """A reduce-scatter and an all-gather, each of which sends all slices but one."""
    return 2 * nbytes * (size - 1) // size


def _hierarchical(matrix: View, target: Target) -> int:
    lanes = min(target.machine_sizes)
    if target.local_rank >= lanes:
        return 0
    mine = chunk_of(matrix.shape[1], target.local_rank, lanes)
    return _ring(len(mine) * matrix.dtype.itemsize, len(target.machine_sizes))


def _most_bytes(transfer: Transfer, size: int) -> int:
    goes_to_all = transfer.counts.size == 1
    return transfer.send.nbytes * (size - 1 if goes_to_all else 1)
