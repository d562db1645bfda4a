"""Launches reductions. The order of a sum follows from its shape alone, so it never varies."""

from kelpdist.backends.codegen import around, c_type, ceiling, limit
from kelpdist.backends.opencl.launch import Launch, Style, scratch, template
from kelpdist.compiler.plan import Call
from kelpdist.graph.dtypes import FLOAT64, DType

# For each: the macro that combines two totals, and the function that does so for double-floats.
_COMBINE = {
    "reduce_sum": ("SUM", "df_add"),
    "reduce_prod": ("PRODUCT", "df_multiply"),
    "reduce_max": ("LARGER", "df_maximum"),
    "reduce_min": ("SMALLER", "df_minimum"),
}
NAMES = (*_COMBINE, "batch_sum")

# How many elements one running total takes in, before the axis is cut into segments.
_PER_LANE_IN_GROUPS, _PER_LANE_IN_LOOPS = 32, 1024
# So many neighbouring columns make one transaction of a GPU's memory.
_COALESCED = 32


def accumulator(name: str, dtype: DType, style: Style) -> dict[str, str]:
    """The macros with which a kernel reduces elements of ``dtype``. Float sums take 64 bits."""
    start = {"reduce_sum": "0", "reduce_prod": "1"}.get(name) or limit(dtype, name == "reduce_min")
    element = c_type(dtype)
    total = "double" if name == "reduce_sum" and dtype.kind == "f" else element
    if total != "double" or style.float64:
        combine, widen, narrow = _COMBINE[name][0], f"({total})", f"({element})"
    else:
        total, start, combine = "dfloat", f"df_from_float({start})", _COMBINE[name][1]
        if dtype == FLOAT64:
            element, widen, narrow = "ulong", "df_load", "df_store"
        else:
            widen, narrow = "df_from_float", "df_to_float"
    macros = {"T": element, "TOTAL": total, "START": start, "COMBINE": combine}
    return macros | {"WIDEN": widen, "NARROW": narrow}


def launch_reduction(step: Call, style: Style) -> list[Launch]:
    (x,), (result,), axes = step.inputs, step.outputs, step.node.attrs.get("axes", (0,))
    outer, length, inner = around(x.shape, axes[0], axes[-1])
    if style.in_loops:
        segment = _PER_LANE_IN_LOOPS * (style.lanes if inner == 1 else 1)
    else:
        segment = _PER_LANE_IN_GROUPS * _most_lanes(inner, style)
    count = max(ceiling(length, segment), 1)
    totals = scratch(FLOAT64, result.size * count if count > 1 else 0)  # No total is wider.
    name = step.node.primitive.name.replace("batch_sum", "reduce_sum")
    of_operand, macros = accumulator(name, x.dtype, style), accumulator(name, result.dtype, style)
    first = _stage(
        macros | {"OPERAND": of_operand["T"], "WIDEN": of_operand["WIDEN"]},
        style,
        outer,
        length,
        inner,
        count,
        segment,
    )
    of_totals = macros | {"OPERAND": macros["TOTAL"], "WIDEN": ""}
    second = _stage(of_totals, style, outer * (count > 1), count, inner, 1, count)
    return [
        first._replace(operands=[x, totals, result]),
        second._replace(operands=[totals, totals, result]),
    ]


def _most_lanes(inner: int, style: Style) -> int:
    """How many of a group's work-items may share one result, while its reads still coalesce."""
    columns = min(2 ** (inner - 1).bit_length(), _COALESCED)
    return max(style.group // columns, 1)


def _stage(
    macros: dict[str, str],
    style: Style,
    outer: int,
    length: int,
    inner: int,
    count: int,
    segment: int,
) -> Launch:
    sizes, longest = [outer, length, inner, count, segment], max(min(length, segment), 1)
    if style.in_loops:
        lines = ceiling(style.run, longest * min(inner, style.lanes))
        items = ceiling(outer * count, lines) * ceiling(inner, style.lanes)
        source = template("reduce.h", "reduce_in_loops.cl", **macros)
        return Launch(source, [], [*sizes, lines], items)
    lanes = min(2 ** (longest - 1).bit_length(), _most_lanes(inner, style))
    source = template("reduce.h", "reduce_in_groups.cl", **macros)
    items, shared_bytes = outer * count * inner * lanes, style.group * FLOAT64.itemsize
    return Launch(source, [], [*sizes, lanes], items, shared_bytes=shared_bytes)
