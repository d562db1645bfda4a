"""Runs each chain block by block, so that threads can share it and it stays in their caches.

A value that only its own chain reads then never exists whole: each thread has one block of it.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from kelpdist.compiler.plan import (
    BlockLoop,
    Buffer,
    Call,
    LoopStep,
    Move,
    Phase,
    Plan,
    SimpleStep,
    SplitReduction,
    Step,
    View,
    simple,
)
from kelpdist.compiler.scheduling.arena import lay_out_arena, padded
from kelpdist.compiler.scheduling.read_write_sets import (
    accesses,
    first_commit,
    hull,
    outside_steps,
    with_views,
)
from kelpdist.compiler.tiling import step_rows
from kelpdist.compiler.tiling.in_place import InPlace
from kelpdist.compiler.tiling.step_rows import Rows
from kelpdist.compiler.tiling.tile_groups import TileGroup, keep_to_their_rows, tile_groups
from kelpdist.graph.dtypes import BYTE, FLOAT64
from kelpdist.ops.reductions import sum_p
from kelpdist.ops.rows import sum_rows_p

# Well within any second-level cache.
BLOCK_BYTES = 2**17
MOST_TASKS = 256


def in_blocks(plan: Plan, threads: int, has_kernel: Callable[[SimpleStep], bool]) -> Plan:
    """Blocks and tasks follow from sizes alone, so the number of threads changes no result."""
    uses = Counter(view.buffer for view in outside_steps(plan))
    uses.update(v.buffer for phase in plan.phases for s in phase.steps for v, _ in accesses(s))

    in_place = InPlace(uses)

    def rewritten(steps: Sequence[Step]) -> Iterator[Step]:
        for part in _before_and_with_commits(simple(steps), has_kernel):
            for each in tile_groups(part, has_kernel):
                in_place.passes(each)
                yield from _cut(each, uses, threads) if isinstance(each, TileGroup) else [each]

    phases = [Phase(list(rewritten(phase.steps)), phase.collectives) for phase in plan.phases]
    return replace(plan, phases=phases, arena_bytes=lay_out_arena(plan.feeds, phases, plan.results))


def _before_and_with_commits(
    steps: list[SimpleStep], has_kernel: Callable[[SimpleStep], bool]
) -> tuple[list[SimpleStep], list[SimpleStep]]:
    """No chain joins the two parts, or a step that fails could slip behind a commit.

    The second also gets the safe steps that only lead up to it, such as the sums of gradients.
    """
    edge = first_commit(steps)
    before, final = list[SimpleStep](), steps[edge:][::-1]
    wanted = {view.buffer for step in final for view in step.inputs}
    read, written = set[Buffer](), set[Buffer]()
    for step in reversed(steps[:edge]):
        inputs, outputs = ({x.buffer for x in views} for views in (step.inputs, step.outputs))
        is_free = outputs.isdisjoint(read) and written.isdisjoint(inputs | outputs)
        if is_free and outputs <= wanted and _prepares_an_update(step) and has_kernel(step):
            final.append(step)
            wanted |= inputs
        else:
            before.append(step)
            read |= inputs
            written |= outputs
    return before[::-1], final[::-1]


def _prepares_an_update(step: SimpleStep) -> bool:
    if isinstance(step, Call):
        return step.node.primitive is sum_rows_p
    return any(view.buffer.shared for view in step.inputs)


def _cut(chain: TileGroup, uses: Counter[Buffer], threads: int) -> list[Step]:
    """The chain's step, and those that finish its folds."""
    rows = chain.rows
    block = _block_length(rows, chain.row_bytes())
    count = math.ceil(rows / block)
    terms = [link.count for link in chain.links if isinstance(link.step, SplitReduction)]
    tasks = _power_of_two(min([MOST_TASKS, *(max(2, n // step_rows.TERMS_A_TOTAL) for n in terms)]))
    tasks = min(tasks, count)

    links, closing = [], []
    for link in chain.links:
        if isinstance(link.step, SplitReduction):
            link, close = _with_totals(link, link.step, tasks)
            closing.append(close)
        links.append(link)

    passing = _Passing(chain, uses, block, threads)
    finished = []
    for link in links:
        own = link.count // rows
        full, short = link.first(block * own), link.first((rows - (count - 1) * block) * own)
        moves = []
        for (view, _), is_cut in zip(accesses(link.step), link.cut, strict=True):
            if view.buffer in passing:
                moves.append(Move("thread", passing.bytes_a_thread))
            elif is_cut:
                moves.append(Move("block", block * own * view.strides[0] * view.dtype.itemsize))
            elif isinstance(link.step, SplitReduction):
                moves.append(Move("task", view.strides[0] * view.dtype.itemsize))
            else:
                moves.append(Move("block", 0))
        finished.append(LoopStep(with_views(full, passing), with_views(short, passing), moves))

    inputs = [x for link in links for x in link.step.inputs if x.buffer not in passing]
    outputs = [x for link in links for x in link.step.outputs if x.buffer not in passing]
    return [
        BlockLoop(finished, count, tasks, inputs, outputs, passing.room, range(tasks)),
        *closing,
    ]


def _block_length(rows: int, row_bytes: int) -> int:
    count = max(2, math.ceil(rows * row_bytes / BLOCK_BYTES))
    if count < 16:  # So that they come out even on two, four or eight threads.
        count = _power_of_two(2 * count - 1)
    length = math.ceil(rows / count)
    unit = min(64, _power_of_two(max(1, length // 8)))  # Whole vectors and cache lines.
    return math.ceil(length / unit) * unit


def _power_of_two(limit: int) -> int:
    return 1 << (limit.bit_length() - 1)


def _with_totals(link: Rows, fold: SplitReduction, tasks: int) -> tuple[Rows, SplitReduction]:
    (result,) = fold.outputs
    dtype = FLOAT64 if fold.node.primitive is sum_p and result.dtype.kind == "f" else result.dtype
    row = padded(result.size * dtype.itemsize)
    totals = View(Buffer(tasks * row), dtype, (tasks, result.size), (row // dtype.itemsize, 1))
    close = SplitReduction(fold.node, [totals], [result], closes=True)
    return replace(link, step=replace(fold, outputs=[totals])), close


class _Passing:
    """The values that pass within a chain, and their places in the first thread's room."""

    def __init__(self, chain: TileGroup, uses: Counter[Buffer], block: int, threads: int) -> None:
        blocks: dict[Buffer, Buffer] = {}
        starts: dict[Buffer, int] = {}
        for buffer, group in chain.uses.items():
            is_private = buffer.owner is None and not buffer.shared and uses[buffer] == len(group)
            if is_private and keep_to_their_rows(group, chain.rows):
                blocks[buffer] = Buffer(block * group[0].pitch(chain.rows))
                starts[buffer] = hull(access.first_row(chain.rows) for access in group).start

        def on_blocks(view: View) -> View:
            return replace(view, buffer=blocks.get(view.buffer, _ELSEWHERE))

        steps = [with_views(link.step, on_blocks) for link in chain.links]
        self.bytes_a_thread = lay_out_arena([], [Phase(steps, [])], [])
        size = threads * self.bytes_a_thread
        self.room = View.dense(Buffer(size), BYTE, (size,))
        self._shifts = {each: blocks[each].arena_offset - starts[each] for each in blocks}

    def __contains__(self, buffer: Buffer) -> bool:
        return buffer in self._shifts

    def __call__(self, view: View) -> View:
        if view.buffer not in self:
            return view
        shift = self._shifts[view.buffer] // view.dtype.itemsize
        return replace(view, buffer=self.room.buffer, offset=view.offset + shift)


_ELSEWHERE = Buffer(0)
