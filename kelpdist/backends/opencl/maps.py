"""Writes the kernel for a fused elementwise step, from the same expressions as the C loop."""

import functools
import math
from collections.abc import Sequence

from kelpdist.backends.codegen import ceiling, column_indices
from kelpdist.backends.formulas import RowPasses, block, filled
from kelpdist.backends.opencl.formulas import MOST_TOTALS, Statements, Total, joined_for_all
from kelpdist.backends.opencl.launch import Launch, Style, kernel_file
from kelpdist.backends.opencl.reductions import chains_for
from kelpdist.compiler.plan import Formula, Map, RowMap, View, loops
from kelpdist.graph.dtypes import FLOAT64

_AHEAD = 4  # The most elements that a work-item of map_in_groups.cl takes.


def launch_map(step: Map, style: Style) -> Launch:
    views = [*step.inputs, *step.outputs]
    if step.formula.by_rows:
        sizes, indices = _geometry(views, by_rows=True)
        source = _by_rows(step.formula, indices, style.float64)
        lanes = min(chains_for(sizes[1], style), style.group)
        room = MOST_TOTALS * style.group * FLOAT64.itemsize
        return Launch(source, views, [lanes, *sizes], sizes[0] * lanes, shared_bytes=room)
    if style.in_loops:
        sizes, indices = _geometry(views)
        source = _source(step.formula, indices, style.in_loops, style.float64)
        return Launch(source, views, sizes, style.items(*sizes[:2]))

    axes = [each for each in loops(views) if each[0] != 1] or [(1, [0] * len(views))]
    length, inside = axes[0][0], math.prod(size for size, _ in axes[1:])
    span = ceiling(length, min(max(views[0].size // (2 * style.enough_items), 1), _AHEAD))
    sizes = [span * inside, span, len(axes) - 1]
    sizes += [word for size, strides in reversed(axes) for word in (size, *strides)]
    are_scalars = tuple(not any(view.strides) for view in step.inputs)
    return Launch(_in_groups(step.formula, are_scalars, style.float64), views, sizes, sizes[0])


def launch_row_map(step: RowMap, style: Style) -> Launch:
    """The list of ids is one more axis, outside those of a row. Its strides come last."""
    *operands, ids = step.inputs
    views = [*operands, *step.outputs]
    (lines, *sizes), indices = _geometry([view[(slice(1),)] for view in views])
    sizes = [lines * ids.size, *sizes, *(view.strides[0] for view in views)]
    source = _source(step.formula, indices, style.in_loops, style.float64, step.tables)
    return Launch(source, [*views, ids], sizes, style.items(*sizes[:2]))


def _geometry(views: list[View], by_rows: bool = False) -> tuple[list[int], tuple[str, ...]]:
    *outer, (width, acrosses) = loops(views, by_rows)
    outer = [(size, strides) for size, strides in outer if size > 1]
    lines = math.prod(size for size, _ in outer)
    sizes = [lines, width, len(outer), *acrosses]
    for size, strides in reversed(outer):
        sizes += [size, *strides]
    return sizes, column_indices(acrosses)


def launch_copy(source: View, target: View, style: Style) -> Launch:
    return launch_map(Map(Formula((source.dtype,), (), (0,)), [source], [target]), style)


@functools.lru_cache(maxsize=4096)
def _source(
    formula: Formula,
    indices: tuple[str, ...],
    in_loops: bool,
    float64: bool,
    tables: tuple[bool, ...] = (),
) -> str:
    text, places = Statements(formula, float64, in_loops), _places(indices)
    per_line: list[str] = []
    per_element: list[str] = []
    if tables:
        per_line += ["const word id = ids[rest];", "if (id < 0) continue;"]
        per_line += [f"at{k} += {'id' if t else 'rest'} * axis[{k}];" for k, t in enumerate(tables)]
    for k in text.inputs:
        (per_line if indices[k] == "0" else per_element).append(text.load(k, places[k]))
    per_element += [*text.computed(), *(text.store(x, places[k]) for k, x in text.outputs.items())]
    frame = _frame(text, indices, ["__global const long *ids"] if tables else [])
    return filled(kernel_file("map.cl"), frame | {"PER_LINE": per_line, "PER_ELEMENT": per_element})


@functools.lru_cache(maxsize=4096)
def _in_groups(formula: Formula, are_scalars: tuple[bool, ...], float64: bool) -> str:
    text = Statements(formula, float64)
    per_item, per_element = [], []
    for k, is_scalar in enumerate(are_scalars):
        if is_scalar:
            per_item.append(text.load(k, f"*x{k}"))
        else:
            reading, taking = text.read_ahead(k, f"x{k}[at{k}]", f"span * axis[{1 + k}]")
            per_item.append(reading)
            per_element.append(taking)
    per_element += text.computed()
    for k, value in text.outputs.items():
        per_item.append(f"const word step{k} = span * axis[{1 + k}];")
        per_element += [text.store(value, f"x{k}[at{k}]"), f"at{k} += step{k};"]
    frame = _frame(text) | {"PER_ITEM": per_item, "PER_ELEMENT": per_element}
    return filled(kernel_file("map_in_groups.cl"), frame)


@functools.lru_cache(maxsize=4096)
def _by_rows(formula: Formula, indices: tuple[str, ...], float64: bool) -> str:
    text, rows, places = Statements(formula, float64), RowPasses(formula, indices), _places(indices)

    def define(value: int) -> str:
        return text.load(value, places[value]) if value in text.inputs else text.define(value)

    def one_pass(wanted: list[int], uses: list[str]) -> list[str]:
        ahead, body = ["int count = UP_TO_FOUR(width - column, lanes);"], []
        for x in (x for x in rows.needed(wanted) if x not in rows.of_rows):
            if x in text.inputs:
                reading, taking = text.read_ahead(
                    x, places[x], indices[x].replace("column", "lanes")
                )
                ahead.append(reading)
            body.append(taking if x in text.inputs else text.define(x))
        inner = block("ROLLED for (; count; count--, column += lanes)", [*body, *uses])
        return block("for (int column = lane; column < width;)", [*ahead, *inner]) if uses else []

    lines: list[str] = []
    for depth, reduced in enumerate(rows.reduced):
        lines += map(define, rows.once_a_row(depth))
        terms = [rows.terms[x] for x in reduced]
        totals, adds, results = [], [], []
        for x, term in zip(reduced, terms, strict=True):
            total = Total.of(text.instructions[x].primitive.name, text.dtypes[x], float64)
            totals.append((name := f"total{x}", total))
            lines.append(f"{total.type} {name} = {total.start};")
            adds.append(total.add(name, f"v{term}", text.types[term]))
            results.append(text.define(x, total.result(name, text.types[x])))
        lines += one_pass(terms, adds)
        for first in range(0, len(totals), MOST_TOTALS):
            lines += joined_for_all(dict(totals[first : first + MOST_TOTALS]))
        lines += results
    whole = {k: x for k, x in text.outputs.items() if indices[k] != "0"}
    lines += one_pass([*whole.values()], [text.store(x, places[k]) for k, x in whole.items()])
    per_line = [text.store(x, places[k]) for k, x in text.outputs.items() if k not in whole]
    frame = _frame(text, indices) | {"PASSES": lines, "PER_LINE": per_line}
    return kernel_file("lanes.h") + filled(kernel_file("map_by_rows.cl"), frame)


def _places(indices: Sequence[str]) -> list[str]:
    return [f"x{k}[at{k} + {index}]" for k, index in enumerate(indices)]


def _frame(
    text: Statements, indices: Sequence[str] = (), more: Sequence[str] = ()
) -> dict[str, list[str]]:
    """What declares the operands, and finds their lines."""
    operands = [*text.inputs, *text.outputs]
    strided = (k for k, index in enumerate(indices) if "across" in index)
    return {
        "OPERANDS": [", ".join([*(f"{text.pointer(k)}x{k}" for k in operands), *more])],
        "OFFSETS": [", ".join(f"at{k} = 0" for k in operands)],
        "COUNT": [str(len(operands))],
        "PER_ITEM": [f"const word across{k} = across[{k}];" for k in strided],
        "PER_AXIS": [f"at{k} += index * axis[{1 + k}];" for k in operands],
    }
