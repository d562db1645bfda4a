"""Layers that enlarge or crop sequences, images and volumes, without weights."""

from collections.abc import Sequence
from typing import Any, Literal

from kelpdist import checks, ops
from kelpdist.errors import ArgumentError
from kelpdist.graph.tensor import Tensor
from kelpdist.layers.spatial import Spatial
from kelpdist.ops.indexing import along
from kelpdist.ops.sliding import AXES, SIDES, Margins, as_margins


def _repeated(x: Tensor, axis: int, factor: int) -> Tensor:
    counts = [factor if at == axis + 1 else 1 for at in range(x.ndim + 1)]
    return ops.merge_axes(ops.tile(ops.expand_dims(x, axis + 1), counts), axis, axis + 2)


def _interpolated(x: Tensor, axis: int, factor: int) -> Tensor:
    """Each new pixel lies between the old one that covers it and the nearer neighbour."""
    framed = ops.pad(x, [(int(at == axis),) * 2 for at in range(x.ndim)], "SYMMETRIC")
    earlier, later = framed[along(axis, slice(-2))], framed[along(axis, slice(2, None))]
    offsets = [(2 * part + 1 - factor) / (2 * factor) for part in range(factor)]
    parts = [(1 - abs(t)) * x + abs(t) * (later if t > 0 else earlier) if t else x for t in offsets]
    return ops.merge_axes(ops.stack(parts, axis + 1), axis, axis + 2)


class UpSampling1D(Spatial):
    """Repeats each step: from ``(batch, steps, channels)`` to ``(batch, size * steps, channels)``.

    Args:
        size: How many times each step appears.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    rank = 1

    def __init__(self, size: int = 2, **options: Any) -> None:
        super().__init__(**options)
        self.size = checks.whole_number("size", size)

    def call(self, x: Tensor) -> Tensor:
        return _repeated(self.checked(x), 1, self.size)


class UpSampling2D(Spatial):
    """Enlarges images of shape ``(batch, height, width, channels)`` by whole factors.

    Args:
        size: The factor, as one number or one each for the height and the width.
        data_format: Only channels-last data is supported. Transpose other data first.
        interpolation: ``"nearest"`` repeats each pixel. ``"bilinear"`` interpolates between
            half-pixel centres, and holds the value beyond the outermost ones.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    rank = 2

    def __init__(
        self,
        size: int | Sequence[int] = (2, 2),
        data_format: Literal["channels_last"] | None = None,
        interpolation: Literal["nearest", "bilinear"] = "nearest",
        **options: Any,
    ) -> None:
        super().__init__(data_format, **options)
        self.size = self.per_axis("size", size)
        self.interpolation = checks.among("interpolation", interpolation, ("nearest", "bilinear"))

    def call(self, x: Tensor) -> Tensor:
        x, enlarge = self.checked(x), _repeated
        if self.interpolation == "bilinear":
            x, enlarge = self.floats(x), _interpolated
        return enlarge(enlarge(x, 2, self.size[1]), 1, self.size[0])


class UpSampling3D(Spatial):
    """Enlarges volumes of shape ``(batch, depth, height, width, channels)`` by repeating voxels.

    Args:
        size: The factor, as one number or one each for the depth, the height and the width.
        data_format: Only channels-last data is supported. Transpose other data first.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    rank = 3

    def __init__(
        self,
        size: int | Sequence[int] = (2, 2, 2),
        data_format: Literal["channels_last"] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(data_format, **options)
        self.size = self.per_axis("size", size)

    def call(self, x: Tensor) -> Tensor:
        x = self.checked(x)
        for axis in 3, 2, 1:
            x = _repeated(x, axis, self.size[axis - 1])
        return x


def _borders(layer: Spatial, name: str, value: object) -> Margins:
    """One number, one for each axis, or (before, after) for each."""
    given: Sequence[object] = [value] * layer.rank
    if layer.rank > 1 and isinstance(value, (list, tuple)):
        given = value
    pairs = as_margins(n if isinstance(n, (list, tuple)) else (n, n) for n in given)
    if pairs is None or len(pairs) != layer.rank:
        forms = "or (before, after)"
        if layer.rank > 1:
            forms = f"({AXES[layer.rank]}), or [{SIDES[layer.rank]}]"
        raise ArgumentError(
            f"{name} of '{layer.name}' must be a whole number of at least 0, {forms}; "
            f"got {value!r}."
        )
    return pairs


class _ZeroPadding(Spatial):
    def __init__(
        self,
        padding: int | Sequence[int | Sequence[int]] = 1,
        data_format: Literal["channels_last"] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(data_format, **options)
        self._pairs = _borders(self, "padding", padding)
        self.padding = self._pairs if self.rank > 1 else self._pairs[0]

    def call(self, x: Tensor) -> Tensor:
        return ops.pad(self.checked(x), [(0, 0), *self._pairs, (0, 0)])


class ZeroPadding1D(_ZeroPadding):
    """Adds steps of zeros to sequences of shape ``(batch, steps, channels)``.

    Args:
        padding: How many: one number for both ends, or ``(before, after)``.
        data_format: Only channels-last data is supported. Transpose other data first.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    rank = 1


class ZeroPadding2D(_ZeroPadding):
    """Adds a border of zeros to images of shape ``(batch, height, width, channels)``.

    Args:
        padding: Its thickness: one number for all sides, ``(top_and_bottom, left_and_right)``, or
            ``((top, bottom), (left, right))``.
        data_format: Only channels-last data is supported. Transpose other data first.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    rank = 2


class ZeroPadding3D(_ZeroPadding):
    """Adds a border of zeros to volumes of shape ``(batch, depth, height, width, channels)``.

    Args:
        padding: Its thickness: one number for all sides, one for each of the three axes, or
            ``(before, after)`` for each.
        data_format: Only channels-last data is supported. Transpose other data first.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    rank = 3


class _Cropping(Spatial):
    def __init__(
        self,
        cropping: int | Sequence[int | Sequence[int]],
        data_format: Literal["channels_last"] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(data_format, **options)
        self._pairs = _borders(self, "cropping", cropping)
        self.cropping = self._pairs if self.rank > 1 else self._pairs[0]

    def call(self, x: Tensor) -> Tensor:
        x = self.checked(x)
        kept = x[(slice(None), *(slice(before, -after or None) for before, after in self._pairs))]
        if 0 in kept.sizes[1:-1]:
            raise self.error(f"leaves nothing of {x.shape} with cropping={self.cropping}.")
        return kept


class Cropping1D(_Cropping):
    """Cuts steps off sequences of shape ``(batch, steps, channels)``.

    Args:
        cropping: How many: one number for both ends, or ``(before, after)``.
        data_format: Only channels-last data is supported. Transpose other data first.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    rank = 1


class Cropping2D(_Cropping):
    """Cuts a border off images of shape ``(batch, height, width, channels)``.

    Args:
        cropping: Its thickness, written like the padding of ``ZeroPadding2D``.
        data_format: Only channels-last data is supported. Transpose other data first.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    rank = 2


class Cropping3D(_Cropping):
    """Cuts a border off volumes of shape ``(batch, depth, height, width, channels)``.

    Args:
        cropping: Its thickness, written like the padding of ``ZeroPadding3D``.
        data_format: Only channels-last data is supported. Transpose other data first.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    rank = 3
