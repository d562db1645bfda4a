"""The plan of one training or inference step on one rank, which is what a back end runs.

A plan is a list of phases. A phase is a list of steps, which need no other rank, followed by
collectives. Steps read and write strided views of buffers.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

from kelpdist.graph import symbolic
from kelpdist.graph.dtypes import DType
from kelpdist.graph.primitive import Primitive
from kelpdist.graph.shapes import Dims
from kelpdist.graph.sum_tree import Holders
from kelpdist.graph.tensor import Tensor
from kelpdist.ops.broadcasting import broadcast_strides

T = TypeVar("T")


@dataclass(eq=False, slots=True)
class Buffer:
    """The memory of a constant or a variable (its ``owner``), or else a stretch of the arena.

    One that is ``shared`` is the same memory on all ranks of a machine, in an arena of its own.
    """

    nbytes: int
    owner: Tensor | None = None
    arena_offset: int = 0
    shared: bool = False
    overwrites: Buffer | None = None  # A dead operand whose memory this result may reuse.


@dataclass(slots=True, unsafe_hash=True)
class View:
    """An array inside a buffer. The offset and the strides count elements.

    It never changes, but a frozen class would take four times as long to make.
    """

    buffer: Buffer
    dtype: DType
    shape: Dims
    strides: Dims
    offset: int = 0
    name: str = field(default="", compare=False)  # Of the value that it holds, for printing.
    _extent: range | None = field(default=None, init=False, repr=False, compare=False)

    @classmethod
    def dense(
        cls, buffer: Buffer, dtype: DType, shape: Dims, offset: int = 0, name: str = ""
    ) -> View:
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return cls(buffer, dtype, shape, strides, offset, name)

    @classmethod
    def fresh(cls, dtype: DType, shape: Dims, name: str = "") -> View:
        """A dense view of a new buffer."""
        return cls.dense(Buffer(math.prod(shape) * dtype.itemsize), dtype, shape, name=name)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def extent(self) -> range:
        """The bytes from the lowest to the highest, within the buffer."""
        if self._extent is None:
            self._extent = range(0) if 0 in self.shape else self._bytes_reached()
        return self._extent

    def _bytes_reached(self) -> range:
        first = last = self.offset
        for size, stride in zip(self.shape, self.strides, strict=True):
            if stride < 0:
                first += (size - 1) * stride
            elif stride:
                last += (size - 1) * stride
        return symbolic.span(first * self.dtype.itemsize, (last + 1) * self.dtype.itemsize)

    @property
    def is_dense(self) -> bool:
        dense = View.dense(self.buffer, self.dtype, self.shape).strides
        return all(
            n == 1 or a == b for n, a, b in zip(self.shape, self.strides, dense, strict=True)
        )

    def broadcast_to(self, shape: Dims) -> View:
        strides = broadcast_strides(self.shape, self.strides, shape)
        return View(self.buffer, self.dtype, shape, strides, self.offset, self.name)

    def __getitem__(self, window: tuple[slice, ...]) -> View:
        """Cut the leading axes, one slice each."""
        shape, strides, offset = list(self.shape), list(self.strides), self.offset
        for axis, cut in enumerate(window):
            start, step, shape[axis] = symbolic.picked(shape[axis], cut)
            offset += start * strides[axis]
            strides[axis] *= step
        return View(self.buffer, self.dtype, tuple(shape), tuple(strides), offset, self.name)

    def as_matrix(self) -> tuple[bool, int] | None:
        """How a product can read the last two axes: (transposed?, leading dimension), if at all."""
        (rows, columns), (down, across) = self.shape[-2:], self.strides[-2:]
        if (across == 1 or columns == 1) and (rows == 1 or down >= columns):
            return False, columns if rows == 1 else down
        if (down == 1 or rows == 1) and (columns == 1 or across >= rows):
            return True, rows if columns == 1 else across
        return None


def loops(
    views: Sequence[View], by_rows: bool = False, exact: bool = True
) -> list[tuple[int, list[int]]]:
    """The fewest loops, but at least two, that visit all elements: a length and strides each.

    ``by_rows``, the last axis is a loop of its own. Unless ``exact``, there may be more loops than
    need be, so that they serve all values of symbolic sizes.
    """
    alone = len(views[0].shape) - 1 if by_rows else None
    are_equal = operator.eq if exact else symbolic.all_surely_equal
    found: list[tuple[int, list[int]]] = []
    for axis, size in enumerate(views[0].shape):
        if (exact or not symbolic.is_symbolic(size)) and size == 1:
            continue
        strides = [view.strides[axis] for view in views]
        merged = [stride * size for stride in strides]
        if found and axis != alone and are_equal(found[-1][1], merged):
            size *= found.pop()[0]
        found.append((size, strides))
    return [(1, [0] * len(views))] * (2 - len(found)) + found


class Instruction(NamedTuple):
    """One elementwise op. Operands number a formula's inputs first, and then its instructions."""

    primitive: Primitive
    operands: tuple[int, ...]
    dtype: DType
    attrs: tuple[tuple[str, Any], ...] = ()


# Beyond this a loop runs out of registers, and the C compiler out of patience.
MAX_FUSED_NODES = 96

# Each takes one machine instruction, so repeating it costs less than storing its result.
CHEAP_OPS = {"add", "subtract", "multiply", "negative", "square", "relu"}


class Formula(NamedTuple):
    """What a loop computes for one element. It holds no size and no constant's value.

    One that goes ``by_rows`` may also reduce the last axis. What it computes once for each row is
    written to a view whose last stride is 0.
    """

    inputs: tuple[DType, ...]
    instructions: tuple[Instruction, ...]
    outputs: tuple[int, ...]
    by_rows: bool = False


@dataclass(frozen=True)
class Map:
    """A fused elementwise loop: a formula applied to each element of views of one shape.

    The views may have any strides. An output may be the very same view as an input, so a kernel
    must read an element before it writes it.
    """

    formula: Formula
    inputs: Sequence[View]
    outputs: Sequence[View]


class KernelBlock(NamedTuple):
    """A part of a convolution's kernel. For Winograd's and Fourier's methods the rows are channels.

    For the direct method they are a filter's weights, group after group, and have all columns.
    """

    rows: range
    columns: range  # Filters.


@dataclass(frozen=True)
class Call:
    """Any other primitive. Its views are dense, or for a product have an ``as_matrix``."""

    node: Tensor
    inputs: Sequence[View]
    outputs: Sequence[View]
    block: KernelBlock | None = None  # All that this rank writes of a kernel's gradient.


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
    """A reduction over the first axis, in two stages.

    The first runs inside a ``BlockLoop``, and takes each block into a row of running totals. The
    final stage reduces those rows to the result. A sum of floats has a row for each of its parts
    (see ``ops/batch_sums.py``). Where the order does not matter, each task has one.
    """

    node: Tensor
    inputs: Sequence[View]
    outputs: Sequence[View]
    is_final: bool = False
    block: int = 0  # The length of the input's first axis in a full block.


@dataclass(frozen=True)
class Loop:
    """Runs its ``body`` ``count`` times, one iteration after another.

    In the body, each of the inputs and outputs is a buffer among the ``parameters``. That begins
    where the view does, and moves on by one of the ``strides`` with each iteration. The body's
    other buffers hold temporary values. ``iterations.py`` puts the real memory in.
    """

    body: Sequence[Step]
    count: int
    inputs: Sequence[View]
    outputs: Sequence[View]
    parameters: Sequence[Buffer]
    strides: Sequence[int]


SimpleStep: TypeAlias = Map | Call | RowMap | SplitReduction | Loop


def on_views(step: SimpleStep, views: Sequence[View]) -> SimpleStep:
    """The same step with other inputs and outputs, which are given end to end."""
    return replace(step, inputs=views[: len(step.inputs)], outputs=views[len(step.inputs) :])


class Move(NamedTuple):
    """How many bytes further on a view lies for each further block, task or thread.

    "later" counts 0 for the first block of a task, and 1 for its others.
    """

    by: Literal["block", "task", "thread", "later"]
    nbytes: int


class LoopStep(NamedTuple):
    """One step of a ``BlockLoop``, with its views on the first block, and a move for each."""

    step: SimpleStep
    short: SimpleStep  # The same at the length of the last block, which may be shorter.
    moves: Sequence[Move]


@dataclass(frozen=True)
class BlockLoop:
    """A tile group: it takes each of ``count`` blocks of rows through all steps of its ``body``.

    A task is a run of consecutive blocks. Tasks may run in any order, and at the same time. The
    inputs and outputs are those of the body on all rows. They leave out the values that only the
    body reads, of which each thread holds one block in ``scratch``.
    """

    body: Sequence[LoopStep]
    count: int
    tasks: int
    inputs: Sequence[View]
    outputs: Sequence[View]
    scratch: View
    own_tasks: range  # This rank's tasks: all of them, except in a sharded update.

    def in_order(self) -> Iterator[SimpleStep]:
        """The body's steps for one block after another, as the first thread would take them."""
        for block in range(self.count):
            for each in self.body:
                step = each.step if block + 1 < self.count else each.short
                views = [*step.inputs, *step.outputs]
                for at, (view, move) in enumerate(zip(views, each.moves, strict=True)):
                    shift = block * move.nbytes // view.dtype.itemsize * (move.by == "block")
                    views[at] = replace(view, offset=view.offset + shift)
                yield on_views(step, views)


@dataclass(frozen=True)
class Barrier:
    """Waits until all ``ranks`` of the machine are here. Its output is their shared counter."""

    ranks: int
    outputs: Sequence[View]
    amid_commits: bool = False  # Whether some variables have changed by this point.
    # The collectives in shared memory that end here. A rank that has failed says so at such a one.
    completes: Sequence[Collective] = ()
    inputs: Sequence[View] = ()


# Only a back end that asks for tiling gets a SplitReduction, a BlockLoop or a Barrier.
Step: TypeAlias = SimpleStep | BlockLoop | Barrier


def simple(steps: Sequence[Step]) -> list[SimpleStep]:
    """The steps of a plan that has not been tiled."""
    found = [step for step in steps if isinstance(step, SimpleStep)]
    assert len(found) == len(steps)
    return found


class Transfer(NamedTuple):
    """The operands and the result of one all-to-all, which all lie in the same message."""

    counts: View
    send: View
    receive: View
    senders: Sequence[int] = ()  # The order in which their rows arrive, if not that of the ranks.


@dataclass(frozen=True)
class Collective:
    """One packed message, which is sent and overwritten in place. By its ``kind``, it is:

    all_reduce  a matrix with a row for each of this rank's partials. The sum ends up in the first.
                In shared memory, it has a row for each partial of the whole machine.
    all_gather  a row of bytes for each rank, which fills its own.
    all_gather_rows  one large value as a matrix, of which each rank fills its ``rows``.
    all_to_all  bytes that hold ``transfers``. Only the rows in use travel.

    A phase's all-reduces and gathers of rows run at the same time. It ends only when they have
    arrived, along with all that were started earlier; unless all of its own are ``early``.
    """

    kind: Literal["all_reduce", "all_gather", "all_gather_rows", "all_to_all"]
    message: View
    parts: Sequence[View] = ()  # Where the results arrive.
    transfers: Sequence[Transfer] = ()
    rows: Sequence[range] = ()
    # Whether it is large enough to travel by itself, through shared memory or ahead of the rest.
    is_bucket: bool = False
    early: bool = False
    # Whether the last element of a row is spare, for the runtime to signal a failure.
    has_flag: bool = False
    # The rest is for an all-reduce. The ranks that hold its partials, and the order of adding:
    holders: Holders = 0
    direct: bool = False  # Whether it is small enough to send each partial whole to every rank.
    compressed: bool = False  # Whether it travels as bfloat16.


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


@dataclass(frozen=True, repr=False)
class Plan:
    """Only the last steps of the last phase, the commits, write to variables. They cannot fail."""

    feeds: Sequence[Feed]
    phases: Sequence[Phase]
    results: Sequence[View]
    arena_bytes: int = 0
    shared_bytes: int = 0  # Of the arena that the ranks of a machine share.

    @property
    def steps(self) -> list[Step]:
        return [step for phase in self.phases for step in phase.steps]

    @property
    def collectives(self) -> list[Collective]:
        found: list[Collective] = []
        for phase in self.phases:
            found += (
                x for step in phase.steps if isinstance(step, Barrier) for x in step.completes
            )
            found += phase.collectives
        return found

    @property
    def whole(self) -> Plan:
        """The plan with all its steps built, which those of a ``BoundPlan`` are not at first."""
        return self

    def derive(self, function: Callable[..., T], *numbers: int) -> T:
        """``function(self, *numbers)``, which must be pure. A ``BoundPlan`` has a quicker way."""
        return function(self, *numbers)

    @functools.cached_property
    def summary(self) -> Summary:
        return self.derive(_summary)

    def __repr__(self) -> str:
        """``printing.as_text`` shows all of it."""
        return f"<Plan of {len(self.steps)} steps and {len(self.collectives)} collectives>"


class Summary(NamedTuple):
    """What the runtime needs to know of a plan, apart from what its steps do."""

    edges: Plan  # Without the steps.
    owned: list[Buffer]  # Those of all its variables and constants.
    read: list[Buffer]  # Those among them of which it reads any element.
    written: list[Buffer]
    launches: int
    ends_with_steps: bool


def _summary(plan: Plan) -> Summary:
    def owned(views: Iterable[View]) -> list[View]:
        return [view for view in views if view.buffer.owner is not None]

    def buffers(views: Iterable[View]) -> list[Buffer]:
        return list(dict.fromkeys(view.buffer for view in views))

    steps = list(_with_bodies(plan.steps))
    read = owned([*plan.results, *(view for step in steps for view in step.inputs)])
    written = owned(view for step in steps for view in step.outputs)
    return Summary(
        replace(plan, phases=[Phase((), phase.collectives) for phase in plan.phases]),
        buffers([*read, *written]),
        buffers(view for view in read if 0 not in view.shape),
        buffers(view for view in written if 0 not in view.shape),
        len(steps),
        bool(plan.phases[-1].steps),
    )


def _with_bodies(steps: Iterable[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        if isinstance(step, Loop):
            yield from _with_bodies(step.body)
        elif isinstance(step, BlockLoop):
            yield from (each.step for each in step.body)
