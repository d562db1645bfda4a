"""Turns each tile group into a loop over blocks of rows, which fit the cache and feed the threads.

A value that only its own group reads then never exists whole: each thread has one block of it.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from kelpdist.compiler.arena import allocate_arena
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
from kelpdist.compiler.read_write_sets import (
    accesses,
    first_commit,
    hull,
    outside_steps,
    with_views,
)
from kelpdist.compiler.recomputation import region_by_region
from kelpdist.compiler.target import Tiling
from kelpdist.compiler.tiling import step_rows
from kelpdist.compiler.tiling.in_place import InPlace
from kelpdist.compiler.tiling.step_rows import StepRows
from kelpdist.compiler.tiling.tile_groups import TileGroup, keep_to_their_rows, tile_groups
from kelpdist.graph import symbolic
from kelpdist.graph.dtypes import BYTE, FLOAT64
from kelpdist.memory.storage import padded
from kelpdist.ops.batch_sums import levels_of
from kelpdist.ops.rows import sum_rows_p

# Well within any second-level cache.
BLOCK_BYTES = 2**17
MOST_TASKS = 256


def tile(plan: Plan, tiling: Tiling) -> Plan:
    """No bit depends on where the blocks and tasks end, nor on which steps form a group."""
    threads, has_kernel = tiling.threads, tiling.has_kernel
    uses = Counter(view.buffer for view in outside_steps(plan))
    uses.update(v.buffer for step in plan.steps for v, _ in accesses(step))

    in_place = InPlace(uses)

    def rewritten(steps: Sequence[Step]) -> Iterator[Step]:
        before, with_commits = _before_and_with_commits(simple(steps), has_kernel)
        for part in *region_by_region(before), with_commits:
            for each in tile_groups(part, has_kernel):
                in_place.visit(each)
                yield from (
                    _block_loop(each, uses, threads) if isinstance(each, TileGroup) else [each]
                )

    phases = [Phase(list(rewritten(phase.steps)), phase.collectives) for phase in plan.phases]
    return replace(plan, phases=phases)


def _before_and_with_commits(
    steps: list[SimpleStep], has_kernel: Callable[[SimpleStep], bool]
) -> tuple[list[SimpleStep], list[SimpleStep]]:
    """No group joins the two parts, or a step that fails could slip behind a commit.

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


def _block_loop(group: TileGroup, uses: Counter[Buffer], threads: int) -> list[Step]:
    """The group's loop, and the final stages of its split reductions."""
    rows = group.rows
    block, tasks = _blocks_and_tasks(group)
    count = math.ceil(rows / block)

    members, final_stages = [], []
    for member in group.members:
        if isinstance(member.step, SplitReduction):
            member, final = _with_totals(member, member.step, tasks, block * member.count // rows)
            final_stages.append(final)
        members.append(member)

    temporaries = _Temporaries(group, uses, block, threads)
    body = []
    for member in members:
        own = member.count // rows
        full, short = member.first(block * own), member.first((rows - (count - 1) * block) * own)
        moves = []
        for (view, _), is_cut in zip(accesses(member.step), member.cut, strict=True):
            if view.buffer in temporaries:
                moves.append(Move("thread", temporaries.bytes_a_thread))
            elif is_cut:
                moves.append(Move("block", block * own * view.strides[0] * view.dtype.itemsize))
            elif _has_totals_a_task(member):
                moves.append(Move("task", view.strides[0] * view.dtype.itemsize))
            else:
                moves.append(Move("block", 0))
        body.append(LoopStep(with_views(full, temporaries), with_views(short, temporaries), moves))

    inputs = [x for member in members for x in member.step.inputs if x.buffer not in temporaries]
    outputs = [x for member in members for x in member.step.outputs if x.buffer not in temporaries]
    all_tasks = symbolic.span(0, tasks)
    return [
        BlockLoop(body, count, tasks, inputs, outputs, temporaries.scratch, all_tasks),
        *final_stages,
    ]


def _has_totals_a_task(member: StepRows) -> bool:
    return isinstance(member.step, SplitReduction) and not levels_of(member.step.node)


def _blocks_and_tasks(group: TileGroup) -> tuple[int, int]:
    """The length of a block, and the number of tasks. No task begins within a part of a sum."""
    terms = tuple(member.count for member in group.members if _has_totals_a_task(member))
    runs = tuple(member.count // member.together for member in group.members)
    return _cut(group.rows, group.row_bytes(), terms, symbolic.gcd(group.rows, *runs))


@symbolic.opaque
def _cut(rows: int, row_bytes: int, terms: Sequence[int], runs: int) -> tuple[int, int]:
    block = _block_length(rows, row_bytes)
    most = _power_of_two(min([MOST_TASKS, *(max(2, n // step_rows.TERMS_A_TOTAL) for n in terms)]))
    together = rows // runs
    if block >= together:
        block -= block % together
        return block, min(most, math.ceil(rows / block))
    return _largest_divisor(together, block), _largest_divisor(runs, most)


def _largest_divisor(number: int, limit: int) -> int:
    return next(each for each in range(min(number, limit), 0, -1) if not number % each)


def _block_length(rows: int, row_bytes: int) -> int:
    count = max(2, math.ceil(rows * row_bytes / BLOCK_BYTES))
    if count < 16:  # So that they come out even on two, four or eight threads.
        count = _power_of_two(2 * count - 1)
    length = math.ceil(rows / count)
    unit = min(64, _power_of_two(max(1, length // 8)))  # Whole vectors and cache lines.
    return math.ceil(length / unit) * unit


def _power_of_two(limit: int) -> int:
    return 1 << (limit.bit_length() - 1)


def _with_totals(
    member: StepRows, reduction: SplitReduction, tasks: int, block: int
) -> tuple[StepRows, SplitReduction]:
    (result,) = reduction.outputs
    if levels := levels_of(reduction.node):
        totals = View.fresh(FLOAT64, (levels.rows * levels.parts, result.size), result.name)
    else:
        pitch = padded(result.nbytes) // result.dtype.itemsize
        totals = View.fresh(result.dtype, (tasks, pitch), result.name)[:, : result.size]
    final = SplitReduction(reduction.node, [totals], [result], is_final=True)
    return replace(member, step=replace(reduction, outputs=[totals], block=block)), final


class _Temporaries:
    """The values that only one group uses, and their places in the first thread's scratch."""

    def __init__(self, group: TileGroup, uses: Counter[Buffer], block: int, threads: int) -> None:
        blocks: dict[Buffer, Buffer] = {}
        starts: dict[Buffer, int] = {}
        for buffer, own in group.uses.items():
            is_private = buffer.owner is None and not buffer.shared and uses[buffer] == len(own)
            if is_private and keep_to_their_rows(own, group.rows):
                blocks[buffer] = Buffer(block * own[0].pitch(group.rows))
                starts[buffer] = hull(access.first_row(group.rows) for access in own).start

        def on_blocks(view: View) -> View:
            return replace(view, buffer=blocks.get(view.buffer, _ELSEWHERE))

        steps = [with_views(member.step, on_blocks) for member in group.members]
        self.bytes_a_thread = allocate_arena(Plan([], [Phase(steps, [])], [])).arena_bytes
        size = threads * self.bytes_a_thread
        self.scratch = View.dense(Buffer(size), BYTE, (size,))
        self._shifts = {each: blocks[each].arena_offset - starts[each] for each in blocks}

    def __contains__(self, buffer: Buffer) -> bool:
        return buffer in self._shifts

    def __call__(self, view: View) -> View:
        if view.buffer not in self:
            return view
        shift = self._shifts[view.buffer] // view.dtype.itemsize
        return replace(view, buffer=self.scratch.buffer, offset=view.offset + shift)


_ELSEWHERE = Buffer(0)
