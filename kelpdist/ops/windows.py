"""A strided window of a tensor, taken out (``slice``) or put among zeros (``embed``).

These two exist only in specialized graphs; indexing, padding and their gradients lower to them.
"""

from dataclasses import replace

import numpy as np

from kelpdist.graph.dtypes import Array
from kelpdist.graph.placement import Shard, Sharding
from kelpdist.graph.primitive import Primitive
from kelpdist.graph.shapes import Dims, with_size
from kelpdist.graph.tensor import Tensor


def window(starts: Dims, steps: Dims, sizes: Dims) -> tuple[slice, ...]:
    stops = (start + step * size for start, step, size in zip(starts, steps, sizes, strict=True))
    return tuple(
        slice(start, stop if stop >= 0 else None, step)
        for start, stop, step in zip(starts, stops, steps, strict=True)
    )


def _shard_window(node: Tensor, position: int, shard: Shard) -> Sharding | None:
    """A window stays sharded if it takes whole copies of the batch, as a time step does."""
    axis, starts, steps = shard.axis, node.attrs["starts"], node.attrs["steps"]
    lengths = node.inputs[0].dims[axis], node.dims[axis]
    block = shard.rows * shard.inner
    if steps[axis] != 1 or 0 in lengths or any(n % block for n in (starts[axis], *lengths)):
        return None
    operand, result = (replace(shard, outer=length // block) for length in lengths)
    local_starts = with_size(starts, axis, starts[axis] // shard.rows * shard.own_rows)
    return Sharding((operand,), result, local_attrs={"starts": local_starts})


def _drop_if_whole(node: Tensor) -> Tensor | None:
    x = node.inputs[0]
    return x if x.shape == node.shape and set(node.attrs["steps"]) <= {1} else None


def _view_slice(node: Tensor, strides: Dims) -> tuple[int, Dims]:
    starts, steps = node.attrs["starts"], node.attrs["steps"]
    offset = sum(start * stride for start, stride in zip(starts, strides, strict=True))
    return offset, tuple(step * stride for step, stride in zip(steps, strides, strict=True))


slice_p = Primitive(
    "slice",
    shape=lambda x, shape, **_: shape,
    compute=lambda x, starts, steps, shape: x[window(starts, steps, shape)],
    lower=_drop_if_whole,
    sharding=_shard_window,
    view=_view_slice,
)


def _embed(x: Array, starts: Dims, steps: Dims, shape: Dims) -> Array:
    result = np.zeros(shape, x.dtype)
    result[window(starts, steps, x.shape)] = x
    return result


embed_p = Primitive(
    "embed",
    shape=lambda x, shape, **_: shape,
    compute=_embed,
    lower=_drop_if_whole,
    sharding=_shard_window,
    windows=lambda node: [window(node.attrs["starts"], node.attrs["steps"], node.inputs[0].dims)],
)


def narrow(x: Tensor, axis: int, start: int, length: int, step: int = 1) -> Tensor:
    """Part of one axis of a specialized tensor."""
    starts, steps = with_size((0,) * x.ndim, axis, start), with_size((1,) * x.ndim, axis, step)
    return slice_p(x, starts=starts, steps=steps, shape=with_size(x.dims, axis, length))


def widen(x: Tensor, axis: int, start: int, length: int) -> Tensor:
    """The reverse of ``narrow``: zeros along one axis, with ``x`` from ``start`` on."""
    starts = with_size((0,) * x.ndim, axis, start)
    return embed_p(x, starts=starts, steps=(1,) * x.ndim, shape=with_size(x.dims, axis, length))
