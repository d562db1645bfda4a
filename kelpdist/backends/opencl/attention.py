"""Launches the kernels of fused attention. kernels/attention/tiles.h explains them."""

import functools
import math
import re

import numpy as np

from kelpdist.backends.codegen import c_type, ceiling, with_macros
from kelpdist.backends.opencl.launch import SCRATCH, Launch, Style, kernel_file
from kelpdist.compiler.attention import (
    Part,
    Sizes,
    backward_parts,
    forward_p,
    forward_parts,
    matrix_strides,
    operand_names,
)
from kelpdist.compiler.plan import Call, View
from kelpdist.graph.dtypes import FLOAT32

# As in tiles.h. With more quads, a work-item's sums would not fit its registers.
_DEPTH, _MOST_QUADS = 16, 2
# So few steps fill only a quarter of the usual tile.
_SHORT = 32
# All that OpenCL 1.2 promises.
_LOCAL_BYTES = 2**15


def launch_attention(step: Call, style: Style) -> list[Launch]:
    named = list(zip(operand_names(step.node), step.inputs, strict=True))
    views = {f"mask{k}" if name == "mask" else name: x for k, (name, x) in enumerate(named)}
    sizes, (result,) = Sizes.of({name: view.shape for name, view in named}), step.outputs
    views |= _cut(views.pop("forward", result), forward_parts(sizes))
    per_query = sizes.heads, sizes.queries
    if step.node.primitive is forward_p:
        return [_launch("forward", step, views, sizes, per_query, sizes.value_width, style)]

    views["means"] = View.dense(SCRATCH, result.dtype, views["tops"].shape)
    gradients = _cut(result, backward_parts(sizes, bias_rows := step.node.attrs["bias_rows"]))
    first = ["d_query", *["d_bias"] * (bias_rows > 1)]
    to_queries = views | {name: gradients.pop(name) for name in first}
    per_key, widest = (sizes.key_heads, sizes.keys), max(sizes.width, sizes.value_width)
    return [
        _launch("to_queries", step, to_queries, sizes, per_query, sizes.width, style),
        _launch("to_keys", step, views | gradients, sizes, per_key, widest, style),
    ]


def _cut(whole: View, parts: dict[str, Part]) -> dict[str, View]:
    return {
        name: View.dense(whole.buffer, whole.dtype, part.shape, whole.offset + part.start)
        for name, part in parts.items()
    }


def _launch(
    kernel: str,
    step: Call,
    views: dict[str, View],
    sizes: Sizes,
    owned: tuple[int, int],
    features: int,
    style: Style,
) -> Launch:
    """The work-groups share out the ``owned`` heads and steps of each row, and their features."""
    dtype, (heads, steps) = step.node.dtype, owned
    # The tile decides the order of the sums, so the number of rows must have no say in it.
    is_short = max(sizes.queries, sizes.keys) <= _SHORT
    fitting = (n for n in (8 if is_short else 16, 8, 4, 2) if n * n <= style.group)
    side = next((n for n in fitting if _shared_elements(n) * dtype.itemsize <= _LOCAL_BYTES), 1)
    quads = min(ceiling(features, 4 * side), _MOST_QUADS)
    panels = ceiling(features, quads * 4 * side)

    masks = (f"MASK_SHOWS({name}, i, j)" for name in views if name.startswith("mask"))
    macros: dict[str, object] = {
        "T": c_type(dtype),
        "HIGHEST": "FLT_MAX" if dtype == FLOAT32 else "DBL_MAX",
        "FROM_BITS(x)": "as_float((int)(x))" if dtype == FLOAT32 else "as_double(x)",
        "SIDE": side,
        "QUADS": quads,
        "OPERANDS": ", ".join(f"__global {c_type(x.dtype)} *{name}" for name, x in views.items()),
        "NAMES": ", ".join(views),
        "MASKS_SHOW(i, j)": " ".join(masks),
        **{f"{name}_AT": at for at, name in enumerate(views)},
    }

    scale = 1 / math.sqrt(sizes.width) if (given := step.node.attrs["scale"]) is None else given
    past_keys = views["past_key"].shape[1] if "past_key" in views else 0
    words = [*sizes[1:], past_keys, panels, int(np.array(scale, dtype).view(f"i{dtype.itemsize}"))]
    for name, view in views.items():
        words += matrix_strides(name, view) if view.shape else [0] * 4
    groups = sizes.rows * heads * ceiling(steps, 4 * side) * panels
    room = _shared_elements(side) * dtype.itemsize
    source = with_macros(_text(kernel), macros)
    return Launch(source, [*views.values()], words, groups * side**2, side**2, room)


@functools.cache
def _text(kernel: str) -> str:
    """All kernels of a step are one program, so the macros must not outlast this one."""
    shared = kernel_file("attention/tiles.h")
    names = re.findall(r"^#define (\w+)[ (]", shared, re.MULTILINE)
    return shared + kernel_file(f"attention/{kernel}.cl") + "".join(f"#undef {x}\n" for x in names)


def _shared_elements(side: int) -> int:
    return (2 * _DEPTH + 4 * side) * (4 * side + 4)
