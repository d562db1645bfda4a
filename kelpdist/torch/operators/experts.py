"""The product of a mixture of experts, in which each group of rows has a matrix of its own."""

from kelpdist import ops
from kelpdist.graph.dtypes import INT64
from kelpdist.graph.tensor import Tensor
from kelpdist.importing import known
from kelpdist.torch.operators.slicing import counting
from kelpdist.torch.rules import Call, translates


def _group_of(positions: Tensor, ends: Tensor) -> Tensor:
    """Beyond the last end, that is the last group."""
    return ops.reduce_sum(ops.cast(positions[:, None] >= ends[:-1], INT64), 1)


@translates("transformers::grouped_mm_fallback")
def grouped_product(call: Call, x: Tensor, matrices: Tensor, ends: Tensor) -> Tensor:
    """The groups lie end to end, and their sizes depend on the data.

    So each is padded to whole blocks, as long as the mean group. At most twice as many blocks as
    groups are needed, and they make one batched product.
    """
    rows, groups = known.size(x, 0), known.size(matrices, 0)
    length = (rows + groups - 1) // groups
    ends = ops.cast(ends, INT64)
    starts = ops.pad(ends, [(1, 0)])[:-1]
    blocks = (ends - starts + length - 1) // length
    block_ends = ops.cumsum(blocks)
    shifts = (block_ends - blocks) * length - starts
    places = counting(rows) + ops.gather(shifts, _group_of(counting(rows), ends))

    is_used = (counting(rows) < ends[-1])[:, None]
    padded = ops.unsorted_segment_sum(ops.where(is_used, x, 0), places, 2 * groups * length)
    chosen = ops.gather(matrices, _group_of(counting(2 * groups), block_ends))
    products = ops.reshape(padded, [2 * groups, length, known.size(x, 1)]) @ chosen
    return ops.gather(ops.merge_axes(products, 0, 2), places)
