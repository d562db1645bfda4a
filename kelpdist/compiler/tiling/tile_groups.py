"""Finds tile groups: runs of steps in which no row needs another row.

A group can take one block of rows through all its steps before it starts on the next. A softmax
with its cross-entropy is one, and so are a bias, an activation and pooling.
"""

import functools
import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from kelpdist.compiler.plan import Buffer, Call, RowMap, SimpleStep, View
from kelpdist.compiler.read_write_sets import ReadWriteSet, accesses, hull, overlap
from kelpdist.compiler.tiling.step_rows import StepRows, rows_of
from kelpdist.graph import symbolic

# A step with fewer elements stays in the cache anyway, and is over before a thread could help.
SMALLEST_CUT = 2**14
# A group does not grow at the price of rows that are too large for the cache, or too few to share.
LARGEST_ROW_BYTES = 2**19
FEWEST_ROWS = 8
# How far ahead a group looks for its steps. A large one is worth a long search: a loss, say, is
# due only after the whole backward pass.
_SHORTEST_REACH = 32
_ELEMENTS_A_STEP_OF_REACH = 2**11


class Access(NamedTuple):
    """A view of one of a group's steps, which has ``rows`` of its own; or 0 if it is used whole."""

    view: View
    writes: bool
    rows: int

    def pitch(self, rows: int) -> int:
        """The bytes from one row to the next, in a group of so many rows."""
        if not self.rows:
            return 0
        return self.rows // rows * self.view.strides[0] * self.view.dtype.itemsize

    def first_row(self, rows: int) -> range:
        return (self.view[(slice(self.rows // rows),)] if self.rows else self.view).extent


def keep_to_their_rows(uses: Sequence[Access], rows: int) -> bool:
    """Whether no row of one of these views meets another row of any."""
    pitch, *others = [access.pitch(rows) for access in uses]
    if not all(symbolic.surely_equal(pitch, other) for other in others):
        return False
    return symbolic.length(hull(access.first_row(rows) for access in uses)) <= pitch


class TileGroup:
    def __init__(self, first: StepRows) -> None:
        self.members: list[StepRows] = []
        self.rows = first.count
        self.uses: defaultdict[Buffer, list[Access]] = defaultdict(list)
        self.touched = ReadWriteSet()
        self.add(first)

    def add(self, member: StepRows) -> None:
        self.members.append(member)
        self.rows = symbolic.gcd(self.rows, member.count)
        self.touched.add(member.step)
        for access in _accesses_of(member):
            self.uses[access.view.buffer].append(access)

    def row_bytes(self) -> int:
        """How much memory one row of the whole group touches."""
        steps = (member.step for member in self.members)
        tables = (x for step in steps if isinstance(step, RowMap) for x in step.outputs)
        own = sum(max(self._bytes(each) for each in uses) for uses in self.uses.values())
        return own + sum(symbolic.length(table[(slice(1),)].extent) for table in tables)

    def _bytes(self, access: Access) -> int:
        view = access.view
        touched = (size for size, stride in zip(view.shape, view.strides, strict=True) if stride)
        return math.prod(touched) * view.dtype.itemsize // self.rows * bool(access.pitch(self.rows))

    def takes(self, member: StepRows) -> bool:
        rows = symbolic.gcd(self.rows, member.count)
        shares_rows = False
        for new in _accesses_of(member):
            for old in self.uses.get(new.view.buffer, ()):
                if overlap(new.view.extent, old.view.extent):
                    if keep_to_their_rows([old, new], rows):
                        shares_rows = True
                    elif old.writes or new.writes:
                        return False
        if _would_lose_tasks(member, rows):
            return False
        return shares_rows and (symbolic.surely_equal(rows, self.rows) or self._can_merge_to(rows))

    def _can_merge_to(self, rows: int) -> bool:
        if symbolic.hint(rows) < FEWEST_ROWS or rows < FEWEST_ROWS:  # A refusal needs no guard.
            return False
        return symbolic.estimate(self.row_bytes() * (self.rows // rows)) <= LARGEST_ROW_BYTES


def _would_lose_tasks(member: StepRows, rows: int) -> bool:
    """Whether a step of many rows would be left with a few, which no cache holds either."""
    few, own = symbolic.hint(rows), symbolic.hint(member.count)
    nbytes = max(symbolic.hint(view.nbytes) for view in member.step.outputs)
    return few < FEWEST_ROWS <= own and nbytes > few * LARGEST_ROW_BYTES


def _accesses_of(member: StepRows) -> list[Access]:
    pairs = zip(accesses(member.step), member.cut, strict=True)
    return [Access(view, writes, member.count * is_cut) for (view, writes), is_cut in pairs]


def tile_groups(
    steps: Sequence[SimpleStep], has_kernel: Callable[[SimpleStep], bool]
) -> Iterator[SimpleStep | TileGroup]:
    """The same work, reordered where that is safe. Only steps that have a kernel join groups."""

    @functools.cache
    def cut(at: int) -> StepRows | None:
        return rows_of(steps[at]) if has_kernel(steps[at]) else None

    sizes, waiting = list(map(_size, steps)), deque(range(len(steps)))
    buffers = [{x.buffer for x in (*step.inputs, *step.outputs)} for step in steps]
    while waiting:
        at = waiting.popleft()
        if sizes[at] < SMALLEST_CUT or (first := cut(at)) is None or first.count < 2:
            yield steps[at]
            continue
        group, later, postponed = TileGroup(first), list[int](), ReadWriteSet()
        reach = max(_SHORTEST_REACH, sizes[at] // _ELEMENTS_A_STEP_OF_REACH)
        for _ in range(min(reach, len(waiting))):
            step = steps[at := waiting.popleft()]
            is_near, is_small = not buffers[at].isdisjoint(group.uses), sizes[at] < SMALLEST_CUT
            if (is_near or is_small) and not postponed.conflicts_with(step):
                if is_near and (member := cut(at)) and group.takes(member):
                    group.add(member)
                    continue
                if is_small and not group.touched.conflicts_with(step):
                    yield step
                    continue
            later.append(at)
            postponed.add(step)
        waiting.extendleft(reversed(later))
        yield group


def _size(step: SimpleStep) -> int:
    """A call is judged by all of its views, since a reduction's result is small."""
    views = [*step.inputs, *step.outputs] if isinstance(step, Call) else step.outputs
    return max(symbolic.estimate(view.size) for view in views)
