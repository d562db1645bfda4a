"""The sum of floats over the batch, which only the compiler makes; and the order of long sums.

On ``cpu``, a sum of floats over the first axis is added in float64, in three levels: the terms of a
part one after another, the parts of a row likewise, and the rows by their ``SumTree``. Each part
can be added by another thread, as soon as its terms are computed. A ``reduce_sum`` is one row.
"""

import math
from typing import NamedTuple

import numpy as np

from kelpdist.graph import symbolic
from kelpdist.graph.dtypes import FLOAT64
from kelpdist.graph.placement import by_labels
from kelpdist.graph.primitive import Primitive
from kelpdist.graph.tensor import Tensor
from kelpdist.ops.reductions import sum_p

# The fewest and the most terms of a part, for vectors as terms and for single numbers.
_PART_LENGTHS = {False: (32, 256), True: (256, 4096)}

# Sums the first axis. Its partials keep all 64 bits until the last is added.
batch_sum_p = Primitive(
    "batch_sum",
    shape=lambda x, tree: x.dims[1:],
    dtype=lambda x, tree: FLOAT64,
    compute=lambda x, tree: x.sum(0, np.float64),
    sharding=by_labels(lambda node: ([range(node.ndim + 1)], range(1, node.ndim + 1))),
)


class SumLevels(NamedTuple):
    rows: int
    parts: int  # Of a row.
    terms: int  # Of a part.
    width: int  # Of a term.
    of_numbers: bool  # Whether the result has no axes. A part is then added in vector lanes.


def levels_of(node: Tensor) -> SumLevels | None:
    """``None`` unless the node sums floats over its operand's first axis."""
    if node.primitive is batch_sum_p:
        rows = node.attrs["tree"].rows
    elif node.primitive is sum_p and node.dtype.kind == "f" and node.attrs["axes"][0] == 0:
        rows = 1
    else:
        return None
    (x,) = node.inputs
    length = math.prod(x.dims[: x.ndim - node.ndim]) // rows
    terms = _part_length(length, *_PART_LENGTHS[not node.ndim])
    return SumLevels(rows, length // max(terms, 1), terms, math.prod(node.dims), not node.ndim)


@symbolic.opaque
def _part_length(length: int, fewest: int, most: int) -> int:
    return next((n for n in range(min(most, length), fewest - 1, -1) if not length % n), length)
