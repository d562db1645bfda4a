"""Finds the rows of a step: the pieces that it can compute one by one, in any order.

For a call, the primitive's sharding rule also says how to cut it into blocks.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from kelpdist.compiler.plan import (
    Call,
    Map,
    RowMap,
    SimpleStep,
    SplitReduction,
    View,
    loops,
    on_views,
)
from kelpdist.graph import symbolic
from kelpdist.graph.placement import RESULT, Shard
from kelpdist.graph.tensor import Tensor
from kelpdist.ops.batch_sums import SumLevels, levels_of
from kelpdist.ops.reductions import max_p, min_p, sum_p

# A split reduction stores rows of totals, and needs about this many terms for each to pay off.
TERMS_A_TOTAL = 32
_ENOUGH_ROWS, _LONG_ROW = 16, 2**16


@dataclass(frozen=True)
class StepRows:
    """A step whose views have ``count`` rows along their first axis, if ``cut`` says so."""

    step: SimpleStep
    count: int
    cut: Sequence[bool]
    together: int = 1  # Each run of so many rows must be taken in order, by one task.

    def first(self, rows: int) -> SimpleStep:
        """The step for so many rows only."""
        step = self.step
        pairs = zip((*step.inputs, *step.outputs), self.cut, strict=True)
        views = [view[(slice(rows),)] if is_cut else view for view, is_cut in pairs]
        return on_views(step, views)


def rows_of(step: SimpleStep) -> StepRows | None:
    views = [*step.inputs, *step.outputs]
    if isinstance(step, RowMap):
        cut = [not is_table for is_table in step.tables]
        cut.insert(len(step.inputs) - 1, True)
        return StepRows(step, step.inputs[-1].size, cut)
    if isinstance(step, Map):
        by_rows = step.formula.by_rows
        found = [loop for loop in loops(views, by_rows) if loop[0] > 1]
        if len(found) < (2 if by_rows else 1):
            return None
        if not step.formula.instructions and _has_few_long_rows(found):
            found[:2] = found[1], found[0]
        shape, strides = zip(*found, strict=True)
        pairs = zip(views, zip(*strides, strict=True), strict=True)
        merged = [replace(view, shape=shape, strides=own) for view, own in pairs]
        return StepRows(on_views(step, merged), shape[0], [True] * len(views))
    return _rows_of_call(step, views) if isinstance(step, Call) else None


def _has_few_long_rows(found: Sequence[tuple[int, list[int]]]) -> bool:
    """As in a copy of a few volumes. Cut by its second loop, it has work for all threads."""
    first, *others = (symbolic.hint(length) for length, _ in found)
    is_long = len(others) > 1 and others[0] > first and math.prod(others) >= _LONG_ROW
    return is_long and first < _ENOUGH_ROWS


def _rows_of_call(step: Call, views: list[View]) -> StepRows | None:
    node = step.node
    if levels := levels_of(node):
        return _rows_of_sum(step, levels)
    if node.primitive in (sum_p, max_p, min_p) and node.attrs["axes"][0] == 0:
        terms = _merged(views[0], len(node.attrs["axes"]))
        if terms.shape[0] < TERMS_A_TOTAL:
            return None
        return StepRows(SplitReduction(node, [terms], step.outputs), terms.shape[0], [True, False])
    cuts = (_cut_operands(node, axis) for axis in range(node.ndim))
    if (cut := next(cuts, None)) is None:
        return None
    axes = 1 + sum(1 for _ in itertools.takewhile(lambda other: other == cut, cuts))
    cut.append(True)
    views = [_merged(x, axes) if is_cut else x for x, is_cut in zip(views, cut, strict=True)]
    return StepRows(on_views(step, views), views[-1].shape[0], cut)


def _rows_of_sum(step: Call, levels: SumLevels) -> StepRows | None:
    """A block may hold a few terms of a part, unless those are single numbers."""
    (x,), parts = step.inputs, levels.rows * levels.parts
    # A part's total starts from 0, which would turn a lone -0 into 0, where the whole sum keeps it.
    fewest = max(TERMS_A_TOTAL if levels.of_numbers else TERMS_A_TOTAL // 4, 2)
    if parts < 2 or levels.terms < fewest:
        return None
    shape = (parts, levels.terms) if levels.of_numbers else (parts * levels.terms, levels.width)
    terms = View.dense(x.buffer, x.dtype, shape, x.offset, x.name)
    reduction = SplitReduction(step.node, [terms], step.outputs)
    return StepRows(reduction, shape[0], [True, False], together=shape[0] // parts)


def _cut_operands(node: Tensor, axis: int) -> list[bool] | None:
    """Which operands share this axis with the result, if the rest are needed whole."""
    shard, rule = Shard(axis, node.dims[axis], range(1)), node.primitive.sharding
    sharding = rule(node, RESULT, shard) if rule else None
    if sharding is None or sharding.local_attrs or not {shard, None} >= {*sharding.operands}:
        return None
    return [each is not None for each in sharding.operands]


def _merged(view: View, axes: int) -> View:
    """A dense view with its leading axes merged. Axes of size 1 keep the later axes' numbers."""
    shape = (math.prod(view.shape[:axes]), *[1] * (axes - 1), *view.shape[axes:])
    return View.dense(view.buffer, view.dtype, shape, view.offset, view.name)
