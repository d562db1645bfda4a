"""Packs a plan's buffers into one arena, in which those that are never alive together overlap."""

import bisect
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from kelpdist.compiler.iterations import temporaries
from kelpdist.compiler.plan import BlockLoop, Buffer, Loop, Plan, View
from kelpdist.graph import symbolic
from kelpdist.memory.storage import padded


def allocate_arena(plan: Plan) -> Plan:
    """Set the offset of each buffer, in place, and the plan's ``arena_bytes``."""
    moments: list[Sequence[View]] = [[feed.view for feed in plan.feeds]]
    for phase in plan.phases:
        for step in phase.steps:
            scratch = [step.scratch] if isinstance(step, BlockLoop) else []
            scratch += temporaries(step) if isinstance(step, Loop) else []
            moments.append([*step.inputs, *step.outputs, *scratch])
        moments.append([each.message for each in phase.collectives])
    moments.append(plan.results)

    first: dict[Buffer, int] = {}
    last: dict[Buffer, int] = {}
    allocations: dict[Buffer, Buffer] = {}
    for moment, views in enumerate(moments):
        for buffer in (view.buffer for view in views):
            if buffer.owner is None and buffer.nbytes and not buffer.shared:
                allocation = allocations[buffer] = allocations.get(
                    buffer.overwrites or buffer, buffer
                )
                first.setdefault(allocation, moment)
                last[allocation] = moment
    size = pack({buffer: range(first[buffer], last[buffer] + 1) for buffer in first})
    for buffer, allocation in allocations.items():
        buffer.arena_offset = allocation.arena_offset
    return replace(plan, arena_bytes=size)


def pack(lifetimes: Mapping[Buffer, range]) -> int:
    """Set the buffers' offsets, and return the bytes that they take together."""
    sizes = tuple(padded(buffer.nbytes) for buffer in lifetimes)
    *offsets, size = _offsets_and_size(sizes, tuple(lifetimes.values()))
    for buffer, offset in zip(lifetimes, offsets, strict=True):
        buffer.arena_offset = offset
    return size


@symbolic.opaque
def _offsets_and_size(sizes: Sequence[int], lifetimes: Sequence[range]) -> list[int]:
    born, dying = defaultdict(list), defaultdict(list)
    for number, moments in enumerate(lifetimes):
        born[moments[0]].append(number)
        dying[moments[-1]].append(number)
    arena, offsets = _Arena(), [0] * len(sizes)
    for moment in sorted({*born, *dying}):
        for number in born[moment]:
            offsets[number] = arena.take(sizes[number])
        for number in dying[moment]:
            arena.give_back(offsets[number], sizes[number])
    return [*offsets, arena.size]


class _Arena:
    """Best fit over a sorted list of gaps."""

    def __init__(self) -> None:
        self.size = 0
        self.gaps: list[tuple[int, int]] = []

    def take(self, length: int) -> int:
        fitting = [gap for gap in self.gaps if gap[1] - gap[0] >= length]
        if fitting:
            start, stop = gap = min(fitting, key=lambda gap: gap[1] - gap[0])
            at = self.gaps.index(gap)
            self.gaps[at : at + 1] = [(start + length, stop)] if start + length < stop else []
            return start
        ends_in_gap = self.gaps and self.gaps[-1][1] == self.size
        start = self.gaps.pop()[0] if ends_in_gap else self.size
        self.size = start + length
        return start

    def give_back(self, start: int, length: int) -> None:
        stop = start + length
        at = bisect.bisect(self.gaps, (start, stop))
        if at < len(self.gaps) and self.gaps[at][0] == stop:
            stop = self.gaps.pop(at)[1]
        if at and self.gaps[at - 1][1] == start:
            at -= 1
            start = self.gaps.pop(at)[0]
        self.gaps.insert(at, (start, stop))
