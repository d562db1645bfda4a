"""Joins reductions with the maps around them, and with other reductions of the same operand.

Batch normalization then reads its input once for both moments, and takes three launches in all. So
does its gradient. A value that only such a step reads is never stored. No bit changes.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias, TypeGuard, cast

from kelpdist.backends.opencl import reductions
from kelpdist.backends.opencl.formulas import MOST_TOTALS
from kelpdist.backends.opencl.reductions import Reduction
from kelpdist.compiler.plan import (
    MAX_FUSED_NODES,
    Buffer,
    Call,
    Formula,
    Loop,
    Map,
    Plan,
    Step,
    View,
)
from kelpdist.compiler.read_write_sets import (
    accesses,
    changes_variables,
    outside_steps,
    overlap,
    same_elements,
)
from kelpdist.graph.shapes import Dims
from kelpdist.ops.reshaping import reshaped_strides

Joined: TypeAlias = Step | Reduction

_MOST_OPERANDS = 32


def joined_steps(plan: Plan) -> list[list[Joined]]:
    """For each phase. It goes by the buffers, and not by their places in the arena."""
    readers: defaultdict[Buffer, set[int]] = defaultdict(set)
    for view in outside_steps(plan):
        readers[view.buffer].add(-1)
    for number, step in enumerate(plan.steps):
        # A loop's first state lies among its outputs.
        for view in (*step.inputs, *(step.outputs if isinstance(step, Loop) else ())):
            readers[view.buffer].add(number)
    found, numbers = [], iter(range(len(plan.steps)))
    for phase in plan.phases:
        joiner = _Joiner(readers)
        for step in phase.steps:
            if isinstance(step, Call) and step.node.primitive.name in reductions.NAMES:
                joiner.add(Reduction.of(step), next(numbers))
            else:
                joiner.add(step, next(numbers))
        found.append([step for step in joiner.steps if step is not None])
    return found


class _Joiner:
    """Moves each step up into an earlier one if it can, and then tries again with both."""

    def __init__(self, readers: dict[Buffer, set[int]]) -> None:
        self._readers = readers
        self.steps: list[Joined | None] = []
        self._numbers: list[set[int]] = []  # Of the plan's steps within each.
        # For each buffer: the steps that use it, which bytes, and whether they write those.
        self._uses: defaultdict[Buffer, list[tuple[int, range, bool]]] = defaultdict(list)

    def add(self, step: Joined, number: int) -> None:
        at = len(self.steps)
        self.steps.append(step)
        self._numbers.append({number})
        while _is_joinable(step) and (found := self._partner(step, at)):
            self.steps[at] = None
            self._numbers[found[0]] |= self._numbers[at]
            at = found[0]
            step = self.steps[at] = self._without_dead_stores(found[1], self._numbers[at])
        for view, writes in accesses(cast(Step, step)):
            self._uses[view.buffer].append((at, view.extent, writes))

    def _partner(self, step: Map | Reduction, at: int) -> tuple[int, Map | Reduction] | None:
        """Where an earlier step is that it can join, and what they make together."""
        latest, neighbours = -1, set()
        for view, writes in accesses(cast(Step, step)):
            for other, extent, was_written in self._uses[view.buffer]:
                if other < at and self.steps[other] is not None and overlap(extent, view.extent):
                    if writes or was_written:
                        latest = max(latest, other)
                    elif isinstance(step, Reduction) and 0 not in _long_strides(view):
                        neighbours.add(other)
        # Moving a large result up would keep its memory for longer.
        is_light = isinstance(step, Map) or len(step.before.outputs) == len(step.links)
        for other in [latest] * (latest >= 0) + sorted(x for x in neighbours if x > latest):
            earlier, is_next = self.steps[other], not any(self.steps[other + 1 : at])
            if isinstance(earlier, Reduction):
                is_wise = is_next or is_light
            else:
                is_wise = other == latest and (is_next or (is_light and not isinstance(step, Map)))
            if earlier and is_wise and _is_joinable(earlier) and (both := _join(earlier, step)):
                return other, both
        return None

    def _without_dead_stores(self, step: Map | Reduction, numbers: set[int]) -> Map | Reduction:
        def pruned(part: Map) -> Map:
            readers = (self._readers.get(view.buffer) for view in part.outputs)
            kept = [k for k, each in enumerate(readers) if not each or not each <= numbers]
            formula = part.formula._replace(outputs=tuple(part.formula.outputs[k] for k in kept))
            return Map(formula, part.inputs, [part.outputs[k] for k in kept])

        if isinstance(step, Map):
            return pruned(step)
        return replace(step, before=pruned(step.before), after=pruned(step.after))


def _long_strides(view: View) -> list[int]:
    """One that is read whole has some, and none of them is 0."""
    return [stride for n, stride in zip(view.shape, view.strides, strict=True) if n > 1] or [0]


def is_plain_map(step: Joined) -> TypeGuard[Map]:
    """It neither reduces rows nor changes a variable, which must stay behind all checks."""
    return isinstance(step, Map) and not step.formula.by_rows and not changes_variables(step)


def _is_joinable(step: Joined) -> TypeGuard[Map | Reduction]:
    return 0 not in step.shape if isinstance(step, Reduction) else is_plain_map(step)


def _join(first: Map | Reduction, second: Map | Reduction) -> Map | Reduction | None:
    if isinstance(first, Map) and isinstance(second, Map):
        return chained(first, _reshaped(second, first.outputs[0].shape))
    if isinstance(first, Map) and isinstance(second, Reduction):
        before = chained(_reshaped(first, second.shape), second.before)
        return _checked(replace(second, before=before)) if before else None
    assert isinstance(first, Reduction)
    if isinstance(second, Map):
        after = chained(first.after, _reshaped(second, first.links[0].total.shape))
        return _checked(replace(first, after=after)) if after else None
    assert isinstance(second, Reduction)
    links = [*first.links, *second.links]
    forms = {(each.shape, each.rows, each.is_of_batch) for each in (first, second)}
    if len(forms) > 1 or len(links) > MOST_TOTALS:
        return None
    before, after = chained(first.before, second.before), chained(first.after, second.after)
    if not before or not after:
        return None
    return _checked(replace(first, links=links, before=before, after=after))


def _checked(step: Reduction) -> Reduction | None:
    """Its two maps run at the same time, in different work-groups."""
    before, after = step.before, step.after
    meet = _meet(before.outputs, [*after.inputs, *after.outputs])
    return None if meet or _meet(after.outputs, before.inputs) else step


def _meet(first: Sequence[View], second: Sequence[View]) -> bool:
    return any(_may_share_elements(x, y) for x in first for y in second)


def _may_share_elements(x: View, y: View) -> bool:
    if x.buffer is not y.buffer or not overlap(x.extent, y.extent):
        return False
    if (x.dtype, x.shape, x.strides) != (y.dtype, y.shape, y.strides) or x.strides[1:] != (1,):
        return True
    # Two windows of a matrix's columns.
    width, pitch = x.shape[1], x.strides[0]
    return pitch <= 0 or not width <= (y.offset - x.offset) % pitch <= pitch - width


def _reshaped(step: Map, shape: Dims) -> Map | None:
    """The same map with its elements arranged in another shape, if strides can say that."""
    views = []
    for view in (*step.inputs, *step.outputs):
        fits = view.size == math.prod(shape)
        if not fits or (strides := reshaped_strides(view.shape, view.strides, shape)) is None:
            return None
        views.append(replace(view, shape=shape, strides=strides))
    return Map(step.formula, views[: len(step.inputs)], views[len(step.inputs) :])


def chained(first: Map | None, second: Map | None) -> Map | None:
    """One map for two of one shape, unless an element of the second needs another of the first."""
    if first is None or second is None or _meet(first.outputs, second.outputs):
        return None
    for view in second.outputs:  # A map may write the very elements that it reads.
        if _meet([x for x in first.inputs if _position(x, [view]) is None], [view]):
            return None
    inputs = list(first.inputs)
    # For each input of the second: whether it is an output of the first, and which operand.
    sources: list[tuple[bool, int]] = []
    for view in second.inputs:
        if _meet(first.outputs, [view]):
            if (k := _position(view, first.outputs)) is None:
                return None
            sources.append((True, k))
            continue
        if (k := _position(view, inputs)) is None:
            k = len(inputs)
            inputs.append(view)
        sources.append((False, k))

    one, other, outputs = first.formula, second.formula, [*first.outputs, *second.outputs]
    start = len(inputs) + len(one.instructions)
    of_first = [*range(len(one.inputs)), *range(len(inputs), start)]
    of_second = [of_first[one.outputs[k]] if is_output else k for is_output, k in sources]
    of_second += range(start, start + len(other.instructions))
    instructions = tuple(
        each._replace(operands=tuple(numbers[x] for x in each.operands))
        for formula, numbers in ((one, of_first), (other, of_second))
        for each in formula.instructions
    )
    if len(instructions) > MAX_FUSED_NODES or len(inputs) + len(outputs) > _MOST_OPERANDS:
        return None
    results = *(of_first[x] for x in one.outputs), *(of_second[x] for x in other.outputs)
    return Map(Formula(tuple(x.dtype for x in inputs), instructions, results), inputs, outputs)


def _position(view: View, others: Sequence[View]) -> int | None:
    is_same = (x.dtype == view.dtype and same_elements(x, view) for x in others)
    return next((k for k, found in enumerate(is_same) if found), None)
