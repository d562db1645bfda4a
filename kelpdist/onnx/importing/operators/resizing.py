"""Resize, by the nearest pixel or by linear interpolation, one axis after the other."""

from typing import Any, Literal

from kelpdist import ops
from kelpdist.errors import ShapeError
from kelpdist.graph.dtypes import FLOAT32, FLOAT64, INT64
from kelpdist.graph.tensor import Tensor
from kelpdist.importing import channels, known
from kelpdist.importing.resizing import Coordinates, Rounding, origins_of, resampled
from kelpdist.onnx.importing.converters import converts
from kelpdist.ops.indexing import along


# The region and `extrapolation_value` belong to "tf_crop_and_resize", and `cubic_coeff_a` to
# "cubic", which are refused. The three attributes that allow one value ask for nothing.
@converts("Resize", settings=(1, 2))
def resize(
    x: Tensor,
    region: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    antialias: Literal[0] = 0,
    axes: list[int] | None = None,
    coordinate_transformation_mode: Coordinates = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: Literal[0] = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch"] = "stretch",
    mode: Literal["nearest", "linear"] = "nearest",
    nearest_mode: Rounding = "round_prefer_floor",
) -> Tensor:
    del region, extrapolation_value, cubic_coeff_a
    del antialias, exclude_outside, keep_aspect_ratio_policy
    which = axes or range(x.ndim)
    by_size = sizes is not None and sizes.shape != (0,)
    given = sizes if by_size else scales
    wanted: list[Any] = [] if given is None else known.entries(given, "scales or sizes")
    if len(wanted) != len(which):
        raise ShapeError(f"it needs a scale or a size for each of {len(which)} axes.")
    y, order = channels.along_memory(x)
    for axis, target in zip(which, wanted, strict=True):
        axis = order[known.axis_of(x, axis)]
        length = known.size(y, axis)
        if not isinstance(target, Tensor) and target == (length if by_size else 1):
            continue
        old = ops.cast(length, FLOAT64)
        if by_size:
            count = ops.cast(target, INT64)
            scale = ops.cast(count, FLOAT64) / old
        else:
            scale = ops.cast(target, FLOAT64)
            count = ops.cast(ops.cast(old * scale, FLOAT32), INT64)
        count = known.folded(count)
        origins = origins_of(count, old, scale, coordinate_transformation_mode)
        resized = resampled(y, axis, origins, nearest_mode if mode == "nearest" else None)
        # Most often this is the batch axis with its own size, which a look-up would not split.
        y = resized if y.sizes[axis] is not None else _unless_same(y, resized, axis, scale)
    return channels.transposed(y, order)


def _unless_same(x: Tensor, resized: Tensor, axis: int, scale: Tensor) -> Tensor:
    same = known.when_specialized(ops.equal(scale, 1))
    # If the size changes, this is an unused stand-in that broadcasts.
    kept = x[along(axis, slice(ops.where(same, ops.cast(known.size(x, axis), INT64), 1)))]
    return ops.where(same, kept, resized)
