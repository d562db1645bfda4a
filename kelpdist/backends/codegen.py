"""What the C and the OpenCL back ends share in writing kernels."""

import functools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from kelpdist.compiler.plan import Call
from kelpdist.graph.dtypes import DType
from kelpdist.graph.shapes import Dims
from kelpdist.ops.reductions import value_range

# Where the images, the kernel and the features are among a call's operands and its result.
CONVOLUTION_ROLES = {
    "convolve": (0, 1, 2),
    "convolve_to_images": (2, 1, 0),
    "convolve_to_kernel": (0, 2, 1),
}


@functools.cache
def c_type(dtype: DType) -> str:
    return {"float32": "float", "float64": "double", "bool": "uint8_t"}.get(
        dtype.name, f"{dtype.name}_t"
    )


def column_indices(strides: Sequence[int]) -> tuple[str, ...]:
    """Each operand's index in the innermost loop. With strides 0 and 1 built in, it vectorizes."""
    indices = (("0", "column")[s == 1] if s in (0, 1) else None for s in strides)
    return tuple(index or f"column * across{k}" for k, index in enumerate(indices))


def limit(dtype: DType, highest: bool) -> str:
    """The text of a type's highest or lowest value."""
    if dtype.kind == "f":
        return "INFINITY" if highest else "-INFINITY"
    value = int(value_range(dtype)[highest])
    return f"({value + 1}L - 1)" if value < 0 else f"{value}L"


@functools.cache
def header(name: str) -> str:
    """A file of ``headers/``, whose text is both C and OpenCL C."""
    return (Path(__file__).with_name("headers") / name).read_text(encoding="utf-8")


def with_macros(text: str, macros: Mapping[str, object]) -> str:
    return "".join(
        [
            *(f"#define {macro} {value}\n" for macro, value in macros.items()),
            text,
            *(f"#undef {macro.partition('(')[0]}\n" for macro in macros),
        ]
    )


def ceiling(total: int, unit: int) -> int:
    """How many parts of this size it takes to hold ``total``."""
    return -(-total // unit)


def around(shape: Dims, first: int, last: int) -> list[int]:
    """The element counts before, within and after the axes from ``first`` to ``last``."""
    first, last = first % len(shape), last % len(shape) + 1
    return [math.prod(part) for part in (shape[:first], shape[first:last], shape[last:])]


def lookup_sizes(step: Call) -> list[int]:
    """Of a gather or a scatter: its table as [outer, length, inner], the number of indices for
    each of the outer, and how far apart those lie."""
    attrs, indices = step.node.attrs, step.inputs[1]
    table = step.outputs[0] if "shape" in attrs else step.inputs[0]
    batch_dims = attrs.get("batch_dims", 0)
    axis, count = attrs.get("axis", batch_dims), math.prod(indices.shape[batch_dims:])
    return [*around(table.shape, axis, axis), count, count if batch_dims else 0]


def scatter_macros(step: Call) -> dict[str, str]:
    dtype = step.node.dtype
    if step.node.primitive.name != "segment_max":
        return {"T": c_type(dtype), "COMBINE": "SUM", "START": "0"}
    # An empty segment's maximum is finite.
    lowest = {"float32": "-0x1.fffffep127f", "float64": "-0x1.fffffffffffffp1023"}
    start = lowest.get(dtype.name) or limit(dtype, highest=False)
    return {"T": c_type(dtype), "COMBINE": "LARGER", "START": start}
