"""Takes the gradient of what all steps share, such as a cell's bias, out of the loop.

Each step would sum over the batch, which needs a collective, and those sums would then be added
over time. Instead the loop keeps their operands, and one sum or product covers all steps and rows.
"""

from collections.abc import Callable

from kelpdist import ops
from kelpdist.graph.primitive import with_operands
from kelpdist.graph.tensor import Tensor
from kelpdist.ops import loops
from kelpdist.ops.convolution import convolve_to_kernel_p
from kelpdist.ops.gathering import scatter_add_p
from kelpdist.ops.linalg import matmul_p
from kelpdist.ops.reductions import sum_p

# These, and the ops that only move elements, commute with a sum.
_LINEAR = {"add", "add_n", "subtract", "negative", "reduce_sum"}


class TimeSums:
    """Sums over all steps of one loop. ``all_steps`` stacks a value of its body."""

    def __init__(
        self, end: Tensor, nesting: loops.Nesting, all_steps: Callable[[Tensor], Tensor]
    ) -> None:
        self._end, self._nesting, self._all_steps = end, nesting, all_steps
        states = [loops.state_of(end, at) for at in range(len(end.attrs["next_states"]))]
        self._recurrent = set(nesting.needed_for(states, end))

    def can_leave(self, value: Tensor) -> bool:
        """Whether it is linear in a sum over rows that the next step does not need."""
        if value in self._recurrent or value.dtype.kind != "f" or not self._varies(value):
            return False
        if value.primitive is sum_p and 0 in value.attrs["axes"]:
            return True
        return self._is_product(value) or (
            _is_linear(value) and any(map(self.can_leave, value.inputs))
        )

    def of(self, value: Tensor) -> Tensor:
        if not self.can_leave(value):
            return ops.reduce_sum(self._all_steps(value), 0)
        if not self._is_product(value):
            return with_operands(value, tuple(map(self.of, value.inputs)))
        first, second = map(self._all_steps, value.inputs)
        if value.primitive is matmul_p:
            inner = value.ndim - 1
            first, second = _time_into(first, inner), _time_into(second, inner - 1)
        elif value.primitive is scatter_add_p:
            first = _time_before(first, value.attrs["axis"] % value.ndim)
        else:
            first, second = _time_into(first, 0), _time_into(second, 0)
        return value.primitive(first, second, name=None, **value.attrs)

    def _varies(self, value: Tensor) -> bool:
        return self._nesting.varies(value, self._end)

    def _is_product(self, value: Tensor) -> bool:
        if value.primitive is matmul_p:
            return all(map(self._varies, value.inputs))
        return value.primitive in (scatter_add_p, convolve_to_kernel_p)


def _is_linear(value: Tensor) -> bool:
    op = value.primitive
    return op.name in _LINEAR or op.view is not None or op.windows is not None


def _time_before(steps: Tensor, axis: int) -> Tensor:
    """Move the axis of time ahead of this axis of one step's value."""
    return ops.transpose(steps, (*range(1, axis + 1), 0, *range(axis + 1, steps.ndim)))


def _time_into(steps: Tensor, axis: int) -> Tensor:
    return ops.merge_axes(_time_before(steps, axis), axis, axis + 2)
