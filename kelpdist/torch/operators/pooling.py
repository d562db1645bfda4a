"""Pooling along one to three axes, over given windows or down to a given size."""

import math
from typing import Any

from kelpdist import ops
from kelpdist.graph.tensor import Tensor
from kelpdist.importing import channels, known, pooling
from kelpdist.importing.windows import Window
from kelpdist.torch.operators.convolution import Numbers, batched, per_axis, windows_of
from kelpdist.torch.operators.reductions import reduced
from kelpdist.torch.operators.scattering import scattered
from kelpdist.torch.operators.slicing import counting
from kelpdist.torch.rules import Call, translates


def _rules_for(rank: int) -> None:
    @translates(f"max_pool{rank}d", fixed_options=True)
    def max_pool(
        call: Call,
        x: Tensor,
        lengths: Numbers,
        strides: Numbers = (),
        padding: Numbers = (0,),
        dilations: Numbers = (1,),
        ceil_mode: bool = False,
    ) -> Tensor:
        windows = windows_of(per_axis(lengths, rank), strides or lengths, padding, dilations)
        x = call.with_fixed_sizes(x, -rank) if ceil_mode else x
        return batched(lambda x: pooling.maxima(x, windows, ceil_mode), x, rank)

    @translates(f"avg_pool{rank}d", fixed_options=True)
    def average_pool(
        call: Call,
        x: Tensor,
        lengths: Numbers,
        strides: Numbers = (),
        padding: Numbers = (0,),
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor: int | None = None,
    ) -> Tensor:
        windows = windows_of(per_axis(lengths, rank), strides or lengths, padding, (1,))
        x = call.with_fixed_sizes(x, -rank) if ceil_mode else x
        if divisor is not None:
            return batched(lambda x: pooling.sums(x, windows, ceil_mode), x, rank) / divisor
        return batched(
            lambda x: pooling.averages(x, windows, ceil_mode, count_include_pad), x, rank
        )

    @translates(f"adaptive_avg_pool{rank}d _adaptive_avg_pool{rank}d", fixed_options=True)
    def adaptive_average(call: Call, x: Tensor, wanted: Numbers) -> Tensor:
        if set(wanted) == {1}:
            return reduced(ops.reduce_mean, x, range(-rank, 0), True)
        wanted = per_axis(wanted, rank)
        if (windows := _even_windows(x, wanted)) is not None:
            return batched(lambda x: pooling.averages(x, windows, False, False), x, rank)
        for axis, count in enumerate(wanted, -rank):
            first, stop = _adaptive_windows(known.size(x, axis), count)
            pixels = counting(known.size(x, axis))[:, None]
            shares = call.cast((pixels >= first) & (pixels < stop)) / call.cast(stop - first)
            x = channels.moved(ops.matmul(channels.moved(x, axis, -1), shares), -1, axis)
        return x

    @translates(f"adaptive_max_pool{rank}d", fixed_options=True)
    def adaptive_maximum(call: Call, x: Tensor, wanted: Numbers) -> Any:
        wanted = per_axis(wanted, rank)
        values, places = _adaptive_maxima(x, wanted)
        if (windows := _even_windows(x, wanted)) is not None:
            values = batched(lambda x: pooling.maxima(x, windows, False), x, rank)
        return values, places

    @translates(f"max_unpool{rank}d")
    def unpool(call: Call, x: Tensor, places: Tensor, *geometry: Any) -> Tensor:
        images = ops.merge_axes(ops.zeros(call.shape, x.dtype), -rank)
        x, places = (ops.merge_axes(each, -rank) for each in (x, places))
        return ops.reshape(scattered(images, places, x, None), call.shape)


def _adaptive_maxima(x: Tensor, wanted: Numbers) -> tuple[Tensor, Tensor]:
    """Each window's maximum, and the number of its pixel in the image."""
    sizes = known.sizes(x)[-len(wanted) :]
    numbers = ops.broadcast_like(ops.reshape(counting(math.prod(sizes)), sizes), x)
    # From the last axis on, so that of equal pixels the first wins.
    for axis in range(-1, -1 - len(wanted), -1):
        first, stop = _adaptive_windows(sizes[axis], wanted[axis])
        longest = (sizes[axis] + 2 * wanted[axis] - 2) // wanted[axis]
        places = ops.minimum(first[:, None] + counting(longest), stop[:, None] - 1)
        windows = [ops.gather(channels.moved(y, axis, -1), places, axis=-1) for y in (x, numbers)]
        best = ops.argmax(windows[0], -1)
        x, numbers = (
            channels.moved(ops.gather(y, best, batch_dims=best.ndim), -1, axis) for y in windows
        )
    return x, numbers


def _even_windows(x: Tensor, wanted: Numbers) -> list[Window] | None:
    pairs = zip(x.sizes[-len(wanted) :], wanted, strict=True)
    lengths = [size // count for size, count in pairs if size is not None and size % count == 0]
    return [Window(n, n) for n in lengths] if len(lengths) == len(wanted) else None


def _adaptive_windows(size: known.Size, count: int) -> tuple[Tensor, Tensor]:
    """The first pixel of each of ``count`` windows, and the one after its last."""
    edges = counting(count + 1) * size
    return edges[:-1] // count, (edges[1:] + count - 1) // count


for _rank in (1, 2, 3):
    _rules_for(_rank)
