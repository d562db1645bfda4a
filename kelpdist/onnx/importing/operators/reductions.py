"""Reductions over axes, and sums along one."""

from collections.abc import Callable

from kelpdist import ops
from kelpdist.graph.dtypes import INT64
from kelpdist.graph.tensor import Tensor
from kelpdist.importing import channels, known
from kelpdist.onnx.importing.converters import converts
from kelpdist.ops.indexing import along


def _reduction(op_type: str, reducer: channels.Reducer) -> None:
    @converts(op_type)
    def reduce(
        x: Tensor,
        which: Tensor | None = None,
        *,
        axes: list[int] | None = None,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Tensor:
        if which is not None:
            axes = [] if which.shape == (0,) else known.fixed(ops.reshape(which, [-1]), "axes")
        which_axes = axes or ([] if noop_with_empty_axes else None)
        return channels.reduced(reducer, x, which_axes, bool(keepdims))


_reduction("ReduceSum", ops.reduce_sum)
_reduction("ReduceMean", ops.reduce_mean)
_reduction("ReduceProd", ops.reduce_prod)
_reduction("ReduceMax", ops.reduce_max)
_reduction("ReduceMin", ops.reduce_min)
_reduction("ReduceLogSumExp", ops.reduce_logsumexp)
_reduction("ReduceLogSum", lambda x, *how: ops.log(ops.reduce_sum(x, *how)))
_reduction("ReduceSumSquare", lambda x, *how: ops.reduce_sum(ops.square(x), *how))
_reduction("ReduceL1", lambda x, *how: ops.reduce_sum(abs(x), *how))
_reduction("ReduceL2", lambda x, axes, keepdims: ops.norm(x, "euclidean", axes, keepdims))


def _position(op_type: str, find: Callable[[Tensor, int], Tensor]) -> None:
    @converts(op_type, settings=(0,))
    def position(
        x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Tensor:
        axis = known.axis_of(x, axis)
        if select_last_index:
            found = known.size(x, axis) - 1 - find(ops.reverse(x, [axis]), axis)
        else:
            found = find(x, axis)
        return ops.expand_dims(found, axis) if keepdims else found


_position("ArgMax", ops.argmax)
_position("ArgMin", ops.argmin)


@converts("CumSum")
def cumulative_sum(x: Tensor, which: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    """Each round adds the sums so far, shifted twice as far as in the round before."""
    axis = known.axis_of(x, known.fixed(ops.reshape(which, ()), "axis"))
    sizes, length = x.sizes, x.sizes[axis]
    x = ops.reverse(x, [axis]) if reverse else x

    def shifted(y: Tensor, by: int) -> Tensor:
        margin = ops.zeros_like(y[along(axis, slice(by))])
        return ops.concat([margin, y[along(axis, slice(-by))]], axis)

    x = shifted(x, 1) if exclusive else x
    for power in range(31 if length is None else max(length - 1, 0).bit_length()):
        further = x + shifted(x, 2**power)
        # A plan keeps only the rounds that its length needs.
        needed = ops.convert_to_tensor(known.size(x, axis), INT64) > 2**power
        x = ops.ensure_shape(ops.where(needed, further, x), sizes)
    return ops.reverse(x, [axis]) if reverse else x
