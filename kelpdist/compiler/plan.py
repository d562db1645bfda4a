"""The plan of one step on one rank: all that a back end needs to know, and no more."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, TypeAlias

from kelpdist.graph.dtypes import DType
from kelpdist.graph.primitive import Primitive
from kelpdist.graph.shapes import Dims
from kelpdist.graph.tensor import Tensor
from kelpdist.ops.broadcasting import broadcast_strides


@dataclass(eq=False)
class Buffer:
    """The memory of a constant or a variable (its ``owner``), or else a stretch of the arena.

    One that is ``shared`` is the same memory on all ranks of a machine, in an arena of its own.
    """

    nbytes: int
    owner: Tensor | None = None
    arena_offset: int = 0
    shared: bool = False
    overwrites: Buffer | None = None  # It may take the place of this one, which it outlives.


@dataclass(frozen=True)
class View:
    """An array inside a buffer. The offset and the strides count elements."""

    buffer: Buffer
    dtype: DType
    shape: Dims
    strides: Dims
    offset: int = 0

    @classmethod
    def dense(cls, buffer: Buffer, dtype: DType, shape: Dims, offset: int = 0) -> View:
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return cls(buffer, dtype, shape, strides, offset)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @functools.cached_property
    def extent(self) -> range:
        """The bytes from the lowest to the highest, within the buffer."""
        if not self.size:
            return range(0)
        reaches = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        first = self.offset + sum(reach for reach in reaches if reach < 0)
        last = self.offset + sum(reach for reach in reaches if reach > 0)
        return range(first * self.dtype.itemsize, (last + 1) * self.dtype.itemsize)

    @property
    def is_dense(self) -> bool:
        dense = View.dense(self.buffer, self.dtype, self.shape).strides
        return all(
            n == 1 or a == b for n, a, b in zip(self.shape, self.strides, dense, strict=True)
        )

    def broadcast_to(self, shape: Dims) -> View:
        return replace(
            self, shape=shape, strides=broadcast_strides(self.shape, self.strides, shape)
        )

    def __getitem__(self, window: tuple[slice, ...]) -> View:
        """Cut the leading axes, one slice each."""
        shape, strides, offset = list(self.shape), list(self.strides), self.offset
        for axis, cut in enumerate(window):
            picked = range(shape[axis])[cut]
            offset += picked.start * strides[axis]
            shape[axis], strides[axis] = len(picked), picked.step * strides[axis]
        return replace(self, shape=tuple(shape), strides=tuple(strides), offset=offset)

    def as_matrix(self) -> tuple[bool, int] | None:
        """How a product can read the last two axes: (transposed?, leading dimension), if at all."""
        (rows, columns), (down, across) = self.shape[-2:], self.strides[-2:]
        if (across == 1 or columns == 1) and (rows == 1 or down >= columns):
            return False, columns if rows == 1 else down
        if (down == 1 or rows == 1) and (columns == 1 or across >= rows):
            return True, rows if columns == 1 else across
        return None


def loops(views: Sequence[View]) -> list[tuple[int, list[int]]]:
    """The fewest loops, but at least two, that visit all elements: a length and strides each."""
    found: list[tuple[int, list[int]]] = []
    for axis, size in enumerate(views[0].shape):
        strides = [view.strides[axis] for view in views]
        if size == 1:
            continue
        if found and found[-1][1] == [stride * size for stride in strides]:
            size *= found.pop()[0]
        found.append((size, strides))
    return [(1, [0] * len(views))] * (2 - len(found)) + found


class Instruction(NamedTuple):
    """One elementwise op. Operands number a formula's inputs first, and then its instructions."""

    primitive: Primitive
    operands: tuple[int, ...]
    dtype: DType
    attrs: tuple[tuple[str, Any], ...] = ()


class Formula(NamedTuple):
    """What a loop computes for one element. It holds no size and no constant's value."""

    inputs: tuple[DType, ...]
    instructions: tuple[Instruction, ...]
    outputs: tuple[int, ...]


@dataclass(frozen=True)
class Map:
    """A formula applied to each element of views that have one shape and any strides.

    An output may be the very same view as an input, so read an element before writing it.
    """

    formula: Formula
    inputs: Sequence[View]
    outputs: Sequence[View]


@dataclass(frozen=True)
class Call:
    """Any other primitive. Its views are dense, or for a product have an ``as_matrix``."""

    node: Tensor
    inputs: Sequence[View]
    outputs: Sequence[View]


@dataclass(frozen=True)
class RowMap:
    """A ``Map`` over the rows of tables that the last input lists, where -1 stands for none.

    Of the other inputs and the outputs, those that are ``tables`` have these rows at their ids.
    The rest have them in the list's order. No id comes twice.
    """

    formula: Formula
    inputs: Sequence[View]
    outputs: Sequence[View]
    tables: tuple[bool, ...]


@dataclass(frozen=True)
class SplitReduction:
    """A reduction's ``node`` over the first axis, in two stages.

    Within ``Blocks`` it takes rows into the running totals of their task, which are a row of its
    output. The one that ``closes`` reduces those to the result.
    """

    node: Tensor
    inputs: Sequence[View]
    outputs: Sequence[View]
    closes: bool = False


SimpleStep: TypeAlias = Map | Call | RowMap | SplitReduction


def on_views(step: SimpleStep, views: Sequence[View]) -> SimpleStep:
    """The same step with other inputs and outputs, which are given end to end."""
    return replace(step, inputs=views[: len(step.inputs)], outputs=views[len(step.inputs) :])


class Move(NamedTuple):
    """How many bytes further on a view lies for each further block, task or thread.

    "later" counts 1 for all but the first block of a task.
    """

    by: Literal["block", "task", "thread", "later"]
    nbytes: int


class LoopStep(NamedTuple):
    """A step on the first block; the same at the last block's length; and how its views move."""

    step: SimpleStep
    short: SimpleStep
    moves: Sequence[Move]


@dataclass(frozen=True)
class BlockLoop:
    """Takes each of ``count`` blocks of rows through all links. A task is a run of blocks.

    Tasks may run in any order and at once. The inputs and outputs are the links' on all rows,
    without the values that only pass between links, for which each thread has ``room``.
    """

    links: Sequence[LoopStep]
    count: int
    tasks: int
    inputs: Sequence[View]
    outputs: Sequence[View]
    room: View
    mine: range  # This rank's tasks: all, unless ranks share the outputs.

    def in_order(self) -> Iterator[SimpleStep]:
        """The links' steps for one block after another, as the first thread would take them."""
        for block in range(self.count):
            for link in self.links:
                step = link.step if block + 1 < self.count else link.short
                views = [*step.inputs, *step.outputs]
                for at, (view, move) in enumerate(zip(views, link.moves, strict=True)):
                    shift = block * move.nbytes // view.dtype.itemsize * (move.by == "block")
                    views[at] = replace(view, offset=view.offset + shift)
                yield on_views(step, views)


@dataclass(frozen=True)
class Barrier:
    """Waits until all ``ranks`` of the machine are here. Its output is their shared counter."""

    ranks: int
    outputs: Sequence[View]
    amid_commits: bool = False
    inputs: Sequence[View] = ()


# Only a back end that asks for blocks meets a fold, blocks or a meeting.
Step: TypeAlias = SimpleStep | BlockLoop | Barrier


def simple(steps: Sequence[Step]) -> list[SimpleStep]:
    """The steps of a plan that has not been cut into blocks."""
    found = [step for step in steps if isinstance(step, SimpleStep)]
    assert len(found) == len(steps)
    return found


class Parcel(NamedTuple):
    """The operands and the result of a ``trade``, all within one message."""

    counts: View
    outbox: View
    inbox: View


@dataclass(frozen=True)
class Collective:
    """One packed message, exchanged in place.

    A "sum" is a vector. A "gather" has a row of bytes for each rank, of which a rank fills its
    own. The last element of the vector or row is spare, for the runtime to signal a failure.
    A "trade" is bytes that hold ``parcels``, of which only the rows in use travel.
    A "start" sets one part of a later sum on its way, and waits for nothing.
    A "pool" is a start for a matrix with a row for each rank of the machine, in memory that they
    share. The sum of all ranks' rows ends up in its first.
    """

    kind: Literal["sum", "gather", "trade", "start", "pool"]
    message: View
    # The values in a sum, each a dense stretch of the message.
    parts: Sequence[View] = ()
    parcels: Sequence[Parcel] = ()
    started: Sequence[View] = ()  # The parts that are on their way already.
    pooled: Sequence[View] = ()  # The matrices of the values that were taken out of it.


@dataclass(frozen=True)
class Phase:
    steps: Sequence[Step]
    collectives: Sequence[Collective]


@dataclass(frozen=True)
class Feed:
    """Where a fed tensor goes, or the random key if ``source`` is None; and which rows of it."""

    source: Tensor | None
    axis: int | None
    rows: range | None
    view: View


@dataclass(frozen=True)
class Plan:
    """Only the last steps of the last phase write to variables, and those cannot fail."""

    feeds: Sequence[Feed]
    phases: Sequence[Phase]
    results: Sequence[View]
    arena_bytes: int
    shared_bytes: int = 0
