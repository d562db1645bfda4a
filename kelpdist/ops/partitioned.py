"""A variable whose rows are spread cyclically: rank r of n holds the rows r, r + n, ...

Unlike contiguous blocks, that keeps the load even where the frequent ids are the low ones.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from kelpdist.errors import RankError
from kelpdist.graph.dtypes import Array, DType
from kelpdist.graph.graph import Graph
from kelpdist.graph.shapes import Dims
from kelpdist.memory.storage import Storage
from kelpdist.memory.streaming import Source, Streamed, streamed
from kelpdist.ops.variables import Recipe, Variable


class RowRecipe(Recipe):
    """An initial value of which ``make_rows(seed, rows)`` makes some rows without the others."""

    def __init__(
        self, shape: Dims, dtype: DType, seed: int, make_rows: Callable[[int, range], Array]
    ) -> None:
        super().__init__(shape, dtype, lambda: make_rows(seed, range(shape[0])))
        self.seed, self.make_rows = seed, make_rows


class GivenRows(RowRecipe):
    """An initial value that is there already. Once it is scattered, only rank 0 keeps it."""

    def __init__(self, array: Array) -> None:
        super().__init__(array.shape, array.dtype, 0, lambda _, rows: self.array[rows])
        self.array = array


def filled(shape: Dims, dtype: DType, value: float) -> RowRecipe:
    def make_rows(seed: int, rows: range) -> Array:
        return np.broadcast_to(np.array(value, dtype), (len(rows), *shape[1:]))

    return RowRecipe(shape, dtype, 0, make_rows)


class Shards(Protocol):
    """The runtime's side of a variable that has been scattered."""

    def read(self) -> Array: ...

    def streamed(self) -> Streamed: ...

    def write(self, value: Array | None) -> None:
        """``None`` stands for the initial value."""


class PartitionedVariable(Variable):
    """Until several ranks first run it together, it is a variable like any other."""

    __slots__ = ("_parts", "recipe", "shards")

    def __init__(self, recipe: RowRecipe, trainable: bool = True, *, name: str | None = None):
        super().__init__(recipe, trainable, name=name)
        self.attrs = {"partitioned": True}  # So that ranks which disagree on this find out.
        self.recipe = recipe
        self.shards: Shards | None = None
        self._parts: dict[tuple[int, int], Variable] = {}

    def part(self, rank: int, size: int) -> Variable:
        """What stands for this rank's rows in its plans. It belongs to no user's graph."""
        if (rank, size) not in self._parts:
            shape, dtype = (len(range(rank, self.dims[0], size)), *self.dims[1:]), self.dtype
            with Graph().as_default():
                zeros = Recipe(shape, dtype, lambda: np.broadcast_to(np.zeros((), dtype), shape))
                self._parts[rank, size] = Variable(zeros, name=self.name)
        return self._parts[rank, size]

    def hand_over(self, shards: Shards) -> None:
        shards.write(None if self._storage is None else self._storage.peek())
        self.shards, self._storage = shards, None

    @property
    def storage(self) -> Storage:
        if self.shards is not None:
            raise self.out_of_reach("use it")
        return super().storage

    def out_of_reach(self, action: str) -> RankError:
        return RankError(
            f"{self.label} is partitioned over the ranks, so they can only {action} together. Make "
            "this call on every rank, and not under `if kd.rank() == 0:`."
        )

    def numpy(self) -> Array:
        """A copy of the whole table. Once it is scattered, all ranks must ask together."""
        if self.shards is not None:
            return self.shards.read()
        if self._storage is None:
            return np.require(self._initial(), requirements=["C", "W"])
        return self._storage.read()

    def _streamed(self) -> Streamed:
        if self.shards is not None:
            return self.shards.streamed()
        return streamed(self._initial()) if self._storage is None else super()._streamed()

    def _load(self, value: Source) -> None:
        if self.shards is None:
            super()._load(value)
        else:
            self.set_value(np.asarray(value))

    def set_value(self, value: Any) -> None:
        if self.shards is None:
            super().set_value(value)
        else:
            self.shards.write(self.checked(value))
            self.replica_id = 0

    def reset(self) -> None:
        if self.shards is None:
            super().reset()
        else:
            self.shards.write(None)
            self.replica_id = 0
