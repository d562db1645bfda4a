"""Launches the kernels for a few rows of a table, and for the gradient of a batch's look-ups."""

import math

from kelpdist.backends.codegen import around, c_type, with_macros
from kelpdist.backends.native.launch import Launch, kernel_file, template
from kelpdist.backends.native.workspace import Workspace
from kelpdist.compiler.plan import Call
from kelpdist.graph.dtypes import INT64
from kelpdist.ops.rows import distinct_lengths

# Some ids are far more frequent than others.
_TASKS_A_THREAD = 16


def distinct(step: Call, addresses: list[int]) -> Launch:
    count, (limit, ranks, padded, cuts, share) = step.inputs[0].size, step.node.attrs.values()
    capacity = distinct_lengths(count, limit, ranks, cuts)[1]
    source = template("distinct", SLOT="int32_t" if capacity < 2**31 else "int64_t")
    return Launch(source, [*addresses, count, capacity, limit, ranks, padded, *share, *cuts, count])


def move(step: Call, addresses: list[int]) -> Launch:
    node, (length, *row) = step.node, step.node.dims
    arguments = [*addresses, step.inputs[1].size, math.prod(row), length]
    return Launch(template(node.primitive.name, T=c_type(node.dtype)), arguments)


def sum_rows(step: Call, addresses: list[int]) -> Launch:
    node, (_, firsts, nexts, paths) = step.node, step.inputs
    sizes = firsts.size, math.prod(node.dims[1:]), node.attrs["repeats"], nexts.size // paths.size
    return Launch(_adding_lists("sum_rows", step), [*addresses, *sizes])


def is_scatter_of_batch(step: Call) -> bool:
    return step.node.primitive.name == "scatter_add" and "tree" in step.node.attrs


def scatter_batch(step: Call, addresses: list[int], workspace: Workspace) -> Launch:
    (rows, ids), axis, batch = step.inputs, step.node.attrs["axis"], step.node.attrs["tree"].rows
    outer, length, inner = around(step.node.dims, axis, axis)
    scratch = workspace.reserve(*(n * INT64.itemsize for n in (length, ids.size, batch)))
    threads = workspace.pool.threads_for(rows.size)
    sizes = outer, length, inner, ids.size, batch, threads * _TASKS_A_THREAD
    arguments = [workspace.pool.run_tasks, threads, *addresses, *scratch, *sizes]
    return Launch(_adding_lists("scatter_batch", step), arguments)


def _adding_lists(kernel: str, step: Call) -> str:
    text = kernel_file("add_list.h") + kernel_file(f"{kernel}.c")
    return with_macros(text, {"T": c_type(step.node.dtype)})
