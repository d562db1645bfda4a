"""Launches the kernels that work along a whole axis: running sums and sorting."""

from kelpdist.backends.codegen import around, c_type, header
from kelpdist.backends.opencl.launch import Launch, Style, scratch, template
from kelpdist.backends.opencl.reductions import accumulator
from kelpdist.compiler.plan import Call
from kelpdist.graph.dtypes import INT64


def launch_cumsum(step: Call, style: Style) -> list[Launch]:
    (x,), attrs = step.inputs, step.node.attrs
    outer, length, inner = around(x.shape, attrs["axis"], attrs["axis"])
    source = template("cumsum.cl", **accumulator("reduce_sum", x.dtype, style))
    sizes = [outer, length, inner, attrs["exclusive"], attrs["reverse"]]
    return [Launch(source, [x, *step.outputs], sizes, style.items(outer, inner))]


def launch_sort(step: Call, style: Style) -> list[Launch]:
    (x,), (result,) = step.inputs, step.outputs
    rows, length, _ = around(x.shape, -1, -1)
    source = header("sort_order.h") + template("merge_runs.cl", T=c_type(x.dtype))
    both = scratch(INT64, 2 * x.size)
    halves = both[(slice(x.size),)], both[(slice(x.size, None),)]
    passes, launches = max((length - 1).bit_length(), 1), []
    for number in range(passes):
        is_last = number == passes - 1
        operands = [x, halves[number % 2], result if is_last else halves[1 - number % 2]]
        kept = result.shape[-1] if is_last else length
        sizes = [rows, length, 2**number, kept, step.node.attrs["descending"]]
        launches.append(Launch(source, operands, sizes, style.items(rows, length)))
    return launches
