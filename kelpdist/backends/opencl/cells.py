"""Fuses a recurrent cell: in a loop, a small product and the map of its gates are one launch.

The gradient's loop has the product last, and its map first. That loop is rotated, so that one
iteration's product meets the next one's map. No bit changes.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import cast

from kelpdist.backends.codegen import ceiling, with_macros
from kelpdist.backends.formulas import filled
from kelpdist.backends.opencl.formulas import Statements
from kelpdist.backends.opencl.joining import chained, is_plain_map
from kelpdist.backends.opencl.launch import Launch, Style, kernel_file, power_of_two
from kelpdist.backends.opencl.product_shapes import CHAIN
from kelpdist.compiler.arena import allocate_arena
from kelpdist.compiler.iterations import iteration
from kelpdist.compiler.plan import Call, Formula, Loop, Map, Plan, Step, View
from kelpdist.compiler.read_write_sets import any_touches, same_elements, with_views
from kelpdist.graph.dtypes import FLOAT32
from kelpdist.ops.linalg import matmul_p

# A work-group has so many rows and units.
_SIDE = 8
_MOST_GATES = 4
# With more multiplications for each compute unit, a product's tiles gain more than a launch costs.
_MOST_WORK = 2**18
# The longest sum, and room for its unfinished parts.
_MOST_TERMS, _STACK = 2**5 * CHAIN, 8


@dataclass(frozen=True)
class Cell:
    """The inputs are the product's and then the map's others, and so are the outputs."""

    formula: Formula
    # For each input of the formula, which window of the product it is, if any.
    gates: tuple[int | None, ...]
    inputs: Sequence[View]
    outputs: Sequence[View]


def with_fused_cells(plan: Plan, style: Style) -> Plan:
    """It lays the arena out anew, so the plan's buffers must be its own."""
    if style.group < _SIDE**2 or not any(isinstance(step, Loop) for step in plan.steps):
        return plan
    phases = [
        replace(phase, steps=[new for step in phase.steps for new in _fused(step, style)])
        for phase in plan.phases
    ]
    return allocate_arena(replace(plan, phases=phases))


def _fused(loop: Step, style: Style) -> list[Step]:
    if not isinstance(loop, Loop):
        return [loop]
    loop = replace(loop, body=_with_chained_maps(loop.body))
    (first, *others), body = loop.body, _with_cells(loop.body, style)
    if isinstance(first, Map) and loop.count > 1:
        moves = dict(zip(loop.parameters, loop.strides, strict=True))
        following = with_views(
            first, lambda x: replace(x, offset=x.offset + moves.get(x.buffer, 0))
        )
        if len(rotated := _with_cells(_with_chained_maps([*others, following]), style)) < len(body):
            middle = replace(loop, body=rotated, count=loop.count - 1)
            return [iteration(loop, 0)[0], middle, *iteration(loop, loop.count - 1)[1:]]
    return [replace(loop, body=body)]


def _with_chained_maps(body: Sequence[Step]) -> list[Step]:
    def both(first: Step, second: Step) -> Map | None:
        if not (is_plain_map(first) and is_plain_map(second)):
            return None
        return chained(first, second) if first.outputs[0].shape == second.outputs[0].shape else None

    return _with_neighbours_joined(body, both)


def _with_cells(body: Sequence[Step], style: Style) -> list[Step]:
    return _with_neighbours_joined(body, functools.partial(_cell, style=style))


def _with_neighbours_joined(
    body: Sequence[Step], join: Callable[[Step, Step], Map | Cell | None]
) -> list[Step]:
    steps: list[Step] = []
    for step in body:
        if steps and (both := join(steps[-1], step)):
            steps[-1] = cast(Step, both)
        else:
            steps.append(step)
    return steps


def _cell(product: Step, step: Step, style: Style) -> Cell | None:
    if not isinstance(product, Call) or product.node.primitive is not matmul_p:
        return None
    if not is_plain_map(step) or "tree" in product.node.attrs:
        return None
    (a, b), (c,), shape = product.inputs, product.outputs, step.outputs[0].shape
    if c.dtype != FLOAT32 or not len(c.shape) == len(shape) == 2 or c.shape[0] != shape[0]:
        return None
    (count, rest), terms = divmod(c.shape[1], shape[1]), a.shape[1]
    is_small = 0 < terms <= _MOST_TERMS and c.size * terms <= _MOST_WORK * style.compute_units
    # Other work-groups still read the operands while this one writes.
    races = any(any_touches([a, b, c], view) for view in step.outputs)
    if rest or count > _MOST_GATES or not is_small or races:
        return None
    windows = [c[:, at : at + shape[1]] for at in range(0, c.shape[1], shape[1])]
    gates = [
        next((g for g, x in enumerate(windows) if same_elements(x, y)), None) for y in step.inputs
    ]
    others = [view for view, gate in zip(step.inputs, gates, strict=True) if gate is None]
    if len(others) == len(gates) or any_touches(others, c):
        return None
    return Cell(step.formula, tuple(gates), [a, b, *others], [c, *step.outputs])


def launch_cell(cell: Cell, style: Style) -> Launch:
    (a, b, *inputs), (c, *outputs) = cell.inputs, cell.outputs
    rows, units = outputs[0].shape
    count = c.shape[1] // units
    slab = CHAIN // power_of_two(count)
    source = _source(cell.formula, cell.gates, count, slab, style.float64)
    sizes = [rows, units, a.shape[1], *a.strides, *b.strides, c.strides[0]]
    sizes += [stride for view in (*inputs, *outputs) for stride in view.strides]
    items = ceiling(rows, _SIDE) * ceiling(units, _SIDE) * _SIDE**2
    room = (_SIDE * (slab + 1) + count * slab * (_SIDE + 1)) * FLOAT32.itemsize
    return Launch(source, [a, b, c, *inputs, *outputs], sizes, items, _SIDE**2, room)


@functools.lru_cache(maxsize=1024)
def _source(
    formula: Formula, gates: tuple[int | None, ...], count: int, slab: int, float64: bool
) -> str:
    text = Statements(formula, float64)
    in_memory = [*(k for k in text.inputs if gates[k] is None), *text.outputs]
    places = {
        k: f"x{k}[row * strides[{2 * at}] + unit * strides[{2 * at + 1}]]"
        for at, k in enumerate(in_memory)
    }
    lines = [
        text.load(k, places[k]) if gate is None else text.define(k, f"sums[{gate}]")
        for k, gate in enumerate(gates)
    ]
    lines += [*text.computed(), *(text.store(x, places[k]) for k, x in text.outputs.items())]
    operands = [", ".join(f"{text.pointer(k)}x{k}" for k in in_memory)]
    source = filled(kernel_file("cell.cl"), {"OPERANDS": operands, "PER_ELEMENT": lines})
    macros = {"GATES": count, "SIDE": _SIDE, "SLAB": slab, "STACK": _STACK}
    return kernel_file("product.h") + with_macros(source, macros)
