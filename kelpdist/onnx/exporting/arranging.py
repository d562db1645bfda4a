"""Rules for shapes, and for the ops that move elements about."""

import functools
import operator
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from kelpdist.graph import shapes
from kelpdist.graph.dtypes import INT64
from kelpdist.graph.tensor import Tensor
from kelpdist.onnx.exporting.builder import Rule, Size, Value
from kelpdist.ops import static
from kelpdist.ops.segments import lowest

_FIRST, _LAST = int(np.iinfo(INT64).min), int(np.iinfo(INT64).max)


def product(sizes: Iterable[Size]) -> Size:
    return functools.reduce(operator.mul, sorted(sizes, key=lambda n: isinstance(n, Value)) or [1])


def entries(node: Tensor, sizes: Value) -> list[Size]:
    """A shape tensor's entries: numbers where they are known, and scalars elsewhere."""
    if sizes.array is not None:
        return sizes.array.tolist()
    return [
        sizes.cast(INT64).op("Gather", sizes.builder.constant(at, INT64)) if size is None else size
        for at, size in enumerate(static.known_sizes(node))
    ]


def _shape(node: Tensor, x: Value) -> Value:
    known = node.inputs[0].shape
    if known is None or None in known:
        return x.op("Shape", dtype=INT64)
    return x.builder.constant(known, node.dtype)


def _count(node: Tensor, sizes: Value) -> Value:
    listed = entries(node.inputs[0], sizes)
    count = product(listed[at] for at in shapes.normalize_axes(node.attrs["axes"], len(listed)))
    return count if isinstance(count, Value) else sizes.builder.constant(count, node.dtype)


def _has_plain_shape(node: Tensor) -> bool:
    """Whether numbers and one -1 can say it, which runtimes optimize best."""
    return node.shape is not None and node.shape.count(None) <= 1 and 0 not in node.shape


def _plainly_reshaped(node: Tensor, x: Value) -> Value:
    return x.op("Reshape", x.builder.vector(-1 if n is None else n for n in node.sizes))


def _reshape(node: Tensor, x: Value, sizes: Value) -> Value:
    if _has_plain_shape(node):
        return _plainly_reshaped(node, x)
    return x.op("Reshape", sizes.cast(INT64), allowzero=1)


def _merge_axes(node: Tensor, x: Value) -> Value:
    if _has_plain_shape(node):
        return _plainly_reshaped(node, x)
    sizes = x.sizes(node.inputs[0].sizes)
    first, last, _ = slice(node.attrs["start"], node.attrs["stop"]).indices(len(sizes))
    return x.reshaped([*sizes[:first], product(sizes[first:last]), *sizes[last:]])


def _squeeze(node: Tensor, x: Value) -> Value:
    if (axes := node.attrs["axes"]) is None:
        return x.op("Squeeze")
    return x.op("Squeeze", x.builder.vector(axes)) if axes else x


def _transpose(node: Tensor, x: Value) -> Value:
    if (perm := node.attrs["perm"]) is None:
        return x.op("Transpose")
    return x.op("Transpose", perm=[axis % len(perm) for axis in perm]) if perm else x


def _matrix_transpose(node: Tensor, x: Value) -> Value:
    return x.op("Transpose", perm=[*range(node.ndim - 2), node.ndim - 1, node.ndim - 2])


def _index(node: Tensor, x: Value, *bounds: Value) -> Value:
    source, key = node.inputs[0], list(node.attrs["key"])
    is_size = source.primitive is static.shape_p and len(key) == 1 and isinstance(key[0], int)
    if is_size and (size := static.known_sizes(source)[key[0]]) is not None:
        return x.builder.constant(size, node.dtype)

    spare = source.ndim - sum(entry is not None and entry is not Ellipsis for entry in key)
    at = key.index(Ellipsis) if Ellipsis in key else len(key)
    key[at : at + 1] = [(None, None, None)] * spare
    taking = list(enumerate(entry for entry in key if entry is not None))
    operands = iter(bounds)
    cuts = [
        _cut(entry, axis, source.sizes[axis], operands)
        for axis, entry in taking
        if isinstance(entry, tuple) and entry != (None, None, None)
    ]
    x = x.sliced(*cuts)
    for axis, entry in reversed(taking):
        if isinstance(entry, int):
            x = x.op("Gather", x.builder.constant(entry, INT64), axis=axis)
    kept = [entry for entry in key if not isinstance(entry, int)]
    return x.unsqueezed(*(axis for axis, entry in enumerate(kept) if entry is None))


def _cut(
    entry: tuple[Any, ...], axis: int, size: int | None, operands: Iterator[Value]
) -> tuple[Size, Size, int, Size]:
    bounds: list[Any] = [_bound(next(operands)) if isinstance(e, str) else e for e in entry]
    start, stop, step = bounds
    if size is not None and not any(isinstance(each, Value) for each in bounds):
        picked = range(size)[start:stop:step] or range(0)
        return picked.start, _FIRST if picked.stop < 0 else picked.stop, axis, picked.step
    if isinstance(step, Value):
        ends = (step < 0).where(step.like(-1), 0), (step < 0).where(step.like(_FIRST), _LAST)
    else:
        step = step or 1
        ends = (-1, _FIRST) if step < 0 else (0, _LAST)  # type: ignore[assignment]
    return ends[0] if start is None else start, ends[1] if stop is None else stop, axis, step


def _bound(value: Value) -> Size:
    return value.cast(INT64) if value.array is None else int(value.array)


def _pick(node: Tensor, scores: Value, labels: Value) -> Value:
    picked = scores.op("GatherElements", labels.unsqueezed(-1), axis=-1)
    return picked.op("Squeeze", scores.builder.vector([-1]))


def _sum_to(node: Tensor, x: Value, sizes: Value) -> Value:
    target = entries(node.inputs[1], sizes)
    added = node.inputs[0].ndim - len(target)
    if any(isinstance(size, Value) for size in target):
        # An open size may turn out to be 1, so the axes are found when the file is run.
        stretched = x.builder.vector([1] * added + target).equals(1)
        axes = stretched.op("NonZero", dtype=INT64).reshaped([-1])
    else:
        axes = x.builder.vector(at for at, size in enumerate([1] * added + target) if size == 1)
    return x.op("ReduceSum", axes, noop_with_empty_axes=1).reshaped(target)


def _scatter(node: Tensor, rows: Value, indices: Value, sizes: Value) -> Value:
    target, count = entries(node.inputs[2], sizes), node.inputs[1].ndim
    axis = node.attrs["axis"] % len(target)
    # ONNX scatters along the first axis.
    others = [*range(axis), *range(axis + count, node.inputs[0].ndim)]
    rows = rows.transposed(*range(axis, axis + count), *others)
    zeros = rows.like(0).op("Expand", rows.builder.vector([target.pop(axis), *target]))
    table = zeros.op("ScatterND", indices.unsqueezed(-1), rows, reduction="add")
    return table.transposed(*range(1, axis + 1), 0, *range(axis + 1, len(target) + 1))


def _batch_gather(node: Tensor, table: Value, indices: Value) -> Value:
    return table.op("GatherND", indices.unsqueezed(-1), batch_dims=node.attrs["batch_dims"])


def _segments(node: Tensor, data: Value, ids: Value, count: Value) -> Value:
    """ScatterND knows no batch, so the rows' segments are numbered through."""
    batch_dims, id_rank = node.attrs["batch_dims"], node.inputs[1].ndim
    sizes, (length,) = data.sizes(node.inputs[0].sizes), entries(node.inputs[2], count)
    batch, rest = sizes[:batch_dims], sizes[id_rank:]
    total = product([*batch, length])
    if batch:
        rows = ids.like(0).op("Range", ids.like(product(batch)), ids.like(1))
        ids = ids + rows.reshaped([*batch, *[1] * (id_rank - batch_dims)]) * length
    is_sum = node.attrs["reduction"] == "sum"
    start = data.like(0 if is_sum else lowest(node.dtype))
    table = start.op("Expand", data.builder.vector([total, *rest]))
    table = table.op("ScatterND", ids.unsqueezed(-1), data, reduction="add" if is_sum else "max")
    return table.reshaped([*batch, length, *rest]) if batch else table


RULES: dict[str, Rule] = {
    "shape": _shape,
    "count": _count,
    "range": lambda node, start, limit, delta: start.op("Range", limit, delta),
    "broadcast_to": lambda node, x, sizes: x.op("Expand", sizes.cast(INT64)),
    "sum_to": _sum_to,
    "reshape_to": _reshape,
    "merge_axes": _merge_axes,
    "expand_dims": lambda node, x: x.unsqueezed(*node.attrs["axes"]),
    "squeeze": _squeeze,
    "transpose": _transpose,
    "matrix_transpose": _matrix_transpose,
    "index": _index,
    "concat": lambda node, x, *others: x.op("Concat", *others, axis=node.attrs["axis"]),
    "pad": lambda node, x: x.padded(node.attrs["paddings"]),
    "gather": lambda node, table, indices: table.op("Gather", indices, axis=node.attrs["axis"]),
    "scatter_to": _scatter,
    "batch_gather": _batch_gather,
    "segment_reduce": _segments,
    "pick": _pick,
}
