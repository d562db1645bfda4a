"""Chooses the C kernel for a primitive that is not elementwise. The rest run through numpy."""

from collections.abc import Callable

from kelpdist.backends.codegen import around, c_type, limit
from kelpdist.backends.native import pooling, products, rows
from kelpdist.backends.native.conv import dispatch
from kelpdist.backends.native.launch import Launch, Moving, template
from kelpdist.backends.native.workspace import Workspace
from kelpdist.compiler.plan import Call, Move, SplitReduction
from kelpdist.graph.tensor import Tensor

# The stages of reduce.c.
_WHOLE, _OPEN, _CLOSE = 0, 1, 3


def launch_call(step: Call, addresses: list[int], workspace: Workspace) -> Launch | None:
    name = step.node.primitive.name
    if name in _WITH_THREADS and all(view.size for view in step.inputs):
        return _WITH_THREADS[name](step, addresses, workspace)
    return _PLAIN[name](step, addresses) if has_plain_kernel(step) else None


def has_plain_kernel(step: Call) -> bool:
    """A plain kernel has one thread and the views' sizes, so it can run in a block loop."""
    return step.node.primitive.name in _PLAIN and all(view.size for view in step.inputs)


def _reduction(step: Call, addresses: list[int]) -> Launch:
    axes = step.node.attrs["axes"]
    sizes = around(step.inputs[0].shape, axes[0], axes[-1])
    return Launch(_reducer(step.node), [*addresses, *sizes, _WHOLE])


def launch_split_reduction(step: SplitReduction, addresses: list[int]) -> Launch:
    (terms,), (result,) = step.inputs, step.outputs
    rows = terms.shape[0]
    if step.is_final:
        arguments = [rows, terms.strides[0], result.size, _CLOSE]
    else:
        arguments = [1, rows, terms.size // rows, Moving(_OPEN, Move("later", 1))]
    return Launch(_reducer(step.node), [*addresses, *arguments])


def _reducer(node: Tensor) -> str:
    dtype = node.dtype
    element = c_type(dtype)
    total, start, combine = {
        "reduce_sum": ("double" if dtype.kind == "f" else element, "0", "SUM"),
        "reduce_prod": (element, "1", "PRODUCT"),
        "reduce_max": (element, limit(dtype, highest=False), "LARGER"),
        "reduce_min": (element, limit(dtype, highest=True), "SMALLER"),
    }[node.primitive.name]
    return template("reduce", T=element, TOTAL=total, START=start, COMBINE=combine)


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


# These kernels use the thread pool themselves.
_WITH_THREADS: dict[str, Callable[[Call, list[int], Workspace], Launch | None]] = {
    "matmul": products.launch,
    "convolve": dispatch.launch_convolution,
    "convolve_to_images": dispatch.launch_convolution,
    "convolve_to_kernel": dispatch.launch_convolution,
}
_PLAIN: dict[str, Callable[[Call, list[int]], Launch]] = {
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
    "max_pool": pooling.launch,
    "max_unpool": pooling.launch,
    "avg_pool": pooling.launch,
    "spread": pooling.launch,
}
