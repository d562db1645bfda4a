"""Pooling along one to three axes, over given windows or down to a given size."""

import math
from typing import Any

import numpy as np

from kelpdist import ops
from kelpdist.graph.tensor import Tensor
from kelpdist.importing import channels, pooling
from kelpdist.importing.windows import Window
from kelpdist.torch.operators.convolution import Numbers, batched, per_axis, windows_of
from kelpdist.torch.operators.reductions import reduced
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
        x, wanted = call.with_fixed_sizes(x, -rank), per_axis(wanted, rank)
        if (windows := _even_windows(x, wanted)) is not None:
            return batched(lambda x: pooling.averages(x, windows, False, False), x, rank)
        for axis, count in enumerate(wanted, -rank):
            is_inside = _adaptive_windows(x.dims[axis], count)
            shares = (is_inside / is_inside.sum(0)).astype(x.dtype)
            x = channels.moved(ops.matmul(channels.moved(x, axis, -1), shares), -1, axis)
        return x

    @translates(f"adaptive_max_pool{rank}d", fixed_options=True)
    def adaptive_maximum(call: Call, x: Tensor, wanted: Numbers) -> Any:
        x, wanted = call.with_fixed_sizes(x, -rank), per_axis(wanted, rank)
        values, places = _adaptive_maxima(x, wanted)
        if (windows := _even_windows(x, wanted)) is not None:
            values = batched(lambda x: pooling.maxima(x, windows, False), x, rank)
        return values, places


def _adaptive_maxima(x: Tensor, wanted: Numbers) -> tuple[Tensor, Tensor]:
    """Each window's maximum, and the number of its pixel in the image."""
    sizes = x.dims[-len(wanted) :]
    numbers = ops.broadcast_like(np.arange(math.prod(sizes), dtype=np.int64).reshape(sizes), x)
    # From the last axis on, so that of equal pixels the first wins.
    for axis in range(-1, -1 - len(wanted), -1):
        is_inside = _adaptive_windows(sizes[axis], wanted[axis])
        first, lengths = is_inside.argmax(0)[:, None], is_inside.sum(0)[:, None]
        places = first + np.minimum(np.arange(lengths.max()), lengths - 1)
        windows = [ops.gather(channels.moved(y, axis, -1), places, axis=-1) for y in (x, numbers)]
        best = ops.argmax(windows[0], -1)
        x, numbers = (
            channels.moved(ops.gather(y, best, batch_dims=best.ndim), -1, axis) for y in windows
        )
    return x, numbers


def _even_windows(x: Tensor, wanted: Numbers) -> list[Window] | None:
    pairs = list(zip(x.dims[-len(wanted) :], wanted, strict=True))
    if any(size % count for size, count in pairs):
        return None
    return [Window(size // count, size // count) for size, count in pairs]


def _adaptive_windows(size: int, count: int) -> Any:
    """For each pixel and each of ``count`` windows, whether the two overlap."""
    pixels, windows = np.arange(size)[:, None], np.arange(count)
    return ((pixels + 1) * count > windows * size) & (pixels * count < (windows + 1) * size)


for _rank in (1, 2, 3):
    _rules_for(_rank)
