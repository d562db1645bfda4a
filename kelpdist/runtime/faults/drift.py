"""A periodic check that the replicas are still identical. Bad memory, for one, breaks that."""

import math
from collections import Counter
from collections.abc import Sequence

from kelpdist.comm.communicator import Communicator
from kelpdist.comm.watchdog import name_ranks
from kelpdist.errors import RankError
from kelpdist.ops import Variable
from kelpdist.ops.partitioned import PartitionedVariable
from kelpdist.runtime import feeds

# A prime, so that each of a few alternating training ops gets its turn.
PERIOD = 101
_BYTES_A_PERIOD = 2**22


def period_for(variables: Sequence[Variable]) -> int:
    """Larger models are checked less often, which holds the cost of an average step steady."""
    total = sum(math.prod(variable.dims) * variable.dtype.itemsize for variable in variables)
    return PERIOD * (total // _BYTES_A_PERIOD | 1)


def _is_held_once(variable: Variable, comm: Communicator) -> bool:
    pages = variable.storage.pages
    return pages is not None and pages.sharers is comm


def check(comm: Communicator, variables: Sequence[Variable], step: int) -> None:
    variables = [each for each in variables if not isinstance(each, PartitionedVariable)]
    if not comm.spans_machines:
        variables = [each for each in variables if not _is_held_once(each, comm)]
    everyones = comm.all_gather_object(
        [feeds.digest([variable.storage.peek()]) for variable in variables]
    )
    for variable, digests in zip(variables, zip(*everyones, strict=True), strict=True):
        ((usual, count),) = Counter(digests).most_common(1)
        if count < comm.size:
            odd = [rank for rank, digest in enumerate(digests) if digest != usual]
            raise RankError(
                f"After step {step}, {variable.label} on {name_ranks(odd)} differs from the "
                "other ranks' copy. Replicas drift through faulty memory, or native code that "
                "writes where it should not. Check that machine, and resume from a checkpoint."
            )
