"""Variables whose memory is that of PyTorch's tensors, so that a step copies nothing in or out."""

import numpy as np
import torch

from kelpdist import ops
from kelpdist.graph.dtypes import Array
from kelpdist.graph.tensor import Tensor
from kelpdist.memory.pages import prefer_huge_pages
from kelpdist.memory.storage import Storage
from kelpdist.ops.variables import Recipe, Variable

# Plans hold addresses, so each move costs new ones. A tensor that keeps moving is copied instead.
_MOST_MOVES = 2


class BorrowedVariable(Variable):
    """Each rank updates its own copy. Whoever lends it the memory keeps the ranks' values equal."""

    __slots__ = ()
    is_shareable = False


def as_array(tensor: torch.Tensor) -> Array:
    """The tensor's own memory. Complex numbers are pairs along a last axis."""
    tensor = tensor.detach()
    return (torch.view_as_real(tensor) if tensor.is_complex() else tensor).numpy()


class Loan:
    """A variable, and the tensor that it stands for. Its axes are in the order of that memory."""

    def __init__(self, tensor: torch.Tensor, name: str, order: list[int] | None = None) -> None:
        array = as_array(tensor)
        self.order = _memory_order(array) if order is None else order
        self.tensor, self.array = tensor, array.transpose(self.order)
        recipe = Recipe(self.array.shape, self.array.dtype, lambda: self.array)
        self.variable = BorrowedVariable(recipe, name=name)
        self.variable.replica_id = 1
        self.is_copied, self._moves, self._place = False, -1, (None, None)

    def in_torch_order(self, value: Tensor) -> Tensor:
        return _transposed(value, [self.order.index(axis) for axis in range(len(self.order))])

    def in_memory_order(self, value: Tensor) -> Tensor:
        return _transposed(value, self.order)

    def take(self, tensor: torch.Tensor) -> bool:
        """Stand for this tensor, of the same shape and type. True if plans hold an old address."""
        self.tensor, place = tensor, (tensor.data_ptr(), tensor.stride())
        if place == self._place:
            return False
        self._place, self.array = place, as_array(tensor).transpose(self.order)
        if self.is_copied:
            return False
        self._moves += 1
        flags = self.array.flags
        self.is_copied = self._moves > _MOST_MOVES or not (flags.c_contiguous and flags.aligned)
        memory = np.empty(self.array.shape, self.array.dtype) if self.is_copied else self.array
        prefer_huge_pages(memory)
        self.variable._storage = Storage(self.array.shape, self.array.dtype, memory)
        return self._moves > 0

    def copy_in(self) -> None:
        """Needed if the variable is a copy, or has one on a device."""
        storage = self.variable.storage
        if self.is_copied:
            storage.write(self.array)
        else:
            storage.changed_on_host()

    def copy_out(self) -> None:
        value = self.variable.storage.peek()
        if self.is_copied:
            self.array[...] = value


def _memory_order(array: Array) -> list[int]:
    """As with ``channels_last``, a dense tensor's axes may lie in any order."""
    order = sorted(range(array.ndim), key=lambda axis: -array.strides[axis])
    is_permuted = not array.flags.c_contiguous and np.transpose(array, order).flags.c_contiguous
    return order if is_permuted else list(range(array.ndim))


def _transposed(value: Tensor, order: list[int]) -> Tensor:
    return value if order == sorted(order) else ops.transpose(value, order)
