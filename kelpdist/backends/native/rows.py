"""Launches the kernels for a few rows of a table."""

import math

from kelpdist.backends.codegen import c_type
from kelpdist.backends.native.launch import Launch, template
from kelpdist.compiler.plan import Call
from kelpdist.ops.rows import distinct_lengths


def distinct(step: Call, addresses: list[int]) -> Launch:
    count, (limit, ranks, padded) = step.inputs[0].size, step.node.attrs.values()
    capacity = distinct_lengths(count, limit, ranks)[1]
    source = template("distinct", SLOT="int32_t" if capacity < 2**31 else "int64_t")
    return Launch(source, [*addresses, count, capacity, limit, ranks, padded])


def move(step: Call, addresses: list[int]) -> Launch:
    node, (length, *row) = step.node, step.node.dims
    arguments = [*addresses, step.inputs[1].size, math.prod(row), node.attrs.get("repeats", length)]
    return Launch(template(node.primitive.name, T=c_type(node.dtype)), arguments)
