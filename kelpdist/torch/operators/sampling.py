"""``grid_sample``. Each point looks up whole pixels, with their channels last."""

import functools
import itertools
import operator
from typing import Any

from kelpdist import ops
from kelpdist.graph.dtypes import INT64
from kelpdist.graph.tensor import Tensor
from kelpdist.importing import channels, known
from kelpdist.torch.rules import Call, translates

# By PyTorch's numbers for them.
_LINEAR, _NEAREST, _CUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)


def _in_pixels(place: Tensor, size: Tensor, padding: int, align_corners: bool) -> Tensor:
    """From -1 and 1 at the image's ends: the outer pixels' centres, or else their edges."""
    span, start = (size - 1, 0.0) if align_corners else (size, -0.5)
    place = (place + 1) / 2 * span
    if padding == _REFLECTION:
        place = abs(place) % ops.maximum(2 * span, 1)
        place = ops.where(place < span, place, 2 * span - place)
    place = place + start
    if padding == _ZEROS:
        return place
    return ops.where(place <= 0, 0, ops.where(place >= size - 1, size - 1, place))


def _taps(place: Tensor, size: Tensor, mode: int) -> list[tuple[Tensor, Tensor]]:
    """The pixels along one axis, and their weights. One that lies outside weighs nothing."""
    if mode == _NEAREST:
        taps = [(ops.round(place), ops.ones_like(place))]
    else:
        below = ops.floor(place)
        taps = [(below, below + 1 - place), (below + 1, place - below)]
    found = []
    for pixel, weight in taps:
        is_inside = (pixel >= 0) & (pixel < size)
        pixel = ops.cast(ops.where(is_inside, pixel, 0), INT64)
        found.append((pixel, ops.where(is_inside, weight, 0)))
    return found


@translates("grid_sampler grid_sampler_2d grid_sampler_3d")
def sample(
    call: Call, x: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool
) -> Any:
    if mode == _CUBIC:
        return NotImplemented
    sizes, taps = known.sizes(x)[2:], []
    for axis, size in enumerate(map(call.cast, sizes)):
        # The grid has the coordinates in reverse order.
        place = _in_pixels(grid[..., len(sizes) - 1 - axis], size, padding, align_corners)
        taps.append(_taps(place, size, mode))
    pixels, terms = ops.merge_axes(channels.last(x), 1, -1), []
    for corner in itertools.product(*taps):
        number: Any = 0
        for (pixel, _), length in zip(corner, sizes, strict=True):
            number = number * length + pixel
        weight = functools.reduce(operator.mul, (weight for _, weight in corner))
        terms.append(ops.gather(pixels, number, batch_dims=1) * weight[..., None])
    return channels.first(ops.add_n(terms))
