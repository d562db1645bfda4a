"""Rank 0 is the truth: where the headers show that ranks hold different values, send rank 0's."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TypeGuard

import numpy as np

from kelpdist import console
from kelpdist.comm.communicator import Communicator
from kelpdist.data.batches import LazyArray
from kelpdist.errors import RankError
from kelpdist.graph.randomness import derive_key
from kelpdist.graph.sites import user_site
from kelpdist.memory.streaming import Source
from kelpdist.ops import Variable
from kelpdist.ops.partitioned import PartitionedVariable
from kelpdist.runtime import feeds
from kelpdist.runtime.distributed import differences, partitions, replication
from kelpdist.runtime.faults.common_errors import together
from kelpdist.runtime.feeds import Value
from kelpdist.runtime.request import Request, Slot

OUT_OF_DATE = 0


def variables_digest(variables: Sequence[Variable]) -> int:
    """``OUT_OF_DATE`` if any of them may differ from rank 0's."""
    ids = tuple([variable.replica_id for variable in variables])
    return OUT_OF_DATE if 0 in ids else hash(ids) % 2**63 + 1


def align_variables(comm: Communicator, variables: Sequence[Variable], warn: bool = True) -> None:
    partitions.refuse_other_ranks(variables, comm)
    if warn:
        differences.check_variables(comm, variables)
    everyones = comm.all_gather_object(
        [[variable.replica_id, variable.name] for variable in variables]
    )
    stale = {}
    for variable, copies in zip(variables, zip(*everyones, strict=True), strict=True):
        ids, names = zip(*copies, strict=True)
        if len(set(ids) - {0}) > 1:
            raise RankError(
                "The ranks run the same ops on different variables: "
                f"{', '.join(map(repr, dict.fromkeys(names)))}. Fetch the same ops on all ranks."
            )
        if 0 in ids:
            stale[variable] = max(ids) or derive_key(names[0]) + 1
    replication.replicate(comm, [v for v in stale if not _is_partitioned(v, comm)])
    for variable, replica_id in stale.items():
        if _is_partitioned(variable, comm):
            partitions.align(variable, comm)
        variable.replica_id = replica_id


def align_after_reset(comm: Communicator, variables: Sequence[Variable]) -> None:
    """Align at once if all ranks reset the same variables; else each is aligned when next used."""
    if _are_the_same(comm, variables):
        align_variables(comm, variables)


def assign(comm: Communicator, values: Mapping[Variable, Source]) -> None:
    """Each variable takes rank 0's value. Of the other ranks' values, only the form counts."""

    def load_on_rank_zero() -> None:
        for variable in values if comm.rank == 0 else ():
            variable._load(values[variable])

    for variable in values:
        variable.replica_id = 0
    if comm.size == 1 or not _are_the_same(comm, list(values)):
        together(comm, load_on_rank_zero)
        return
    partitions.refuse_other_ranks(values, comm)
    whole = [variable for variable in values if not _is_partitioned(variable, comm)]
    replication.assign(comm, whole, [values[variable] for variable in whole])
    for variable, value in values.items():
        if _is_partitioned(variable, comm):
            partitions.assign(variable, value, comm)
        variable.replica_id = derive_key(variable.name) + 1


def _are_the_same(comm: Communicator, variables: Sequence[Variable]) -> bool:
    described = derive_key(repr([(v.name, v.shape, v.dtype.char) for v in variables]))
    return len(set(comm.all_gather_object(described))) == 1


def _is_partitioned(variable: Variable, comm: Communicator) -> TypeGuard[PartitionedVariable]:
    return isinstance(variable, PartitionedVariable) and comm.size > 1


def align_constants(comm: Communicator, request: Request) -> None:
    nodes = list(request.constants)
    differing = _differing(comm, list(request.constants.values()))
    differences.check_constants(comm, {nodes[at]: request.constants[nodes[at]] for at in differing})
    request.adopt_constants(
        {nodes[at]: comm.from_rank_zero(request.constants[nodes[at]]) for at in differing}
    )


def align_feeds(
    comm: Communicator, slots: Sequence[Slot], given: Sequence[object], values: list[Value]
) -> list[Slot]:
    """Replace ``values`` by rank 0's, sending as little as will do. Returns those that differed."""
    replaced = []
    origins = comm.all_gather_object(
        [x.origin() if isinstance(x, LazyArray) else None for x in given]
    )
    for at in _differing(comm, values):
        slot, batch = slots[at], given[at]
        if isinstance(batch, LazyArray) and len({origin[at] for origin in origins}) == 1:
            # One data set, so the row numbers are enough, unless the rows were written to.
            if _differing(comm, [batch.indices]):
                batch.select(comm.from_rank_zero(batch.indices))
                replaced.append(slot)
            values[at] = together(
                comm, partial(feeds.convert, slot.target, batch, comm, slot.static)
            )
            if not _differing(comm, [values[at]]):
                continue
        loaded = together(comm, partial(feeds.whole, slot.target, values[at]))
        array = np.asarray(loaded, slot.target.dtype)
        values[at] = comm.from_rank_zero(array)
        # A batch that one rank has merely looked at differs in form only.
        differs = slot not in replaced and _differing(comm, [array])
        # A loader has a warning of its own for examples that do not repeat.
        if differs and (not isinstance(batch, LazyArray) or batch.repeats):
            replaced.append(slot)
    return replaced


def warn_of_ignored_data(difference: str) -> None:
    console.warn(
        f"The ranks were {difference}. All use rank 0's, and the others' are ignored. If you split "
        "the data by rank, don't: pass all of it on every rank. If a split or an order is "
        "random, seed it alike on all ranks, which saves sending it; but give a data set no "
        "generator of its own, as the loader seeds the global ones for each example. A call that "
        f"only some ranks make needs a line of its own. {differences.USE_SWEEP}",
        user_site(),
    )


def _differing(comm: Communicator, values: Sequence[Value]) -> list[int]:
    everyones = comm.all_gather_object([feeds.digest([value]) for value in values])
    return [at for at, digests in enumerate(zip(*everyones, strict=True)) if len(set(digests)) > 1]
