"""Writes the C loop for a fused elementwise step."""

import functools
import math
from collections.abc import Sequence

from kelpdist.backends.host import HostMemory
from kelpdist.backends.native.launch import Launch, address, c_type, kernel_file
from kelpdist.compiler.plan import Formula, Map, View

# How an operand moves along the innermost loop. Each choice is compiled in, so that it vectorizes.
_SAME, _NEXT, _STRIDED = "0", "column", "column * across{k}"


def launch_map(step: Map, memory: HostMemory) -> Launch:
    views = [*step.inputs, *step.outputs]
    *planes, (rows, downs), (columns, acrosses) = _loops(views)
    arguments = [rows, columns, math.prod(size for size, _ in planes), len(planes)]
    arguments += [size for size, _ in planes]
    for k, view in enumerate(views):
        arguments += [address(memory.array(view)), downs[k], acrosses[k]]
        arguments += [strides[k] for _, strides in planes]
    moves = tuple({0: _SAME, 1: _NEXT}.get(across, _STRIDED) for across in acrosses)
    return Launch(_source(step.formula, moves), arguments)


def _loops(views: Sequence[View]) -> list[tuple[int, list[int]]]:
    """The fewest loops, but at least two, that visit all elements: a length and strides each."""
    loops: list[tuple[int, list[int]]] = []
    for axis, size in enumerate(views[0].shape):
        strides = [view.strides[axis] for view in views]
        if size == 1:
            continue
        if loops and loops[-1][1] == [stride * size for stride in strides]:
            size *= loops.pop()[0]
        loops.append((size, strides))
    return [(1, [0] * len(views))] * (2 - len(loops)) + loops


@functools.lru_cache(maxsize=4096)
def _source(formula: Formula, moves: tuple[str, ...]) -> str:
    count = len(formula.inputs)
    types = [c_type(dtype) for dtype in formula.inputs]
    types += [c_type(instruction.dtype) for instruction in formula.instructions]
    operand_types = [f"const {each}" for each in types[:count]]
    operand_types += [types[value] for value in formula.outputs]

    per_plane: list[str] = []
    per_row: list[str] = []
    per_element: list[str] = []
    for k, (ctype, move) in enumerate(zip(operand_types, moves, strict=True)):
        per_plane.append(f"{ctype} *plane{k} = PLANE({ctype}, args + 3, {k}, plane);")
        per_plane.append(f"const word down{k} = DOWN(args + 3, {k});")
        if move == _STRIDED:
            per_plane.append(f"const word across{k} = ACROSS(args + 3, {k});")
        per_row.append(f"{ctype} *row{k} = plane{k} + row * down{k};")
        if k < count:
            load = f"{ctype} v{k} = row{k}[{move.format(k=k)}];"
            (per_row if move == _SAME else per_element).append(load)
    for value, (primitive, operands, _, _) in enumerate(formula.instructions, count):
        assert primitive.expression is not None
        text = primitive.expression.format(*(f"v{at}" for at in operands), type=types[value])
        per_element.append(f"const {types[value]} v{value} = {text};")
    for k, value in enumerate(formula.outputs, count):
        per_element.append(f"row{k}[{moves[k].format(k=k)}] = v{value};")

    source = kernel_file("map.c")
    for marker, lines, indent in (
        ("PER_PLANE", per_plane, 8),
        ("PER_ROW", per_row, 12),
        ("PER_ELEMENT", per_element, 16),
    ):
        source = source.replace(marker, ("\n" + " " * indent).join(lines))
    return source
