"""Predicts the bytes that a rank sends for a collective. ``comm/meter.py`` counts the same."""

from kelpdist.compiler.plan import Collective, Transfer
from kelpdist.compiler.target import Target, ranks_by_machine, receivers
from kelpdist.graph.placement import chunk_of
from kelpdist.graph.sum_tree import by_machine, holder_list

_COUNT_BYTES, _BFLOAT16_BYTES = 8, 2


def bytes_sent(collective: Collective, target: Target) -> int:
    """For an all-to-all, whose size may depend on the ids, it is the most that it can be."""
    size, message = target.size, collective.message
    if message.buffer.shared and not target.spans_machines:
        return 0
    if collective.kind == "all_gather":
        return message.nbytes * (size - 1) // size
    if collective.kind == "all_gather_rows":
        return _rows_sent(collective, target) * message.shape[1] * message.dtype.itemsize
    if collective.kind == "all_to_all":
        counts = _COUNT_BYTES * (len(collective.transfers) + 1) * (size - 1)
        return counts + sum(_most_bytes(each, size) for each in collective.transfers)
    if collective.compressed:
        return 2 * _BFLOAT16_BYTES * -(-message.shape[1] // size) * (size - 1)
    if message.buffer.shared:
        return _between_machines(collective, target)
    partials = holder_list(collective.holders).count(target.rank)
    if collective.direct:
        return partials * message.shape[1] * message.dtype.itemsize * (size - 1)
    return _two_rounds(message.shape[1], partials, target.rank, size) * message.dtype.itemsize


def _rows_sent(collective: Collective, target: Target) -> int:
    """Its own to each other machine, and then all that it has to its neighbours."""
    machines = ranks_by_machine(target.machines)
    sent = len(collective.rows[target.rank]) * (len(machines) - 1)
    if collective.message.buffer.shared:
        return sent
    neighbours = next(ranks for ranks in machines if target.rank in ranks)
    pairs = zip(collective.rows, receivers(target.machines, neighbours), strict=True)
    return sent + sum(len(rows) for rows, to in pairs if to == target.rank) * (len(neighbours) - 1)


def _two_rounds(length: int, partials: int, position: int, size: int) -> int:
    """The others' slices of each partial, and then its own slice of the sum to each of them."""
    own = len(chunk_of(length, position, size))
    return partials * (length - own) + own * (size - 1)


def _between_machines(collective: Collective, target: Target) -> int:
    lanes, machines = min(target.machine_sizes), sorted(set(target.machines))
    if target.local_rank >= lanes:
        return 0
    length = len(chunk_of(collective.message.shape[1], target.local_rank, lanes))
    home = target.machines[target.rank]
    partials = holder_list(by_machine(collective.holders, target.machines)).count(home)
    sent = _two_rounds(length, partials, machines.index(home), len(machines))
    return sent * collective.message.dtype.itemsize


def _most_bytes(transfer: Transfer, size: int) -> int:
    goes_to_all = transfer.counts.size == 1
    return transfer.send.nbytes * (size - 1 if goes_to_all else 1)
