"""Reductions over axes, and running sums and sorting along one."""

from collections.abc import Callable

from kelpdist import ops
from kelpdist.graph.tensor import Tensor
from kelpdist.importing import channels, known
from kelpdist.onnx.importing.converters import converts
from kelpdist.ops.sorting import first_sorted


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
    axis = known.fixed(ops.reshape(which, ()), "axis")
    return ops.cumsum(x, axis, bool(exclusive), bool(reverse))


@converts("TopK")
def top_k(
    x: Tensor, k: Tensor, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, ...]:
    del sorted  # A leave to return them in any order.
    (count,) = known.entries(k, "K")
    found = first_sorted(channels.moved(x, axis, -1), count, descending=bool(largest))
    return tuple(channels.moved(each, -1, axis) for each in found)
