"""Chooses the C kernel for a primitive that is not elementwise. The rest run through numpy."""

from collections.abc import Callable

from kelpdist.backends.codegen import around, c_type, header, lookup_sizes, scatter_macros
from kelpdist.backends.native import attention, pooling, products, reductions, rows
from kelpdist.backends.native.conv import dispatch
from kelpdist.backends.native.launch import Launch, template
from kelpdist.backends.native.workspace import Workspace
from kelpdist.compiler.plan import Call

_REDUCTIONS = "batch_sum", "reduce_sum", "reduce_prod", "reduce_max", "reduce_min"


def launch_call(step: Call, addresses: list[int], workspace: Workspace) -> Launch | None:
    name = step.node.primitive.name
    if not all(view.size for view in step.inputs):
        return None
    if rows.is_scatter_of_batch(step):
        return rows.scatter_batch(step, addresses, workspace)
    if name in _WITH_THREADS:
        return _WITH_THREADS[name](step, addresses, workspace)
    return _PLAIN[name](step, addresses) if name in _PLAIN else None


def has_plain_kernel(step: Call) -> bool:
    """A plain kernel takes its sizes from the views, so it can run in a block loop."""
    name = step.node.primitive.name
    is_plain = name in _PLAIN and not rows.is_scatter_of_batch(step)
    return (is_plain or name in _REDUCTIONS) and all(view.size for view in step.inputs)


def _position(step: Call, addresses: list[int]) -> Launch:
    (x,), axis = step.inputs, step.node.attrs["axis"]
    beats = ">" if step.node.primitive.name == "argmax" else "<"
    source = template("position", T=c_type(x.dtype), BEATS=beats)
    return Launch(source, [*addresses, *around(x.shape, axis, axis)])


def _gather(step: Call, addresses: list[int]) -> Launch:
    return Launch(template("gather", T=c_type(step.node.dtype)), [*addresses, *lookup_sizes(step)])


def _scatter(step: Call, addresses: list[int]) -> Launch:
    return Launch(template("scatter", **scatter_macros(step)), [*addresses, *lookup_sizes(step)])


def _cumsum(step: Call, addresses: list[int]) -> Launch:
    (x,), attrs = step.inputs, step.node.attrs
    total = "double" if x.dtype.kind == "f" else c_type(x.dtype)
    sizes = [*around(x.shape, attrs["axis"], attrs["axis"]), attrs["exclusive"], attrs["reverse"]]
    return Launch(template("cumsum", T=c_type(x.dtype), TOTAL=total), [*addresses, *sizes])


def _sort(step: Call, addresses: list[int]) -> Launch:
    (x,), (result,), descending = step.inputs, step.outputs, step.node.attrs["descending"]
    kernel = template("sorted_positions", T=c_type(x.dtype), DESCENDING=str(int(descending)))
    sizes = *around(x.shape, -1, -1)[:2], result.shape[-1]
    return Launch(header("sort_order.h") + kernel, [*addresses, *sizes])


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
    **dict.fromkeys(_REDUCTIONS, reductions.launch),
    "matmul": products.launch,
    "attention_forward": attention.launch,
    "attention_backward": attention.launch,
    "convolve": dispatch.launch_convolution,
    "convolve_to_images": dispatch.launch_convolution,
    "convolve_to_kernel": dispatch.launch_convolution,
}
_PLAIN: dict[str, Callable[[Call, list[int]], Launch]] = {
    "argmax": _position,
    "argmin": _position,
    **dict.fromkeys(("gather", "batch_gather"), _gather),
    **dict.fromkeys(("scatter_add", "segment_sum", "segment_max"), _scatter),
    "cumsum": _cumsum,
    "sorted_positions": _sort,
    "distinct": rows.distinct,
    "sum_rows": rows.sum_rows,
    "take_rows": rows.move,
    "spread_rows": rows.move,
    "pick": _pick,
    "checked_indices": _checked_labels,
    "checked_labels": _checked_labels,
    "checked_positions": _checked_labels,
    "require_finite": _require,
    "max_pool": pooling.launch,
    "max_unpool": pooling.launch,
    "avg_pool": pooling.launch,
    "spread": pooling.launch,
}
