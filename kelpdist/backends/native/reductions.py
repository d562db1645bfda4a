"""Launches sums, products, maxima and minima, whole or as the stages of a split reduction."""

import functools

from kelpdist.backends.codegen import around, c_type, ceiling, limit, with_macros
from kelpdist.backends.native.launch import Launch, kernel_file, moving
from kelpdist.backends.native.workspace import Workspace
from kelpdist.compiler.plan import Call, Move, SimpleStep, SplitReduction
from kelpdist.graph.dtypes import DType
from kelpdist.ops.batch_sums import SumLevels, levels_of

# The stages of reduce.c.
_WHOLE, _OPEN, _CLOSE = 0, 1, 3
_MOST_COLUMNS = 256  # Of a task in sum.c.


def launch(step: Call, addresses: list[int], workspace: Workspace) -> Launch:
    if levels := levels_of(step.node):
        return _sum(step, levels, addresses, workspace)
    x, axes = step.inputs[0], step.node.attrs["axes"]
    of_numbers = axes[-1] == len(x.shape) - 1
    arguments = [*addresses, *around(x.shape, axes[0], axes[-1]), _WHOLE, of_numbers]
    return Launch(_source("reduce.c", step.node.primitive.name, x.dtype), arguments)


def launch_stage(step: SplitReduction, addresses: list[int], workspace: Workspace) -> Launch:
    (terms,), (result,) = step.inputs, step.outputs
    rows, levels = terms.shape[0], levels_of(step.node)
    if levels and step.is_final:  # The totals of a row's parts are its terms.
        of_parts = SumLevels(levels.rows, 1, levels.parts, levels.width, of_numbers=False)
        return _sum(step, of_parts, addresses, workspace)
    if levels:
        block = moving(0, Move("block", step.block)), rows
        arguments = [*addresses, *block, levels.terms, levels.width, levels.of_numbers]
        return Launch(_source("sum_parts.c", "reduce_sum", terms.dtype), arguments)
    if step.is_final:
        arguments = [rows, terms.strides[0], result.size, _CLOSE]
    else:
        arguments = [1, rows, terms.size // rows, moving(_OPEN, Move("later", 1))]
    source = _source("reduce.c", step.node.primitive.name, step.node.dtype)
    return Launch(source, [*addresses, *arguments, False])


def _sum(step: SimpleStep, levels: SumLevels, addresses: list[int], workspace: Workspace) -> Launch:
    (x,), (result,) = step.inputs, step.outputs
    threads = workspace.pool.threads_for(x.size)
    columns = min(16 * ceiling(levels.width, 16 * threads), _MOST_COLUMNS)
    source = _source("sum.c", "reduce_sum", x.dtype, RESULT=c_type(result.dtype))
    return Launch(source, [workspace.pool.run_tasks, threads, *addresses, *levels, columns])


def row_function(reduction: str, dtype: DType) -> tuple[str, str]:
    """The name and the text of a function that reduces rows. A library has only one of each."""
    stem = f"{reduction}_{dtype.name}"
    text = _source("reduce_rows.h", reduction, dtype).replace("KERNEL", stem)
    return f"{stem}_rows", f"#ifndef HAS_{stem}\n#define HAS_{stem}\n{text}#endif\n"


@functools.cache
def _source(file: str, reduction: str, dtype: DType, **others: str) -> str:
    element = c_type(dtype)
    total, start, combine = {
        "reduce_sum": ("double" if dtype.kind == "f" else element, "0", "SUM"),
        "reduce_prod": (element, "1", "PRODUCT"),
        "reduce_max": (element, limit(dtype, highest=False), "LARGER"),
        "reduce_min": (element, limit(dtype, highest=True), "SMALLER"),
    }[reduction]
    # Which of 0 and -0 is the extreme would depend on the order, so it is always 0.
    is_extreme = combine in ("LARGER", "SMALLER")
    finish = "((x) + 0)" if is_extreme else "(x)"
    if is_extreme and element == "float":
        others["EXTREME_OF_FLOATS"] = "1"
    macros = {"T": element, "TOTAL": total, "START": start, "COMBINE": combine, **others}
    text = f"#define FINISH(x) {finish}\n{kernel_file('reduce.h')}{kernel_file(file)}"
    return with_macros(f"{text}#undef FINISH\n", macros)
