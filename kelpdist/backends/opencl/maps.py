"""Writes the kernel for a fused elementwise step, from the same expressions as the C loop."""

import functools
import math
import re

from kelpdist.backends.codegen import c_type
from kelpdist.backends.opencl import wide
from kelpdist.backends.opencl.launch import Launch, Style, kernel_file
from kelpdist.compiler.plan import Formula, Map, RowMap, View, loops
from kelpdist.graph.dtypes import FLOAT32, FLOAT64

# How an operand moves along a line. Each choice is compiled in, so that it vectorizes.
_SAME, _NEXT, _STRIDED = "0", "column", "column * across{k}"
# On a processor, the driver's versions of these would keep the loop scalar.
_IN_FLOAT_MATH = re.compile(r"\b(exp|expm1|log|log1p|tanh|erf)\(")


def launch_map(step: Map, style: Style) -> Launch:
    views = [*step.inputs, *step.outputs]
    sizes, moves = _geometry(views)
    source = _source(step.formula, moves, style.in_loops, style.float64)
    return Launch(source, views, sizes, style.items(*sizes[:2]))


def launch_row_map(step: RowMap, style: Style) -> Launch:
    """The list of ids is one more axis, outside those of a row. Its strides come last."""
    *operands, ids = step.inputs
    views = [*operands, *step.outputs]
    (lines, *sizes), moves = _geometry([view[(slice(1),)] for view in views])
    sizes = [lines * ids.size, *sizes, *(view.strides[0] for view in views)]
    source = _source(step.formula, moves, style.in_loops, style.float64, step.tables)
    return Launch(source, [*views, ids], sizes, style.items(*sizes[:2]))


def _geometry(views: list[View]) -> tuple[list[int], tuple[str, ...]]:
    *outer, (width, acrosses) = loops(views)
    outer = [(size, strides) for size, strides in outer if size > 1]
    lines = math.prod(size for size, _ in outer)
    sizes = [lines, width, len(outer), *acrosses]
    for size, strides in reversed(outer):
        sizes += [size, *strides]
    return sizes, tuple({0: _SAME, 1: _NEXT}.get(across, _STRIDED) for across in acrosses)


def launch_copy(source: View, target: View, style: Style) -> Launch:
    return launch_map(Map(Formula((source.dtype,), (), (0,)), [source], [target]), style)


@functools.lru_cache(maxsize=4096)
def _source(
    formula: Formula,
    moves: tuple[str, ...],
    in_loops: bool,
    float64: bool,
    tables: tuple[bool, ...] = (),
) -> str:
    count = len(formula.inputs)
    dtypes = [*formula.inputs, *(instruction.dtype for instruction in formula.instructions)]
    is_wide = [dtype == FLOAT64 and not float64 for dtype in dtypes]
    types = ["wide" if is_wide[at] else c_type(dtype) for at, dtype in enumerate(dtypes)]

    operands, per_item = [], []
    per_line: list[str] = []
    per_element: list[str] = []
    for k, value in enumerate([*range(count), *formula.outputs]):
        stored = "ulong" if is_wide[value] else types[value]
        operands.append(f"__global {'const ' * (k < count)}{stored} *x{k}")
        if moves[k] == _STRIDED:
            per_item.append(f"const word across{k} = across[{k}];")
    if tables:
        operands.append("__global const long *ids")
        per_line += ["const word id = ids[rest];", "if (id < 0) continue;"]
        per_line += [f"at{k} += {'id' if t else 'rest'} * axis[{k}];" for k, t in enumerate(tables)]
    places = [f"x{k}[at{k} + {move.format(k=k)}]" for k, move in enumerate(moves)]
    for k in range(count):
        load = f"wide_load({places[k]})" if is_wide[k] else places[k]
        (per_line if moves[k] == _SAME else per_element).append(f"const {types[k]} v{k} = {load};")
    for value, instruction in enumerate(formula.instructions, count):
        names = [f"v{at}" for at in instruction.operands]
        if any(is_wide[at] for at in (value, *instruction.operands)):
            text = wide.expression(instruction, names, [types[at] for at in instruction.operands])
        else:
            assert instruction.primitive.expression is not None
            text = instruction.primitive.expression.format(*names, type=types[value])
        if in_loops and instruction.dtype == FLOAT32:
            text = _IN_FLOAT_MATH.sub(r"\1_float(", text)
        per_element.append(f"const {types[value]} v{value} = {text};")
    for k, value in enumerate(formula.outputs, count):
        # A mere copy of a float64 keeps all its bits.
        narrowed = places[value] if value < count else f"wide_store(v{value})"
        per_element.append(f"{places[k]} = {narrowed if is_wide[value] else f'v{value}'};")

    source = kernel_file("map.cl")
    for marker, text in {
        "OPERANDS": ", ".join(operands),
        "OFFSETS": ", ".join(f"at{k} = 0" for k in range(len(moves))),
        "COUNT": str(len(moves)),
        "PER_ITEM": "\n    ".join(per_item),
        "PER_AXIS": " ".join(f"at{k} += index * axis[{1 + k}];" for k in range(len(moves))),
        "PER_LINE": "\n        ".join(per_line),
        "PER_ELEMENT": "\n            ".join(per_element),
    }.items():
        source = source.replace(marker, text)
    return source
