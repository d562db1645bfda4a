"""Resampling one axis, by the nearest pixel or by linear interpolation."""

from typing import Literal, TypeAlias

from kelpdist import ops
from kelpdist.graph.dtypes import FLOAT32, FLOAT64, INT64
from kelpdist.graph.tensor import Tensor
from kelpdist.importing import known

Coordinates: TypeAlias = Literal[
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"
]
Rounding: TypeAlias = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]


def origins_of(count: Tensor, old: Tensor, scale: Tensor, coordinates: Coordinates) -> Tensor:
    """Where in the old axis each of ``count`` new pixels lies."""
    places, new = ops.cast(ops.range(count), FLOAT64), ops.cast(count, FLOAT64)
    if coordinates == "asymmetric":
        return places / scale
    if coordinates == "align_corners":
        return ops.where(new > 1, places * (old - 1) / (new - 1), 0)
    centered = (places + 0.5) / scale - 0.5
    if coordinates == "half_pixel_symmetric":
        return centered + (old - new / scale) / 2
    return ops.where(new > 1, centered, 0) if coordinates == "pytorch_half_pixel" else centered


def _rounded(origins: Tensor, rounding: Rounding) -> Tensor:
    if rounding.startswith("round"):
        return ops.ceil(origins - 0.5) if rounding.endswith("floor") else ops.floor(origins + 0.5)
    return ops.floor(origins) if rounding == "floor" else ops.ceil(origins)


def resampled(x: Tensor, axis: int, origins: Tensor, rounding: Rounding | None) -> Tensor:
    def at(places: Tensor) -> Tensor:
        inside = ops.clip_by_value(ops.cast(places, INT64), 0, known.size(x, axis) - 1)
        return ops.gather(x, inside, axis=axis)

    if rounding is not None:
        return at(_rounded(origins, rounding))
    below = ops.floor(origins)
    share = ops.expand_dims(origins - below, range(1, x.ndim - axis))
    # For integers this is a type error, and so unsupported, rather than a share of 0.
    share = ops.cast(share, x.dtype if x.dtype.kind == "f" else FLOAT32)
    return at(below) * (1 - share) + at(below + 1) * share
