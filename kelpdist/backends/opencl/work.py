"""Decides how each step of a plan is carried out. That takes no driver, and allocates nothing."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from kelpdist.backends.opencl import clblast, products
from kelpdist.backends.opencl.calls import launch_call
from kelpdist.backends.opencl.cells import Cell, launch_cell, with_fused_cells
from kelpdist.backends.opencl.clblast import LibraryProduct
from kelpdist.backends.opencl.launch import SCRATCH, Launch, Style
from kelpdist.backends.opencl.maps import launch_copy, launch_map, launch_row_map
from kelpdist.backends.opencl.merging import Together, with_fewer_launches
from kelpdist.backends.opencl.product_stages import ProductStage
from kelpdist.backends.opencl.tiles import Tuning
from kelpdist.backends.precision import PRODUCTS, Precision
from kelpdist.compiler.iterations import first_two, temporaries, written_out
from kelpdist.compiler.plan import Buffer, Call, Formula, Loop, Map, Phase, Plan, RowMap, Step, View
from kelpdist.memory.storage import padded

# `None` is a call that has no kernel, and so runs on the host.
Work: TypeAlias = Sequence[Launch | LibraryProduct] | None


class DevicePlan(NamedTuple):
    """A plan as a device runs it, and for each of its phases the work of each step."""

    plan: Plan
    work: Sequence[Sequence[Work]]

    @property
    def steps(self) -> list[tuple[Step, Work]]:
        return list(zip(self.plan.steps, itertools.chain(*self.work), strict=True))


def plan_for_device(
    plan: Plan, style: Style, tuning: Callable[[], Tuning], precision: Precision = "float32"
) -> DevicePlan:
    """``tuning`` may have to measure, so only products ask for it."""
    plan = _without_host_loops(_with_compact_results(plan), style)
    if not style.in_loops:
        plan = with_fewer_launches(plan, style, tuning, precision)
        plan = with_fused_cells(plan, style) if precision == "float32" else plan
    return DevicePlan(plan, [_work_of(phase, style, tuning, precision) for phase in plan.phases])


def launches_in(work: Work) -> list[Launch]:
    return [each for each in work or () if isinstance(each, Launch)]


def _work_of(
    phase: Phase, style: Style, tuning: Callable[[], Tuning], precision: Precision
) -> list[Work]:
    checked: list[View] = []
    found: list[Work] = []
    for step in phase.steps:
        assert isinstance(step, Map | RowMap | Call | Loop | Together | Cell | ProductStage)
        if isinstance(step, Together):
            found.append([step.launch])
        elif isinstance(step, Cell):
            found.append([launch_cell(step, style)])
        elif isinstance(step, ProductStage):
            found.append(step.launches)
        elif isinstance(step, Loop):
            found.append(body := _of_loop(step, style, tuning, precision))
            is_checked = any(each.checks for each in body)
            checked += [*step.inputs, *step.outputs, *temporaries(step)] if is_checked else []
        elif isinstance(step, Map):
            found.append([launch_map(step, style)])
        elif isinstance(step, RowMap):
            found.append([launch_row_map(step, style)])
        elif step.node.primitive.name not in PRODUCTS:
            found.append(launches := launch_call(step, style))
            checked += step.inputs if any(each.checks for each in launches or ()) else []
        elif tuning().clblast and clblast.suits(step, precision):
            found.append(_through_library(step, style, checked))
        else:
            found.append(products.launch_product(step, style, tuning(), precision))
    return found


def _of_loop(
    loop: Loop, style: Style, tuning: Callable[[], Tuning], precision: Precision
) -> list[Launch]:
    """Only our own kernels can move on from one iteration to the next."""

    def without_library() -> Tuning:
        return tuning()._replace(clblast=False)

    moves = zip((*loop.inputs, *loop.outputs), loop.strides, strict=True)
    style = style._replace(keeps_alignment=not any(n % 4 for x, n in moves if x.dtype.kind == "f"))
    first, second = (
        _work_of(Phase(x, []), style, without_library, precision) for x in first_two(loop)
    )
    return [
        launch._replace(iterations=loop.count, second=following, in_body=number)
        for number, works in enumerate(zip(first, second, strict=True))
        for launch, following in zip(*map(launches_in, works), strict=True)
    ]


def _without_host_loops(plan: Plan, style: Style) -> Plan:
    """A loop is written out if the host has to run one of its steps."""

    def is_on_host(step: Step) -> bool:
        if not isinstance(step, Call) or step.node.primitive.name in PRODUCTS:
            return False
        return launch_call(step, style) is None

    def steps_of(step: Step) -> Sequence[Step]:
        if isinstance(step, Loop) and any(map(is_on_host, step.body)):
            return written_out(step)
        return [step]

    phases = [replace(x, steps=[y for s in x.steps for y in steps_of(s)]) for x in plan.phases]
    return replace(plan, phases=phases)


def _through_library(step: Call, style: Style, checked: list[View]) -> Work:
    """CLBlast runs on after a failed check, and must leave the bad input for the host to see.

    Our kernel cannot stand in where the result would overwrite that input: it rounds differently,
    and each rank's arena has its own layout, so ranks would disagree.
    """
    (result,) = step.outputs
    if _is_apart(result, checked):
        return [LibraryProduct(step)]
    aside = View.dense(SCRATCH, result.dtype, result.shape)
    product = LibraryProduct(Call(step.node, step.inputs, [aside]))
    return [product, launch_copy(aside, result, style)]


def _is_apart(view: View, others: list[View]) -> bool:
    start, stop = view.buffer.arena_offset, view.buffer.arena_offset + view.buffer.nbytes
    buffers = (other.buffer for other in others if other.buffer.owner is None)
    return all(b.arena_offset + b.nbytes <= start or stop <= b.arena_offset for b in buffers)


def _with_compact_results(plan: Plan) -> Plan:
    """A result with gaps, such as a matrix's column, is copied together before it is sent."""
    results, copies, end = [], [], padded(plan.arena_bytes)
    for view in plan.results:
        nbytes = view.size * view.dtype.itemsize
        if len(view.extent) > nbytes:
            dense = View.dense(Buffer(nbytes, arena_offset=end), view.dtype, view.shape)
            copies.append(Map(Formula((view.dtype,), (), (0,)), [view], [dense]))
            view, end = dense, end + padded(nbytes)
        results.append(view)
    *earlier, last = plan.phases
    phases = [*earlier, replace(last, steps=[*last.steps, *copies])]
    return replace(plan, phases=phases, results=results, arena_bytes=end)
