"""Launches the loop of a fused step."""

import math

from kelpdist.backends.codegen import c_type, column_indices
from kelpdist.backends.native.formulas import loop_source
from kelpdist.backends.native.launch import Launch, ThreadPool, template
from kelpdist.compiler.plan import Map, RowMap, loops
from kelpdist.compiler.transposition import Transposition


def launch_map(step: Map, addresses: list[int]) -> Launch:
    views = [*step.inputs, *step.outputs]
    *planes, (rows, downs), (columns, acrosses) = loops(views, step.formula.by_rows, exact=False)
    arguments = [rows, columns, math.prod(size for size, _ in planes), len(planes)]
    arguments += [size for size, _ in planes]
    for k, start in enumerate(addresses):
        arguments += [start, downs[k], acrosses[k]]
        arguments += [strides[k] for _, strides in planes]
    return Launch(loop_source(step.formula, column_indices(acrosses)), arguments)


def launch_transposition(
    step: Map, found: Transposition, addresses: list[int], pool: ThreadPool
) -> Launch:
    (source,) = step.inputs
    arguments = [pool.run_tasks, pool.threads_for(source.size), *addresses]
    for axes in found:
        arguments += [len(axes), *(number for axis in axes for number in axis)]
    return Launch(template("transposition", T=c_type(source.dtype)), arguments)


def has_plain_rows(step: RowMap) -> bool:
    """Whether one loop visits a row, as the kernel needs."""
    return all(size == 1 for size, _ in _within_a_row(step)[:-1])


def _within_a_row(step: RowMap) -> list[tuple[int, list[int]]]:
    return loops([view[(slice(1),)] for view in (*step.inputs[:-1], *step.outputs)])


def launch_row_map(step: RowMap, addresses: list[int]) -> Launch:
    *operands, ids = step.inputs
    columns, acrosses = _within_a_row(step)[-1]
    starts = list(addresses)
    arguments = [ids.size, columns, starts.pop(len(operands)), 0]
    for view, start, across in zip((*operands, *step.outputs), starts, acrosses, strict=True):
        arguments += [start, view.strides[0], across]
    return Launch(loop_source(step.formula, column_indices(acrosses), step.tables), arguments)
