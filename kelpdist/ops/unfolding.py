"""Unfolds the depth of volumes into images, with several slices side by side as their channels.

It exists only in specialized graphs, and no back end sees it: ``compiler/convolution/volumes.py``
has a convolution read the slices where they are, or else turns it into copies.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kelpdist.graph.dtypes import Array
from kelpdist.graph.placement import RESULT, Shard, Sharding
from kelpdist.graph.primitive import Primitive, constant_p
from kelpdist.graph.shapes import Dims, with_size
from kelpdist.graph.tensor import Tensor
from kelpdist.ops.broadcasting import broadcast_p
from kelpdist.ops.joining import concat_p
from kelpdist.ops.reshaping import merge_axes
from kelpdist.ops.windows import narrow


class Unfolding(NamedTuple):
    """Image ``i`` of a volume has its slices ``first + i * step + tap * apart``, or zeros."""

    images: int
    step: int
    taps: int
    first: int
    apart: int

    @property
    def starts(self) -> list[int]:
        return [self.first + tap * self.apart for tap in range(self.taps)]

    def shape(self, volumes: Dims) -> Dims:
        batch, _, height, width, channels = volumes
        return batch * self.images, height, width, self.taps * channels


def _unfold(volumes: Array, how: Unfolding) -> Array:
    depth, slices = volumes.shape[1], np.arange(how.images) * how.step
    with_zeros = np.pad(volumes, [(0, int(axis == 1)) for axis in range(5)])
    taps = [with_zeros[:, np.clip(start + slices, -1, depth)] for start in how.starts]
    return np.concatenate(taps, axis=4).reshape(how.shape(volumes.shape))


def as_copies(volumes: Tensor, how: Unfolding) -> Tensor:
    def run(start: int) -> Tensor:
        first = min(max(-(start // how.step), 0), how.images)
        end = max(min(-((start - volumes.dims[1]) // how.step), how.images), first)
        start = start + first * how.step if end > first else 0
        inside = narrow(volumes, 1, start, end - first, how.step)
        before, after = (with_size(volumes.dims, 1, n) for n in (first, how.images - end))
        parts = zeros(volumes, before), inside, zeros(volumes, after)
        return concat_p(*[x for x in parts if x.dims[1]] or [inside], axis=1)

    return merge_axes(concat_p(*map(run, how.starts), axis=4), 0, 2)


def zeros(like: Tensor, shape: Dims) -> Tensor:
    return broadcast_p(constant_p(value=np.zeros((), like.dtype)), shape=shape)


def _sharding(node: Tensor, position: int, shard: Shard) -> Sharding | None:
    images = node.attrs["how"].images
    if shard.axis or not images or (position == RESULT and shard.inner % images):
        return None
    operand = replace(shard, inner=shard.inner // images) if position == RESULT else shard
    return Sharding((operand,), replace(operand, inner=operand.inner * images))


unfold_p = Primitive(
    "unfold",
    shape=lambda volumes, how: how.shape(volumes.dims),
    compute=_unfold,
    sharding=_sharding,
)


def unfold(volumes: Tensor, how: Unfolding) -> Tensor:
    is_plain = how.taps == 1 or 0 in (*volumes.dims, how.images)
    return as_copies(volumes, how) if is_plain else unfold_p(volumes, how=how)
