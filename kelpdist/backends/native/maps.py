"""Writes the C loop for a fused elementwise step."""

import functools
import math

from kelpdist.backends.codegen import c_expression, c_type, column_indices, limit
from kelpdist.backends.native.launch import Launch, kernel_file
from kelpdist.compiler.plan import Formula, Instruction, Map, RowMap, loops


def launch_map(step: Map, addresses: list[int]) -> Launch:
    views = [*step.inputs, *step.outputs]
    *planes, (rows, downs), (columns, acrosses) = loops(views)
    arguments = [rows, columns, math.prod(size for size, _ in planes), len(planes)]
    arguments += [size for size, _ in planes]
    for k, start in enumerate(addresses):
        arguments += [start, downs[k], acrosses[k]]
        arguments += [strides[k] for _, strides in planes]
    return Launch(_source(step.formula, column_indices(acrosses)), arguments)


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
    return Launch(_source(step.formula, column_indices(acrosses), step.tables), arguments)


@functools.lru_cache(maxsize=4096)
def _source(formula: Formula, indices: tuple[str, ...], tables: tuple[bool, ...] = ()) -> str:
    count = len(formula.inputs)
    types = [c_type(dtype) for dtype in formula.inputs]
    types += [c_type(instruction.dtype) for instruction in formula.instructions]
    operand_types = [f"const {each}" for each in types[:count]]
    operand_types += [types[value] for value in formula.outputs]

    per_plane: list[str] = []
    per_row: list[str] = []
    per_element: list[str] = []
    for k, (ctype, index) in enumerate(zip(operand_types, indices, strict=True)):
        per_plane.append(f"{ctype} *plane{k} = PLANE({ctype}, args + 3, {k}, plane);")
        per_plane.append(f"const word down{k} = DOWN(args + 3, {k});")
        if "across" in index:
            per_plane.append(f"const word across{k} = ACROSS(args + 3, {k});")
        is_table = bool(tables) and tables[k]
        per_row.append(f"{ctype} *row{k} = plane{k} + {'id' if is_table else 'row'} * down{k};")
        if is_table and k < count:
            per_row.append(f"prefetch_row(plane{k} + ahead * down{k}, columns * sizeof *row{k});")
        if k < count:
            load = f"{ctype} v{k} = row{k}[{index}];"
            (per_row if index == "0" else per_element).append(load)
    for value, instruction in enumerate(formula.instructions, count):
        per_element.append(f"const {types[value]} v{value} = {_expression(instruction, types)};")
    for k, value in enumerate(formula.outputs, count):
        per_element.append(f"row{k}[{indices[k]}] = v{value};")

    source = kernel_file("map_rows.c" if tables else "map.c")
    for marker, lines, indent in (
        ("PER_PLANE", per_plane, 8),
        ("PER_ROW", per_row, 12),
        ("PER_ELEMENT", per_element, 16),
    ):
        source = source.replace(marker, ("\n" + " " * indent).join(lines))
    return source


def _expression(instruction: Instruction, types: list[str]) -> str:
    operands, dtype = instruction.operands, instruction.dtype
    is_cast_to_integer = instruction.primitive.name == "cast" and dtype.kind != "f"
    if is_cast_to_integer and types[operands[0]] in ("float", "double"):
        limits = f"{limit(dtype, highest=False)}, {limit(dtype, highest=True)}"
        return f"SATURATED({c_type(dtype)}, v{operands[0]}, {limits})"
    return c_expression(instruction, [f"v{at}" for at in operands])
