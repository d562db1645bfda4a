"""Chooses the C kernel for a primitive that is not elementwise. The rest run through numpy."""

import math
from collections.abc import Callable

from kelpdist.backends.codegen import around, c_type, limit
from kelpdist.backends.host import HostMemory
from kelpdist.backends.native import rows, spatial
from kelpdist.backends.native.blas import find_gemm
from kelpdist.backends.native.launch import Launch, address, template
from kelpdist.compiler.plan import Call


def launch_call(step: Call, memory: HostMemory) -> Launch | None:
    launcher = _LAUNCHERS.get(step.node.primitive.name)
    if launcher is None or not all(view.size for view in step.inputs):
        return None
    return launcher(step, [address(memory.array(view)) for view in (*step.inputs, *step.outputs)])


def _matmul(step: Call, addresses: list[int]) -> Launch | None:
    if (gemm := find_gemm(step.node.dtype)) is None:
        return None
    (a, b), (result,) = step.inputs, step.outputs
    batch = result.shape[:-2]
    arguments = [
        gemm.address,
        *result.shape[-2:],
        a.shape[-1],
        math.prod(batch),
        len(batch),
        *batch,
    ]
    for view, start in zip((a, b, result), addresses, strict=True):
        matrix = view.as_matrix()
        assert matrix is not None
        arguments += [start, *matrix, *view.strides[:-2]]
    return Launch(template("matmul", T=c_type(result.dtype), BLAS_INT=gemm.integer), arguments)


def _reduction(step: Call, addresses: list[int]) -> Launch:
    dtype, axes = step.node.dtype, step.node.attrs["axes"]
    element = c_type(dtype)
    total, start, combine = {
        "reduce_sum": ("double" if dtype.kind == "f" else element, "0", "SUM"),
        "reduce_prod": (element, "1", "PRODUCT"),
        "reduce_max": (element, limit(dtype, highest=False), "LARGER"),
        "reduce_min": (element, limit(dtype, highest=True), "SMALLER"),
    }[step.node.primitive.name]
    source = template("reduce", T=element, TOTAL=total, START=start, COMBINE=combine)
    return Launch(source, [*addresses, *around(step.inputs[0].shape, axes[0], axes[-1])])


def _position(step: Call, addresses: list[int]) -> Launch:
    (x,), axis = step.inputs, step.node.attrs["axis"]
    beats = ">" if step.node.primitive.name == "argmax" else "<"
    source = template("position", T=c_type(x.dtype), BEATS=beats)
    return Launch(source, [*addresses, *around(x.shape, axis, axis)])


def _lookup(step: Call, addresses: list[int]) -> Launch:
    name, axis = step.node.primitive.name, step.node.attrs["axis"]
    table = step.inputs[0] if name == "gather" else step.outputs[0]
    arguments = [*addresses, *around(table.shape, axis, axis), step.inputs[1].size]
    return Launch(template(name, T=c_type(table.dtype)), arguments)


def _pick(step: Call, addresses: list[int]) -> Launch:
    scores, labels = step.inputs
    return Launch(
        template("pick", T=c_type(scores.dtype)), [*addresses, labels.size, scores.shape[-1]]
    )


def _checked_labels(step: Call, addresses: list[int]) -> Launch:
    return Launch(template("checked_labels"), [*addresses, step.outputs[0].size])


def _require(step: Call, addresses: list[int]) -> Launch:
    return Launch(template("require"), [len(step.inputs), *addresses])


_LAUNCHERS: dict[str, Callable[[Call, list[int]], Launch | None]] = {
    "matmul": _matmul,
    "reduce_sum": _reduction,
    "reduce_prod": _reduction,
    "reduce_max": _reduction,
    "reduce_min": _reduction,
    "argmax": _position,
    "argmin": _position,
    "gather": _lookup,
    "scatter_add": _lookup,
    "distinct": rows.distinct,
    "sum_rows": rows.move,
    "take_rows": rows.move,
    "spread_rows": rows.move,
    "pick": _pick,
    "checked_labels": _checked_labels,
    "require_finite": _require,
    "convolve": spatial.convolution,
    "convolve_to_images": spatial.convolution,
    "convolve_to_kernel": spatial.convolution,
    "max_pool": spatial.pooling,
    "max_unpool": spatial.pooling,
    "avg_pool": spatial.pooling,
    "spread": spatial.pooling,
}
