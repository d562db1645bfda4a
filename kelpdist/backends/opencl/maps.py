"""Writes the kernel for a fused elementwise step, from the same expressions as the C loop."""

import functools
import math
import re

from kelpdist.backends.codegen import c_expression, c_type, column_indices
from kelpdist.backends.opencl import double_float
from kelpdist.backends.opencl.launch import Launch, Style, kernel_file
from kelpdist.compiler.plan import Formula, Map, RowMap, View, loops
from kelpdist.graph.dtypes import FLOAT32, FLOAT64

# On a processor, the driver's versions of these would keep the loop scalar.
_IN_FLOAT_MATH = re.compile(r"\b(exp|expm1|log|log1p|tanh|erf)\(")


def launch_map(step: Map, style: Style) -> Launch:
    views = [*step.inputs, *step.outputs]
    sizes, indices = _geometry(views)
    source = _source(step.formula, indices, style.in_loops, style.float64)
    return Launch(source, views, sizes, style.items(*sizes[:2]))


def launch_row_map(step: RowMap, style: Style) -> Launch:
    """The list of ids is one more axis, outside those of a row. Its strides come last."""
    *operands, ids = step.inputs
    views = [*operands, *step.outputs]
    (lines, *sizes), indices = _geometry([view[(slice(1),)] for view in views])
    sizes = [lines * ids.size, *sizes, *(view.strides[0] for view in views)]
    source = _source(step.formula, indices, style.in_loops, style.float64, step.tables)
    return Launch(source, [*views, ids], sizes, style.items(*sizes[:2]))


def _geometry(views: list[View]) -> tuple[list[int], tuple[str, ...]]:
    *outer, (width, acrosses) = loops(views)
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
    count = len(formula.inputs)
    dtypes = [*formula.inputs, *(instruction.dtype for instruction in formula.instructions)]
    emulated = [dtype == FLOAT64 and not float64 for dtype in dtypes]
    types = ["dfloat" if emulated[at] else c_type(dtype) for at, dtype in enumerate(dtypes)]

    operands, per_item = [], []
    per_line: list[str] = []
    per_element: list[str] = []
    for k, value in enumerate([*range(count), *formula.outputs]):
        stored = "ulong" if emulated[value] else types[value]
        operands.append(f"__global {'const ' * (k < count)}{stored} *x{k}")
        if "across" in indices[k]:
            per_item.append(f"const word across{k} = across[{k}];")
    if tables:
        operands.append("__global const long *ids")
        per_line += ["const word id = ids[rest];", "if (id < 0) continue;"]
        per_line += [f"at{k} += {'id' if t else 'rest'} * axis[{k}];" for k, t in enumerate(tables)]
    places = [f"x{k}[at{k} + {index}]" for k, index in enumerate(indices)]
    for k in range(count):
        load = f"df_load({places[k]})" if emulated[k] else places[k]
        (per_line if indices[k] == "0" else per_element).append(f"const {types[k]} v{k} = {load};")
    for value, instruction in enumerate(formula.instructions, count):
        names = [f"v{at}" for at in instruction.operands]
        if any(emulated[at] for at in (value, *instruction.operands)):
            operand_types = [types[at] for at in instruction.operands]
            text = double_float.expression(instruction, names, operand_types)
        else:
            text = c_expression(instruction, names)
        if in_loops and instruction.dtype == FLOAT32:
            text = _IN_FLOAT_MATH.sub(r"\1_float(", text)
        per_element.append(f"const {types[value]} v{value} = {text};")
    for k, value in enumerate(formula.outputs, count):
        # A mere copy of a float64 keeps all its bits.
        bits = places[value] if value < count else f"df_store(v{value})"
        per_element.append(f"{places[k]} = {bits if emulated[value] else f'v{value}'};")

    source = kernel_file("map.cl")
    for marker, text in {
        "OPERANDS": ", ".join(operands),
        "OFFSETS": ", ".join(f"at{k} = 0" for k in range(len(indices))),
        "COUNT": str(len(indices)),
        "PER_ITEM": "\n    ".join(per_item),
        "PER_AXIS": " ".join(f"at{k} += index * axis[{1 + k}];" for k in range(len(indices))),
        "PER_LINE": "\n        ".join(per_line),
        "PER_ELEMENT": "\n            ".join(per_element),
    }.items():
        source = source.replace(marker, text)
    return source
