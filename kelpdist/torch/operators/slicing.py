"""Parts of a tensor at regular positions: taken out, written into, or added as a border."""

import itertools
from collections.abc import Sequence
from typing import Any

from kelpdist import ops
from kelpdist.graph.dtypes import INT64
from kelpdist.graph.tensor import Tensor
from kelpdist.importing import known
from kelpdist.importing.channels import beneath, moved, transposed
from kelpdist.importing.known import Size
from kelpdist.ops.indexing import along
from kelpdist.torch import layout
from kelpdist.torch.operators.shaping import joined
from kelpdist.torch.rules import Call, translates
from kelpdist.torch.values import same_sizes

# PyTorch writes an open end as the largest integer.
_OPEN_END = 2**62


def sliced(x: Tensor, axis: int, start: Any, stop: Any, step: Any = None) -> Tensor:
    stop = None if isinstance(stop, int) and stop >= _OPEN_END else stop
    return layout.along_axis(lambda x, at: x[along(at, slice(start, stop, step))], x, axis)


def counting(count: Size) -> Tensor:
    return ops.range(count, dtype=INT64)


@translates("slice.Tensor", linear=(0,))
def take_slice(
    call: Call, x: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1
) -> Tensor:
    is_whole = same_sizes(call.arguments[0].shape, call.result.shape)
    return x if is_whole else sliced(x, dim, start, end, step)


def from_start(index: Size, length: Size) -> Any:
    """A negative index counts from the end."""
    if not isinstance(index, Tensor):
        return index + length if index < 0 else index
    index = ops.cast(index, INT64)
    return ops.where(index < 0, index + length, index)


@translates("select.int", linear=(0,))
def select(call: Call, x: Tensor, dim: int, index: Size) -> Tensor:
    inner, order = beneath(x)
    if isinstance(index, Tensor):
        start = from_start(index, known.size(x, dim))
        part = ops.squeeze(sliced(inner, order[dim], start, start + 1), order[dim])
    else:
        part = inner[along(order[dim], index)]
    return transposed(part, layout.without(order, [dim]))


@translates("unbind.int", linear=(0,))
def unbind(call: Call, x: Tensor, dim: int = 0) -> list[Tensor]:
    return [select(call, x, dim, index) for index in range(len(call.result))]


@translates(
    "split.Tensor split.sizes split_with_sizes chunk unsafe_split.Tensor unsafe_chunk "
    "unsafe_split_with_sizes",
    linear=(0,),
)
def split(call: Call, x: Tensor, how: Any, dim: int = 0) -> list[Tensor]:
    edges = itertools.accumulate((call.shape_of(part)[dim] for part in call.result), initial=0)
    return [sliced(x, dim, *pair) for pair in itertools.pairwise(edges)]


def overwritten(x: Tensor, part: Tensor, axis: int, start: Size) -> Tensor:
    """``x`` with ``part`` in the place of as many elements from ``start`` on."""
    stop = start + known.size(part, axis)
    pieces = [] if start == 0 else [sliced(x, axis, None, start)]
    pieces += [part, sliced(x, axis, stop, None)]
    return joined([piece for piece in pieces if piece.sizes[axis] != 0], axis)


@translates("slice_scatter", linear=(0, 1))
def put_slice(
    call: Call,
    x: Tensor,
    part: Tensor,
    dim: int = 0,
    start: Any = None,
    end: Any = None,
    step: Any = 1,
) -> Tensor:
    part, dim = call.cast(part), dim % x.ndim
    if same_sizes(call.arguments[0].shape, call.arguments[1].shape):
        return part
    if 0 in part.sizes:
        return x
    start = known.size(sliced(x, dim, None, start), dim) if start is not None and start != 0 else 0
    if step == 1:
        return overwritten(x, part, dim, start)
    places = counting(known.size(x, dim)) - start
    is_inside = (
        (places >= 0) & ops.equal(places % step, 0) & (places // step < known.size(part, dim))
    )
    spread = ops.gather(part, ops.where(is_inside, places // step, 0), axis=dim)
    return ops.where(ops.expand_dims(is_inside, range(1, x.ndim - dim)), spread, x)


@translates("select_scatter", linear=(0, 1))
def put_element(call: Call, x: Tensor, part: Tensor, dim: int, index: Size) -> Tensor:
    start = from_start(index, known.size(x, dim))
    return overwritten(x, ops.expand_dims(call.cast(part), dim), dim, start)


def _as_matrices(x: Tensor, first: int, second: int) -> list[int]:
    pair = [first % x.ndim, second % x.ndim]
    return [axis for axis in range(x.ndim) if axis not in pair] + pair


@translates("diagonal", linear=(0,), fixed_options=True)
def diagonal(call: Call, x: Tensor, offset: int = 0, first: int = 0, second: int = 1) -> Tensor:
    matrices = transposed(x, _as_matrices(x, first, second))
    width = known.size(matrices, -1)
    start = offset if offset >= 0 else -offset * width
    return ops.merge_axes(matrices, -2)[..., start :: width + 1][..., : call.shape[-1]]


@translates("diagonal_scatter", linear=(0, 1), fixed_options=True)
def put_diagonal(
    call: Call, x: Tensor, part: Tensor, offset: int = 0, first: int = 0, second: int = 1
) -> Tensor:
    if 0 in part.sizes:
        return x
    axes = _as_matrices(x, first, second)
    matrices = transposed(x, axes)
    rows, columns = counting(known.size(matrices, -2))[:, None], counting(known.size(matrices, -1))
    is_on = ops.equal(columns - rows, offset)
    spread = ops.gather(call.cast(part), ops.where(is_on, ops.minimum(rows, columns), 0), axis=-1)
    return layout.stored(ops.where(is_on, spread, matrices), axes)


@translates("unfold", linear=(0,), needs_axis=True)
def unfold(call: Call, x: Tensor, dim: int, size: Size, step: Size) -> Tensor:
    starts = counting((known.size(x, dim) - size) // step + 1) * step
    return moved(ops.gather(x, starts[:, None] + counting(size), axis=dim), dim % x.ndim + 1, -1)


@translates("constant_pad_nd", linear=(0, 2))
def pad_constant(call: Call, x: Tensor, amounts: Sequence[Size], value: Any = 0) -> Tensor:
    return pad(call, x, amounts, "constant", value)


@translates("pad", linear=(0, 3))
def pad(
    call: Call, x: Tensor, amounts: Sequence[Size], mode: str = "constant", value: Any = None
) -> Any:
    """The amounts are pairs that start at the last axis. A negative one crops."""
    pairs = [(0, 0)] * (x.ndim - len(amounts) // 2)
    pairs += reversed(list(zip(amounts[::2], amounts[1::2], strict=True)))  # type: ignore[arg-type]
    # A symbolic amount's sign becomes one of the graph's guards.
    if mode != "constant" and any(amount < 0 for amount in call.arguments[1]):
        return NotImplemented
    inner, order = beneath(x)
    pairs = layout.in_order(pairs, order)
    if mode == "replicate":
        for axis, (before, after) in enumerate(pairs):
            if before != 0 or after != 0:
                size = known.size(inner, axis)
                places = ops.clip_by_value(counting(before + size + after) - before, 0, size - 1)
                inner = ops.gather(inner, places, axis=axis)
    elif mode != "constant":
        inner = ops.pad(inner, pairs, mode)
    else:
        margins = [[_positive_part(amount) for amount in pair] for pair in pairs]
        filling = 0 if value is None or value == 0 else call.cast(value)
        inner = ops.pad(inner, margins, constant_values=filling)
        for axis, (pair, size) in enumerate(
            zip(pairs, layout.in_order(call.shape, order), strict=True)
        ):
            if any(isinstance(amount, Tensor) or amount < 0 for amount in pair):
                start = _positive_part(-pair[0])
                inner = sliced(inner, axis, start, start + size)
    return transposed(inner, order)


def _positive_part(amount: Size) -> Size:
    return ops.maximum(amount, 0) if isinstance(amount, Tensor) else max(amount, 0)
