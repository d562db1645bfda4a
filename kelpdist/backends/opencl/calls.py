"""Chooses the kernels for a primitive that is not elementwise. The rest run on the host."""

from collections import defaultdict
from collections.abc import Callable

from kelpdist.backends.codegen import around, c_type, lookup_sizes
from kelpdist.backends.opencl import ordering, reductions, tables
from kelpdist.backends.opencl.attention import launch_attention
from kelpdist.backends.opencl.launch import Launch, Style, bits_type, scratch, template
from kelpdist.backends.opencl.maps import launch_copy
from kelpdist.compiler.plan import Buffer, Call, View
from kelpdist.graph import portable_math
from kelpdist.graph.dtypes import BOOL, INT64


def launch_call(step: Call, style: Style) -> list[Launch] | None:
    launcher = _LAUNCHERS.get(step.node.primitive.name)
    return None if launcher is None else launcher(step, style)


def _fill(view: View, value: int, style: Style) -> Launch:
    source = template("fill.cl", T=bits_type(view.dtype))
    return Launch(source, [view], [view.size, value], style.items(1, view.size))


def _check_range(indices: View, limit: int | View, style: Style, padded: bool = False) -> Launch:
    """Kernels after this one may trust the indices: if one is bad, they do not run."""
    stored, size = (limit, 0) if isinstance(limit, View) else (indices, limit)
    source = template("check_range.cl", STORED=int(isinstance(limit, View)), PADDED=int(padded))
    items = style.items(1, indices.size)
    return Launch(source, [indices, stored], [indices.size, size], items, checks=True)


def _checked_labels(step: Call, style: Style) -> list[Launch]:
    labels, classes = step.inputs
    return [_check_range(labels, classes, style), launch_copy(labels, step.outputs[0], style)]


def _require_finite(step: Call, style: Style) -> list[Launch]:
    # All that lie in the arena are checked by one launch.
    together: defaultdict[Buffer | None, list[View]] = defaultdict(list)
    for view in step.inputs:
        together[None if view.buffer.owner is None else view.buffer].append(view)
    launches = []
    for first, *others in together.values():
        places = [view.buffer.arena_offset + view.offset for view in (first, *others)]
        sizes = [len(places), *(place - places[0] for place in places)]
        items = style.items(1, len(places))
        launches.append(Launch(template("check_all.cl"), [first], sizes, items, checks=True))
    return [*launches, _fill(step.outputs[0], 1, style)]


def _gather(step: Call, style: Style) -> list[Launch]:
    table, indices = step.inputs
    outer, length, inner, count, _ = sizes = lookup_sizes(step)
    source = template("gather.cl", T=bits_type(table.dtype))
    return [
        _check_range(indices, length, style),
        Launch(source, [table, indices, *step.outputs], sizes, style.items(outer * count, inner)),
    ]


def _scatter(step: Call, style: Style) -> list[Launch]:
    _, length, *_ = lookup_sizes(step)
    return [_check_range(step.inputs[1], length, style), *tables.scatter(step, style)]


def _distinct(step: Call, style: Style) -> list[Launch]:
    limit, padded = step.node.attrs["limit"], step.node.attrs["padded"]
    return [_check_range(step.inputs[0], limit, style, padded), *tables.distinct(step, style)]


def _draw_classes(step: Call, style: Style) -> list[Launch]:
    count, classes = step.node.attrs["count"], step.node.attrs["classes"]
    span, seen = portable_math.log1p(classes).view(INT64), scratch(BOOL, classes)
    operands, sizes = [*step.inputs, seen, *step.outputs], [count, classes, int(span)]
    source, room = template("draw_classes.cl"), 2 * style.group * INT64.itemsize
    return [_fill(seen, 0, style), Launch(source, operands, sizes, style.group, shared_bytes=room)]


def _move_rows(step: Call, style: Style) -> list[Launch]:
    (_, ids), (result,) = step.inputs, step.outputs
    width, spreads = result.size // result.shape[0], step.node.primitive.name == "spread_rows"
    source = template("move_rows.cl", T=bits_type(result.dtype), INTO_TABLE=int(spreads))
    move = Launch(source, [*step.inputs, result], [ids.size, width], style.items(ids.size, width))
    return [_fill(result, 0, style), move] if spreads else [move]


def _pick(step: Call, style: Style) -> list[Launch]:
    scores, labels = step.inputs
    source = template("pick.cl", T=bits_type(scores.dtype))
    sizes, items = [labels.size, scores.shape[-1]], style.items(1, labels.size)
    return [
        _check_range(labels, scores.shape[-1], style),
        Launch(source, [scores, labels, *step.outputs], sizes, items),
    ]


def _position(step: Call, style: Style) -> list[Launch]:
    (x,), axis = step.inputs, step.node.attrs["axis"]
    outer, length, inner = around(x.shape, axis, axis)
    beats = ">" if step.node.primitive.name == "argmax" else "<"
    source = template("position.cl", T=c_type(x.dtype), BEATS=beats)
    return [Launch(source, [x, *step.outputs], [outer, length, inner], style.items(outer, inner))]


def _pooling(step: Call, style: Style) -> list[Launch]:
    name, attrs, (result,) = step.node.primitive.name, step.node.attrs, step.outputs
    back, maxima = name in ("max_unpool", "spread"), name not in ("avg_pool", "spread")
    images, pooled = (result, step.inputs[-1]) if back else (step.inputs[0], result)
    sizes = [*images.shape, *pooled.shape[1:3], *attrs["window"], *attrs["strides"]]
    sizes += [before for before, _ in attrs["padding"]]
    macros = reductions.accumulator("reduce_sum", result.dtype, style)
    source = template("pooling.h", "unpool.cl" if back else "pool.cl", MAXIMA=int(maxima), **macros)
    items = style.items(result.size // result.shape[3], result.shape[3])
    return [Launch(source, [step.inputs[0], step.inputs[-1], result], sizes, items)]


_LAUNCHERS: dict[str, Callable[[Call, Style], list[Launch]]] = {
    **dict.fromkeys(reductions.NAMES, reductions.launch_reduction),
    **dict.fromkeys(("max_pool", "max_unpool", "at_maxima", "avg_pool", "spread"), _pooling),
    "argmax": _position,
    "argmin": _position,
    **dict.fromkeys(("gather", "batch_gather"), _gather),
    **dict.fromkeys(("scatter_add", "segment_sum", "segment_max"), _scatter),
    "cumsum": ordering.launch_cumsum,
    "sorted_positions": ordering.launch_sort,
    "distinct": _distinct,
    "log_uniform_classes": _draw_classes,
    **dict.fromkeys(("attention_forward", "attention_backward"), launch_attention),
    "sum_rows": tables.sum_rows,
    "take_rows": _move_rows,
    "spread_rows": _move_rows,
    "pick": _pick,
    "checked_indices": _checked_labels,
    "checked_labels": _checked_labels,
    "checked_positions": _checked_labels,
    "require_finite": _require_finite,
}
